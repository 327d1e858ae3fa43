"""The gate's test of whether a challenger ranks events better than its rival."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.project.model import Flow
from riskstream.core.records import Check
from riskstream.models.training.metrics import ScoreCurve, resampled_curves
from riskstream.models.training.training_set import TrainingSet

_MEASURES: dict[str, Callable[[ScoreCurve], float]] = {
    "average precision": ScoreCurve.average_precision,
    "AUC": ScoreCurve.auc,
}
_FALSE_PASSES = 0.05
"""How often a challenger that is no better may pass, by all measures together."""


class QualityGain(NamedTuple):
    """A measure of two sets of scores, and how uncertain the second's gain is."""

    measure: str
    before: float
    after: float
    error: float
    """The gain's standard error."""
    bad_customers: int

    def bound(self, level: float) -> float:
        """The true gain is below this with that much confidence.

        It is by Student's t, as a few bad customers tell little about the error too.
        """
        from scipy.special import stdtrit  # Large, and only the gate needs it.

        errors = float(stdtrit(max(self.bad_customers - 1, 1), level))
        return self.after - self.before + errors * self.error


def quality_gains(
    flow: Flow, held_out: TrainingSet, old: Numbers, new: Numbers, imputed: int = 0
) -> list[QualityGain]:
    """Compares scores on the same bootstrap samples of customers. The flow's main measure is first.

    Average precision rests on the few highest scores, so it is noisy. AUC shows much sooner that a
    challenger has learned fraud which its rival takes for harmless.
    """
    is_bad, weights = held_out.is_bad, held_out.weights
    whole = [ScoreCurve.of(scores, is_bad, weights) for scores in (old, new)]
    samples = (resampled_curves(s, is_bad, held_out.customers, weights) for s in (old, new))
    pairs = list(zip(*samples, strict=True))
    labelled = slice(len(held_out) - 2 * imputed)
    bad_customers = len(np.unique(held_out.customers[labelled][is_bad[labelled]]))
    gains = []
    for name in ["AUC"] if flow.kind == "credit" else _MEASURES:
        measure = _MEASURES[name]
        error = float(np.std([measure(after) - measure(before) for before, after in pairs]))
        gains.append(QualityGain(name, measure(whole[0]), measure(whole[1]), error, bad_customers))
    return gains


def quality_check(
    flow: Flow,
    held_out: TrainingSet,
    old: Numbers,
    new: Numbers,
    rival: str = "the champion",
    imputed: int = 0,
) -> Check:
    """Passes if the challenger is surely better by one measure, and no lower by the main one.

    The last rows are those of `imputed` declines, as in `HeldOut`.
    """
    gains = quality_gains(flow, held_out, old, new, imputed)
    declines = f" ({imputed:,} are declines, with imputed labels)" if imputed else ""
    level = _FALSE_PASSES / len(gains)
    first, *others = gains
    text = (
        f"{first.measure} is {first.after:.3f} against {rival}'s {first.before:.3f} on "
        f"{len(held_out) - imputed:,} later events{declines}, and the gain's "
        f"{100 * (1 - level):g}% lower bound is {first.bound(level):+.3f}"
    )
    for gain in others:
        text += (
            f"; {gain.measure} is {gain.after:.3f} against {gain.before:.3f}, and that bound is "
            f"{gain.bound(level):+.3f}"
        )
    is_better = any(gain.bound(level) > 0 for gain in gains)
    if is_better and first.after < first.before:
        return Check("quality", False, f"{text}, but its {first.measure} is lower")
    return Check("quality", is_better, text)
