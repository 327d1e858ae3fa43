"""Passing a history through Redis: to fill the live windows, or to compare the two stores."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC

import numpy as np

from riskstream.agents.worker.card_key import CardKeyCheck
from riskstream.audit.archive.chain import ChainWriter
from riskstream.audit.archive.keys import sealing_key
from riskstream.audit.archive.rows import backfill_rows, label_row
from riskstream.audit.archive.store import Archive
from riskstream.core.columns import Integers, Numbers
from riskstream.core.errors import InputError, name_some
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.readers.labels import BAD, UNKNOWN
from riskstream.core.readers.related import DECIDED, RelatedHistory
from riskstream.core.records import Label
from riskstream.core.redis.keyspace import Keyspace, open_keyspace
from riskstream.core.redis.layout_record import BACKFILLED
from riskstream.core.runtime.telemetry import progress, warn
from riskstream.core.times import parse_moment
from riskstream.core.watermark import watermark_us
from riskstream.decisions.pipeline.stream_counter import failure_labels
from riskstream.evidence.graph.writer import GraphWriter
from riskstream.evidence.offline import evidence_columns
from riskstream.feature_store.coverage import WindowCoverage
from riskstream.feature_store.enricher import Enricher
from riskstream.feature_store.online import MAX_BATCH, OnlineWindows

_FILE_ROWS = 20_000


async def _add_in_batches(
    windows: OnlineWindows, flow: Flow, history: LabelledHistory, rows: Integers, batch_size: int
) -> AsyncIterator[Events]:
    """Yields each batch once its events and their labels are in the logs."""
    marks = history.marks(flow)
    with progress("Filling windows", len(rows)) as advance:
        for start in range(0, len(rows), batch_size):
            part = rows[start : start + batch_size]
            events = history.events.take(part)
            await windows.add(events)
            own = marks.take(np.arange(*np.searchsorted(marks.event, [part[0], part[-1] + 1])))
            marked, places = np.unique(own.event, return_inverse=True)
            await windows.set_marks(history.events.take(marked), replace(own, event=places))
            yield events
            advance(len(part))


async def _add_related(
    project: Project, keyspace: Keyspace, windows: OnlineWindows, related: RelatedHistory
) -> None:
    """Adds all that the flow's windows read, ahead of its events. Each counts from its own time."""
    for name, (events, marks) in related.sources.items():
        theirs = OnlineWindows(keyspace, project.sources[name])
        for rows in _parts(len(events), MAX_BATCH):
            await theirs.add(events.take(rows))
        marked, places = np.unique(marks.event, return_inverse=True)
        await theirs.set_marks(events.take(marked), replace(marks, event=places))
    await windows.revise([(id_, own) for id_, all_ in related.revisions.items() for own in all_])


async def _deferred_windows(windows: OnlineWindows, events: Events) -> dict[str, Numbers]:
    """The deferred windows of events whose outcomes are known."""
    found = []
    for rows in _parts(len(events), MAX_BATCH):
        for part in await windows.deferred.parts(events.take(rows)):
            own = events.take(rows[part])
            reading = await windows.deferred.peek(own)
            found.append(await reading.windows(own.columns[DECIDED]))
            await windows.deferred.add(own, own.columns[DECIDED])
    return {name: np.concatenate([part[name] for part in found]) for name in found[0]}


async def with_redis_features(
    project: Project, flow: Flow, history: LabelledHistory, redis: str
) -> LabelledHistory:
    """The history with its features computed in Redis, under keys that are deleted afterwards."""
    enricher = Enricher(project, flow, {})
    parts = []
    found = await asyncio.to_thread(evidence_columns, project, flow, history)
    async with open_keyspace(redis, f"scratch-{uuid.uuid4().hex}") as keyspace:
        windows = OnlineWindows(keyspace, flow)
        rows = np.arange(len(history.events))
        try:
            if found and (settings := graph_settings(flow.evidence)):
                found = {
                    **found,
                    **await GraphWriter(project, flow, settings, keyspace).replay(history),
                }
            history = replace(history, events=history.events.with_columns(found))
            await _add_related(project, keyspace, windows, history.related or RelatedHistory())
            if flow.has_deferred_series:
                deferred = await _deferred_windows(windows, history.events)
                history = replace(history, events=history.events.with_columns(deferred))
            async for events in _add_in_batches(windows, flow, history, rows, MAX_BATCH):
                parts.append(enricher.after_windows(events, await windows.update(events)))
        finally:
            await keyspace.delete_all()
    return replace(history, events=Events.concatenate(parts))


