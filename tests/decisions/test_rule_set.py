import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from riskstream.core.columns import texts
from riskstream.core.expressions import patterns, plan
from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import Kind
from riskstream.core.expressions.functions.plugin import PluginFunction
from riskstream.core.project.model import Rule
from riskstream.core.records import OUTCOMES
from riskstream.decisions.rule_set import RuleSet
from tests.core.expressions.reference import SCOPE, Terms, random_events


def rule(name, when, then="review", scope=SCOPE, shadow=False, **options):
    return Rule(
        name, compile_expression(when, scope, Kind.TRUTH), then, "", False, shadow, **options
    )


def random_rules(random, conditions, scope=SCOPE):
    return [
        rule(
            f"r{place}",
            when,
            random.choice(OUTCOMES),
            scope,
            shadow=random.random() < 0.2,
            on_missing=random.choice([None, *OUTCOMES]),
            is_binding=random.random() < 0.2,
        )
        for place, when in enumerate(conditions)
    ]


def together(rules, columns, size):
    found = asdict(RuleSet(rules).run(columns, size))
    return {key: own if isinstance(own, dict) else own.tolist() for key, own in found.items()}


def one_by_one(rules, columns, size):
    """The results, from each rule by itself and event by event."""
    found = {key: [0] * size for key in ("outcomes", "binding", "allowed", "by_score")}
    found |= {"fired": {}, "failed": {}, "function_errors": {}}
    for place, own in enumerate(rules):
        truths, run = own.when.run(columns, size)
        for row, truth in enumerate(truths.tolist()):
            outcome = None
            if truth == 1:
                found["fired"].setdefault(row, []).append(place)
                outcome = own.then
            elif truth != 0:
                found["failed"].setdefault(row, []).append((place, run.cause(row)))
                outcome = own.on_missing
            for cause in (cause for cause, rows in run.failures if rows[row]):
                found["function_errors"].setdefault(row, {})[f"rule {own.name}"] = cause
            if own.shadow or not outcome:
                continue
            found["outcomes"][row] = max(found["outcomes"][row], OUTCOMES.index(outcome))
            if own.then == "approve":
                found["allowed"][row] |= truth == 1
                continue
            if own.is_binding or "decline" in (own.then, outcome):
                found["binding"][row] = max(found["binding"][row], OUTCOMES.index(outcome))
            if truth == 1 and "score" in own.when.names and not np.isnan(columns["score"][row]):
                found["by_score"][row] = True
    return found


@pytest.mark.parametrize(("count", "size"), [(300, 100), (40, 1), (40, 0), (4, 30)])
def test_random_rules_give_what_a_naive_reference_and_each_rule_alone_give(
    count, size, monkeypatch
):
    monkeypatch.setattr(plan, "_MOST_CELLS", 1)  # So that 100 events are taken in two parts.
    random = Random(count + size)
    events, columns = random_events(random, size)
    terms = [Terms(random).truth(1 + n % 3) for n in range(count)]
    rules = random_rules(random, [term.text for term in terms])
    found = together(rules, columns, size)
    for row, event in enumerate(events):
        truths = [term.of(event) for term in terms]
        assert found["fired"].get(row, []) == [n for n, truth in enumerate(truths) if truth]
        failed = [place for place, _ in found["failed"].get(row, [])]
        assert failed == [n for n, truth in enumerate(truths) if truth is None]
    assert found == one_by_one(rules, columns, size)
    for start in range(0, count, 5):  # Among many rules, the most severe outcome hides the others.
        few = rules[start : start + 5]
        assert together(few, columns, size) == one_by_one(few, columns, size)


class Vowels:
    """A typed list, which has all texts that begin with a vowel and cannot read those with a
    space.
    """

    holds = "a word"

    def refusal(self, kind):
        return None

    def match(self, values, groups, columns):
        return texts([None if not v or " " in v else v * (v[0] in "aeiouA") for v in values])


def test_plugins_and_typed_lists_keep_their_causes_and_a_shared_call_is_made_once(monkeypatch):
    monkeypatch.setattr(plan, "_MOST_CELLS", 1)
    sizes = []

    def inverse(numbers):
        sizes.append(len(numbers))
        return [1 / number for number in numbers.tolist()]

    def initial(words):
        return [word[0] if word.isascii() else 7 for word in words]

    plugins = {
        "inverse": PluginFunction("inverse", inverse, Kind.NUMBER, range(1, 2), "1"),
        "initial": PluginFunction("initial", initial, Kind.TEXT, range(1, 2), "2"),
    }
    scope = replace(SCOPE, plugins=plugins, typed_lists={"vowels": Vowels()})
    conditions = [
        "inverse(a) > 1",
        "p and inverse(a) + b < 1",
        "coalesce(inverse(a), b) > 2 or starts_with(initial(s), ['g', 'G'])",
        "inverse(a) is missing and initial(lower(t)) == 'a'",
        "s in vowels or q",
        "a / b > 1 and trim(t) not in vowels",
    ]
    random = Random(3)
    rules, (_, columns) = random_rules(random, conditions, scope), random_events(random, 150)
    found = together(rules, columns, 150)
    assert sizes.count(150) == 1
    assert found == one_by_one(rules, columns, 150)
    causes = {cause for own in found["failed"].values() for _, cause in own}
    assert {"s is not a word", "inverse raised ZeroDivisionError: float division by zero"} <= causes


def test_patterns_are_still_found_when_their_set_runs_out_of_memory(monkeypatch):
    exhausted = SimpleNamespace(Match=lambda _: None)
    monkeypatch.setattr(patterns, "_compiled_set", lambda _: exhausted)
    rules = [rule("a", "matches(s, 'gift')"), rule("b", "ends_with(s, 'card')")]
    found = together(rules, {"s": texts(["gift card", "card", "none"])}, 3)
    assert found["fired"] == {0: [0, 1], 1: [1]}


def test_threads_can_share_a_rule_set():
    random = Random(5)
    rules = RuleSet(random_rules(random, [Terms(random).truth(2).text for _ in range(40)]))
    batches = [random_events(random, 30)[1] for _ in range(12)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda columns: rules.run(columns, 30), batches))
    alone = [rules.run(columns, 30) for columns in batches]
    assert [(own.fired, own.failed) for own in found] == [(own.fired, own.failed) for own in alone]


def test_a_large_batch_never_holds_a_whole_column_for_each_rule():
    rules = RuleSet([rule(f"r{n}", f"a > {99_799 + n} and b < {n + 1}") for n in range(200)])
    columns = {"a": np.arange(100_000.0), "b": np.zeros(100_000)}
    tracemalloc.start()
    found = rules.run(columns, 100_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (min(found.fired), len(found.fired[99_999])) == (99_800, 200)
    assert peak < 200 * 100_000 * 8 / 4
