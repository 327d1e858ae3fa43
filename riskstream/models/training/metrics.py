"""How well scores separate bad events from good ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riskstream.core.columns import Integers, Mask, Numbers, log_losses
from riskstream.core.project.model import FlowKind
from riskstream.core.records import Outcome

_RESAMPLES = 200
_REVIEW_SHARE: dict[FlowKind, float] = {"payments": 0.01, "credit": 0.10}
"""The most that a proposed threshold sends to people."""


@dataclass(frozen=True)
class ScoreCurve:
    """The bad and good events at or above each distinct score, from the highest down.

    The ROC curve and the precision-recall curve both follow from it.
    """

    thresholds: Numbers
    bad: Numbers
    good: Numbers

    @classmethod
    def of(cls, scores: Numbers, is_bad: Mask, weights: Numbers | float = 1) -> "ScoreCurve":
        thresholds, places = np.unique(-scores, return_inverse=True)
        bad, good = (np.bincount(places, weights * side).cumsum() for side in (is_bad, ~is_bad))
        return cls(-thresholds, bad, good)

    @property
    def recall(self) -> Numbers:
        return np.asarray(self.bad / self.bad[-1])

    @property
    def precision(self) -> Numbers:
        return np.asarray(self.bad / np.maximum(self.bad + self.good, 1e-12))

    def auc(self) -> float:
        return float(np.trapezoid([0, *self.recall], [0, *(self.good / self.good[-1])]))

    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    def best_for(self, beta: float) -> int:
        """The place of the highest F-score. A beta under 1 weighs precision above recall."""
        f_score = self.bad / (beta**2 * self.bad[-1] + self.bad + self.good)
        return int(np.argmax(f_score))


def resampled_curves(
    scores: Numbers, is_bad: Mask, customers: Integers, weights: Numbers | float = 1
) -> Iterator[ScoreCurve]:
    """Bootstrap samples of the curve, for confidence intervals.

    It resamples whole customers, as one card's frauds are not independent of each other. The draws
    are the same for any scores, so two models' curves come in pairs.
    """
    random = np.random.default_rng(0)
    cuts = np.unique(-scores[is_bad])
    # Only the order against bad events matters, so good ones between two of those are pooled.
    places = np.searchsorted(cuts, -scores, "left") + np.searchsorted(cuts, -scores, "right")
    for _ in range(_RESAMPLES):
        drawn = weights * random.poisson(1, customers.max() + 1)[customers]
        bad, good = (np.bincount(places, drawn * side).cumsum() for side in (is_bad, ~is_bad))
        if bad[-1] and good[-1]:
            yield ScoreCurve(np.full(len(bad), np.nan), bad, good)


def propose_thresholds(
    scores: Numbers,
    is_bad: Mask,
    kind: FlowKind,
    weights: Numbers | float = 1,
    least_precision: float = 0,
) -> dict[Outcome, float]:
    """Decline where F0.5 peaks. Review down to where F2 peaks, or until the queue is full.

    It declines nothing if the declines would be bad less often than `least_precision`.
    """
    curve = ScoreCurve.of(scores, is_bad, weights)
    decline = curve.best_for(0.5)
    flagged = curve.bad + curve.good
    is_sure = curve.precision[decline] >= least_precision
    room = is_sure * flagged[decline] + _REVIEW_SHARE[kind] * flagged[-1]
    review = max(
        min(curve.best_for(2), int(np.searchsorted(flagged, room, "right")) - 1), is_sure * decline
    )
    # Halfway to the next score down, as nothing says where in that gap the line belongs.
    between = (curve.thresholds + np.append(curve.thresholds[1:], curve.thresholds[-1])) / 2
    limit = between[decline] if is_sure else 1
    return {"review": float(f"{between[review]:.4g}"), "decline": float(f"{limit:.4g}")}


def half_expected(scores: Numbers, is_bad: Mask, weights: Numbers) -> tuple[Numbers, Mask, Numbers]:
    """Each event as a bad row and a good one, weighted halfway between its label and its score.

    Among few labels, one card's burst can move the best threshold tenfold. This damps that.
    """
    bad = (is_bad + scores) / 2
    sides = np.repeat([True, False], len(scores))
    return np.tile(scores, 2), sides, np.concatenate([weights * bad, weights * (1 - bad)])


def propose_credit_thresholds(
    scores: Numbers, bad_share: float, weights: Numbers, least_precision: float = 0
) -> dict[Outcome, float]:
    """Decline from three times the book's odds of default, or from even odds if that is lower.

    Review from two thirds of those odds, as far as the queue has room. The scores are
    calibrated, so no labels are needed, and a small history gives steady thresholds.
    """
    odds = min(3 * bad_share / (1 - bad_share), 1)
    decline, review = max(odds / (1 + odds), least_precision), odds / (1.5 + odds)
    curve = ScoreCurve.of(scores, np.ones(len(scores), bool), weights)
    room = weights[scores >= decline].sum() + _REVIEW_SHARE["credit"] * weights.sum()
    beyond = curve.thresholds[curve.bad > room]
    if len(beyond):
        review = min(max(review, beyond[0] * 1.001), decline)
    return {"review": float(f"{review:.4g}"), "decline": float(f"{decline:.4g}")}


def monotone_cost(
    bound: Numbers, free: Numbers, is_bad: Mask, weights: Numbers
) -> dict[str, float]:
    """What monotone constraints cost, from the scores with and without them. Negative if
    they help.
    """
    within, without = (summarise(scores, is_bad, weights) for scores in (bound, free))
    return {
        "monotone_auc_cost": round(without["auc"] - within["auc"], 6),
        "monotone_log_loss_cost": round(within["log_loss"] - without["log_loss"], 6),
    }


def calibration_bins(scores: Numbers, is_bad: Mask) -> list[tuple[int, float, float]]:
    """(events, mean score, share of bad events) for each tenth of the range that has events."""
    bins = np.minimum(scores * 10, 9).astype(int)
    return [
        (int(inside.sum()), float(scores[inside].mean()), float(is_bad[inside].mean()))
        for inside in (bins == n for n in range(10))
        if inside.any()
    ]


def summarise(scores: Numbers, is_bad: Mask, weights: Numbers | float = 1) -> dict[str, float]:
    """The metrics that every model is stored with, by name."""
    curve = ScoreCurve.of(scores, is_bad, weights)
    safe = np.clip(scores, 1e-9, 1 - 1e-9)
    shares = np.broadcast_to(weights, scores.shape) / (curve.bad[-1] + curve.good[-1])
    tenths = np.minimum(scores * 10, 9).astype(int)
    metrics = {
        "auc": curve.auc(),
        "average_precision": curve.average_precision(),
        "log_loss": -np.log(np.where(is_bad, safe, 1 - safe)) @ shares,
        "calibration_error": np.abs(np.bincount(tenths, shares * (scores - is_bad))).sum(),
        "bad_share": is_bad @ shares,
    }
    return {name: round(float(value), 6) for name, value in metrics.items()}


def expected_loss(scores: Numbers, is_bad: Mask, weights: Numbers) -> float:
    """The log loss to expect: halfway between that found, and that which the scores imply.

    One missed burst of fraud can move the first by half. The second trusts the calibration.
    """
    implied = scores * log_losses(scores, True) + (1 - scores) * log_losses(scores, False)
    return round(float(np.average((log_losses(scores, is_bad) + implied) / 2, weights=weights)), 8)
