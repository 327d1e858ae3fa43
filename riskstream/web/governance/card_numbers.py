"""Hashes the card numbers in rules and lists, without changing what they match."""

import re
from contextlib import suppress
from dataclasses import replace

from riskstream.core.errors import InputError
from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import DETAILS, ExpressionError
from riskstream.core.privacy import (
    HIDDEN,
    KEYED_HASH,
    digits_of,
    has_long_number,
    hash_card_numbers,
    mask_long_numbers,
)
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.fields import calling_code_of

_LONGEST_CARD = 19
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


def without_long_numbers(project: Project, text: str) -> str:
    """Text that is shown again: its cards are hashed, and other long numbers masked."""
    text = hash_card_numbers(text, project.hash_card)
    parts, at = [], 0
    for found in KEYED_HASH.finditer(text):
        parts += [mask_long_numbers(text[at : found.start()]), found[0]]
        at = found.end()
    return "".join([*parts, mask_long_numbers(text[at:])])


def check_one_card(project: Project, line: str, is_card: bool) -> None:
    """Refuses a line that would become an entry which no card matches.

    `is_card` says that its list is known to hold cards.
    """
    if HIDDEN in line:
        raise InputError(f"type the number that is shown as {HIDDEN} again, on a line of its own")
    hashed = hash_card_numbers(line, project.hash_card)
    cards = [own[0] for own in KEYED_HASH.finditer(hashed) if own[0].startswith("card_")]
    has_gaps = re.search(r"[\s,;|]" if any(map(str.isalpha, line)) else r"\D", line)
    is_many = has_long_number([line]) and len(digits_of(line)) > _LONGEST_CARD
    if len(cards) > 1 or (is_card and has_gaps and is_many):
        raise InputError("a line holds more than one card number; put each on its own line")
    if is_card and has_gaps and cards and hashed != cards[0]:
        raise InputError("a line holds a card number and something else; give only the number")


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
