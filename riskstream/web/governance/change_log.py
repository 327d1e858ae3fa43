"""The append-only log of changes, stored as `<models>/.changes/<number>.json`."""

import threading
from contextlib import AbstractContextManager
from typing import Literal

import msgspec
from msgspec import Struct

from riskstream.core.errors import InputError
from riskstream.core.project.model import Project
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import format_time, now_us
from riskstream.inference.registry.rollout import pretty_json
from riskstream.web.governance.edits import Edit
from riskstream.web.keys import ApiKey

Step = Literal["applied", "proposed", "approved", "rejected", "withdrawn", "failed"]
_LOCK_WAIT_S = 10


class ChangeEntry(Struct, frozen=True, kw_only=True):
    """One step of a change, such as its proposal or its approval, and who took it."""

    format: Literal[1] = 1
    number: int
    time: str
    step: Step
    by: str
    key_id: str
    edit: Edit
    about: int | None = None
    """The proposal that this settles, or the change that could not be written after all."""
    remark: str = ""
    journal: list[int] = []
    """The events of the flow's journal that tell of the same move."""


class ChangeLog:
    """Reads and appends entries. An entry never changes, so each file is read once.

    The folder is listed once too. Later entries are found by their numbers, so a long log slows
    no change.
    """

    def __init__(self, project: Project) -> None:
        self._storage = Storage(project.models, "the model store", ".changes")
        self._numbers: list[int] | None = None
        self._read: list[ChangeEntry] = []
        self._waiting: dict[int | None, ChangeEntry] = {}
        self._counting, self._reading = threading.Lock(), threading.Lock()

    def lock(self) -> AbstractContextManager[None]:
        """The lock that allows one change at a time, across all servers."""
        return self._storage.lock("changes", _LOCK_WAIT_S)

    def entries(self) -> list[ChangeEntry]:
        """Every entry, the oldest first."""
        with self._reading:
            self._read_new()
            return list(self._read)

    def waiting(self) -> list[ChangeEntry]:
        """The proposals that no later entry has settled."""
        with self._reading:
            self._read_new()
            return list(self._waiting.values())

    def append(
        self,
        step: Step,
        key: ApiKey,
        edit: Edit,
        about: int | None = None,
        remark: str = "",
        journal: list[int] | None = None,
    ) -> ChangeEntry:
        """Writes the next entry. The caller must hold the lock."""
        entry = ChangeEntry(
            number=_following(self._stored_numbers()),
            time=format_time(now_us()),
            step=step,
            by=key.name,
            key_id=key.id,
            edit=edit,
            about=about,
            remark=remark,
            journal=journal or [],
        )
        self._storage.write(_file_name(entry.number), pretty_json(entry))
        return entry

    def _stored_numbers(self) -> list[int]:
        with self._counting:
            if self._numbers is None:
                names = (own.base_name.removesuffix(".json") for own in self._storage.entries())
                self._numbers = sorted(int(name) for name in names if name.isdecimal())
            while self._storage.has(_file_name(number := _following(self._numbers))):
                self._numbers.append(number)
            return self._numbers

    def _read_new(self) -> None:
        for number in self._stored_numbers()[len(self._read) :]:
            entry = self._load(_file_name(number))
            self._read.append(entry)
            self._waiting.pop(entry.about, None)
            if entry.step == "proposed":
                self._waiting[entry.number] = entry

    def _load(self, name: str) -> ChangeEntry:
        # Skipping a damaged entry could bring a rejected proposal back.
        try:
            return msgspec.json.decode(self._storage.read(name) or b"", type=ChangeEntry)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            place = f"{self._storage.name}/.changes/{name}"
            raise InputError(f"{place} cannot be read: {error}; restore it") from None


def _file_name(number: int) -> str:
    return f"{number:08}.json"


def _following(numbers: list[int]) -> int:
    return numbers[-1] + 1 if numbers else 1
