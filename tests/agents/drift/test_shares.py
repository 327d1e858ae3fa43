"""However the audit topic is shared out, the drift agent sees what one worker would."""

import asyncio
import math
import random
import re
import shutil
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import httpx
import msgspec
import pytest

from riskstream.agents.drift import feed, merger
from riskstream.agents.drift.exchange import ShareExchange
from riskstream.agents.drift.feed import DriftFeed
from riskstream.agents.drift.merger import ShareMerger
from riskstream.agents.drift.second_opinions import SecondOpinions
from riskstream.agents.drift.shares import ShareFormat
from riskstream.audit.parsed import ParsedAudits
from riskstream.core.records import DriftAlert
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.models.lifecycle.controller import ControllerState, RolloutController
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.status import read_status
from riskstream.streams.consumer.backlog import RecordBatch
from riskstream.streams.range_reader import RangeMessage, RangeReader
from tests.support.shifting_fraud import FLOW, PROJECT, Site, payments

SETTINGS = ("retraining: {after: off}", "drift: {windows: [512]}")
ROWS = payments(30, 3) + payments(33, 3, scale=100) + payments(36, 7)
"""The amounts are in cents for a while."""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site.trained(tmp_path_factory.mktemp("shares"))
    site.configure(*SETTINGS)
    site.register_copy(1)
    site.run("models", "promote", FLOW, 2, "--force")
    return site


