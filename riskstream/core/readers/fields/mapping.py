"""Maps producers' documents, flat or nested, to a flow's fields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from typing import Any

import numpy as np

from riskstream.core.columns import Column, Columns, Mask, Numbers, is_missing, texts
from riskstream.core.expressions.list_tests import GROUP
from riskstream.core.privacy import has_long_number, hash_own_card
from riskstream.core.project.model import Field, FieldOrigin, Flow, Project
from riskstream.core.project.sections.origins import looks_of
from riskstream.core.readers.fields.arrays import ArrayItems
from riskstream.core.readers.fields.moments import DateAndClock
from riskstream.core.readers.fields.parts import group_of, part_of
from riskstream.core.readers.fields.typed_columns import read_column
from riskstream.core.readers.fields.values import UnreadableError, read_text
from riskstream.core.records import Fault
from riskstream.core.times import DAY, format_time, now_us, to_us

Document = dict[str, Any]
MAX_AMOUNT = 1e12
MAX_AHEAD_US = DAY
"""How far past this machine's clock an event may be dated. It allows for any time zone slip."""

_AHEAD_IN_THIS_CENTURY_US = {"back": DAY, None: 3653 * DAY}
"""By `looks`, how far after its event a time with a two-digit year may be."""
_BEHIND_IN_THIS_CENTURY_US = 30 * 365 * DAY

# ISO 4217's exceptions to two decimal places.
_DECIMAL_PLACES = {
    **dict.fromkeys(("BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW", "PYG"), 0),
    **dict.fromkeys(("RWF", "UGX", "UYI", "VND", "VUV", "XAF", "XOF", "XPF"), 0),
    **dict.fromkeys(("BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"), 3),
    **dict.fromkeys(("CLF", "UYW"), 4),
    # The same currencies by number, as card networks send them.
    **dict.fromkeys(("108", "152", "262", "324", "352", "392", "174", "410", "600"), 0),
    **dict.fromkeys(("646", "800", "940", "704", "548", "950", "952", "953"), 0),
    **dict.fromkeys(("48", "048", "368", "400", "414", "434", "512", "788"), 3),
    **dict.fromkeys(("990", "927"), 4),
}


@dataclass
class MappedFields:
    """The result of mapping some documents: a column for each field, and the rows' faults."""

    columns: dict[str, Column]
    faults: dict[int, Fault]
    """The first fault of each row that has one."""

    def reject(self, rows: Mask, code: str, field: Field, problem: str) -> None:
        """Gives these rows a fault about the field, unless they already have one."""
        for row in rows.nonzero()[0].tolist():
            path = " or ".join(origin.path for origin in field.origins)
            self.faults.setdefault(row, Fault(code, field.origins[0].path, f"{path}: {problem}"))


def values_at(documents: Sequence[Document], path: str) -> list[Any]:
    """Each document's value at a dotted path. A key that has the dots in its name comes first."""
    values = [document.get(path) for document in documents]
    if "." not in path or None not in values:
        return values
    nested: Sequence[Any] = documents
    for key in path.split("."):
        place = int(key) if key.isascii() and key.isdigit() else None
        nested = [n.get(key) if type(n) is dict else _item(n, place) for n in nested]
    return [deep if flat is None else flat for flat, deep in zip(values, nested, strict=True)]


def _item(node: Any, place: int | None) -> Any:
    return node[place] if place is not None and type(node) is list and place < len(node) else None


def accepted(documents: Sequence[Document], flow: Flow) -> Mask:
    """Which documents pass the flow's `accept` filter.

    One that lacks the field is accepted, since history files rarely have a message type. A stream
    that shares its topic leaves such a one to the flow.
    """
    if_absent = not (flow.stream and flow.stream.shares_topic)
    keep = np.ones(len(documents), bool)
    for path, allowed in flow.accept.items():
        values = values_at(documents, path)
        keep &= np.array([_is_allowed(value, allowed, if_absent) for value in values], bool)
    return keep


