"""The tally of an experiment: its sums by arm, brought up to date from the archive's new files."""

import math
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct, field

from riskstream.audit.archive.store import archive_key, day_of, kind_of
from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.audit.queries.review_case import amount_of
from riskstream.audit.reviews.verdicts import case_id
from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import OUTCOMES, Audit
from riskstream.core.runtime.telemetry import Advance
from riskstream.core.times import DAY, now_us
from riskstream.core.watermark import QUORUM, is_future, watermark_us
from riskstream.inference.registry.experiments import ExperimentRecord
from riskstream.models.experiments.joined_events import LABEL_ROW, EventRow, JoinedEvents
from riskstream.models.experiments.sums import ARMS, GROUPS, SUMS, ArmSums

_FORMAT = 2
_SHAPE = len(ARMS), len(SUMS), GROUPS
_MOST_POLICIES = 100
_MOST_AMOUNT = 1e12
"""A larger amount is counted as this, so that it cannot round the others away."""
_NEVER_US = -1e18


class TallyProgress(Struct):
    """What a tally knows besides its sums. Lists are by arm."""

    units: list[int] = field(default_factory=lambda: [0, 0])
    policies: list[list[str]] = field(default_factory=lambda: [[], []])
    shadow_events: int = 0
    first_decided_at: str | None = None
    last_decided_at: str | None = None
    latest_us: list[int] = []
    """The times of the flow's latest events, whose watermark is the clock for maturity."""
    matured_until_us: float | None = None
    read_before_day: str = ""
    """All files and verdicts of earlier days have been read."""


@dataclass(frozen=True)
class Totals:
    """A tally at one moment."""

    control: ArmSums
    treatment: ArmSums
    progress: TallyProgress
    unread_files: int
    problems: list[str]
    """One for each file that could not be read. It is tried again the next time."""


