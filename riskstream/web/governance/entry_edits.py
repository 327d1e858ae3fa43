"""Plans and makes changes to a managed list. None of it reads or writes the project file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from msgspec import Struct

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.expressions.expression import Kind
from riskstream.core.lists.editing import MAX_NOTE, ListEditor, ListEntry, NewEntry
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.lists.types import MAX_LENGTH, EntryKey
from riskstream.core.privacy import HIDDEN, hash_card_numbers
from riskstream.core.project.model import Project
from riskstream.core.times import DAY, SECOND, now_us, parse_duration
from riskstream.web.governance.card_numbers import check_one_card, without_long_numbers
from riskstream.web.governance.edits import EntryEdit, StaleError, StoredKey, one_line

MAX_VALUES = 5000
"""In one edit."""
_LONGEST_US = 3650 * DAY
_MOST_HISTORY = 100
_EMAIL = re.compile(r"[^\s@,;<>()]+@[^\s@,;<>()]+")


class ValueLookup(Struct):
    """Whether a value is in a managed list."""

    listed: bool
    entry: str | None
    """The key of the entry that it matches, which may be a network, a prefix or a like name."""
    history: list[ListEntry]
    """The latest changes of its own entry and of that one, the latest first."""


def plan_entry_edit(
    project: Project,
    name: str,
    action: Literal["add", "remove"],
    values: Sequence[str],
    note: str = "",
    lasting: str = "",
) -> EntryEdit:
    """The edit that adds or removes these values. Raises if any of them cannot be used."""
    editor = ListEditor(project, name)
    if not 0 < len(values) <= MAX_VALUES:
        raise InputError(f"give 1 to {MAX_VALUES:,} values; for more, use: riskstream lists import")
    if len(note) > MAX_NOTE:
        raise InputError(f"a note has at most {MAX_NOTE} characters")
    lasting = lasting.strip() if action == "add" else ""
    _lasting_us(lasting)
    keys: dict[str, StoredKey] = {}
    for place, value in enumerate(values, 1):
        try:
            keys |= {own.key: StoredKey(*own) for own in _keys(project, editor, value)}
        except InputError as error:
            raise InputError(f"{f'value {place}: ' * (len(values) > 1)}{error}") from None
    count = "1 entry" if len(keys) == 1 else f"{len(keys):,} entries"
    summary = f"Add {count} to" if action == "add" else f"Remove {count} from"
    note = _stored_note(project, editor, one_line(note, "the note"), values)
    of, entries = editor.list.type.name, list(keys.values())
    return EntryEdit(name, f"{summary} list {name}", of, action, entries, note, lasting)


def check_entries(project: Project, edit: EntryEdit) -> None:
    """Raises if the list has gone or changed its type, or lacks all that is to be removed."""
    managed = managed_lists(project.typed_lists).get(edit.name)
    if not managed or project.typed_lists[edit.name].type.name != edit.of:
        raise StaleError(f"this server runs no managed list {edit.name} of the type {edit.of}")
    if edit.action == "remove" and len(absent_keys(project, edit)) == len(edit.entries):
        first = edit.entries[0]
        which = (
            f"{first.label or first.key} is not" if len(edit.entries) == 1 else "none of these is"
        )
        raise StaleError(
            f"{which} an entry of {edit.name}; look it up to see whether a wider entry covers it"
        )


def absent_keys(project: Project, edit: EntryEdit) -> list[str]:
    """Those of the edit's keys that are not in the list now."""
    managed = managed_lists(project.typed_lists)[edit.name]
    managed.refresh()
    keys = [own.key for own in edit.entries]
    return [keys[place] for place in np.flatnonzero(np.isnan(managed.members.listed_until(keys)))]


def is_in_force(project: Project, edit: EntryEdit) -> bool:
    """Whether the list still is as the edit left it."""
    if edit.name not in managed_lists(project.typed_lists):
        return False
    return len(absent_keys(project, edit)) == len(edit.entries) * (edit.action == "remove")


def write_entries(project: Project, edit: EntryEdit, by: str) -> None:
    """Makes the change. When it returns, the change is durable."""
    editor = ListEditor(project, edit.name)
    if edit.action == "remove":
        editor.remove([own.key for own in edit.entries], by, edit.note)
    else:
        until_us = now_us() + _lasting_us(edit.lasting) if edit.lasting else None
        keys = (EntryKey(own.key, own.shape, own.label) for own in edit.entries)
        editor.add((NewEntry(key, edit.note, None, until_us) for key in keys), by)
    with suppress(
        RiskstreamError
    ):  # It is stored, and the task that follows the list reports this.
        managed_lists(project.typed_lists)[edit.name].refresh()


def look_up(project: Project, name: str, value: str) -> ValueLookup:
    editor = ListEditor(project, name)
    keys = {own.key for own in _keys(project, editor, value)}
    matched = editor.matching(value)
    history = editor.history({*keys, *filter(None, [matched])})
    return ValueLookup(bool(matched), matched, history[:_MOST_HISTORY])


def echoed(project: Project, name: str, text: str) -> str:
    """Typed lines without card numbers. A line that was valid still means the same."""
    editor = ListEditor(project, name)

    def hide(line: str) -> str:
        if (hidden := _without_cards(project, editor, line)) != line:
            with suppress(InputError):
                return _keys(project, editor, line)[0].key
        return hidden

    return "\n".join(map(hide, text.splitlines()[: 2 * MAX_VALUES]))


def _keys(project: Project, editor: ListEditor, value: str) -> list[EntryKey]:
    if len(value) > 2 * MAX_LENGTH:
        raise InputError(f"an entry is one line of up to {MAX_LENGTH} characters")
    check_one_card(project, value.strip(), editor.list.type.name == "card")
    return editor.keys(value)


def _lasting_us(lasting: str) -> int:
    try:
        lasting_us = parse_duration(lasting or "1s")
    except ValueError:
        raise InputError("write how long it lasts like 30m, 24h or 7d") from None
    if not SECOND <= lasting_us <= _LONGEST_US:
        raise InputError("an entry lasts from 1s to 3650d; leave that out for one that stays")
    return lasting_us


def _without_cards(project: Project, editor: ListEditor, text: str) -> str:
    if editor.list.type.name == "card":
        return without_long_numbers(project, text)
    return hash_card_numbers(text, project.hash_card)


def _stored_note(project: Project, editor: ListEditor, note: str, values: Sequence[str]) -> str:
    """The note without card numbers, and without what the project keeps only as hashes."""
    for value in values:
        if value.strip() in note:
            note = editor.new_entries(value, note[:MAX_NOTE])[0].note
    fields = (field for source in project.sources.values() for field in source.fields.values())
    if any(field.hashed is Kind.EMAIL for field in fields):
        note = _EMAIL.sub(HIDDEN, note)
    return without_long_numbers(project, note)[:MAX_NOTE]
