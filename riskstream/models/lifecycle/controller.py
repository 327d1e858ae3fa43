"""The control loop of one flow's models: watch for drift, ask to retrain, promote and roll back."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.labels.index import BadEvent
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.fields.moments import END_OF_1970_US, FORMATS_FOR_NUMBERS
from riskstream.core.records import DriftAlert, ModelEvent
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.storage import BusyError
from riskstream.core.times import format_time
from riskstream.core.watermark import RECENT_EVENTS, watermark_us
from riskstream.decisions.policy import Policy
from riskstream.drift.episodes import Episode
from riskstream.drift.monitor import LEAST_EVENTS
from riskstream.drift.reference import load_reference
from riskstream.inference.registry.rollout import BROKEN_DATA, RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.challenger_stats import ChallengerStats, ChallengerStatus
from riskstream.models.lifecycle.champion_monitor import ChampionMonitor
from riskstream.models.lifecycle.gate import failures
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.policy_changes import record_policy
from riskstream.models.lifecycle.retrain import abandon_dead_run
from riskstream.models.lifecycle.status import FlowStatus, OpenAlert
from riskstream.models.lifecycle.triggers import (
    RetrainingTriggers,
    TriggerInputs,
    record_drift_spans,
)

log = logging.getLogger(__name__)
_FUTURE_DATES_S = 600
_BEHIND = "the drift agent has not caught up with the latest decisions and labels"


class _FormerLoss(Struct):
    """What was seen of the last champion's loss, in case it is rolled back to."""

    version: int
    watched_from_us: float | None
    state: bytes


class ControllerState(Struct):
    """What a `RolloutController` must remember across restarts. It is stored in Redis."""

    events: int = 0
    latest_us: list[float] = []
    """The times of the last events, which give the watermark."""
    age_us: float = 0
    """How old the last events were when they were decided: next to nothing, except in a replay."""
    published: int = 0
    """The sequence number of the last model event that was handed out."""
    watched: int | None = None
    """The version that `monitor` belongs to."""
    watched_from_us: float | None = None
    monitor: bytes | None = None
    data_quality: Episode | None = None
    """The open episode of broken data, which outlives any one champion's monitor."""
    trial: ChallengerStats | None = None
    triggers: RetrainingTriggers = msgspec.field(default_factory=RetrainingTriggers)
    former_loss: _FormerLoss | None = None


