"""The conditions in a decision table's cells, such as `web, app` or `>= 500 and < 1000`."""

import math
import re
from collections.abc import Sequence

from msgspec import Struct

from riskstream.core.expressions.expression import Kind
from riskstream.core.readers.fields.values import (
    UnreadableError,
    read_number,
    read_text,
    read_truth,
)

Range = tuple[float | None, float | None]
"""From the first number up to, but not including, the second. None is no bound."""
_ANY = ("", "-", "*", "any")
_BOUND = re.compile(r"(<=|>=|<|>|==?)?\s*(.+)")
_INTERVAL = re.compile(r"([\[(])\s*(.+?)\s*\.\.\s*(.+?)\s*([\])])")
_BARE_RANGE = re.compile(r"(-?[0-9][0-9.,]*?%?)\s*(?:\.\.|[-\u2013]|to)\s*([0-9][0-9.,]*%?)")
_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "\u2212": "-"})


class Cell(Struct, frozen=True, omit_defaults=True):
    """The values of one input that a row applies to. Stored policies hold it."""

    text: str
    """As it was written."""
    ranges: tuple[Range, ...] = ()
    values: tuple[str, ...] = ()
    is_negated: bool = False
    """Whether it takes all texts but `values`."""
    takes_missing: bool = False


def read_cell(written: str | Sequence[str], kind: Kind, mark: str | None) -> Cell:
    """A cell's condition. The texts in a list are taken as they are. Raises a ValueError."""
    text = written.strip() if isinstance(written, str) else ", ".join(written)
    try:
        if not isinstance(written, str):
            if not written:
                raise ValueError("an empty list takes no value; for every value, write any")
            return _of_texts(text, written) if kind is Kind.TEXT else _of(text, written, kind, mark)
        if text.lower() in _ANY:
            return Cell("any", ((None, None),), (), True, True)
        if text.lower() == "not missing":
            return Cell(text, ((None, None),), (), True)
        if kind is not Kind.TEXT:
            return _of(text, re.split(r"(?i)\s+or\s+", text), kind, mark)
        is_negated = text.lower().startswith("not ")
        items = [item.strip() for item in text[4 * is_negated :].split(",")]
        values = [item for item in items if item.lower() != "missing"]
        if odd := next((own for own in values if re.search(r"^[<>=!*]|\*$| or ", own)), None):
            raise ValueError(
                f"'{odd}' would be compared as it stands; list values with commas, and write "
                "'not' before them for all others"
            )
        return _of_texts(text, values, is_negated, len(values) < len(items) and not is_negated)
    except UnreadableError as error:
        raise ValueError(str(error)) from None


def read_amount(text: str, mark: str | None) -> float:
    """A number, or a percentage as a fraction. Raises a ValueError."""
    text = text.strip()
    try:
        number = read_number(text.removesuffix("%"), mark, is_exact=True)
    except UnreadableError as error:
        advice = "; for decimal commas, give the table 'decimal: comma'" * (
            "," in text and not mark
        )
        raise ValueError(f"{str(error).partition(';')[0]}{advice}") from None
    if math.isnan(number):
        raise ValueError(f"'{text}' is not a number")
    return round(number / 100, 12) if text.endswith("%") else number


def _of_texts(
    text: str, items: Sequence[str], is_negated: bool = False, takes_missing: bool = False
) -> Cell:
    values = list(map(read_text, items))
    if None in values:
        raise ValueError(f"'{items[values.index(None)]}' is read as no value; write missing")
    return Cell(text, (), tuple(sorted(map(str, values))), is_negated, takes_missing)


def _of(text: str, options: Sequence[str], kind: Kind, mark: str | None) -> Cell:
    """The cell of a number or a truth value that meets any of the options."""
    ranges = [_range(own, kind, mark) for own in options if own.strip().lower() != "missing"]
    return Cell(text, tuple(ranges), takes_missing=len(ranges) < len(options))


def _range(text: str, kind: Kind, mark: str | None) -> Range:
    text = text.strip().translate(_SIGNS)
    if kind is Kind.TRUTH:
        if math.isnan(truth := read_truth(text)):
            raise ValueError(f"'{text}' is not true or false")
        return truth, _next(truth)
    if bare := _BARE_RANGE.fullmatch(text):
        raise ValueError(
            f"'{text}' does not say whether it takes its ends; write >= {bare[1]} and < {bare[2]}"
        )
    if ends := _INTERVAL.fullmatch(text):
        text = (
            f"{'>=' if ends[1] == '[' else '>'} {ends[2]} and {'<=' if ends[4] == ']' else '<'} "
            f"{ends[3]}"
        )
    low, high = -math.inf, math.inf
    for part in re.split(r"(?i)\s+and\s+", text):
        if not (bound := _BOUND.fullmatch(part)):
            raise ValueError("a condition is empty; write it like >= 500 and < 1000")
        sign, number = bound[1] or "=", read_amount(bound[2], mark)
        if "<" not in sign:
            low = max(low, _next(number) if sign == ">" else number)
        if ">" not in sign:
            high = min(high, number if sign == "<" else _next(number))
    if low >= high:
        raise ValueError(f"no number is {text}")
    return low if low > -math.inf else None, high if high < math.inf else None


def _next(number: float) -> float:
    return math.nextafter(number, math.inf)
