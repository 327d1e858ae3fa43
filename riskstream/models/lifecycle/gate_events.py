"""The logged events that the gate compares two models on: labelled ones, and declines.

A decline never gets a label, so one is imputed. Without declines, a challenger that has forgotten
the fraud that the champion stops would look the better model.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Mask, Numbers
from riskstream.models.lifecycle.breaches import RECENT_US, breached_merchants
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.training.training_set import TrainingSet


class HeldOut(NamedTuple):
    """Labelled events, followed by a bad row and a good row for each imputed decline."""

    examples: TrainingSet
    imputed: int = 0
    """How many declines."""
    breached: frozenset[str] = frozenset()
    """The merchants that had a burst of fraud just before these events."""


@dataclass(frozen=True)
class GateEvents:
    """Labelled events and unlabelled declines, with their times."""

    examples: TrainingSet
    times_us: Numbers
    has_label: Mask
    retained: TrainingSet | None
    """The champion's retained examples that it declines."""

    def held_out(
        self, after_us: float, champion: OfflineDecider, retrained: OfflineDecider | None = None
    ) -> HeldOut:
        """The labelled events from after that time, and the declines up to the last of them.

        By the champion's score alone, its false declines would count as fraud, and against a better
        challenger. The mean of both scores favours neither of two equal models, but would turn the
        fraud that a challenger forgot into the champion's mistakes. So the challenger's score
        counts for up to half, as far as it shows that it has not forgotten, and only if it was
        `retrained` on the retained examples. Another may lack one kind of fraud that is rare there.
        """
        last_us = self.times_us[self.has_label].max(initial=-np.inf)
        is_later = (self.times_us > after_us) & (self.times_us <= last_us)
        labelled, declines = (np.flatnonzero(is_later & (self.has_label == n)) for n in (1, 0))
        events = self.examples.events.take(declines)
        chance = champion.scores(events)
        if retrained:
            share = self._agreement_on_retained(champion, retrained) ** 2 / 2
            chance = (1 - share) * chance + share * retrained.scores(events)
        rows = self.examples.take(np.concatenate([labelled, declines, declines]))
        is_bad = np.append(self.examples.is_bad[labelled], np.repeat([True, False], len(declines)))
        shares = np.concatenate([np.ones(len(labelled)), chance, 1 - chance])
        examples = replace(rows, is_bad=is_bad, weights=rows.weights * shares)
        is_recent = (self.times_us > after_us - RECENT_US) & (self.times_us <= after_us)
        recent = self.examples.take(np.flatnonzero(is_recent & self.has_label))
        return HeldOut(examples, len(declines), breached_merchants(recent))

    def _agreement_on_retained(self, champion: OfflineDecider, challenger: OfflineDecider) -> float:
        """How much of the champion's score the challenger gives to the retained bad examples."""
        needed = {item.name for item in challenger.model.manifest.inputs}
        if not self.retained or not needed <= self.retained.events.columns.keys():
            return 0
        weights = self.retained.weights * self.retained.is_bad
        old, new = (model.scores(self.retained.events) for model in (champion, challenger))
        return float(weights @ np.minimum(old, new)) / max(float(weights @ old), 1e-9)
