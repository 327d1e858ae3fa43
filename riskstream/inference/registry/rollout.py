"""Which of a flow's versions is in use, and the journal of how that came about.

A change writes its events and then `rollout.json`, which counts them. So a crash in between
leaves events that nobody reads, and that the next change overwrites.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from riskstream.core.errors import InputError
from riskstream.core.records import Check, GraphEventKind, ModelEvent, ModelEventKind
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import format_time, now_us

AUTOMATION = "automation"
Stage = Literal["shadow", "canary"]
BROKEN_DATA = "a data_quality alert is open, and events under it say nothing about a model"
TOO_MANY_DECLINES = "it declines more events than rollout.max_decline_rate allows"
_STATE = "rollout.json"
_LOCK_WAIT_S = 70
"""Longer than a crashed process keeps a lock in an object store."""
T = TypeVar("T")


class Challenger(Struct, frozen=True):
    """The version that is being tried against the champion."""

    version: int
    stage: Stage
    entered: int
    """The sequence number of the event that put it at this stage."""


class RolloutState(Struct, kw_only=True):
    """Which versions of a flow's model are in use, and what retraining is waiting on or doing."""

    format: Literal[1] = 1
    sequence: int = 0
    champion: int | None = None
    former: list[int] = []
    """Earlier champions, the latest last."""
    challenger: Challenger | None = None
    frozen: bool = False
    policy: str | None = None
    is_training: bool = False
    drifting_since_us: float | None = None
    """The onset, in event time, of the critical drift that is going on."""
    broken: dict[str, tuple[float, float | None]] = {}
    """The span of each data_quality episode, by its alert id. An open one has no end."""
    overdeclining: Challenger | None = None
    """The challenger, while its trial shows it declining more than `max_decline_rate` allows."""

    @property
    def has_broken_data(self) -> bool:
        """Whether a data_quality alert is open."""
        return any(end is None for _, end in self.broken.values())

    def hold(self, version: int) -> str | None:
        """Why this version must not be given more traffic now, or None."""
        if self.has_broken_data:
            return BROKEN_DATA
        trial = self.challenger
        if trial and trial.version == version and trial == self.overdeclining:
            return TOO_MANY_DECLINES
        return None


@dataclass
class RolloutChange:
    """One transaction on a rollout: edits of its state, and the events that tell of them."""

    flow: str
    state: RolloutState
    by: str
    events: list[ModelEvent] = field(default_factory=list)

    def name(self, version: int | None) -> str | None:
        return None if version is None else f"{self.flow}/{version}"

    def record(
        self, kind: ModelEventKind, version: int | None, summary: str, checks: Sequence[Check] = ()
    ) -> None:
        """Adds an event to the journal."""
        self._add(kind, self.name(version), summary, checks)

    def graph_name(self, version: int) -> str:
        return f"{self.flow}/graph/{version}"

    def record_graph(
        self, kind: GraphEventKind, version: int, what: str, checks: Sequence[Check] = ()
    ) -> None:
        """Adds an event that says `what` of a version of GraphSAGE."""
        name = self.graph_name(version)
        self._add(kind, name, f"{name} {what}.", checks)

    def _add(
        self, kind: ModelEventKind, model: str | None, summary: str, checks: Sequence[Check]
    ) -> None:
        self.state.sequence += 1
        event = ModelEvent(
            flow=self.flow,
            sequence=self.state.sequence,
            time=format_time(now_us()),
            kind=kind,
            model=model,
            champion=self.name(self.state.champion),
            by=self.by,
            summary=summary,
            checks=list(checks),
        )
        self.events.append(event)

    def challenge(self, version: int, stage: Stage, why: str, checks: Sequence[Check] = ()) -> None:
        """Makes a version the challenger at this stage, in place of any other."""
        if self.state.challenger and self.state.challenger.version != version:
            self.withdraw(f"{self.name(version)} takes its place")
        self.state.challenger = Challenger(version, stage, self.state.sequence + 1)
        role = "runs in shadow" if stage == "shadow" else "is the canary"
        self.record(stage, version, f"{self.name(version)} {role}: {why}.", checks)

    def make_champion(self, version: int, why: str, checks: Sequence[Check] = ()) -> None:
        state = self.state
        if state.challenger and state.challenger.version != version:
            self.withdraw("the champion that it was measured against is being replaced")
        if state.champion is not None:
            state.former = [*(v for v in state.former if v != version), state.champion]
        state.champion = version
        state.challenger = None
        state.drifting_since_us = None
        self.record("champion", version, f"{self.name(version)} is the champion: {why}.", checks)

    def withdraw(self, why: str, checks: Sequence[Check] = ()) -> None:
        """Takes the challenger out of use."""
        assert self.state.challenger
        version, stage = self.state.challenger.version, self.state.challenger.stage
        self.state.challenger = None
        summary = f"{self.name(version)} is withdrawn from {stage}: {why}."
        self.record("rolled_back", version, summary, checks)

    def restore(self) -> None:
        """Rolls the champion back to the one before it."""
        version = self.state.champion
        self.state.champion = self.state.former.pop()
        self.state.drifting_since_us = None
        summary = f"{self.name(version)} is rolled back to {self.name(self.state.champion)}."
        self.record("rolled_back", version, summary)


@dataclass
class RolloutJournal:
    """A flow's stored rollout state, and the numbered events that led to it."""

    storage: Storage
    flow: str

    def state(self) -> RolloutState:
        return read_json(self.storage, _STATE, RolloutState, self._place(_STATE)) or RolloutState()

    def event(self, sequence: int) -> ModelEvent:
        path = _event_path(sequence)
        if not (event := read_json(self.storage, path, ModelEvent, self._place(path))):
            raise InputError(f"{self._place(path)} is missing")
        return event

    def events(self, after: int = 0) -> list[ModelEvent]:
        return [self.event(n) for n in range(after + 1, self.state().sequence + 1)]

    @contextmanager
    def change(self, by: str = AUTOMATION) -> Iterator[RolloutChange]:
        """Opens a transaction, one at a time across all machines. Nothing is kept if the block
        raises.
        """
        with self.storage.lock("rollout", _LOCK_WAIT_S):
            change = RolloutChange(self.flow, self.state(), by)
            before = pretty_json(change.state)
            yield change
            for event in change.events:
                self.storage.write(_event_path(event.sequence), pretty_json(event))
            if (after := pretty_json(change.state)) != before:
                self.storage.write(_STATE, after)

    def _place(self, path: str) -> str:
        return f"{self.storage.name}/{self.flow}/{path}"


def _event_path(sequence: int) -> str:
    return f"events/{sequence:08}.json"


def pretty_json(record: Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=2) + b"\n"


def read_json(storage: Storage, path: str, type_: type[T], title: str) -> T | None:
    """A stored record, or None if there is no such file. `title` names it in an error."""
    content = storage.read(path)
    try:
        return None if content is None else msgspec.json.decode(content, type=type_)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{title} cannot be read: {error}") from None
