"""The parts of a card number or an email address that may be kept when the whole is hashed."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from riskstream.core.lists.types import email_domain
from riskstream.core.readers.fields.values import UnreadableError, read_identity

_CARD = re.compile(r"[0-9]{12,19}|[0-9]{0,8}[*xX•]{4,15}[0-9]{0,4}")
"""A whole number, or one that its sender has masked."""
_LEAST_FOR_EIGHT = 16
"""Of a shorter number, the card schemes let only the first six digits be kept."""


def _card(text: str) -> str:
    if not text.isdigit() or not text.isascii():
        text = re.sub(r"[\s.\-\u2010-\u2015]", "", unicodedata.normalize("NFKC", text))
    return text if _CARD.fullmatch(text) else ""


def _digits(text: str, count: int) -> str | None:
    return text if len(text) == count and text.isdigit() else None


def _first_eight(text: str) -> str | None:
    card = _card(text)
    return _digits(card[:8], 8) if len(card) >= _LEAST_FOR_EIGHT else None


PARTS: dict[str, Callable[[str], str | None]] = {
    "first_6": lambda text: _digits(_card(text)[:6], 6),
    "first_8": _first_eight,
    "last_4": lambda text: _digits(_card(text)[-4:], 4),
    "domain": email_domain,
}
"""By the name that a field's `part` gives. A value that has no such part gives None."""


def part_of(part: str, value: Any) -> str | None:
    """A part of a value as a producer sent it."""
    with suppress(UnreadableError):  # The field that reads the whole value reports that.
        return PARTS[part](text) if value is not None and (text := read_identity(value)) else None
    return None


def group_of(kind: str, value: Any) -> str | None:
    """What a list's patterns are matched with: a card's first digits, or an address's domain."""
    if kind == "card":
        text = _card(str(value).removesuffix(".0"))[:8]
        return re.split(r"\D", text)[0] or None
    return part_of("domain", value) if kind == "email" else None
