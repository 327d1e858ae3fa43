"""Keeping loans that are still running from inflating the risk.

A default shows early and a repayment late, so of young loans it is mostly the bad ones that have a
label. Loans of one term are cut into cohorts by age. The cohorts that have finished are the
performance window, and give the default rate. A younger cohort is weighted to that rate, as far as
its own labels allow, and one that is mostly running is left out. No running loan counts as good.
"""

from dataclasses import dataclass, field

import numpy as np

from riskstream.core.columns import Column, Columns, Integers, Mask, Numbers, factorize
from riskstream.core.privacy import snake_case
from riskstream.core.project.model import Flow
from riskstream.core.project.vocabulary import TERM
from riskstream.core.readers.labels import BAD, GOOD

_MOST_COHORTS, _COHORT_SIZE = 20, 100
_LEAST_OF_A_TERM = 500
_FINISHED, _NEARLY_FINISHED, _TOO_YOUNG = 0.03, 0.1, 0.6
"""The most that a cohort may have still running, to count as it is, as a reference, and at all."""
_LEAST_REFERENCE = 0.25
"""The oldest loans serve as the reference up to this share, even if they have not finished."""
_DOUBTFUL = 0.25


@dataclass
class LoanWeights:
    """A weight for each loan, which is 0 if it is left out, and what to tell the user."""

    weights: Numbers
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Cohorts:
    """The loans of one term, in cohorts from the oldest on."""

    rows: Integers
    cohort: Integers
    """Of each row."""
    bad: Column
    good: Column
    size: Column
    unlabelled: Numbers
    """Each cohort's share, smoothed so that it never falls."""

    @classmethod
    def of(cls, rows: Integers, states: Integers, weights: Numbers) -> "_Cohorts":
        count = int(np.clip(len(rows) // _COHORT_SIZE, min(4, len(rows)), _MOST_COHORTS))
        cohort = np.arange(len(rows)) * count // len(rows)
        own = weights[rows]
        bad, good = (np.bincount(cohort, own * (states[rows] == state)) for state in (BAD, GOOD))
        size = np.bincount(cohort, own)
        from scipy.optimize import isotonic_regression  # Large, and workers import this module.

        return cls(rows, cohort, bad, good, size, isotonic_regression(1 - (bad + good) / size).x)

    def never_labelled(self) -> float:
        """The share that has no label at any age, such as applications that were turned down.

        It is 0 unless the oldest cohorts agree on it.
        """
        oldest = self.unlabelled[: max(len(self.size) // 3, 2)]
        share = float(oldest.mean())
        return share if np.ptp(oldest) <= max(self.chance(share), _FINISHED) else 0

    def chance(self, share: float) -> float:
        """By how much a cohort's unlabelled share may differ from this one by chance."""
        return float(3 * np.sqrt(share * (1 - share) / self.size[0]))


def loan_weights(
    flow: Flow, columns: Columns, states: Integers, was_lent: Mask, weights: Numbers
) -> LoanWeights:
    """Weighs applications in time order. `was_lent` is false for those known to be declined."""
    is_known = np.isin(states, (BAD, GOOD))
    result = LoanWeights(weights * is_known)
    if not (states == GOOD).any() or not was_lent.any():
        return result
    unknown = float(np.average(~is_known[was_lent], weights=weights[was_lent]))
    if unknown <= _FINISHED:
        return result
    before = float(np.average(states == BAD, weights=result.weights))
    if "time" not in flow.fields:
        if unknown > _NEARLY_FINISHED:
            result.warnings.append(
                f"{unknown:.0%} of the loans have no outcome. If they are still running, the bad "
                f"share of {before:.1%} is overstated, and may be as low as "
                f"{before * (1 - unknown):.1%}; map the time role, so that young loans can be told"
            )
        return result
    terms = [_Cohorts.of(rows, states, weights) for rows in _by_term(flow, columns, was_lent)]
    base = min(own.never_labelled() for own in terms)
    if base > _NEARLY_FINISHED:
        result.warnings.append(
            f"{base:.0%} of even the oldest applications have no outcome. If they are still "
            f"running, the bad share of {before:.1%} is overstated, and may be as low as "
            f"{before * (1 - unknown):.1%}, so use a longer history. If they were never lent to, "
            "map the outcome role"
        )
    doubtful = 0
    for own in terms:
        running = np.clip((own.unlabelled - base) / (1 - min(base, 0.99)), 0, 1)
        running[own.unlabelled - base <= own.chance(base)] = 0
        of_bad, of_good, is_doubtful = _weigh(own, running)
        factors = np.where(states[own.rows] == BAD, of_bad[own.cohort], of_good[own.cohort])
        result.weights[own.rows] *= factors
        doubtful += len(own.rows) * is_doubtful
    if not result.weights.any() or (result.weights == weights * is_known).all():
        return LoanWeights(weights * is_known, warnings=result.warnings)
    after = float(np.average(states == BAD, weights=result.weights))
    dropped = int((is_known & (result.weights == 0)).sum())
    result.notes.append(
        f"Running loans: {unknown:.0%} have no outcome yet. Cohorts that are partly running are "
        f"weighted to the default rate of finished ones, and {dropped:,} labelled loans of cohorts "
        f"that are mostly running are left out. "
        f"The bad share goes from {before:.1%} to {after:.1%}."
    )
    if doubtful > _NEARLY_FINISHED * was_lent.sum():
        result.warnings.append(
            f"for {doubtful / was_lent.sum():.0%} of the loans, too few of the same term have run "
            "their course, so their default rate is a rough estimate; use a longer history"
        )
    return result


def _weigh(own: _Cohorts, running: Numbers) -> tuple[Numbers, Numbers, bool]:
    """The weights of each cohort's bad and good loans, and whether the reference is doubtful."""
    labelled = own.bad + own.good
    is_reference = running <= _NEARLY_FINISHED
    is_reference[: int(np.ceil(_LEAST_REFERENCE * len(running)))] = True
    with np.errstate(all="ignore"):
        among_labelled = own.bad / labelled
        least = np.nan_to_num(among_labelled) * (1 - running)
        # A loan that is still running is taken to have half of its risk behind it.
        rate = np.average((least / (1 - running / 2))[is_reference])
        target = np.clip(rate, least, least + running)
        of_bad, of_good = target / among_labelled, (1 - target) / (1 - among_labelled)
    is_kept = (is_reference | (running <= _TOO_YOUNG)) & (own.bad > 0) & (own.good > 0)
    is_finished = running <= _FINISHED
    of_bad, of_good = (np.where(is_finished, 1, np.where(is_kept, w, 0)) for w in (of_bad, of_good))
    return of_bad, of_good, bool(running[is_reference].mean() > _DOUBTFUL)


def _holds_terms(column: Numbers) -> bool:
    """Whether a column has only a few values, all of them whole half years in months."""
    values = np.unique(column[~np.isnan(column)])
    return 2 <= len(values) <= 12 and bool(np.isin(values, range(6, 481, 6)).all())


def _by_term(flow: Flow, columns: Columns, chosen: Mask) -> list[Integers]:
    """The chosen rows of each common term, and those of all other terms."""
    pricing = flow.lending.pricing if flow.lending else None
    named = (n for n in flow.fields if n == "months" or TERM.fullmatch(snake_case(n)))
    rows = np.flatnonzero(chosen)
    numbers = (n for n, own in flow.fields.items() if own.type == "number" and n in columns)
    alike = (n for n in numbers if _holds_terms(columns[n][rows]))
    name = (pricing and pricing.term) or next(named, None) or next(alike, None)
    if not name:
        return [rows]
    codes, _ = factorize(list(map(str, columns[name][rows].tolist())))
    codes[np.bincount(codes)[codes] < _LEAST_OF_A_TERM] = -1
    return [rows[codes == code] for code in np.unique(codes)]
