"""`riskstream check`, and its warnings at load."""

import json

import pytest

from tests.decisions.lending.lender import PROJECT as LENDER
from tests.decisions.lending.lender import applicants, write_csv
from tests.support.program import riskstream, write_project

PROJECT = """
currency: USD
lists: {members: [MEMBERS]}
flows:
  transactions:
    roles: {id: id, time: at, amount: amt, currency: ccy, card: pan, ip: ip, email: email}
    fields: {channel: category, limit: number, share: number, online: boolean}
    features:
      count_1d: {by: card, agg: count, window: 1d}
      bad_share: {by: card, agg: bad_share, window: 30d}
      mean_7d: {by: card, agg: mean, of: amount, window: 7d}
      local_hour: hour(time)
      room: coalesce(limit, 0) - amount
    rules:
      - {name: rule, when: "WHEN", then: decline, ON_MISSING}
"""
SAMPLE = "id,at,amt,ccy,pan,ip,email,channel,limit,share,online\n" + "".join(
    f"{n},2025-03-01T10:0{n}:00Z,5,usd,c1,192.0.2.1,a@b.example,{channel},100,0.{n},y\n"
    for n, channel in enumerate(["broker", "direct", "*"], 1)
)


def write(folder, when, members="a", on_missing="on_missing: review", more=""):
    text = PROJECT.replace("WHEN", when).replace("MEMBERS", members)
    write_project(folder, text.replace("ON_MISSING", on_missing) + more)
    (folder / "in.csv").write_text(SAMPLE)


def check(folder, *options, status=0):
    return json.loads(riskstream(folder, "check", "--json", *options, status=status).out)


def warnings(folder, when, **settings):
    write(folder, when, **settings)
    found = check(folder, "transactions", "--sample", folder / "in.csv")["warnings"]
    return [(warning["code"], warning["text"]) for warning in found]


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ("score > 50", "never true, as score is from 0 to 1"),
        ("amount > 5 or 80 <= score", "never true"),
        ("score < 50 and amount > 5", "always true"),
        ("bad_share > 5", "from 0 to 1"),
        ("count_1d < 0", "from 0 up"),
        ("count_1d == 2.5", "a whole number"),
        ("local_hour >= 24", "from 0 to 23"),
        ("weekday(time) == 0", "from 1 to 7"),
        ("hour(time) > 22 and hour(time) < 5", "contradict"),
        ("100 < amount < 50", "contradict"),
        ("count_1d > 3 and count_1d < 4", "contradict"),
        ("channel == 'broker' and channel == 'direct'", "contradict"),
        ("online and not online", "contradict"),
        ("limit is missing and limit > 5", "contradict"),
        ("amount is missing", "as it is required"),
        ("channel in []", "never true"),
        ("channel != 'broker' or channel != 'direct'", "every event"),
    ],
)
def test_a_condition_with_only_one_result_is_found(tmp_path, when, words):
    ((code, text),) = warnings(tmp_path, when)
    assert code == "constant"
    assert words in text


@pytest.mark.parametrize(
    ("when", "members", "code", "words"),
    [
        ("ip in members", "192.0.2.0/24, the office", "pattern", "a network"),
        ("ip in ['2001:db8::/32']", "a", "pattern", "a network"),
        ("ip in ['192.0.2.*']", "a", "pattern", "a pattern"),
        ("ip in members", "192.0.2.1-192.0.2.9", "pattern", "a range"),
        ("email in members", "'*@*.example'", "pattern", "a pattern"),
        ("email in ['@throwaway.example']", "a", "pattern", "a whole domain"),
        ("email == '%@throwaway.example'", "a", "pattern", "a pattern"),
        ("email == 'thief@mail.example'", "a", "letter_case", "hashed: {email: email}"),
        ("email in members", "throwaway.example", "pattern", "a whole domain"),
        ("coalesce(channel, 'x') == 'Broker'", "a", "unseen_value", "did you mean 'broker'?"),
        ("channel in members", "direct, brokr", "unseen_value", "never 'brokr'"),
        ("weekday(time) in [0, 6]", "a", "constant", "is never 0"),
        ("card == '411111*'", "a", "pattern", "a pattern"),
        ("card in members", "4111111111111111 5555555555554444", "pattern", "more than a card"),
        ("card in members", "'411111'", "pattern", "a card prefix"),
        ("lower(channel) in members", "direct, Broker", "constant", "write 'broker'"),
        ("card in members", "", "empty_list", "is empty"),
        ("channel == 'Broker'", "a", "unseen_value", "did you mean 'broker'?"),
        ("channel not in ['direct', 'borker']", "a", "unseen_value", "never 'borker' in in.csv"),
        ("channel in members", "direct, BROKER", "unseen_value", "never 'BROKER'"),
        ("currency == 'usd'", "a", "unseen_value", "write 'USD'"),
        ("channel == ''", "a", "unseen_value", "'is missing'"),
        ("share > 40", "a", "unseen_value", "looks like a percentage"),
    ],
)
def test_a_value_that_can_never_match_is_found(tmp_path, when, members, code, words):
    ((found, text),) = warnings(tmp_path, when, members=members)
    assert found == code
    assert words in text


