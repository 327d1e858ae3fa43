"""The audit log: the one reader of past decisions, their labels and their verdicts.

An event can be in the log more than once. A redelivery repeats its decision, an archiver's crash
stores a record twice, and without the ledger an event can be decided again, differently. One rule
covers all three: **the record that was published first stands.** An event's records share a Kafka
partition, so that is the first in the archive, by file and row, or else the first on the topic.
A reader with a bound on its work applies the rule to the records within that bound.

Listings take an id that comes again with another event time for another event (see `event_key`).
Look-ups by id go by the id alone, and so do readers that join labels, as a label names only an id.
On the unarchived tail, only an id's first record is seen.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from riskstream.audit.archive.file_filters import FileFilters
from riskstream.audit.archive.rows import LABEL_COLUMNS, label_of_row
from riskstream.audit.archive.seals import stated_seal
from riskstream.audit.archive.search import by_keys, search
from riskstream.audit.archive.store import (
    EVENT_KINDS,
    Archive,
    FileKind,
    Finder,
    archive_key,
    day_of,
    file_name,
    first_day_with_events,
    kind_of,
    rows_where,
    take_rows,
)
from riskstream.audit.labels.finder import LabelFinder
from riskstream.audit.labels.index import LabelIndex
from riskstream.audit.reviews.sealed import FinalOutcomes, VerdictLog
from riskstream.audit.reviews.store import VerdictStore
from riskstream.audit.tail import TopicTail
from riskstream.core.columns import Integers, Mask
from riskstream.core.errors import InputError, ServiceError
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.archived import FEATURES, ID, OUTCOME
from riskstream.core.project.model import Flow, Project, private_folder
from riskstream.core.readers.fields.mapping import Document
from riskstream.core.readers.files.chunks import Chunk
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.readers.related import DECIDED
from riskstream.core.records import Audit, Decision, record_key
from riskstream.core.runtime.telemetry import Advance, progress, warn
from riskstream.core.times import parse_moment

Event = tuple[str, str]
"""A flow's name and an event's id."""
SelectedRows = tuple[str, Integers, Integers]
"""A file's name, some of its rows in ascending order, and for each a key that its repeats share."""

log = logging.getLogger(__name__)
_BATCH_ROWS = 4096
_FILES_AFTER_DECIDING = 32
"""How many files after a decision's time are searched for it, before the whole archive is."""
_decode = msgspec.json.Decoder(Audit).decode


def read_audit(record: str | bytes | None) -> Audit | None:
    """Decodes an audit record, from the topic or the archive. None if it is not a whole one."""
    try:
        return _decode(record or b"")
    except (ValueError, RecursionError):
        return None


def event_key(decision: Decision) -> int:
    """A hash of an event's flow, id and time, which tells a reused id from a repeat."""
    key = archive_key(decision.flow, decision.event_id)
    with suppress(ValueError):
        key ^= parse_moment(decision.event_time or "", UTC)
    return key


def first_copies(keys: Integers) -> Mask:
    """Marks the first occurrence of each key. To save memory, it leaves `keys` sorted."""
    ascending = np.sort(keys)
    repeated = ascending[1:][ascending[1:] == ascending[:-1]]
    # Few keys repeat, so only those go through the slower, stable sort.
    is_repeated = pc.is_in(pa.array(keys), pa.array(repeated))
    is_first: Mask = ~is_repeated.to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(~is_first)
    is_first[rows[np.unique(keys[rows], return_index=True)[1]]] = True
    keys[:] = ascending
    return is_first


class ArchivedAudit(NamedTuple):
    """An audit record and its place in the archive."""

    audit: Audit
    file: str
    row: int


class FileIndex(NamedTuple):
    """What an audit file's narrow columns say of some of its rows, with no record decoded."""

    rows: Integers
    keys: Integers
    """Each row's `archive_key`."""
    event_keys: Integers
    """Each row's `event_key`."""
    times_us: Integers
    """The event's time, or where it has none, when it was decided."""
    decided_us: Integers


