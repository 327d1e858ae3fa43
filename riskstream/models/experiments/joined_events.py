"""An experiment's events in SQLite, joined to their labels and verdicts whichever came first."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from riskstream.audit.archive.rows import label_of_row
from riskstream.audit.columns import label_versions
from riskstream.audit.reviews.store import VerdictStore
from riskstream.core.columns import Numbers
from riskstream.core.project.model import Flow
from riskstream.core.records import OUTCOMES
from riskstream.models.experiments.sums import NO_LABEL, NO_VERDICT, CountedEvents

LABEL_ROW = ("key", "bad", "time", "kind", "source", "received_at")
"""The columns of the archive's labels that are kept."""
_COUNTED = "arm, unit_group, time, outcome, asked, amount, verdict, label"
_AMONG = "IN (SELECT value FROM json_each(?))"
_BATCH_ROWS = 20_000


class EventRow(NamedTuple):
    """A row of the table `events`."""

    key: int
    arm: int
    group: int
    time_us: int
    outcome: int
    asked: float
    amount: float
    verdict: int = NO_VERDICT
    label: int = NO_LABEL
    review: str | None = None
    """The name of its case, if it is a review or a decline."""


class JoinedEvents:
    """The tables of `tally.sql`. Each change to an event also changes `sums` to match."""

    def __init__(
        self, db: sqlite3.Connection, flow: Flow, sums: Numbers, matured_until_us: float | None
    ) -> None:
        self._db, self._flow = db, flow
        self.sums = sums
        self.matured_until_us = matured_until_us

    def known(self, keys: Iterable[int]) -> list[int]:
        return self._column(f"SELECT key FROM events WHERE key {_AMONG}", keys)

    def add_outsiders(self, keys: Iterable[int]) -> None:
        """Notes events that were first decided outside the experiment."""
        statement = "INSERT OR IGNORE INTO events (key) SELECT value FROM json_each(?)"
        self._db.execute(statement, [_as_json(keys)])

    def add_units(self, arm: int, units: Iterable[int]) -> int:
        """Returns how many of them are new to the arm."""
        statement = "INSERT OR IGNORE INTO units SELECT value, ? FROM json_each(?)"
        return self._db.execute(statement, [arm, _as_json(units)]).rowcount

    def add_events(self, rows: Sequence[EventRow]) -> None:
        self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.sums += _counted([row[1:-1] for row in rows]).sums(self.matured_until_us)
        labelled = f"SELECT DISTINCT key FROM labels WHERE key {_AMONG}"
        self._join(self._column(labelled, (row.key for row in rows)))
        self._join_reviews(row.review for row in rows if row.review)

    def add_labels(self, rows: Sequence[tuple[Any, ...]]) -> None:
        self._db.executemany("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._join(list({row[0] for row in rows}))

    def add_verdicts(self, store: VerdictStore, since_day: str) -> None:
        """Adds those that are new, or that have overridden a known one."""
        outcomes = store.outcomes(since_day)
        query = f"SELECT review, outcome FROM verdicts WHERE review {_AMONG}"
        known = dict(self._db.execute(query, [_as_json(outcomes)]))
        new = [own for own in outcomes if own not in known or OUTCOMES[known[own]] != outcomes[own]]
        rows = [
            (own.case, OUTCOMES.index(own.verdict.outcome), OUTCOMES.index(own.verdict.answers))
            for own in filter(None, map(store.get, new))
        ]
        self._db.executemany("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)", rows)
        self._join_reviews(new)

    def mature(self, until_us: float) -> None:
        """Counts the events up to that time as matured."""
        earlier_us = self.matured_until_us
        if earlier_us is None or until_us <= earlier_us:
            return
        query = f"SELECT {_COUNTED} FROM events WHERE time > ? AND time <= ?"
        found = self._db.execute(query, [earlier_us, until_us])
        while rows := found.fetchmany(_BATCH_ROWS):
            events = _counted(rows)
            self.sums += events.sums(until_us) - events.sums(earlier_us)
        self.matured_until_us = until_us

    def _join_reviews(self, reviews: Iterable[str]) -> None:
        query = f"SELECT key FROM verdicts CROSS JOIN events USING (review) WHERE review {_AMONG}"
        self._join(self._column(query, reviews))

    def _join(self, keys: Sequence[int]) -> None:
        for start in range(0, len(keys), _BATCH_ROWS):
            self._join_batch(_as_json(keys[start : start + _BATCH_ROWS]))

    def _join_batch(self, keys: str) -> None:
        """Gives those that are events of the experiment their verdicts and labels of now."""
        is_own = "v.review = events.review AND v.answers = events.outcome"
        verdict = f"SELECT v.outcome FROM verdicts v WHERE {is_own}"
        rows = self._db.execute(
            f"SELECT key, coalesce(({verdict}), {NO_VERDICT}), {_COUNTED} FROM events "
            f"WHERE key {_AMONG} AND arm IS NOT NULL",
            [keys],
        ).fetchall()
        if not rows:
            return
        before = _counted([row[2:] for row in rows])
        places = {row[0]: place for place, row in enumerate(rows)}
        query = f"SELECT * FROM labels WHERE key {_AMONG} ORDER BY rowid"
        found = self._db.execute(query, [_as_json(places)]).fetchall()
        reports = [label_of_row(("", "", *row[1:])) for row in found]
        labelled = (places[row[0]] for row in found)
        nothing = np.zeros(len(rows), bool)
        versions = label_versions(self._flow, reports, labelled, before.time_us, nothing)
        labels = np.full(len(rows), NO_LABEL)
        labels[versions.event] = versions.states(nothing, np.inf)[versions.event]
        after = replace(before, verdict=np.array([row[1] for row in rows]), label=labels)
        self.sums += after.sums(self.matured_until_us) - before.sums(self.matured_until_us)
        changes = zip(after.verdict.tolist(), labels.tolist(), places, strict=True)
        self._db.executemany("UPDATE events SET verdict = ?, label = ? WHERE key = ?", changes)

    def _column(self, query: str, among: Iterable[object]) -> list[Any]:
        return [value for (value,) in self._db.execute(query, [_as_json(among)])]


def _as_json(values: Iterable[object]) -> str:
    return msgspec.json.encode(list(values)).decode()


def _counted(rows: Sequence[tuple[Any, ...]]) -> CountedEvents:
    """The columns of rows of `_COUNTED`."""
    columns = np.array(rows, np.float64).reshape(-1, 8).T
    arm, group, outcome, verdict, label = columns[[0, 1, 3, 6, 7]].astype(np.int64)
    time_us, asked, amount = columns[[2, 4, 5]]
    return CountedEvents(arm, group, time_us, outcome, asked, amount, verdict, label)
