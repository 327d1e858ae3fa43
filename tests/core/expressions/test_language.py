import math
from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from riskstream.core.columns import texts
from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import ExpressionError, Kind, Scope
from riskstream.core.privacy import CardHasher
from riskstream.core.times import parse_moment

HASH = CardHasher(b"a key for these tests")
KINDS = {
    **dict.fromkeys(("amount", "income"), Kind.NUMBER),
    **dict.fromkeys(("p", "q"), Kind.TRUTH),
    "country": Kind.TEXT,
    "card": Kind.CARD,
    "time": Kind.TIME,
}
LISTS = {"blocked": frozenset({"4111 1111 1111 1111"}), "nordic": frozenset({"NO", "SE"})}


def run(text, zone=UTC, **values):
    columns = {
        name: texts([value]) if KINDS[name].is_text else np.array([value], float)
        for name, value in values.items()
    }
    return compile_expression(text, Scope(KINDS, LISTS, zone, HASH)).run(columns, 1)


def value_of(text, zone=UTC, **values):
    [value] = run(text, zone, **values)[0].tolist()
    return None if value != value else value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 + 3 * 4", 14),
        ("(2 + 3) * 4", 20),
        ("10 - 4 - 3", 3),
        ("24 / 4 / 2", 3),
        ("-2 * 3 + 7 % 4", -3),
        ("true or true and false", True),
        ("not false and false", False),
        ("not 1 + 1 > 3", True),
        ("1 < 2 < 2", False),
        ("1 if 2 > 3 else 4 + 1", 5),
        ("min(3, max(1, 2)) + abs(-1) + floor(1.9) + sqrt(9) + log(1)", 7),
        ("1 < 2\n  and 3 < 2", False),
        ("'#1' == '#1'", True),
    ],
)
def test_operators_bind_as_in_arithmetic_and_logic(text, expected):
    assert value_of(text) == expected


@pytest.mark.parametrize(
    ("p", "q", "both", "either"),
    [
        (1, 1, 1, 1),
        (1, 0, 0, 1),
        (0, 0, 0, 0),
        (1, None, None, 1),
        (0, None, 0, None),
        (None, None, None, None),
    ],
)
def test_truth_has_three_values_as_in_sql(p, q, both, either):
    assert value_of("p and q", p=p, q=q) == value_of("q and p", p=p, q=q) == both
    assert value_of("p or q", p=p, q=q) == value_of("q or p", p=p, q=q) == either


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("amount > 1", None),
        ("not amount > 1", None),
        ("country != 'US'", None),
        ("country not in nordic", None),
        ("'a' if amount > 1 else 'b'", None),
        ("amount is missing and country is missing", True),
        ("amount is not missing", False),
        ("coalesce(amount, 5)", 5),
        ("coalesce(country, 'US')", "US"),
        ("month(time)", None),
        ("is_weekend(time)", None),
    ],
)
def test_a_missing_value_spreads_unless_it_is_tested_for(text, expected):
    zone = ZoneInfo("Asia/Tokyo")
    assert value_of(text, zone, amount=None, country=None, time=None) == expected


@pytest.mark.parametrize(
    ("text", "income", "cause"),
    [
        ("amount / income > 3", 0, "division by zero"),
        ("amount / income > 3", None, "income is missing"),
        ("log(income) > 3", -1, "log is not defined for this value"),
        ("income * 1e300 > 3", 1e20, "a result is too large"),
        ("amount / coalesce(income, 0) > 3", None, "division by zero"),
    ],
)
def test_a_failure_names_its_cause(text, income, cause):
    result, evaluation = run(text, amount=10, income=income)
    assert np.isnan(result[0])
    assert evaluation.cause(0) == cause


def test_written_values_and_lists_are_read_as_the_other_sides_kind():
    assert value_of("country in nordic", country="NO") == 1
    assert value_of("country in ['US', 'CA']", country="NO") == 0
    assert value_of("country == 840", country="840") == 1
    assert value_of("amount in [-1, 2.0]", amount=2) == 1


