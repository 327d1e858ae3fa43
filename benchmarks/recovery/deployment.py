"""The demo's payments flow, run a day at a time in one process.

Windows, decisions, the archive, the controller, retraining and the gate are the product's own. Only
Kafka, Redis and Triton are left out, which makes a run faster, and independent of timing.
"""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from riskstream.audit.archive.rows import audit_table, label_row
from riskstream.audit.archive.store import Archive
from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.labels.index import BadEvent
from riskstream.audit.parsed import ParsedAudits
from riskstream.cli.onboarding.flow_text import add_flow
from riskstream.cli.onboarding.guesses import UserChoices
from riskstream.cli.simulator.payments import FraudShift, simulate_payments
from riskstream.core.columns import Integers, Mask
from riskstream.core.project.loader import load_project
from riskstream.core.project.model import FILE_NAME
from riskstream.core.readers.events import Events, customers_of
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.readers.labels import BAD, LabelVersions
from riskstream.core.readers.related import RelatedHistory
from riskstream.core.records import REVISION, Audit, DriftAlert, ModelEvent, Source, Timings
from riskstream.core.times import DAY
from riskstream.decisions.pipeline.decider import Decider, Stopwatch, claims_of
from riskstream.decisions.pipeline.render import render
from riskstream.decisions.pipeline.split import AnyDecider, TrafficSplit, in_canary
from riskstream.feature_store.enricher import Enricher
from riskstream.feature_store.offline import offline_windows, series_windows
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.attachments import train_and_register
from riskstream.models.lifecycle.controller import ControllerState, RolloutController
from riskstream.models.lifecycle.retrain import retrain
from riskstream.models.offline.history import load_history, with_features
from riskstream.models.offline.models import local_decider
from riskstream.models.offline.own_declines import changed_by_decisions

FLOW = "transactions"
FIRST_DAY = -4
"""The first live day. Days count from the change, or from when it would have come."""
_CHANGE = datetime(2026, 7, 13, tzinfo=UTC)
_DRAWN_DAYS, _HISTORY_DAYS, _SETTLED_DAYS, _CARDS = 167, 70, 14, 1200
_STEP = 0.25
_ROLLOUT = "rollout: {promotion: automatic, canary: 2d, canary_share: 0.2}"


