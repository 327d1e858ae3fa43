"""The label index: a local SQLite file that joins each label to its event, whichever came first.

All of it can be rebuilt from the archive. Of an event that is archived twice, it keeps the first.
It holds only the slices of events that it has been asked for.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from riskstream.audit.archive.rows import LABEL_COLUMNS, label_of_row
from riskstream.audit.archive.search import by_keys
from riskstream.audit.archive.store import EVENT_KINDS, Archive, kind_of, read_column, rows_of
from riskstream.audit.labels.index_file import open_index
from riskstream.audit.labels.slices import ALL_SLICES, SLICE_SQL, SLICES, as_bits, slices_of
from riskstream.audit.parsed import lacked_features
from riskstream.core.columns import Integers
from riskstream.core.errors import ServiceError
from riskstream.core.readers.fields.mapping import Document
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.runtime.pacing import Throttle
from riskstream.core.times import now_us

_MAX_BAD_EVENTS = 1_000_000
_AMONG = f"? >> ({SLICE_SQL}) & 1"
"""Whether a row's key is in the slices whose bits are given."""
_RETRY_EVERY_S = 30
"""For an unread file, as that lists the archive from its day on."""
_ROWS_AT_ONCE = 2000
"""As tuples, a whole file's rows would take several megabytes."""
_MAX_PARAMETERS = 999
"""Of one statement, in the oldest SQLite."""


class _Order(Struct):
    """The part of a retention order that says which rows it blanks."""

    action: str
    blanks: dict[str, list[tuple[int, int]]] = {}


_decode_order = msgspec.json.Decoder(_Order).decode


class PendingEvent(Struct, frozen=True, gc=False):
    """An event with a label or a decline that has yet to be written to Redis."""

    key: int
    flow: str
    file: str
    time_us: int
    declined: bool
    labels: list[LabelReport]


class BadEvent(NamedTuple):
    """A decided event whose label in effect is bad, with what the model made of it."""

    time_us: float
    model: str | None
    score: float | None
    outcome: str
    went_through: bool
    owner: str


class ArchivedEvent(NamedTuple):
    """An event's fields, and its decision unless it was backfilled."""

    event_id: str
    event: Document
    decided_us: float = 0
    model: str | None = None
    score: float | None = None
    outcome: str | None = None

    def as_bad(self, pending: PendingEvent, owner: str) -> BadEvent | None:
        """The index's entry for this event once it is labelled bad. None if it was backfilled."""
        if not self.outcome:
            return None
        time_us = pending.time_us or self.decided_us
        return BadEvent(time_us, self.model, self.score, self.outcome, not pending.declined, owner)


