"""The drift agent, which runs each flow's `RolloutController` on all audit records."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from riskstream.agents.archiving.bad_events import AllBadEvents
from riskstream.agents.drift.exchange import ShareExchange
from riskstream.agents.drift.feed import DriftFeed
from riskstream.agents.recovery.screening import Screening
from riskstream.agents.retraining.remote import chosen_trainer
from riskstream.audit.columns import LoggedDecisions
from riskstream.core.project.watcher import ProjectWatcher
from riskstream.core.records import DriftAlert, ModelEvent
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lease import Lease
from riskstream.core.runtime.background_lag import BACKGROUND_LAG, LIMITS_S
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.pacing import Throttle
from riskstream.core.runtime.telemetry import printable
from riskstream.core.times import SECOND, format_time, now_us
from riskstream.models.lifecycle.controller import ControllerState, RolloutController
from riskstream.models.lifecycle.status import CURRENT_S, STATUS_KEY, DriftStatus
from riskstream.streams.producer.publisher import Publisher
from riskstream.streams.range_reader import RangeReader

log = logging.getLogger(__name__)
_REVIEW_EVERY_S, _SAVE_EVERY_S, _LOG_EVERY_S = 0.5, 15, 600
_LONGEST_PAUSE_S = 5
"""Between two reviews, however long the last one took."""
_BEHIND_S = 3


class _Checkpoint(Struct):
    """What the drift agent keeps in Redis, in one key, so that another worker can take over.

    `outbox` holds the records that were made but may not have been published.
    """

    format: Literal[1] = 1
    offsets: dict[int, int] = {}
    flows: dict[str, ControllerState] = {}
    outbox: list[tuple[str, bytes, bytes]] = []


class DriftAgent:
    """Watches every flow for drift, publishes alerts and model events, and starts retrainings.

    Only the one in the worker that holds the lease does so. The others send it their shares. It
    saves its offsets, state and unsent records in one write.
    """

    def __init__(
        self,
        watcher: ProjectWatcher,
        kafka: str,
        keyspace: Keyspace,
        lease: Lease,
        publisher: Publisher,
        bad: AllBadEvents,
        exchange: ShareExchange,
    ) -> None:
        self._watcher, self._kafka, self._keyspace, self._lease = watcher, kafka, keyspace, lease
        self._publisher, self._bad = publisher, bad
        self._trainer = chosen_trainer(watcher.project.folder, keyspace)
        self._exchange = exchange
        self.screening = Screening()
        self._feed: DriftFeed | None = None
        self._checkpoint = _Checkpoint()
        self._term = 0
        self.controllers: dict[str, RolloutController] = {}
        self._heard_s: dict[str, float] = {}
        self._review_at = 0.0
        self._checked_s = 0.0
        """All decisions up to this wall-clock time have been observed. 0 until one has been."""
        self._saves = Throttle(_SAVE_EVERY_S)
        self._logs = Throttle(_LOG_EVERY_S)

    async def tick(self) -> None:
        try:
            if not await self._lease.hold():
                BACKGROUND_LAG.end("drift")
                BACKGROUND_LAG.end("retraining")
                IMPAIRMENTS.replace("retraining_failed", {})
                self._forget()
                self._bad.forget()
                return await self._exchange.send()
            BACKGROUND_LAG.begin("drift")
            BACKGROUND_LAG.begin("retraining")
            if not self._feed or self._term != self._lease.term:
                await self._restore()
            await self._work()
        except Exception:
            self._forget()  # The state may be half updated. The checkpoint is whole.
            raise

    async def close(self) -> None:
        await self._trainer.stop()
        self._bad.forget()
        self._forget()

    def _forget(self) -> None:
        """Drops the state in memory. The next tick with the lease starts from the checkpoint."""
        if self._feed:
            self._feed.close()
        self._feed, self.controllers = None, {}
        self.screening.checked_s = 0

    async def _restore(self) -> None:
        self._forget()
        self._term = self._lease.term
        self._checked_s = 0.0
        content = await self._keyspace.command("GET", self._keyspace.key("drift"))
        try:
            self._checkpoint = (
                msgspec.msgpack.decode(content, type=_Checkpoint) if content else _Checkpoint()
            )
        except msgspec.DecodeError as error:
            log.warning("drift: its saved state cannot be read (%s), so it starts afresh", error)
            self._checkpoint = _Checkpoint()
        await asyncio.to_thread(self._refresh_controllers)
        reader = RangeReader(self._kafka, self._watcher.project.topics["audit"])
        self._feed = DriftFeed(reader, self._exchange, self._checkpoint.offsets)
        self.screening.note(self._feed.offsets, self._feed.offsets, math.inf)

    async def _work(self) -> None:
        """One round: observe new records, review the flows, checkpoint and publish, and report."""
        feed = self._feed
        assert feed
        async for batch in feed.batches():
            self.screening.note(batch.start, batch.end, batch.safe_us)
            await asyncio.to_thread(self._observe, batch.flows)
        self._checked_s = self.screening.checked_s = max(self._checked_s, feed.whole_s)
        # An alert is acted on and shown as soon as it is published.
        has_news = any(controller.outbox for controller in self.controllers.values())
        is_reviewing = has_news or time.monotonic() >= self._review_at
        if is_reviewing:
            await self._review_and_retrain(feed.whole_s)
        await self._save_and_publish(feed.offsets)
        if is_reviewing and self._checked_s:
            await self._report(time.time() - feed.whole_s > _BEHIND_S)

    async def _review_and_retrain(self, whole_s: float) -> None:
        started = time.monotonic()
        await self._bad.refresh()
        # Before the journal is read, so that what a finished run wrote there is seen.
        if (failed := await self._trainer.reap() or "") in self.controllers:
            self.controllers[failed].retry_retraining()
            text = "retraining failed, or no trainer took it; see the Models page and the log"
            IMPAIRMENTS.report("retraining_failed", failed, text, "warning", LIMITS_S["retraining"])
        if due := await asyncio.to_thread(self._review, whole_s):
            await self._trainer.start(*due)
        elif self._trainer.is_free:
            BACKGROUND_LAG.done_until("retraining", time.time())
            IMPAIRMENTS.replace("retraining_failed", {})
        # Reviewing takes a tenth of the time, unless that would leave alerts and guardrails late.
        pause_s = max(_REVIEW_EVERY_S, 9 * (time.monotonic() - started))
        self._review_at = time.monotonic() + min(pause_s, _LONGEST_PAUSE_S)

    def _observe(self, flows: Mapping[str, LoggedDecisions]) -> None:
        for name in flows.keys() & self.controllers.keys():
            self.controllers[name].observe(flows[name])
            self._heard_s[name] = time.time()
        if flows:
            decided_s = min(float(logged.decided_us[-1]) for logged in flows.values()) / SECOND
            self._checked_s = max(self._checked_s, min(decided_s, time.time()))

    def _refresh_controllers(self) -> None:
        """Gives each of the project's flows a controller, and brings all up to date."""
        project = self._watcher.project
        controllers = {}
        for name, flow in project.flows.items():
            if not (controller := self.controllers.get(name)):
                state = self._checkpoint.flows.get(name) or ControllerState()
                controller = RolloutController(project, flow, state)
                self._heard_s[name] = time.time()
            controller.refresh(project)
            controllers[name] = controller
        self.controllers = controllers

    def _review(self, whole_s: float) -> tuple[str, str] | None:
        """Has each controller take its steps. Returns the flow to retrain now, if any, and why.

        A silence counts only until `whole_s`, up to which no record can be missing.
        """
        due = None
        self._watcher.refresh()
        self._refresh_controllers()
        are_labels_current = _labels_lag_s() <= LIMITS_S["labels"]
        are_events_current = time.time() - self._checked_s <= CURRENT_S
        for name, controller in self.controllers.items():
            has_labels = are_labels_current and self._bad.covers(name)
            is_current = has_labels and are_events_current
            controller.observe_labels(self._bad.of(name), has_labels)
            if (silent_s := whole_s - self._heard_s[name]) > 0:
                controller.idle(silent_s)
            if cause := controller.act(self._trainer.is_free and not due, is_current):
                due = name, cause
        return due

    async def _save_and_publish(self, offsets: dict[int, int]) -> None:
        """Checkpoints new records before it publishes them, so that a crash repeats but
        loses none.
        """
        checkpoint = self._checkpoint
        for controller in self.controllers.values():
            checkpoint.outbox += map(self._output, controller.outbox)
            controller.outbox.clear()
        if not checkpoint.outbox and (offsets == checkpoint.offsets or not self._saves.allows()):
            return
        checkpoint.offsets = dict(offsets)
        checkpoint.flows = {
            name: controller.checkpoint() for name, controller in self.controllers.items()
        }
        key = self._keyspace.key("drift")
        if await self._lease.write(key, msgspec.msgpack.encode(checkpoint)) and checkpoint.outbox:
            await (await self._publisher.publish(checkpoint.outbox))
            checkpoint.outbox = []
            await self._lease.write(key, msgspec.msgpack.encode(checkpoint))

    def _output(self, record: DriftAlert | ModelEvent) -> tuple[str, bytes, bytes]:
        topics = self._watcher.project.topics
        value = msgspec.json.encode(record)
        if isinstance(record, ModelEvent):
            log.info("%s: %s", record.flow, printable(record.summary))
            return topics["model_events"], record.flow.encode(), value
        level = logging.WARNING if record.state == "open" else logging.INFO
        log.log(level, "%s: %s drift: %s", record.flow, record.severity, printable(record.summary))
        return topics["drift_alerts"], record.alert_id.encode(), value

    async def _report(self, is_behind: bool) -> None:
        """Writes the status that `models list` and the console show."""
        flows = {n: s.status(n == self._trainer.flow) for n, s in self.controllers.items()}
        status = DriftStatus(
            time=format_time(now_us()),
            is_behind=is_behind,
            flows=flows,
            checked_until=format_time(self._checked_s * SECOND),
            labels_lag_s=_labels_lag_s(),
        )
        await self._lease.write(self._keyspace.key(STATUS_KEY), msgspec.json.encode(status))
        BACKGROUND_LAG.done_until("drift", self._checked_s)
        if self._logs.allows():
            parts = (
                f"{n}: {f.events:,} events, {len(f.alerts)} alerts open" for n, f in flows.items()
            )
            log.info("drift: watching %s", "; ".join(parts))


def _labels_lag_s() -> float:
    return BACKGROUND_LAG.measure().get("labels", 0)
