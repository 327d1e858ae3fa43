"""Who works on which case, and which appeals wait, in `<models>/.reviews/casework.json`.

It is one small file under one lock, so two people are never handed the same case, on any replica.
A claim guides people and binds nobody: the first verdict stands, whoever gives it.
"""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from riskstream.audit.reviews.store import ReviewFiles
from riskstream.core.errors import InputError
from riskstream.core.project.model import Project
from riskstream.core.times import DAY, HOUR, MINUTE, format_time, now_us
from riskstream.inference.registry.rollout import pretty_json

CLAIM_US, SKIP_US, ASSIGNMENT_US = 30 * MINUTE, 8 * HOUR, 30 * DAY
MOST_APPEALS = 5000
_PERSON_US = 30 * DAY
_PATH = "casework.json"
_LOCK_WAIT_S = 10


def person_id(name: str) -> str:
    """What all spellings of one person's name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Claim(Struct, kw_only=True, omit_defaults=True):
    """A case's hold by one person, who took it or was assigned it."""

    holder: str
    until: str
    assigned_by: str | None = None

    def is_of(self, name: str) -> bool:
        return person_id(self.holder) == person_id(name)


class Appeal(Struct, kw_only=True):
    """A decline that someone has asked a second person to look at. Its grounds are a comment."""

    flow: str
    event_id: str
    decided_at: str
    by: str
    at: str


class CaseworkState(Struct, kw_only=True):
    """The work in hand. Cases are named by `case_id`."""

    format: Literal[1] = 1
    claims: dict[str, Claim] = {}
    skips: dict[str, dict[str, str]] = {}
    """By person and case, until when it is not handed to them again."""
    appeals: dict[str, Appeal] = {}
    people: dict[str, str] = {}
    """Who has worked on cases, and until when they can be assigned one."""

    def drop_expired(self) -> None:
        now = format_time(now_us())
        self.claims = {case: own for case, own in self.claims.items() if own.until > now}
        self.people = {name: until for name, until in self.people.items() if until > now}
        skips = {p: {c: t for c, t in own.items() if t > now} for p, own in self.skips.items()}
        self.skips = {person: own for person, own in skips.items() if own}

    def next_for(self, name: str, waiting: Sequence[str]) -> str | None:
        """Of the cases that a person has not skipped: their own first, then the first free one."""
        skipped = self.skips.get(person_id(name), {})
        cases = [case for case in waiting if case not in skipped]
        own = (case for case in cases if case in self.claims and self.claims[case].is_of(name))
        return next(own, None) or next((case for case in cases if case not in self.claims), None)

    def claim(self, case: str, name: str) -> None:
        """Gives the case to a person, who lets go of any other that they had only claimed."""
        self.claims = {c: o for c, o in self.claims.items() if o.assigned_by or not o.is_of(name)}
        if not (held := self.claims.get(case)) or not held.is_of(name):
            self.claims[case] = Claim(holder=name, until=_in(CLAIM_US))
        self.skips.get(person_id(name), {}).pop(case, None)
        self.people[name] = _in(_PERSON_US)


class Casework:
    """Reads and changes the work in hand. Every method blocks."""

    def __init__(self, project: Project) -> None:
        self._files = ReviewFiles(project)

    def state(self) -> CaseworkState:
        state = self._files.load(_PATH, CaseworkState) or CaseworkState()
        state.drop_expired()
        return state

    def claim_next(self, name: str, waiting: Sequence[str]) -> str | None:
        """Claims the person's next case of those waiting, which are in order of urgency."""
        with self._changing() as state:
            if case := state.next_for(name, waiting):
                state.claim(case, name)
        return case

    def claim(self, case: str, name: str, seen_holder: str = "") -> Claim:
        """Claims a case unless someone else than `seen_holder` has it. Returns its claim."""
        with self._changing() as state:
            held = state.claims.get(case)
            if not held or held.is_of(name) or held.is_of(seen_holder):
                state.claim(case, name)
        return state.claims[case]

    def assign(self, case: str, holder: str, by: str) -> None:
        with self._changing() as state:
            state.claims[case] = Claim(holder=holder, until=_in(ASSIGNMENT_US), assigned_by=by)
            state.skips.get(person_id(holder), {}).pop(case, None)

    def release(self, case: str, name: str, is_skipped: bool = False) -> None:
        """Ends the person's claim on a case. One that they skip is not handed to them again."""
        with self._changing() as state:
            if (held := state.claims.get(case)) and held.is_of(name):
                del state.claims[case]
            if is_skipped:
                state.skips.setdefault(person_id(name), {})[case] = _in(SKIP_US)

    def note_person(self, name: str) -> None:
        """Lets cases be assigned to someone who has opened the queue, with a key or without."""
        if self.state().people.get(name, "") < _in(_PERSON_US - DAY):
            with self._changing() as state:
                state.people[name] = _in(_PERSON_US)

    def lodge(self, case: str, appeal: Appeal) -> Appeal:
        """Opens an appeal unless the case has one, and returns the one that waits."""
        with self._changing() as state:
            if case not in state.appeals and len(state.appeals) >= MOST_APPEALS:
                raise InputError(
                    f"{MOST_APPEALS:,} appeals wait already; decide some of them first"
                )
            return state.appeals.setdefault(case, appeal)

    def forget(self, cases: Collection[str]) -> None:
        """Ends the claims and the appeals of cases that have been decided or erased."""
        state = self.state()
        if any(case in state.claims or case in state.appeals for case in cases):
            with self._changing() as state:
                for case in cases:
                    state.claims.pop(case, None)
                    state.appeals.pop(case, None)

    @contextmanager
    def _changing(self) -> Iterator[CaseworkState]:
        with self._files.lock("casework", _LOCK_WAIT_S):
            state = self.state()
            yield state
            self._files.write(_PATH, pretty_json(state))


def _in(duration_us: int) -> str:
    return format_time(now_us() + duration_us)
