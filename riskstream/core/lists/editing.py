"""Changing a managed list, and reading its entries with their notes and authors."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from riskstream.core.columns import texts
from riskstream.core.errors import InputError, suggest
from riskstream.core.expressions.expression import DETAILS
from riskstream.core.lists.store import ADD, EXTEND, NEVER, REMOVE, ListChange, change_table
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.lists.types import EntryKey
from riskstream.core.privacy import hash_card_numbers, mask_long_numbers
from riskstream.core.project.model import FILE_NAME, Project
from riskstream.core.readers.fields.parts import group_of
from riskstream.core.times import format_time, now_us

MAX_NOTE = 500
MAX_ENTRIES, MAX_NAMES = 5_000_000, 200_000
"""In one change."""
_ROWS_AT_ONCE = 50_000
_ACTIONS = {ADD: "added", EXTEND: "added", REMOVE: "removed"}


class NewEntry(Struct, frozen=True, gc=False):
    """An entry that is about to be added. It holds no card number, so a proposal can store it."""

    key: EntryKey
    note: str = ""
    since_us: int | None = None
    """From when backtests count it, if that is before it is added."""
    until_us: int | None = None


class ListEntry(Struct, kw_only=True):
    """One change of a managed list, as people see it."""

    value: str
    """As it was written, or for a card its last four digits. Otherwise the key."""
    key: str
    """As audit records give it. It can be used in place of the value."""
    action: str
    at: str
    since: str | None
    expires: str | None
    by: str
    note: str


class ListEditor:
    """One managed list. Every method blocks, and a change is durable when its method returns."""

    def __init__(self, project: Project, name: str) -> None:
        managed = managed_lists(project.typed_lists)
        if name in project.lists:
            raise InputError(
                f"the members of {name} are in {FILE_NAME} or a file of their own, so change them "
                "there; or declare it with 'managed: true', and import them"
            )
        if name not in managed:
            hint = suggest(name, managed) or f"; declare it as {name}: {{managed: true, of: card}}"
            raise InputError(f"{FILE_NAME} has no managed list '{name[:64]}'{hint}")
        self._project, self._managed = project, managed[name]
        self.list = project.typed_lists[name]
        hashed = {f.hashed for flow in project.sources.values() for f in flow.fields.values()}
        self._hides_labels = DETAILS.get(self.list.type.name, "") in hashed

    def keys(self, value: str) -> list[EntryKey]:
        """The keys of a value as somebody wrote it. Only a range of addresses has several."""
        try:
            keys = self.list.type.parse(value)
        except ValueError as error:
            raise InputError(mask_long_numbers(str(error))) from None
        return [key._replace(label="") for key in keys] if self._hides_labels else keys

    def new_entries(
        self, value: str, note: str = "", since_us: int | None = None, until_us: int | None = None
    ) -> list[NewEntry]:
        """Checks a value and its details."""
        if len(note) > MAX_NOTE:
            raise InputError(f"a note has at most {MAX_NOTE} characters")
        if since_us is not None and since_us > now_us():
            raise InputError("an entry counts at once, so 'since' cannot be in the future")
        if until_us is not None and until_us <= (now_us() if since_us is None else since_us):
            raise InputError("the entry would have expired before it began")
        note = note and self._without_secrets(" ".join(note.split()), value)
        return [NewEntry(key, note, since_us, until_us) for key in self.keys(value)]

    def add(
        self, entries: Iterable[NewEntry], by: str, replace_all: bool = False
    ) -> tuple[int, int]:
        """Adds entries. One that is there gets the new expiry and note.

        With `replace_all`, all others that people have added are removed in the same step, and
        those that would not change are left as they are. Returns how many were added and removed.
        """
        at_us = self._managed.store.next_time(now_us())
        table = self._table(entries, by, at_us)
        removals = change_table([])
        if replace_all:
            present = self.entries()
            present = present.filter(pc.equal(present["action"], ADD))
            gone = present.join(table, "key", join_type="left anti")["key"].to_pylist()
            removals = _removals(gone, by, "", at_us)
            table = _changed(table, present)
        if len(table) or len(removals):
            self._managed.write(pa.concat_tables([table, removals]))
        return len(table), len(removals)

    def remove(self, keys: Collection[str], by: str, note: str = "") -> None:
        """Ends entries. Backtests still know when they were in the list."""
        if keys:
            note = hash_card_numbers(" ".join(note.split()), self._project.hash_card)[:MAX_NOTE]
            at_us = self._managed.store.next_time(now_us())
            self._managed.write(_removals(keys, by, note, at_us))

    def erase(self, keys: Collection[str]) -> None:
        """Removes entries together with their past."""
        self._managed.store.erase(keys)
        self._managed.refresh()

    def entries(self, keys: Collection[str] | None = None) -> pa.Table:
        """The change that keeps each present entry in the list, the latest first."""
        changes = self._managed.store.changes(keys)
        endings = changes.filter(pc.not_equal(changes["action"], EXTEND))
        latest = endings.group_by("key", use_threads=False).aggregate([("at_us", "max")])
        ended_us = latest["at_us_max"].take(pc.index_in(changes["key"], latest["key"])).fill_null(0)
        stands = pc.and_(
            pc.greater_equal(changes["at_us"], ended_us), pc.greater(changes["until_us"], now_us())
        )
        longest_first = changes.filter(stands).sort_by([("until_us", "descending")])
        firsts = pc.index_in(pc.unique(longest_first["key"]), longest_first["key"])
        return longest_first.take(firsts).sort_by([("at_us", "descending")])

    def history(self, keys: Collection[str]) -> list[ListEntry]:
        """Every change of some keys, the latest first."""
        changes = self._managed.store.changes(keys).sort_by([("at_us", "descending")])
        return list({repr(entry): entry for entry in as_entries(changes)}.values())

    def matching(self, value: str) -> str | None:
        """The key of the present entry that an event with this value would match."""
        (own, *_), type_name = self.keys(value), self.list.type.name
        if len(self.entries([own.key])):
            return own.key
        group = group_of(type_name, value)
        as_sent = own.key if type_name == "card" else value
        found: str = self.list.match(texts([as_sent]), texts([group]) if group else None, {})[0]
        return found or None

    def old_key_warning(self) -> str | None:
        """What to say if present entries were hashed with another card key."""
        members = self._managed.members
        own = self._project.hash_card.key_id
        others = [key for index in members.indexes for key in index.hashed_otherwise(own)]
        if not (count := int((~np.isnan(members.listed_until(list(set(others))))).sum())):
            return None
        return (
            f"{count:,} entries of {self.list.name} can never match, as they were hashed with "
            f"another card key than {own}; import their values again with --replace"
        )

    def _without_secrets(self, note: str, value: str) -> str:
        if self._hides_labels or (self.list.type.name == "card" and len(value) >= 12):
            note = note.replace(value.strip(), "[the entry]")
        return mask_long_numbers(note) if self.list.type.name == "card" else self._hashed(note)

    def _hashed(self, text: str) -> str:
        return hash_card_numbers(text, self._project.hash_card)

    def _table(self, entries: Iterable[NewEntry], by: str, at_us: int) -> pa.Table:
        """The entries as changes. Of two with one key, the one that lasts longer is kept."""
        most = MAX_NAMES if self.list.type.name == "name" else MAX_ENTRIES
        parts, rows = [], []
        for count, own in enumerate(entries, 1):
            if count > most:
                raise InputError(f"at most {most:,} entries can be added at once")
            since_us = at_us if own.since_us is None else own.since_us
            times_us = at_us, since_us, NEVER if own.until_us is None else own.until_us
            key, shape, label = own.key
            rows.append(ListChange(key, shape, ADD, *times_us, by, label, own.note))
            if len(rows) == _ROWS_AT_ONCE:
                parts.append(change_table(rows))
                rows = []
        table = pa.concat_tables([*parts, change_table(rows)]).sort_by([("until_us", "descending")])
        return table.take(np.sort(pc.index_in(pc.unique(table["key"]), table["key"])))


def as_entries(changes: pa.Table) -> list[ListEntry]:
    """Changes as people see them."""
    return [
        ListEntry(
            value=own.label or own.key,
            key=own.key,
            action=_ACTIONS[own.action],
            at=format_time(own.at_us),
            since=None if own.action == REMOVE else format_time(own.since_us),
            expires=format_time(own.until_us) if 0 < own.until_us < NEVER else None,
            by=own.by,
            note=own.note,
        )
        for own in (ListChange(**row) for row in changes.to_pylist())
    ]


def _changed(additions: pa.Table, present: pa.Table) -> pa.Table:
    """The additions that are new, or have another expiry, note or stated `since`."""
    details = ["key", "until_us", "note"]
    is_dated = pc.field("since_us") != pc.field("at_us")
    dated = additions.filter(is_dated).join(present, [*details, "since_us"], join_type="left anti")
    undated = additions.filter(~is_dated).join(present, details, join_type="left anti")
    return pa.concat_tables([dated, undated])


def _removals(keys: Iterable[str], by: str, note: str, at_us: int) -> pa.Table:
    return change_table([ListChange(key, 0, REMOVE, at_us, 0, 0, by, "", note) for key in keys])
