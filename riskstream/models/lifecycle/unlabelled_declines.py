"""Declined events in the gate, where their labels, which never come, are imputed.

Without them, a challenger that has forgotten the fraud that the champion stops would look as good.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.training.training_set import TrainingSet


@dataclass(frozen=True)
class UnlabelledDeclines:
    """The events that the champion's score declines and that have no label, with their times."""

    examples: TrainingSet
    times_us: Numbers

    def imputed(self, after_us: float, until_us: float, *rivals: OfflineDecider) -> TrainingSet:
        """Those of a period, each as a bad row and a good one, weighted by the rivals' mean score.

        The mean favours neither of two equally good models. The champion's score alone would take
        its false declines for fraud, and count it against a challenger that has learned better.
        """
        rows = np.flatnonzero((self.times_us > after_us) & (self.times_us <= until_us))
        events = self.examples.events.take(rows)
        chance = np.mean([rival.scores(events) for rival in rivals], axis=0)
        twice = self.examples.take(np.tile(rows, 2))
        weights = twice.weights * np.concatenate([chance, 1 - chance])
        return replace(twice, is_bad=np.repeat([True, False], len(rows)), weights=weights)
