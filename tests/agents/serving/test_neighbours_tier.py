"""The `neighbours` tier, from training to a worker's fallback, a replay and the console."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, closing
from unittest import mock

import msgspec
import numpy as np
import pytest

from riskstream.agents.serving import flow_server
from riskstream.agents.serving.model_loader import ModelLoader
from riskstream.audit.archive.store import Archive, archive_key
from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.labels.index import LabelIndex, PendingEvent
from riskstream.audit.reports.explanation import explain
from riskstream.audit.reports.replay import Replayer
from riskstream.cli.doctor.stores import check_models
from riskstream.core.errors import InputError
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import map_fields
from riskstream.core.records import Audit, Source, Timings
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.decisions.pipeline.decider import Stopwatch, claims_of
from riskstream.decisions.pipeline.render import render, rule_results, table_rows
from riskstream.drift.reference import load_reference
from riskstream.feature_store.enricher import Enricher
from riskstream.inference.neighbours.stored import StoredNeighbours
from riskstream.inference.registry.model import NEIGHBOURS_FILE
from riskstream.models.card.text import card_of
from riskstream.models.lifecycle.attachments import attachments
from riskstream.models.lifecycle.champion_monitor import ChampionMonitor
from riskstream.models.training import neighbours
from riskstream.models.training.training_set import TrainingSet
from riskstream.web.reviews.service import ReviewService
from tests.decisions.lending import lender
from tests.support.archive import audit_row
from tests.support.program import write_project
from tests.support.shifting_fraud import FLOW, Site, payments, write_rows

PAYMENTS = """
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, label: fraud}
    fields: {a: number, b: number}
    label_delay: 2d
    features: {card_count_1d: {by: card, agg: count, window: 1d}}
    rules: [{name: large, when: amount > 60, then: review}]
