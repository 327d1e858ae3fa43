"""Decision tables and named outputs, from the project file to the decision."""

import json
import math
import random

import numpy as np
import pytest

from riskstream.core.columns import texts
from riskstream.core.errors import InputError
from riskstream.core.records import OUTCOMES
from riskstream.decisions.policy import Policy
from tests.decisions.lending import lender
from tests.support.program import riskstream, write_project

PROJECT = """
lists: {blocked: {managed: true, of: card}}
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan}
    fields: {channel: category, age: number, online: boolean}
    features: {count_1d: {by: card, agg: count, window: 1d}}
    thresholds: {review: 0.5, decline: 0.9}
    outputs:
      queue: {type: category, default: general, values: [general, web, vip, urgent]}
      limit: number
    rules:
      - {name: over_limit, when: amount > limit, then: decline, on_missing: approve}
      - {name: odd, when: amount == 13, then: review, set: {queue: vip}}
      - {name: odder, when: amount == 13, then: decline, set: {queue: urgent}}
      - {name: blocked, when: card in blocked, then: decline, on_missing: approve}
    decision_tables:
      segments: TABLE
"""
TABLE = """
        inputs: [channel, amount]
        rows:
          - {channel: "web, app", amount: "< 500", review: 0.2, queue: web, limit: 400}
          - {channel: [web, app], amount: ">= 500", review: 10%, decline: 0.3}
          - {channel: pos, decline: off}
        otherwise: review
"""
CSV = (
    "Channel;Amount;Review;Decline;Queue;Limit;Note\nweb, app;< 500;0,2;;web;400;small\nweb, app;≥ "
    "500;10%;0,3;;;\npos;;;off;;;\n"
)


def flow_of(folder, table, more=""):
    project = write_project(folder, PROJECT.replace("TABLE", table) + more)
    return project, project.flows["transactions"]


@pytest.mark.parametrize(
    "table", [TABLE, "{inputs: [channel, amount], file: t.csv, decimal: comma, otherwise: review}"]
)
def test_a_row_sets_the_thresholds_and_outputs_of_its_events(tmp_path, table):
    (tmp_path / "t.csv").write_text(CSV, "utf-8-sig")
    cases = [
        ("web", 10, 0.19, "approve"),
        ("app", 10, 0.2, "review"),
        ("web", 10, 0.9, "decline"),
        ("web", 499.99, 0.0, "decline"),
        ("web", 500, 0.3, "decline"),
        ("web", 500, 0.09, "approve"),
        ("pos", 10, 1.0, "review"),
        ("atm", 10, 0.0, "review"),
        (None, 10, 0.0, "review"),
    ]
    channels, amounts, scores, expected = zip(*cases, strict=True)
    columns = {
        "channel": texts(channels),
        "amount": np.array(amounts, float),
        "card": texts(["c"] * 9),
    }
    result = Policy(*flow_of(tmp_path, table), {}).judge(columns, np.array(scores))
    assert tuple(OUTCOMES[own] for own in result.outcomes) == expected


def test_outputs_are_in_the_decision(tmp_path):
    flow_of(tmp_path, TABLE)
    rows = [
        "id,at,amount,pan,channel",
        *(f"{n},2025-03-01,{own}" for n, own in enumerate(["5,a,web", "13,b,web", "5,c,atm"])),
    ]
    (tmp_path / "in.csv").write_text("\n".join(rows))
    out = riskstream(tmp_path, "score", "transactions", tmp_path / "in.csv").out
    plain, ruled, no_row = map(json.loads, out.splitlines())
    assert plain["outputs"] == {"review": 0.2, "decline": None, "queue": "web", "limit": 400}
    assert ruled["outputs"]["queue"] == "urgent"
    assert (no_row["outputs"]["queue"], no_row["reasons"][0]["code"]) == (
        "general",
        "segments.no_row",
    )