class FileEvents(NamedTuple):
    """One file's events, for rebuilding windows."""

    by_flow: dict[str, list[Document]]
    last_offsets: dict[int, int]
    """In each partition of the audit topic."""
    decided_us: int | None
    """When the first of them was decided. It is 0 for a backfill, and None if it is unreadable."""


@dataclass(frozen=True)
class DecisionFilter:
    """Which decisions to read. The period is in event time, and `until_us` is exclusive."""

    flow: str | None = None
    from_us: int | None = None
    until_us: int | None = None
    outcome: str | None = None
    valid: bool | None = None
    """True leaves out the decisions on malformed events."""

    def index(self, file: pq.ParquetFile, among: Integers | None = None) -> FileIndex:
        """The rows of an audit file that pass the filter and have not been erased."""
        rows = rows_where(file, among, flow=self.flow, outcome=self.outcome, valid=self.valid)
        table = take_rows(file, rows, ("key", "event_time", "decided_at"))
        times_us = pc.coalesce(table["event_time"], table["decided_at"], 0).to_numpy()
        keep = table["key"].is_valid().to_numpy()
        if self.from_us is not None:
            keep = keep & (times_us >= self.from_us)
        if self.until_us is not None:
            keep = keep & (times_us < self.until_us)
        keys, event_us, decided_us = (c.fill_null(0).to_numpy()[keep] for c in table.columns)
        return FileIndex(rows[keep], keys, keys ^ event_us, times_us[keep], decided_us)


