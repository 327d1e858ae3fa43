"""`riskstream report`, against a plain computation over the same records."""

import csv
import json
from collections import Counter, defaultdict
from datetime import datetime, timedelta

import pytest

from riskstream.audit.archive.store import Archive
from riskstream.audit.business import facts, periods
from riskstream.core.readers.label_reports import NOT_THROUGH, LabelReport
from riskstream.core.records import Offer
from riskstream.core.times import DAY
from tests.audit.business import PROJECT, START_US, History, audit
from tests.support.program import riskstream, write_project

PAYMENTS, LOANS = "transactions", "applications"


@pytest.fixture(scope="module")
def lived(tmp_path_factory):
    history = History(write_project(tmp_path_factory.mktemp("lived"), PROJECT))
    history.live_through(PAYMENTS, 1200, days=45, label_days=12)
    history.live_through(LOANS, 800, days=300, label_days=150)
    return history


@pytest.fixture
def empty(tmp_path):
    return History(write_project(tmp_path, PROJECT))


def report(history, flow=PAYMENTS, *flags):
    return json.loads(riskstream(history.project.folder, "report", flow, "--json", *flags).out)


def plain_events(history, flow):
    """Each event once, as a dictionary."""
    labels = {
        own.event_id: own
        for own in sorted(history.labels, key=lambda own: own.known_us)
        if own.flow == flow
    }
    events = {}
    for own in history.audits:
        d = own.decision
        if d.flow == flow and d.event_id not in events:
            final, label = (
                history.verdicts.get((flow, d.event_id), d.outcome),
                labels.get(d.event_id),
            )
            is_stopped = (final, d.mode) == ("decline", "live")
            is_waiting = (flow, final, d.mode, label) == (LOANS, "review", "live", None)
            events[d.event_id] = {
                "time": datetime.fromisoformat(d.event_time).astimezone(history.project.zone),
                "outcome": d.outcome,
                "final": final,
                "amount": own.event["amount"] or 0,
                "case": (d.outcome, d.mode) == ("review", "live"),
                "overridden": (flow, d.event_id) in history.overridden,
                "label": label,
                "stopped": is_stopped,
                "through": not is_stopped and not is_waiting,
                "bad": bool(label and label.bad),
                "rules": [rule.name for rule in own.rules],
            }
    return list(events.values())


def plain_figures(events):
    def those(*names):
        return [event for event in events if all(event[name] for name in names)]

    def amount(*names):
        return sum(event["amount"] for event in those(*names))

    overrides = len(those("overridden"))
    declines = overrides + len(those("stopped"))
    cases = Counter(event["final"] for event in those("case"))
    return {
        "events": len(events),
        "outcomes": Counter(event["outcome"] for event in events),
        "final_outcomes": Counter(event["final"] for event in events),
        "reviews": [cases.total(), cases["approve"], cases["decline"], cases["review"]],
        "let_through": len(those("through")),
        "bad_let_through": len(those("through", "bad")),
        "stopped": len(those("stopped")),
        "bad_stopped": len(those("stopped", "bad")),
        "amount": amount(),
        "amount_lost": amount("through", "bad"),
        "amount_stopped": amount("stopped"),
        "bad_amount_stopped": amount("stopped", "bad"),
        "loss_bps": pytest.approx(1e4 * amount("through", "bad") / amount("through")),
        "overrides": overrides,
        "override_rate": overrides / declines if declines else None,
        "approval_rate": pytest.approx(sum(e["final"] == "approve" for e in events) / len(events)),
    }


def comparable(figures, names):
    found = {name: figures[name] for name in names} | {"reviews": [*figures["reviews"].values()]}
    return found | {name: +Counter(figures[name]) for name in ("outcomes", "final_outcomes")}


