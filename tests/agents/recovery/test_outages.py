"""Deciding while Redis or Triton is away, and what is put right afterwards."""

import os
import signal
import time
from itertools import count

import msgspec
import pytest
import redis

from riskstream.audit.reports.replay import Replayer
from riskstream.core.project.loader import load_project
from riskstream.core.records import Audit
from tests.support.payments import PROJECT, at, payment
from tests.support.redis_servers import redis_cluster
from tests.support.services import free_ports
from tests.support.shifting_fraud import write_rows

FLOW = "transactions"
LABELLED = PROJECT.replace("merchant: shop", "merchant: shop, label: fraud").replace(
    "    rules:", "      card_bad_30d: {by: card, agg: bad_count, window: 30d}\n    rules:"
)


@pytest.fixture
def server(own_redis, monkeypatch):
    monkeypatch.setenv("RISKSTREAM_REDIS", own_redis.address)
    return own_redis


class Payer:
    """One card's payments, each sent when the one before has been decided."""

    def __init__(self, deployment):
        self._deployment = deployment
        self._numbers = count(1)
        self.count = 0

    def send(self, event):
        before = len(self._deployment.read("audit"))
        self._deployment.produce(FLOW, event)
        own = self._deployment.read("audit", before + 1)
        return [audit for audit in own if audit["decision"]["event_id"] == event["id"]][-1]

    def pay(self, **changes):
        self.count = next(self._numbers)
        return self.send(payment(self.count, **changes))

    def pay_until(self, condition):
        return self._deployment.wait(lambda: condition(audit := self.pay()) and audit)