class LabelIndex:
    """Where each archived event is, every label, and which events the joiner has yet to apply."""

    def __init__(self, archive: Archive, folder: Path) -> None:
        self._archive = archive
        self._db = open_index(archive.name, folder)
        self._retries = Throttle(_RETRY_EVERY_S)

    def freshest_slices(self) -> list[int]:
        """All slices, with those first that have the least to catch up on."""
        progress = self._progress()
        return sorted(ALL_SLICES, key=lambda number: progress.get(number, ("", 0)), reverse=True)

    def _progress(self) -> dict[int, tuple[str, int]]:
        return {n: (day, file) for n, day, file in self._db.execute("SELECT * FROM progress")}

    def new_files(self, slices: Collection[int] = ALL_SLICES) -> list[str]:
        """The archive's files that have not been added yet for all of these slices."""
        progress = self._progress()
        latest, _ = min(progress.get(number, ("", 0)) for number in slices)
        # Another machine may still be writing yesterday's folder.
        since = str(date.fromisoformat(latest) - timedelta(days=1)) if latest else ""
        bits = as_bits(slices)
        unread = self._db.execute("SELECT * FROM unread WHERE ? >> slice & 1", [bits]).fetchall()
        retried = unread if unread and self._retries.allows() else []
        since = min([since, *(_day(name) for name, _ in retried)])
        query = "SELECT name FROM files WHERE day >= ? AND NOT lacking & ?"
        known = set(self._db.execute(query, [since, bits]))
        names = (
            name for kind in (*EVENT_KINDS, "labels") for name in self._archive.files(kind, since)
        )
        # By day, so that stopping halfway leaves no unread file before `since`.
        new = sorted((name for name in names if (name,) not in known), key=_day)
        with self._db as db:  # These have been read since, or pruned.
            left = set(new)
            done = [row for row in retried if row[0] not in left]
            _for_rows(db, "DELETE FROM unread WHERE (name, slice) IN ({})", done)
        return new

    def add(self, name: str, slices: Collection[int] = ALL_SLICES) -> int:
        """Indexes a file's rows of these slices, and returns how many were new.

        Its declines become pending, and so do the events that gain a label.
        """
        known = self._db.execute("SELECT lacking FROM files WHERE name = ?", [name]).fetchone()
        lacking = known[0] if known else as_bits(ALL_SLICES)
        if not (bits := lacking & as_bits(slices)):
            return 0
        try:
            table = self._read(name, bits)
        except ServiceError:
            with self._db as db:
                _for_rows(db, "INSERT OR IGNORE INTO unread {}", [(name, n) for n in slices])
            raise
        with self._db as db:
            if (file := self._note_added(name, bits)) is None:
                db.rollback()
                return self.add(name, slices)
            # In key order, the inserts touch each page once.
            for batch in table.sort_by("key").to_batches(_ROWS_AT_ONCE):
                self._insert(name, file, rows_of(batch))
        return len(table)

    def _read(self, name: str, bits: int) -> pa.Table:
        find = partial(_rows_among, bits)
        if kind_of(name) == "labels":
            return self._archive.table(name, ("key", *LABEL_COLUMNS), find)
        columns = ("key", "flow", "event_time", "declined")
        return self._archive.table(name, columns, find, valid=True)

    def _insert(self, name: str, file: int, rows: list[Any]) -> None:
        db = self._db
        if kind_of(name) == "labels":
            _for_rows(db, "INSERT INTO labels {}", rows)
            other = "events"
        else:
            events = [(key, file, time, declined) for key, _, time, declined in rows]
            _for_rows(db, "INSERT OR IGNORE INTO events {}", events)
            _for_rows(db, "INSERT OR IGNORE INTO pending {}", [r[:2] for r in rows if r[3]])
            other = "labels"
        _for_rows(
            db,
            "INSERT OR IGNORE INTO pending SELECT * FROM ({}) "
            f"WHERE EXISTS (SELECT 1 FROM {other} WHERE key = column1)",
            [row[:2] for row in rows],
        )

    def _note_added(self, name: str, bits: int) -> int | None:
        """Returns the file's id, or None if another process has just added one of those slices."""
        db, day = self._db, _day(name)
        db.execute(
            "INSERT OR IGNORE INTO files VALUES (NULL, ?, ?, ?)", [name, day, as_bits(ALL_SLICES)]
        )
        file, lacking = db.execute(
            "SELECT id, lacking FROM files WHERE name = ?", [name]
        ).fetchone()
        if bits & ~lacking:
            return None
        db.execute("UPDATE files SET lacking = ? WHERE id = ?", [lacking & ~bits, file])
        progress = self._progress()
        reached = [
            (n, *max(progress.get(n, ("", 0)), (day, file))) for n in ALL_SLICES if bits >> n & 1
        ]
        _for_rows(db, "INSERT OR REPLACE INTO progress {}", reached)
        return int(file)

    def drop_erased(self) -> int:
        """Deletes all that it holds of the events that erasures have blanked in the archive.

        Returns how many files of orders have been applied so far, by any process.
        """
        known = set(self._db.execute("SELECT name FROM files WHERE day = ''"))
        for name in self._archive.files("orders"):
            if (name,) in known:
                continue
            orders = (_decode_order(text) for (text,) in self._archive.read(name, ["order"]))
            blanks = [pair for o in orders if o.action == "erase" for pair in o.blanks.items()]
            # An order is sealed before it is carried out, so it may have to be read again.
            if all([self._drop_blanked(*pair) for pair in blanks]):  # noqa: C419
                with self._db as db:
                    db.execute("INSERT OR IGNORE INTO files VALUES (NULL, ?, '', 0)", [name])
                known.add((name,))
            if blanks:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return len(known)

    def _drop_blanked(self, file: str, ranges: list[tuple[int, int]]) -> bool:
        """Deletes the events that a file no longer has. False if it still has those rows."""
        if kind_of(file) == "labels":  # Labels go with their events.
            return True
        is_kept = file in self._archive.files(kind_of(file), _day(file))
        keys = self._archive.table(file, ["key"])["key"].to_pylist() if is_kept else []
        query = "SELECT key FROM events WHERE file = (SELECT id FROM files WHERE name = ?)"
        gone = list(set(self._db.execute(query, [file])) - {(key,) for key in keys})
        with self._db as db:
            for table in ("events", "labels", "pending", "bad_events", "settled"):
                _for_rows(db, f"DELETE FROM {table} WHERE key IN ({{}})", gone)
        return all(key is None for start, end in ranges for key in keys[start:end])

    def pending(
        self, limit: int, slices: Collection[int] = ALL_SLICES, flows: Collection[str] | None = None
    ) -> list[PendingEvent]:
        """Pending events of these flows, or of all, each with its labels in order of arrival."""
        of_flows = "" if flows is None else f"AND flow IN ({', '.join('?' * len(flows))})"
        pending = {
            key: PendingEvent(key, flow, file, time_us or 0, bool(declined), [])
            for key, flow, file, time_us, declined in self._db.execute(
                "SELECT key, flow, name, time, declined FROM pending CROSS JOIN events USING (key) "
                f"JOIN files ON file = id WHERE {_AMONG} {of_flows} ORDER BY key LIMIT ?",
                [as_bits(slices), *(flows or ()), limit],
            )
        }
        for key, *row in self._db.execute(
            f"SELECT key, labels.{', '.join(LABEL_COLUMNS)} FROM pending CROSS JOIN labels "
            "USING (key) WHERE key <= ? ORDER BY labels.rowid",
            [max(pending, default=None)],
        ):
            if key in pending:
                pending[key].labels.append(label_of_row(row))
        return list(pending.values())

    def pending_slices(self, flow: str) -> set[int]:
        """The slices in which a flow has pending events."""
        query = f"SELECT DISTINCT {SLICE_SQL} FROM pending WHERE flow = ?"
        return {number for (number,) in self._db.execute(query, [flow])}

    def read_events(
        self, pending: Sequence[PendingEvent], drops_fallback_scores: bool = False
    ) -> list[ArchivedEvent]:
        """Reads these events from the archive. One that was erased or pruned comes back empty.

        `drops_fallback_scores` is for scores that were given without windows. It is slower, as only
        the whole record says so.
        """
        by_file = defaultdict(list)
        for own in pending:
            by_file[own.file].append(own.key)
        found: dict[int, ArchivedEvent] = {}
        for file, keys in by_file.items():
            columns = ["key", "event_id", "event"]
            if kind_of(file) == "audit":
                columns += ["decided_at", "model", "score", "outcome"]
                columns += ["record"] * drops_fallback_scores
            try:
                rows = self._archive.read(file, columns, by_keys(keys), valid=True)
            except ServiceError:
                if file in self._archive.files(kind_of(file), _day(file)):
                    raise
                continue
            for key, event_id, event, *decision in reversed(rows):  # The first one stays.
                is_fallback = "record" in columns and lacked_features(decision.pop() or "")
                found[key] = ArchivedEvent(event_id, msgspec.json.decode(event), *decision)
                if is_fallback:
                    found[key] = found[key]._replace(score=None)
        return [found.get(own.key) or ArchivedEvent("", {}) for own in pending]

    def settle(self, pending: list[PendingEvent]) -> None:
        """Notes that these events' labels have been written to Redis."""
        with self._db as db:
            _for_rows(db, "DELETE FROM pending WHERE key IN ({})", [(own.key,) for own in pending])
            now = now_us()
            rows = [(own.key, own.flow, now) for own in pending]
            _for_rows(db, "INSERT OR REPLACE INTO settled {}", rows)

    def unsettle(self, from_us: float, slices: Collection[int] = ALL_SLICES) -> None:
        """Makes the events that were settled since then pending again."""
        statement = "INSERT OR IGNORE INTO pending SELECT key, flow FROM settled WHERE time >= ?"
        with self._db as db:
            db.execute(f"{statement} AND {_AMONG}", [from_us, as_bits(slices)])

    def set_bad(self, flow: str, events: Mapping[int, BadEvent | None]) -> None:
        """Records, by key, which events are bad. None is for one that no longer is."""
        with self._db as db:
            db.executemany("DELETE FROM bad_events WHERE key = ?", [(key,) for key in events])
            db.executemany(
                "INSERT INTO bad_events VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(key, flow, *event) for key, event in events.items() if event],
            )

    def bad_events(self, flow: str, number: int) -> list[BadEvent]:
        """A flow's latest bad events in one slice. All slices together give up to a million."""
        rows = self._db.execute(
            "SELECT time, model, score, outcome, went_through, owner FROM bad_events "
            f"WHERE {SLICE_SQL} = ? AND flow = ? ORDER BY time DESC, key DESC LIMIT ?",
            [number, flow, _MAX_BAD_EVENTS // SLICES],
        )
        return [BadEvent._make((*row, bool(went), owner)) for *row, went, owner in rows]

    def close(self) -> None:
        self._db.close()


def _rows_among(bits: int, file: pq.ParquetFile) -> Integers:
    """The rows of the slices whose bits are given. An erased row has no key."""
    keys = read_column(file, "key").fill_null(0).to_numpy()
    return np.flatnonzero(bits >> slices_of(keys) & 1)


def _for_rows(db: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Runs a statement with the rows in place of `{}`, hundreds at a time.

    `executemany` would hand over the GIL for each row.
    """
    width = len(rows[0]) if rows else 1
    marks = f"({', '.join('?' * width)})"
    step = min(_MAX_PARAMETERS // width, 500)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        values = f"VALUES {', '.join([marks] * len(part))}"
        db.execute(statement.format(values), list(chain.from_iterable(part)))


def _day(name: str) -> str:
    return name.split("/")[1].removeprefix("day=")