@pytest.mark.parametrize(
    ("flow", "by"), [(PAYMENTS, "day"), (PAYMENTS, "week"), (PAYMENTS, "month"), (LOANS, "month")]
)
def test_each_period_equals_a_plain_count_with_repeats_verdicts_and_late_labels(
    lived, flow, by, monkeypatch
):
    monkeypatch.setattr(periods, "_AT_ONCE", 500)
    events, by_start = plain_events(lived, flow), defaultdict(list)
    for event in events:
        day = event["time"].replace(hour=0, minute=0, second=0, microsecond=0)
        firsts = {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}
        by_start[firsts[by]].append(event)
    found = report(lived, flow, "--by", by)
    assert [datetime.fromisoformat(own["start"]) for own in found["periods"]] == sorted(by_start)
    for figures, own in zip(
        [*found["periods"], found["total"]], [*by_start.values(), events], strict=True
    ):
        wanted = plain_figures(own)
        assert comparable(figures, wanted) == wanted
    assert min(found["total"]["reviews"].values()) > 0
    assert min(found["total"]["amount_lost"], found["total"]["overrides"]) > 0


def test_a_bounded_report_counts_labels_that_came_after_its_end(lived):
    first, end = "2025-03-20", "2025-03-23"
    events = [e for e in plain_events(lived, PAYMENTS) if first <= e["time"].isoformat() < end]
    found = report(lived, PAYMENTS, "--from", first, "--until", end)
    wanted = plain_figures(events)
    assert comparable(found["total"], wanted) == wanted
    assert (wanted["bad_let_through"] > 0, found["total"]["is_mature"]) == (True, True)


def test_a_period_is_immature_until_its_last_event_is_as_old_as_labels_take(lived):
    found = report(lived)
    assert found["as_of"].startswith("2025-04-23")
    assert max(own["name"] for own in found["periods"] if own["is_mature"]) == "2025-04-12"
    assert not found["total"]["is_mature"]


def test_a_rules_precision_leaves_out_the_stopped_events_that_nobody_can_judge(lived):
    events = plain_events(lived, PAYMENTS)
    wanted = []
    for name in ("<b>new", "large"):
        hits = [event for event in events if name in event["rules"]]
        judged = [event["bad"] for event in hits if event["through"] or event["label"]]
        counts = len(hits), len(judged), sum(judged), sum(judged) / len(judged)
        wanted.append([name, name != "large", *counts])
    assert wanted[0][3] < wanted[0][2]
    found = [list(rule.values()) for rule in report(lived)["rules"]]
    assert found == [*wanted, ["never", False, 0, 0, 0, None]]


def test_a_vintage_goes_as_far_as_all_its_loans_have_been_on_book(lived):
    loans = [event for event in plain_events(lived, LOANS) if event["through"]]
    april = [event for event in loans if event["time"].month == 4]
    ages = [
        (event["label"].known_us / 1e6 - event["time"].timestamp()) / 86_400 / 30.4375
        for event in april
        if event["bad"]
    ]
    vintages = {own["name"]: own for own in report(lived, LOANS)["vintages"]}
    # A label that is said again changes nothing, so a loan went bad up to a day earlier.
    for month, share in enumerate(vintages["2025-04"]["bad_shares"], 1):
        assert sum(age <= month for age in ages) <= round(share * len(april))
        assert round(share * len(april)) <= sum(age <= month + 0.033 for age in ages)
    assert share == len(ages) / len(april) > 0
    ages = {name: len(vintages[name]["bad_shares"]) for name in ("2025-04", "2025-10", "2025-12")}
    assert ages == {"2025-04": 7, "2025-10": 1, "2025-12": 0}  # As of 29 December.


def test_amounts_are_the_converted_or_offered_ones_and_a_stopped_event_loses_nothing(empty):
    converted = audit(PAYMENTS, "a", START_US, amount=1000.0)
    converted.features["amount"] = 7.0
    offered = audit(LOANS, "b", START_US, amount=9000.0)
    terms = {"term_months": 12, "apr": 0.1, "instalment": 1, "expected_loss": 0, "reasons": []}
    offered.decision.offer = Offer(limit=5000, at_min_apr=False, counter=True, **terms)
    empty.decide([converted, offered, audit(PAYMENTS, "c", START_US, "challenge", 50.0)])
    empty.label([LabelReport(PAYMENTS, "c", False, START_US + 1, NOT_THROUGH, None)])
    total = report(empty)["total"]
    assert (total["amount_let_through"], total["amount_stopped"]) == (7, 50)
    assert report(empty, LOANS)["total"]["amount_let_through"] == 5000


