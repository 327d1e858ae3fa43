"""Sharing a flow's traffic between two deciders: for a canary model, or for an experiment."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b

import numpy as np

from riskstream.core.columns import Mask, Numbers
from riskstream.core.project.model import Experiment, Flow, Project
from riskstream.core.readers.events import Events, customers_of
from riskstream.core.records import ExperimentArm
from riskstream.decisions.ledger.entries import DecisionContext, LedgerEntry
from riskstream.decisions.pipeline.decider import Decider, Stopwatch
from riskstream.decisions.pipeline.served_model import ServedModel


def _draws(salt: str, units: Sequence[str]) -> Numbers:
    hashes = (blake2b(f"{salt} {unit}".encode(), digest_size=4).digest() for unit in units)
    return np.asarray(np.frombuffer(b"".join(hashes), ">u4") / 2**32)


def canary_draws(flow: Flow, events: Events, canary: str) -> Numbers:
    """A number from 0 to 1 for each event, the same for all of one customer's events.

    Each canary gets different numbers, so the same customers do not test every model.
    """
    return _draws(canary, customers_of(flow, events))


def in_canary(flow: Flow, canary: str, events: Events) -> Mask:
    return canary_draws(flow, events, canary) < flow.rollout.canary_share


def in_treatment(experiment: Experiment, events: Events) -> Mask:
    """The events that get the experiment's policy. Raising its share keeps all that had it."""
    units = events.columns[experiment.by] if experiment.by else events.ids
    own = [unit or event_id for unit, event_id in zip(units, events.ids, strict=True)]
    return _draws(f"experiment {experiment.name}", own) < experiment.share


class TrafficSplit:
    """A decider that sends the chosen events to a second decider, and the rest to the first."""

    def __init__(
        self, first: "AnyDecider", second: "AnyDecider", choose: Callable[[Events], Mask]
    ) -> None:
        self._deciders, self._choose = (first, second), choose
        self.contexts: dict[bytes, DecisionContext] = first.contexts | second.contexts
        self.decide_invalid: Callable[[bytes], LedgerEntry] = first.decide_invalid

    async def decide(
        self, events: Events, claims: Sequence[bytes], watch: Stopwatch, cause: str | None = None
    ) -> list[LedgerEntry]:
        is_chosen = self._choose(events)
        entries: dict[int, LedgerEntry] = {}
        watches = (Stopwatch(watch.deadline), Stopwatch(watch.deadline))

        async def decide_arm(arm: int) -> None:
            if rows := np.flatnonzero(is_chosen == arm).tolist():
                own = events.take(rows), [claims[row] for row in rows], watches[arm], cause
                entries.update(zip(rows, await self._deciders[arm].decide(*own), strict=True))

        await asyncio.gather(decide_arm(0), decide_arm(1))
        watch.timings.score_ms = max(own.timings.score_ms for own in watches)
        watch.timings.policy_ms = round(max(watch.lap() - watch.timings.score_ms, 0), 3)
        return [entries[row] for row in range(len(events))]


AnyDecider = Decider | TrafficSplit


def arm_deciders(
    project: Project, flow: Flow, served: ServedModel | None, experiment: Experiment | None
) -> list[Decider]:
    """The flow's decider, and that of the treatment if an experiment is running."""
    if not experiment:
        return [Decider(project, flow, served)]
    return [
        Decider(project, flow, served, ExperimentArm(experiment.name, "control")),
        Decider(project, flow.treatment, served, ExperimentArm(experiment.name, "treatment")),
    ]


def joined(arms: Sequence[Decider], experiment: Experiment | None) -> AnyDecider:
    """One decider for all of a flow's events, from those that `arm_deciders` gives."""
    if not experiment:
        return arms[0]
    return TrafficSplit(arms[0], arms[1], partial(in_treatment, experiment))
