"""`thresholds`, checked against what `score` decides once its YAML is in the project file."""

import json

import numpy as np
import pytest

from tests.support.program import riskstream, write_project
from tests.support.shifting_fraud import write_rows
from tests.support.tunable import FLOW, configure, payments, report_of

ROWS = payments(12, 12)
COSTS = ("--least-cost", "--bad-loss", "100%", "--good-loss", "0.2", "--review-cost", "2")


def tuned(folder, *options, rows=ROWS):
    return report_of(folder, "thresholds", rows, *options)


def decided(folder, flow=FLOW):
    lines = riskstream(folder, "score", flow, folder / "new.jsonl").out.splitlines()
    return [json.loads(line) for line in lines]


def real_outcomes(folder, pasted):
    configure(folder, pasted)
    return np.array([decision["outcome"] for decision in decided(folder)])


def values(effect):
    return [effect[name]["value"] for name in ("approval_rate", "review_rate", "bad_rate")]


def column(name):
    return np.array([row[name] for row in ROWS])


@pytest.mark.parametrize(
    "options",
    [
        ("--approval-rate", "90%", "--review-load", "4%"),
        ("--bad-rate", "0.04"),
        ("--review-load", "40/day"),
        (*COSTS, "--review-load", "5%", "--by", "amount"),
        ("--approval-rate", "85%", "--by", "channel"),
    ],
)
def test_the_stated_result_is_what_the_real_policy_gives(folder, options):
    report = tuned(folder, *options)
    is_later = np.arange(len(ROWS)) >= report["chosen_on"]["events"]
    pasted = {"today": "thresholds: {review: 0.3, decline: 0.6}", "proposed": report["yaml"]}
    for policy, text in pasted.items():
        outcomes = real_outcomes(folder, text)
        for period, rows in (("earlier", ~is_later), ("later", is_later)):
            approved = outcomes[rows] == "approve"
            bad_rate = column("fraud")[rows][approved].mean()
            real = [approved.mean(), (outcomes[rows] == "review").mean(), bad_rate]
            assert values(report["overall"][period][policy]) == pytest.approx(real, abs=1e-6)


def test_each_target_is_met_with_little_to_spare(folder):
    def chosen(*options):
        return tuned(folder, *options)["overall"]["earlier"]["proposed"]

    approved, reviewed, _ = values(chosen("--approval-rate", "90%", "--review-load", "4%"))
    assert 0.9 <= approved < 0.903
    assert 0.037 < reviewed <= 0.04
    assert 0.038 < chosen("--bad-rate", "4%")["bad_rate"]["value"] <= 0.04
    assert 38.5 < chosen("--review-load", "40 a day")["reviews_a_day"] <= 40


def test_no_other_thresholds_cost_less(folder):
    report = tuned(folder, *COSTS)
    size = report["chosen_on"]["events"]
    scores = np.array([decision["score"] for decision in decided(folder)])[:size]
    amounts, b, is_bad = (column(name)[:size] for name in ("amount", "b", "fraud"))

    def cost(review, decline):
        declined = (amounts > 70) | ((scores >= decline) & (amounts >= 6))
        reviewed = ~declined & ((scores >= review) | (b < -2.2)) & (amounts >= 6)
        missed = ~declined & ~reviewed & (is_bad == 1)
        return 1000 * np.mean(amounts * (missed + 0.2 * declined * (1 - is_bad)) + 2 * reviewed)

    found = report["overall"]["thresholds"]
    stated = report["overall"]["earlier"]["proposed"]["cost"]["value"]
    assert stated == pytest.approx(cost(found.get("review", 2), found.get("decline", 2)), abs=0.01)
    cuts = np.linspace(0, 1, 41)
    assert stated <= 1.002 * min(cost(low, high) for low in cuts for high in cuts[cuts >= low])


def test_a_target_that_rules_forbid_is_said_to_be_out_of_reach_with_the_nearest(folder):
    report = tuned(folder, "--approval-rate", "99.9%", "--review-load", "0.1%")
    size = report["chosen_on"]["events"]
    amounts, b = column("amount")[:size], column("b")[:size]
    nearest = np.mean((amounts < 6) | ((amounts <= 70) & (b >= -2.2)))
    load, approval = report["warnings"]
    assert "the review load cannot be reached" in load
    assert "an approval rate of 99.90% cannot be reached" in approval
    assert approval.endswith(f"the nearest is {nearest:.2%}")
    assert "cannot be reached" in tuned(folder, "--bad-rate", "0.01%")["warnings"][0]


def test_a_target_that_later_events_miss_is_reported(folder):
    rows = ROWS[:4000] + [row | {"fraud": int(n % 5 == 0)} for n, row in enumerate(ROWS[4000:])]
    (warning,) = tuned(folder, "--bad-rate", "4%", rows=rows)["warnings"]
    assert "does not hold on the events it was checked on: the bad rate is 1" in warning


