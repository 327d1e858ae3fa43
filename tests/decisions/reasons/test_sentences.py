"""Reasons that a person can read."""

import json
import re

import numpy as np
import pytest

from riskstream.cli.onboarding.defaults import default_features
from riskstream.decisions.reasons.payments import is_material
from riskstream.decisions.reasons.sentences import SentenceWriter, say
from tests.decisions.lending.lender import decide, write_csv
from tests.support.program import riskstream, write_project

ROLES = ("time", "amount", "card", "merchant", "device", "ip", "customer", "label")
OWN = (
    "age: days_between(opened, time)",
    "mine: {by: card, agg: sum, of: amount, window: 2h, description: 'what it spent {today}'}",
    "online_1h: {by: [card, merchant], agg: count, window: 90m, where: online}",
)


@pytest.fixture(scope="module")
def text_of(tmp_path_factory):
    features = "".join(f"\n      {line}" for line in [*default_features("payments", ROLES), *OWN])
    head = f"roles: {json.dumps({role: role for role in ROLES})}\n    features:{features}"
    fields = "{opened: time, online: boolean, item_count: number, country: category}"
    text = f"currency: EUR\nflows:\n  transactions:\n    fields: {fields}\n    {head}"
    project = write_project(tmp_path_factory.mktemp("sentences"), text)
    flow = project.flow("transactions")
    writer = SentenceWriter(project, flow)

    def text_of(name, value, usual=None, **values):
        return say(writer.of(name, usual), value, dict.fromkeys(flow.fields, "x") | values)

    text_of.flow = flow
    return text_of


@pytest.mark.parametrize(
    ("name", "value", "usual", "expected"),
    [
        (
            "merchant_since_last_good",
            2_080_095,
            6e5,
            "No confirmed good payment at this merchant for 24 days",
        ),
        ("amount_over_mean", 4.7123, 0.6, "The amount is 4.7 times this card's usual"),
        ("amount_over_mean", 0.0412, 0.6, "The amount is only 0.041 times this card's usual"),
        (
            *("peak_over_good", 6, 2),
            "The highest amount in the last 7 days is 6 times the usual of this card's confirmed "
            "good payments",
        ),
        (
            *("merchant_peak_over_good", 6, 2),
            "The highest amount between 7 and 14 days ago is 6 times the usual of this "
            "merchant's confirmed good payments",
        ),
        ("amount", 1299.5, 25, "The amount is 1,299.50 EUR, higher than usual"),
        ("card_since_last", 41.7, 3e4, "The previous payment on this card was only 41 seconds ago"),
        ("card_since_last", None, 3e4, "No earlier payment on this card in the last 30 days"),
        ("card_count_1h", 10, 1, "10 payments on this card in the last hour, more than usual"),
        ("card_count_1d", 1, 3, "1 payment on this card in the last 24 hours, fewer than usual"),
        ("card_new_device", 1, 0, "This device has not been seen on this card in the last 30 days"),
        ("hour_of_day", 2, 15, "The payment was made between 02:00 and 02:59"),
        ("age", 3.2, 700, "Age is 3 days, lower than usual"),
        ("mine", 80, 20, "What it spent {today} is 80.00 EUR, higher than usual"),
        ("item_count", 9, 2, "Item count is 9, higher than usual"),
        ("online", 1, 0, "Online: yes"),
        ("country", "{value}", None, "Country is {value}"),
        (
            *("merchant_bad_share_7d", 0.25, 0),
            "Confirmed frauds make up 25% of the payments at this merchant between 7 and 14 days "
            "ago, more than usual",
        ),
        (
            *("online_1h", 3, 1),
            "3 payments on this card at this merchant (where online) in the last 90 minutes, more "
            "than usual",
        ),
    ],
)
def test_a_value_is_said_in_its_unit_and_with_its_direction(text_of, name, value, usual, expected):
    assert text_of(name, value, usual) == expected


def test_a_window_of_an_absent_entity_says_that_and_not_that_it_is_empty(text_of):
    assert text_of("ip_cards_1d", None, 1, ip=None) == "The IP address is missing"


def test_no_default_feature_is_said_by_its_name_or_with_a_gap(text_of):
    for name in text_of.flow.model_inputs:
        for value in (None, 0, 0.5, 1, 3e6) if name not in ("country", "mine") else ():
            text = text_of(name, value, 1)
            assert re.fullmatch(r"[A-Z0-9][\w ,.:%'()]+", text), (name, text)
            assert "_" not in text


def test_only_contributions_that_matter_are_reasons():
    shares = np.array([[3, 0.5, 0.28, -1], [1, 0.3, 0.2, 0], [0.2, 0.15, 0.06, 0.01]])
    assert is_material(shares).tolist() == [[True, True, False, False]] * 3
    assert not is_material(np.array([0.01, 0, -1])).any()


def test_a_loans_reasons_are_material_and_safe_only_in_known_words_or_the_lenders(tmp_path):
    random, size = np.random.default_rng(0), 4000
    columns = {
        "bureau_score": random.normal(680, 60, size).round(),
        "x7": random.uniform(0, 1, size).round(2),
        "postcode": random.choice([f"P{n:02}" for n in range(25)], size),
        "noise": random.normal(size=size).round(3),
        "YOB": random.integers(1950, 2004, size),
        "NACIONALITY": random.choice(["AA", "BB"], size),
        "col9": random.choice(["M", "F"], size),
    }
    odds = np.exp(-3.2 + 2.5 * columns["x7"] - (columns["bureau_score"] - 680) / 70)
    columns["defaulted"] = (random.random(size) < odds / (1 + odds)).astype(int)
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    file = write_csv(tmp_path / "past.csv", rows)
    said = riskstream(tmp_path, "init", "applications", file).err
    assert "no model will see: YOB, NACIONALITY" in said
    assert "col9 has the values of a protected attribute" in said
    assert "postcode: where an applicant lives is a proxy" in said
    riskstream(tmp_path, "train", "applications", file)
    assert "is a proxy" in riskstream(tmp_path, "models", "card", "applications").out

    def reasons():
        found = [r for d in decide(tmp_path, rows[:1000]) for r in d["reasons"]]
        assert np.mean([r["code"] in ("noise", "postcode") for r in found]) < 0.03
        return {
            (r["text"], r["customer_safe"]) for r in found if r["code"] in ("x7", "bureau_score")
        }

    assert reasons() == {("Credit bureau score: too low", True), ("X7: too high", False)}
    assert "x7, postcode, noise, col9" in riskstream(tmp_path, "check").err
    project = tmp_path / "riskstream.yaml"
    project.write_text(project.read_text().replace("{name: x7}", "{name: use of credit}"))
    assert ("Use of credit: too high", True) in reasons()


@pytest.mark.parametrize("count", [1, 3])
def test_a_value_from_a_column_reads_as_a_plain_number_does(text_of, count):
    for name in text_of.flow.computed:
        assert text_of(name, np.float64(count), 2) == text_of(name, count, 2)
