"""Loading a flow's history from a file or an archive, and computing its features offline."""

from collections.abc import Sequence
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
from riskstream.core.readers.events import FAILED, Events
from riskstream.core.readers.fields.mapping import Document
from riskstream.core.readers.files.chunks import MemoryTable, read_chunks
from riskstream.core.readers.history import Enrich, LabelledHistory, for_own_file, read_history
from riskstream.core.readers.label_reports import join_reports, read_label_file
from riskstream.core.readers.labels import LabelVersions
from riskstream.core.readers.related import DECIDED, RelatedHistory, recorded_outcomes
from riskstream.core.records import OUTCOMES
from riskstream.core.runtime.telemetry import warn
from riskstream.evidence.inputs import source_columns
from riskstream.evidence.offline import evidence_columns, recorded_columns
from riskstream.feature_store.enricher import Enricher
from riskstream.feature_store.live_tables import LiveTables
from riskstream.feature_store.offline import offline_windows
from riskstream.inference.registry.model import Model
from riskstream.models.offline.own_declines import with_own_declines
from riskstream.models.offline.past_lists import warn_of_later_entries, with_list_times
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
) -> LabelledHistory:
    """Reads a flow's events and labels. The events get every feature that needs no window.

    With `others`, even if that is empty, it also loads what the flow's windows read.
    """
    reports = read_label_file(project, flow, labels) if labels else []
    with closing(LiveTables(project, [flow], live_tables)) as tables:
        enrich = tables.enricher(flow).before_windows
    location = archive_named(project, source) if isinstance(source, str) else None
    if location:
        history = _from_archive(AuditLog(project, location=location), flow, enrich)
    else:
        history = _from_file(project, flow, source, enrich)
    if labels:
        history = join_reports(flow, history, reports, str(labels))
    if others is None:
        return history
    return with_related(project, flow, history, others, location, partial(_load_other, project))


def _from_archive(log: AuditLog, flow: Flow, enrich: Enrich) -> LabelledHistory:
    name = log.archive.name
    if not log.has("backfill", "audit"):
        raise InputError(f"{name} is neither a file nor an archive with events in it")

    def recorded(documents: Sequence[Document]) -> Columns:
        return {**recorded_columns(flow, documents), **recorded_outcomes(flow, documents)}

    history = read_history(log.project, as_archived(flow), log.events(flow), name, enrich, recorded)
    return join_reports(flow, replace(history, is_archive=True), log.labels(flow.name), name)


def _from_file(
    project: Project, flow: Flow, source: str | MemoryTable, enrich: Enrich
) -> LabelledHistory:
    file = Path(source) if isinstance(source, str) else source
    flow = for_own_file(flow, read_chunks(file))
    sources = partial(source_columns, flow.evidence)
    history = read_history(project, flow, read_chunks(file), str(source), enrich, sources)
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
    if lists_as_of_events:
        events = with_list_times(project, flow, events.with_columns(windows))
    events = Enricher(project, flow, {}).after_windows(events, windows)
    warn_of_later_entries(project, flow, events)
    for name in flow.features:
        if causes := list(filter(None, events.columns.get(FAILED + name, ()))):
            warn(f"{name} is missing for {len(causes):,} event(s), as {causes[0]}")
    return with_own_declines(project, flow, replace(history, events=events), model)