def _is_allowed(value: Any, allowed: frozenset[str], if_absent: bool) -> bool:
    try:
        return if_absent if value is None or (text := read_text(value)) is None else text in allowed
    except UnreadableError:
        return False


def map_fields(
    documents: Sequence[Document], fields: Iterable[Field], project: Project
) -> MappedFields:
    """Reads the fields from each document. A value that cannot be read becomes missing."""
    mapped = MappedFields({}, {})
    # The currency says what a minor unit is, and the time which century a short year is in.
    fields = sorted(fields, key=lambda field: field.name not in ("id", "time", "currency"))
    card_paths = [o.path for field in fields if field.type == "card" for o in field.origins]
    for field in fields:
        column = _read_field(documents, field, project, mapped)
        if field.type in ("category", "entity") and card_paths:
            column = _without_own_cards(column, documents, card_paths, project)
        if field.name == "currency":
            column = texts([code and code.upper() for code in column.tolist()])
        if field.required:
            mapped.reject(is_missing(column), "missing_field", field, "it is missing or null")
        if field.name == "amount":
            beyond = np.abs(column) > MAX_AMOUNT
            mapped.reject(beyond, "out_of_range", field, f"the amount is beyond ±{MAX_AMOUNT:g}")
            column[beyond] = np.nan
        if field.type == "time":
            _check_times(column, field, mapped)
        mapped.columns[field.name] = column
        if field.keeps_group:
            mapped.columns[GROUP + field.name] = _groups(documents, field)
    return mapped


def _groups(documents: Sequence[Document], field: Field) -> Column:
    """What a list's patterns need of each card or address, taken before it is hashed."""
    values = [None] * len(documents)
    for origin in field.origins:
        values = [a or b for a, b in zip(values, values_at(documents, origin.path), strict=True)]
    kind = field.kind.name.lower()
    return texts([group_of(kind, value) for value in values])


def _read_field(
    documents: Sequence[Document], field: Field, project: Project, mapped: MappedFields
) -> Column:
    """One field's column. Each origin fills the rows that those before it left empty."""
    context: Columns = {n: mapped.columns[n] for n in ("time", "currency") if n in mapped.columns}
    if len(field.origins) == 1 and not field.origins[0].minor_units and not field.aggregate:
        part, faults = _read_origin(documents, field, field.origins[0], project, context)
        mapped.faults = faults | mapped.faults
        return part
    column: Column = np.full(len(documents), None if field.kind.is_text else np.nan)
    rows = np.arange(len(documents))
    for origin in (*field.origins, field.given_origin) if field.aggregate else field.origins:
        wanted = documents if len(rows) == len(documents) else [documents[n] for n in rows.tolist()]
        own = {name: values[rows] for name, values in context.items()}
        if origin.aggregate:
            items = ArrayItems(wanted, origin)
            part = items.aggregate(field, own, project.zone, partial(_read_items, project))
            faults, absent = items.faults, ~items.has_array
        else:
            part, faults = _read_origin(wanted, field, origin, project, own)
            part = _in_major_units(part, origin, project, own)
            absent = is_missing(part)
        column[rows] = part
        for place, fault in faults.items():
            mapped.faults.setdefault(int(rows[place]), fault)
            absent[place] = False
        rows = rows[absent]
        if not len(rows):
            break
    return column


def _read_items(
    project: Project, items: Sequence[Document], field: Field, context: Columns
) -> tuple[Column, dict[int, Fault]]:
    """A field of an array's items. `context` has the time and the currency of each one's event."""
    mapped = MappedFields(dict(context), {})
    column = _read_field(items, field, project, mapped)
    if field.type == "time":
        _check_times(column, field, mapped)
    return column, mapped.faults


def _in_major_units(
    column: Column, origin: FieldOrigin, project: Project, context: Columns
) -> Column:
    if origin.minor_units != "currency":
        return column / 10.0**origin.minor_units if origin.minor_units else column
    codes = context.get("currency", np.full(len(column), project.currency))
    unusual = _DECIMAL_PLACES | dict(origin.decimal_places)
    places = [unusual.get(code or project.currency or "", 2) for code in codes]
    scaled: Column = column / 10.0 ** np.array(places)
    return scaled


