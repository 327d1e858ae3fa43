"""Erasing an entity's rows, and pruning old files, short of what a hold protects.

The order is sealed first and then carried out, one whole file or pack at a time. After a crash the
archive verifies, and the same command finds what is left.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

import msgspec
import numpy as np
from msgspec import Struct

from riskstream.audit.archive.packs import FileContent, packed
from riskstream.audit.archive.seals import blanked
from riskstream.audit.archive.search import EntityQuery, Row, by_keys, by_texts, search, spellings
from riskstream.audit.archive.store import (
    EVENT_KINDS,
    LATER_KINDS,
    FileKind,
    as_parquet,
    file_name,
    kind_of,
)
from riskstream.audit.business.facts import FactCache
from riskstream.audit.integrity.inspection import InspectedFile, inspect_file
from riskstream.audit.integrity.orders import (
    HashedEntity,
    OrderLog,
    RetentionOrder,
    as_ranges,
    as_rows,
)
from riskstream.core.columns import Integers
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Field, Project
from riskstream.core.runtime.telemetry import progress
from riskstream.core.times import DAY, format_time

_KINDS: tuple[FileKind, ...] = (*reversed(LATER_KINDS), *EVENT_KINDS)
"""Verdicts and labels go first: once their events have gone, nothing could find them again."""


class RemovalReport(Struct, kw_only=True):
    """What an erasure or a pruning has removed, or would remove."""

    done: bool = False
    records: dict[str, int]
    files_rewritten: int
    files_removed: int
    held: dict[str, int]
    """How many events each hold keeps."""
    untrusted: list[str]
    """Files that fail their check are left alone, as evidence."""


def _hold_columns(name: str) -> list[str]:
    columns = ["key", "flow", "event", "event_time"]
    return [*columns, "decided_at"] if kind_of(name) == "audit" else columns


def _hashed_fields(project: Project, name: str) -> list[Field]:
    return [field for field in project.fields_named(name) if field.kind.is_hashed]


def _is_outdated(project: Project, subject: HashedEntity) -> bool:
    """Whether the entity's records now have a hash that the hold does not know."""
    if subject.card_key:
        return subject.card_key != project.hash_card.key_id
    # The field was not hashed then, or it is a card and the first release placed the hold.
    fields = _hashed_fields(project, subject.field)
    return any(field.hashed or len(project.hash_card.by_id) > 1 for field in fields)


class _Holds:
    """The holds in force, and the events that each has been found to keep."""

    def __init__(self, order_log: OrderLog, erased: EntityQuery | None) -> None:
        """A hold on any spelling of the `erased` entity keeps it in every other."""
        project = order_log.project
        self.orders = order_log.holds
        self.kept: dict[str, set[int]] = defaultdict(set)
        for name, hold in self.orders.items():
            if hold.subject and _is_outdated(project, hold.subject):
                raise InputError(
                    f"the hold '{name}' was placed before its field was hashed with the present "
                    "key, and would not keep later records; place it again, and release the old one"
                )

        @cache
        def is_about(name: str, value: str) -> bool:
            if not (subject := self.orders[name].subject):
                return True
            values = spellings(project, _hashed_fields(project, subject.field), value)
            if erased and erased.field == subject.field:
                values |= erased.values
            return any(order_log.is_about(subject, own) for own in values)

        self._is_about = is_about

    def note(self, row: Row) -> None:
        """Adds an event's row to what each hold that covers it keeps."""
        for name, hold in self.orders.items():
            if hold.flow not in (None, row["flow"]):
                continue
            if hold.since or hold.until:
                time = format_time(row["event_time"] or row.get("decided_at") or 0)
                if time < (hold.since or "") or (hold.until and time >= hold.until):
                    continue
            if hold.subject:
                value = msgspec.json.decode(row["event"]).get(hold.subject.field)
                if not isinstance(value, str) or not self._is_about(name, value):
                    continue
            self.kept[name].add(row["key"])

    @property
    def keys(self) -> set[int]:
        """The events that any hold keeps, by `archive_key`."""
        return set().union(*self.kept.values())

    @property
    def cover_everything(self) -> bool:
        return any(not (h.subject or h.flow or h.since or h.until) for h in self.orders.values())


