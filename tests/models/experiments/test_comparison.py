"""The figures of `experiments show`, on archives written by the test."""

import json
import random

import pytest

from riskstream.audit.log import AuditLog
from riskstream.audit.reviews.verdicts import StoredVerdict
from riskstream.core.records import Offer, Verdict
from riskstream.core.times import format_time, now_us
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.experiments.catalog import ExperimentCatalog
from riskstream.models.experiments.comparison import compare
from riskstream.models.experiments.tally import ExperimentTally
from tests.support.experiments import PROJECT, archive, audit, both_arms, label
from tests.support.program import riskstream, write_project


def shown(folder, *arguments):
    printed = riskstream(folder, "experiments", "show", "--json", *arguments).out
    (report,) = json.loads(printed)["experiments"]
    return report


def warnings(folder):
    return [own["code"] for own in shown(folder)["comparison"]["warnings"]]


def give_verdict(project, event_id, outcome, **appeal):
    now, store = format_time(now_us()), AuditLog(project).verdicts
    verdict = Verdict(
        flow="transactions",
        event_id=event_id,
        outcome=outcome,
        by="analyst-1",
        decided_at=now,
        **appeal,
    )
    store.mark_sent(store.give(StoredVerdict(verdict=verdict, note="", label=None)), now[:10])


def plain_figures(firsts, labels, verdicts, today, arm):
    """Each measure of one arm, worked out an event at a time."""
    events = [own for own in firsts.values() if own["arm"] == arm and own["name"] == "strict"]

    def final(own):
        if own.get("is_overridden"):
            return "approve"
        return verdicts.get(own["id_"], "review") if own["outcome"] == "review" else own["outcome"]

    def money(some):
        return sum(own["amount"] for own in some)

    def old(some):
        return [own for own in some if own["day"] <= today - 7]

    through = [e for e in events if final(e) != "decline" and labels.get(e["id_"]) != "stopped"]
    bad = [own for own in through if labels.get(own["id_"]) == "bad"]
    rates = {
        f"{outcome}_rate": sum(own["outcome"] == outcome for own in events) / len(events)
        for outcome in ("approve", "challenge", "review", "decline")
    }
    return len({own["card"] for own in events}), rates | {
        "money_approved": money(e for e in events if final(e) == "approve") / len(events),
        "money_declined": money(e for e in events if final(e) == "decline") / len(events),
        "bad_rate": len(old(bad)) / len(old(through)),
        "money_lost": money(old(bad)) / len(old(events)),
        "bad_rate_so_far": len(bad) / len(through),
        "money_lost_so_far": money(bad) / len(events),
    }


def test_figures_equal_a_plain_count_with_repeats_late_labels_and_verdicts(tmp_path):
    project = write_project(tmp_path, PROJECT)
    flow, draw = project.flow("transactions"), random.Random(1)
    record = ExperimentCatalog(project, flow).record("strict")
    firsts, labels, verdicts, days = {}, {}, {}, []
    for step in range(6):
        events = []
        for _ in range(300):  # Many ids come again, with another decision.
            card = draw.randrange(120)
            own = {
                "id_": f"p{draw.randrange(1500)}",
                "card": f"c{card}",
                "arm": draw.choices([("control", "treatment")[card % 2], None], [9, 1])[0],
                "outcome": draw.choice(["approve", "approve", "challenge", "review", "decline"]),
                "amount": round(draw.uniform(1, 500), 2),
                "day": 3 * step + draw.randrange(256) / 64,
                "name": draw.choices(["strict", "other"], [9, 1])[0],
            }
            firsts.setdefault(own["id_"], own)
            days.append(own["day"])
            events.append(audit(**own))
        archive(project, events)
        for word, size in (("bad", 90), ("good", 60)):  # Some come early, and some reverse others.
            ids = [f"p{n}" for n in draw.sample(range(1400), size)]
            label(project, ids, word == "bad")
            labels |= dict.fromkeys(ids, word)
        for number in draw.sample(range(1500), 25):
            outcome = verdicts.setdefault(f"p{number}", draw.choice(["approve", "decline"]))
            give_verdict(project, f"p{number}", outcome)
        totals = ExperimentTally(project, flow, record, tmp_path).catch_up()
    for id_, own in list(firsts.items())[::2]:
        earlier = verdicts.get(id_)
        if (own["outcome"], earlier) in (("review", "decline"), ("decline", None)):
            give_verdict(project, id_, "approve", overrides="decline", sequence=1 + bool(earlier))
            own["is_overridden"] = True
    stopped = [f"p{n}" for n in range(1400, 1500)]
    label(project, stopped, False, kind="did_not_go_through")
    labels |= dict.fromkeys(stopped, "stopped")
    totals = ExperimentTally(project, flow, record, tmp_path).catch_up()

    stepwise, at_once = compare(flow, record, totals), shown(tmp_path)["comparison"]
    for arm in ("control", "treatment"):
        units, expected = plain_figures(firsts, labels, verdicts, sorted(days)[-16], arm)
        assert at_once[arm]["units"] == getattr(stepwise, arm).units == units
        found = {name: row[arm]["value"] for name, row in at_once["measures"].items()}
        assert found == pytest.approx(expected)
        found = {name: getattr(row, arm).value for name, row in stepwise.measures.items()}
        assert found == pytest.approx(expected)
    assert "that are not yet 7d old" in at_once["maturity"]