@pytest.fixture(scope="module")
def topic(site):
    """Three partitions. Every other offset is a hole, as transactions leave them."""
    partitions = [[], [], []]
    for n, audit in enumerate(site.decide(ROWS)):
        own = partitions[n % 3]
        own.append(RangeMessage("audit", n % 3, 2 * len(own), n // 7, msgspec.json.encode(audit)))
    return partitions


def ends_of(topic):
    return {n: 2 * len(messages) for n, messages in enumerate(topic)}


def share_of(site, topic, partition, first, last):
    messages = topic[partition][first:last]
    parsed = ParsedAudits(message.value for message in messages)
    spans = {partition: (2 * first, 2 * (first + len(messages)))}
    return ShareFormat(site.project).make(messages, parsed, spans)[0]


def whole_topic(site, topic):
    return [share_of(site, topic, n, 0, None) for n in range(3)]


def watch(site, ends, shares):
    """The alerts, the challenger's counts and the batches' ids, when shares come in this order."""
    controller = RolloutController(site.project, site.flow, ControllerState())
    controller.refresh(site.project)
    merged, ids = ShareMerger({}), []
    for share in shares:
        merged.add(share)
        while batch := merged.take(ends):
            controller.observe(batch.flows[FLOW])
            ids.append(batch.flows[FLOW].events.ids)
    assert merged.offsets == ends
    alerts = [own for own in controller.outbox if isinstance(own, DriftAlert)]
    told = [(own.kind, own.state, own.row, own.summary) for own in alerts]
    return told, controller.checkpoint().trial, ids


def test_three_workers_shares_give_one_workers_alerts_in_any_order_and_with_repeats(
    site, topic, monkeypatch
):
    monkeypatch.setattr(merger, "BATCH", 256)
    ends = ends_of(topic)
    alerts, trial, ids = alone = watch(site, ends, whole_topic(site, topic))
    assert [alert[:2] for alert in alerts][:1] == [("data_quality", "open")]
    assert trial.declines > 0
    assert Counter(id_ for batch in ids for id_ in batch) == Counter(row["id"] for row in ROWS)

    chance = random.Random(1)
    sent = ShareFormat(site.project)
    opinions = SecondOpinions(lambda: site.project)
    # Each reaches back some way, as after a rebalance.
    spans = [
        (n, at - chance.randrange(at + 1), at + 200) for n in range(3) for at in range(0, 1800, 200)
    ]
    chance.shuffle(spans)
    shares = [opinions.added_to(share_of(site, topic, *span)) for span in spans]
    shares = [sent.decode(sent.encode(share)) for share in shares]
    assert watch(site, ends, [*shares[:9], share_of(site, topic, 1, 5, 900), *shares]) == alone
    monkeypatch.setattr(OfflineDecider, "scores", None)  # The workers have run the models.
    assert watch(site, ends, shares) == alone


def test_a_share_of_other_columns_or_a_damaged_one_is_dropped(site, topic, tmp_path):
    content = ShareFormat(site.project).encode(share_of(site, topic, 0, 0, 5))
    other = site.copy(tmp_path / "other")
    other.configure(edit=("b: number", "b: category"))
    assert ShareFormat(other.project).decode(content) is None
    assert ShareFormat(site.project).decode(content[:-9]) is None


def test_a_share_claims_only_the_offsets_that_its_worker_has_read(site, topic):
    class EmptyRedis(SimpleNamespace):
        async def run(self, *_):
            return [None]

    def offer(membership, messages, end):
        batch = RecordBatch(messages, {0: end})
        batch.membership = membership
        exchange.offer(batch, ParsedAudits(message.value for message in messages))

    exchange = ShareExchange(site.project, EmptyRedis(key=str), None)
    offer("first", topic[0][:5], 9)
    offer("first", topic[0][5:8], 16)
    offer("second", topic[0][50:51], 101)
    offer("second", [unrecorded(topic[0][51])], 103)
    shares = asyncio.run(exchange.collect())
    assert [(own.start, own.end) for own in shares] == [(0, 9), (9, 16), (100, 101), (101, 103)]
    assert [own.safe_us == -math.inf for own in shares] == [False, False, False, True]


def test_shares_pass_through_redis_and_expire_there(site, topic, deployment):
    async def run():
        async with open_keyspace(deployment.services.redis, deployment.name) as keyspace:
            opinions = SecondOpinions(lambda: site.project)
            sender, holder = (ShareExchange(site.project, keyspace, opinions) for _ in range(2))
            for first in (0, 5):
                batch = RecordBatch(topic[0][first : first + 5], {0: 2 * first + 10})
                batch.membership = "first"
                sender.offer(batch, ParsedAudits(message.value for message in batch.records))
                await sender.send()
            assert 0 < await keyspace.command("TTL", keyspace.key("drift-shares-1")) <= 60
            assert [(own.start, own.end) for own in await holder.collect()] == [(0, 10), (10, 20)]
            assert await holder.collect() == []

    asyncio.run(run())


def unrecorded(message):
    value = message.value.replace(b'"recorded":true', b'"recorded":false')
    return RangeMessage("audit", message.partition, message.offset, message.timestamp, value)


class Services:
    """Stands in for Kafka and for the exchange."""

    def __init__(self, site, topic, shares):
        self.format = ShareFormat(site.project)
        self.topic, self.shares, self.reads = topic, shares, []

    async def ends(self):
        return ends_of(self.topic)

    async def collect(self):
        shares, self.shares = self.shares, []
        return shares

    def read(self, partition, start, end, most):
        self.reads.append((partition, start, end))
        return [own for own in self.topic[partition] if start <= own.offset < end], end


def given(source):
    async def drain():
        return [id_ async for batch in source.batches() for id_ in batch.flows[FLOW].events.ids]

    return sorted(asyncio.run(drain()))


def missing():
    return [own.text for own in IMPAIRMENTS.current() if own.kind == "share_missing"]


def begun_before_any_record(services):
    source = DriftFeed(services, services, {})
    topic, services.topic = services.topic, [[], [], []]
    assert given(source) == []
    services.topic = topic
    given(source)  # The round that had begun.
    return source


def test_a_silent_worker_is_waited_for_then_stood_in_for_and_reported(site, topic, monkeypatch):
    services = Services(site, topic, whole_topic(site, topic)[:2])
    source = begun_before_any_record(services)
    whole_s = source.whole_s
    assert (given(source), source.whole_s, services.reads) == ([], whole_s, [])
    monkeypatch.setattr(feed, "PATIENCE_S", 0)
    monkeypatch.setattr(feed, "MISSING_S", 0)
    assert given(source) == sorted(row["id"] for row in ROWS)
    assert source.whole_s > whole_s
    assert services.reads == [(2, 0, ends_of(topic)[2])]
    (told,) = missing()
    assert "partition(s) [2]" in told
    IMPAIRMENTS.clear("share_missing", "drift")


def test_catching_up_after_a_takeover_is_no_missing_share(site, topic, monkeypatch):
    monkeypatch.setattr(feed, "PATIENCE_S", 0)
    monkeypatch.setattr(feed, "MISSING_S", 0)
    services = Services(site, topic, [])
    assert given(DriftFeed(services, services, {})) == sorted(row["id"] for row in ROWS)
    assert missing() == []


@pytest.mark.parametrize(("apart_s", "is_reported"), [(20, True), (3600, False)])
def test_late_shares_are_reported_only_if_one_follows_another(
    site, topic, monkeypatch, apart_s, is_reported
):
    clock = SimpleNamespace(time=lambda: now_s, monotonic=lambda: 0)
    monkeypatch.setattr(feed, "time", clock)
    now_s = 1000
    services = Services(site, [[], [], []], [])
    source = begun_before_any_record(services)
    for count in (1, 2, 3):
        services.topic = [topic[0][:count], [], []]
        given(source)
        now_s += apart_s
        assert len(given(source)) == 1
    assert bool(missing()) == is_reported
    IMPAIRMENTS.clear("share_missing", "drift")


def test_a_lost_share_is_read_at_once_and_what_a_checkpoint_has_is_not_counted(site, topic):
    shares = [share_of(site, topic, 0, 0, 100), share_of(site, topic, 0, 300, None)]
    services = Services(site, topic, [*shares, *whole_topic(site, topic)[1:]])
    source = DriftFeed(services, services, dict.fromkeys(range(3), 2 * 50))
    assert given(source) == sorted(row["id"] for row in ROWS[3 * 50 :])
    assert services.reads == [(0, 200, 600)]


def read_by_one(site, deployment):
    """Where the real audit topic ends, and all of it as one reader's shares."""
    with closing(RangeReader(deployment.services.kafka, deployment.topic("audit"))) as reader:
        ends, shares = asyncio.run(reader.ends()), []
        for partition, end in ends.items():
            start = 0
            while start < end:
                messages, reached = reader.read(partition, start, end, len(ROWS))
                parsed = ParsedAudits(message.value for message in messages)
                spans = {partition: (start, reached)}
                shares += ShareFormat(site.project).make(messages, parsed, spans)
                start = reached
    return ends, shares


def test_three_real_workers_each_do_a_third_and_raise_one_workers_alerts(site, topic, deployment):
    async def on_lease(command, *values):
        async with open_keyspace(deployment.services.redis, deployment.name) as keyspace:
            await keyspace.command(command, keyspace.key("lease"), *values)

    def work():
        pattern = r'^riskstream_shared_work_records_total{work="(\w+)"} (\S+)'
        texts = (httpx.get(f"{address}/metrics").text for address in addresses)
        found = (re.findall(pattern, text, re.MULTILINE) for text in texts)
        return [Counter({name: float(count) for name, count in own}) for own in found]

    def send(messages):
        for n, own in enumerate(messages):
            deployment.producer.produce(deployment.topic("audit"), own, partition=n % 3)
        assert deployment.producer.flush(60) == 0

    def is_shared_out():
        before = work()
        send([b"no audit record"] * 3)
        deployment.wait_until_committed("audit", f"{deployment.name}.archive-audit")
        return all((new - old)["drift"] == 1 for new, old in zip(work(), before, strict=True))

    deployment.configure(PROJECT + "".join(f"    {line}\n" for line in SETTINGS))
    shutil.copytree(
        site.folder, deployment.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.yaml")
    )
    # Nobody judges until all is sent. Halfway, a partition may be days of these events ahead of
    # the others, and one worker too would take that for a change in volume.
    asyncio.run(on_lease("SET", "the test"))
    for _ in range(3):
        deployment.start_worker("--only", "archive", "--port=0")
    deployment.wait(lambda: deployment.log().count("ready: reading") == 3)
    addresses = re.findall(r"health are on ([^\"\s]+)", deployment.log())
    deployment.wait(is_shared_out)
    before = work()
    send(topic[n % 3][n // 3].value for n in range(len(ROWS)))
    deployment.wait_until_committed("audit", f"{deployment.name}.archive-audit")
    asyncio.run(on_lease("DEL"))
    project = Site(deployment.folder).project
    deployment.wait(lambda: (own := read_status(project)) and own.flows[FLOW].events == len(ROWS))
    deployment.wait(lambda: sum(own["labels"] for own in work()) == len(ROWS))
    for new, old in zip(work(), before, strict=True):
        assert (new - old)["drift"] == pytest.approx(len(ROWS) / 3, abs=1)
        assert new["labels"] == pytest.approx(len(ROWS) / 3, rel=0.1)
    alone, _, _ = watch(site, *read_by_one(site, deployment))
    assert [own[:2] for own in alone] == [("data_quality", "open"), ("data_quality", "resolved")]
    alerts = deployment.read("drift-alerts", len(alone))
    assert [(own["kind"], own["state"], own["row"], own["summary"]) for own in alerts] == alone