@dataclass
class AuditLog:
    """A project's past decisions: the archive, followed by the audit topic's unarchived tail.

    Every method blocks. Making one does no I/O.
    """

    project: Project
    kafka: str | None = None
    """Without a broker's address, only the archive is read."""
    location: str | None = None
    """An archive to read in place of the project's own."""
    filters: FileFilters | None = None
    """For a long-lived process, to which they are worth making."""

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.location or self.project.archive)

    def require_archive(self) -> Archive:
        """The archive, which must hold something."""
        if not self.archive.storage.entries():
            raise InputError(
                f"there is no archive at {self.archive.name} yet; a running worker writes to it "
                f"every {self.project.archive_every_us / 1e6:g} s, so wait and ask again"
            )
        return self.archive

    def has(self, *kinds: FileKind) -> bool:
        """Whether the archive has a file of any of these kinds."""
        return any(next(self.archive.listing(kind), None) for kind in kinds)

    # One event's decision.

    def first(self, flow: str, event_id: str) -> Audit | None:
        """The decision that stands for an event, however new or old it is."""
        events = {(flow, event_id), (flow, hash_card_numbers(event_id, self.project.hash_card))}
        archived = (copy.audit for copy in self.copies(events))
        try:  # The tail is read first, so that no record can slip into the archive unseen.
            unarchived = next(self._in_tail(events), None)
        except ServiceError:
            if audit := next(archived, None):
                return audit
            raise  # It may be on the topic all the same.
        return next(archived, unarchived)

    def decided_at(self, flow: str, event_id: str, time: str) -> Audit | None:
        """The event's decision of that time, or else its first. The time spares a full scan."""
        if not time:
            return self.first(flow, event_id)
        events = {(flow, event_id)}
        start = file_name("audit", time, "")
        later = (name for name, _ in self.archive.listing("audit", time[:10]) if name >= start)
        names = list(islice(later, _FILES_AFTER_DECIDING))
        audits: Iterator[Audit] = (copy.audit for copy in self.copies(events, names))
        if len(names) < _FILES_AFTER_DECIDING:
            audits = chain(audits, self._in_tail(events))
        found = next((audit for audit in audits if audit.decision.decided_at == time), None)
        return found or self.first(flow, event_id)

    def copies(
        self, events: Collection[Event], names: Sequence[str] | None = None
    ) -> Iterator[ArchivedAudit]:
        """Every archived record of the events, repeats included, in order of publication."""
        keys = [archive_key(*event) for event in events]
        names = self.sift(self.archive.files("audit") if names is None else names, keys)
        for copy in self.find(by_keys(keys), names):
            if (copy.audit.decision.flow, copy.audit.decision.event_id) in events:
                yield copy

    def sift(
        self, names: Sequence[str], keys: Collection[int] = (), texts: Collection[str] = ()
    ) -> Sequence[str]:
        """Those of these audit files that may have one of the events' keys, or one of the texts."""
        return self.filters.sift(names, keys, texts) if self.filters else names

    def find(self, finder: Finder, names: Sequence[str] | None = None) -> Iterator[ArchivedAudit]:
        """The records in the rows that `finder` picks from the named audit files, or from all."""
        names = self.archive.files("audit") if names is None else names
        for row in search(self.archive, names, finder, ["record"]):
            if audit := read_audit(row["record"]):
                yield ArchivedAudit(audit, row["file"], row["row"])

    def _in_tail(self, events: Collection[Event]) -> Iterator[Audit]:
        keys = {record_key(*event) for event in events}
        for message in TopicTail().read(self.project, self.kafka):
            audit = read_audit(message.value()) if message.key() in keys else None
            if audit and (audit.decision.flow, audit.decision.event_id) in events:
                yield audit

    # Many decisions, from the archive.

    def scan(self, wanted: DecisionFilter, task: str) -> Iterator[list[Audit]]:
        """Batches of all the decisions that pass the filter. `task` titles the progress bar."""
        names = self.archive.files("audit", first_day_with_events(wanted.from_us))
        indexes = ((name, self.index(name, wanted)) for name in names)
        selected = ((name, index.rows, index.event_keys) for name, index in indexes)
        with progress(task, len(names)) as advance:
            yield from self.read_first(selected, advance)

    def latest(self, flow: str, most: int, most_files: int) -> Iterator[list[Audit]]:
        """Batches of the decisions on a flow's `most` latest events, the earliest first."""
        selected: list[SelectedRows] = []
        seen: set[int] = set()
        for name, _ in islice(self.archive.listing("audit", newest_first=True), most_files):
            index = self.index(name, DecisionFilter(flow))
            start = len(index.keys)
            for key in index.keys[::-1].tolist():
                if len(seen) == most and key not in seen:
                    break
                seen.add(key)
                start -= 1
            selected.append((name, index.rows[start:], index.keys[start:]))
            if len(seen) >= most:
                break
        return self.read_first(reversed(selected))

    def index(self, name: str, wanted: DecisionFilter) -> FileIndex:
        """The rows of one audit file that pass the filter, to choose from for `read_first`."""
        with self.archive.opened(name) as file:
            return wanted.index(file)

    def read_first(
        self, selected: Iterable[SelectedRows], advance: Advance = lambda _: None
    ) -> Iterator[list[Audit]]:
        """Batches of the selected records, less those whose key has come before.

        The files must come in the order written. It needs about 25 bytes of memory for each row.
        """
        files: list[tuple[str, np.ndarray]] = []
        parts = [np.empty(0, np.int64)]
        for name, rows, keys in selected:
            files.append((name, rows.astype(np.int32)))
            parts.append(keys)
        parts = [np.concatenate(parts)]  # No other reference may keep the keys in memory.
        is_first = first_copies(parts.pop())
        unreadable = 0
        for name, rows in files:
            own, is_first = np.split(is_first, [len(rows)])
            firsts = rows[own]
            for start in range(0, len(firsts), _BATCH_ROWS):
                with self.archive.opened(name) as file:
                    table = take_rows(file, firsts[start : start + _BATCH_ROWS], ["record"])
                audits = list(map(read_audit, table["record"].drop_null().to_pylist()))
                unreadable += audits.count(None)
                yield list(filter(None, audits))
            advance(1)
        if unreadable:
            warn(f"{unreadable:,} records are left out, as they are not whole audit records")

    # Events, decided or backfilled, as documents for the flow that `as_archived` gives. They come
    # in order of publication, repeats included: histories and windows keep an id's first event.

    def events(self, flow: Flow) -> Iterator[Chunk]:
        """All of a flow's events, a file at a time. A line number is a count of events so far."""
        count = 0
        for name in self._event_files():
            documents = self._events_in(name, flow.name)
            if flow.evidence and kind_of(name) == "audit":  # No tool need look at them again.
                records = self.archive.read(name, ["record"], flow=flow.name, valid=True)
                for document, (record,) in zip(documents, records, strict=True):
                    audit = read_audit(record)
                    document[FEATURES] = audit and audit.features
            numbers = list(range(count + 1, count + 1 + len(documents)))
            count += len(documents)
            yield Chunk(documents, numbers, numbers, [])

    def latest_events(self, flow: str, most: int, most_files: int | None = None) -> list[Document]:
        """A flow's `most` latest events, the earliest first."""
        names = islice(reversed(self._event_files()), most_files)
        files = (self._events_in(name, flow) for name in names)
        return list(islice(chain.from_iterable(map(reversed, files)), most))[::-1]

    def events_since(self, flows: Collection[str], since_us: int) -> Iterator[FileEvents]:
        """The events of each file that was written since about then, for rebuilding windows.

        A file that is unreadable, or is missing from its chain, gives none, with a warning.
        """
        day = day_of(since_us)
        names = self._event_files(day)
        listed = set(names)
        for name in names:
            try:
                seal = stated_seal(self.archive, name)
                for earlier in sorted(seal.previous - listed) if seal else ():
                    if earlier >= f"{kind_of(name)}/day={day}" and not self.archive.has(earlier):
                        log.warning("%s is missing; the windows will lack its events", earlier)
                        yield FileEvents({}, {}, None)
                events = {flow: self._events_in(name, flow) for flow in flows}
                is_audit = kind_of(name) == "audit"
                places = self.archive.read(name, ("partition", "offset")) if is_audit else []
                times = self.archive.read(name, ["decided_at"]) if is_audit else []
            except ServiceError as error:
                if not self.archive.files(kind_of(name), day):  # The whole archive has gone.
                    raise
                log.warning("%s; the windows will lack its events", error)
                yield FileEvents({}, {}, None)
            else:
                decided_us = min((time for (time,) in times if time), default=0)
                yield FileEvents(events, dict(sorted(places)), decided_us)

    def _event_files(self, since_day: str = "") -> list[str]:
        return [name for kind in EVENT_KINDS for name in self.archive.files(kind, since_day)]

    def _events_in(self, name: str, flow: str) -> list[Document]:
        columns = ["event_id", "declined", "event", *["outcome"] * (kind_of(name) == "audit")]
        return [
            {DECIDED: outcome[0] if outcome else "decline" if declined else "approve"}
            | msgspec.json.decode(event)
            | {ID: event_id, OUTCOME: "declined" if declined else None}
            for event_id, declined, event, *outcome in self.archive.read(
                name, columns, flow=flow, valid=True
            )
        ]

    # What became known later.

    def labels(
        self, flow: str, ids: Iterable[str] | None = None, since_day: str = "", most_files: int = 0
    ) -> list[LabelReport]:
        """A flow's labels, or those of the given events, in order of arrival.

        `since_day` and `most_files` keep to the latest files.
        """
        finder = None if ids is None else by_keys([archive_key(flow, id_) for id_ in ids])
        return [
            label_of_row(row)
            for name in self.archive.files("labels", since_day)[-most_files:]
            for row in self.archive.read(name, LABEL_COLUMNS, finder, flow=flow)
        ]

    @cached_property
    def label_finder(self) -> LabelFinder:
        """Look-ups of labels for a long-lived process, which `labels` would answer too slowly."""
        return LabelFinder(self.archive)

    def label_index(self) -> LabelIndex:
        """Opens this machine's index of labels and their events. The caller closes it."""
        return LabelIndex(self.archive, private_folder(self.project.folder))

    @cached_property
    def verdicts(self) -> VerdictStore:
        return VerdictStore(self.project)

    @cached_property
    def verdict_log(self) -> VerdictLog:
        return VerdictLog(self.archive, self.verdicts)

    @cached_property
    def final_outcomes(self) -> FinalOutcomes:
        """Look-ups of the outcomes that stand. Call its `catch_up` first."""
        return FinalOutcomes(self.archive, self.verdict_log)
