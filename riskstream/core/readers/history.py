"""Reads a file of past events for training and backtests: in time order, each once, with labels."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskstream.core.columns import Columns, Integers, Mask, Numbers
from riskstream.core.errors import InputError, suggest
from riskstream.core.project.model import Field, Flow, Project
from riskstream.core.readers.doubts import Doubts
from riskstream.core.readers.events import Events, fingerprints
from riskstream.core.readers.fields.mapping import Document, accepted, map_fields
from riskstream.core.readers.files.array_columns import has_aggregate
from riskstream.core.readers.files.chunks import Chunk
from riskstream.core.readers.files.conventions import fit_to_flow
from riskstream.core.readers.files.set_aside import SetAsideRows, sorted_faults
from riskstream.core.readers.labels import (
    GOOD,
    UNKNOWN,
    LabelMarks,
    LabelVersions,
    holds_one_of,
    versions_in_columns,
)
from riskstream.core.readers.messages.payloads import visible_paths
from riskstream.core.readers.related import RelatedHistory
from riskstream.core.records import Fault
from riskstream.core.runtime.telemetry import note, warn
from riskstream.core.times import format_time
from riskstream.core.watermark import history_end_us

Enrich = Callable[[Events], tuple[Events, dict[int, Fault]]]
CONFLICTING_ID = Fault("conflicting_id", None, "this id was already used for a different event")
Part = tuple[Events, Integers]
"""Some of a file's usable rows, and the line of each."""


@dataclass(frozen=True)
class LabelledHistory:
    """Past events in time order, each once, with all that was reported about their labels."""

    events: Events
    versions: LabelVersions
    has_ids: bool
    """False if the ids are only the rows' numbers."""
    was_declined: Mask
    """The events that the `outcome` role, or the archive, says were declined."""
    is_archive: bool = False
    """Whether its events were decided live, so that their outcomes are on record."""
    own_declines: Integers = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    """The rows that the flow itself would decline, where that bears on windows. They change no
    label that is trained or measured on."""
    lines: Integers | None = None
    """Where each event is in its file or table."""
    related: RelatedHistory | None = None
    """What its windows read besides, once that has been loaded."""

    def marks(self, flow: Flow) -> LabelMarks:
        """The changes of label state that windows over labels go by."""
        declines = LabelVersions.declines(self.own_declines, self.times_us)
        versions = LabelVersions.concatenate([declines, self.versions])
        return versions.marks(self.times_us, flow.labelling.maturity_us)

    @property
    def times_us(self) -> Numbers:
        """The events' times, which are all zero in a flow with no time."""
        return self.events.columns.get("time", np.zeros(len(self.events)))

    @property
    def end_us(self) -> float:
        """The time of the last event whose date is plausible."""
        return history_end_us(self.times_us)

    def states(self, flow: Flow, as_of_us: float | None = None) -> Integers:
        """Each event's label state, as known at a moment.

        By default every label counts, and events mature until the history's end.
        """
        known_by_us = np.inf if as_of_us is None else as_of_us
        return self.versions.states(self._matured(flow, as_of_us), known_by_us)

    def unbiased_states(self, flow: Flow, as_of_us: float | None = None) -> Integers:
        """The states to train and measure on.

        Where only chargebacks are reported, the latest events are bad or not yet known. Keeping
        just their bad ones would overstate both the share of fraud and the model's precision.
        """
        states = self.states(flow, as_of_us)
        young = ~self._matured(flow, as_of_us)
        if flow.labelling.maturity_us is not None and not (states[young] == GOOD).any():
            states[young] = UNKNOWN
        return states

    def _matured(self, flow: Flow, as_of_us: float | None) -> Mask:
        maturity_us = flow.labelling.maturity_us
        if maturity_us is None or "time" not in flow.fields:
            # With no ages to go by, a file of payments is taken to be mature.
            return np.full(len(self.events), maturity_us is not None)
        now_us = self.end_us if as_of_us is None else as_of_us
        return np.asarray(self.times_us + maturity_us <= now_us)

    def with_versions(self, more: LabelVersions) -> "LabelledHistory":
        return replace(self, versions=LabelVersions.concatenate([self.versions, more]))

    def is_between(self, from_us: int | None, until_us: int | None) -> Mask:
        """Which events are from `from_us` on and before `until_us`."""
        if "time" not in self.events.columns and (from_us, until_us) != (None, None):
            raise InputError("--from and --until need a flow with a time role")
        low = -np.inf if from_us is None else from_us
        high = np.inf if until_us is None else until_us
        return (self.times_us >= low) & (self.times_us < high)

    def rows_between(self, from_us: int | None, until_us: int | None) -> Integers:
        """The rows from `from_us` on and before `until_us`. It is an error if there are none."""
        rows = np.flatnonzero(self.is_between(from_us, until_us))
        if not len(rows):
            raise empty_period(*self.times_us[[0, -1]])
        return rows


