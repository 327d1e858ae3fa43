"""Training data from live traffic: the logged features, with the labels that have come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.queries.sampler import DecisionSampler
from riskstream.core.columns import Mask, Numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.labels import BAD, UNKNOWN
from riskstream.core.runtime.telemetry import note
from riskstream.inference.registry.model import RETAINED_FILE
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.early_labels import YoungEvents, usable_delays, weigh_young_events
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.retained_examples import replace_declines, retained_inputs
from riskstream.models.lifecycle.unlabelled_declines import UnlabelledDeclines
from riskstream.models.screening.running_loans import LoanWeights, loan_weights
from riskstream.models.training.training_set import TrainingSet


@dataclass(frozen=True)
class LoggedTrainingData:
    """A training set drawn from the audit log, with its events' times."""

    examples: TrainingSet
    times_us: Numbers
    is_real: Mask
    """False for a retained example that takes the place of declined events."""
    declines: UnlabelledDeclines
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    label_delays: Sequence[float] = ()
    """What the young events' weights go by."""

    def take(self, chosen: Mask) -> "LoggedTrainingData":
        rows = np.flatnonzero(chosen)
        examples, times_us = self.examples.take(rows), self.times_us[rows]
        return replace(self, examples=examples, times_us=times_us, is_real=self.is_real[rows])

    def labelled_after(self, after_us: float) -> "LoggedTrainingData":
        """The real events from after that time."""
        return self.take((self.times_us > after_us) & self.is_real)

    def held_out(self, after_us: float, *rivals: OfflineDecider) -> TrainingSet:
        """What the gate compares the rivals on: the later labelled events, and the declines among
        them.
        """
        labelled = self.labelled_after(after_us)
        declines = self.declines.imputed(after_us, labelled.times_us[-1], *rivals)
        return TrainingSet.concatenate([labelled.examples, declines], same_customers=True)

    @property
    def bad(self) -> int:
        """How many real customers had a bad event."""
        return len(np.unique(self.examples.customers[self.examples.is_bad & self.is_real]))


class TrainingDataLoader:
    """Loads a flow's recent decisions for retraining, less those under a data_quality alert."""

    def __init__(self, project: Project, flow: Flow, rollout: RolloutState) -> None:
        self._flow = flow
        self._registry = ModelRegistry(project, flow)
        self._sampler = DecisionSampler(project, flow)
        self._broken = list(rollout.broken.values())
        self._first_us = self._sampler.now_us - flow.retraining.history_us

    def traffic(self, from_us: float) -> tuple[LoggedDecisions, dict[int, int]]:
        """A sample of the decisions since then, and how many events each hour really had."""
        return self._sampler.traffic(self._is_sound, max(from_us, self._first_us))

    def load(self, champion: OfflineDecider) -> LoggedTrainingData:
        """The events that can be learned from, weighted for sampling, exploration and their age.

        Declined events never get a label, so the champion's retained examples take their place.
        """
        flow = self._flow
        now_us = self._sampler.now_us
        if flow.labelling.maturity_us is None:  # Loans need a label each, which tells the time too.
            now_us = max(now_us, self._sampler.last_label_us())
        delays = usable_delays(flow, champion.model.manifest)
        is_early = flow.retraining.early_labels
        until_us = now_us - delays.maturity_us if delays.maturity_us and not is_early else np.inf
        logged, weights, labels = self._sampler.labelled(self._is_sound, self._first_us, until_us)
        matured = np.full(len(logged), flow.labelling.maturity_us is not None)
        states = logged.label_states(flow, labels, matured)
        is_explorable = ~np.isnan(logged.propensities) & logged.is_live
        weights = weights / np.where(is_explorable & ~logged.stopped, logged.propensities, 1)
        young = YoungEvents.none(len(logged), champion.model.manifest.training.label_delays)
        if is_early:
            young = weigh_young_events(flow, logged, labels, states, delays, now_us)
        found = LoanWeights(weights * young.weights * (states != UNKNOWN))
        if flow.lending:
            found = loan_weights(flow, logged.events.columns, states, ~logged.stopped, weights)
        known = np.flatnonzero(found.weights)
        every = TrainingSet.of(flow, logged.events, states == BAD)
        parts = [(replace(every, weights=found.weights).take(known), logged.times_us[known])]

        is_drawn = np.random.default_rng(0).random(len(logged)) < young.shares
        unseen = np.flatnonzero(logged.stopped & (states == UNKNOWN) & ~is_explorable & is_drawn)
        threshold = champion.policy.thresholds.get("decline", np.inf)
        # What only a rule declines, the rule goes on declining, so no model need learn it.
        unseen = unseen[champion.scores(logged.events.take(unseen)) >= threshold]
        times_us = logged.times_us[unseen]
        if len(unseen) and (packed := self._retained_examples(champion)):
            parts.append(replace_declines(packed, champion, times_us, weights[unseen].sum()))
        declines = UnlabelledDeclines(replace(every, weights=weights).take(unseen), times_us)
        notes = [*found.notes, *young.notes]
        return LoggedTrainingData(
            *_joined(parts), declines, notes, found.warnings, young.delay_days
        )

    def _is_sound(self, times_us: Numbers) -> Mask:
        """Which times lie outside every data_quality alert."""
        sound = np.ones(len(times_us), bool)
        for first_us, last_us in self._broken:
            sound &= (times_us < first_us) | (times_us > (np.inf if last_us is None else last_us))
        return sound

    def _retained_examples(self, champion: OfflineDecider) -> bytes | None:
        """The champion's retained examples, if they have all of the flow's model inputs."""
        if not (packed := self._registry.attachment(champion.model, RETAINED_FILE)):
            return None
        known = retained_inputs(packed)
        if new := [name for name in self._flow.model_inputs if name not in known]:
            note(f"nothing stands in for the declined events, as the champion lacks '{new[0]}'")
            return None
        return packed


def _joined(parts: list[tuple[TrainingSet, Numbers]]) -> tuple[TrainingSet, Numbers, Mask]:
    """Merges the real events, which come first, with any retained examples, in time order.

    Returns them, their times, and which are real.
    """
    names = parts[-1][0].events.columns.keys()
    sets = [
        replace(part, events=Events(part.events.ids, {n: part.events.columns[n] for n in names}))
        for part, _ in parts
    ]
    times_us = np.concatenate([times_us for _, times_us in parts])
    order = np.argsort(times_us, kind="stable")
    examples = TrainingSet.concatenate(sets).take(order)
    return examples, times_us[order], order < len(sets[0])