@pytest.mark.parametrize(
    ("inputs", "rows", "words"),
    [
        (
            "amount",
            "{amount: '< 5', limit: 1}, {amount: '> 5', limit: 2}",
            "no row applies when amount is 5;",
        ),
        (
            "amount",
            "{amount: '<= 5', limit: 1}, {amount: '>= 6', limit: 2}",
            "when amount > 5 and < 6;",
        ),
        ("age", "{age: not missing, limit: 1}", "no row applies when age is missing"),
        ("channel", "{channel: 'web, missing', limit: 1}", "channel is anything else"),
        ("online", "{online: yes or missing, limit: 1}", "online is false"),
        (
            "amount",
            "{amount: '<= 5', limit: 1}, {amount: '>= 5', limit: 2}",
            "overlaps row 1, as both apply when amount is 5;",
        ),
        ("amount", "{amount: 500-1000, limit: 1}", "write >= 500 and < 1000"),
        ("amount", "{amount: '> 5 and < 3', limit: 1}", "no number is"),
        ("amount", "{amount: '< 1,000', limit: 1}", "decimal: comma"),
        ("score", "{score: '> 50', limit: 1}", "can never apply"),
        ("channel", "{channel: 'we*', limit: 1}", "compared as it stands"),
        ("amount", "{channel: web, limit: 1}", "list it under 'inputs'"),
        ("amount", "{limt: 1}", "did you mean 'limit'"),
        ("amount", "{queue: vipp}", "did you mean 'vip'"),
        ("amount", "{review: 30}", "not a score from 0 to 1"),
        ("amount", "{review: 0.5, decline: 0.4}", "must not be below"),
        ("amount", "{max_amount: 100}", "amount > limit"),
        ("card", "{limit: 1}", "is a card"),
    ],
)
def test_a_gap_an_overlap_or_a_slip_is_refused(tmp_path, inputs, rows, words):
    with pytest.raises(InputError) as refusal:
        flow_of(tmp_path, f"{{inputs: [{inputs}], rows: [{rows}]}}")
    assert words in str(refusal.value)


def test_counts_have_no_gap_between_whole_numbers(tmp_path):
    rows = "{count_1d: '<= 5', limit: 1}, {count_1d: '>= 6 or missing', limit: 2}"
    assert flow_of(tmp_path, f"{{inputs: [count_1d], rows: [{rows}]}}")[1].decision_tables


def test_check_warns_of_a_hole_that_otherwise_hides_and_of_a_misspelt_value(tmp_path):
    flow_of(tmp_path, TABLE.replace('">= 500"', '"> 500"').replace("channel: pos", "channel: POS"))
    rows = (f"{n},2025-03-01,5,c,{own}" for n, own in enumerate(["web", "app", "pos"]))
    (tmp_path / "in.csv").write_text("\n".join(["id,at,amount,pan,channel", *rows]))
    out = riskstream(
        tmp_path, "check", "transactions", "--sample", tmp_path / "in.csv", "--json"
    ).out
    found = [own["text"] for own in json.loads(out)["warnings"] if own["part"] == "table"]
    assert "none applies when channel is 'app' and amount is 500" in found[0]
    assert "did you mean 'pos'" in found[1]


def test_each_event_gets_the_first_row_that_a_plain_search_finds(tmp_path):
    rng = random.Random(3)
    numbers = {
        "any": lambda x: True,
        "missing": math.isnan,
        "> 2": lambda x: x > 2,
        "3": lambda x: x == 3,
    }
    numbers |= {
        "[1..3)": lambda x: 1 <= x < 3,
        "<= 1 or missing": lambda x: not x > 1,
        "(2..4]": lambda x: 2 < x <= 4,
    }
    words = {
        "any": lambda x: True,
        "a": lambda x: x == "a",
        "not a, b": lambda x: x not in ("a", "b", None),
    }
    words |= {"b, missing": lambda x: x in ("b", None)}
    events = [(c, a) for c in ("a", "b", "c", None) for a in (0, 1, 1.5, 2, 3, 4, 5, math.nan)]
    columns = {
        "channel": texts([c for c, _ in events]),
        "age": np.array([a for _, a in events], float),
    }
    loaded = 0
    for _ in range(30):
        cells = [(rng.choice([*words]), rng.choice([*numbers])) for _ in range(4)]
        firsts = [
            next((n for n, (c, a) in enumerate(cells, 1) if words[c](x) and numbers[a](y)), None)
            for x, y in events
        ]
        rows = [{"channel": c, "age": a, "limit": 1} for c, a in cells]
        table = json.dumps(
            {"inputs": ["channel", "age"], "rows": rows, "match": "first", "otherwise": "usual"}
        )
        if not {1, 2, 3, 4} <= set(firsts):
            with pytest.raises(InputError, match="can never apply"):
                flow_of(tmp_path, table)
            continue
        outputs = Policy(*flow_of(tmp_path, table), {}).outputs
        assert outputs.rows(outputs.columns(columns, 32), 32) == [(row,) for row in firsts]
        loaded += 1
    assert loaded > 5


