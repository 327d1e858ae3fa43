"""Deciding a batch in which an event's decision changes what later events see."""

from collections.abc import Awaitable, Callable, Mapping

import numpy as np

from riskstream.core.columns import Column, Columns, Integers, differs
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.times import now_us
from riskstream.decisions.ledger.entries import LedgerEntry
from riskstream.decisions.list_additions import AddedEntries

Decide = Callable[[Integers, Columns], Awaitable[list[LedgerEntry]]]
"""Decides some of the batch's rows, given the columns that depend on earlier decisions."""


class Redecider:
    """Keeps a batch's decisions, and decides an event again whenever its inputs have changed.

    Those are its windows over outcomes, which the caller gives, and the entries that rules have
    added for earlier events. A decision depends only on earlier ones, so the rounds end.
    """

    def __init__(self, project: Project, flow: Flow, events: Events, decide: Decide) -> None:
        self._decide = decide
        self._added = None
        if flow.added_lookups:
            times_us = np.full(len(events), float(now_us()))
            self._added = AddedEntries(project, flow, events.columns, times_us)
        self._entries: dict[int, LedgerEntry] = {}
        self._rows: Integers = np.empty(0, np.int64)
        self._inputs: Columns = {}
        """What the latest `_rows` were decided with."""

    async def decide(self, rows: Integers, windows: Mapping[str, Column]) -> list[LedgerEntry]:
        """The decisions on these rows, whose earlier rows must have been decided."""
        while len(changed := self._changed(rows, inputs := {**windows, **self._listed(rows)})):
            own = {name: column[changed] for name, column in inputs.items()}
            decided = await self._decide(rows[changed], own)
            self._entries.update(zip(rows[changed].tolist(), decided, strict=True))
            self._rows, self._inputs = rows, inputs
        return list(map(self._entries.__getitem__, rows.tolist()))

    def _listed(self, rows: Integers) -> Columns:
        if not self._added:
            return {}
        additions = {row: entry.added for row, entry in self._entries.items() if entry.added}
        return {name: column[rows] for name, column in self._added.columns(additions).items()}

    def _changed(self, rows: Integers, inputs: Columns) -> Integers:
        if not np.array_equal(rows, self._rows) or inputs.keys() != self._inputs.keys():
            return np.arange(len(rows))
        changes = [differs(self._inputs[name], column) for name, column in inputs.items()]
        return np.flatnonzero(np.any(changes, axis=0))
