"""`suggest`, on payments with a planted pattern and on payments with none."""

import json

import numpy as np
import pytest

from riskstream.models.tuning.estimates import share_of
from tests.support.program import riskstream
from tests.support.shifting_fraud import write_rows
from tests.support.tunable import FLOW, PROJECT, THRESHOLDS, configure, payments, report_of

ROWS = payments(12, 12, planted=True)
PLANTED = "b >= 1.5 and channel == 'web'"


def suggested(folder, rows, *options):
    return report_of(folder, "suggest", rows, *options)


def test_a_planted_pattern_is_found_and_its_yaml_loads_and_catches_what_is_stated(folder):
    report = suggested(folder, ROWS, "--min-precision", "50%")
    (rule,) = report["rules"]
    assert (rule["when"], rule["on_missing"]) == (PLANTED, "approve")
    assert rule["precision"]["low"] < 0.85 < rule["precision"]["high"]

    def with_rules(text):
        return configure(folder, text.removeprefix("rules:\n") + THRESHOLDS).flow(FLOW).rules[-1]

    def stopped():
        lines = riskstream(folder, "score", FLOW, folder / "new.jsonl").out.splitlines()
        return np.array([json.loads(line)["outcome"] != "approve" for line in lines])

    assert with_rules(report["yaml"]).shadow
    before = stopped()
    again = suggested(folder, ROWS, "--min-precision", "50%")
    assert (again["yaml"], again["rules"][0]["is_present"]) == ("", True)
    with_rules(report["yaml"].replace("mode: shadow", "mode: live"))
    hits = [
        ROWS[n] for n in np.flatnonzero(stopped() & ~before) if n >= report["found_on"]["events"]
    ]
    bad = [row["amount"] for row in hits if row["fraud"]]
    assert (rule["bad"], rule["good"]) == (len(bad), len(hits) - len(bad))
    assert rule["bad_amount"] == pytest.approx(sum(bad))


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_give_no_rule(tmp_path, seed):
    configure(tmp_path)
    labels = np.random.default_rng(seed).permutation([row["fraud"] for row in ROWS]).tolist()
    rows = [row | {"fraud": label} for row, label in zip(ROWS, labels, strict=True)]
    result = riskstream(tmp_path, "suggest", FLOW, write_rows(tmp_path / "new.jsonl", rows))
    assert result.out.startswith("No rule is suggested")
    assert "rules:" not in result.out


def test_a_pattern_that_has_ended_is_dropped(folder):
    report = suggested(
        folder, payments(12, 6, planted=True) + payments(18, 6), "--min-precision", "50%"
    )
    assert (report["candidates"], report["rules"], report["yaml"]) == (1, [], "")


def test_labels_that_came_after_the_check_began_are_not_learned_from(tmp_path):
    configure(tmp_path, project=PROJECT.replace("outcome: result", "label_time: known"))
    end = ROWS[-1]["at"]
    rows = [row | {"known": end if row["b"] >= 1.5 else row["at"]} for row in ROWS]
    report = suggested(tmp_path, rows)
    assert report["rules"]
    assert not any("b >=" in rule["when"] for rule in report["rules"])


def test_with_no_model_rules_use_no_leak_clock_or_protected_attribute(tmp_path):
    fields = "fields: {refunded: boolean, step: number, "
    configure(tmp_path, project=PROJECT.replace("fields: {", fields))
    rows = [
        row | {"refunded": row["fraud"] and n % 3 > 0, "step": n, "gender": "fm"[row["a"] > 1]}
        for n, row in enumerate(ROWS)
    ]
    report = suggested(tmp_path, rows)
    assert report["model"] is None
    assert report["left_out"].keys() == {"refunded", "step", "gender"}
    conditions = [text for rule in report["rules"] for text in rule["when"].split(" and ")]
    assert {"a", "b"} <= {text.split()[0] for text in conditions} <= {"a", "b", "channel", "amount"}


def test_too_few_labels_are_said_to_be_so(tmp_path):
    configure(tmp_path)
    file = write_rows(tmp_path / "new.jsonl", [row | {"fraud": 0} for row in ROWS[:3000]])
    assert "too few labels" in riskstream(tmp_path, "suggest", FLOW, file, status=2).err


def test_one_customers_many_events_do_not_narrow_an_interval():
    is_bad = np.arange(20) < 5
    alone = share_of(is_bad, np.ones(20), np.arange(20))
    assert (alone.low, alone.high) == pytest.approx((0.0866, 0.4910), abs=1e-4)  # Clopper-Pearson.
    assert share_of(np.tile(is_bad, 10), np.ones(200), np.tile(np.arange(20), 10)) == alone