async def backfill(project: Project, flow: Flow, history: LabelledHistory, redis: str) -> int:
    """Adds the events that a window or the graph can still reach, and returns their number."""
    settings = graph_settings(flow.evidence)
    linked = 0
    if not flow.is_counted and not settings:
        kind = "stream" if flow.stream else "flow"
        raise InputError(f"the {kind} '{flow.name}' has no window to fill")
    times_us = history.times_us
    latest_us = watermark_us(times_us)
    first_us = max(times_us[0], latest_us - max(flow.kept_us, flow.lateness_us))
    rows = np.flatnonzero(times_us >= first_us)
    async with open_keyspace(redis, project.name, tags=project.redis_tags) as keyspace:
        await CardKeyCheck(project, keyspace).require()
        await keyspace.command("SET", keyspace.key(BACKFILLED), 1)
        if settings:
            linked = await GraphWriter(project, flow, settings, keyspace).backfill(
                history, latest_us
            )
        if not flow.is_counted:
            return linked
        windows = OnlineWindows(keyspace, flow).for_filling()
        async for _ in _add_in_batches(windows, flow, history, rows, batch_size=500):
            pass
        if unsure := windows.taken_for_summarised():
            warn(
                f"{name_some(list(unsure))}: {max(unsure.values()):,} events lie where the coarse "
                "tail has only summaries, and were taken to be counted already. If they were "
                "missing, they still are: change 'coarse', which begins a new log, and backfill "
                "that"
            )
        coverage = WindowCoverage(keyspace, flow, windows.cutoffs_us)
        # A wrongly dated row must not bridge the gap between the file and the live events.
        await coverage.extend_back(first_us, history.end_us)
    return max(len(rows), linked)


def archive_history(project: Project, flow: Flow, history: LabelledHistory) -> None:
    """Archives a history, so that a label that comes later finds its event, and training both."""
    writer = ChainWriter(Archive(project.archive), sealing_key(project))
    versions, events = history.versions, history.events
    declined = np.zeros(len(events), bool)
    declined[versions.event[versions.state == UNKNOWN]] = True
    labels = versions.take(np.flatnonzero(versions.state != UNKNOWN))
    sources = (None, None, *reversed(flow.labelling.sources))  # By rank.
    with progress("Archiving", len(events) + len(labels.event)) as advance:
        # Labels first: an event that is seen without its labels would lose its marks for a while.
        for rows in _parts(len(labels.event), _FILE_ROWS):
            part = labels.take(rows)
            columns = (part.event, part.state, part.known_us, part.rank, rows)
            reports = (
                LabelReport(
                    flow.name, events.ids[n], state == BAD, known_us, None, sources[rank], order
                )
                for n, state, known_us, rank, order in zip(
                    *(c.tolist() for c in columns), strict=True
                )
            )
            writer.append("labels", [label_row(report) for report in reports], "backfill")
            advance(len(rows))
        for rows in _parts(len(events), _FILE_ROWS):
            own, stopped = events.take(rows), declined[rows]
            if failures := [_as_report(label) for label in failure_labels(flow, own)]:
                writer.append("labels", list(map(label_row, failures)), "backfill")
            is_unlabelled = stopped & ~history.was_declined[rows]
            writer.append("backfill", backfill_rows(flow, own, stopped, is_unlabelled))
            advance(len(rows))


def _as_report(label: Label) -> LabelReport:
    known_us = parse_moment(str(label.time), UTC)
    return LabelReport(label.flow, str(label.event_id), False, known_us, label.kind, label.source)


def _parts(size: int, most: int) -> list[Integers]:
    return [np.arange(n, min(n + most, size)) for n in range(0, size, most)]
