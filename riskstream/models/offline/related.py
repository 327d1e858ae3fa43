"""Loading the histories of the streams and the other flows that a flow's windows read."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from riskstream.audit.reviews.store import VerdictStore
from riskstream.audit.reviews.verdicts import StoredVerdict
from riskstream.core.errors import InputError, name_some, suggest
from riskstream.core.expressions.expression import Expression
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.windows import Series
from riskstream.core.readers.events import Events
from riskstream.core.readers.files.chunks import MemoryTable
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import LabelVersions
from riskstream.core.readers.related import (
    OVERRIDE,
    RelatedHistory,
    Revision,
    Revisions,
    revisions_in,
)
from riskstream.core.runtime.telemetry import warn
from riskstream.core.times import DAY, format_time
from riskstream.feature_store.series import rows_of

Histories = Mapping[str, str | MemoryTable]
"""By the name of a stream or a flow: its file, its table, an archive, or `NO_EVENTS`."""
NO_EVENTS = "none"
_EDGE_SHARE = 0.1


def with_related(
    project: Project,
    flow: Flow,
    history: LabelledHistory,
    given: Histories,
    archive: str | None,
    load: Callable[[Flow, str | MemoryTable], LabelledHistory],
) -> LabelledHistory:
    """The history with all that its windows read. What is not given comes from `archive`."""
    sources, revisions = {}, Revisions()
    for name, source in _chosen(project, flow, given, archive).items():
        other = project.sources[name]
        own = load(other, source)
        sources[name] = own.events, own.marks(other)
        if _revises(other, flow):
            revisions += _matching(name, revisions_in(other, own.events), history)
        if source != NO_EVENTS:
            _report_mismatch(flow, history, name, own)
            _report_none_passed(other, own.events)
    is_settled = any(series.is_settled for series in flow.windows)
    if archive and (is_settled or flow.lending):
        verdicts = VerdictStore(project).since(flow.name)
        revisions += [own.revision() for own in verdicts if is_settled]
        history = _with_final_declines(history, verdicts) if flow.lending else history
    by_id: dict[str, list[Revision]] = defaultdict(list)
    for event_id, revision in revisions:
        by_id[event_id].append(revision)
    failed = {event_id for event_id, revision in revisions if revision.kind == "failed"}
    failed -= {event_id for event_id, revision in revisions if revision.id == OVERRIDE}
    if failed:  # They never went through, so they can never be charged back.
        rows = np.flatnonzero([event_id in failed for event_id in history.events.ids])
        history = history.with_versions(LabelVersions.declines(rows, history.times_us))
    return replace(history, related=RelatedHistory(sources, dict(by_id)))


def _with_final_declines(
    history: LabelledHistory, verdicts: list[StoredVerdict]
) -> LabelledHistory:
    """The history, in which what a person declined is no loan, and what they approved is one."""
    declined = {own.verdict.event_id: own.verdict.outcome == "decline" for own in verdicts}
    pairs = zip(history.events.ids, history.was_declined.tolist(), strict=True)
    return replace(history, was_declined=np.array([declined.get(*own) for own in pairs], bool))


def lacking_history(flow: Flow, names: list[str]) -> InputError:
    flags = " ".join(f"--with {name}=FILE" for name in names)
    return InputError(
        f"the windows of {flow.name} also read {' and '.join(names)}; add {flags} (in Python, "
        f"streams={{{names[0]!r}: ...}}), or use the archive. In place of a FILE, "
        f"'{NO_EVENTS}' says that there were no such events"
    )


def _revises(stream: Flow, flow: Flow) -> bool:
    effect = stream.effect
    return bool(effect and effect.flow == flow.name)


def _chosen(project: Project, flow: Flow, given: Histories, archive: str | None) -> Histories:
    usable = {*flow.reads, *(n for n, own in project.streams.items() if _revises(own, flow))}
    for name in given.keys() - usable:
        if name not in project.sources:
            raise InputError(f"--with: there is no stream '{name}'{suggest(name, project.sources)}")
        warn(f"--with {name} is left unread, as no window of {flow.name} reads it")
    chosen = dict.fromkeys(flow.reads, archive) if archive else {}
    if lacking := [name for name in flow.reads if name not in given and name not in chosen]:
        raise lacking_history(flow, lacking)
    return {**chosen, **{name: source for name, source in given.items() if name in usable}}


def _matching(name: str, revisions: Revisions, history: LabelledHistory) -> Revisions:
    ids = set(history.events.ids)
    if strays := [event_id for event_id, _ in revisions if event_id not in ids]:
        examples = ", ".join(map(repr, strays[:3]))
        warn(f"{name}: {len(strays):,} of {len(revisions):,} name no event, such as {examples}")
    return [pair for pair in revisions if pair[0] in ids]


def _report_mismatch(flow: Flow, history: LabelledHistory, name: str, own: LabelledHistory) -> None:
    """Warns of a source whose events cannot be those that went with the history."""
    if not len(own.events):
        return warn(f"{name} has no events, so the windows over it are empty")
    first_us, last_us = history.times_us[0], history.end_us
    # A rare event can begin late by chance, though seldom by more than its longest lull.
    slack_us = max(DAY, _EDGE_SHARE * (last_us - first_us), np.diff(own.times_us).max(initial=0))
    if own.times_us[0] > first_us + slack_us or own.times_us[-1] < last_us - slack_us:
        spans = [format_time(t)[:10] for t in (*own.times_us[[0, -1]], first_us, last_us)]
        warn(
            f"{name} runs from {spans[0]} to {spans[1]}, and {flow.name} from {spans[2]} to "
            f"{spans[3]}; outside that, the windows over it are empty"
        )
    for series, windows in flow.windows.items():
        if series.source != name:
            continue
        if series.where and not _ever_holds(series.where, own.events):
            names = name_some([window.name for window in windows])
            warn(f"no event in {name} has {series.where.text}, so {names} is always empty")
        elif not _has_match(series, history.events, own.events):
            by, key = " and ".join(series.by), " and ".join(series.key)
            return warn(f"no {by} in {name} is any event's {key}; are they written differently?")
    return None


def _report_none_passed(stream: Flow, events: Events) -> None:
    effect = stream.effect
    if effect and effect.passed and len(events) and not _ever_holds(effect.passed, events):
        warn(f"no event in {stream.name} has {effect.passed.text}, so none counts as passed")


def _ever_holds(condition: Expression, events: Events) -> bool:
    return bool((condition.evaluate(events.columns, len(events)) == 1).any())


def _has_match(series: Series, events: Events, source: Events) -> bool:
    entity = rows_of(series, events, source).entity
    written, read = np.split(entity, [len(source)])
    return bool(np.isin(read[read >= 0], written).any())
