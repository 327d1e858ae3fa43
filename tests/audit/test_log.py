"""Of two differing decisions on one event, every reader of the audit log takes the first."""

import asyncio
import csv
import io
import uuid
from contextlib import closing

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from riskstream.agents.recovery.restorer import RedisRestorer
from riskstream.agents.recovery.screening import Screening
from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.audit.queries.review_queue import ReviewQueue
from riskstream.audit.queries.sampler import DecisionSampler
from riskstream.audit.queries.search import SearchQuery, search_decisions
from riskstream.cli.capacity.sample import from_archive
from riskstream.core.project.loader import load_project
from riskstream.core.readers.events import Events
from riskstream.core.records import OUTCOMES, RuleResult, record_key
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.redis.lease import Lease
from riskstream.core.times import HOUR, format_time, now_us
from riskstream.decisions.ledger.store import Ledger
from riskstream.decisions.pipeline.decider import mapping_hash
from riskstream.decisions.policy import Policy
from riskstream.feature_store.enricher import Enricher
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.offline.history import load_history
from riskstream.web.governance.draft_effects import draft_effects
from riskstream.web.governance.list_edits import plan_list_edit
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.rule_hits import recent_hits
from tests.audit.sealed import FLOW, Sealed
from tests.support.payments import CARD, PROJECT
from tests.support.program import write_project

FIRST_AMOUNT, LATER_AMOUNT = 5.0, 5000.0


def two_decisions(sealed, first="approve", later="review"):
    """Two decisions on p0, in order of publication. The later one's worker has a slow clock."""
    one, other = sealed.record(0, amount=FIRST_AMOUNT), sealed.record(0, amount=LATER_AMOUNT)
    one.decision = replace(one.decision, outcome=first, decided_at="2025-03-01T00:00:02.000000Z")
    other.decision = replace(other.decision, outcome=later, decision_id="e" * 32, policy="b2")
    return one, other


@pytest.fixture(params=["in one file", "in two files"])
def archive(sealed, request):
    """Archives two records, and another event's after them."""

    def add(one, other):
        files = [[one, other, 1]] if request.param == "in one file" else [[one], [other, 1]]
        for records in files:
            sealed.add(records)
        return one

    return add


@pytest.fixture
def first(sealed, archive):
    return archive(*two_decisions(sealed))


@pytest.fixture
def flow(sealed):
    return sealed.project.flow(FLOW)


def searched(project, kafka, **query):
    found = search_decisions(AuditLog(project, kafka), SearchQuery(**query), 10).audits
    return [audit for audit in found if audit.decision.event_id == "p0"]


def cases(project, kafka):
    return [case.decision for case in ReviewQueue(AuditLog(project)).look(project, kafka).cases]


def test_a_look_up_by_id(sealed, first):
    log = AuditLog(sealed.project)
    assert log.first(FLOW, "p0") == log.decided_at(FLOW, "p0", "") == first
    assert log.decided_at(FLOW, "p0", first.decision.decided_at) == first
    assert log.first(FLOW, "p9") is None


def test_show_tells_of_both_and_begins_with_the_first(sealed, first):
    shown = sealed.report("show", "p0")
    assert [one["audit"]["decision"]["outcome"] for one in shown] == ["approve", "review"]
    listed = sealed.report("show", "--entity", f"card={CARD}")["decisions"]
    assert [one["decision"]["outcome"] for one in listed] == ["approve"]


def test_explain(sealed, archive):
    one, other = two_decisions(sealed)
    other.decision.model = f"{FLOW}/1"
    archive(one, other)
    errors = sealed.run("explain", "p0", status=2).err
    assert ("decided 2 times" in errors, "by rules alone" in errors) == (True, True)


def test_export_and_replay(sealed, first):
    rows = csv.DictReader(io.StringIO(sealed.run("export").out))
    assert [(r["event_id"], r["outcome"]) for r in rows] == [("p0", "approve"), ("p1", "approve")]
    assert sealed.report("replay", status=1)["policies"] == {"a1": 2}  # It is not in the store.


def test_a_search_even_for_the_later_outcome(sealed, first):
    for query in ({}, {"text": "p0"}, {"text": "shop0"}, {"outcome": "approve"}):
        assert searched(sealed.project, None, **query) == [first]
    assert searched(sealed.project, None, outcome="review") == []


@pytest.mark.parametrize(
    "outcomes", [("approve", "review"), ("review", "approve"), ("review", "review")]
)
def test_the_review_queue(sealed, archive, outcomes):
    first = archive(*two_decisions(sealed, *outcomes)).decision
    assert cases(sealed.project, None) == ([first] if first.outcome == "review" else [])


def test_the_review_queue_when_the_later_decision_comes_between_two_looks(sealed):
    queue = ReviewQueue(AuditLog(sealed.project))
    for audit in two_decisions(sealed):
        sealed.add([audit])
        assert queue.look(sealed.project, None).cases == []


def test_rule_hits(sealed, archive, flow):
    policy = Policy(sealed.project, flow, {}).stored()
    ModelRegistry(sealed.project, flow).save_policy(policy)
    one, other = two_decisions(sealed, later="decline")
    one.decision.policy = other.decision.policy = policy.version
    other.rules = [RuleResult("large", "fired", "decline", False)]
    archive(one, other)
    hits = recent_hits(sealed.project, flow)["large"]
    assert (hits.decisions, hits.fired) == (1, 0)