class Deployment:
    """A project with a first champion, the traffic that it will get, and the truth about that."""

    def __init__(self, folder: Path, seed: int, changes: bool, *settings: str) -> None:
        history_file, whole_file = _simulate(folder, seed, changes)
        add_flow(folder, FLOW, "payments", history_file, UserChoices())
        head, lines = f"\n  {FLOW}:\n", "".join(f"    {s}\n" for s in (_ROLLOUT, *settings))
        (folder / FILE_NAME).write_text(
            (folder / FILE_NAME).read_text().replace(head, head + lines)
        )
        self.project = project = load_project(folder)
        self.flow = flow = project.flow(FLOW)
        self.registry = ModelRegistry(project, flow)

        past = with_features(project, flow, load_history(project, flow, str(history_file)))
        end_us = int(past.times_us[-1])
        settled = past.rows_between(None, end_us - _SETTLED_DAYS * DAY)
        train_and_register(project, flow, past, settled, history_file.name, as_of_us=end_us)

        self._whole = load_history(project, flow, str(whole_file))
        self._windows = offline_windows(flow, self._whole.events)
        self._days = (self._whole.times_us - _CHANGE.timestamp() * 1e6) / DAY
        versions = self._whole.versions
        self._chargebacks = versions.take(np.flatnonzero(versions.state == BAD))
        self._known_days = (self._chargebacks.known_us - _CHANGE.timestamp() * 1e6) / DAY
        self._is_bad = np.isin(np.arange(len(self._days)), self._chargebacks.event)
        self._declined = np.zeros(len(self._days), bool)
        self._missed: dict[int, BadEvent] = {}
        self._reported: list[BadEvent] = []
        self._deciders: dict[int, Decider] = {}
        self._logged: list[LoggedDecisions] = []
        self._archive = Archive(project.archive)
        self.controller = RolloutController(project, flow, ControllerState())
        self.day = FIRST_DAY
        """The next day to be lived. It is also how many have passed since the change."""
        self.news: list[tuple[float, DriftAlert | ModelEvent]] = []
        """Each alert and rollout step, with the days that had passed."""

    def live_a_day(self, may_retrain: bool = True) -> None:
        """Decides a day's payments and takes its chargebacks. The controller acts every 6 hours."""
        controller, today = self.controller, np.flatnonzero(self._days // 1 == self.day)
        events = self._with_features(today)  # No chargeback comes within a day.
        controller.refresh(self.project)
        for start in self.day + np.arange(0, 1, _STEP):
            own = np.flatnonzero(self._days[today] // _STEP == start / _STEP)
            self._logged.append(self._decide(today[own], events.take(own)))
            controller.observe(self._logged[-1])
            self._report_chargebacks(self._known_days // _STEP == start / _STEP)
            controller.observe_labels(self._reported)
            if cause := controller.act(may_retrain):
                retrain(self.project, self.flow, None, cause, "automation")
            controller.refresh(self.project)
            self.news += [(float(start + _STEP), record) for record in controller.outbox]
            controller.outbox.clear()
        self.day += 1

    def truth(self, first_day: float, end_day: float) -> tuple[LoggedDecisions, Mask]:
        """The decisions of those days, and which were on fraud, declined or not."""
        days = self._logged[
            slice(*(int((day - FIRST_DAY) / _STEP) for day in (first_day, end_day)))
        ]
        is_bad = self._is_bad[(self._days >= first_day) & (self._days < end_day)]
        return LoggedDecisions.concatenate(days), is_bad

    def _decide(self, rows: Integers, events: Events) -> LoggedDecisions:
        flow, decider = self.flow, self._decider()
        claims = claims_of(self.project, flow, events)
        entries = asyncio.run(decider.decide(events, claims, Stopwatch()))
        usual = {"rules": [], "history_complete": True, "tier_cause": None, "repeat": False}
        usual |= {"source": Source(flow.topic, 0, 0), "timings": Timings(), "revision": REVISION}
        audits = [
            Audit(decision=decision, event=event, features=features, **usual)
            for decision, event, features in render(flow, events, entries, decider.contexts, True)
        ]
        parsed = ParsedAudits(map(msgspec.json.encode, audits))
        table = audit_table(parsed, [0] * len(rows), rows.tolist()).drop_columns("tags")
        self._archive.write("audit", list(zip(*table.to_pydict().values(), strict=True)))

        logged, cards = LoggedDecisions.of(flow, audits), customers_of(flow, events)
        self._declined[rows] = logged.declined
        for n in np.flatnonzero(self._is_bad[rows] & ~logged.declined).tolist():
            own = audits[n].decision
            missed = BadEvent(logged.times_us[n], own.model, own.score, own.outcome, True, cards[n])
            self._missed[int(rows[n])] = missed
        return logged

    def _decider(self) -> AnyDecider:
        """The champion, or its split with a canary."""

        def of(version: int) -> Decider:
            if version not in self._deciders:
                own = local_decider(self.project, self.flow, self.registry.load(version))
                self.registry.save_policy(own.policy.stored())
                self._deciders[version] = own
            return self._deciders[version]

        rollout = self.controller.rollout
        if not (trial := rollout.challenger) or trial.stage != "canary":
            return of(rollout.champion)
        choose = partial(in_canary, self.flow, f"{FLOW}/{trial.version}")
        return TrafficSplit(of(rollout.champion), of(trial.version), choose)

    def _with_features(self, rows: Integers) -> Events:
        """The events with their windows, in which a declined payment never gets a label."""
        whole, flow = self._whole, self.flow
        through = self._chargebacks.take(np.flatnonzero(~self._declined[self._chargebacks.event]))
        declines = LabelVersions.declines(np.flatnonzero(self._declined), whole.times_us)
        marks = replace(whole, versions=LabelVersions.concatenate([declines, through])).marks(flow)
        first = whole.times_us.searchsorted(whole.times_us[rows[0]] - flow.reach_us)
        reach = np.arange(first, rows[-1] + 1)
        recent = whole.events.take(reach), marks.of_events(reach, len(self._days)), RelatedHistory()
        own = {name: values[rows] for name, values in self._windows.items()}
        for windows in filter(None, map(changed_by_decisions, flow.windows.values())):
            own |= {n: v[-len(rows) :] for n, v in series_windows(windows, *recent).items()}
        return Enricher(self.project, flow, {}).after_windows(whole.events.take(rows), own)

    def _report_chargebacks(self, is_due: Mask) -> None:
        due = self._chargebacks.take(np.flatnonzero(is_due))
        labels = []
        for row, known_us in zip(due.event.tolist(), due.known_us.tolist(), strict=True):
            if missed := self._missed.pop(row, None):
                self._reported.append(missed)
                report = LabelReport(FLOW, self._whole.events.ids[row], True, known_us, None, None)
                labels.append(label_row(report))
        if labels:
            self._archive.write("labels", labels)


def _simulate(folder: Path, seed: int, changes: bool) -> tuple[Path, Path]:
    """Writes the history, and a file of the history and all live days."""
    live_from = _CHANGE + timedelta(FIRST_DAY)
    days = _HISTORY_DAYS - FIRST_DAY + _DRAWN_DAYS
    shift = FraudShift(_CHANGE) if changes else None
    table = simulate_payments(seed, live_from - timedelta(_HISTORY_DAYS), days, _CARDS, shift)
    reported = pc.if_else(pc.equal(table["is_fraud"], 1), table["is_fraud"], None)
    table = table.drop_columns(["pattern", "is_fraud"]).append_column("is_fraud", reported)
    history, whole = folder / "history.parquet", folder / "whole.parquet"
    pq.write_table(table.filter(pc.field("created_at") < live_from), history)
    pq.write_table(table, whole)
    return history, whole
