"""Managed lists, tables, tests and an experiment, on a running worker and server."""

import asyncio
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import redis

from riskstream.agents.archiving.additions import AdditionKeeper
from riskstream.agents.worker.live_lists import LiveLists
from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.core.lists.editing import ListEditor
from riskstream.core.project.loader import load_project
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.inference.registry.experiments import ExperimentStore
from tests.support.deployment import Deployment
from tests.support.payments import payment

PROJECT = """
lists:
  blocked: {managed: true, of: card}
  paused: {managed: true, of: text}
  offices: [192.0.2.0/24]
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop, ip: ip}
    features:
      declines_1h: {by: card, agg: count, window: 1h, only: declined}
    outputs: {limit: number}
    decision_tables:
      limits: {inputs: [merchant], file: limits.csv, otherwise: review}
    rules:
      - {name: over, when: amount > limit, then: decline, on_missing: review}
      - {name: blocked, when: card in blocked, then: decline, on_missing: review}
      - {name: paused, when: merchant in paused, then: review, on_missing: review}
      - {name: office, when: ip in offices, then: challenge, on_missing: approve}
      - name: testing
        when: declines_1h >= 2
        then: decline
        on_missing: approve
        add: [{list: blocked, value: card, for: 24h}, {list: paused, value: merchant, for: 1s}]
    experiment:
      name: step_up
      share: 50%
      rules: [{name: medium, when: amount == 77, then: challenge}]
    tests:
      - {name: limit, event: {amount: 101, merchant: s1, card: c}, outcome: decline}
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory, services):
    with closing(Deployment(tmp_path_factory.mktemp("policy"), services)) as deployment:
        (deployment.folder / "limits.csv").write_text("merchant,limit\ns1,100\ns2,200\n")
        deployment.configure(PROJECT)
        deployment.start_worker()
        yield deployment.serve()


def decided(api, **changes):
    """The decision on a new payment over HTTP."""
    api.count = getattr(api, "count", 1000) + 1
    return api.decide(payment(api.count, **{"pan": f"card-{api.count}", **changes})).json()


def test_a_rules_entry_counts_for_the_next_event_and_in_other_processes(api):
    deployment = api.deployment
    burst = [payment(n, amount=amount, shop="s2") for n, amount in enumerate([500, 500, 5, 5])]
    later = [payment(4, shop="s2", pan="other"), payment(5, shop="s1", pan="other")]
    deployment.produce("transactions", *burst, *later)
    audits = deployment.by_id("audit", 6)
    fired = [
        [r["name"] for r in audits[f"p{n}"]["rules"] if r["status"] == "fired"] for n in range(6)
    ]
    assert fired == [
        ["over"],
        ["over"],
        ["testing"],
        ["blocked", "paused", "testing"],
        ["paused"],
        [],
    ]
    card = audits["p2"]["event"]["card"]
    assert audits["p2"]["added"][0] == {
        "list": "blocked",
        "entry": card,
        "rule": "testing",
        "seconds": 86400,
    }
    assert "blocked" not in [own["list"] for own in audits["p3"].get("added", [])]
    assert audits["p3"]["lists"][0] == {"list": "blocked", "test": "card in blocked", "entry": card}
    assert (audits["p3"]["table_rows"], audits["p3"]["decision"]["outputs"]) == (
        {"limits": 2},
        {"limit": 200},
    )
    deployment.wait(lambda: decided(api, pan=burst[0]["pan"])["outcome"] == "decline")
    deployment.wait(lambda: decided(api, shop="s2")["outcome"] == "approve")  # It has expired.
    deployment.produce("transactions", burst[3])
    repeats = deployment.read("audit", until=lambda records: any(r["repeat"] for r in records))
    (repeat,) = (record for record in repeats if record["repeat"])
    assert (repeat["decision"], repeat["lists"]) == (
        audits["p3"]["decision"],
        audits["p3"]["lists"],
    )


def test_the_archiver_stores_an_entry_that_its_worker_did_not(api, tmp_path):
    shutil.copytree(
        api.deployment.folder,
        tmp_path / "copy",
        ignore=shutil.ignore_patterns(".lists", "archive", ".*.draft"),
    )
    project = load_project(tmp_path / "copy")
    keeper = AdditionKeeper(project)
    keeper.note(
        json.dumps(own, separators=(",", ":")).encode() for own in api.deployment.read("audit")
    )
    keeper.write()
    original = ListEditor(load_project(api.deployment.folder), "blocked")
    api.deployment.wait(lambda: len(original.list.managed.store.changes()) == 2)  # Once by each.
    assert ListEditor(project, "blocked").entries().to_pylist() == original.entries().to_pylist()


def test_a_process_that_finds_no_files_of_a_used_list_says_so(api, tmp_path):
    deployment = api.deployment
    shutil.copytree(
        deployment.folder,
        tmp_path / "copy",
        ignore=shutil.ignore_patterns(".lists", "archive", ".*.draft"),
    )
    project = load_project(tmp_path / "copy")

    async def lost():
        async with open_keyspace(deployment.services.redis, deployment.name) as keyspace:
            lists = LiveLists(keyspace)
            await lists.load(project)
            await lists.report_lost()
        return {own.subject for own in IMPAIRMENTS.current() if own.kind == "list_lost"}

    deployment.wait(lambda: asyncio.run(lost()) == {"blocked", "paused"})
    ListEditor(project, "paused").add(ListEditor(project, "paused").new_entries("s9"), "a test")
    assert asyncio.run(lost()) == {"blocked"}
    IMPAIRMENTS.clear("list_lost", "blocked")
    assert "has no files" not in deployment.log()


def test_an_entry_survives_the_loss_of_redis(api):
    deployment = api.deployment
    deployment.run("lists", "add", "blocked", "555555*")
    with redis.Redis.from_url(
        f"redis://{deployment.services.redis.removeprefix('redis://')}"
    ) as client:
        client.delete(*client.keys(f"rs1:{deployment.name}:*"))
    deployment.wait(lambda: decided(api, pan="5555555555554444")["reasons"][:1] == [BLOCKED])
    assert decided(api, ip="192.0.2.9")["outcome"] == "challenge"


BLOCKED = {
    "code": "blocked",
    "text": "Rule blocked: card in blocked",
    "customer_safe": False,
    "contribution": None,
}


def test_an_ended_experiment_decides_no_more(api):
    arms = {
        (own["experiment"]["arm"], own["outcome"])
        for own in (decided(api, amount=77) for _ in range(24))
    }
    assert arms == {("control", "approve"), ("treatment", "challenge")}
    project = load_project(api.deployment.folder)
    ExperimentStore(project, project.flows["transactions"]).end("step_up", "a test", "It is over.")
    api.deployment.wait(lambda: "experiment" not in decided(api))
    assert {decided(api, amount=77)["outcome"] for _ in range(8)} == {"approve"}


def test_a_change_that_fails_a_test_is_not_taken_up(api):
    deployment = api.deployment
    table = Path(deployment.folder, "limits.csv")
    table.write_text("merchant,limit\ns1,500\ns2,200\n")
    deployment.wait(lambda: deployment.log().count("the test 'limit' of transactions fails") >= 3)
    assert decided(api, amount=150)["outcome"] == "decline"
    table.write_text("merchant,limit\ns1,50\n")
    deployment.wait(lambda: decided(api, amount=60)["outcome"] == "decline")


def test_all_of_it_replays_after_entries_have_gone_and_the_policy_has_changed(api):
    deployment = api.deployment
    deployment.run("lists", "remove", "blocked", "555555*", "4111111111111111", "--erase")
    count = len(deployment.by_id("audit", 1))
    log = AuditLog(load_project(deployment.folder))
    deployment.wait(lambda: sum(map(len, log.scan(DecisionFilter(), ""))) == count)
    deployment.configure("flows:\n  transactions:\n    roles: {id: id, amount: amount}\n")
    report = json.loads(deployment.run("audit", "replay", "--json").out)
    assert (report["decisions"], report["same"]) == (count, count)
    assert len(report["policies"]) == 3
    shown = " ".join(deployment.run("audit", "show", "p3").out.split())
    assert "card in blocked, as card_" in shown
    assert "limits: row 2" in shown
