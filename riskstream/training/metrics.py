"""How well scores separate bad events from good ones."""

from dataclasses import dataclass

import numpy as np

from riskstream.columns import Mask, Numbers
from riskstream.project.model import FlowKind
from riskstream.records import Outcome

_REVIEW_SHARE: dict[FlowKind, float] = {"payments": 0.01, "credit": 0.10}
"""The most that a proposed threshold sends to people."""


@dataclass(frozen=True)
class Curve:
    """What is flagged at or above each distinct score, from the highest down."""

    thresholds: Numbers
    bad: Numbers
    good: Numbers

    @classmethod
    def of(cls, scores: Numbers, is_bad: Mask) -> "Curve":
        thresholds, places = np.unique(-scores, return_inverse=True)
        bad, good = (np.bincount(places, side).cumsum() for side in (is_bad, ~is_bad))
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


def propose_thresholds(scores: Numbers, is_bad: Mask, kind: FlowKind) -> dict[Outcome, float]:
    """Decline where F0.5 peaks. Review down to where F2 peaks, or until the queue is full."""
    curve = Curve.of(scores, is_bad)
    decline, flagged = curve.best_for(0.5), curve.bad + curve.good
    room = flagged[decline] + _REVIEW_SHARE[kind] * len(scores)
    review = max(min(curve.best_for(2), int(np.searchsorted(flagged, room, "right")) - 1), decline)
    # Halfway to the next score down, as nothing says where in that gap the line belongs.
    between = (curve.thresholds + np.append(curve.thresholds[1:], curve.thresholds[-1])) / 2
    return {"review": float(f"{between[review]:.4g}"), "decline": float(f"{between[decline]:.4g}")}


def calibration(scores: Numbers, is_bad: Mask) -> list[tuple[int, float, float]]:
    """(events, mean score, share of bad events) for each tenth of the range that has events."""
    bins = np.minimum(scores * 10, 9).astype(int)
    return [
        (int(inside.sum()), float(scores[inside].mean()), float(is_bad[inside].mean()))
        for inside in (bins == n for n in range(10))
        if inside.any()
    ]


def summarise(scores: Numbers, is_bad: Mask) -> dict[str, float]:
    curve, safe = Curve.of(scores, is_bad), np.clip(scores, 1e-9, 1 - 1e-9)
    error = sum(n * abs(mean - share) for n, mean, share in calibration(scores, is_bad))
    metrics = {
        "auc": curve.auc(),
        "average_precision": curve.average_precision(),
        "log_loss": float(-np.log(np.where(is_bad, safe, 1 - safe)).mean()),
        "calibration_error": error / len(scores),
        "bad_share": float(is_bad.mean()),
    }
    return {name: round(value, 6) for name, value in metrics.items()}
