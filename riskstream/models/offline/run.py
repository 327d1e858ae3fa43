"""Work on a flow's history, as both the commands and the Python API do it."""

from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from riskstream.core.columns import Integers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.files.chunks import MemoryTable
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import note, progress, warn
from riskstream.decisions.checks.flow_warnings import warnings_at_load
from riskstream.inference.registry.model import InputMismatchError, Model
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.importing.training_data import TrainingData, arrow_column, training_data_of
from riskstream.models.offline.decision_table import decision_schema, decision_tables
from riskstream.models.offline.history import load_history, with_features
from riskstream.models.offline.models import BATCH_ROWS, in_batches
from riskstream.models.offline.own_declines import needs_deciding
from riskstream.models.offline.related import Histories
from riskstream.models.offline.spilled.features import featured_slabs
from riskstream.models.offline.spilled.history import SpilledHistory
from riskstream.models.offline.spilled.loading import load_or_spill
from riskstream.models.screening.preparation import allowing_leaks, describe_leak, prepare_training

if TYPE_CHECKING:
    from riskstream.models.backtest.report import BacktestReport
    from riskstream.models.importing.registration import ModelImport

Period = tuple[int | None, int | None]
Tables = tuple[pa.Schema, Generator[pa.Table, None, None]]
_MOST_WARNINGS, _ROWS_AT_ONCE = 10, 50_000