class RolloutController:
    """Runs one flow's model lifecycle from its audit records and labels, with no one's help.

    The drift agent feeds it with `observe` and `observe_labels`, calls `act`, and publishes its
    `outbox`. It does no network I/O except to the model store.
    """

    def __init__(self, project: Project, flow: Flow, state: ControllerState) -> None:
        self._project, self._flow, self._state = project, flow, state
        self.registry = ModelRegistry(project, flow)
        self.rollout = RolloutState()
        self._deciders: dict[int, OfflineDecider] = {}
        self._rules = Policy(project, flow, {})
        self._monitor: ChampionMonitor | None = None
        self._problem: str | None = None
        self._challenger_status: ChallengerStatus | None = None
        self._bad: Sequence[BadEvent] = ()
        self._mended: set[str] = set()
        """The data_quality alerts that it has seen resolve."""
        self.outbox: list[DriftAlert | ModelEvent] = []

    @property
    def now_us(self) -> float | None:
        """The watermark of the flow's event time, or None before its first event."""
        return watermark_us(self._state.latest_us) if self._state.latest_us else None

    def checkpoint(self) -> ControllerState:
        """The state to save, together with the offsets of the audit records that led to it."""
        if self._monitor:
            self._state.monitor = self._monitor.monitor.state()
        return self._state

    def refresh(self, project: Project) -> None:
        """Catches up with the project file and the journal."""
        if project is not self._project:
            self._project = project
            self._flow = project.flow(self._flow.name)
            self._deciders = {}
            self._rules = Policy(project, self._flow, {})
        try:
            self.rollout = self.registry.journal.state()
            self._read_journal()
            self._watch_champion()
        except InputError as error:
            if str(error) != self._problem:
                log.warning("%s: drift is not watched: %s", self._flow.name, error)
            self._problem = str(error)
        if self._monitor or not self._problem:
            IMPAIRMENTS.clear("drift_unwatched", self._flow.name)
        else:
            text = f"drift is not watched: {self._problem}; train another model, or roll back"
            IMPAIRMENTS.report("drift_unwatched", self._flow.name, text, "warning", for_s=60)
        challenger, state = self.rollout.challenger, self._state
        if challenger != (state.trial and state.trial.challenger):
            state.trial = ChallengerStats(challenger) if challenger else None
            self._challenger_status = None
        in_use = (self.rollout.champion, challenger and challenger.version)
        self._deciders = {v: decider for v, decider in self._deciders.items() if v in in_use}

    def observe(self, decisions: LoggedDecisions) -> None:
        """Takes new decisions, for the champion's drift monitor and the challenger's statistics."""
        logged = self._redated(decisions)
        self._report_wrong_dates(logged)
        state = self._state
        state.events += len(logged)
        before_us = self.now_us
        state.latest_us = [*state.latest_us, *logged.times_us.tolist()][-RECENT_EVENTS:]
        self._restart_tainted_trial()
        if self._monitor:
            first_us = float(logged.times_us[0])
            state.watched_from_us = min(first_us, state.watched_from_us or first_us)
            self._alert(self._monitor.observe(logged))
        if state.trial and self.rollout.champion:
            logged = logged.take(np.flatnonzero(logged.has_features))
            with suppress(InputError):  # `_review_challenger` says what is wrong with the model.
                deciders = map(
                    self._decider, (self.rollout.champion, state.trial.challenger.version)
                )
                state.trial.observe(self._flow, logged, before_us, *deciders)

    def observe_labels(self, bad: Sequence[BadEvent], is_whole: bool = True) -> None:
        """Takes the events that are now known to be bad, and checks the champion's loss.

        With some missing, the loss would seem to fall. A canary can be compared all the same.
        """
        self._bad, from_us, now_us = bad, self._state.watched_from_us, self.now_us
        if is_whole and self._monitor and from_us is not None and now_us is not None:
            seen = [event for event in bad if from_us <= event.time_us <= now_us]
            self._alert(self._monitor.check_labels(seen))

    def idle(self, seconds: float) -> None:
        """Tells the monitor that no event has come for that long, which may be an outage
        upstream.
        """
        if self._monitor and self.now_us is not None:
            self._alert(self._monitor.monitor.idle(self.now_us + seconds * 1e6))

    def act(self, may_retrain: bool, is_current: bool = True) -> str | None:
        """Takes the steps that are due. Returns the cause, if retraining is one of them.

        Unless it `is_current`, later decisions or labels are waiting, so nothing is promoted.
        """
        if self.rollout.is_training:
            with (
                suppress(BusyError),
                self.registry.training_lock(),
                self.registry.journal.change() as change,
            ):
                abandon_dead_run(change)
        onset_us = self._record_spans(is_current)
        self._review_challenger(is_current)
        champion = self._deciders.get(self.rollout.champion or 0)
        if champion or not self.rollout.champion:
            record_policy(self.registry, self.rollout, champion.policy if champion else self._rules)
        if not champion or self.now_us is None or not may_retrain:
            return None
        inputs = self._trigger_inputs()
        return self._state.triggers.check(inputs, self.registry, champion.model, onset_us)

    def retry_retraining(self) -> None:
        self._state.triggers.not_before_us = None

    def status(self, is_training: bool) -> FlowStatus:
        champion_monitor, now_us = self._monitor, self.now_us
        problem = self._problem or "the flow has no model"
        return FlowStatus(
            events=self._state.events,
            event_time=None if now_us is None else format_time(now_us),
            alerts=[OpenAlert(e.alert_id, e.kind, e.severity, e.summary) for e in self._episodes],
            remarks=champion_monitor.remarks
            if champion_monitor
            else [f"Drift is not watched: {problem}."],
            challenger=self._challenger_status,
            is_training=is_training or self.rollout.is_training,
            is_watched=bool(champion_monitor),
            is_paused=bool(champion_monitor and champion_monitor.is_paused),
            has_too_few_events=not self._has_enough_events,
            spreads=champion_monitor.monitor.histograms() if champion_monitor else [],
            estimates=champion_monitor.estimates if champion_monitor else [],
        )

    @property
    def _episodes(self) -> list[Episode]:
        if self._monitor:
            return self._monitor.monitor.episodes
        return [self._state.data_quality] if self._state.data_quality else []

    @property
    def _has_enough_events(self) -> bool:
        return bool(self._monitor and self._monitor.monitor.watched >= LEAST_EVENTS)

    def _redated(self, logged: LoggedDecisions) -> LoggedDecisions:
        """The decisions in time order, with each one from the future dated among its neighbours."""
        if not logged.is_future.all():
            ages_us = (logged.decided_us - logged.times_us)[~logged.is_future]
            self._state.age_us = float(np.median(ages_us))
        usual_us = logged.decided_us - self._state.age_us
        times_us = np.where(logged.is_future, usual_us, logged.times_us)
        return replace(logged, times_us=times_us).in_time_order()

    def _report_wrong_dates(self, logged: LoggedDecisions) -> None:
        time = self._flow.fields.get("time")
        early = np.flatnonzero(logged.times_us < END_OF_1970_US)
        if len(early) and time and not any(origin.time_format for origin in time.origins):
            text = (
                f"events such as '{logged.events.ids[early[-1]][:80]}' are dated in 1970, so their "
                f"windows may be wrong; set the time role's format to {FORMATS_FOR_NUMBERS}"
            )
            IMPAIRMENTS.report("dates_in_1970", self._flow.name, text, "warning", _FUTURE_DATES_S)
        if len(rows := np.flatnonzero(logged.is_future)):
            text = (
                f"events such as '{logged.events.ids[rows[-1]][:80]}' are dated in the future, so "
                "their windows miss recent events; check the producer's clock and time zone"
            )
            IMPAIRMENTS.report("future_dates", self._flow.name, text, "warning", _FUTURE_DATES_S)

    def _decider(self, version: int) -> OfflineDecider:
        if version not in self._deciders:
            self._deciders[version] = OfflineDecider(
                self._project, self._flow, self.registry.load(version)
            )
        return self._deciders[version]

    def _read_journal(self) -> None:
        """Puts the journal's new events in the outbox."""
        state = self._state
        state.published = min(state.published, self.rollout.sequence)  # The store may be new.
        while state.published < self.rollout.sequence:
            state.published += 1
            event = self.registry.journal.event(state.published)
            self.outbox.append(event)
            state.triggers.note(event, self.now_us)

    def _watch_champion(self) -> None:
        """Makes sure that the drift monitor is the champion's, and closes a former one's."""
        version, state, champion_monitor = self.rollout.champion, self._state, self._monitor
        resumed = None
        if state.watched is not None and state.watched != version:
            if state.former_loss and state.former_loss.version == version:
                resumed = state.former_loss
            if not champion_monitor and state.monitor:
                # The champion changed while nobody was watching.
                with suppress(InputError):
                    champion_monitor = self._new_monitor(state.watched)
            if champion_monitor:
                self._alert(
                    champion_monitor.monitor.close(f"{self._flow.name}/{version} took over")
                )
                loss = champion_monitor.monitor.loss_state()
                state.former_loss = _FormerLoss(state.watched, state.watched_from_us, loss)
            self._monitor = state.monitor = state.watched_from_us = None
        state.watched = version
        if version is None:
            return
        self._decider(version)
        if not self._monitor or not self._monitor.fits(self._flow):
            self._monitor = self._new_monitor(version)
            self._problem = None
        if resumed:
            self._monitor.monitor.resume_loss(resumed.state)
            state.watched_from_us = resumed.watched_from_us

    def _new_monitor(self, version: int) -> ChampionMonitor:
        decider = self._decider(version)
        if not (reference := load_reference(self.registry, decider.model)):
            raise InputError(f"{decider.model.name} has no reference, as its events were too few")
        state = self.checkpoint()
        made = ChampionMonitor(self._flow, decider, reference, state.monitor)
        if state.data_quality and not made.monitor.data_quality:
            made.monitor.adopt(state.data_quality)
        state.data_quality = made.monitor.data_quality
        return made

    def _trigger_inputs(self) -> TriggerInputs:
        champion_monitor = self._monitor
        champion = champion_monitor.champion.model.manifest if champion_monitor else None
        return TriggerInputs(
            self._flow, self.rollout, champion, self._episodes, self._bad, self.now_us or 0
        )

    def _alert(self, alerts: Sequence[DriftAlert]) -> None:
        """Puts the monitor's alerts in the outbox, and notes what they say of broken data."""
        inputs = self._trigger_inputs()
        self.outbox += [msgspec.structs.replace(a, action=inputs.action(a)) for a in alerts]
        if self._monitor:
            self._state.data_quality = self._monitor.monitor.data_quality
        for alert in alerts:
            if alert.kind != "data_quality":
                continue
            if alert.state == "resolved":
                self._mended.add(alert.alert_id)
            if alert.severity == "critical" and self._state.trial:
                self._state.trial.is_tainted = True

    def _record_spans(self, is_current: bool) -> float | None:
        """Brings the journal's spans of broken data up to date. Returns the drift's onset."""
        if self.now_us is None:
            return None
        # After the state in Redis was lost, an alert is gone that nobody saw resolve.
        is_sure = is_current and self._has_enough_events
        mended = self.rollout.broken.keys() if is_sure else self._mended
        return record_drift_spans(self.registry, self.rollout, self._episodes, mended, self.now_us)

    def _restart_tainted_trial(self) -> None:
        """Marks a trial that runs on broken data, and starts it afresh once the data is sound."""
        trial, episode = self._state.trial, self._state.data_quality
        if trial and episode and episode.severity == "critical":
            trial.is_tainted = True
        elif trial and trial.is_tainted:
            self._state.trial = ChallengerStats(trial.challenger)

    def _assess(self, stats: ChallengerStats, is_current: bool) -> ChallengerStatus:
        """The challenger's status. A decline rate that holds it back goes into the journal."""
        trained_rate = self._monitor.trained_decline_rate if self._monitor else None
        is_over = not stats.is_tainted and stats.declines_too_many(self._flow, trained_rate)
        overdeclining = stats.challenger if is_over else None
        if self.rollout.overdeclining != overdeclining:
            with self.registry.journal.change() as change:
                change.state.overdeclining = self.rollout.overdeclining = overdeclining
        status = stats.assess(self._flow, self.now_us or 0, trained_rate, self._bad)
        if self._state.data_quality:
            return status.held(BROKEN_DATA)
        hold = self.rollout.hold(stats.challenger.version)
        return status.held(hold or (None if is_current else _BEHIND))

    def _review_challenger(self, is_current: bool) -> None:
        """Withdraws a challenger that breaches a guardrail, or moves a ready one on by a stage."""
        self._restart_tainted_trial()
        if not (stats := self._state.trial):
            return
        version, stage = stats.challenger.version, stats.challenger.stage
        breach = ""
        try:
            self._decider(version)
        except InputError as error:
            breach = str(error)
        status = self._challenger_status = self._assess(stats, is_current)
        # Broken data says nothing against a model in shadow. A canary's harm is real all the same.
        if stage == "canary" or not stats.is_tainted:
            breach = breach or failures(status.checks)
        is_due = status.is_ready and (self._flow.rollout.automatic or not stats.is_announced)
        if self.rollout.frozen or not (breach or is_due):
            return
        with self.registry.journal.change() as change:
            if change.state.frozen or change.state.challenger != stats.challenger:
                return
            why = f"it kept within the guardrails for {status.events:,} events of {stage}"
            if breach:
                change.withdraw(breach, status.checks)
            elif not self._flow.rollout.automatic:
                command = f"riskstream models promote {self._flow.name}"
                summary = f"{status.model} is ready: {why}. To move it on, run: {command}"
                change.record("ready", version, summary, status.checks)
                stats.is_announced = True
            elif stage == "shadow":
                change.challenge(version, "canary", why, status.checks)
            else:
                change.make_champion(version, why, status.checks)
        self.refresh(self._project)
