"""The bins of each input, found from counts that are summed over all parties."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.errors import name_some
from riskstream.core.runtime.telemetry import warn
from riskstream.models.federation.gathering import Parties
from riskstream.models.federation.messages import (
    MOST_BINS,
    MOST_CELLS,
    Binning,
    CountCells,
    CountValues,
    InputTerms,
    ListValues,
    Values,
)
from riskstream.models.training.encoding import smoothed_shares

NUMBERS_SHARE, NAMES_SHARE, VALUES_SHARE = 0.2, 0.1, 0.08
"""Of a privacy budget."""
_POWERS = [10.0**power for power in range(-6, 20)]
_FIRST_CUTS = [*(-power for power in reversed(_POWERS)), 0.0, *_POWERS]
_ROUNDS, _NOISY_ROUNDS = 7, 4
_NOISY_BINS = 16
_LEAST_ROWS = 10
_CLEAR = 3
"""A noisy count is believed from this many standard deviations."""


def find_bins(
    parties: Parties, inputs: Sequence[InputTerms], rows: float, bad_share: float
) -> list[Binning]:
    """The binning of each input, from the stage's `rows`."""
    most = _NOISY_BINS if parties.terms.budget else MOST_BINS
    found = []
    if numbers := [item.name for item in inputs if not item.is_text]:
        found += _of_numbers(parties, numbers, rows, most)
    if categories := [item.name for item in inputs if item.is_text]:
        found += _of_categories(parties, categories, rows, bad_share, most)
    return sorted(found, key=lambda binning: binning.name)


def _of_numbers(parties: Parties, names: list[str], rows: float, most: int) -> list[Binning]:
    """Counts by powers of ten, and then by one more digit at a time wherever rows are crowded.

    So the cuts are round numbers, and an outlier shows only its order of magnitude.
    """
    rounds = _NOISY_ROUNDS if parties.terms.budget else _ROUNDS
    share = NUMBERS_SHARE / rounds
    least = _CLEAR * parties.noise(math.sqrt(len(names)), share)
    crowded = max(rows / most / 2, 2 * _LEAST_ROWS, 2 * least)
    cuts = dict.fromkeys(names, _FIRST_CUTS)
    counts: dict[str, Numbers] = {}
    for _ in range(rounds):
        cuts |= {name: _finer(cuts[name], own, crowded) for name, own in counts.items()}
        ends = np.cumsum([len(own) + 1 for own in cuts.values()])
        cells = parties.sum(CountCells(share, cuts), ends[-1])
        counts = dict(zip(names, np.split(cells, ends[:-1]), strict=True))
        fits = cells.min() >= 0 and all(own.sum() <= rows for own in counts.values())
        parties.require(fits, "the counts of a number do not fit the number of rows")
    believed = {name: np.where(own > least, own, 0) for name, own in counts.items()}
    return [Binning(name, _merged([-np.inf, *cuts[name]], believed[name], most)) for name in names]


def _finer(cuts: list[float], counts: Numbers, crowded: float) -> list[float]:
    """The cuts, with one more digit in each crowded cell."""
    added: set[float] = set()
    for (low, high), count in zip(pairwise(cuts), counts[1:], strict=False):
        if count >= crowded and low != 0 and high != 0:
            step = 10.0 ** math.floor(math.log10((high - low) / 2))
            added.update(float(f"{low + step * n:.9g}") for n in range(round((high - low) / step)))
    finer = sorted(added.union(cuts))
    return finer if len(finer) <= MOST_CELLS else cuts


def _of_categories(
    parties: Parties, names: list[str], rows: float, bad_share: float, most: int
) -> list[Binning]:
    """Each value that some party names becomes its smoothed share of bad rows among all."""
    named = parties.ask(ListValues(NAMES_SHARE), Values)
    for name in names:
        lists = zip(parties.hellos, named, strict=False)
        _warn_if_unshared(name, {hello.name: set(own.values.get(name, ())) for hello, own in lists})
    values = {
        name: sorted({value for own in named for value in own.values.get(name, ())})
        for name in names
    }
    ends = np.cumsum([len(own) for own in values.values()])
    counts = parties.sum(CountValues(VALUES_SHARE, values), ends[-1], 2)
    other = round(bad_share, 8)
    found = []
    for name, own in zip(names, np.split(counts, ends[:-1]), strict=True):
        fits = own.min(initial=0) >= 0 and own.sum() <= rows
        parties.require(fits, "the counts of a category do not fit the number of rows")
        good, bad = own.clip(0).T
        shares = smoothed_shares(bad, good + bad, bad_share).round(8)
        starts, places = np.unique([*shares, other], return_inverse=True)
        sizes = np.bincount(places, [*(good + bad), max(rows - good.sum() - bad.sum(), 0)])
        categories = dict(zip(values[name], shares.tolist(), strict=True))
        cuts = _merged(starts.tolist(), sizes.astype(np.float64), most)
        found.append(Binning(name, cuts, categories, other))
    return found


def _warn_if_unshared(name: str, named: dict[str, set[str]]) -> None:
    """Warns of parties that have no value of a category in common with any other."""
    namings = Counter(value for own in named.values() for value in own)
    apart = [party for party, own in named.items() if own and all(namings[v] == 1 for v in own)]
    if apart and sum(map(bool, named.values())) > 1:
        warn(
            f"{name}: no other party names any value of {name_some(sorted(apart))}, so the totals "
            "of these values show a single party's sums; agree on one spelling, or list it under "
            "model.exclude"
        )


def _merged(starts: list[float], counts: Numbers, most: int) -> list[float]:
    """The cuts of at most `most` bins of about equal size, from cells that begin at `starts`."""
    size = counts.sum() / most
    for _ in range(20):  # One very common value needs only one bin, which leaves more for the rest.
        size = max(np.minimum(counts, size).sum() / most, _LEAST_ROWS)
    while True:
        cuts, filled = [], 0.0
        for cell in np.flatnonzero(counts):
            if filled >= size or (filled >= _LEAST_ROWS and counts[cell] >= size):
                cuts.append(starts[cell])
                filled = 0
            filled += counts[cell]
        if len(cuts) < most:
            return cuts
        size *= 1.1
