"""The verdict store: `<models>/.reviews/`, which every replica shares and which outlives Redis.

cases/<ab>/<case>.json        the first verdict; writing it is what decides the case
cases/<ab>/<case>.2.json      the verdict that overrode it on appeal
unsent-2/<case>, <case>.2     from just before those until the broker has the verdict
days/<day>/<case>.<outcome>   an empty file, so that the queue needs only listings
sealed/<day>.json             which of that day's verdicts are in the archive
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from riskstream.audit.archive.store import day_of
from riskstream.audit.reviews.verdicts import StoredVerdict
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Project
from riskstream.core.readers.related import Revisions
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import DAY, now_us
from riskstream.inference.registry.rollout import pretty_json

T = TypeVar("T")
_LOCK_WAIT_S = 10
_UNSENT, _EARLIER_UNSENT = "unsent-2", "unsent"
"""Earlier releases publish what is in the second, and would leave out offers and reasons."""


class ReviewFiles(Storage):
    """The folder `.reviews/` of the model store."""

    def __init__(self, project: Project) -> None:
        super().__init__(project.models, "the model store", ".reviews")

    def load(self, path: str, type_: type[T]) -> T | None:
        """What a JSON file holds, or None if there is no such file."""
        if (content := self.read(path)) is None:
            return None
        try:
            return msgspec.json.decode(content, type=type_)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            problem = f".reviews/{path} in the model store cannot be read: {error}"
            raise RiskstreamError(f"{problem}; restore it, or upgrade riskstream") from None

    def case_lock(self, case: str) -> AbstractContextManager[None]:
        return self.lock(f"cases-{case[0]}", _LOCK_WAIT_S)


class Published(NamedTuple):
    """A verdict that the broker has, as a day's listing names it."""

    day: str
    case: str
    outcome: str


class _SealedDay(Struct, kw_only=True):
    """Which of a day's verdicts have been sealed, even if they were pruned or erased since."""

    format: Literal[1] = 1
    is_whole: bool = False
    """All of them, and the day is long over. `names` is then empty."""
    names: set[str] = set()