@pytest.mark.parametrize(
    "when",
    [
        "score > 0.9 or amount > 1000000",
        "hour(time) > 22 or hour(time) < 5",
        "0 <= local_hour < 24 and 1 < amount <= 1.01",
        "channel in ['broker', '*'] and share > 0.4 and not online",
        "channel in members and amount > limit",
        "time >= '2025-03-01' and time < '2025-03-02'",
        "card == '4111111111111111' or ip == '192.0.2.7'",
    ],
)
def test_a_sound_rule_gets_no_warning(tmp_path, when):
    assert warnings(tmp_path, when, members="direct, branch, phone") == []


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("amount > limit", "limit is missing"),
        ("limit < (680 if channel == 'broker' else 620)", "channel is missing, limit is missing"),
        ("card is not missing and count_1d > 5", "Redis is down"),
        ("5 / amount > 2", "division by zero"),
        ("amount > 5", None),
        ("limit is missing or amount > limit", None),
        ("limit is not missing and amount > limit", None),
        ("room < 0", None),
    ],
)
def test_a_rule_that_fails_open_is_found_unless_that_is_stated(tmp_path, when, cause):
    found = warnings(tmp_path, when, on_missing="")
    assert [code for code, _ in found] == ["fails_open"] * bool(cause)
    assert all(f"({cause})" in text for _, text in found)
    assert warnings(tmp_path, when, on_missing="on_missing: approve") == []


def test_a_rule_that_would_decline_everyone_in_an_outage_is_found(tmp_path):
    assert [code for code, _ in warnings(tmp_path, "mean_7d is missing")] == ["declines_in_outage"]
    assert warnings(tmp_path, "mean_7d is missing", more="    fallback: wait\n") == []


def test_a_path_that_no_event_has_is_found_and_an_unchecked_flow_says_so(tmp_path):
    write(tmp_path, "amount > 5")
    assert "no events, so paths and values are not checked" in riskstream(tmp_path, "check").out
    (tmp_path / "in.csv").write_text(SAMPLE.replace(",100,", ",,"))
    (found,) = check(tmp_path, "--sample", tmp_path / "in.csv")["warnings"]
    assert (found["code"], found["part"], found["name"]) == ("never_present", "field", "limit")


@pytest.mark.parametrize("path", ["a.*.b", "a[*].b", "a[].b", "*", "$.a"])
def test_a_path_that_could_never_match_is_refused_at_load(tmp_path, path):
    flow = f"{{fields: {{worst: {{type: number, from: '{path}'}}}}}}"
    (tmp_path / "riskstream.yaml").write_text(f"version: 1\nflows: {{applications: {flow}}}")
    assert "could never match" in riskstream(tmp_path, "check", status=2).err


@pytest.mark.parametrize(
    ("flow", "code"),
    [
        ("roles: {time: Created (PST)}", "time_zone"),
        ("fields: {d1: {type: time, from: {path: d1, format: '%d/%m/%y'}}}", "century"),
        ("roles: {amount: {path: a, minor_units: true}, currency: c}", "minor_units"),
    ],
)
def test_a_source_that_may_be_misread_is_found(tmp_path, flow, code):
    write_project(
        tmp_path, f"currency: USD\nrates: {{ISK: 1}}\nflows: {{transactions: {{{flow}}}}}"
    )
    assert [warning["code"] for warning in check(tmp_path)["warnings"]] == [code]


def test_commands_warn_at_load_against_the_champions_training_data(tmp_path):
    write_project(tmp_path, LENDER)
    file = write_csv(tmp_path / "past.csv", applicants(0, 400))
    riskstream(tmp_path, "train", "applications", file)
    rule = "      - {name: typo, when: sex == 'F', then: review, on_missing: review}\n"
    write_project(tmp_path, LENDER + rule)
    words = "rule typo: sex is never 'F' in the training data; did you mean 'f'?"
    assert words in riskstream(tmp_path, "score", "applications", file).err
    assert words in riskstream(tmp_path, "check").err
    assert words in riskstream(tmp_path, "check", "--strict", status=1).err


TESTS = """\
    thresholds: {decline: 0.9}
    tests:
      - {name: by field, event: {amount: 1}, features: {count_1d: 5}, outcome: decline}
      - {name: by path, event: {amt: 2, limit: 9}, features: {count_1d: 5}, outcome: approve}
      - {name: by score, event: {amount: 9}, score: 0.95, outcome: decline}
"""


def test_a_flows_tests_are_run_and_a_failure_says_what_happened(tmp_path):
    write(tmp_path, "count_1d >= 5 and amount < 2", more=TESTS)
    assert [test["passed"] for test in check(tmp_path)["tests"]] == [True] * 3
    write(tmp_path, "count_1d >= 5 and amount < 2", more=TESTS.replace("{count_1d: 5}", "{}", 1))
    said = riskstream(tmp_path, "check", status=1).out
    assert "by field: review, where decline is expected: rule could not be checked" in said
    assert "2 passed, 1 failed" in said
    file = tmp_path / "riskstream.yaml"
    file.write_text(file.read_text().replace("amt: 2", "amnt: 2"))
    assert "reads nothing at 'amnt'" in riskstream(tmp_path, "check", status=2).err


def test_a_rule_on_the_score_fails_open_while_there_is_no_model(tmp_path):
    ((code, text),) = warnings(tmp_path, "score > 0.3", on_missing="")
    assert code == "fails_open"
    assert "there is no model yet" in text


def test_a_value_that_events_also_write_in_other_capitals_is_found(tmp_path):
    write(tmp_path, "channel == 'broker'")
    (tmp_path / "in.csv").write_text(SAMPLE.replace("direct", "BROKER"))
    (found,) = check(tmp_path, "transactions", "--sample", tmp_path / "in.csv")["warnings"]
    assert "is also 'BROKER'" in found["text"]
