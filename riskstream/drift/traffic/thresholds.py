"""Calibrates how far a window may be from the reference before that is worth an alert.

A threshold is the highest of three: what independent events would reach by chance, what
consecutive blocks of the reference suggest that real traffic reaches, and a floor on the effect.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.drift.inputs import Values
from riskstream.drift.traffic.bins import BLOCK, CELLS, BinnedReference, Counts

_CHECKS_PER_WINDOW = 8
_LEAST_WINDOWS = 4
_PAST_SEEN = 1.1
_CRITICAL_MARGIN = 1.25
_WANDER = 6
_MOST_WANDER = 0.25
_LEAST_QUARTER = 512
_KOLMOGOROV_MEAN_SQUARE = math.pi**2 / 12
_STEP = 64 * BLOCK


def warning_floor(window: int) -> float:
    return 0.015 + 1.4 / math.sqrt(window)


def critical_floor(window: int) -> float:
    return 0.125 + 1.7 / math.sqrt(window)


def stride(window: int) -> int:
    """Returns the number of events from one check of a window to the next."""
    return max(1, window // _CHECKS_PER_WINDOW // BLOCK) * BLOCK


class DriftThresholds(NamedTuple):
    """One window size's thresholds, in the order of `Distances.statistics`."""

    window: int
    noise: Numbers
    """The distance that normal traffic passes only as often as the false-alert budget allows."""
    offset: Numbers
    """The distance that is to be expected anyway. The floors count from it."""
    usual_present: Numbers

    def at(self, present: Numbers) -> tuple[Numbers, Numbers]:
        """Returns the warning and the critical thresholds, given each column's number of values."""
        noise = self.noise * _scarcity(self.usual_present, present)
        return (
            np.maximum(noise, self.offset + warning_floor(self.window)),
            np.maximum(noise * _CRITICAL_MARGIN, self.offset + critical_floor(self.window)),
        )


