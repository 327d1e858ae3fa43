"""The drift monitor of a flow's champion, fed from audit records."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.labels.index import BadEvent
from riskstream.core.errors import InputError
from riskstream.core.project.lineage import field_sources, window_dependents
from riskstream.core.project.model import Flow
from riskstream.core.records import DriftAlert
from riskstream.drift.estimates import BadPayments, WeekEstimate
from riskstream.drift.monitor import DriftMonitor
from riskstream.drift.reference import SCORE, DriftReference
from riskstream.models.lifecycle.early_labels import known_delays
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.opinions import scores_of

_NO_DELAYS = (
    "How long chargebacks take is not known, so young payments have no estimate and retraining "
    "waits for labels to mature. The next model learns it from 100 bad labels that have a time."
)


class ChampionMonitor:
    """A `DriftMonitor` for one champion, with what it needs to read that flow's audit records.

    Window features and the score are left out while the windows' history is incomplete.
    """

    def __init__(
        self, flow: Flow, champion: OfflineDecider, reference: DriftReference, state: bytes | None
    ) -> None:
        self.champion, self.settings = champion, flow.drift
        self.trained_decline_rate = reference.decline_rate
        self._reference_remarks = list(reference.remarks)
        self._cold = window_dependents(flow)
        self._is_cold = False
        self._fallback = flow.fallback
        self._labelling = flow.labelling
        self._is_shadow = flow.mode == "shadow"
        self.estimates: list[WeekEstimate] = []
        delays = known_delays(flow, champion.model.manifest) if flow.kind == "payments" else None
        self._uses_windows = any(item.name in self._cold for item in champion.model.manifest.inputs)
        if delays and not delays.days:
            self._reference_remarks.append(_NO_DELAYS)

        settings = replace(flow.drift, warn_only=window_dependents(flow, of_labels=True) - {SCORE})

        def monitor(state: bytes | None) -> DriftMonitor:
            return DriftMonitor(
                reference,
                settings,
                flow=flow.name,
                model=champion.model.name,
                sources=field_sources(flow),
                state=state,
                delays=delays,
            )

        try:
            self.monitor = monitor(state)
        except InputError:  # Such as a later release's state. Watching afresh beats not watching.
            self.monitor = monitor(None)

    def fits(self, flow: Flow) -> bool:
        """Whether the flow still has the settings that it was made with."""
        own = self.settings, self._fallback, self._labelling, self._is_shadow
        return own == (flow.drift, flow.fallback, flow.labelling, flow.mode == "shadow")

    @property
    def is_paused(self) -> bool:
        """Whether some of the champion's inputs, and its score, are not being watched."""
        return self._is_cold and self._uses_windows

    @property
    def remarks(self) -> list[str]:
        paused = "Window features and the score are not watched while the windows are not whole."
        lacking = [
            f"The champion's reference has no sound {name}, so nothing can show that it is "
            "mended. Once it is, roll back, train again, or add it to drift.ignore."
            for name in sorted(self.monitor.unverifiable)
        ]
        return [
            *lacking,
            *self._reference_remarks,
            *self.monitor.remarks,
            *[paused] * self._is_cold,
        ]

    def observe(self, logged: LoggedDecisions) -> list[DriftAlert]:
        is_own = logged.models == self.champion.model.name
        scores = logged.scores.copy()
        # A canary's scores would look like drift, so the champion scores those events here.
        scores[~is_own] = scores_of(self.champion, logged.events.take(np.flatnonzero(~is_own)))
        passed = is_own & ~logged.stopped
        if "neighbours" in self._fallback:  # Its scores bear the model's name, but not its loss.
            passed &= logged.has_features
        self.monitor.add_decisions(logged.times_us[passed], scores[passed])
        columns, alerts = {**logged.events.columns, SCORE: scores}, []
        edges = [0, *(np.flatnonzero(np.diff(logged.is_complete)) + 1).tolist(), len(logged)]
        for rows in (slice(*pair) for pair in pairwise(edges)):
            self._is_cold = not logged.is_complete[rows.start]
            alerts += self.monitor.update(
                {name: column[rows] for name, column in columns.items()},
                logged.times_us[rows],
                logged.declined[rows],
                self._cold if self._is_cold else (),
            )
        return alerts

    def check_labels(self, bad: Sequence[BadEvent]) -> list[DriftAlert]:
        """Checks the champion's loss on the bad events that it let through."""
        name = self.champion.model.name
        own = [event for event in bad if event.model == name and event.went_through]
        times_us = np.array([event.time_us for event in own], np.float64)
        scores = np.array([event.score for event in own], np.float64)
        alerts = self.monitor.check_loss(times_us, scores)
        was_approved = np.array([event.outcome == "approve" for event in own], bool)
        was_approved |= self._is_shadow  # Nobody acts on its outcomes.
        self.estimates = self.monitor.estimates(BadPayments(times_us, scores, was_approved))
        return alerts