class VerdictStore:
    """A project's verdicts. None is ever replaced, and each is published at least once."""

    def __init__(self, project: Project) -> None:
        self._files = ReviewFiles(project)
        self._whole_days: set[str] = set()

    def history(self, case: str) -> list[StoredVerdict]:
        """The case's verdicts in order. The last one stands."""
        if not (first := self._load(case)):
            return []
        second = self._load(f"{case}.2") if first.verdict.outcome == "decline" else None
        return [first, second] if second else [first]

    def get(self, case: str) -> StoredVerdict | None:
        """The verdict that stands."""
        return next(reversed(self.history(case)), None)

    def give(self, proposed: StoredVerdict) -> StoredVerdict:
        """Stores a verdict unless the case has one with its sequence, and returns that one."""
        with self._files.case_lock(proposed.case):
            if earlier := self._load(proposed.name):
                return earlier
            self._files.write(f"{_UNSENT}/{proposed.name}", b"")
            self._files.write(_path(proposed.name), pretty_json(proposed))
        return proposed

    def erase(self, case: str) -> int:
        """Removes all but who decided what and when, which keeps the case from opening again.

        Returns the number of notes that went.
        """
        if not self._load(case):
            return 0
        with self._files.case_lock(case):
            history = self.history(case)
            for own in history:
                verdict = replace(own.verdict, reasons=UNSET, offer=UNSET, verified=UNSET)
                erased = replace(own, verdict=verdict, note="", is_erased=True)
                self._files.write(_path(own.name), pretty_json(erased))
        return sum(bool(own.note) for own in history)

    # Publishing.

    def unsent(self) -> set[str]:
        """The names of the verdicts that may not have reached the broker."""
        return {*self._files.names(_UNSENT), *self._files.names(_EARLIER_UNSENT)}

    def recover(self, name: str) -> StoredVerdict | None:
        """An unsent verdict. None if its writer died before it had stored it."""
        with self._files.case_lock(name):
            if not (stored := self._load(name)):
                self._drop_unsent(name)
        return stored

    def mark_sent(self, stored: StoredVerdict, day: str) -> None:
        """Notes that the broker has the verdict, and lists it under that day."""
        self._files.write(f"days/{day}/{stored.case}.{stored.verdict.outcome}", b"")
        self._drop_unsent(stored.name)

    def _drop_unsent(self, name: str) -> None:
        for folder in (_UNSENT, _EARLIER_UNSENT):
            self._files.delete(f"{folder}/{name}")

    # Listings. They read the unsent first, so that none is missed while it is being sent.

    def outcomes(self, since_day: str) -> dict[str, str]:
        """The outcomes that stand, by case, of the verdicts unsent or sent since that day."""
        names = [f"{own.case}.{own.verdict.outcome}" for own in self.unsent_verdicts()]
        for day in self._days(since_day):
            names += self._files.names(f"days/{day}")
        # Only a decline is ever overridden, so of a case's two the approval is the later.
        return {
            name.removesuffix(suffix): suffix[1:]
            for suffix in (".decline", ".approve")
            for name in names
            if name.endswith(suffix)
        }

    def since(self, flow: str, day: str = "") -> list[StoredVerdict]:
        """All verdicts of a flow's cases that have had one since that day, each case's in order."""
        found = (own for case in self.outcomes(day) for own in self.history(case))
        return [own for own in found if own.verdict.flow == flow]

    def revisions(self, flow: str, since_day: str = "") -> Revisions:
        """What a flow's verdicts since that day settle."""
        return [own.revision() for own in self.since(flow, since_day)]

    def newest_first(self, since_day: str) -> Iterator[StoredVerdict]:
        """The verdicts in reverse order of publication. Each is read when it is reached."""
        yield from self.unsent_verdicts()
        for day in reversed(self._days(since_day)):
            entries = self._files.entries(f"days/{day}")
            for entry in sorted(entries, key=lambda own: own.mtime_ns, reverse=True):
                case, _, outcome = entry.base_name.partition(".")
                if case and (stored := self.published(Published(day, case, outcome))):
                    yield stored

    def unsent_verdicts(self) -> list[StoredVerdict]:
        return list(filter(None, map(self._load, self.unsent())))

    def published(self, name: Published) -> StoredVerdict | None:
        return next((v for v in self.history(name.case) if v.verdict.outcome == name.outcome), None)

    # Sealing.

    def unsealed(self) -> list[Published]:
        """The published verdicts that are not known to be in the archive, the earliest first."""
        found = []
        for day in self._days(""):
            if day not in self._whole_days and not (sealed := self._sealed(day)).is_whole:
                names = set(self._files.names(f"days/{day}")) - sealed.names
                found += [Published(day, *name.partition(".")[::2]) for name in names]
            else:
                self._whole_days.add(day)
        return found

    def mark_sealed(self, sealed: Collection[Published]) -> None:
        """Notes these as sealed, and closes past days. Only one process may call it at a time."""
        yesterday = day_of(now_us() - DAY)  # Another machine may still be writing that folder.
        for day in set(self._days("")) - self._whole_days:
            before = self._sealed(day)
            names = before.names | {f"{own.case}.{own.outcome}" for own in sealed if own.day == day}
            if before.is_whole:
                continue
            if day < yesterday and names.issuperset(self._files.names(f"days/{day}")):
                self._files.write(f"sealed/{day}.json", pretty_json(_SealedDay(is_whole=True)))
            elif names != before.names:
                self._files.write(f"sealed/{day}.json", pretty_json(_SealedDay(names=names)))

    def _sealed(self, day: str) -> _SealedDay:
        return self._files.load(f"sealed/{day}.json", _SealedDay) or _SealedDay()

    def _days(self, since_day: str) -> list[str]:
        return sorted(day for day in self._files.names("days") if day >= since_day)

    def _load(self, name: str) -> StoredVerdict | None:
        return self._files.load(_path(name), StoredVerdict)


def _path(name: str) -> str:
    return f"cases/{name[:2]}/{name}.json"