def test_quiet_days_are_listed_and_wrong_dates_make_no_flood_of_them(empty):
    ahead = audit(PAYMENTS, "ahead", START_US + 3 * DAY)
    ahead.decision.event_time = "2031-01-01T00:00:00.000000Z"
    empty.decide([audit(PAYMENTS, "old", DAY // 2), audit(PAYMENTS, "a", START_US), ahead])
    found = report(empty)
    days = [(own["name"][2:], own["events"]) for own in found["periods"]]
    assert days == [
        ("70-01-01", 1),
        ("25-03-10", 1),
        ("25-03-11", 0),
        ("25-03-12", 0),
        ("25-03-13", 1),
    ]
    assert "Are labels being sent?" in found["notes"][0]


def test_labels_that_stop_while_events_go_on_are_noticed_although_verdicts_still_come(empty):
    audits = [audit(PAYMENTS, f"e{n}", START_US + n * DAY // 4, "review") for n in range(160)]
    empty.decide(audits)
    empty.label([LabelReport(PAYMENTS, "e5", True, START_US + 9 * DAY, None, None)])
    empty.give_verdicts([(audits[-1].decision, "approve")])
    assert report(empty)["notes"] == [
        "No event after 2025-03-11 has a label, though mature ones follow. Have labels stopped?"
    ]
    assert report(empty, PAYMENTS, "--until", "2025-03-15")["notes"] == []


def test_the_cache_follows_new_files_and_erasures_and_survives_damage(empty, monkeypatch):
    folder = empty.project.folder
    empty.decide([audit(PAYMENTS, name, START_US) for name in "ab"])
    assert report(empty)["total"]["events"] == 2
    empty.decide([audit(PAYMENTS, "c", START_US)])
    assert report(empty)["total"]["events"] == 3
    with monkeypatch.context() as patch:
        patch.setattr(Archive, "opened", None)
        assert report(empty)["total"]["events"] == 3
    cached = list(folder.rglob("*.arrow"))
    cached[0].write_bytes(cached[0].read_bytes()[:100])
    assert report(empty)["total"]["events"] == 3
    riskstream(folder, "audit", "erase", "--entity", "card=card of a", "--yes")
    assert not cached[0].exists() or not cached[-1].exists()
    found = report(empty)
    assert (found["total"]["events"], "erasure" in found["notes"][-1]) == (2, True)


def test_an_unreadable_file_fails_the_report_and_an_unwritable_cache_does_not(empty):
    folder = empty.project.folder
    name = empty.decide([audit(PAYMENTS, "a", START_US)])
    (folder / ".riskstream/report-cache-v2").write_text("")
    assert "reads the whole archive again" in report(empty)["notes"][0]
    Archive(empty.project.archive).storage.write(name, b"damaged")
    assert name in riskstream(folder, "report", PAYMENTS, status=1).err


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["-o", "report.pdf"], "name it .html or .csv"),
        (["--from", "2025-04-01", "--until", "2025-03-01"], "ends before it begins"),
        (["--from", "last week"], "--from"),
        ([], "at most 1,000 decisions"),
    ],
)
def test_a_wrong_call_is_told_why(lived, monkeypatch, flags, problem):
    monkeypatch.setattr(facts, "MOST_DECISIONS", 1000)
    assert problem in riskstream(lived.project.folder, "report", PAYMENTS, *flags, status=2).err


def test_an_empty_period_says_so(lived):
    found = report(lived, PAYMENTS, "--until", "2020-01-01")
    assert (found["periods"], found["total"]) == ([], None)
    assert found["notes"] == ["The archive has no decision of transactions in this period."]


@pytest.mark.parametrize("flow", [PAYMENTS, LOANS])
def test_the_text_the_page_and_the_csv_have_the_same_figures(lived, tmp_path, flow):
    folder, found = lived.project.folder, report(lived, flow)
    lost = f"{found['total']['amount_lost']:,.0f}"
    assert lost in riskstream(folder, "report", flow).out
    riskstream(folder, "report", flow, "-o", page := tmp_path / "report.html")
    assert lost in page.read_text()
    assert "<td>&lt;b&gt;new (shadow)" in page.read_text()
    riskstream(folder, "report", flow, "-o", table := tmp_path / "report.csv")
    rows = csv.DictReader(table.read_text().splitlines())
    waiting = [(row["start"], int(row["reviews.waiting"])) for row in rows]
    assert waiting == [(own["start"], own["reviews"]["waiting"]) for own in found["periods"]]