def test_the_backtest_of_a_draft(sealed, first):
    rule = "      - {name: listed, when: merchant in shops, then: review}\n"
    write_project(sealed.folder, f"lists: {{shops: []}}{PROJECT}{rule}")
    files = ProjectFiles.read(sealed.folder)
    (effect,) = draft_effects(files, plan_list_edit(files, "shops", ["shop0"], [], False))
    assert [(one.before, one.amount) for one in effect.examples] == [("approve", FIRST_AMOUNT)]


def test_retrainings_sample(sealed, first, flow):
    sampler = DecisionSampler(sealed.project, flow)
    for logged in (sampler.labelled(np.isfinite, 0, np.inf)[0], sampler.traffic(np.isfinite, 0)[0]):
        assert logged.events.ids == ["p0", "p1"]
        assert logged.events.columns["amount"][0] == FIRST_AMOUNT


def test_retraining_leaves_out_an_event_whose_first_decision_had_no_features(sealed, archive, flow):
    one, other = two_decisions(sealed)
    archive(replace(one, tier_cause="redis_down"), other)
    logged, _ = DecisionSampler(sealed.project, flow).traffic(np.isfinite, 0)
    assert logged.events.ids == ["p1"]


def test_the_label_joiners_index(sealed, first):
    sealed.add_labels("p0")
    with closing(AuditLog(sealed.project).label_index()) as index:
        for file in index.new_files():
            index.add(file)
        (event,) = index.read_events(index.pending(9))
    assert (event.outcome, event.event["amount"]) == ("approve", FIRST_AMOUNT)


def test_histories_and_capacitys_sample(sealed, first, flow):
    history = load_history(sealed.project, flow, sealed.project.archive)
    assert history.events.ids == ["p0", "p1"]
    assert history.events.columns["amount"][0] == FIRST_AMOUNT
    sealed.add(range(2, 1000))
    sample = from_archive(sealed.project, flow, Enricher(sealed.project, flow, {}).before_windows)
    assert (sample.size, sample.columns["amount"][0]) == (1000, FIRST_AMOUNT)


def test_an_id_that_comes_again_with_another_time_is_listed_as_another_event(sealed, archive):
    one, other = two_decisions(sealed)
    other.decision.event_time = "2025-03-02T00:00:00.000000Z"
    archive(one, other)
    log = AuditLog(sealed.project)
    assert [a for batch in log.scan(DecisionFilter(), "") for a in batch][:2] == [one, other]
    assert searched(sealed.project, None, text="p0") == [one, other]
    assert cases(sealed.project, None) == [other.decision]
    assert log.first(FLOW, "p0") == one


def test_the_latest_decisions_keep_to_their_bounds(sealed):
    sealed.add(range(4)), sealed.add(range(4, 8)), sealed.add([7])

    def latest(most, most_files):
        batches = AuditLog(sealed.project).latest(FLOW, most, most_files)
        return "".join(audit.decision.event_id[1] for batch in batches for audit in batch)

    assert [latest(6, 9), latest(6, 2), latest(99, 9)] == ["234567", "4567", "01234567"]
    sealed.add([8, 8, 8, 9, 1, 2])
    assert latest(2, 9) == "12"


@pytest.mark.parametrize("is_first_archived", [False, True])
def test_the_topics_tail(deployment, is_first_archived):
    sealed = Sealed(deployment.folder)
    deployment.configure(PROJECT)
    project, kafka = load_project(deployment.folder), deployment.services.kafka
    first, later = two_decisions(sealed)
    if is_first_archived:
        sealed.add([first])
    unarchived = [later] if is_first_archived else [first, later]
    deployment.produce("audit", *map(msgspec.json.encode, unarchived), key=record_key(FLOW, "p0"))
    assert AuditLog(project, kafka).first(FLOW, "p0") == first
    assert searched(project, kafka, text="p0") == [first]
    assert searched(project, kafka, outcome="review") == cases(project, kafka) == []


def test_the_restorer_gives_the_ledger_the_first(deployment):
    sealed = Sealed(deployment.folder)
    deployment.configure(PROJECT)
    project, services = load_project(deployment.folder), deployment.services
    flow = project.flow(FLOW)
    first, later = two_decisions(sealed)
    for audit in (first, later):
        audit.decision = replace(
            audit.decision, decision_id="e" * 32, decided_at=format_time(now_us()), recorded=False
        )
    deployment.produce("audit", *map(msgspec.json.encode, (first, later)))

    waited = []

    async def relabel(_from_us, waits):
        waited.append(waits)

    async def restore():
        async with open_keyspace(services.redis, f"test-{uuid.uuid4().hex}") as keyspace:
            enrichers = {FLOW: Enricher(project, flow, {})}
            begin = DataLossDetector(keyspace).begin
            parts = keyspace, Lease(keyspace), enrichers, relabel, Screening(), begin
            ledger = Ledger(keyspace, FLOW, HOUR)
            claim = mapping_hash(project, flow) + b"\xee" * 8
            with closing(RedisRestorer(project, services.kafka, *parts)) as restorer:
                async with asyncio.timeout(60):
                    while True:
                        await restorer.tick()
                        result = await ledger.claim(Events(["p0"], {}).digests, [claim])
                        if result.decided:
                            return next(iter(result.decided.values()))

    assert OUTCOMES[asyncio.run(restore()).outcome] == "approve"
    assert waited == [False]  # Redis has lost nothing, so no slow worker may hold the restorer up.
