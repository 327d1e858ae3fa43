"""Reads one field's values as a column of its type, with a fault for each unreadable one."""

import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from riskstream.core.columns import Column, Numbers, texts
from riskstream.core.personal_details import hash_detail
from riskstream.core.privacy import (
    digits_of,
    has_long_number,
    hash_card_numbers,
    is_card_number,
)
from riskstream.core.project.model import Field, FieldOrigin, Project
from riskstream.core.readers.fields.moments import DateAndClock, read_time
from riskstream.core.readers.fields.values import (
    MAX_NUMBER,
    MAX_TEXT_LENGTH,
    MISSING_SPELLINGS,
    PLAIN_NUMBER,
    UNUSUAL_WORDS,
    UnreadableError,
    read_base64_decimal,
    read_identity,
    read_number,
    read_text,
    read_truth,
)
from riskstream.core.records import Fault

_WORTH_ARROW = 32
_LEAST_CARD = 1e13
"""Cards of 13 digits are no longer issued, and sums of money can be that long."""
_ZONE = re.compile(r":.*[Z+-]")
_UNUSUAL_TEXT = re.compile(r"[.=\s]")


def read_column(
    values: list[Any], field: Field, origin: FieldOrigin, project: Project
) -> tuple[Column, dict[int, Fault]]:
    """The values as a column, and a fault for each that is unreadable. Those become missing.

    Producers put card numbers in the wrong field. In text they are hashed, so that the value
    still names the same thing each time. An id is left alone: its sender must recognise it.
    """
    column, faults = _read_as_typed(values, field, origin, project)
    if field.type == "number":
        for row in (np.abs(column) >= _LEAST_CARD).nonzero()[0].tolist():
            if _is_card_as_number(values[row]):
                problem = f"{origin.path}: expected a number, got a card number"
                column[row] = np.nan
                faults[row] = Fault("card_number", origin.path, problem)
    elif field.type in ("category", "entity") and field.name != "id":
        words = column.tolist()
        if has_long_number(filter(None, words)):
            hashed = {
                word: word and hash_card_numbers(word, project.hash_card)[:MAX_TEXT_LENGTH]
                for word in set(words)
            }
            column = texts(list(map(hashed.__getitem__, words)))
    return column, faults


def _is_card_as_number(value: Any) -> bool:
    text = str(value).strip()
    if not PLAIN_NUMBER.fullmatch(text):
        return is_card_number(digits_of(text))
    number = abs(Decimal(text))
    return number == int(number) and is_card_number(str(int(number)))


def _read_as_typed(
    values: list[Any], field: Field, origin: FieldOrigin, project: Project
) -> tuple[Column, dict[int, Fault]]:
    """The values as the field's type, with their faults. Each distinct value is read only once."""
    types = set(map(type, values))
    column = _read_if_plain(values, types, field, origin, project)
    if column is not None:
        return column, {}
    read = _reader(field, origin, project)
    blank = None if field.kind.is_text else math.nan
    failures: dict[Any, Fault] = {}

    def attempt(key: Any, value: Any) -> Any:
        try:
            return blank if value is None else read(value)
        except UnreadableError as error:
            failures[key] = Fault(error.code, origin.path, f"{origin.path}: {error}")
            return blank

    # Equal values are read once, unless types are mixed: in a dict, 1, 1.0 and True are one key.
    if len(types - {str, type(None)}) <= 1 and not types & {dict, list, float, DateAndClock}:
        keys: list[Any] = values
        results = {value: attempt(value, value) for value in dict.fromkeys(values)}
        items = list(map(results.__getitem__, values))
    else:
        keys = list(range(len(values)))
        items = [attempt(row, value) for row, value in enumerate(values)]
    faults = {}
    if failures:
        faults = {row: failures[key] for row, key in enumerate(keys) if key in failures}
    return texts(items) if field.kind.is_text else np.array(items, np.float64), faults


def _read_if_plain(
    values: list[Any], types: set[type], field: Field, origin: FieldOrigin, project: Project
) -> Column | None:
    """A short cut for columns with nothing unusual in them. It gives what `_reader` would."""
    if types == {type(None)}:
        return np.full(len(values), None if field.kind.is_text else np.nan)
    if field.hashed:
        return None
    if field.kind.is_text and types in ({str}, {int}):
        words = values if types == {str} else list(map(str, values))
        distinct = set(words)
        joined = "".join(distinct)
        if (
            _UNUSUAL_TEXT.search(joined)
            or distinct & UNUSUAL_WORDS
            or not unicodedata.is_normalized("NFC", joined)
            or (field.type != "category" and distinct & MISSING_SPELLINGS)
            or max(map(len, distinct)) > MAX_TEXT_LENGTH
        ):
            return None
        if field.type == "card":
            tokens = dict(zip(distinct, map(project.hash_card, distinct), strict=True))
            words = list(map(tokens.__getitem__, words))
        return texts(words)
    if (origin.decimal_mark == "," or origin.base64_scale is not None) and str in types:
        return None
    is_many = len(values) > _WORTH_ARROW
    with suppress(OverflowError, pa.ArrowException):
        if field.type == "number" and (types == {str} or types <= {int, float, type(None)}):
            plain = pa.array(values).cast(pa.float64()) if types == {str} else values
            numbers: Numbers = np.array(plain, np.float64)
            if (np.abs(numbers) <= MAX_NUMBER).sum() + values.count(None) == len(values):
                return numbers
        if field.type == "time" and types == {str} and not origin.time_format and is_many:
            has_zone = (origin.zone or project.zone) is not UTC or _ZONE.search(values[0])
            moments = pa.array(values).cast(pa.timestamp("us", "UTC" if has_zone else None))
            times_us: Numbers = np.array(moments.cast(pa.int64()), np.float64)
            if times_us.min() >= 0:  # Arrow takes the year 0, which Python refuses.
                return times_us
    return None


def _read_detail(value: object, field: Field, project: Project) -> str | None:
    """A personal detail as its keyed hash.

    An address in parts is refused: no list, rule or erasure could name it as the same text.
    """
    text = read_identity(value)
    return hash_detail(field.kind.name.lower(), text, field.calling_code, project.hash_card)


def _reader(field: Field, origin: FieldOrigin, project: Project) -> Callable[[Any], Any]:
    """The function that reads one value of this field."""
    match field.type:
        case "number" if (scale := origin.base64_scale) is not None:
            return lambda value: read_base64_decimal(value, scale)
        case "number":
            is_exact = field.name == "amount"
            return lambda value: read_number(value, origin.decimal_mark, origin.unit, is_exact)
        case "boolean":
            return read_truth
        case "time":
            zone, may_count = origin.zone or project.zone, field.name == "time"
            return lambda value: read_time(value, origin.time_format, zone, may_count)
        case "card":
            return lambda value: (text := read_identity(value)) and project.hash_card(text)
        case "entity" if field.hashed:
            return lambda value: _read_detail(value, field, project)
        case "entity":
            return read_identity
        case _:
            return read_text
