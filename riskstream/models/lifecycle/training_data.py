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
from riskstream.inference.registry.model import RETAINED_FILE
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.early_labels import YoungEvents, usable_delays, weigh_young_events
from riskstream.models.lifecycle.gate_events import GateEvents
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.retained_examples import declined_examples, replace_declines
from riskstream.models.screening.running_loans import LoanWeights, loan_weights
from riskstream.models.training.training_set import TrainingSet

_NOTHING_RETAINED = (
    "this model does not learn from the events that its predecessor declined, as that retained no "
    "examples with all of today's inputs; train on a file that has their labels"
)


@dataclass(frozen=True)
class LoggedTrainingData:
    """A training set drawn from the audit log, with its events' times."""

    examples: TrainingSet
    times_us: Numbers
    is_real: Mask
    """False for a retained example that takes the place of declined events."""
    for_gate: GateEvents
    """Of the whole period, whatever `take` chose."""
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
        scores = champion.scores(logged.events.take(unseen))
        declines, warnings = unseen[scores >= threshold], list(found.warnings)
        packed = self._registry.attachment(champion.model, RETAINED_FILE)
        retained = declined_examples(packed, champion) if packed else None
        if retained and set(flow.model_inputs) <= retained.events.columns.keys():
            if len(declines):
                count = weights[declines].sum()
                parts.append(replace_declines(retained, logged.times_us[declines], count))
        elif len(declines):
            warnings.append(_NOTHING_RETAINED)

        # The threshold may have been raised since, which must not hide the declines from the gate.
        least = min(threshold, champion.model.manifest.thresholds.get("decline", np.inf))
        rows = np.union1d(known, unseen[scores >= least])
        has_label = found.weights > 0
        gated = replace(every, weights=np.where(has_label, found.weights, weights)).take(rows)
        for_gate = GateEvents(gated, logged.times_us[rows], has_label[rows], retained)
        notes = [*found.notes, *young.notes]
        return LoggedTrainingData(*_joined(parts), for_gate, notes, warnings, young.delay_days)

    def _is_sound(self, times_us: Numbers) -> Mask:
        """Which times lie outside every data_quality alert."""
        sound = np.ones(len(times_us), bool)
        for first_us, last_us in self._broken:
            sound &= (times_us < first_us) | (times_us > (np.inf if last_us is None else last_us))
        return sound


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
