"""Training on a history, and deciding one."""

import asyncio
from collections.abc import Iterator

import numpy as np

from riskstream.columns import Integers
from riskstream.errors import InputError
from riskstream.inference.scorer import LocalScorer
from riskstream.pipeline.decider import Decider, Serving, Stopwatch, claims_of
from riskstream.pipeline.rendering import render
from riskstream.project.model import Flow, Project
from riskstream.readers.events import Events
from riskstream.readers.history import History
from riskstream.readers.labels import BAD, UNKNOWN
from riskstream.records import Decision
from riskstream.registry import Model
from riskstream.telemetry import note, progress

_BATCH = 10_000


def train_on(
    flow: Flow, history: History, rows: Integers, source: str, as_of_us: float | None = None
) -> Model:
    """Leaves out the events that are not known to be good or bad."""
    from riskstream.training.trees import train_trees

    if not len(history.versions.event):
        raise InputError(f"{source} has no labels; map the flow's label role, or pass --labels")
    states = history.fair_states(flow, as_of_us)[rows]
    if unknown := int((states == UNKNOWN).sum()):
        note(f"{unknown:,} events are left out of training, as unlabelled or too recent to judge")
    known = states != UNKNOWN
    return train_trees(flow, history.events.take(rows[known]), states[known] == BAD, source)


def local_decider(project: Project, flow: Flow, model: Model | None) -> Decider:
    return Decider(project, flow, Serving(model, LocalScorer(model)) if model else None)


def decide_events(
    project: Project, flow: Flow, model: Model | None, events: Events
) -> Iterator[list[Decision]]:
    """The events must have their features."""
    decider = local_decider(project, flow, model)
    with asyncio.Runner() as runner, progress("Deciding", len(events)) as advance:
        for start in range(0, len(events), _BATCH):
            batch = events.take(np.arange(start, min(start + _BATCH, len(events))))
            rulings = runner.run(
                decider.decide(batch, claims_of(project, flow, batch), Stopwatch())
            )
            rendered = render(flow, batch, rulings, decider.contexts, recorded=False)
            yield [decision for decision, _, _ in rendered]
            advance(len(batch))
