from dataclasses import replace

import numpy as np
import pytest

from riskstream.core.columns import texts
from riskstream.core.expressions.compiler import compile_expression, parse_expression
from riskstream.core.expressions.expression import ExpressionError, Kind, Scope
from riskstream.core.expressions.functions.plugin import PluginFunction
from riskstream.core.expressions.functions.registry import is_reserved
from riskstream.core.expressions.inference import infer_kinds
from riskstream.core.privacy import CardHasher, hash_card_numbers
from riskstream.core.project.loader import load_project
from riskstream.decisions.checks.satisfiability import constant_parts
from tests.support.program import write_project

HASH = CardHasher(b"a key for these tests")
KINDS = {"s": Kind.TEXT, "x": Kind.NUMBER, "card": Kind.CARD, "email": Kind.EMAIL}
SCOPE = Scope(KINDS, hash_card=HASH)


def run(text, value, scope=SCOPE):
    expression = compile_expression(text, scope)
    column = np.array([value], float) if "x" in expression.names else texts([value])
    return expression.run(dict.fromkeys(expression.names, column), 1)


def value_of(text, value=None, scope=SCOPE):
    [found] = run(text, value, scope)[0].tolist()
    return None if found != found else found


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("lower(s)", "ÄNN", "änn"),
        ("trim(s)", "\u3000a b\n", "a b"),
        ("length(s)", "é🎁\0", 3),
        ("starts_with(s, [4, 'x'])", "411111", 1),
        ("ends_with(s, 'a')", "a\n", 0),
        ("contains(s, '.')", "ab", 0),
        ("contains('a.b', s)", ".", 1),
        ("matches(s, '(?i)gift ?cards?')", "Two GIFTCARDS please", 1),
        ("matches(s, '^a.b$')", "a\ud800b", 1),
        ("matches(s, '(a+)+$')", "a" * 5000 + "!", 0),
        ("domain(s)", "a@" + "b." * 20_000 + "@", None),
        ("in_network(s, '192.0.2.0/24')", "::ffff:c000:2ff", 1),
        ("in_network(s, '::ffff:192.0.2.0/120')", "192.0.2.1", 1),
        ("in_network(s, '::/0')", "192.0.2.1", 0),
        ("in_network(s, ['10.0.0.0/8', 'fe80::/10'])", "FE80::1%eth0", 1),
        ("in_network(s, '192.0.2.0/24')", "192.0.2.010", None),
        ("similarity(s, 'Dr. José Díaz')", "DIAZ, JOSE", 1),
        ("round(x, 2)", 2.675, 2.68),
        ("round(x, 2)", 1.005, 1.01),
        ("round(x)", -2.5, -3),
        ("round(x)", 0.49999999999999994, 0),
        ("round(x, 12)", 1e300, 1e300),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_function_gives_what_the_manual_says(text, value, expected):
    assert value_of(text, value) == expected


@pytest.mark.parametrize(
    ("text", "value", "cause"),
    [
        (
            "in_network(s, '::/0')",
            "192.0.2.1:80",
            "in_network was given something that is not an IP",
        ),
        ("in_network(s, '::/0')", None, "s is missing"),
        ("similarity(s, 'Ann Lee') < 0.8", "--", "similarity was given a blank name"),
    ],
)
def test_a_value_that_cannot_be_read_is_missing_with_a_cause(text, value, cause):
    found, evaluation = run(text, value)
    assert np.isnan(found[0])
    assert evaluation.cause(0).startswith(cause)


def test_buckets_never_change():
    assert [value_of("bucket(s)", own) for own in ("ann", "7", "東京", None)] == [8, 50, 0, None]
    assert value_of("bucket(x)", 7) == value_of("bucket(s)", "7")
    assert value_of("bucket(x, 1000000)", 0.1) == 858861
    assert value_of("bucket(card, 1000000, 'trial')", HASH("4111111111111111")) == 204725


def test_buckets_are_even_and_a_salt_deals_them_afresh():
    columns = {"x": np.arange(10_000.0)}
    both = compile_expression("bucket(x, 2) * 2 + bucket(x, 2, 'b')", SCOPE).evaluate(
        columns, 10_000
    )
    assert np.bincount(both.astype(int)) == pytest.approx([2500] * 4, abs=150)


@pytest.mark.parametrize(
    ("pattern", "found", "not_found"),
    [
        (r"'\bgift\b'", "a gift", "gifted"),
        (r"'\\bgift\\b'", "a gift", "gifted"),
        (r"r'\bgift\b'", "a gift", "gifted"),
        (r"['^x', '^\d\.\d$']", "1.2", "1x2"),
        (r"'\x{e9}\pL\t'", "éß\t", "e"),
        (r"r'a\\b'", "a\\b", "a b"),
        (r"'o\'n\b'", "o'n", "o'neill"),
        ("'a\u200bb\tc'", "a\u200bb\tc", "ab c"),
    ],
)
def test_a_backslash_in_a_pattern_is_re2s_also_in_the_stored_text(pattern, found, not_found):
    text = f"matches(coalesce(s, 'a,b'), {pattern})"
    stored = compile_expression(text, SCOPE).text
    assert compile_expression(stored, SCOPE).text == stored
    for own in (text, stored):
        assert (value_of(own, found), value_of(own, not_found)) == (1, 0)