@pytest.mark.parametrize(
    "text", ["card in blocked", "card == 4111111111111111", "card in ['4111-1111-1111-1111']"]
)
def test_card_numbers_in_rules_match_hashed_cards(text):
    assert value_of(text, card=HASH("4111111111111111")) == 1
    assert value_of(text, card=HASH("5555555555554444")) == 0


@pytest.mark.parametrize(
    ("zone", "moment", "hour", "weekday", "day", "month"),
    [
        ("UTC", "2024-02-29T23:59:59Z", 23, 4, 29, 2),
        ("America/New_York", "2025-03-09T06:59:59Z", 1, 7, 9, 3),
        ("America/New_York", "2025-03-09T07:00:00Z", 3, 7, 9, 3),
        ("America/New_York", "2025-11-02T05:30:00Z", 1, 7, 2, 11),
        ("America/New_York", "2025-11-02T06:30:00Z", 1, 7, 2, 11),
        ("Asia/Kathmandu", "2025-05-31T18:15:00Z", 0, 7, 1, 6),
        ("Asia/Tokyo", "2025-03-02T15:00:00Z", 0, 1, 3, 3),
    ],
)
def test_calendar_functions_follow_the_projects_clock(zone, moment, hour, weekday, day, month):
    names = ("hour", "weekday", "day", "month", "is_weekend")
    found = [value_of(f"{n}(time)", ZoneInfo(zone), time=parse_moment(moment, UTC)) for n in names]
    assert found == [hour, weekday, day, month, weekday >= 6]


def test_a_written_time_is_in_the_projects_zone():
    time = parse_moment("2025-02-28T16:00:00Z", UTC)
    assert value_of("time >= '2025-03-01'", ZoneInfo("Asia/Tokyo"), time=time) == 1
    assert value_of("time >= '2025-03-01'", time=time) == 0


def test_a_time_at_the_calendars_edge_still_has_a_month():
    time = parse_moment("9999-12-31T01:00:00Z", UTC)
    assert value_of("month(time)", ZoneInfo("Asia/Tokyo"), time=time + 86_400e6) == 1


def test_distance_is_along_the_great_circle():
    assert value_of("distance_km(51.5074, -0.1278, 48.8566, 2.3522)") == pytest.approx(343.6, 1e-3)
    assert value_of("distance_km(0, 179.5, 0, -179.5)") == pytest.approx(111.195, 1e-4)
    assert value_of("distance_km(90, 0, -90, 0)") == pytest.approx(math.pi * 6371.0088)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amount + 1", "must be true or false, but it is a number"),
        ("amout > 1", "did you mean 'amount'"),
        ("__import__('os')", "unknown function '__import__'"),
        ("__import__('os').getcwd()", "not part of the rule language"),
        ("amount.real > 1", "not part of the rule language"),
        ("country[0] == 'U'", "not part of the rule language"),
        ("(lambda: 1)()", "not part of the rule language"),
        ("amount ** 2 > 1", "not part of the rule language"),
        ("p & q", "not part of the rule language"),
        ("amount = 1", "write '=='"),
        ("amount and p", "a number where true or false is needed"),
        ("country > 'A'", "has no order"),
        ("country == amount", "is text, but 'amount' is a number"),
        ("amount > 'abc'", "'abc' is not a number"),
        ("amount > 1e999", "is not a number"),
        ("time > 'soon'", "is not a time"),
        ("amount == missing", "'is missing'"),
        ("amount is 3", "only goes with 'missing'"),
        ("country in nordics", "did you mean 'nordic'"),
        ("country in 'US'", "needs the name of a list"),
        ("country in ['US' 'CA']", "a comma is missing"),
        ("amount > 1  # large\n and p", "would hide the rest"),
        ("min(amount) > 1", "takes 2"),
        ("not " * 100 + "p", "nested more than"),
        ("p or " * 1000 + "p", "longer than"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused_when_compiled(text, message):
    with pytest.raises(ExpressionError, match=message):
        compile_expression(text, Scope(KINDS, LISTS), Kind.TRUTH)
