"""Workers on three brokers, whose partitions change leaders while events keep coming."""

import asyncio
import os
import signal
from concurrent.futures import wait
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from confluent_kafka import ElectionType, KafkaException, Producer

from riskstream.core.errors import ServiceError
from riskstream.streams.admin import connect
from riskstream.streams.range_reader import RangeReader
from tests.agents.deciding.test_exactly_once import (
    EXACTLY_ONCE,
    assert_one_output_each,
    committed,
    send,
)
from tests.streams.own_cluster import own_cluster
from tests.support.deployment import Deployment
from tests.support.payments import PROJECT

pytestmark = [
    pytest.mark.services,
    pytest.mark.skipif(
        not os.environ.get("RISKSTREAM_FULL_TESTS"), reason="slow; set RISKSTREAM_FULL_TESTS"
    ),
]


@pytest.fixture
def brokers(tmp_path):
    with own_cluster(tmp_path) as running:
        yield running


@pytest.fixture
def deployments(tmp_path_factory, brokers, services):
    addresses = replace(services, kafka=brokers[1].address, triton="none")
    with (
        closing(Deployment(tmp_path_factory.mktemp("plain"), addresses)) as plain,
        closing(Deployment(tmp_path_factory.mktemp("exact"), addresses)) as exact,
    ):
        plain.configure(PROJECT)
        exact.configure(EXACTLY_ONCE)
        yield plain, exact


def test_every_event_is_decided_as_leaders_move_and_brokers_stop(deployments, brokers):
    def leaders():
        topic = plain.topic("transactions")
        with suppress(KafkaException, ServiceError):  # It may have asked the frozen broker.
            found = connect(brokers[1].address).list_topics(topic, timeout=2).topics[topic]
            return {own.leader for own in found.partitions.values()}

    def send_more():
        nonlocal count
        for deployment in deployments:
            send(deployment, range(count, count + 60))
        count += 60

    def live_through(change):
        send_more()
        change()
        for deployment in deployments:  # The test's own clients would go on asking the old leaders.
            deployment.connect()
            deployment.producer = Producer({"bootstrap.servers": brokers[1].address})
        send_more()
        plain.wait(has_all_ends)
        plain.wait_until_committed("transactions")
        exact.wait_until_committed("transactions")

    def has_all_ends():
        with suppress(ServiceError):
            return sum(asyncio.run(ranges.ends()).values()) == count

    def spread_leaders():
        def is_spread():
            admin = connect(brokers[1].address)
            wait([admin.elect_leaders(ElectionType.PREFERRED)])
            return leaders() == {1, 2, 3}

        plain.wait(is_spread)

    def shut_down():
        brokers[2].process.terminate()
        brokers[2].process.wait(60)
        plain.wait(lambda: leaders() in ({1}, {3}, {1, 3}))

    def bring_back():
        brokers[2].start()
        spread_leaders()

    def freeze():
        brokers[3].process.send_signal(signal.SIGSTOP)
        plain.wait(lambda: leaders() in ({1}, {2}, {1, 2}))

    def thaw():
        brokers[3].process.send_signal(signal.SIGCONT)
        spread_leaders()

    def kill():
        brokers[2].kill()
        plain.wait(lambda: leaders() in ({1}, {3}, {1, 3}))

    plain, exact = deployments
    count = 0
    ranges = RangeReader(brokers[1].address, plain.topic("transactions"))
    workers = [deployment.start_decider() for deployment in deployments]
    for change in (spread_leaders, shut_down, bring_back, freeze, thaw, kill):
        live_through(change)
    assert_one_output_each(exact, count)
    decided = {decision["event_id"] for decision in committed(plain, "decisions")}
    assert decided == {f"p{n}" for n in range(count)}
    assert [worker.poll() for worker in workers] == [None, None]
    assert "Traceback" not in plain.log() + exact.log()
