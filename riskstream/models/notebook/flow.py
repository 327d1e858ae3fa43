"""A project and its flows, as Python objects."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.audit.reports.export import DecisionExporter
from riskstream.core.errors import InputError
from riskstream.core.project.loader import load_project
from riskstream.core.project.model import Project
from riskstream.models.importing.training_data import TrainingData
from riskstream.models.notebook.arguments import (
    Events,
    Moment,
    Streams,
    as_labels,
    as_names,
    as_period,
    as_source,
    beside_event_loop,
)
from riskstream.models.notebook.results import Backtest, ModelVersion, version_of
from riskstream.models.offline.run import OfflineRun
from riskstream.streams.groups import read_as


def open(folder: str | os.PathLike[str] = ".") -> "RiskProject":  # noqa: A001
    """Opens the project in a folder, and checks its `riskstream.yaml`."""
    return RiskProject(Path(folder).resolve())


class RiskProject:
    """A project's folder. Each call reads the project file anew, so edits to it count at once."""

    def __init__(self, folder: Path) -> None:
        self.folder: Path = folder
        _load(folder)

    @property
    def flows(self) -> list[str]:
        """The names of its flows."""
        return list(_load(self.folder).flows)

    def flow(self, name: str) -> "RiskFlow":
        """One of its flows."""
        return RiskFlow(self.folder, _load(self.folder).flow(name).name)

    def __repr__(self) -> str:
        return f"<RiskProject in {self.folder}>"


class RiskFlow:
    """One flow of a project. Its methods do what the commands of the same names do.

    `events`, `history` and `labels` are each a path, or a pandas, polars or Arrow table. `since` is
    inclusive and `until` exclusive, and earlier events still count in the windows. `streams` has,
    by name, the history of each stream or other flow that the windows read.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self.name: str = name

    @beside_event_loop
    def features(
        self,
        events: Events,
        *,
        labels: Events | None = None,
        streams: Streams = None,
        since: Moment = None,
        until: Moment = None,
    ) -> pa.Table:
        """Each event's `event_id` and features, as they were at its own time.

        The rows of a table keep their order, and those of a file come in time order.
        """
        return pa.concat_tables(self._run(events, labels, streams, since, until).features()[1])

    @beside_event_loop
    def training_data(
        self,
        events: Events,
        *,
        labels: Events | None = None,
        streams: Streams = None,
        since: Moment = None,
        until: Moment = None,
    ) -> TrainingData:
        """The inputs, labels and weights that `train` would learn from, to fit your own model
        on.
        """
        return self._run(events, labels, streams, since, until).training_data()

    @beside_event_loop
    def train(
        self,
        events: Events,
        *,
        model: str | None = None,
        champion: bool = False,
        labels: Events | None = None,
        streams: Streams = None,
        since: Moment = None,
        until: Moment = None,
        allow_leak: Sequence[str] = (),
        reject_inference: bool = False,
    ) -> ModelVersion:
        """Trains a model of the kind `model`, or of the flow's own, and registers it."""
        run = self._run(events, labels, streams, since, until)
        trained = run.train(model, champion, as_names(allow_leak), reject_inference)
        return version_of(run.project, run.flow, trained)

    @beside_event_loop
    def register(
        self,
        model: Any,
        history: Events,
        *,
        inputs: Sequence[str] | None = None,
        champion: bool = False,
        labels: Events | None = None,
        streams: Streams = None,
        since: Moment = None,
        until: Moment = None,
        allow_leak: Sequence[str] = (),
    ) -> ModelVersion:
        """Registers a fitted scikit-learn, LightGBM, XGBoost or torch model, or a model's file.

        `inputs` are the fields and features that it takes, in its order, if it has other names for
        them or none.
        """
        from riskstream.models.importing.registration import ModelImport

        run = self._run(history, labels, streams, since, until)
        wanted = ModelImport.of(model, as_names(inputs))
        imported = run.import_model(wanted, champion, as_names(allow_leak))
        return version_of(run.project, run.flow, imported)

    @beside_event_loop
    def register_score(
        self,
        field: str,
        history: Events,
        *,
        champion: bool = False,
        labels: Events | None = None,
        streams: Streams = None,
        since: Moment = None,
        until: Moment = None,
        allow_leak: Sequence[str] = (),
    ) -> ModelVersion:
        """Registers a score that arrives in the event, such as a vendor's, as a model."""
        from riskstream.models.importing.registration import ModelImport

        run = self._run(history, labels, streams, since, until)
        imported = run.import_model(ModelImport.of_score(field), champion, as_names(allow_leak))
        return version_of(run.project, run.flow, imported)

    @beside_event_loop
    def score(
        self,
        events: Events,
        *,
        labels: Events | None = None,
        streams: Streams = None,
        since: Moment = None,
        until: Moment = None,
    ) -> pa.Table:
        """Each event's decision, as a worker would make it. Nothing is published or recorded.

        The rows are in the same order as those of `features`.
        """
        return pa.concat_tables(self._run(events, labels, streams, since, until).decisions()[1])

    @beside_event_loop
    def backtest(
        self,
        events: Events,
        *,
        labels: Events | None = None,
        streams: Streams = None,
        since: Moment = None,
        until: Moment = None,
        candidate: str | os.PathLike[str] | None = None,
        compare: str | None = None,
        k: int = 100,
    ) -> Backtest:
        """Measures quality, money and each rule's effect on past events."""
        if k < 1:
            raise InputError("k must be at least 1")
        run = self._run(events, labels, streams, since, until)
        return Backtest(run.backtest(Path(candidate) if candidate else None, compare, k))

    @beside_event_loop
    def decisions(self, since: Moment = None, until: Moment = None) -> pa.Table:
        """The flow's archived decisions, with the columns of `audit export`. Each event has one."""
        project = _load(self._folder)
        wanted = DecisionFilter(project.flow(self.name).name, *as_period(project, since, until))
        log = AuditLog(project)
        log.require_archive()
        exporter = DecisionExporter(log, wanted)
        tables = exporter.tables("Reading decisions")
        return pa.concat_tables([exporter.schema.empty_table(), *tables])

    def _run(
        self, events: Events, labels: Events | None, streams: Streams, since: Moment, until: Moment
    ) -> OfflineRun:
        project = _load(self._folder)
        source, period = as_source(events, "events"), as_period(project, since, until)
        others = {name: as_source(own, name) for name, own in (streams or {}).items()}
        return OfflineRun.checked(
            project, project.flow(self.name), source, as_labels(labels), period, others
        )

    def __repr__(self) -> str:
        return f"<RiskFlow {self.name} in {self._folder}>"


def _load(folder: Path) -> Project:
    project = load_project(folder)
    read_as(project)
    return project
