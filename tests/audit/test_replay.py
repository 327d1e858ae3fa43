import asyncio
import json
import shutil

import msgspec
import pytest
from msgspec.structs import replace

from riskstream.audit.archive.store import Archive
from riskstream.core.records import Audit, Source, Timings
from riskstream.decisions.pipeline.decider import Stopwatch, claims_of
from riskstream.decisions.pipeline.render import render, rule_results
from riskstream.models.offline.models import local_decider
from tests.support.archive import audit_row
from tests.support.payments import CARD
from tests.support.program import write_project
from tests.support.shifting_fraud import PROJECT, Site, payments

POLICY = f"""\
    on_invalid: review
    exploration: {{share: 0.1, max_amount: 1000}}
    rules:
      - {{name: listed, when: card in blocked, then: review}}
      - {{name: written, when: card == {CARD} or card == 'c8', then: challenge}}
      - {{name: night, when: hour(time) < 3 and score > 0.0001, then: challenge, mode: shadow}}
      - {{name: broken, when: amount / (a - a) > 1, then: decline}}
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    site = Site.trained(tmp_path_factory.mktemp("trained"))
    head = f"timezone: Asia/Tokyo\nlists: {{blocked: [c7, '{CARD}']}}"
    site.project = write_project(site.folder, head + PROJECT + POLICY)
    return site


@pytest.fixture
def site(trained, tmp_path):
    return trained.copy(tmp_path / "site")


def decide(site, model, rows, tier=None, invalid=False):
    project, flow, events = site.project, site.flow, site.events(rows)
    decider, claims = local_decider(project, flow, model), claims_of(project, flow, events)
    site.registry.save_policy(decider.policy.stored())
    entries = asyncio.run(decider.decide(events, claims, Stopwatch()))
    entries = list(map(decider.decide_invalid, claims)) if invalid else entries
    return [
        Audit(
            decision=replace(decision, tier=tier or decision.tier),
            event=event,
            features=features,
            propensity=entry.propensity,
            rules=rule_results(entry, decider.contexts[entry.context]),
            tier_cause=decider.contexts[entry.context].tier_cause,
            revision=decider.contexts[entry.context].revision,
            history_complete=True,
            repeat=False,
            source=Source("t", 0, 0),
            timings=Timings(),
        )
        for (decision, event, features), entry in zip(
            render(flow, events, entries, decider.contexts, True), entries, strict=True
        )
    ]


def replay(site, audits, status=0):
    rows = [audit_row(msgspec.json.encode(audit), 0, 0) for audit in audits]
    Archive(site.project.archive).write("audit", rows)
    return json.loads(site.run("audit", "replay", "--json", status=status).out)


@pytest.mark.parametrize("new_key", [False, True])
def test_every_tier_replays_whatever_the_project_file_now_says(site, monkeypatch, new_key):
    rows, model = payments(30, 10), site.registry.load(1)
    for row, card in zip(rows, ("c7", "c8", CARD), strict=False):
        row["pan"] = card
    audits = decide(site, model, rows) + decide(site, None, payments(40, 1))
    audits += decide(site, model, payments(41, 1), invalid=True)
    if stateless := model.stateless():
        audits += decide(site, stateless, payments(42, 1), "stateless")
    assert {rule.name for a in audits for rule in a.rules} == {
        "listed",
        "written",
        "night",
        "broken",
    }
    assert {a.decision.outcome for a in audits if a.propensity} >= {"approve", "decline"}
    site.configure(edit=("fields: {a: number, b: number}", "fields: {a: category}"))
    if new_key:
        monkeypatch.setenv("RISKSTREAM_CARD_KEY", "another key altogether")
    result = replay(site, [*audits, *audits[:9]])
    assert (result["decisions"], result["same"]) == (len(audits), len(audits))


def test_each_kind_of_difference_is_reported(site):
    audits = decide(site, site.registry.load(1), payments(30, 2))
    calm = [a for a in audits if a.decision.outcome == "approve" and not a.propensity]
    declined, explored, *_ = (a for a in audits if a.decision.outcome == "decline")
    calm[0].decision.score += 1e-4
    calm[1].decision.outcome = "review"
    calm[2].rules = []
    calm[3].shortened, calm[3].event = True, {}
    declined.decision.reasons[0].contribution += 0.01
    explored.decision.outcome, explored.decision.reasons = "approve", []
    result = replay(site, audits, status=1)
    expected = [(calm[0], "score"), (calm[1], "outcome"), (calm[2], "rules"), (declined, "reasons")]
    expected += [(explored, "outcome"), (explored, "reasons")]
    found = {(one["event_id"], one["part"]) for one in result["differences"]}
    assert found == {(audit.decision.event_id, part) for audit, part in expected}
    assert (result["different"], result["not_replayable"]) == (5, 1)


@pytest.mark.parametrize(("folder", "words"), [("1", "no model"), ("policies", "no policy")])
def test_a_missing_model_or_policy_fails_the_replay(site, folder, words):
    audits = decide(site, site.registry.load(1), payments(30, 1))
    shutil.rmtree(site.folder / "models/transactions" / folder)
    ((why, count),) = replay(site, audits, status=1)["failed"].items()
    assert (words in why, count) == (True, len(audits))
