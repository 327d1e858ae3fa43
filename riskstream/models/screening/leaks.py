"""Finding label leaks: inputs, alone or in pairs, that were filled in after the outcome was known.

Strength alone is no proof, as honest inputs can be strong. A leak shows in one of three ways:

1. Some values occur only with a bad label.
2. Good events stop dead at a bound, as a repaid loan's receipts do at its amount, and bad ones go
   beyond it. An honest measure thins out instead.
3. It tells bad from good almost perfectly, and far better than all other inputs together.

A faint leak is a weaker form of the first or the third, or values that only good events have.
"""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from riskstream.core.bins import bin_column
from riskstream.core.columns import Column, Columns, Integers, Mask, Numbers, factorize
from riskstream.models.training.metrics import ScoreCurve

_LEAST_PER_CLASS = 20
_MOST_BAD, _MOST_GOOD = 2000, 20_000
_MOST_PAIRED = 60
"""Of more inputs than this, only the strongest are crossed with each other."""
_MOST_COMPARED = 200
"""The differences and ratios of only so many pairs are tried: those that move together most."""
_FEW_VALUES = 10
_LEAST_MARKED, _LEAST_PURITY = 0.3, 0.97
_FLAG_AUC, _PAIR_AUC, _MEASURE_AUC = 0.95, 0.97, 0.98
_DOMINANT_AUC = 0.85
_ROWS_TO_SEE_A_BOUND = 500
_LEAST_STEP = 0.8
"""By how much the bad share must change right at a cut-off."""


class Leak(NamedTuple):
    """One input, or a pair, and how it gives the label away."""

    names: tuple[str, ...]
    why: str
    may_be_rule: bool = False
    """Whether the label may follow from the input, as by a cut-off, and not the other way round."""
    is_faint: bool = False
    """Whether an honest input could also be this strong, if rarely."""

    @property
    def suspects(self) -> list[str]:
        """The names that may be at fault. Which of a pair it is, the data cannot tell."""
        return [name for name in self.names if name != "amount"]


def find_leaks(columns: Columns, suspects: Collection[str], is_bad: Mask) -> list[Leak]:
    """The leaks among the `suspects`. The other columns are known to be honest."""
    if not suspects or min(is_bad.sum(), (~is_bad).sum()) < _LEAST_PER_CLASS:
        return []
    sample = _LabelSample(is_bad)
    columns = {name: column[sample.rows] for name, column in columns.items()}
    aucs = {name: sample.auc(bin_column(column, sample.bins)) for name, column in columns.items()}
    found: dict[str, str] = {}
    for name in (name for name in columns if name in suspects):
        column, auc = columns[name], aucs[name]
        why = sample.giveaway(_common_values(column))
        why = why or (sample.bound(column) if column.dtype != object else None)
        is_flag = len(set(column[column == column].tolist())) <= _FEW_VALUES
        if why or (is_flag and auc >= _FLAG_AUC):
            found[name] = why or f"alone it {_tells(auc)}"
    total = sum(_separation(auc) for name, auc in aucs.items() if name not in found)
    for name in (name for name in columns if name in suspects and name not in found):
        if aucs[name] >= _MEASURE_AUC and 4 * _separation(aucs[name]) > 3 * total:
            found[name] = f"alone it {_tells(aucs[name])}"
    leaks = [Leak((n,), found[n], sample.is_cut_off(c)) for n, c in columns.items() if n in found]
    leaking = set(found)
    others = {n: own for n, own in columns.items() if n not in found and aucs[n] < _FLAG_AUC}
    needed = 2 * sum(_separation(auc) for name, auc in aucs.items() if name not in found)
    for leak in _in_pairs(sample, others, aucs, suspects, needed):
        if leaking.isdisjoint(leak.names):
            leaking.add(leak.names[0])
            leaks.append(leak)
    for name in (name for name in columns if name in suspects and name not in leaking):
        why = sample.faint_giveaway(_common_values(columns[name]))
        if aucs[name] >= _DOMINANT_AUC and 3 * _separation(aucs[name]) > 2 * total:
            why = why or f"alone it {_tells(aucs[name])}, far better than all other inputs"
        if why:
            leaks.append(Leak((name,), why, is_faint=True))
    return leaks


def _tells(auc: float) -> str:
    return f"tells bad from good with an AUC of {auc:.2f}"