def test_young_events_have_no_matured_figures(tmp_path):
    archive(write_project(tmp_path, PROJECT), both_arms(150))
    comparison = shown(tmp_path)["comparison"]
    assert comparison["measures"]["bad_rate"]["control"] is None
    assert comparison["maturity"].startswith("No event is 7d old yet")
    assert warnings(tmp_path) == ["too_few_labels"]


def test_a_running_loan_is_unknown_and_money_is_what_was_offered(tmp_path):
    text = PROJECT.replace("transactions", "applications").replace("card:", "applicant:")
    project = write_project(tmp_path, text)
    terms = {"term_months": 12, "apr": 0.1, "instalment": 1, "expected_loss": 0}
    offer = Offer(limit=600, at_min_apr=False, counter=True, reasons=[], **terms)
    archive(project, both_arms(10, "decline", amount=1000, flow="applications", offer=offer))
    label(project, ["control0", "treatment0"], flow="applications")
    label(project, ["control1"], False, flow="applications")
    comparison = shown(tmp_path)["comparison"]
    rows = comparison["measures"]
    assert (rows["bad_rate"]["control"]["value"], rows["bad_rate"]["treatment"]) == (0.5, None)
    assert rows["money_approved"]["control_total"] == 6000
    assert rows["money_declined"]["treatment_total"] == 10_000
    assert (rows["money_lost"]["control_total"], rows["money_lost"]["treatment_total"]) == (600, 0)
    assert "leave out 8 that have none" in comparison["maturity"]


def test_it_warns_of_what_spoils_a_comparison(tmp_path):
    project = write_project(tmp_path, PROJECT)
    assert warnings(tmp_path) == ["no_data"]
    extra = [audit(f"x{n}", f"x{n}", "control", policy="new", mode="shadow") for n in range(90)]
    archive(project, [*both_arms(30), *extra])
    spoiled = ["policy_changed", "shadow_mode", "too_little_data"]
    assert warnings(tmp_path) == ["sample_ratio_mismatch", *spoiled]
    ExperimentCatalog(project, project.flow("transactions")).update_record("strict")
    write_project(tmp_path, PROJECT.replace("50%", "20%"))
    assert warnings(tmp_path) == ["share_changed", *spoiled]


def test_an_ended_experiment_is_in_the_journal_once_and_outlasts_the_project_file(tmp_path):
    project = write_project(tmp_path, PROJECT)
    archive(project, both_arms(30, "decline"))
    riskstream(tmp_path, "experiments", "end", "transactions", "--reason", "4111111111111111 rang")
    assert "ended already" in riskstream(tmp_path, "experiments", "end", "transactions").err
    (event,) = ModelRegistry(project, project.flow("transactions")).journal.events()
    assert event.kind == "experiment_ended"
    assert event.summary.endswith(" rang")
    assert "4111111111111111" not in event.summary
    assert "decides nothing" in riskstream(tmp_path, "experiments", "show").out

    write_project(tmp_path, PROJECT.replace("strict", "next"))
    assert shown(tmp_path)["name"] == "next"
    past = shown(tmp_path, "--name", "strict")
    assert past["state"] == "ended"
    assert past["setup"]["changes"][0].startswith("The rule large is: decline when amount > 5")
    assert past["comparison"]["measures"]["decline_rate"]["difference"]["value"] == 1
    refusal = riskstream(tmp_path, "experiments", "show", "--name", "strikt", status=2).err
    assert "strict" in refusal
