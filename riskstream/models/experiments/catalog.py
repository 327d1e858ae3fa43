"""A flow's experiments, running and past: recording, describing and ending them."""

import math
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec
from msgspec import Struct

from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.core.errors import InputError, RiskstreamError, ServiceError, suggest
from riskstream.core.privacy import mask_long_numbers, scrub
from riskstream.core.project.model import Flow, Project
from riskstream.core.runtime.telemetry import progress
from riskstream.core.times import DAY, SECOND, format_time, now_us, parse_moment
from riskstream.inference.registry.experiments import (
    ExperimentEnding,
    ExperimentRecord,
    ExperimentSetup,
    ExperimentStore,
)
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.experiments.comparison import Caution, Comparison, compare
from riskstream.models.experiments.guardrail import LimitCheck
from riskstream.models.experiments.tally import ExperimentTally
from riskstream.models.experiments.wording import treatment_changes

MOST_REASON = 1000
CURRENT_US = 60 * SECOND
"""The age up to which the guardrail's last look counts as present."""
_FILES_WITHOUT = 8
"""So many of a flow's files in a row, none with an experiment's decisions, predate it."""


class Look(Struct, kw_only=True):
    """What the guardrail saw when it last looked at an experiment."""

    format: Literal[1] = 1
    time: str
    checks: list[LimitCheck]
    problem: str | None
    """Why it may have missed harm."""
    comparison: Comparison


class ExperimentReport(Struct, kw_only=True):
    """All that is known of one experiment. `state` is running, ended or removed."""

    flow: str
    name: str
    state: str
    setup: ExperimentSetup | None
    ending: ExperimentEnding | None
    is_in_file: bool
    guardrail: str
    """watching, off or unknown while the experiment runs, and then done."""
    guardrail_text: str
    looked_at: str | None
    checks: list[LimitCheck]
    comparison: Comparison | None