def _separation(auc: float) -> float:
    """The squared distance between two normal distributions with this AUC.

    It adds up over independent inputs.
    """
    from scipy.special import ndtri  # Large, and workers import this module.

    return float(2 * ndtri(min(auc, 0.9999)) ** 2) if auc > 0.55 else 0


def _common_values(column: Column) -> Integers:
    """A code for each common value, one for missing ones, and one for all other numbers."""
    if column.dtype == object:
        return factorize(column.tolist())[0]
    _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    is_own = (counts[codes] >= 0.01 * len(column)) | np.isnan(column)
    return np.where(is_own, codes + 1, 0)


class _LabelSample:
    """A bounded sample of the labels, against which columns of the same rows are tested."""

    def __init__(self, is_bad: Mask) -> None:
        random = np.random.default_rng(0)
        bad, good = (random.permutation(np.flatnonzero(side)) for side in (is_bad, ~is_bad))
        self.rows = np.concatenate([bad[:_MOST_BAD], good[:_MOST_GOOD]])
        self.is_bad = is_bad[self.rows]
        bad_weight, good_weight = max(len(bad) / _MOST_BAD, 1), max(len(good) / _MOST_GOOD, 1)
        self._weights = np.where(self.is_bad, bad_weight, good_weight)
        self._half = np.arange(len(self.rows)) % 2
        self.bins = int(np.clip(len(self.rows) // 40, 10, 100))

    def _risks(self, codes: Integers) -> tuple[Column, Column, Numbers]:
        """By half and code: the weights of bad and of good events, and the other half's risk.

        Each half is judged by what the other shows, so that chance explains nothing.
        """
        size = int(codes.max()) + 1
        cells = (self.is_bad * 2 + self._half) * size + codes
        good, bad = np.bincount(cells, self._weights, 4 * size).reshape(2, 2, size)
        risk = (bad + 0.1 * bad.sum() / (bad.sum() + good.sum())) / (bad + good + 0.1)
        return bad.ravel(), good.ravel(), risk[::-1].ravel()

    def auc(self, codes: Integers) -> float:
        bad, good, risk = self._risks(codes)
        is_bad = np.arange(2 * len(risk)) < len(risk)
        return ScoreCurve.of(np.tile(risk, 2), is_bad, np.concatenate([bad, good])).auc()

    def giveaway(self, codes: Integers) -> str | None:
        bad, good, risk = self._risks(codes)
        share = self._marked(bad[risk > 0.9].sum(), good[risk > 0.9].sum())
        return share and f"some values occur only with a bad label, and mark {share} of those"

    def faint_giveaway(self, codes: Integers) -> str | None:
        bad, good, risk = self._risks(codes)
        usual = bad.sum() / (bad.sum() + good.sum())
        marked = bad[risk > 0.9].sum()
        if (
            marked >= max(0.1 * bad.sum(), _LEAST_PER_CLASS)
            and good[risk > 0.9].sum() < 0.03 * marked
        ):
            return f"some values occur only with a bad label, and mark {marked / bad.sum():.0%}"
        is_safe = risk < usual / 20
        share = good[is_safe].sum() / good.sum()
        is_clear = share * bad.sum() >= 50 and bad[is_safe].sum() < 0.01 * share * bad.sum()
        if share >= _LEAST_MARKED and is_clear:
            return f"some values occur only with a good label, and mark {share:.0%} of those"
        return None

    def bound(self, values: Numbers) -> str | None:
        good = np.sort(values[~self.is_bad & np.isfinite(values)])
        if len(good) < _LEAST_PER_CLASS:
            return None
        skipped = len(good) // 500  # A few labels are wrong.
        outermost = max(len(good) // 50, 15)
        spread = good[-len(good) // 10] - good[len(good) // 10]
        # Evenly spread values would have their outermost ones within 0.4 of this.
        room = 3 * spread * outermost / len(good) if len(good) >= _ROWS_TO_SEE_A_BOUND else 0
        for sign, ordered in ((1, good[::-1]), (-1, good)):
            edge, width = ordered[skipped], abs(ordered[skipped] - ordered[outermost])
            if width <= room:
                beyond = self._weights * (sign * (values - edge) > width)
                if share := self._marked(beyond @ self.is_bad, beyond @ ~self.is_bad):
                    side = "above" if sign > 0 else "below"
                    return f"good events never go {side} {edge:.3g}, and {share} of bad ones do"
        return None

    def is_cut_off(self, values: Column) -> bool:
        """Whether the label changes sharply at a value where the column itself goes on smoothly.

        A column that is filled in from the outcome has a gap, a jump or an overlap there.
        """
        if values.dtype == object or not len(rows := np.flatnonzero(~np.isnan(values))):
            return False
        rows = rows[np.argsort(values[rows])]
        ordered, weights, is_bad = values[rows], self._weights[rows], self.is_bad[rows]
        bad, good = np.cumsum(weights * is_bad), np.cumsum(weights * ~is_bad)
        cut = int(np.argmax(np.abs(bad / max(bad[-1], 1) - good / max(good[-1], 1))))
        reach = min(bad[-1], good[-1]) / 2
        ends = np.searchsorted(bad + good, bad[cut] + good[cut] + np.array([-reach, reach]))
        low, high = np.minimum(ends, len(rows) - 1)
        below, above = ordered[cut] - ordered[low], ordered[high] - ordered[cut]
        gap = np.diff(ordered[low : high + 1]).max(initial=0)
        if max(below, above) > 3 * min(below, above) or not 0 < 3 * gap < below + above:
            return False
        near = np.searchsorted(ordered, [ordered[cut] - below / 4, ordered[cut] + above / 4])
        first, last = np.minimum(near, len(rows) - 1)
        with np.errstate(all="ignore"):
            shares = np.diff(bad[[first, cut, last]]) / np.diff((bad + good)[[first, cut, last]])
        return bool(abs(shares[1] - shares[0]) >= _LEAST_STEP)

    def _marked(self, bad: float, good: float) -> str | None:
        """The share of bad events that these are, if it is large and they are almost all bad."""
        share = bad / (self._weights @ self.is_bad)
        is_pure = bad >= _LEAST_PURITY * (bad + good)
        return f"{share:.0%}" if share >= _LEAST_MARKED and is_pure else None


def _in_pairs(
    sample: _LabelSample,
    columns: Columns,
    aucs: dict[str, float],
    suspects: Collection[str],
    needed: float,
) -> Iterator[Leak]:
    """The pairs that leak. `needed` is the separation that no honest pair would reach."""

    def too_good(codes: Integers) -> str | None:
        auc = sample.auc(codes)
        is_leak = auc >= _PAIR_AUC and _separation(auc) > needed
        return _tells(auc) if is_leak else None

    for a, b in _moving_together(columns, suspects, ~sample.is_bad):
        with np.errstate(all="ignore"):
            forms = {f"{a} - {b}": columns[a] - columns[b]}
            if np.nanmin([columns[a], columns[b]]) >= 0:
                forms = {f"{a} / {b}": columns[a] / columns[b], **forms}
            for text, values in forms.items():
                values = np.where(np.isfinite(values), values.round(9), np.nan)
                if why := sample.bound(values):
                    yield Leak((a, b), f"in {text}, {why}", sample.is_cut_off(values))
                elif why := too_good(bin_column(values, sample.bins)):
                    yield Leak((a, b), f"{text} {why}", sample.is_cut_off(values))
    strongest = sorted(columns, key=lambda name: -aucs[name])[:_MOST_PAIRED]
    bins = {name: bin_column(columns[name], _FEW_VALUES) for name in strongest}
    few = {name: own for name, own in bins.items() if own.max() < 5 * _FEW_VALUES}
    for a, b in combinations(few, 2):
        is_suspect = a in suspects or b in suspects
        if is_suspect and (why := too_good(few[a] * (few[b].max() + 1) + few[b])):
            # Conditions that are joined by "and" or "or" each tell something alone.
            may_be_rule = min(aucs[a], aucs[b]) > 0.6
            yield Leak((a, b) if a in suspects else (b, a), f"their combination {why}", may_be_rule)


def _moving_together(
    columns: Columns, suspects: Collection[str], is_good: Mask
) -> list[tuple[str, str]]:
    """The pairs of numbers with a suspect first, by their rank correlation among good events."""
    names = [n for n, c in columns.items() if c.dtype != object and not np.isnan(c).all()]
    names.sort(key=lambda name: name not in suspects)
    if len(names) < 2:
        return []
    with np.errstate(all="ignore"):
        ranks = [bin_column(columns[name][is_good], 100) for name in names]
        strength = np.nan_to_num(np.abs(np.corrcoef(ranks)))
    pairs = [(a, b) for a, b in combinations(range(len(names)), 2) if names[a] in suspects]
    pairs.sort(key=lambda pair: -strength[pair])
    return [(names[a], names[b]) for a, b in pairs[:_MOST_COMPARED]]
