"""What a payment's features become when its amount or its time is changed.

Only the payment's own features are at hand, not the events behind them. So a window is taken to
hold the same other events as before, unless a `since_last` shows that they have all left it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riskstream.core.columns import Column, Columns, Mask, Numbers
from riskstream.core.project.lineage import dependents
from riskstream.core.project.model import DerivedFeature, Flow
from riskstream.core.project.windows import Window
from riskstream.core.times import SECOND

_RECOMPUTED = ("count", "sum", "mean", "std", "min", "max")
"""The aggregates that can be worked out again for another amount."""
_AGES_OF_ONE_EVENT = ("since_last", "since_last_bad", "since_last_good")
_AGES = (*_AGES_OF_ONE_EVENT, "since_first", "bad_run_age")


def features_after(flow: Flow, columns: Columns, amounts: Numbers, delays_us: Numbers) -> Columns:
    """The columns as they would be with these amounts, and after these delays.

    A feature keeps its value if the columns lack something that it is worked out from.
    """
    after: dict[str, Column] = {**columns, "amount": amounts}
    if "time" in columns:
        after["time"] = columns["time"] + delays_us
    reached = dependents(["amount", "time"], flow.features)
    for name, feature in flow.features.items():
        if isinstance(feature, Window) and name in columns:
            with np.errstate(all="ignore"):
                value = _WindowUpdate(flow, feature, columns, after, delays_us / SECOND).value()
            if value is not None:
                after[name] = value
                reached |= dependents([name], flow.features)
        elif (
            isinstance(feature, DerivedFeature)
            and name in reached
            and feature.expression.names <= after.keys()
        ):
            after[name] = feature.expression.evaluate(after, len(amounts))
    return after


def stale_features(flow: Flow) -> Iterator[str]:
    """The features that a new amount should move and does not, each with its cause."""
    moved = dependents(["amount"], flow.features)
    for name, feature in flow.features.items():
        if name not in moved or isinstance(feature, DerivedFeature):
            continue
        if not dependents([name], flow.features) & set(flow.model_inputs):
            continue
        if not isinstance(feature, Window) or moved & set(feature.series.key):
            yield f"'{name}', which is looked up by the amount"
        elif not _holds_itself(feature) or feature.aggregate in (*_AGES, "previous"):
            continue
        elif feature.aggregate not in _RECOMPUTED:
            yield f"'{name}', which compares with single earlier events"
        elif feature.aggregate in ("mean", "std"):
            has = {w.aggregate for w in _siblings(flow, feature)}
            if "count" not in has and not {"sum", "mean"} <= has:
                yield f"'{name}', which needs a count of the same window"
            elif not has & {"sum", "mean"}:
                yield f"'{name}', which needs a mean of the same window"


def _holds_itself(window: Window) -> bool:
    """Whether a payment is in its own window."""
    is_apart = window.series.is_joined or window.series.only
    return not window.delay_us and not window.uses_labels and not is_apart


def _siblings(flow: Flow, window: Window) -> Iterator[Window]:
    """The windows over the very same events."""
    for other in flow.windows[window.series]:
        if _holds_itself(other) and other.window_us == window.window_us:
            yield other


@dataclass
class _WindowUpdate:
    """Works out one window feature of the changed payments, from the features logged with them."""

    flow: Flow
    window: Window
    before: Columns
    after: Columns
    delays_s: Numbers

    def value(self) -> Numbers | None:
        """The feature's new values, or None if it stays as it is."""
        window = self.window
        if window.aggregate in _AGES:
            return self._age()
        if window.aggregate not in _RECOMPUTED or not _holds_itself(window):
            return None
        old, new = self._own(self.before), self._own(self.after)
        if old is None or new is None:
            return None
        logged = self.before[window.name]
        is_alone = self._is_alone()
        value = self._measure(old, new, is_alone)
        is_same = ((old == new) | (np.isnan(old) & np.isnan(new))) & ~is_alone
        for entity in window.series.by:
            if entity in self.before:
                is_same |= self.before[entity] == None  # noqa: E711
        return np.where(is_same, logged, value)

    def _age(self) -> Numbers:
        window = self.window
        logged = self.before[window.name]
        reach_s = window.reach_us / SECOND
        age = logged + self.delays_s
        if window.aggregate in _AGES_OF_ONE_EVENT:
            return np.where(age < reach_s, age, np.nan)
        if window.aggregate == "since_first" and _holds_itself(window):
            age = np.where((logged == 0) | self._is_alone(), logged * 0, age)  # It is the first.
        return np.asarray(np.minimum(age, reach_s))

    def _own(self, columns: Columns) -> Numbers | None:
        """What the payment adds to the window. NaN where it is left out."""
        series = self.window.series
        size = len(self.delays_s)
        if series.of and (series.of not in columns or columns[series.of].dtype == object):
            return None
        value = columns[series.of] if series.of else np.ones(size)
        if not series.where:
            return value
        if not series.where.names <= columns.keys():
            return None
        return np.where(series.where.evaluate(columns, size) == 1, value, np.nan)

    def _is_alone(self) -> Mask:
        """Where the delay has taken the latest other event out of the window."""
        for other in self.flow.windows[self.window.series]:
            if other.aggregate == "since_last" and not other.delay_us and other.name in self.before:
                age = self.before[other.name] + self.delays_s
                return np.asarray((age >= self.window.window_us / SECOND) & (self.delays_s > 0))
        return np.zeros(len(self.delays_s), bool)

    def _measure(self, old: Numbers, new: Numbers, is_alone: Mask) -> Numbers:
        """Takes the old value out of the window's moments, and puts the new one in."""
        name = self.window.aggregate
        logged = self.before[self.window.name]
        known = {
            w.aggregate: self.before[w.name]
            for w in _siblings(self.flow, self.window)
            if w.name in self.before
        }
        unknown = np.full(len(old), np.nan)
        count = known.get("count", np.round(known.get("sum", unknown) / known.get("mean", unknown)))
        total = known.get("sum", np.where(count == 0, 0, known.get("mean", unknown) * count))
        spread = np.where(count < 2, 0, known.get("std", unknown) ** 2 * (count - 1))
        squares = spread + total**2 / np.maximum(count, 1)
        others = np.where(is_alone, 0, count - ~np.isnan(old))
        their_total = np.where(others == 0, 0, total - np.nan_to_num(old))
        their_squares = np.where(others == 0, 0, squares - np.nan_to_num(old) ** 2)
        count, total = others + ~np.isnan(new), their_total + np.nan_to_num(new)
        match name:
            case "count":
                return np.asarray(count, np.float64)
            case "sum":
                return np.asarray(total)
            case "mean":
                return np.where(np.isnan(total + count), logged, total / count)
            case "std":
                spread = np.maximum(their_squares + np.nan_to_num(new) ** 2 - total**2 / count, 0)
                value = np.where(np.isnan(spread), logged, np.sqrt(spread / (count - 1)))
                return np.where(count < 2, np.nan, value)
        # The runner-up to the payment itself is not logged. The others' mean is a bound on it.
        runner_up = np.where(np.isnan(their_total + others), logged, their_total / others)
        theirs = np.where(others == 0, np.nan, np.where(logged == old, runner_up, logged))
        return np.asarray((np.fmax if name == "max" else np.fmin)(theirs, new))
