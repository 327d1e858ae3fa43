"""What a suggested rule may be made of: the usable inputs, and the conditions on each."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Column, Integers, Mask, Numbers, is_missing
from riskstream.core.expressions.expression import Kind
from riskstream.core.privacy import has_long_number
from riskstream.core.project.lineage import dependents, geographic_inputs
from riskstream.models.screening.preparation import clocks_among, describe_leak, leaks_among
from riskstream.models.tuning.numbers import plain, significant
from riskstream.models.tuning.sample import TuningSample
from riskstream.models.tuning.segments import protected_in

_QUANTILES = np.concatenate([np.linspace(0, 1, 51), [0.001, 0.005, 0.01, 0.99, 0.995, 0.999]])
_MOST_VALUES, _LEAST_OF_A_VALUE, _LONGEST_VALUE = 50, 20, 60


class Condition(NamedTuple):
    """A test of one input: that its code is from `low` to below `high`, or for `!=` is not."""

    name: str
    text: str
    low: int
    high: int
    is_negated: bool = False


@dataclass(frozen=True)
class CodedInput:
    """An input's values as small codes, and every condition on it. Code 0 is a missing value."""

    codes: Integers
    conditions: list[Condition]

    @classmethod
    def of(cls, name: str, kind: Kind, column: Column, is_bad: Mask) -> "CodedInput":
        missing = is_missing(column)
        if kind is Kind.NUMBER:
            codes, conditions = _of_numbers(name, column, is_bad)
        elif kind is Kind.TRUTH:
            codes = 1 + (column == 1)
            conditions = [Condition(name, f"not {name}", 1, 2), Condition(name, name, 2, 3)]
        else:
            codes, conditions = _of_texts(name, column)
        conditions.append(Condition(name, f"{name} is missing", 0, 1))
        return cls(np.where(missing, 0, codes), conditions)

    def holds(self, condition: Condition) -> Mask:
        inside = (self.codes >= condition.low) & (self.codes < condition.high)
        return ~inside & (self.codes > 0) if condition.is_negated else inside

    def sums(self, rows: Integers, values: Numbers) -> Numbers:
        """For each condition, the sum of the values of those rows that meet it."""
        _, _, lows, highs, negated = zip(*self.conditions, strict=True)
        below = np.cumsum(np.bincount(self.codes[rows] + 1, values, max(highs) + 1))
        inside = below[list(highs)] - below[list(lows)]
        return np.where(negated, below[-1] - below[1] - inside, inside)


def _of_numbers(name: str, column: Numbers, is_bad: Mask) -> tuple[Integers, list[Condition]]:
    """Bounds of two significant digits, at quantiles of all values and of the bad events'."""
    groups = (own[np.isfinite(own)] for own in (column, column[is_bad]))
    found = [np.quantile(own, _QUANTILES, method="lower") for own in groups if len(own)]
    bounds = significant(np.concatenate([[], *found]), 2)
    bounds = bounds[bounds > np.nanmin(column, initial=np.inf)]  # Others only test for a value.
    conditions = []
    for code, bound in enumerate(bounds.tolist(), 2):
        conditions.append(Condition(name, f"{name} >= {plain(bound)}", code, len(bounds) + 2))
        conditions.append(Condition(name, f"{name} < {plain(bound)}", 1, code))
    return 1 + np.searchsorted(bounds, column, "right"), conditions


def _of_texts(name: str, column: Column) -> tuple[Integers, list[Condition]]:
    """Only common values, so that no rule names a person or a single event. Others have code 1."""
    counts = Counter(filter(None, column.tolist())).most_common(_MOST_VALUES)
    common = (value for value, count in counts if count >= _LEAST_OF_A_VALUE)
    values = [v for v in common if len(v) <= _LONGEST_VALUE and not has_long_number([v])]
    code_of = {value: code for code, value in enumerate(values, 2)}
    conditions = []
    for value, code in code_of.items():
        conditions.append(Condition(name, f"{name} == {value!r}", code, code + 1))
        conditions.append(Condition(name, f"{name} != {value!r}", code, code + 1, True))
    return np.array([code_of.get(value, 1) for value in column.tolist()]), conditions


class UsableInputs(NamedTuple):
    """The model inputs that rules may read, why each other one is left out, and any doubts."""

    names: list[str]
    left_out: dict[str, str]
    warnings: list[str]


def usable_inputs(sample: TuningSample, labelled: Integers, is_bad: Mask) -> UsableInputs:
    """Screens the inputs on these rows. Ids, cards and times are no model inputs to begin with."""
    flow = sample.flow
    found = dict.fromkeys(protected_in(flow), "it is a protected attribute")
    found |= dict.fromkeys(geographic_inputs(flow), "it says where an applicant lives")
    clocks = clocks_among(flow, sample.data.history.events.columns, sample.has_time)
    found |= {name: f"it is {what}" for name, what in clocks.items()}
    columns = {name: sample.columns[name][labelled] for name in flow.model_inputs}
    warnings = []
    for leak in leaks_among(flow, {n: c for n, c in columns.items() if n not in clocks}, is_bad):
        if flow.model_settings.allow_leak.issuperset(leak.suspects):
            continue
        if leak.may_be_rule and flow.kind == "payments":  # As in training: fraud can be so plain.
            warnings.append(f"{describe_leak(flow, leak)}. If it is one, trust no rule on it")
        else:
            found |= dict.fromkeys(leak.suspects, describe_leak(flow, leak))
    for name, why in list(found.items()):
        for dependent in dependents([name], flow.features) - found.keys():
            found[dependent] = f"it is computed from {name}, and {why}"
    names = [name for name in flow.model_inputs if name not in found]
    return UsableInputs(names, {n: found[n] for n in flow.model_inputs if n in found}, warnings)
