"""Searching the audit log for the latest decisions by id, entity, flow or outcome."""

import heapq
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC
from functools import cached_property, partial
from itertools import chain, islice
from operator import attrgetter

import msgspec
import numpy as np
import pyarrow.parquet as pq

from riskstream.audit.archive.search import EntityQuery, by_keys, by_texts, spellings
from riskstream.audit.archive.store import (
    Finder,
    archive_key,
    file_name,
    first_day_with_events,
    rows_of,
    rows_where,
    take_rows,
)
from riskstream.audit.log import AuditLog, DecisionFilter, event_key, read_audit
from riskstream.audit.tail import MOST_PER_PARTITION, TopicTail
from riskstream.core.columns import Integers
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import OUTCOMES, Audit, Decision, Outcome, record_key
from riskstream.core.times import format_time, parse_moment

MOST_FILES = 5000
_FILES_AT_ONCE, _SIFTED_AT_ONCE = 4, 24
_SPARE = 4
"""How many candidates are first decoded for each result. Some are repeats, or match by chance."""
Position = tuple[str, ...]
"""A decision's place in a listing, or its first parts. A later one is greater."""


def position_of(decision: Decision) -> Position:
    return decision.decided_at, decision.event_time or "", decision.flow, decision.event_id


def events_named(project: Project, text: str) -> set[tuple[str, str]]:
    """The flows and ids that a text can stand for, as an id or as `flow:id`."""
    events = {(name, text) for name in project.flows}
    prefix, _, rest = text.partition(":")
    return events | {(prefix, rest)} if prefix in project.flows else events


def entities_of(flow: Flow) -> list[str]:
    """The names of a flow's entity fields. The one that events are keyed by comes first."""
    names = [name for name, own in flow.fields.items() if own.type in ("entity", "card")]
    return sorted(names, key=lambda name: name != flow.partition_field)


@dataclass(frozen=True)
class SearchQuery:
    """What the console's search asks for."""

    text: str = ""
    """An event's id, `flow:id`, a decision's id, or an entity's value. Empty matches all."""
    flow: str | None = None
    outcome: str | None = None
    """The one that stands, after any verdicts."""
    entity: str | None = None
    """The only field in which to look for the text."""
    before: str | None = None
    """The file at which an earlier search stopped."""
    older_than: Position | None = None
    """Where the page before ended."""
    from_us: int | None = None
    until_us: int | None = None
    """These two go by the event's own time."""

    def is_in_range(self, decision: Decision) -> bool:
        time = decision.event_time or decision.decided_at
        return (
            (self.older_than is None or position_of(decision) < self.older_than)
            and (self.from_us is None or time >= format_time(max(self.from_us, 0)))
            and (self.until_us is None or time < format_time(max(self.until_us, 0)))
        )


@dataclass
class SearchResult:
    """The decisions that a search found, and what it did not cover."""

    audits: list[Audit] = field(default_factory=list)
    """The latest first."""
    has_more: bool = False
    stopped_at: str | None = None
    """The last file that was read, if older ones might hold more."""
    lacks_tail: bool = False
    """Kafka did not answer, so only the archive was read."""
    matched: dict[str, list[str]] = field(default_factory=dict)
    """By decision's id, the entities that have the text."""
    final_outcome: Callable[[Decision], Outcome] = attrgetter("outcome")
    verdicts_problem: str | None = None
    """Why some final outcomes may be missing, if so."""


def search_decisions(log: AuditLog, query: SearchQuery, limit: int) -> SearchResult:
    """The latest matching decisions, archived or not. It reads at most `MOST_FILES` files."""
    project = log.project
    fields = {own for flow in project.flows.values() for own in flow.fields.values()}
    values = spellings(project, [own for own in fields if own.kind.is_hashed], query.text)
    values |= {query.text, project.hash_card(query.text)}
    wanted = DecisionFilter(query.flow, query.from_us, query.until_us)
    search = _Search(log, query, values, wanted, limit, _SPARE * limit)
    lacks_tail = not query.before and not search.read_tail()
    return replace(search.read_archive(MOST_FILES), lacks_tail=lacks_tail)


