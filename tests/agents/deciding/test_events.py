"""Events as producers really send them, good and bad."""

import csv
import json
import time
from pathlib import Path

import jsonschema
import pytest
import redis

from tests.support.payments import CARD, PROJECT, at, payment

SCHEMAS = Path(__file__).parents[3] / "docs/schemas"


def with_settings(*lines):
    return PROJECT.replace("    roles:", "".join(f"    {line}\n" for line in lines) + "    roles:")


def test_malformed_messages_become_dead_letters_and_the_rest_are_decided(deployment):
    deployment.configure(PROJECT)
    deep = {}
    for _ in range(40):
        deep = {"a": deep}
    malformed = [
        (payment(20, amount="abc", cvv="987"), "wrong_type", "amount"),
        (f'{{"id": "p21", "pan": "{CARD}", "cvv": "987", '.encode(), "invalid_json", None),
        ([payment(22)], "not_an_object", None),
        (None, "empty", None),
        (b"null", "not_an_object", None),
        (payment(23, amount=None), "missing_field", "amount"),
        (payment(24, amount=float("nan")), "not_finite", "amount"),
        (payment(25, id=None), "missing_field", "id"),
        (payment(26, at="2025-02-30T10:00:00Z"), "invalid_time", "at"),
        (payment(27, at="2099-01-01T00:00:00Z"), "impossible_time", "at"),
        (payment(28, notes="x" * 300_000), "too_large", None),
        (payment(29, more=deep), "too_deep", None),
        (payment(30, pan={"number": CARD}), "wrong_type", "pan"),
        (payment(31, amount=CARD + "x"), "wrong_type", "amount"),
    ]
    messages = [payment(1), *(message for message, _, _ in malformed), payment(2, amount=2000)]
    deployment.produce("transactions", *messages)
    deployment.start_decider()
    letters = sorted(
        deployment.read("dead-letters", len(malformed)), key=lambda d: d["source"]["offset"]
    )
    assert [(d["error"]["code"], d["error"]["field"]) for d in letters] == [
        m[1:] for m in malformed
    ]
    assert letters[0]["event_id"] == "p20"
    assert letters[0]["error"]["message"] == "amount: expected a number, got 'abc'"
    audits = deployment.by_id("audit", 2)
    assert {id_: a["features"]["card_count_1d"] for id_, a in audits.items()} == {"p1": 1, "p2": 2}

    outputs = {
        "decision": deployment.read("decisions", 2),
        "audit": audits.values(),
        "dead-letter": letters,
    }
    for name, records in outputs.items():
        schema = json.loads((SCHEMAS / f"{name}.json").read_text())
        for record in records:
            jsonschema.validate(record, schema)
            assert CARD not in json.dumps(record)
    assert not any("987" in letter["payload"] for letter in letters)
    assert CARD not in deployment.log()
    store = redis.Redis.from_url(f"redis://{deployment.services.redis}")
    keys = list(store.scan_iter(f"rs1:{deployment.name}:*", count=5000, _type="string"))
    assert keys
    assert not any(CARD.encode() in key + store.get(key) for key in keys)


def test_on_invalid_answers_a_malformed_payment_that_has_an_id(deployment):
    deployment.configure(with_settings("on_invalid: review", "mode: shadow"))
    broken = payment(1, amount="abc")
    others = (payment(2), payment(2, amount="x"), payment(3, id=None), payment(1), payment(4))
    deployment.produce("transactions", broken, broken, *others)
    deployment.start_decider()
    assert len(deployment.read("dead-letters", 5)) == 5
    decisions = sorted(deployment.read("decisions", 4), key=lambda decision: decision["event_id"])
    assert [d["outcome"] for d in decisions] == ["review", "review", "approve", "approve"]
    assert decisions[0] == decisions[1]
    assert decisions[0]["reasons"][0]["code"] == "invalid_event"
    assert {(d["mode"], d["tier"], d["score"]) for d in decisions} == {("shadow", "rules", None)}
    assert deployment.by_id("audit", 4)["p4"]["features"]["card_count_1d"] == 2


def test_a_rule_that_cannot_be_worked_out_is_in_the_audit_record(deployment):
    deployment.configure("""
    flows:
      applications:
        roles: {id: id, amount: loan}
        fields: {income: number}
        rules:
          - {name: stretched, when: amount / income > 0.5, then: decline}
          - {name: trial, when: amount > 100, then: decline, mode: shadow}
    """)
    incomes = {"zero": {"income": 0}, "absent": {}, "low": {"income": 100}}
    deployment.produce(
        "applications", *({"id": id_, "loan": 500, **x} for id_, x in incomes.items())
    )
    deployment.start_decider()
    audits = deployment.by_id("audit", 3)
    found = {
        id_: (
            audit["decision"]["outcome"],
            *((r["status"], r["error"]) for r in audit["rules"] if not r["shadow"]),
        )
        for id_, audit in audits.items()
    }
    assert found == {
        "zero": ("approve", ("failed", "division by zero")),
        "absent": ("approve", ("failed", "income is missing")),
        "low": ("decline", ("fired", None)),
    }
    assert all([r["name"] for r in a["rules"] if r["shadow"]] == ["trial"] for a in audits.values())
    assert [reason["code"] for reason in audits["low"]["decision"]["reasons"]] == ["stretched"]