class ExperimentCatalog:
    """One flow's experiments. Every method blocks."""

    def __init__(self, project: Project, flow: Flow) -> None:
        self._project, self._flow = project, flow
        self.store = ExperimentStore(project, flow)
        self.present = flow.experiment.name if flow.experiment else None
        """The name of the one in the project file, which may have been ended."""

    def names(self) -> list[str]:
        """The one in the project file, and then the others, the latest first."""

        def time_of(name: str) -> str:
            record, ending = self.store.record(name), self.store.ending(name)
            return (record and record.first_seen_at) or (ending.ended_at if ending else "")

        past = sorted(self.store.names() - {self.present}, key=time_of, reverse=True)
        return [self.present, *past] if self.present else past

    def record(self, name: str) -> ExperimentRecord:
        """The stored record, with the project file's setup added if that is new."""
        record = self.store.record(name) or ExperimentRecord(name=name)
        if (own := self._flow.experiment) and own.name == name:
            changes = treatment_changes(self._flow)
            setup = ExperimentSetup(share=own.share, by=own.by, changes=changes)
            if [setup] != record.setups[-1:]:
                record.setups.append(setup)
            record.left_at = None
        return record

    def update_record(self, name: str) -> ExperimentRecord:
        """Stores what the project file now says of an experiment."""
        record, now = self.record(name), format_time(now_us())
        if not record.first_seen_at:
            record.first_seen_at = now
            is_running = name == self.present and not self.store.ending(name)
            record.since_file = self._file_before(name) if is_running else ""
        if name != self.present:
            record.left_at = record.left_at or now
        if record != self.store.record(name):
            self.store.save_record(record)
        return record

    def over_us(self, record: ExperimentRecord) -> float:
        """A time by which every process has dropped the experiment. Infinite while it runs."""
        ending = self.store.ending(record.name)
        time = ending.ended_at if ending else record.left_at
        return parse_moment(time, UTC) + DAY if time else math.inf

    def report(self, name: str) -> ExperimentReport:
        """The experiment as the guardrail last saw it. This reads nothing of the archive."""
        if name not in (names := self.store.names() | set(filter(None, [self.present]))):
            raise InputError(f"{self._flow.name} has no such experiment{suggest(name, names)}")
        setups, ending = self.record(name).setups, self.store.ending(name)
        look = self.store.look(name, Look)
        state = "ended" if ending else "running" if name == self.present else "removed"
        guardrail, text = self._guardrail_state(look) if state == "running" else ("done", "")
        return ExperimentReport(
            flow=self._flow.name,
            name=name,
            state=state,
            setup=setups[-1] if setups else None,
            ending=ending,
            is_in_file=name == self.present,
            guardrail=guardrail,
            guardrail_text=text,
            looked_at=look.time if look else None,
            checks=look.checks if look else [],
            comparison=look.comparison if look else None,
        )

    def fresh_report(self, name: str) -> ExperimentReport:
        """The experiment, with a comparison that is counted anew from the archive."""
        report, record = self.report(name), self.record(name)
        with TemporaryDirectory() as folder, progress("Reading the archive") as advance:
            tally = ExperimentTally(self._project, self._flow, record, Path(folder))
            totals = tally.catch_up(over_us=self.over_us(record), advance=advance)
        comparison = compare(self._flow, record, totals)
        if earlier := report.comparison:
            gone = earlier.control.events + earlier.treatment.events
            gone -= comparison.control.events + comparison.treatment.events
            if gone > 0:
                text = f"{gone:,} of its events are no longer in the archive, and are left out"
                comparison.warnings.append(Caution("events_gone", text))
        return msgspec.structs.replace(report, comparison=comparison)

    def end(self, name: str, by: str, reason: str) -> ExperimentEnding:
        """Ends an experiment, and says so in the flow's journal. An earlier ending stands."""
        if len(reason) > MOST_REASON:
            raise InputError(f"the reason may have up to {MOST_REASON:,} characters")
        words = mask_long_numbers(scrub(" ".join(reason.split()))) or "No reason was given."
        ending = self.store.end(name, by, words)
        try:
            self.announce(name, ending)
        except RiskstreamError as error:
            problem = f"{name} is ended, but the journal does not say so yet: {error}"
            raise RiskstreamError(f"{problem}; a running worker will add that") from None
        return ending

    def announce(self, name: str, ending: ExperimentEnding) -> None:
        """Writes an ending to the journal, unless that has been done."""
        if self.store.is_announced(name):
            return
        with self.store.announcing():
            if not self.store.is_announced(name):
                with ModelRegistry(self._project, self._flow).journal.change(ending.by) as change:
                    summary = f"The experiment {name} is ended. {ending.reason}"
                    change.record("experiment_ended", None, summary)
                self.store.mark_announced(name)

    def _guardrail_state(self, look: Look | None) -> tuple[str, str]:
        assert self._flow.experiment
        if not self._flow.experiment.guardrail:
            return "off", "Nothing ends this experiment but you."
        if not look:
            return "unknown", "It has not looked yet. It is part of riskstream worker."
        if now_us() - parse_moment(look.time, UTC) > CURRENT_US:
            return "unknown", f"It has not looked since {look.time[:19]}Z. Is a worker running?"
        if look.problem:
            return "unknown", f"It may miss harm: {look.problem}."
        return "watching", "It ends the experiment once a limit is shown to be broken."

    def _file_before(self, name: str) -> str:
        """An audit file from before a running experiment began, or no name if there is none."""
        log, without = AuditLog(self._project), 0
        for file, _ in log.archive.listing("audit", newest_first=True):
            try:
                index = log.index(file, DecisionFilter(self._flow.name, valid=True))
                batches = log.read_first([(file, index.rows[-100:], index.keys[-100:])])
                arms = [audit.decision.experiment for batch in batches for audit in batch]
            except ServiceError:  # The tally reports it.
                continue
            without = 0 if any(arm and arm.name == name for arm in arms) else without + bool(arms)
            if without == _FILES_WITHOUT:
                return file
        return ""