def search_entity(
    project: Project, entity: EntityQuery, wanted: DecisionFilter, limit: int
) -> SearchResult:
    """An entity's latest archived decisions, however many files that takes."""
    query = SearchQuery(entity.shown, entity=entity.field)
    search = _Search(AuditLog(project), query, entity.values, wanted, limit, sys.maxsize)
    return search.read_archive(sys.maxsize)


@dataclass
class _Search:
    """One search. It reads backwards, so an event's earlier record replaces its later ones."""

    log: AuditLog
    query: SearchQuery
    values: Collection[str]
    """The ways in which a record may spell the query's text."""
    wanted: DecisionFilter
    limit: int
    most_candidates: int
    """For each file, and each partition of the tail."""

    def __post_init__(self) -> None:
        flows = self.log.project.flows
        self._events = events_named(self.log.project, self.query.text)
        self._entities = {name: entities_of(flow) for name, flow in flows.items()}
        self._found: dict[int, Audit] = {}
        self._finals = self.log.final_outcomes.catch_up()

    def read_tail(self) -> bool:
        """Takes the unarchived matches, sifting them as bytes. False if Kafka did not answer."""
        query = self.query
        most = self.most_candidates
        keys = {record_key(*event) for event in self._events}
        quoted = [msgspec.json.encode(value) for value in self.values]
        prefix = record_key(query.flow, "") if query.flow else b""
        if query.entity:  # Another field's matches must not take the room.
            quoted = [msgspec.json.encode(query.entity) + b":" + text for text in quoted]
        tail = TopicTail(most if query == SearchQuery() else MOST_PER_PARTITION)
        has_range = (query.older_than, query.from_us, query.until_us) != (None, None, None)
        latest: dict[int | None, deque[bytes]] = defaultdict(lambda: deque(maxlen=most))
        try:
            for message in tail.read(self.log.project, self.log.kafka):
                key, record = message.key() or b"", message.value() or b""
                if not key.startswith(prefix) or not self._may_have_outcome(key, record):
                    continue
                if query.text and key not in keys and not any(text in record for text in quoted):
                    continue
                if not has_range or ((a := read_audit(record)) and query.is_in_range(a.decision)):
                    latest[message.partition()].append(record)
        except ServiceError:
            return False
        finally:
            self._take(filter(None, map(read_audit, chain.from_iterable(latest.values()))))
        return True

    def _may_have_outcome(self, key: bytes, record: bytes) -> bool:
        if not self.query.outcome:
            return True
        decided = (own for own in OUTCOMES if b'"outcome":"%b"' % own.encode() in record)
        hashed = archive_key(*key.decode(errors="replace").partition(":")[::2])
        return any(self._finals.by_key(hashed, own) == self.query.outcome for own in decided)

    def _with_outcome(self, file: pq.ParquetFile, among: Integers | None) -> Integers:
        """The rows whose outcome is the query's, as decided or after a verdict."""
        rows = rows_where(file, among, outcome=self.query.outcome)
        answered = self._answered(file)
        answered = answered if among is None else np.intersect1d(answered, among)
        pairs = rows_of(take_rows(file, answered, ("key", "outcome")))
        has_it = np.array([self._finals.by_key(*own) == self.query.outcome for own in pairs], bool)
        return np.union1d(np.setdiff1d(rows, answered, assume_unique=True), answered[has_it])

    @cached_property
    def _answered(self) -> Finder:
        return by_keys(self._finals.changed_keys().tolist())

    def read_archive(self, most_files: int) -> SearchResult:
        """Takes the archived matches, until older files can add nothing or the bound is reached."""
        since_day = first_day_with_events(self.wanted.from_us)
        before = self.query.before or ""
        listing = self.log.archive.listing("audit", since_day, before, newest_first=True)
        stopped_at = None
        files_read = 0
        at_once = _SIFTED_AT_ONCE if self.query.text and self.log.filters else _FILES_AT_ONCE
        while names := sorted(name for name, _ in islice(listing, at_once)):
            if self._is_complete(names[-1]):
                break
            if files_read >= most_files:
                return self._result(stopped_at)
            audits = self._read(names)
            if self.query.outcome and (audits or self._found):
                # An event's first decision may have had another outcome.
                decisions = (audit.decision for audit in chain(audits, self._found.values()))
                events = {(d.flow, d.event_id) for d in decisions}
                audits = [copy.audit for copy in self.log.copies(events, names)]
            self._take(audits)
            stopped_at = names[0]
            files_read += len(names)
        return self._result(None)

    def _read(self, names: Sequence[str]) -> list[Audit]:
        """The files' latest candidates, so many that none that is left can be among the results."""
        most = self.most_candidates
        if self.query.text:
            keys = [] if self.query.entity else [archive_key(*event) for event in self._events]
            names = self.log.sift(names, keys, self.values)
        while names:
            cuts_us: list[int] = []
            finder = partial(self._candidates, most, cuts_us)
            audits = [copy.audit for copy in self.log.find(finder, names)]
            if not cuts_us:
                return audits
            cut = format_time(max(cuts_us))
            matches = filter(self._matches, chain(audits, self._found.values()))
            later = {event_key(a.decision) for a in matches if a.decision.decided_at >= cut}
            if len(later) > self.limit:
                return audits
            most *= _SPARE
        return []

    def _is_complete(self, name: str) -> bool:
        """Whether this file is too old to matter: it holds nothing decided after it was written."""
        if len(self._found) <= self.limit:
            return False
        return name < file_name("audit", self._latest()[-1].decision.decided_at, "")

    def _latest(self) -> list[Audit]:
        return heapq.nlargest(self.limit, self._found.values(), lambda a: position_of(a.decision))

    def _matching_entities(self, audit: Audit) -> list[str]:
        names = self._entities.get(audit.decision.flow, ())
        return [name for name in names if audit.event.get(name) in self.values]

    def _result(self, stopped_at: str | None) -> SearchResult:
        audits = self._latest()
        matched = {own.decision.decision_id: self._matching_entities(own) for own in audits}
        return SearchResult(
            audits,
            has_more=len(self._found) > self.limit,
            stopped_at=stopped_at,
            matched=matched,
            final_outcome=self._finals.of,
            verdicts_problem=self._finals.problem,
        )

    def _candidates(self, most: int, cuts_us: list[int], file: pq.ParquetFile) -> Integers:
        """The latest rows of a file that may match, going by its narrow columns.

        If it leaves earlier ones out, it adds the time at which it stopped to `cuts_us`.
        """
        rows = None
        if self.query.text:
            rows = by_texts(self.values)(file)
            if not self.query.entity:
                rows = np.union1d(rows, by_keys([archive_key(*e) for e in self._events])(file))
            if not len(rows):
                return rows
        if self.query.outcome:
            rows = self._with_outcome(file, rows)
        index = self.wanted.index(file, rows)
        # A whole batch is decided at one moment, and a page may end anywhere in it.
        end_us = np.inf
        if position := self.query.older_than:
            end_us = parse_moment(position[0], UTC)
        earlier_us = np.sort(index.decided_us[index.decided_us < end_us])
        start_us = earlier_us[-most:][0] if len(earlier_us) else end_us
        if len(earlier_us) and earlier_us[0] < start_us:
            cuts_us.append(int(start_us))
        return index.rows[(index.decided_us >= start_us) & (index.decided_us <= end_us)]

    def _take(self, audits: Iterable[Audit]) -> None:
        """Adds records, in order of publication, that come before all those taken so far."""
        for audit in reversed(list(audits)):
            if self._matches(audit):
                self._found[event_key(audit.decision)] = audit
            else:
                self._found.pop(event_key(audit.decision), None)

    def _matches(self, audit: Audit) -> bool:
        query, d = self.query, audit.decision
        if query.flow not in (None, d.flow) or query.outcome not in (None, self._finals.of(d)):
            return False
        if not query.is_in_range(d):
            return False
        if query.entity:
            return audit.event.get(query.entity) in self.values
        return (
            query.text in ("", d.decision_id)
            or (d.flow, d.event_id) in self._events
            or bool(self._matching_entities(audit))
        )
