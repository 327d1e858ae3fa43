"""Hashes the card numbers in rules and lists, without changing what they match."""

import re
from contextlib import suppress
from dataclasses import replace

from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import DETAILS, ExpressionError
from riskstream.core.privacy import has_long_number, hash_card_numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.fields import calling_code_of

_LITERAL = re.compile(r"""(['"])(.*?)\1|(?<![\w.])\d+(?![\w.])""")


def hash_cards_in_expression(project: Project, flow: Flow, text: str) -> str:
    """The expression with each card number replaced by its hash.

    A long number that is compared with a card is hashed even if no known issuer has it.
    """
    text = _with_details_hashed(project, flow, text)
    cards = _read_as_cards(project, flow, text)

    def hide(found: re.Match[str]) -> str:
        quote = found[1] or "'"
        value = found[2] if found[1] else found[0]
        hidden = hash_cards_in_member(project, value, is_card=value in cards)
        return found[0] if hidden == value else quote + hidden + quote

    return hash_card_numbers(_LITERAL.sub(hide, text), project.hash_card)


def _with_details_hashed(project: Project, flow: Flow, text: str) -> str:
    """The compiler's own text, if the expression uses a hashed personal detail."""
    kinds = flow.rule_kinds
    scope = project.scope(kinds, calling_code_of(flow.fields))
    with suppress(ExpressionError):
        expression = compile_expression(text, scope)
        if any(kinds[name] in DETAILS.values() for name in expression.names):
            return expression.text
    return text


def hash_cards_in_member(project: Project, member: str, is_card: bool) -> str:
    """A list's member with card numbers hashed. `is_card` says that the list holds cards."""
    if is_card and has_long_number([member]):
        return project.hash_card(member)
    return hash_card_numbers(member, project.hash_card)


def _read_as_cards(project: Project, flow: Flow, text: str) -> set[str]:
    """The literals that the compiler takes for cards in an expression."""
    lists = dict.fromkeys(project.lists, frozenset[str]())
    found: set[str] = set()

    def note(card: str) -> str:
        found.add(card)
        return card

    with suppress(ExpressionError):
        compile_expression(
            text, replace(project.scope(flow.rule_kinds), lists=lists, hash_card=note)
        )
    return found