def test_a_plugin_keeps_its_name_and_the_text_of_its_calls():
    names = "lower trim length starts_with ends_with contains matches in_network similarity round"
    assert not any(map(is_reserved, [*names.split(), "bucket"]))
    own = PluginFunction("matches", lambda a, b: a == b, Kind.TRUTH, range(2, 3), "1")
    scope = replace(SCOPE, plugins={"matches": own})
    assert compile_expression(r"matches(s, '\b')", scope).text == r"matches(s, '\x08')"
    assert value_of(r"matches(s, '\b')", "\b", scope) == 1


def test_a_card_number_in_a_text_is_found_by_its_hash_as_a_replay_would():
    text = "contains(s, '4111 1111 1111 1111')"
    memo = hash_card_numbers("to 4111111111111111 today", HASH)
    assert value_of(text, memo) == value_of(hash_card_numbers(text, HASH), memo) == 1


def test_the_functions_tell_the_types_of_an_items_keys():
    text = r"matches(a, '\d') and contains(b, c) and round(d, 1) > length(e) and bucket(f) < 5"
    kinds = infer_kinds(parse_expression(text), {})
    assert kinds == dict.fromkeys("abcef", Kind.TEXT) | {"d": Kind.NUMBER}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (r"matches(s, '(a)\1')", "a back-reference, which patterns cannot have"),
        ("matches(s, '(?P<a>x)(?P=a)')", "a back-reference"),
        ("matches(s, 'a(?!b)')", "a look-around"),
        ("matches(s, '(?<=a)b')", "a look-around"),
        ("matches(s, '*gift*')", "write .* for any text"),
        ("matches(s, '(gift')", "has an error (missing )"),
        ("matches(s, '(a{100}){100}')", "too many repeats"),
        (r"matches(s, '\u00e9')", r"write the character, or \x{e9}"),
        ("matches(s, '\bgift')", "YAML has read the pattern's \\b as a backspace"),
        ("matches(s, '" + r"\d" * 1500 + "')", "a backslash counts twice"),
        ("matches(s, s)", "must be written out"),
        ("contains(s, ['a', s])", "must be written out"),
        ("contains(s, 'a', 'b')", "write several texts as a list"),
        ("starts_with(s, '')", "an empty text"),
        ("ends_with(s, [])", "an empty list"),
        (r"contains(s, '\ud800')", "half of a surrogate pair"),
        ("in_network(s, '192.0.2.7/24')", "write '192.0.2.0/24', or '192.0.2.7'"),
        ("in_network(s, '192.0.2.*')", "is not a network"),
        ("starts_with(card, '4111')", "part: first_6"),
        ("ends_with(email, '.example')", "kept only as a keyed hash"),
        ("starts_with(x, '4')", "give the field the type category"),
        ("round(x, x) > 1", "a whole number from 0 to 12"),
        ("bucket(s, 1) == 0", "a whole number from 2"),
        ("bucket(s, 10, s) == 0", "a text in quotes"),
        ("len(s) > 1", "did you mean 'length'"),
    ],
    ids=lambda text: text[:30],
)
def test_a_call_that_cannot_work_is_refused(text, message):
    with pytest.raises(ExpressionError) as refusal:
        compile_expression(text, SCOPE)
    assert message in str(refusal.value)


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_project(
        folder,
        """
        flows:
          transactions:
            roles: {id: id, time: time, amount: amount, card: card}
            fields: {s: category}
            features: {small: lower(s), share: "bucket(card, 10)"}
        """,
    )
    return load_project(folder).flow("transactions")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("lower(s) == 'Ann@x'", "lower(s) is never 'Ann@x'; write 'ann@x'"),
        ("trim(small) in ['a', ' B']", "trim(small) is never ' B'; write 'b'"),
        ("domain(s) != '@X.example'", "write 'x.example'"),
        ("ends_with(small, ['x', 'X'])", "small has no capitals, so it never has 'X'"),
        ("matches(lower(s), '^[A-Z]+$')", "lower(s) has no capitals"),
        ("matches(s, 'gift|')", "is found in any text"),
        ("contains(s, '%gift%')", "has no wildcards"),
        ("similarity(s, '-') > 0.5", "is a blank name"),
        ("length(s) < 0", "never true, as length(s) is a whole number from 0 up"),
        ("similarity(s, 'Ann Lee') > 80", "never true, as similarity(s, 'Ann Lee') is from 0 to 1"),
        ("similarity(s, 'Ann Lee') < 80", "always true"),
        ("bucket(card) >= 100", "is a whole number from 0 to 99"),
        ("share == 10", "is a whole number from 0 to 9"),
        ("lower(s) == 'a' and lower(s) == 'b'", "contradict each other"),
        (r"matches(small, '\S\p{Lu}?[a-zA-Z]\x4F?') or matches(small, '(?i)GIFT')", None),
        ("contains(s, 'SQ *') and lower(s) == 'straße' and bucket(card, 200, 'A') >= 100", None),
    ],
)
def test_a_condition_that_cannot_be_meant_is_warned_of(flow, text, warning):
    scope = Scope({name: variable.kind for name, variable in flow.variables.items()})
    found = list(constant_parts(flow, compile_expression(text, scope)))
    assert [warning in own for own in found] == [True] if warning else found == []
