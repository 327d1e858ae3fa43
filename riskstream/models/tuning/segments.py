"""Segments that get thresholds of their own, and what they may be made by."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Column, Mask, Numbers, is_missing
from riskstream.core.decision_tables.table import THRESHOLDS
from riskstream.core.errors import InputError, suggest
from riskstream.core.expressions.expression import Kind
from riskstream.core.privacy import has_long_number
from riskstream.core.project.lineage import dependents
from riskstream.core.project.model import Flow
from riskstream.core.project.sections.protected import is_protected_name
from riskstream.core.readers.fields.values import MAX_TEXT_LENGTH, read_text
from riskstream.models.tuning.numbers import plain, significant

MOST_SEGMENTS = 30
_FEW_NUMBERS, _MOST_DIGITS = 8, 10


class Segment(NamedTuple):
    """The events with one value of a variable, or with a number in one band."""

    name: str
    cell: str | list[str]
    """As a decision table has it. A list holds literal values."""
    members: Mask


def protected_in(flow: Flow) -> set[str]:
    """The protected attributes and all that is computed from them, in a payments flow too."""
    paths = {name: [origin.path for origin in own.origins] for name, own in flow.fields.items()}
    named = (name for name in flow.variables if is_protected_name([name, *paths.get(name, ())]))
    return dependents({*flow.protected, *named}, flow.features)


def segmenting_variables(flow: Flow) -> list[str]:
    """The fields and features that thresholds may differ by."""
    protected = protected_in(flow)
    return [name for name in flow.variables if not _objection(flow, name, protected)]


def check_segmenting(flow: Flow, name: str) -> None:
    if name not in flow.variables:
        hint = suggest(name[:100], segmenting_variables(flow))
        raise InputError(f"{flow.name} has no field or feature '{name[:100]}'{hint}")
    if objection := _objection(flow, name, protected_in(flow)):
        raise InputError(f"thresholds cannot differ by {name}, as {objection}; choose another")


def _objection(flow: Flow, name: str, protected: set[str]) -> str | None:
    kind = flow.variables[name].kind
    if name in protected:
        return "it is a protected attribute, or is computed from one"
    if kind.is_hashed:
        return f"it is {kind.value}, which is kept only as a hash"
    if name in THRESHOLDS:
        return "a decision table would take its name for a threshold's"
    return "it is a time" if kind is Kind.TIME else None


def segments_of(kind: Kind, column: Column, earlier: Mask) -> list[Segment]:
    """The segments that the earlier events have. Of many values, only the most common."""
    missing = is_missing(column)
    seen = column[earlier & ~missing]
    if kind is Kind.NUMBER:
        segments = _bands(column, seen)
    elif kind is Kind.TRUTH:
        segments = [Segment("true", "true", column == 1), Segment("false", "false", column == 0)]
    else:
        values = (value for value, _ in Counter(seen.tolist()).most_common(MOST_SEGMENTS))
        segments = [Segment(v, [v], column == v) for v in values if _can_be_written(v)]
    segments.append(Segment("(missing)", "missing", missing))
    return [segment for segment in segments if segment.members[earlier].any()]


def _can_be_written(value: str) -> bool:
    """Whether a table would read it back as it is, and it cannot be a card number."""
    is_readable = len(value) <= MAX_TEXT_LENGTH and read_text(value) == value
    return is_readable and not has_long_number([value])


def _bands(column: Numbers, seen: Numbers) -> list[Segment]:
    """A band from each value if there are few, and else from about each quartile."""
    bounds = np.unique(seen)
    if len(bounds) > _FEW_NUMBERS:
        bounds = significant(np.quantile(seen, [0.25, 0.5, 0.75]), 2)
    else:
        bounds = significant(bounds, _MOST_DIGITS)
    bands = []
    for low, high in pairwise([-np.inf, *bounds[bounds > seen.min(initial=np.inf)], np.inf]):
        sides = [(">=", low), ("<", high)]
        text = " and ".join(f"{sign} {plain(at)}" for sign, at in sides if np.isfinite(at))
        if text:
            bands.append(Segment(text, text, (column >= low) & (column < high)))
    return bands