def prepare(deployment, text=LABELLED, train=False):
    """With 31 days of another card's payments in the windows, so that they are whole."""
    deployment.configure(text)
    rows = [
        payment(-n, at=at(hours=-4 * n), pan="other", amount=10 + n % 5 * 200, fraud=n % 5 // 4)
        for n in range(1, 300)
    ]
    history = write_rows(deployment.folder / "history.jsonl", rows)
    deployment.run("backfill", FLOW, history)
    if train:
        deployment.run("train", FLOW, history)
    return Payer(deployment)


def facts(audit):
    decision = audit["decision"]
    return decision["tier"], audit["tier_cause"], decision["recorded"], audit["history_complete"]


def test_with_redis_frozen_the_stateless_model_decides_and_the_windows_catch_up(deployment, server):
    payer = prepare(deployment, train=True)
    tier = deployment.services.tier
    deployment.start_decider()
    assert payer.pay()["history_complete"]
    server.process.send_signal(signal.SIGSTOP)
    small, large = payer.pay(), payer.pay(amount=810)
    assert facts(small) == ("stateless", "redis_timeout", False, False)
    assert small["features"]["card_count_1d"] is None
    assert small["decision"]["score"] < 0.2 < 0.8 < large["decision"]["score"]
    assert large["decision"]["reasons"][0]["code"] == "amount"
    assert payer.send(payment(3, amount=810))["decision"] == large["decision"]
    deployment.produce(FLOW, payment(3, amount=5))
    assert deployment.read("dead-letters", 1)[0]["error"]["code"] == "conflicting_id"

    server.process.send_signal(signal.SIGCONT)
    back = payer.pay_until(lambda audit: audit["decision"]["tier"] == tier)
    assert back["features"]["card_count_1d"] == payer.count
    assert payer.send(payment(3, amount=810))["decision"] == large["decision"]


def test_with_redis_gone_the_neighbours_decide_and_their_decisions_replay(deployment, server):
    payer = prepare(deployment, LABELLED + "    fallback: [local, neighbours]\n", train=True)
    deployment.start_decider()
    payer.pay()
    server.kill()
    small, large = payer.pay(), payer.pay(amount=810)
    assert facts(large) == ("neighbours", "redis_error", False, False)
    assert [own["decision"]["outcome"] for own in (small, large)] == ["approve", "decline"]
    assert payer.send(payment(3, amount=810))["decision"] == large["decision"]
    audits = [msgspec.convert(own, Audit) for own in (small, large)]
    assert Replayer(load_project(deployment.folder)).run([audits]).same == 2


def test_what_a_dead_worker_decided_without_redis_is_counted_from_the_audit_topic(
    deployment, server
):
    payer = prepare(deployment)
    worker = deployment.start_decider()
    payer.pay()
    server.kill()
    missed = [payer.pay(amount=2000), payer.pay()]
    assert facts(missed[0]) == ("rules", "redis_error", False, False)
    assert missed[0]["decision"]["outcome"] == "decline"
    deployment.wait_until_committed(FLOW)
    deployment.stop(worker)
    server.start()
    deployment.start_decider()
    assert not payer.pay()["history_complete"]
    deployment.start_worker("--only", "archive")
    assert (
        payer.pay_until(lambda a: a["history_complete"])["features"]["card_count_1d"] == payer.count
    )
    repeat = payer.send(payment(2, amount=2000))
    assert [repeat[part] for part in ("decision", "rules")] == [
        missed[0][p] for p in ("decision", "rules")
    ]


def lose_and_check(deployment, payer, lose):
    deployment.start_decider()
    archiver = deployment.start_worker("--only", "archive")
    first = payer.pay(amount=2000)
    deployment.wait(lambda: list(deployment.folder.glob("archive/v1/audit/*/*.parquet")))
    loss = lose()
    next(loss)
    payer.pay()
    deployment.produce(
        "labels", {"flow": FLOW, "event_id": "p2", "bad": True, "time": at(minutes=2)}
    )
    payer.pay_until(lambda audit: audit["features"]["card_bad_30d"] == 1)
    deployment.stop(archiver)
    payer.pay()  # This one is only on the audit topic.
    deployment.wait_until_committed(FLOW)
    next(loss, None)
    assert not payer.pay_until(lambda audit: audit["decision"]["recorded"])["history_complete"]
    deployment.start_worker("--only", "archive")
    features = payer.pay_until(lambda audit: audit["history_complete"])["features"]
    assert (features["card_count_1d"], features["card_bad_30d"]) == (payer.count, 1)
    assert features["merchant_count_30d"] == payer.count + 179
    repeat = payer.send(payment(1, amount=2000))
    assert (repeat["decision"], repeat["features"]) == (first["decision"], first["features"])


def test_a_redis_that_lost_its_last_writes_is_noticed_and_put_right(deployment, server):
    def lose():
        size = len(server.logged())
        yield
        server.kill()
        os.truncate(server.log_file, size)
        server.start()

    lose_and_check(deployment, prepare(deployment), lose)
    assert "Redis has restarted" in deployment.log()


def test_a_redis_that_lost_everything_is_rebuilt(deployment, server):
    def lose():
        yield
        server.kill()
        os.truncate(server.log_file, 0)
        server.start()

    lose_and_check(deployment, prepare(deployment), lose)
    assert "Redis has lost its data" in deployment.log()


def test_a_resharded_cluster_that_lost_a_shard_is_rebuilt(deployment, monkeypatch):
    with redis_cluster(deployment.folder) as address:

        def lose():
            yield
            with redis.Redis.from_url(address) as shard:
                for key in shard.scan_iter(count=10_000):
                    shard.delete(key)

        monkeypatch.setenv("RISKSTREAM_REDIS", address)
        payer = prepare(deployment)
        deployment.configure("redis_tags: 128" + LABELLED)
        deployment.run("reshard", "--yes")
        lose_and_check(deployment, payer, lose)


def test_a_flow_that_waits_makes_no_decision_without_redis(deployment, server):
    deployment.configure(PROJECT + "    fallback: wait\n")
    deployment.start_decider()
    Payer(deployment).pay()
    server.kill()
    deployment.produce(FLOW, payment(2))
    deployment.wait(lambda: "no progress" in deployment.log())
    server.start()
    audit = deployment.by_id("audit", 2)["p2"]
    assert deployment.log().count("no progress") == 1
    assert (audit["decision"]["recorded"], audit["features"]["card_count_1d"]) == (True, 2)


def test_a_worker_starts_without_triton_and_scores_in_process(deployment, monkeypatch):
    payer = prepare(deployment, train=True)
    monkeypatch.setenv("RISKSTREAM_TRITON", f"127.0.0.1:{free_ports(1)[0]}")
    deployment.start_decider()
    assert facts(payer.pay()) == ("local", "triton_error", True, True)


def test_a_backlog_is_late_and_not_degraded(deployment):
    prepare(deployment, LABELLED + "    deadline: 1ms\n", train=True)
    deployment.produce(FLOW, *(payment(n, at=at(seconds=n)) for n in range(2000)))
    worker = deployment.start_decider()
    found = {(d["tier"], d["late"], d["recorded"]) for d in deployment.read("decisions", 2000)}
    assert found == {(deployment.services.tier, True, True)}
    deployment.stop(worker)
    assert "2,000 late" in deployment.log()


def test_a_backlog_waits_out_a_pause_of_redis_and_keeps_its_windows(deployment, server):
    prepare(deployment, LABELLED + "    deadline: 100ms\n")
    queued_ms = int(time.time() - 60) * 1000
    payments = (payment(n, at=at(seconds=n), pan=f"c{n % 1000}") for n in range(12_000))
    deployment.produce(FLOW, *payments, timestamp=queued_ms)
    deployment.start_decider()
    deployment.wait(lambda: server.client.keys("*:d:transactions:*"))
    server.process.send_signal(signal.SIGSTOP)
    deployment.wait(lambda: "Redis is too slow" in deployment.log())
    server.process.send_signal(signal.SIGCONT)
    audits = deployment.by_id("audit", 12_000)
    assert all(audit["decision"]["recorded"] for audit in audits.values())
    assert audits["p11999"]["features"]["card_count_1d"] == 12


def test_a_worker_and_the_api_start_without_redis_and_say_so(deployment, server):
    payer = prepare(deployment)
    key = deployment.key("admin")
    server.kill()
    deployment.start_decider()
    api = deployment.serve()
    assert facts(payer.pay()) == ("rules", "redis_error", False, False)
    deployment.wait(lambda: 'riskstream_impaired{kind="redis_down"' in api.get("/metrics").text)
    assert api.get("/readyz").json()["status"] == "impaired"
    assert 'data-kind="redis_down"' in api.get("/console/rules", key=key).text

    server.start()
    back = payer.pay_until(lambda audit: audit["decision"]["recorded"])
    assert back["features"]["card_count_1d"] == payer.count
    # Only the worker knows that Redis has restarted, and the API's console shows it.
    payer.pay_until(lambda _: "redis_data_lost" in api.get("/console/rules", key=key).text)
    deployment.wait(lambda: "redis_down" not in api.get("/metrics").text)


def test_a_redis_that_evicts_keys_is_refused(deployment, server):
    deployment.configure(PROJECT)
    server.client.config_set("maxmemory-policy", "allkeys-lru")
    assert "maxmemory-policy is allkeys-lru" in deployment.run("worker", status=2).err