def empty_period(first_us: float, last_us: float) -> InputError:
    """The error for a period that has none of a history's events."""
    first, last = format_time(first_us), format_time(last_us)
    return InputError(f"no event is in that period; they run from {first} to {last}")


def has_path(documents: Sequence[Document], field: Field) -> bool:
    """Whether the documents have a place for the field, even an empty one."""

    def has(node: Any, keys: list[str]) -> bool:
        if not keys:
            return True
        if isinstance(node, list):  # Of an empty one, nothing can be said.
            return keys[0].isdecimal() and (not node or any(has(item, keys[1:]) for item in node))
        return isinstance(node, dict) and keys[0] in node and has(node[keys[0]], keys[1:])

    if field.aggregate and has_aggregate(documents, field):
        return True
    paths = [(o.path, o.path.split(".")) for o in field.origins if not o.aggregate]
    return any(path in d or has(d, keys) for d in documents for path, keys in paths)


def for_own_file(flow: Flow, chunks: Iterable[Chunk]) -> Flow:
    """A stream that shares its topic, fit to read a file in which no row says what it is."""
    if not flow.stream or not flow.stream.shares_topic:
        return flow
    if any(accepted(chunk.documents, flow).any() for chunk in chunks):
        return flow
    return replace(flow, stream=replace(flow.stream, shares_topic=False))


def read_history(
    project: Project,
    flow: Flow,
    chunks: Iterable[Chunk],
    name: str,
    enrich: Enrich,
    further: Callable[[Sequence[Document]], Columns] = lambda _: {},
) -> LabelledHistory:
    """A file's chunks as a history. Rows that cannot be used are reported and left out.

    `name` names the file in messages. `further` reads columns that are none of the flow's fields.
    """
    reader = HistoryReader(project, flow, name)
    return reader.whole(reader.parts(chunks, enrich, further))


