"""Seeded splits of labelled events: the hold-out set, and folds for cross-validation."""

import math
from collections.abc import Iterator

import numpy as np

from riskstream.core.columns import Integers, Mask
from riskstream.core.project.model import Flow
from riskstream.core.runtime.telemetry import warn
from riskstream.models.training.training_set import TrainingSet

_LEAST_PER_CLASS = 4


def hold_out(
    flow: Flow, examples: TrainingSet, percent: int, strict: bool = False
) -> tuple[TrainingSet, TrainingSet]:
    """Splits examples into those to fit on and those to measure on, each in time order.

    The latest are held out, as a model is always used on later events than it saw. With no time, or
    too few of a class on one side, the split is random and stratified.

    `strict` is for judging pricing rules. It never gives up the split by time, and with no time it
    keeps each customer's events on one side.
    """
    rows = np.arange(len(examples))
    if "time" in flow.fields:
        cut = (math.ceil if strict else math.floor)(len(rows) * (100 - percent) / 100)
        if flow.kind == "payments" and not strict:  # The youngest weigh little, and tell little.
            totals = examples.weights.cumsum()
            cut = int(totals.searchsorted(totals[-1] * (100 - percent) / 100, "right"))
        early, late = map(examples.take, np.split(rows, [cut]))
        if strict or min(early.smaller_class, late.smaller_class) >= _LEAST_PER_CLASS:
            return early, late
        warn("too few bad or good events on one side of a split by time; holding out at random")
    if strict:
        draws = np.random.default_rng(0).permutation(examples.customers.max() + 1)
        is_held_out = 100 * draws[examples.customers] < percent * len(draws)
    else:  # Evenly spaced places: at 20%, every fifth.
        is_held_out = stratified_places(examples.is_bad) * percent % 100 < percent
    return examples.take(rows[~is_held_out]), examples.take(rows[is_held_out])


def folds(is_bad: Mask, count: int) -> Iterator[tuple[Integers, Integers]]:
    """Stratified folds: for each, the rows outside it and the rows in it."""
    fold_of = stratified_places(is_bad) % count
    for fold in range(count):
        yield np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)


def stratified_places(is_bad: Mask) -> Integers:
    """Each item's place in a shuffle that has the good ones first.

    So evenly spaced places have their share of both classes.
    """
    shuffled = np.random.default_rng(0).permutation(len(is_bad))
    return np.argsort(shuffled[np.argsort(is_bad[shuffled], kind="stable")])