class RemovalPlan:
    """The rows to blank and the files to delete, worked out before anything is changed."""

    def __init__(self, order_log: OrderLog, erased: EntityQuery | None = None) -> None:
        self.order_log = order_log
        self.holds = _Holds(order_log, erased)
        self.blanks: dict[str, Integers] = {}
        self.removes: list[str] = []
        self.named: set[str] = set()
        """The files that the removed ones' seals name."""
        self.events: list[Row] = []
        """The events that an erasure blanks."""
        self.records = Counter[str]()
        self.untrusted: list[str] = []

    def trusted(self, name: str) -> InspectedFile | None:
        """The file if it passes its check, so that no order can be used to cover up a change."""
        file = inspect_file(self.order_log.archive, name, self.order_log.keys)
        ordered = as_rows(pair for o in self.order_log.orders for pair in o.blanks.get(name, ()))
        if file and not file.problems and not len(np.setdiff1d(file.blank, ordered)):
            return file
        self.untrusted.append(name)
        return None

    def report(self, done: bool = False) -> RemovalReport:
        return RemovalReport(
            done=done,
            records={kind: self.records[kind] for kind in reversed(_KINDS)},
            files_rewritten=len(self.blanks),
            files_removed=len(self.removes),
            held={name: len(keys) for name, keys in self.holds.kept.items()},
            untrusted=self.untrusted,
        )

    def carry_out(self, order: RetentionOrder) -> RemovalReport:
        """Seals the order, and then blanks and deletes."""
        archive = self.order_log.archive
        if self.blanks or self.removes:
            order.blanks = {name: as_ranges(rows) for name, rows in self.blanks.items()}
            order.removes = self.removes
            order.keeps = sorted(self.named - set(self.removes))
            self.order_log.add(order)
        names = sorted([*self.blanks, *self.removes], key=lambda n: (kind_of(n) in EVENT_KINDS, n))
        by_place: dict[str, list[str]] = defaultdict(list)
        for name in names:
            copies = archive.packs.copies(name)
            by_place[copies[0].pack.path if copies else name].append(name)
        with progress("Removing", len(names)) as advance:
            for place, own in by_place.items():
                if place != own[0]:
                    self._change_pack(place, own)
                elif place in self.blanks:
                    archive.storage.write(place, as_parquet(*self._blanked(place)[1:]))
                else:
                    archive.storage.delete(place)
                advance(len(own))
        for day in (day for kind in _KINDS for day in archive.days(kind)):
            archive.storage.tidy(day)
        FactCache(self.order_log.project, archive).drop_obsolete()
        return self.report(done=True)

    def _change_pack(self, path: str, names: Sequence[str]) -> None:
        """Blanks or drops these files of a pack. Its other files stay as they are, sound or not."""
        archive = self.order_log.archive
        changed = {name: self._blanked(name) for name in names if name in self.blanks}
        dropped = set(names) - changed.keys()
        for name in names:  # A compaction that was killed leaves a second copy.
            archive.storage.delete(name)
        pack = archive.packs.read(path)
        files = pack.contents() if pack else []
        if kept := [changed.get(file.name, file) for file in files if file.name not in dropped]:
            archive.storage.write(path, as_parquet(*packed(kept)))
        else:
            archive.storage.delete(path)
        archive.packs.forget()

    def _blanked(self, name: str) -> FileContent:
        file = self.trusted(name)
        if file is None or file.table is None:
            raise RiskstreamError(f"{name} has just been changed; run: riskstream audit verify")
        table = blanked(file.table, np.isin(np.arange(len(file.table)), self.blanks[name]))
        return file.content._replace(table=table)


def plan_erasure(order_log: OrderLog, entity: EntityQuery) -> RemovalPlan:
    """Plans the blanking of an entity's events, with their labels and verdicts."""
    archive = order_log.archive
    plan = RemovalPlan(order_log, entity)
    tagged = by_texts(entity.values)
    events = []
    for kind in EVENT_KINDS:
        names = archive.files(kind)
        columns = [*_hold_columns(kind), "event_id", *(["record"] if kind == "audit" else [])]
        for row in search(archive, names, tagged, columns, exhaustive=True):
            if msgspec.json.decode(row["event"]).get(entity.field) in entity.values:
                events.append(row)
                plan.holds.note(row)
    keys = {row["key"] for row in events} - plan.holds.keys
    names = [name for kind in LATER_KINDS for name in archive.files(kind)]
    later = search(archive, names, by_keys(keys), ["key"], exhaustive=True)
    by_file = defaultdict(list)
    for row in (*later, *events):
        if row["key"] in keys:
            by_file[row["file"]].append(row["row"])
    with progress("Checking", len(by_file)) as advance:
        for name, rows in by_file.items():
            if plan.trusted(name):
                plan.blanks[name] = np.array(rows)
                plan.records[kind_of(name)] += len(rows)
            advance(1)
    # The search read packed copies. A restore can leave a file's own copy, with what was erased.
    days = (day for kind in _KINDS for day in archive.days(kind))
    for name in (name for day in days for name in archive.packs.doubled(day)):
        if name not in by_file:
            plan.trusted(name)
    plan.events = [row for row in events if row["key"] in keys and row["file"] in plan.blanks]
    return plan


def plan_pruning(order_log: OrderLog, before_us: int) -> RemovalPlan:
    """Plans the deletion of the files written before a time.

    A file with held rows stays, with its other rows blanked.
    """
    archive = order_log.archive
    plan = RemovalPlan(order_log)

    def written_before(kinds: Sequence[FileKind], time_us: int) -> list[str]:
        limits = {kind: file_name(kind, format_time(time_us), "") for kind in kinds}
        return [name for kind in kinds for name, _ in archive.listing(kind, before=limits[kind])]

    if plan.holds.orders:
        # A week further, since a label can be archived before its event.
        for name in written_before(EVENT_KINDS, before_us + 7 * DAY):
            for row in archive.table(name, _hold_columns(name)).to_pylist():
                if row["key"] is not None:
                    plan.holds.note(row)
    if plan.holds.cover_everything:
        return plan
    held = np.array(list(plan.holds.keys), np.int64)
    names = written_before(_KINDS, before_us)
    with progress("Checking", len(names)) as advance:
        for name in names:
            if (file := plan.trusted(name)) and file.seal and file.table is not None:
                present = np.setdiff1d(np.arange(len(file.table)), file.blank)
                going = present[~np.isin(file.table["key"].drop_null().to_numpy(), held)]
                plan.records[kind_of(name)] += len(going)
                if len(going) == len(present):
                    plan.removes.append(name)
                    plan.named |= file.seal.previous
                elif len(going):
                    plan.blanks[name] = going
            advance(1)
    return plan