@dataclass(frozen=True)
class OfflineRun:
    """A flow, a history, and the period of it to work on. Earlier events only warm the windows."""

    project: Project
    flow: Flow
    source: str | MemoryTable
    labels: Path | MemoryTable | None
    period: Period
    others: Histories = field(default_factory=dict)

    @classmethod
    def checked(
        cls,
        project: Project,
        flow: Flow,
        source: str | MemoryTable,
        labels: Path | MemoryTable | None,
        period: Period,
        others: Histories,
    ) -> "OfflineRun":
        """A run, once the first of `check`'s warnings have been shown."""
        warnings = warnings_at_load(project, flow)
        for warning in warnings[:_MOST_WARNINGS]:
            warn(str(warning))
        if more := len(warnings[_MOST_WARNINGS:]):
            name = flow.name
            warn(f"{name} has {more} more warnings; see them with: riskstream check {name}")
        return cls(project, flow, source, labels, period, others)

    @cached_property
    def history(self) -> LabelledHistory:
        """The events, still without their windows."""
        return load_history(self.project, self.flow, self.source, self.labels, others=self.others)

    @cached_property
    def rows(self) -> Integers:
        return self.history.rows_between(*self.period)

    def featured(self) -> LabelledHistory:
        """The history with its features, as they would be with the champion deciding."""
        is_needed = needs_deciding(self.flow, self.history)
        return self._with_features(self._fitting_champion() if is_needed else None)

    def features(self, history: LabelledHistory | None = None) -> Tables:
        """Each event's id and computed values. `history` is this run's, if it has them already."""
        if history is None:
            parts = self._featured_parts(self._fitting_champion, lists_as_of_events=True)
        else:
            parts = self._parts_to_give(history)
        flow = self.flow

        def table(events: Events) -> pa.Table:
            columns = {n: arrow_column(flow, n, events.columns[n]) for n in flow.computed}
            return pa.table({"event_id": pa.array(events.ids, pa.string()), **columns})

        schema = table(Events([], dict.fromkeys(flow.computed, np.empty(0, object)))).schema
        return schema, _tables_of(parts, lambda own: map(table, in_batches(own, _ROWS_AT_ONCE)))

    def decisions(self, triton: str | None = None) -> Tables:
        """Each event's decision, by the flow's champion and rules."""
        if not (model := ModelRegistry(self.project, self.flow).champion()):
            note(f"{self.flow.name} has no model yet, so its rules alone decide")
        parts = self._featured_parts(lambda: model, lists_as_of_events=False)
        make = partial(decision_tables, self.project, self.flow, model, triton=triton)
        return decision_schema(self.flow), _tables_of(parts, make)

    def training_data(self) -> TrainingData:
        """What `train` would learn from. A leak is only a warning, as nothing is registered."""
        prepared, leaks = prepare_training(self.flow, self._with_features(), self.rows, self._name)
        for text in prepared.notes:
            note(text)
        for text in (*prepared.warnings, *(describe_leak(self.flow, leak) for leak in leaks)):
            warn(text)
        return training_data_of(prepared.flow, prepared.examples)

    def train(
        self, kind: str | None, as_champion: bool, allow_leak: Collection[str], infers_rejects: bool
    ) -> Model:
        from riskstream.models.lifecycle.attachments import train_and_register
        from riskstream.models.training.train import check_trainable, with_kind

        flow = allowing_leaks(with_kind(self.flow, kind), allow_leak)
        check_trainable(flow)
        data = self._with_features(), self.rows, self._name
        model = train_and_register(
            self.project, flow, *data, as_champion, current_user(), infers_rejects=infers_rejects
        )
        return _reported(model)

    def import_model(
        self, wanted: "ModelImport", as_champion: bool, allow_leak: Collection[str]
    ) -> Model:
        from riskstream.models.importing.registration import import_and_register

        flow = allowing_leaks(self.flow, allow_leak)
        data = self._with_features(), self.rows, self._name
        model = import_and_register(self.project, flow, *data, wanted, as_champion, current_user())
        return _reported(model)

    def backtest(self, candidate: Path | None, compare: str | None, k: int) -> "BacktestReport":
        from riskstream.core.project.loader import load_project
        from riskstream.models.backtest.evaluation import BacktestOptions, backtest

        other = load_project(self.project.folder, candidate) if candidate else None
        options = BacktestOptions(
            self.source, self.labels, *self.period, other, compare, k, self.others
        )
        return backtest(self.project, self.flow, options)

    @property
    def _name(self) -> str:
        return Path(str(self.source)).name

    def _with_features(self, model: Model | None = None) -> LabelledHistory:
        return with_features(self.project, self.flow, self.history, self.rows, model)

    def _fitting_champion(self) -> Model | None:
        try:
            return ModelRegistry(self.project, self.flow).champion()
        except InputMismatchError:
            note(
                "the champion's inputs have changed, so only the rules' declines are in the windows"
            )
            return None

    def _featured_parts(
        self, deciding: Callable[[], Model | None], lists_as_of_events: bool
    ) -> Generator[Events, None, None]:
        """The period's events with their features. Bad input is refused before this returns.

        `deciding` gives the model whose declines are in the windows, if any depend on that.
        """
        project, flow = self.project, self.flow
        history = load_or_spill(project, flow, self.source, self.labels, self.others)
        if isinstance(history, SpilledHistory):
            parts = featured_slabs(project, history, self.period, deciding, lists_as_of_events)
            next(parts)
            return parts
        model = deciding() if needs_deciding(flow, history) else None
        rows = history.rows_between(*self.period)
        history = with_features(project, flow, history, rows, model, lists_as_of_events)
        return self._parts_to_give(history)

    def _parts_to_give(self, history: LabelledHistory) -> Generator[Events, None, None]:
        """The period's events: in time order, but for a table, whose own rows they must line up
        with.
        """
        rows = history.rows_between(*self.period)
        if isinstance(self.source, MemoryTable) and history.lines is not None:
            rows = rows[np.argsort(history.lines[rows])]
        with progress("Writing", len(rows)) as advance:
            for part in np.split(rows, range(BATCH_ROWS, len(rows), BATCH_ROWS)):
                yield history.events.take(part)
                advance(len(part))


def _tables_of(
    parts: Generator[Events, None, None], make: Callable[[Iterable[Events]], Iterable[pa.Table]]
) -> Generator[pa.Table, None, None]:
    """The tables that are made of the parts. Whatever ends them also frees the parts' files."""
    with closing(parts):
        yield from make(parts)


def _reported(model: Model) -> Model:
    for text in model.manifest.training.notes:
        note(text)
    for text in model.manifest.training.warnings:
        warn(text)
    return model