"""
LOANS = lender.PROJECT.replace("id: id,", "id: id, time: at, applicant: who,") + (
    "    features: {asked_30d: {by: applicant, agg: count, window: 30d}}\n"
)
OPTED_IN = "fallback: [local, neighbours, rules]"
PAST, NEW = payments(0, 10), payments(30, 1)


def configure(site, *lines, text=PAYMENTS):
    site.project = write_project(site.folder, text + "".join(f"    {own}\n" for own in lines))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_project(folder, f"{PAYMENTS}    {OPTED_IN}\n")
    site = Site(folder)
    site.train(PAST)
    return site


@pytest.fixture
def site(trained, tmp_path):
    return trained.copy(tmp_path / "site")


@pytest.fixture(autouse=True)
def no_services(monkeypatch):
    monkeypatch.setenv("RISKSTREAM_TRITON", "none")
    pipeline = mock.Mock(switch=mock.AsyncMock(), filling=list)
    monkeypatch.setattr(flow_server, "LivePipeline", lambda *_: pipeline)
    yield
    IMPAIRMENTS.replace("neighbours_unusable", {})


def started(site):
    (flow,) = site.project.flows.values()
    loader = ModelLoader(site.project, AsyncExitStack())
    server = flow_server.FlowServer(site.project, flow, None, loader)
    asyncio.run(server.start(Enricher(site.project, flow, {})))
    return server


def in_outage(site, rows, server=None):
    """The audit records of a worker that has lost Redis."""
    runtime = (server or started(site))._serving.runtime
    flow, decider = runtime.flow, runtime.without_redis
    columns = map_fields(rows, flow.fields.values(), site.project).columns
    events, _ = runtime.enricher.before_windows(Events([row["id"] for row in rows], columns))
    lost = {w.name: np.full(len(rows), np.nan) for own in flow.windows.values() for w in own}
    events = runtime.enricher.after_windows(events, lost)
    claims = claims_of(site.project, flow, events)
    entries = asyncio.run(decider.decide(events, claims, Stopwatch(), "redis_error"))
    usual = {"history_complete": False, "tier_cause": "redis_error", "repeat": False}
    usual |= {"source": Source("t", 0, 0), "timings": Timings(), "revision": flow.revision}
    context = decider.contexts[entries[0].context]
    rendered = zip(render(flow, events, entries, decider.contexts, False), entries, strict=True)
    return [
        Audit(
            decision=d,
            event=e,
            features=f,
            rules=rule_results(entry, context),
            table_rows=table_rows(entry, context),
            **usual,
        )
        for (d, e, f), entry in rendered
    ]


def outcomes(audits):
    return np.array([audit.decision.outcome for audit in audits])


def impairment():
    return " ".join(own.text for own in IMPAIRMENTS.current() if own.kind == "neighbours_unusable")


def index_file(site):
    return site.folder / "models" / FLOW / "1" / NEIGHBOURS_FILE


def test_it_declines_fraud_names_bad_neighbours_and_replays(site):
    audits = in_outage(site, NEW)
    is_fraud, is_declined = np.array([bool(r["fraud"]) for r in NEW]), outcomes(audits) == "decline"
    assert {audit.decision.tier for audit in audits} == {"neighbours"}
    assert is_fraud[is_declined].mean() > 0.8
    assert (outcomes(audits)[is_fraud] != "approve").mean() > 0.8
    frauds = {row["id"] for row in PAST if row["fraud"]}
    for audit in np.array(audits)[is_declined]:
        *of_rules, reason = audit.decision.reasons
        assert [own.code for own in of_rules] == ["large"] * (audit.event["amount"] > 60)
        assert (reason.code, reason.customer_safe) == ("neighbours", False)
        assert len(frauds.intersection(reason.text.split("such as ")[1].split(", "))) == 3
    configure(site)
    audits[0].decision.score += 0.01
    report = Replayer(site.project).run([audits])
    assert (report.same, [own.part for own in report.differences]) == (len(NEW) - 1, ["score"])


@pytest.mark.parametrize(
    ("fallback", "tier"),
    [("", "stateless"), ("fallback: [neighbours, stateless]", "stateless")],
)
def test_the_stateless_model_comes_first(site, fallback, tier):
    configure(site, fallback)
    assert in_outage(site, NEW[:1])[0].decision.tier == tier


@pytest.mark.parametrize(
    "setting",
    [
        "thresholds: {decline: 0.00001}",
        "thresholds: {review: 0.9999, decline: 0.9999}",
        "decision_tables: "
        "{t: {inputs: [b], rows: [{b: '< 9', decline: 0.00001}], otherwise: usual}}",
    ],
)
def test_thresholds_that_were_meant_for_the_model_neither_decline_all_nor_stop_nothing(
    site, setting
):
    usual = outcomes(in_outage(site, NEW))
    configure(site, OPTED_IN, setting)
    audits = in_outage(site, NEW)
    assert (usual[outcomes(audits) == "decline"] == "decline").all()
    assert (outcomes(audits)[usual != "approve"] != "approve").all()
    assert Replayer(site.project).run([audits]).same == len(NEW)


def test_without_opting_in_a_version_has_no_index_and_needs_no_extra(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    refusal = site.run("train", FLOW, site.folder / "history.jsonl", status=2)
    assert "riskstream[neighbours]" in refusal.err
    configure(site)
    site.run("train", FLOW, site.folder / "history.jsonl", "--champion")
    indexed, plain = map(site.registry.manifest, (1, 2))
    assert indexed.sha256 == plain.sha256
    assert indexed.attachments.keys() - plain.attachments.keys() == {NEIGHBOURS_FILE}
    assert in_outage(site, NEW[:1])[0].decision.tier == "stateless"


@pytest.mark.parametrize(
    "words", ["has no index", "is not the file that was trained", "riskstream[neighbours]"]
)
def test_an_unusable_index_is_reported_before_any_outage(site, monkeypatch, words):
    if "no index" in words:
        site.registry.register(site.registry.load(1), {}, as_champion=True)
    elif "trained" in words:
        index_file(site).write_bytes(index_file(site).read_bytes()[:-1])
    else:
        monkeypatch.setitem(sys.modules, "faiss", None)
    assert words in site.run("check", "--strict", status=1).err
    (finding,) = (own for own in check_models(site.project) if own.status == "failed")
    assert words in msgspec.json.encode(finding).decode()
    server = started(site)
    assert words in impairment()
    assert in_outage(site, NEW[:1], server)[0].decision.tier == "rules"


def test_an_index_that_is_restored_is_taken_up_with_no_restart(site, monkeypatch):
    monkeypatch.setattr(flow_server, "_RETRY_S", 0)
    away = index_file(site).rename(site.folder / "away")
    server = started(site)
    assert "is missing" in impairment()
    away.rename(index_file(site))
    asyncio.run(server.refresh())
    assert (impairment(), in_outage(site, NEW[:1], server)[0].decision.tier) == ("", "neighbours")


def test_an_imported_model_with_only_windows_gets_an_index_on_the_flows_other_inputs(site):
    import xgboost

    data = xgboost.DMatrix(np.c_[[1, 2] * 50], [0, 1] * 50, feature_names=["card_count_1d"])
    file = site.folder / "theirs.json"
    xgboost.train({"objective": "binary:logistic", "nthread": 1}, data, 2).save_model(file)
    configure(site, "fallback: [local, stateless, neighbours, rules]")
    history = site.folder / "history.jsonl"
    site.run("models", "import", FLOW, file, "--history", history, "--champion")
    (audit,) = in_outage(site, [NEW[0] | {"a": 3}])
    d = audit.decision
    assert (d.model, d.tier, d.outcome) == (f"{FLOW}/2", "neighbours", "decline")


def built(site, rows, is_bad):
    events = site.events(rows).with_columns({"card_count_1d": np.ones(len(rows))})
    examples = TrainingSet.of(site.flow, events, np.array(is_bad))
    files = attachments(site.flow, site.judge(1), examples, events, events.columns["time"])
    return StoredNeighbours.from_bytes(files[NEIGHBOURS_FILE])


def test_a_long_history_is_sampled_and_keeps_its_bad_events_and_their_share(site, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_EVENTS", 500)
    is_bad = [bool(row["fraud"]) for row in PAST]
    stored = built(site, PAST, is_bad)
    assert (len(stored.ids), sum(stored.is_bad)) == (500, sum(is_bad))
    share = np.average(stored.is_bad, weights=stored.weights)
    assert share == pytest.approx(np.mean(is_bad), rel=0.01)
    assert stored.inputs[0].name == "a"


def test_an_index_that_tells_nothing_apart_neither_declines_nor_floods_the_queue(site):
    alike = [row | {"a": 0, "b": 0, "amount": 5} for row in PAST]
    stored = built(site, alike, [bool(row["fraud"]) for row in PAST])
    assert stored.thresholds == {"review": 1, "decline": 1}
    files = {NEIGHBOURS_FILE: stored.to_bytes()}
    site.registry.register(site.registry.load(1), files, as_champion=True)
    warnings = json.loads(site.run("check", "--json").out)["warnings"]
    assert "stops_nothing" in [own["code"] for own in warnings]


def with_index(site, **changes):
    stored = StoredNeighbours.from_bytes(index_file(site).read_bytes())
    files = {NEIGHBOURS_FILE: msgspec.structs.replace(stored, **changes).to_bytes()}
    site.registry.register(site.registry.load(1), files, as_champion=True)


def test_a_threshold_above_the_highest_possible_score_is_warned_of(site):
    with_index(site, trust=0.5, thresholds={"review": 0.2, "decline": 0.4})
    for threshold, is_warned in ((0.8, True), (0.45, False)):
        configure(site, OPTED_IN, f"thresholds: {{decline: {threshold}}}")
        assert ("stops_nothing" in site.run("check", "--json").out) == is_warned


def test_an_index_that_never_declines_reviews_for_a_flow_that_only_declines(site):
    with_index(site, thresholds={"review": 0.3, "decline": 1})
    configure(site, OPTED_IN, "thresholds: {decline: auto}")
    audits = in_outage(site, NEW)
    assert {own.decision.outcome for own in audits if own.decision.score >= 0.3} == {"review"}
    assert Replayer(site.project).run([audits]).same == len(NEW)


def test_its_score_is_not_explained_with_the_model(site):
    (audit,) = in_outage(site, NEW[:1])
    with pytest.raises(InputError, match="scored by the nearest labelled events"):
        explain(site.project, audit, 0.6)


def test_the_model_card_describes_it(site):
    stored = StoredNeighbours.from_bytes(index_file(site).read_bytes())
    section = card_of(site.registry, site.flow, 1).split("## Neighbours tier")[1].split("##")[0]
    assert f"Events: {len(stored.ids):,}, of which {sum(stored.is_bad):,} are bad" in section
    assert f"auc {stored.metrics['auc']:.4g}" in section
    assert f"decline from {stored.thresholds['decline']:g}" in section


def test_its_scores_are_left_out_of_the_champions_loss(site, tmp_path):
    audits = in_outage(site, [row | {"a": 0, "amount": 5} for row in NEW[:3]])
    audits[0].decision.tier, audits[0].tier_cause = "local", None
    champion = site.judge(1)
    reference = load_reference(site.registry, champion.model)
    monitor = ChampionMonitor(site.flow, champion, reference, None)
    monitor.observe(LoggedDecisions.of(site.flow, audits))
    assert monitor.monitor._loss.state.counts == [1]

    archive = Archive(site.project.archive)
    rows = [audit_row(msgspec.json.encode(own), 0, n) for n, own in enumerate(audits)]
    archive.write("audit", rows)
    (file,) = archive.files("audit")
    keys = (archive_key(FLOW, own.decision.event_id) for own in audits)
    pending = [PendingEvent(key, FLOW, file, 0, False, []) for key in keys]
    with closing(LabelIndex(archive, tmp_path / "index")) as index:
        scores = [own.score for own in index.read_events(pending, drops_fallback_scores=True)]
    assert scores == [audits[0].decision.score, None, None]


def test_a_loan_goes_to_review_at_most_and_its_reasons_name_nobody(tmp_path):
    def dated(rows):
        return [r | {"at": 1.7e9 + 3600 * n, "who": f"w{n % 400}"} for n, r in enumerate(rows)]

    write_project(tmp_path, f"{LOANS}    {OPTED_IN}\n")
    site = Site(tmp_path)
    past = write_rows(tmp_path / "past.jsonl", dated(lender.applicants(0, 600)))
    site.run("train", "applications", past)
    audits = in_outage(site, dated(lender.applicants(1, 150)))
    scored = [a.decision for a in audits if a.decision.score >= 0.3]
    assert {d.outcome for d in scored} == {"review"}
    reasons = {(r.text, r.customer_safe) for d in scored for r in d.reasons[-1:]}
    assert reasons == {("A fallback scored it by its likeness to earlier loans", False)}
    assert any(audit.decision.offer and audit.decision.offer.counter for audit in audits)
    assert Replayer(site.project).run([audits]).same == len(audits)


def test_an_erasure_lists_the_index_among_what_it_does_not_reach(site, monkeypatch):
    monkeypatch.setenv("RISKSTREAM_AUDIT_KEY", "an audit key that is only for this test")
    (audit,) = in_outage(site, NEW[:1])
    Archive(site.project.archive).write("audit", [audit_row(msgspec.json.encode(audit), 0, 0)])
    report = json.loads(site.run("audit", "erase", "--entity", "card=c7", "--json").out)
    assert any(f"index of neighbours of {FLOW}/1" in own for own in report["not_reached"])


def test_the_console_shows_the_nearest_events_or_says_why_it_cannot(site):
    configure(site)
    (audit,) = in_outage(site, [PAST[0] | {"id": "new", "a": 2.6, "amount": 70}])
    audit.decision.outcome = "review"
    view = ReviewService(site.project, None).case_view(site.project, site.flow, audit, None)
    past = {row["id"]: row for row in PAST}
    assert (view.nearest.model, len(view.nearest.events), view.similar) == (f"{FLOW}/1", 5, [])
    for own in view.nearest.events:
        row = past[own.event_id]
        assert (own.amount, own.is_bad, row["a"] > 1.5) == (row["amount"], bool(row["fraud"]), True)
    index_file(site).unlink()
    view = ReviewService(site.project, None).case_view(site.project, site.flow, audit, None)
    assert view.nearest is None
    assert "is missing" in view.index_problem