def calibrate(
    grid: BinnedReference,
    values: Values,
    breaks: Integers,
    windows: Sequence[int],
    alerts_per_event: float,
) -> list[DriftThresholds]:
    """Returns each window's thresholds.

    The false-alert budget is shared equally among the windows, and among the tests within each.
    """
    running = _running_counts(grid, values)
    runs = np.diff([0, *breaks, grid.rows])
    typical_run = int(np.median(np.repeat(runs, runs)))
    longest = min(grid.rows // _LEAST_WINDOWS, typical_run) // BLOCK * BLOCK
    tests = len(windows) * (len(grid.inputs) + grid.comparable.sum())
    found = []
    wander = _wander(grid, running)
    for window in windows:
        chance = min(0.01, alerts_per_event * stride(window) / tests)
        squared = _by_chance(grid, window, chance) ** 2
        if span := min(window, longest):
            # What a shorter span shows beyond chance is taken to last, as seasons do.
            doubt = 1 if span == window else 1 + math.sqrt(span / grid.rows)
            seen = _as_seen(grid, running, breaks, span, chance)
            squared += np.maximum(0, seen**2 - doubt * _by_chance(grid, span, chance) ** 2)
        usual = window * (1 - grid.missing)
        found.append(DriftThresholds(window, np.sqrt(squared), _bias(grid, window) + wander, usual))
    return found


def _running_counts(grid: BinnedReference, values: Values) -> Counts:
    """Returns the counts before each whole block, and after the last. They are made in place."""
    whole = values[:, : grid.rows // BLOCK * BLOCK]
    running = np.zeros((grid.rows // BLOCK + 1, len(values), CELLS), np.uint16)
    for at in range(0, whole.shape[1], _STEP):
        counts = grid.count(whole[:, at : at + _STEP])
        first = at // BLOCK
        counts[0] += running[first]
        counts.cumsum(axis=0, out=running[first + 1 : first + 1 + len(counts)])
    return running


def _scarcity(usual: Numbers, present: Numbers) -> Numbers:
    """How much noisier a statistic is for having fewer values than usual."""
    factor = np.sqrt(np.maximum(1, usual / np.maximum(present, 1)))
    return np.concatenate([factor, np.ones_like(factor)], axis=-1)


def _effective_sizes(grid: BinnedReference, window: int) -> Numbers:
    """Returns each two-sample test's effective sample size, nm / (n + m)."""
    both = window * grid.rows / (window + grid.rows)
    return np.concatenate(
        [np.maximum(both * (1 - grid.missing), 1), np.full(len(grid.sizes), both)]
    )


def _bias(grid: BinnedReference, window: int) -> Numbers:
    """Returns the mean total variation that sampling alone gives categories, and 0 otherwise."""
    sizes = _effective_sizes(grid, window)
    bias = np.zeros(len(sizes))
    masses = grid.masses[grid.categories]
    spread = np.sqrt(np.maximum(masses * (1 - masses), 0)).sum(axis=1)
    bias[grid.categories] = spread / np.sqrt(2 * np.pi * sizes[grid.categories])
    return bias


def _by_chance(grid: BinnedReference, window: int, chance: float) -> Numbers:
    """Returns the distance that independent events pass with a given chance.

    It is the Kolmogorov tail, which also bounds a share, and a total variation above its mean.
    """
    tail: Numbers = np.sqrt(math.log(2 / chance) / (2 * _effective_sizes(grid, window)))
    return _bias(grid, window) + tail


def _wander(grid: BinnedReference, running: Counts) -> Numbers:
    """How far each column may stray for being slow, as a mean over 30 days is.

    The reference holds about one sample of such a column, so its windows understate what is to
    come. What gives it away is that the reference's quarters differ by more than chance. A random
    walk is, after as long again, about three times as far from the reference as its quarters were,
    and two such deviations are allowed.
    """
    blocks = (len(running) - 1) // 4
    if blocks * BLOCK < _LEAST_QUARTER:
        return np.zeros(2 * len(grid.inputs))
    ends = np.arange(1, 5) * blocks
    span = blocks * BLOCK
    squares = grid.distances(running[ends] - running[ends - blocks]).statistics ** 2
    by_chance = _KOLMOGOROV_MEAN_SQUARE / _effective_sizes(grid, span) + _bias(grid, span) ** 2
    excess = np.sqrt(np.maximum(0, squares.mean(axis=0) - by_chance))
    wander: Numbers = np.minimum(_WANDER * excess, _MOST_WANDER)
    return wander


def _as_seen(
    grid: BinnedReference, running: Counts, breaks: Integers, span: int, chance: float
) -> Numbers:
    """Extrapolates the reference's own windows: a squared distance has an exponential tail."""
    ends = np.arange(span, (len(running) - 1) * BLOCK + 1, stride(span))
    unbroken = breaks.searchsorted(ends - span, "right") == breaks.searchsorted(ends)
    if unbroken.sum() >= _LEAST_WINDOWS:
        ends = ends[unbroken]
    parts = []
    for some in np.array_split(ends // BLOCK, len(ends) // 128 + 1):
        found = grid.distances(running[some] - running[some - span // BLOCK])
        parts.append(found.statistics / _scarcity(span * (1 - grid.missing), found.present))
    # These windows are part of what they are compared with, and later ones will not be.
    squares = np.concatenate(parts) ** 2 * (grid.rows + span) / (grid.rows - span)
    highest: Numbers = _PAST_SEEN**2 * np.quantile(squares, 1 - chance, axis=0, method="higher")
    # Bursts show only in the top tenth, which takes many windows to measure.
    for share in (0.5, 0.1) if grid.rows >= 100 * span else (0.5,):
        base = np.quantile(squares, 1 - share, axis=0)
        scale = np.maximum(squares - base, 0).mean(axis=0) / share
        highest = np.maximum(highest, base + scale * math.log(share / chance))
    return np.sqrt(highest)