class ExperimentTally:
    """Counts each event once, by its first decision. Malformed events, which have no arm of their
    own, are left out. Memory does not grow with the events, which are in a SQLite file.
    """

    def __init__(
        self, project: Project, flow: Flow, record: ExperimentRecord, folder: Path
    ) -> None:
        self._log, self._flow, self._record = AuditLog(project), flow, record
        self._by = record.setups[-1].by if record.setups else flow.partition_field
        labelling = flow.labelling
        basis = self._log.archive.name, flow.name, record.name, record.since_file, self._by
        rules = labelling.maturity_us, labelling.delay_us, labelling.sources
        which = blake2b(msgspec.json.encode([basis, rules]), digest_size=8).hexdigest()
        self.file = folder / f"tally-v{_FORMAT}-{which}.sqlite"
        """A change to what the sums depend on gives another file, and so a fresh count."""

    def catch_up(
        self, for_s: float = math.inf, over_us: float = math.inf, advance: Advance = lambda _: None
    ) -> Totals:
        """Reads new files for about that long. Decisions after `over_us` only move the clock."""
        db = None
        try:
            db = sqlite3.connect(self.file, timeout=30, isolation_level=None)
            db.executescript(Path(__file__).with_name("tally.sql").read_text())
            db.execute("BEGIN IMMEDIATE")
            totals = self._catch_up(db, time.monotonic() + for_s, over_us, advance)
            db.execute("COMMIT")
        except sqlite3.Error as error:
            problem = f"{self.file} cannot be used ({error}); it is made anew if you delete it"
            raise RiskstreamError(problem) from None
        finally:
            if db:
                db.close()
        return totals

    def _catch_up(
        self, db: sqlite3.Connection, until_s: float, over_us: float, advance: Advance
    ) -> Totals:
        maturity_us = self._flow.labelling.maturity_us
        progress = TallyProgress(matured_until_us=None if maturity_us is None else _NEVER_US)
        sums = np.zeros(_SHAPE)
        if saved := db.execute("SELECT progress, sums FROM state").fetchone():
            progress = msgspec.json.decode(saved[0], type=TallyProgress)
            sums = np.frombuffer(saved[1]).reshape(_SHAPE).copy()
        events = JoinedEvents(db, self._flow, sums, progress.matured_until_us)
        yesterday = day_of(now_us() - DAY)  # Another machine may still be writing that folder.
        since_day = progress.read_before_day or self._first_day()
        names = self._unread(db, since_day)
        problems = []
        while names:
            name = names.pop()
            try:
                if kind_of(name) == "labels":
                    events.add_labels(self._log.archive.read(name, LABEL_ROW, flow=self._flow.name))
                else:
                    self._read_decisions(name, over_us, events, progress)
                db.execute("INSERT INTO files VALUES (?)", [name])
            except ServiceError as error:  # One damaged file must not blind the guardrail.
                problems.append(str(error))
            advance(1)
            if time.monotonic() > until_s:
                break
        events.add_verdicts(self._log.verdicts, since_day)
        if not names and maturity_us is not None and progress.latest_us:
            events.mature(watermark_us(progress.latest_us) - maturity_us)
        if not names and not problems:
            progress.read_before_day = yesterday
        progress.matured_until_us = events.matured_until_us
        state = msgspec.json.encode(progress), events.sums.tobytes()
        if state != saved:
            db.execute("INSERT OR REPLACE INTO state VALUES (1, ?, ?)", state)
        control, treatment = map(ArmSums, events.sums, progress.units)
        return Totals(control, treatment, progress, len(names), problems)

    def _first_day(self) -> str:
        """The day before that of the first audit file, as a label can be archived first."""
        day = self._record.since_file.partition("=")[2][:10]
        return str(np.datetime64(day) - np.timedelta64(1, "D")) if day else ""

    def _unread(self, db: sqlite3.Connection, since_day: str) -> list[str]:
        """The files to read, the latest written first."""
        archive = self._log.archive
        audits = (n for n in archive.files("audit", since_day) if n >= self._record.since_file)
        names = [*audits, *archive.files("labels", since_day)]
        query = "SELECT value FROM json_each(?) WHERE value NOT IN files"
        unread = [name for (name,) in db.execute(query, [msgspec.json.encode(names).decode()])]
        return sorted(unread, key=lambda name: name.partition("/")[2], reverse=True)

    def _read_decisions(
        self, name: str, over_us: float, events: JoinedEvents, progress: TallyProgress
    ) -> None:
        index = self._log.index(name, DecisionFilter(self._flow.name, valid=True))
        is_ahead = is_future(index.times_us, index.decided_us)
        latest_us = np.append(progress.latest_us, index.times_us[~is_ahead]).astype(np.int64)
        progress.latest_us = np.sort(latest_us)[-QUORUM:].tolist()
        is_new = index.decided_us <= over_us
        is_new &= ~np.isin(index.keys, events.known(index.keys[is_new].tolist()))
        keys = index.keys[is_new]
        times_us = np.where(is_ahead, index.decided_us, index.times_us)[is_new]
        first_times_us = dict(zip(keys[::-1].tolist(), times_us[::-1].tolist(), strict=True))
        for audits in self._log.read_first([(name, index.rows[is_new], keys)]):
            self._count(audits, first_times_us, events, progress)
        events.add_outsiders(first_times_us)

    def _count(
        self,
        audits: Sequence[Audit],
        times_us: dict[int, int],
        events: JoinedEvents,
        progress: TallyProgress,
    ) -> None:
        rows = []
        units: list[set[int]] = [set(), set()]
        times = []
        for audit in audits:
            decision = audit.decision
            if not decision.experiment or decision.experiment.name != self._record.name:
                continue
            arm = ARMS.index(decision.experiment.arm)
            key = archive_key(decision.flow, decision.event_id)
            # Hashed apart from the split, so that an arm's units spread over all the groups.
            owner = audit.event.get(self._by or "") or decision.event_id
            unit = archive_key(self._record.name, str(owner))
            units[arm].add(unit)
            asked = min(max(amount_of(audit) or 0, 0), _MOST_AMOUNT)
            amount = decision.offer.limit if decision.offer else asked
            outcome = OUTCOMES.index(decision.outcome)
            takes_verdict = decision.outcome in ("review", "decline")
            review = case_id(decision.flow, decision.event_id) if takes_verdict else None
            facts = key, arm, unit % GROUPS, times_us[key], outcome, asked, amount
            rows.append(EventRow(*facts, review=review))
            times.append(decision.decided_at)
            progress.shadow_events += decision.mode == "shadow"
            policies = progress.policies[arm]
            if decision.policy not in policies and len(policies) < _MOST_POLICIES:
                policies.append(decision.policy)
        if not rows:
            return
        events.add_events(rows)
        for arm, own in enumerate(units):
            progress.units[arm] += events.add_units(arm, own)
        times += filter(None, (progress.first_decided_at, progress.last_decided_at))
        progress.first_decided_at, progress.last_decided_at = min(times), max(times)
