"""Verdicts in the archive: sealing them there, and reading them with those not yet sealed."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from riskstream.audit.archive.chain import ChainWriter
from riskstream.audit.archive.keys import sealing_key
from riskstream.audit.archive.search import by_keys, read_each
from riskstream.audit.archive.store import Archive, Finder, archive_key, day_of
from riskstream.audit.reviews.store import Published, VerdictStore
from riskstream.audit.reviews.verdicts import case_id, is_answer_to
from riskstream.core.columns import Integers
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Project
from riskstream.core.records import Decision, Outcome, Verdict
from riskstream.core.runtime.storage import BusyError
from riskstream.core.times import DAY, now_us, parse_moment

SEALED_AT_ONCE = 5000
_decode = msgspec.json.Decoder(Verdict).decode


class VerdictSealer:
    """Copies published verdicts from the store into the archive, those of earlier releases too.

    It reads no topic, so it needs no permission in Kafka. A crash can seal a verdict twice.
    """

    def __init__(self, project: Project) -> None:
        self._store = VerdictStore(project)
        self._archive = Archive(project.archive)
        self._writer = ChainWriter(self._archive, sealing_key(project))

    def tick(self) -> None:
        """Seals what is new. It blocks."""
        if not self._store.unsealed():
            return
        # With an erasure's own lock, no verdict is sealed after its event was erased.
        with suppress(BusyError), self._archive.storage.lock("orders", 0):
            names = self._store.unsealed()[:SEALED_AT_ONCE]
            rows, done, failure = [], [], None
            for name in names:
                try:
                    stored = self._store.published(name)
                except RiskstreamError as error:  # One damaged file must not hold up the others.
                    failure = error
                    continue
                done.append(name)
                if stored and not stored.is_erased:
                    rows.append(verdict_row(stored.verdict))
            if rows:
                self._writer.append("verdicts", rows)
            self._store.mark_sealed(done)
            if failure:
                raise failure


def verdict_row(verdict: Verdict) -> tuple[Any, ...]:
    v = verdict
    identity = archive_key(v.flow, v.event_id), v.flow, v.event_id, v.sequence
    record = msgspec.json.encode(v).decode()
    return (*identity, v.outcome, v.by, parse_moment(v.decided_at, UTC), record)


class VerdictLog:
    """A project's verdicts: the archive's, followed by those that are only in the store so far.

    Where both have one, the sealed copy counts. Every method blocks.
    """

    def __init__(self, archive: Archive, store: VerdictStore) -> None:
        self._archive = archive
        self._store = store

    def by_event(self, flow: str | None = None, since_day: str = "") -> dict[int, list[Verdict]]:
        """By `archive_key`, each event's verdicts in order, for events decided since that day."""
        unsealed = [own for own in self.unsealed() if flow in (None, own.flow)]
        sealed = self.sealed(self._archive.files("verdicts", since_day), flow)
        found: dict[int, list[Verdict]] = defaultdict(list)
        for verdict in (*sealed, *unsealed):
            found[archive_key(verdict.flow, verdict.event_id)].append(verdict)
        return {key: _in_order(own) for key, own in found.items()}

    def of(self, decision: Decision) -> list[tuple[Verdict, bool]]:
        """One decision's verdicts in order, each with whether it is sealed."""
        flow, event_id = decision.flow, decision.event_id
        stored = [own.verdict for own in self._store.history(case_id(flow, event_id))]
        names = self._archive.files(
            "verdicts", day_of(parse_moment(decision.decided_at, UTC) - DAY)
        )
        sealed = list(self.sealed(names, flow, by_keys([archive_key(flow, event_id)])))
        found = _in_order([*sealed, *stored])
        return [(own, own in sealed) for own in found if is_answer_to(own, decision)]

    def sealed(
        self, names: list[str], flow: str | None = None, find: Finder | None = None
    ) -> Iterator[Verdict]:
        """The verdicts in these files of the archive, repeats included."""
        return chain.from_iterable(
            read_each(partial(self.in_file, flow=flow, find=find), names, 16)
        )

    def in_file(
        self, name: str, flow: str | None = None, find: Finder | None = None
    ) -> list[Verdict]:
        try:
            records = self._archive.table(name, ["record"], find, flow=flow)["record"]
            return list(map(_decode, records.to_pylist()))
        except (ValueError, TypeError, KeyError):
            problem = f"{name} holds a verdict that cannot be read"
            raise RiskstreamError(f"{problem}; run: riskstream audit verify") from None

    def unsealed(self, seen: set[Published] | None = None) -> list[Verdict]:
        """Those that the archive may lack, less the `seen`, which it then sets to all of them.

        Read these before the archive, so that none is missed while it is being sealed.
        """
        unsent = self._store.unsent_verdicts()
        names = set(self._store.unsealed())
        found = [*unsent, *filter(None, map(self._store.published, names - (seen or set())))]
        if seen is not None:
            seen.clear()
            seen.update(names)
        return [own.verdict for own in found if not own.is_erased]

    def differences(self) -> list[Verdict]:
        """The sealed verdicts that the store, by which the console goes, lacks or has otherwise."""

        def is_stored(verdict: Verdict) -> bool:
            with suppress(RiskstreamError):
                history = self._store.history(case_id(verdict.flow, verdict.event_id))
                return any(own.verdict == verdict for own in history)
            return False

        return [own for own in self.sealed(self._archive.files("verdicts")) if not is_stored(own)]