def test_a_table_sets_a_loans_terms_and_the_hard_limits_come_last(tmp_path):
    table = """
    decision_tables:
      products:
        inputs: [purpose]
        rows:
          - {purpose: car, max_amount: 5000, apr: 9.9%}
          - {purpose: home, max_term: 24, margin: 8%}
          - {purpose: debt, max_amount: 90000, apr: 60%}
        otherwise: usual
"""
    write_project(
        tmp_path,
        lender.PROJECT.replace("max_apr: 24%", "max_apr: 24%\n      max_amount: 8000") + table,
    )
    lender.write_csv(tmp_path / "history.csv", lender.applicants(1, 3000))
    riskstream(tmp_path, "train", "applications", tmp_path / "history.csv")
    asked = [
        {"purpose": "car"},
        {"purpose": "home"},
        {"purpose": "debt", "amount": 9000},
        {"purpose": "car", "amount": 4000},
    ]
    lines = (json.dumps({**lender.GOOD, **own, "id": n}) for n, own in enumerate(asked))
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    result = riskstream(tmp_path, "score", "applications", tmp_path / "in.jsonl")
    car, home, debt, small = (json.loads(line)["offer"] for line in result.out.splitlines())
    assert (car["limit"], car["apr"], car["reasons"][0]["code"]) == (
        5000,
        0.099,
        "amount_above_limit",
    )
    assert home["term_months"] == 24
    assert home["apr"] == pytest.approx(0.04 + 0.08 + home["expected_loss"], abs=1e-4)
    assert (debt["limit"], debt["apr"]) == (8000, 0.24)
    assert (small["limit"], small["counter"]) == (4000, False)
    assert "apr 0.6 is outside the hard limits" in result.err


def test_a_flows_tests_cover_outputs_lists_and_both_arms(tmp_path):
    more = """
    experiment: {name: lax, share: 50%, without_rules: [blocked]}
    tests:
      - {name: queue, event: {amount: 5, channel: web}, outcome: approve,
         outputs: {queue: web, limit: 400}}
      - {name: wrong queue, event: &pos {amount: 5, channel: pos, card: c1}, outcome: approve,
         outputs: {queue: web}}
      - {name: by rule, event: {amount: 450, channel: web}, outcome: decline, fired: [odd]}
      - {name: really listed, event: *pos, outcome: approve}
      - {name: control, event: *pos, listed: [blocked], outcome: decline, arm: control}
      - {name: both, event: *pos, listed: [blocked], outcome: decline}
"""
    flow_of(tmp_path, TABLE, more)
    riskstream(tmp_path, "lists", "add", "blocked", "c1")
    tests = json.loads(riskstream(tmp_path, "check", "--json", status=1).out)["tests"]
    failed = {test["name"]: test["text"] for test in tests if not test["passed"]}
    assert failed.keys() == {"wrong queue", "by rule", "both"}
    assert failed["wrong queue"] == 'queue is "general", where "web" is expected'
    assert failed["by rule"].startswith("the rule odd did not fire: over_limit fired")
    assert failed["both"].startswith("in the experiment's treatment: approve, where decline")


def test_an_experiment_keeps_each_card_in_one_arm_as_its_share_grows(tmp_path):
    rows = (f"{n},2025-03-01,5,c{n % 400},pos" for n in range(800))
    (tmp_path / "in.csv").write_text("\n".join(["id,at,amount,pan,channel", *rows]))

    def treated(share):
        rules = "[{name: odd, when: amount == 5, then: challenge}]"
        flow_of(
            tmp_path, TABLE, f"    experiment: {{name: step_up, share: {share}, rules: {rules}}}\n"
        )
        out = riskstream(tmp_path, "score", "transactions", tmp_path / "in.csv").out
        decisions = list(map(json.loads, out.splitlines()))
        kinds = {(d["experiment"]["arm"], d["outcome"], d["policy"]) for d in decisions}
        assert sorted(kind[:2] for kind in kinds) == [
            ("control", "approve"),
            ("treatment", "challenge"),
        ]
        assert len({kind[2] for kind in kinds}) == 2
        assert [d["outcome"] for d in decisions[:400]] == [d["outcome"] for d in decisions[400:]]
        return {n for n, d in enumerate(decisions[:400]) if d["outcome"] == "challenge"}

    few, many = treated("20%"), treated("60%")
    assert 40 < len(few) < 120 < 190 < len(many) < 290
    assert few < many


def test_a_card_number_in_a_cell_is_refused_and_not_repeated(tmp_path):
    with pytest.raises(InputError, match="holds no card number") as error:
        flow_of(tmp_path, TABLE.replace("channel: pos", 'channel: "4111 1111 1111 1111"'))
    assert "4111" not in str(error.value)


def test_check_warns_of_a_condition_that_is_also_a_value(tmp_path):
    flow_of(tmp_path, "{inputs: [channel], rows: [{channel: not set, limit: 5}], otherwise: usual}")
    (tmp_path / "in.csv").write_text("id,at,amount,pan,channel\n1,2025-03-01,5,c,not set")
    said = riskstream(tmp_path, "check", "transactions", "--sample", tmp_path / "in.csv", "--json")
    assert "'not set' is read as a condition" in said.out
