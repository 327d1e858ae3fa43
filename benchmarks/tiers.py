"""Each fallback tier's quality and CPU time, as a Markdown table.

Payments follow the Handbook's protocol: the mean of four folds. Loans are the Taiwan credit set,
with a seeded 20% to train on and 30% to test on. Its flow has no window, so its model would stay at
its tier in an outage, and the row only compares the index with the model on the same inputs.

The CPU time is that of `Decider.decide`, in batches of 100: scores, policy and reasons. It leaves
out parsing, Redis and Kafka. `triton` gives the same scores as `local`.
"""

import argparse
import asyncio
import time
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np

from benchmarks.handbook import Handbook
from benchmarks.harness import TAIWAN, project_folder, run
from riskstream.core.columns import Integers, Mask
from riskstream.core.project.lineage import window_dependents
from riskstream.core.project.loader import load_project
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import BAD
from riskstream.core.records import OUTCOMES
from riskstream.decisions.pipeline.decider import Decider, Stopwatch
from riskstream.decisions.pipeline.served_model import ServedModel, explainer_of
from riskstream.inference.neighbours.loading import as_tier
from riskstream.inference.registry.model import Model
from riskstream.inference.scorer import LocalScorer
from riskstream.models.offline.history import load_history, with_features
from riskstream.models.screening.preparation import prepare_training
from riskstream.models.training.metrics import summarise
from riskstream.models.training.neighbours import build_neighbours
from riskstream.models.training.train import train_servable

_FIRST_DAY = date(2018, 7, 25)
_BATCH = 100
_COLUMNS = {
    "AUC": "{:.3f}",
    "Average precision": "{:.3f}",
    "Declined": "{:.2%}",
    "Reviewed": "{:.2%}",
    "Bad events stopped": "{:.1%}",
    "CPU an event": "{:.0f} µs",
}
Figures = dict[str, list[float]]
"""By tier, a value for each column."""


def main(folds: int) -> None:
    print("| Data | Tier | " + " | ".join(_COLUMNS) + " |")
    print("|---" * (2 + len(_COLUMNS)) + "|")
    for name, measure in (("Handbook", lambda: _handbook(folds)), ("Taiwan", _taiwan)):
        for tier, values in measure().items():
            cells = map(str.format, _COLUMNS.values(), values)
            print(f"| {name} | `{tier}` | " + " | ".join(cells) + " |", flush=True)


def _handbook(folds: int) -> Figures:
    book = Handbook.load()
    splits = (book.fold(_FIRST_DAY + timedelta(7 * n)) for n in range(folds))
    found = [_measure(book.project, book.flow, book.history, book.is_bad, *own) for own in splits]
    return {tier: np.mean([own[tier] for own in found], axis=0).tolist() for tier in found[0]}


def _taiwan() -> Figures:
    with project_folder() as folder:
        labels = ("--map", "label=default.payment.next.month", "--bad", "1", "--good", "0")
        run(folder, "init", "applications", TAIWAN, "--map", "id=ID", *labels)
        project = load_project(folder)
    flow = project.flow("applications")
    history = with_features(project, flow, load_history(project, flow, str(TAIWAN)))
    is_bad = history.unbiased_states(flow, None) == BAD
    draws = np.random.default_rng(0).random(len(is_bad))
    return _measure(
        project, flow, history, is_bad, *map(np.flatnonzero, (draws >= 0.8, draws < 0.3))
    )


def _measure(
    project: Project,
    flow: Flow,
    history: LabelledHistory,
    is_bad: Mask,
    trained_on: Integers,
    tested: Integers,
) -> Figures:
    events = history.events.take(tested)
    lost = window_dependents(flow) - {"score"}
    windowless = events.with_columns({name: np.full(len(events), np.nan) for name in lost})
    found = {}
    for tier, model in _tiers(flow, history, trained_on):
        served = ServedModel(model, LocalScorer(model), explainer_of(model)) if model else None
        own = events if tier == "local" else windowless
        found[tier] = asyncio.run(_figures(Decider(project, flow, served), own, is_bad[tested]))
    return found


def _tiers(
    flow: Flow, history: LabelledHistory, rows: Integers
) -> Iterator[tuple[str, Model | None]]:
    prepared, _ = prepare_training(flow, history, rows, "history", quiet=True)
    model = train_servable(prepared.flow, prepared.examples, "history")
    yield "local", model
    if stateless := model.stateless():
        yield "stateless", stateless
    stored = build_neighbours(prepared.flow, model, prepared.examples)
    assert stored
    yield "neighbours", as_tier(model.manifest, stored.to_bytes())
    yield "rules", None


async def _figures(decider: Decider, events: Events, is_bad: Mask) -> list[float]:
    rows = np.arange(len(events))
    batches = [events.take(own) for own in np.split(rows, rows[_BATCH::_BATCH])]
    entries = []
    began_s = time.process_time()
    for batch in batches:
        entries += await decider.decide(batch, [b""] * len(batch), Stopwatch())
    cpu_us = (time.process_time() - began_s) * 1e6 / len(events)
    outcomes = np.array([entry.outcome for entry in entries])
    # The rules give no score, so their outcomes rank the events.
    scores = np.array([e.outcome / len(OUTCOMES) if e.score is None else e.score for e in entries])
    metrics = summarise(scores, is_bad)
    shares = (np.mean(outcomes == OUTCOMES.index(own)) for own in ("decline", "review"))
    stopped = np.mean(outcomes[is_bad] > 0)
    return [metrics["auc"], metrics["average_precision"], *shares, stopped, cpu_us]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=4, choices=range(1, 5))
    main(parser.parse_args().folds)