class HistoryReader:
    """The steps of `read_history`, for a caller that cannot hold all the rows at once."""

    def __init__(self, project: Project, flow: Flow, name: str) -> None:
        self._project, self._flow, self._name = project, flow, name
        self._aside = SetAsideRows(name, project.folder, visible_paths(flow))
        self._identity = flow.id
        self._skipped = self._repeats = 0

    def parts(
        self,
        chunks: Iterable[Chunk],
        enrich: Enrich,
        further: Callable[[Sequence[Document]], Columns],
    ) -> Iterator[Part]:
        """The usable rows, in the file's order. After the last, it warns of the file's columns."""
        flow, name, aside = self._flow, self._name, self._aside
        absent = fields = [*flow.fields.values(), *flow.labelling.fields]
        columns = set[str]()
        doubts = Doubts(flow, name)
        has_rows = has_usable_rows = False
        for chunk in fit_to_flow(chunks, flow, name):
            aside.add_unreadable(chunk)
            kept = np.flatnonzero(accepted(chunk.documents, flow)).tolist()
            self._skipped += len(chunk.documents) - len(kept)
            if not kept:
                continue
            documents = [chunk.documents[row] for row in kept]
            if not has_rows:  # The first rows settle whether the file has ids.
                self._identity = flow.message_id if has_path(documents, flow.message_id) else None
            has_rows, identity = True, self._identity
            columns.update(documents[0])
            absent = [field for field in absent if not has_path(documents, field)]
            mapped = map_fields(
                documents, [*fields, identity] if identity else fields, self._project
            )
            numbers = (str(chunk.numbers[row]) for row in kept)
            ids = mapped.columns.pop("id").tolist() if identity else list(numbers)
            events, faults = enrich(Events(ids, {**mapped.columns, **further(documents)}))
            lines = np.array(chunk.lines)[kept]
            if faults := faults | mapped.faults:
                for row, fault in faults.items():
                    aside.add(int(lines[row]), fault, documents[row])
                usable = np.delete(np.arange(len(kept)), list(faults))
                events, lines = events.take(usable), lines[usable]
            if len(events):
                has_usable_rows = True
                doubts.add(events, lines)
                yield events, lines

        if has_rows:
            _report_absent(flow, absent, columns, name)
        if flow.id and not self._identity:
            warn(f"{name} has no '{flow.id.origins[0].path}', so each id is its row's number")
        if not has_usable_rows:
            first = sorted_faults(aside.faults)[:3]
            why = "; ".join(f"line {line}: {fault.message}" for line, fault in first)
            why = why or "the accept filter skips them all"
            raise InputError(f"{name} has no usable row: {why}")
        doubts.report()

    def whole(self, parts: Iterable[Part]) -> LabelledHistory:
        """All of the file's parts as one history."""
        events, lines = zip(*parts, strict=True)
        history = self.without_repeats(Events.concatenate(events), np.concatenate(lines))
        self.report()
        return history

    def without_repeats(self, events: Events, lines: Integers) -> LabelledHistory:
        """The history of some ids, given all of their rows in the file's order.

        It has each id's first event, with its repeats' labels and whether it was declined. A
        conflict is set aside.
        """
        flow, has_ids = self._flow, self._identity is not None
        times_us = events.columns.get("time", np.zeros(len(events)))
        order = np.argsort(times_us, kind="stable")
        events, lines, times_us = events.take(order), lines[order], times_us[order]
        declined = holds_one_of(events.columns, "outcome", flow.labelling.declined, len(events))
        versions = versions_in_columns(flow.labelling, events.columns, times_us)
        hindsight = {field.name for field in flow.labelling.fields}
        events = Events(events.ids, {n: c for n, c in events.columns.items() if n not in hindsight})
        if len(set(events.ids)) == len(events):
            return LabelledHistory(events, versions, has_ids, declined, lines=lines)
        firsts: dict[str, int] = {}
        first = np.array([firsts.setdefault(id_, row) for row, id_ in enumerate(events.ids)])
        kept = first == np.arange(len(events))
        compared = np.union1d(first[~kept], np.flatnonzero(~kept))
        prints = np.zeros(len(events), "S8")
        prints[compared] = fingerprints(events.take(compared), list(flow.fields))
        conflicts = prints != prints[first]
        id_path = flow.message_id.origins[0].path
        for row in np.flatnonzero(conflicts).tolist():
            self._aside.add(int(lines[row]), CONFLICTING_ID, {id_path: events.ids[row]})
        self._repeats += int((~kept & ~conflicts).sum())
        versions = versions.take(np.flatnonzero(~conflicts[versions.event]))
        versions = replace(versions, event=(np.cumsum(kept) - 1)[first[versions.event]])
        events = events.take(np.flatnonzero(kept))
        return LabelledHistory(events, versions, has_ids, declined[kept], lines=lines[kept])

    def report(self) -> None:
        """Tells of the rows that were left out, once all have been through `without_repeats`."""
        if self._repeats:
            note(f"{self._name}: {self._repeats:,} rows repeat an earlier one and count once")
        self._aside.report()
        if self._skipped:
            note(f"{self._name}: {self._skipped:,} rows were skipped by the accept filter")


def _report_absent(flow: Flow, absent: Iterable[Field], columns: set[str], name: str) -> None:
    """Refuses a file that lacks a required field's column, and warns of other missing ones."""
    counted = (feed for feed in flow.own_feeds if not feed.series.source)
    uses_labels = any(w.uses_labels for feed in (*counted, *flow.feeds) for w in feed.windows)
    for field in absent:
        path = field.origins[0].path
        problem = f"{name} has no '{path}' for the flow's {field.name}{suggest(path, columns)}"
        if field.required:
            raise InputError(problem)
        if field.name in flow.fields or (field.name == "label" and uses_labels):
            warn(problem)