def _read_origin(
    documents: Sequence[Document],
    field: Field,
    origin: FieldOrigin,
    project: Project,
    context: Columns,
) -> tuple[Column, dict[int, Fault]]:
    """The values at one origin. `context` has the events' times and currencies, if they are read.

    An amount with no `unit` may carry its event's currency sign.
    """
    values = values_at(documents, origin.path)
    if origin.part:
        return texts([part_of(origin.part, value) for value in values]), {}
    paired = values
    if origin.time_of_day:
        paired = list(map(DateAndClock, values, values_at(documents, origin.time_of_day)))
    column, faults = read_column(paired, field, origin, project)
    if "%y" in (origin.time_format or "") and field.name != "time":
        looks, zone = looks_of(field.name, origin), origin.zone or project.zone
        _settle_centuries(column, values, context.get("time"), looks, zone)
    if not faults or field.name != "amount" or origin.unit or origin.minor_units:
        return column, faults
    currencies = context.get("currency")
    by_code: dict[str, list[int]] = {}
    for row in faults:
        own = None if currencies is None else currencies[row]
        if code := own or project.currency:
            by_code.setdefault(code, []).append(row)
    for code, rows in by_code.items():
        signed = replace(origin, unit=code)
        column[rows], left = read_column([values[row] for row in rows], field, signed, project)
        for place, row in enumerate(rows):
            if place in left:
                faults[row] = left[place]
            else:
                del faults[row]
    return column, faults


def _settle_centuries(
    column: Numbers, values: list[Any], events_us: Numbers | None, looks: str | None, zone: tzinfo
) -> None:
    """Moves a time with a two-digit year by a century, if it is on the wrong side of its event."""
    ahead_us = column - (now_us() if events_us is None else events_us)
    if looks == "ahead":
        years, is_wrong = 100, ahead_us < -_BEHIND_IN_THIS_CENTURY_US
    else:
        years, is_wrong = -100, ahead_us > _AHEAD_IN_THIS_CENTURY_US[looks]
    for row in np.flatnonzero(is_wrong & (np.abs(column) < 130 * 365 * DAY)).tolist():
        moment = (
            datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=column[row])
        ).astimezone(zone)
        text = str(values[row])
        if str(moment.year) not in text or len(text) == 6:  # Or it was written in full.
            day = (
                28
                if (moment.month, moment.day, moment.year + years) == (2, 29, 1900)
                else moment.day
            )
            column[row] = to_us(moment.replace(year=moment.year + years, day=day), zone)


def _without_own_cards(
    column: Column, documents: Sequence[Document], card_paths: Sequence[str], project: Project
) -> Column:
    """Hashes the event's own card number wherever it occurs in a text column.

    Ids cannot be searched for cards in general, since one in ten passes Luhn's check by chance.
    """
    words = column.tolist()
    if not has_long_number(filter(None, words)):
        return column
    for path in card_paths:
        for row, card in enumerate(values_at(documents, path)):
            if card and words[row]:
                digits = str(card).removesuffix(".0")
                words[row] = hash_own_card(words[row], digits, project.hash_card)
    return texts(words)


def _check_times(column: Numbers, field: Field, mapped: MappedFields) -> None:
    if field.name == "time":
        earliest, latest = 0.0, float(now_us() + MAX_AHEAD_US)
        problem = "the time is before 1970, or more than a day in the future"
    else:
        earliest, latest = -70 * 365.0 * DAY, 130 * 365.0 * DAY
        problem = f"the time is outside {format_time(earliest)[:4]} to {format_time(latest)[:4]}"
        problem += "; if it is a number, set 'format' to its unit, such as epoch_ms"
    impossible = (column < earliest) | (column > latest)
    mapped.reject(impossible, "impossible_time", field, problem)
    column[impossible] = np.nan