def test_each_segment_reaches_the_target_and_a_small_one_falls_back(folder):
    report = tuned(folder, "--approval-rate", "85%", "--by", "channel")
    segments = {own["segment"]: own for own in report["segments"]}
    assert [name for name, own in segments.items() if own["is_fallback"]] == ["atm"]
    assert segments["atm"]["thresholds"] == report["overall"]["thresholds"]
    assert any(note.endswith("choose on: atm.") for note in report["notes"])
    for name in ("web", "pos, fast", "(missing)"):
        assert 0.85 <= values(segments[name]["earlier"]["proposed"])[0] < 0.856


def test_a_table_that_sets_thresholds_counts_for_today_and_is_said_to_be_replaced(folder):
    table = """thresholds: {challenge: 0.05, decline: 0.9}
outputs: {queue: category}
decision_tables:
  cut_offs:
    inputs: [channel]
    rows: [{channel: web, decline: 0.1, queue: online}]
    otherwise: usual
"""
    write_rows(folder / "new.jsonl", ROWS)
    passed = np.isin(real_outcomes(folder, table), ("approve", "challenge"))
    report = tuned(folder, "--approval-rate", "90%", "--by", "channel")
    size = report["chosen_on"]["events"]
    assert "replaces what the decision table cut_offs sets for decline" in report["warnings"][0]
    effects = report["overall"]["earlier"]
    assert values(effects["today"])[0] == pytest.approx(passed[:size].mean(), abs=1e-6)

    kept = table.partition("\n")[2].replace("decline: 0.1, ", "")
    pasted = report["yaml"].replace("decision_tables:\n", kept)
    assert pasted.startswith("thresholds: {challenge: 0.05, ")
    passed = np.isin(real_outcomes(folder, pasted), ("approve", "challenge"))
    assert values(effects["proposed"])[0] == pytest.approx(passed[:size].mean(), abs=1e-6)
    assert passed[:size].mean() == pytest.approx(0.9, abs=0.005)


def test_declined_events_with_no_label_are_not_good_and_are_warned_of(folder):
    rows = [row | {"result": "declined", "fraud": 0} if row["a"] > 1 else row for row in ROWS]
    report = tuned(folder, "--approval-rate", "95%", rows=rows)
    effect = report["overall"]["later"]["proposed"]
    later = rows[report["chosen_on"]["events"] :]
    is_approved = real_outcomes(folder, report["yaml"])[-len(later) :] == "approve"
    approved = [row for row, own in zip(later, is_approved, strict=True) if own]
    labels = [row["fraud"] for row in approved if row["result"] == "ok"]
    unknown = len(approved) - len(labels)
    assert effect["approved_unknown"] == unknown > 200
    assert effect["bad_rate"]["value"] == pytest.approx(np.mean(labels), abs=1e-6)
    worst = (sum(labels) + unknown) / len(approved)
    assert effect["worst_bad_rate"] == pytest.approx(worst, abs=1e-6)
    assert "were declined at the time and have no label" in report["warnings"][0]


def test_a_lenders_hard_limits_are_counted(tmp_path):
    project = """
flows:
  applications:
    roles: {id: id, time: at, amount: amount, label: fraud}
    fields: {a: number, b: number}
    label_delay: 1d
    pricing: {funding_cost: 0.03, margin: 0.02, loss_given_default: 0.9, max_apr: 0.12}
"""
    write_project(tmp_path, project)
    riskstream(
        tmp_path, "train", "applications", write_rows(tmp_path / "old.jsonl", payments(0, 4))
    )
    file = write_rows(tmp_path / "new.jsonl", ROWS[:1500])
    asked = ("thresholds", "applications", file, "--approval-rate", "99%", "--json")
    report = json.loads(riskstream(tmp_path, *asked).out)
    write_project(tmp_path, f"{project}    {report['yaml']}")
    later = decided(tmp_path, "applications")[report["chosen_on"]["events"] :]
    real = np.mean([decision["outcome"] == "approve" for decision in later])
    assert values(report["overall"]["later"]["proposed"])[0] == pytest.approx(real, abs=1e-6)
    assert 0.3 < real < 0.95
    assert not report["overall"]["reaches_goal"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ((), "name a target"),
        (("--approval-rate", "95"), "from 0 to 1, like 0.05 or 5%, and is '95'"),
        (("--bad-rate", "nan"), "from 0 to 1"),
        (("--review-load", "200"), "like 200/day"),
        (("--approval-rate", "0.9", "--bad-rate", "0.1"), "give only one"),
        (("--least-cost", "--bad-loss", "1"), "needs three costs"),
        (("--review-load", "1%", "--review-cost", "1"), "are for --least-cost"),
        (("--review-load", "1%", "--by", "gender"), "it is a protected attribute"),
        (("--review-load", "1%", "--by", "card"), "kept only as a hash"),
        (("--review-load", "1%", "--by", "chanel"), "did you mean 'channel'?"),
    ],
)
def test_a_wrong_call_is_refused_before_the_file_is_read(tmp_path, options, problem):
    configure(tmp_path)
    assert problem in riskstream(tmp_path, "thresholds", FLOW, "none.csv", *options, status=2).err
