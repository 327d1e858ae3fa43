from contextlib import suppress
from random import Random

import pytest

from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import ExpressionError, Kind, Scope
from riskstream.core.expressions.slips import first_slip
from tests.core.expressions.reference import Terms

SCOPE = Scope({"amount": Kind.NUMBER, "memo": Kind.TEXT, "p": Kind.TRUTH}, {"words": frozenset()})


def refusal(text):
    with pytest.raises(ExpressionError) as error:
        compile_expression(text, SCOPE, Kind.TRUTH)
    return str(error.value)


def test_a_message_has_the_place_what_leads_up_to_it_and_what_to_do():
    assert refusal("amount > 150 and") == (
        "at character 17, after \"amount > 150 and\": a condition is missing after 'and'; add one, "
        "or remove 'and'"
    )


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        ("amount = 1", 8, "write '=='"),
        ("amount => 1", 8, "write '>='"),
        ("amount <> 1", 8, "write '!='"),
        ("p && p", 3, "write 'and'"),
        ("p || p", 3, "write 'or'"),
        ("p & p", 3, "write 'and'"),
        ("p AND p", 3, "write 'and' in lower case"),
        ("NOT p", 1, "write 'not' in lower case"),
        ("!p", 1, "write 'not'"),
        ("and p", 1, "something is missing before 'and'"),
        ("amount >", 9, "a value is missing after '>'"),
        ("amount > 1 and < 5", 16, "name the value again"),
        ("memo == 'US", 9, "this quote is never closed"),
        ("p and (amount > 1", 7, "this '(' is never closed; add ')'"),
        ("memo in ['a', 'b')", 18, "write ']' in place of ')'"),
        ("amount > 1)", 11, "closes nothing"),
        ("memo == \u2018US\u2019", 9, "write straight quotes"),
        ("amount > 1,000", 10, "write 1000, without commas"),
        ("(amount > 1,250,050.5) and p", 11, "write 1250050.5, without commas"),
        ("amount > 1,5", 11, "write a decimal with a point"),
        ("amount > $100", 10, "write the amount without '$'"),
        ("amount > 10k", 12, "write the number in full"),
        ("amount > 5%", 11, "write a share as a fraction: 0.05"),
        ("amount > 2.5% and p", 13, "0.025"),
        ("memo LIKE '%a%'", 6, "use contains("),
        ("memo not like 'a'", 10, "use contains("),
        ("memo contains 'a'", 6, "write contains("),
        ("memo.lower() == 'a'", 5, "write lower(memo)"),
        ("memo.startswith('a')", 5, "write starts_with(memo, 'text')"),
        ("amount between 1 and 5", 8, "write a range like"),
        ("memo IS NULL", 6, "write 'is missing'"),
        ("amount 150", 8, "an operator is missing"),
        ("amount > 1 p", 12, "an operator is missing"),
        ("memo in {'a'}", 9, "square brackets"),
        ("p, p", 2, "join conditions with 'and'"),
        ("p if p", 3, "needs an 'else'"),
        ("in_network(memo, 192.0.2.0/24)", 23, "put an address or a version in quotes"),
        ("amount > 1\n  and\n  memo = 'a'", 25, "write '=='"),
    ],
)
def test_a_common_slip_is_named_at_its_place(text, place, advice):
    message = refusal(text)
    assert message.split()[2].rstrip(",:") == str(place)
    assert advice in message


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("memo == 'a' or 'b'", "write x in ['US', 'CA']"),
        ("memo == ['a', 'b']", "write 'in'"),
        ("'a' in memo", "write contains(memo, 'text')"),
        ("memo == US", "if it is a text, put it in quotes"),
        ("p == TRUE", "write 'true'"),
        ("memo is NULL", "only goes with 'missing'"),
        ("contains(memo, words)", "it is a list, which only goes after 'in'"),
        ("round(amount, places=2) > 1", "without names"),
    ],
)
def test_a_slip_that_can_be_read_is_explained_too(text, advice):
    assert advice in refusal(text)


@pytest.mark.parametrize(
    "number", ["4111111111111111", "'4111 1111 1111 1111'", "4111 1111 1111 1111"]
)
def test_a_message_shows_no_part_of_a_card_number(number):
    assert "1111" not in refusal(f"memo == {number} and amount = 1")


def test_no_slip_is_found_in_a_sound_expression_and_no_damage_crashes_the_compiler():
    random = Random(0)
    for _ in range(400):
        text = Terms(random).truth(2).text
        assert first_slip(text) is None
        cut = random.randrange(len(text))
        damaged = text[:cut] + random.choice("'\"\\()[],.%_=1 \0\ud800é") + text[cut + 1 :]
        with suppress(ExpressionError):
            compile_expression(damaged, SCOPE)