def _in_order(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """One event's verdicts by sequence, with the first copy of each."""
    firsts: dict[int, Verdict] = {}
    for verdict in verdicts:
        firsts.setdefault(verdict.sequence, verdict)
    return [firsts[sequence] for sequence in sorted(firsts)]


class FinalOutcomes:
    """An in-memory index of the outcomes that verdicts have changed. Threads can share it."""

    def __init__(self, archive: Archive, verdicts: VerdictLog) -> None:
        self._archive = archive
        self._verdicts = verdicts
        self._lock = threading.Lock()
        self._files: set[str] = set()
        self._unsealed: set[Published] = set()
        self._since_day = ""
        self.problem: str | None = None
        """Why some verdicts could not be read at the last try, if so."""
        self._changed: dict[tuple[str, Outcome], set[int]] = {
            ("review", "approve"): set(),
            ("decline", "approve"): set(),
            ("review", "decline"): set(),
        }
        """The events' keys, by the outcome that was decided and the one that stands."""

    def catch_up(self) -> "FinalOutcomes":
        """Reads what is new. It blocks. One damaged file does not keep it from the others."""
        with self._lock:
            yesterday = day_of(now_us() - DAY)  # Another machine may still be writing that folder.
            problem = None
            try:
                self._add(self._verdicts.unsealed(self._unsealed))
            except RiskstreamError as error:
                problem = str(error)
            for name in sorted(set(self._archive.files("verdicts", self._since_day)) - self._files):
                try:
                    self._add(self._verdicts.in_file(name))
                    self._files.add(name)
                except RiskstreamError as error:
                    problem = str(error)
            self._since_day = self._since_day if problem else yesterday
            self.problem = problem
        return self

    def _add(self, verdicts: Iterable[Verdict]) -> None:
        for own in verdicts:
            self._changed[own.answers, own.outcome].add(archive_key(own.flow, own.event_id))

    def of(self, decision: Decision) -> Outcome:
        """The outcome that stands."""
        if decision.mode != "live":
            return decision.outcome
        return self.by_key(archive_key(decision.flow, decision.event_id), decision.outcome)

    def by_key(self, key: int, decided: Outcome) -> Outcome:
        # An approval comes first, as it is the later of a case's two verdicts.
        changes = (
            new for (old, new), keys in self._changed.items() if old == decided and key in keys
        )
        return next(changes, decided)

    def is_approved(self, flow: str, event_id: str) -> bool:
        """Whether a verdict has approved the event."""
        key = archive_key(flow, event_id)
        return "approve" in (self.by_key(key, "review"), self.by_key(key, "decline"))

    def changed_keys(self) -> Integers:
        """The keys of all events that have a verdict, in ascending order."""
        with self._lock:
            return np.sort(np.fromiter(set().union(*self._changed.values()), np.int64))
