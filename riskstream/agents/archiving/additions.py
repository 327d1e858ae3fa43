"""Storing what rules have added to lists a second time, from the audit records.

A worker stores its additions within a moment. This makes sure of those that it could not, because
it was killed first or could not reach the model store.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC

from riskstream.audit.log import read_audit
from riskstream.core.errors import InputError
from riskstream.core.lists.store import ListChange, change_table
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.model import Project
from riskstream.core.times import parse_moment
from riskstream.decisions.list_additions import change_of

_MARK = b'"added":[{'


class AdditionKeeper:
    """Collects the additions in audit records until they are written."""

    def __init__(self, project: Project) -> None:
        self._lists = managed_lists(project.typed_lists)
        self._changes: dict[str, list[ListChange]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._changes)

    def note(self, records: Iterable[bytes]) -> None:
        for record in records if self._lists else ():
            if _MARK in record and (audit := read_audit(record)):
                d = audit.decision
                for own in (
                    own for own in audit.added or () if own.entry and own.list in self._lists
                ):
                    with suppress(ValueError):
                        change = change_of(d.flow, d.event_id, parse_moment(d.decided_at, UTC), own)
                        self._changes[own.list].append(change)

    def write(self) -> None:
        for name in list(self._changes):
            changes = self._changes[name][:]
            with suppress(InputError):  # The list has another type now, and workers refuse that.
                self._lists[name].store.next_time(0)
                self._lists[name].write(change_table(changes))
            del self._changes[name][: len(changes)]
            if not self._changes[name]:
                del self._changes[name]
