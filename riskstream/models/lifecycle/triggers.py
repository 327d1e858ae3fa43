"""When a flow is retrained. All times are event time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from riskstream.audit.labels.index import BadEvent
from riskstream.core.project.model import Flow
from riskstream.core.records import DriftAction, DriftAlert, ModelEvent
from riskstream.core.times import DAY, format_duration
from riskstream.drift.episodes import Episode
from riskstream.inference.registry.model import Manifest, Model
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.early_labels import usable_delays
from riskstream.models.lifecycle.retrain import moment_us, waiting_summary

_RETRY_US = DAY
"""How long after a run that found too few labels the next may start."""
_USUAL_COOLDOWN_US = 7 * DAY


@dataclass(frozen=True)
class TriggerInputs:
    """All that bears on whether a flow should be retrained now."""

    flow: Flow
    rollout: RolloutState
    champion: Manifest | None
    episodes: Sequence[Episode]
    bad: Sequence[BadEvent]
    now_us: float

    @property
    def is_held(self) -> bool:
        """Whether retraining is on hold: the flow is frozen, or its data is broken."""
        return self.rollout.frozen or any(e.kind == "data_quality" for e in self.episodes)

    def usable_bad(self, from_us: float) -> int:
        """How many customers have a bad event since then that is old enough to train on."""
        until_us = self.now_us - usable_delays(self.flow, self.champion).least_age_us
        return len({event.owner for event in self.bad if from_us < event.time_us <= until_us})

    def action(self, alert: DriftAlert) -> DriftAction:
        """What will be done about the alert if it lasts."""
        settings = self.flow.retraining
        if alert.state == "open" and alert.kind == "data_quality":
            return "check_upstream"
        if (
            (alert.state, alert.severity) != ("open", "critical")
            or self.is_held
            or not settings.after_us
        ):
            return "none"
        count = self.usable_bad(moment_us(alert.began_at or alert.event_time))
        return "retraining" if count >= settings.min_bad else "waiting_for_labels"


class RetrainingTriggers(Struct):
    """The three causes of retraining: lasting drift, more labels after a drift, and a schedule.

    Its fields, which are stored, keep the cool-down between runs.
    """

    first_us: float | None = None
    last_run_us: float | None = None
    not_before_us: float | None = None
    waited_for: str | None = None
    """The alert for which the journal already says that labels are awaited."""
    was_refused: bool = False
    """Whether the last run ended at the gate."""

    def note(self, event: ModelEvent, now_us: float | None) -> None:
        """Starts the cool-down when a run has ended, or lifts the wait if it was abandoned."""
        if event.kind in ("refused", "shadow", "rolled_back"):
            self.last_run_us = now_us
            self.was_refused = event.kind == "refused"
        elif event.kind == "abandoned":
            self.not_before_us = None

    def check(
        self,
        inputs: TriggerInputs,
        registry: ModelRegistry,
        champion: Model,
        onset_us: float | None,
    ) -> str | None:
        """The cause of a run that should start now, or None."""
        flow, now_us, settings = inputs.flow, inputs.now_us, inputs.flow.retraining
        self.first_us = min(now_us, self.first_us or np.inf)
        cooldown_us = self._cooldown_us(flow, inputs.rollout.drifting_since_us)
        # Noted while wrong dates had moved the watermark, these would put off every later run.
        if self.last_run_us and self.last_run_us > now_us + cooldown_us + _RETRY_US:
            self.last_run_us = now_us
        if self.not_before_us:
            self.not_before_us = min(self.not_before_us, now_us + _RETRY_US)
        cooldown_until_us = max(
            (self.last_run_us or -np.inf) + cooldown_us, self.not_before_us or 0
        )
        if (
            inputs.is_held
            or inputs.rollout.challenger
            or inputs.rollout.is_training
            or now_us < cooldown_until_us
        ):
            return None
        lasting = [
            episode
            for episode in inputs.episodes
            if settings.after_us
            and now_us - (episode.critical_since_us or now_us) >= settings.after_us
        ]
        if lasting and onset_us is not None:
            if (count := inputs.usable_bad(onset_us)) < settings.min_bad:
                if self.waited_for != lasting[0].alert_id:
                    self.waited_for = lasting[0].alert_id
                    with registry.journal.change() as change:
                        change.record(
                            "waiting_for_labels",
                            None,
                            waiting_summary(flow, champion.manifest, count, onset_us),
                        )
                return None
            cause = f"the critical {lasting[0].kind} alert {lasting[0].alert_id} has lasted"
        elif settings.after_us and self._have_labels_grown(flow, champion, now_us):
            cause = "the labels from after the last drift have grown by half"
        elif (
            settings.every_us and now_us - (self.last_run_us or self.first_us) >= settings.every_us
        ):
            cause = f"it is due every {format_duration(settings.every_us)}"
        else:
            return None
        self.not_before_us = now_us + _RETRY_US
        return cause

    def _cooldown_us(self, flow: Flow, onset_us: float | None) -> float:
        """The set cool-down, or else a week. In a new drift a few days double the labels, so
        after a refusal it is then a quarter of the drift's age.
        """
        if flow.retraining.cooldown_us is not None:
            return flow.retraining.cooldown_us
        if not (self.was_refused and onset_us and self.last_run_us and self.last_run_us > onset_us):
            return _USUAL_COOLDOWN_US
        return float(np.clip((self.last_run_us - onset_us) / 4, _RETRY_US, _USUAL_COOLDOWN_US))

    def _have_labels_grown(self, flow: Flow, champion: Model, now_us: float) -> bool:
        """Whether the labelled time since the last drift has grown by half since the last run.

        The first model after a drift has seen little of the new traffic, so more follow it.
        """
        training = champion.manifest.training
        age_us = usable_delays(flow, champion.manifest).mean_us
        if not training.onset:
            return False
        onset_us = moment_us(training.onset)
        tried_us = max(moment_us(training.last_event), (self.last_run_us or 0) - age_us) - onset_us
        return 1.5 * tried_us <= now_us - age_us - onset_us <= flow.retraining.history_us


def record_drift_spans(
    registry: ModelRegistry,
    rollout: RolloutState,
    episodes: Sequence[Episode],
    mended: Collection[str],
    now_us: float,
) -> float | None:
    """Writes the spans of broken data and the drift's onset to the journal. Returns the onset.

    Retraining and promotion read them there, also when a person starts them. Only the spans of the
    `mended` alerts end.
    """
    critical = (e for e in episodes if e.kind != "data_quality" and e.severity == "critical")
    onset_us = max((episode.began_us or 0 for episode in critical), default=None)
    broken = {
        id_: (first, now_us if last is None and id_ in mended else last)
        for id_, (first, last) in rollout.broken.items()
    }
    still: dict[str, tuple[float, float | None]] = {
        e.alert_id: (broken[e.alert_id][0] if e.alert_id in broken else e.began_us or now_us, None)
        for e in episodes
        if e.kind == "data_quality"
    }
    spans = {**broken, **still}
    if (spans, onset_us) != (rollout.broken, rollout.drifting_since_us):
        with registry.journal.change() as change:
            change.state.broken = spans
            if change.state.champion == rollout.champion:
                change.state.drifting_since_us = onset_us
    return onset_us