def test_a_flow_starts_from_its_time_once_and_then_skips_nothing(deployment):
    now_ms = int(time.time() * 1000)
    deployment.configure(with_settings("start: now"))
    deployment.produce("transactions", payment(1), timestamp=now_ms - 60_000)
    deployment.produce("transactions", payment(2), timestamp=now_ms + 600_000)
    worker = deployment.start_decider()
    deployment.read("decisions", 1)
    deployment.stop(worker)
    deployment.produce("transactions", payment(3), key=b"other", timestamp=now_ms - 60_000)
    deployment.start_decider()
    decisions = deployment.by_id("decisions", 2)
    assert {id_: d["late"] for id_, d in decisions.items()} == {"p2": False, "p3": True}


def test_nested_messages_in_cents_score_as_their_flat_history_does(deployment):
    deployment.configure("""
    flows:
      transactions:
        accept: {type: [authorization]}
        roles:
          id: [id, data.object.id]
          time: [at, data.object.created]
          amount: [amount, {path: data.object.amount, minor_units: true}]
          card: [pan, data.object.card.number]
          label: fraud
        fields:
          channel: {type: category, from: [channel, data.object.channel]}
        features:
          card_mean_1d: {by: card, agg: mean, of: amount, window: 1d}
    """)
    rows = [
        {
            "id": n,
            "at": at(minutes=n),
            "amount": f"{n * 7919 % 20_000 / 100:.2f}",
            "pan": f"411111111111{n % 9:04}",
            "channel": ("web", "shop", "")[n % 3],
            "fraud": int(n * 7919 % 20_000 > 16_000 and n % 3 != 1),
        }
        for n in range(600)
    ]
    history = deployment.folder / "history.csv"
    with history.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    deployment.run("train", "transactions", history)
    expected = [
        json.loads(line)
        for line in deployment.run("score", "transactions", history).out.splitlines()
    ]
    for n, row in enumerate(rows):
        live = {
            "id": n,
            "created": 1_740_787_200 + 60 * n,
            "amount": n * 7919 % 20_000,
            "card": {"number": int(row["pan"]), "cvc": "123"},
            "channel": row["channel"] or None,
        }
        types = ["authorization", *["capture", "refund"] * (n % 10 == 0)]
        deployment.produce("transactions", *({"type": t, "data": {"object": live}} for t in types))
    worker = deployment.start_decider()
    decisions = deployment.by_id("decisions", 600)
    deployment.wait_until_committed("transactions")
    deployment.stop(worker)

    assert {d["outcome"] for d in expected} >= {"approve", "decline"}
    for offline in expected:
        live = decisions[offline["event_id"]]
        assert live["score"] == pytest.approx(offline["score"], abs=1e-6)
        assert live["tier"] == deployment.services.tier
        for part in ("decision_id", "event_time", "outcome", "reasons", "model", "policy"):
            assert live[part] == offline[part]
    assert "600 decided, 120 skipped" in deployment.log().splitlines()[-1]
    assert deployment.read("dead-letters") == []


def test_a_table_on_a_topic_is_joined_as_of_each_event(deployment):
    deployment.create_topics("rates", config={"cleanup.policy": "compact"})
    tables = """
    currency: USD
    rates: fx
    tables:
      fx: {topic: PREFIX-rates, key: code, time: since, fields: {rate: number}}
    """
    project = PROJECT.replace("merchant: shop", "merchant: shop, currency: ccy")
    deployment.configure(tables.replace("\n    ", "\n") + project)
    rates = [{"rate": 0.01, "since": at(minutes=2)}, {"rate": 0.02, "since": at(minutes=4)}]
    deployment.produce("rates", *rates, key=b"JPY")
    yen = (payment(n, amount=1000, ccy="jpy") for n in (1, 3, 5))
    deployment.produce("transactions", *yen, payment(6, ccy="USD"))
    deployment.start_decider()
    audits = deployment.by_id("audit", 3)
    assert {id_: a["features"]["amount"] for id_, a in audits.items()} == {
        "p3": 10,
        "p5": 20,
        "p6": 10,
    }
    assert (audits["p5"]["event"]["amount"], audits["p6"]["features"]["card_sum_30d"]) == (1000, 40)
    (letter,) = deployment.read("dead-letters", 1)
    assert (letter["event_id"], letter["error"]["code"]) == ("p1", "no_rate")
    assert "from 'JPY' to USD" in letter["error"]["message"]

    deployment.produce("rates", {"rate": 1.5, "since": at(minutes=0)}, key=b"GBP")
    numbers = iter(range(100, 3000))

    def pounds_are_converted():
        deployment.produce("transactions", payment(next(numbers), ccy="GBP"))
        return any(audit["features"]["amount"] == 15 for audit in deployment.read("audit"))

    deployment.wait(pounds_are_converted)


def test_a_week_old_event_counts_and_one_from_2099_expires_nothing(deployment):
    deployment.configure(PROJECT)
    usual = [payment(n) for n in range(100)]
    odd = [payment(100, at=at(days=-7)), payment(101, at="2099-01-01T00:00:00Z")]
    deployment.produce("transactions", *usual, *odd, payment(102, at=at(days=400)))
    deployment.start_decider()
    (letter,) = deployment.read("dead-letters", 1)
    assert (letter["event_id"], letter["error"]["code"]) == ("p101", "impossible_time")
    store = redis.Redis.from_url(f"redis://{deployment.services.redis}")
    progress = f"rs1:{deployment.name}:{{0}}:coverage:transactions"
    deployment.wait(
        lambda: any(v.split()[-1].isdigit() for v in store.hmget(progress, "p0", "p1", "p2") if v)
    )
    deployment.produce("transactions", *(payment(n) for n in range(103, 303)))
    audits = deployment.by_id("audit", 302)
    assert audits["p100"]["features"]["merchant_count_30d"] == 1
    assert audits["p302"]["features"]["merchant_count_30d"] == 301
