"""Training on a history, and deciding one."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager

import numpy as np

from riskstream.core.columns import Integers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.records import Decision
from riskstream.decisions.pipeline.decider import Decider, Stopwatch, claims_of
from riskstream.decisions.pipeline.render import render
from riskstream.decisions.pipeline.served_model import ServedModel
from riskstream.decisions.pipeline.split import arm_deciders, joined
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.registry.experiments import running_experiment
from riskstream.inference.registry.model import Model
from riskstream.inference.scorer import LocalScorer
from riskstream.models.screening.preparation import (
    describe_leak,
    labelled_examples,
    prepare_training,
)
from riskstream.models.training.training_set import TrainingSet

BATCH_ROWS = 10_000


def training_set_of(
    flow: Flow, history: LabelledHistory, rows: Integers, source: str, as_of_us: float | None = None
) -> TrainingSet:
    """These rows as a training set, without the events that are not known to be good or bad."""
    return labelled_examples(flow, history, rows, source, as_of_us).examples


def train_on(
    flow: Flow, history: LabelledHistory, rows: Integers, source: str, as_of_us: float | None = None
) -> Model:
    """A model trained on these rows. It is not registered, so a leak is only a warning."""
    from riskstream.models.training.train import train_model

    prepared, leaks = prepare_training(flow, history, rows, source, as_of_us)
    prepared.warnings += [f"{describe_leak(flow, leak)}. Trust no figure" for leak in leaks]
    return prepared.noted_in(train_model(prepared.flow, prepared.examples, source))


def local_decider(project: Project, flow: Flow, model: Model | None) -> Decider:
    """A decider that scores in this process."""
    return Decider(project, flow, _served_locally(model))


def _served_locally(model: Model | None) -> ServedModel | None:
    return ServedModel(model, LocalScorer(model), Explainer(model)) if model else None


def in_batches(parts: Iterable[Events], size: int) -> Iterator[Events]:
    """The parts' events in batches of `size`, wherever the parts begin and end."""
    held: list[Events] = []
    room = size
    for part in parts:
        start = 0
        while start < len(part):
            end = min(start + room, len(part))
            held.append(part.take(np.arange(start, end)))
            room -= end - start
            start = end
            if not room:
                yield held[0] if len(held) == 1 else Events.concatenate(held)
                held, room = [], size
        del part  # Or it would still be in memory while the next one is made.
    if held:
        yield Events.concatenate(held)


def decide_events(
    project: Project, flow: Flow, model: Model | None, events: Events, triton: str | None = None
) -> Generator[list[Decision], None, None]:
    """Decides events that have their features, a batch at a time, on `triton` if it is given."""
    with open_decider(project, flow, model, triton) as decide:
        yield from map(decide, in_batches([events], BATCH_ROWS))


@contextmanager
def open_decider(
    project: Project, flow: Flow, model: Model | None, triton: str | None
) -> Iterator[Callable[[Events], list[Decision]]]:
    """A function that decides a batch as a worker would, and records nothing."""
    with asyncio.Runner() as runner, ExitStack() as ending:
        if triton and model:
            from riskstream.inference.servers.bulk import open_bulk_scorer

            resources = AsyncExitStack()
            ending.callback(lambda: runner.run(resources.aclose()))
            opening = open_bulk_scorer(triton, project.name, model, project.triton)
            scorer = runner.run(resources.enter_async_context(opening))
            served: ServedModel | None = ServedModel(model, scorer, Explainer(model))
        else:
            served = _served_locally(model)
        experiment = running_experiment(project, flow)
        decider = joined(arm_deciders(project, flow, served, experiment), experiment)

        def decide(batch: Events) -> list[Decision]:
            claims = claims_of(project, flow, batch)
            entries = runner.run(decider.decide(batch, claims, Stopwatch()))
            rendered = render(flow, batch, entries, decider.contexts, recorded=False)
            return [decision for decision, _, _ in rendered]

        yield decide
