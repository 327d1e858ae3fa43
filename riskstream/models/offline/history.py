"""Loading a flow's history from a file or an archive, and computing its features offline."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from riskstream.audit.log import AuditLog
from riskstream.core.columns import Columns, Integers
from riskstream.core.errors import InputError
from riskstream.core.project.archived import as_archived
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import Document
from riskstream.core.readers.files.chunks import MemoryTable, read_chunks
from riskstream.core.readers.history import (
    Enrich,
    HistoryReader,
    LabelledHistory,
    Part,
    for_own_file,
    read_history,
)
from riskstream.core.readers.label_reports import join_reports, read_label_file
from riskstream.core.readers.labels import LabelVersions
from riskstream.core.readers.related import DECIDED, RelatedHistory, recorded_outcomes
from riskstream.core.records import OUTCOMES, Fault
from riskstream.core.runtime.telemetry import Advance
from riskstream.evidence.inputs import source_columns
from riskstream.evidence.offline import evidence_columns, recorded_columns
from riskstream.feature_store.live_tables import LiveTables
from riskstream.feature_store.offline import offline_windows
from riskstream.inference.registry.model import Model
from riskstream.models.offline.finishing import FeatureFinisher
from riskstream.models.offline.own_declines import with_own_declines
from riskstream.models.offline.related import NO_EVENTS, Histories, lacking_history, with_related


def archive_named(project: Project, source: str) -> str | None:
    """The archive that a command's FILE argument names, as a folder or a URL. None for a file.

    `archive`, and the path that the project file gives, are the project's own archive, wherever the
    command is run. Any other folder is looked for in the current one, then in the project's.
    """
    if "://" in source:
        return source
    if Path(source).is_file():
        return None
    in_project = (project.folder / source).resolve()
    is_own = source.rstrip("/") == "archive" or str(in_project) == project.archive
    if is_own and not source.startswith("./"):
        return project.archive
    return next((str(folder) for folder in (Path(source), in_project) if folder.is_dir()), None)


def load_history(
    project: Project,
    flow: Flow,
    source: str | MemoryTable,
    labels: Path | MemoryTable | None = None,
    live_tables: bool = False,
    others: Histories | None = None,
    advance: Advance = lambda _: None,
) -> LabelledHistory:
    """Reads a flow's events and labels. The events get every feature that needs no window.

    With `others`, even if that is empty, it also loads what the flow's windows read. `advance` is
    told the size of each chunk that is read.
    """
    reports = read_label_file(project, flow, labels) if labels else []
    before_windows = enrichment(project, flow, live_tables)

    def enrich(events: Events) -> tuple[Events, dict[int, Fault]]:
        advance(len(events))
        return before_windows(events)

    location = archive_named(project, source) if isinstance(source, str) else None
    if location:
        history = _from_archive(AuditLog(project, location=location), flow, enrich)
    else:
        reader, parts = open_file(project, flow, source, enrich)
        history = with_file_outcomes(flow, reader.whole(parts))
    if labels:
        history = join_reports(flow, history, reports, str(labels))
    if others is None:
        return history
    return with_related(project, flow, history, others, location, partial(_load_other, project))


def enrichment(project: Project, flow: Flow, live_tables: bool = False) -> Enrich:
    """What gives events the features that need no window."""
    with closing(LiveTables(project, [flow], live_tables)) as tables:
        return tables.enricher(flow).before_windows


def _from_archive(log: AuditLog, flow: Flow, enrich: Enrich) -> LabelledHistory:
    name = log.archive.name
    if not log.has("backfill", "audit"):
        raise InputError(f"{name} is neither a file nor an archive with events in it")

    def recorded(documents: Sequence[Document]) -> Columns:
        return {**recorded_columns(flow, documents), **recorded_outcomes(flow, documents)}

    history = read_history(log.project, as_archived(flow), log.events(flow), name, enrich, recorded)
    return join_reports(flow, replace(history, is_archive=True), log.labels(flow.name), name)


def open_file(
    project: Project, flow: Flow, source: str | MemoryTable, enrich: Enrich
) -> tuple[HistoryReader, Iterator[Part]]:
    """A file's reader, and its parts, which are still to be read."""
    file = Path(source) if isinstance(source, str) else source
    reader = HistoryReader(project, for_own_file(flow, read_chunks(file)), str(source))
    return reader, reader.parts(read_chunks(file), enrich, partial(source_columns, flow.evidence))


def with_file_outcomes(flow: Flow, history: LabelledHistory) -> LabelledHistory:
    """A file's history with the column `DECIDED`, if the flow's windows need it."""
    if not flow.has_deferred_series:
        return history
    outcomes = history.was_declined * OUTCOMES.index("decline")
    return replace(history, events=history.events.with_columns({DECIDED: outcomes}))


def _load_other(project: Project, other: Flow, source: str | MemoryTable) -> LabelledHistory:
    """The history of a source that another flow reads. Unlike that flow's, it may be empty."""
    if source != NO_EVENTS:
        location = archive_named(project, source) if isinstance(source, str) else None
        if not location or AuditLog(project, location=location).latest_events(other.name, 1):
            return load_history(project, other, source)
    columns = {
        name: np.empty(0, object if variable.kind.is_text else float)
        for name, variable in other.variables.items()
    }
    versions = LabelVersions.declines(np.empty(0, np.int64), np.empty(0))
    return LabelledHistory(Events([], columns), versions, True, np.empty(0, bool))


def with_features(
    project: Project,
    flow: Flow,
    history: LabelledHistory,
    rows: Integers | None = None,
    model: Model | None = None,
    lists_as_of_events: bool = True,
) -> LabelledHistory:
    """Adds window features and evidence. Only `rows` have their documents and text examined.

    The windows know of the events that the flow's rules, and `model`, would have declined. Managed
    lists are read as they were at each event's time, or else as they are now.
    """
    if flow.reads and not history.related:
        raise lacking_history(flow, list(flow.reads))
    related = history.related or RelatedHistory()
    windows = offline_windows(flow, history.events, history.marks(flow), related)
    events = history.events.with_columns(evidence_columns(project, flow, history, rows))
    first_us = history.times_us.min(initial=np.inf)
    finisher = FeatureFinisher(project, flow, first_us, lists_as_of_events)
    events = finisher.finished(events, windows)
    finisher.tally(events)
    finisher.report()
    return with_own_declines(project, flow, replace(history, events=events), model)
