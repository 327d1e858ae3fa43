"""A Faust consumer that hands its agent whole batches, and commits only finished ones.

Faust's own ways of reading acknowledge an event whatever the agent did with it, and cost more
per event than deciding it. Here Faust keeps group membership, rebalancing and the supervision
of agents. Only this package touches private parts of Faust, mode and aiokafka.
"""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import faust
from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from mode import Service

from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.runtime.pacing import Backoff, Throttle
from riskstream.streams.consumer.backlog import Backlog, Membership, Offsets, RecordBatch
from riskstream.streams.consumer.fetch_thread import FetchThread, OffsetReset, StartOffsets
from riskstream.streams.consumer.fetcher import Fetcher
from riskstream.streams.consumer.progress import ConsumerProgress, Stall
from riskstream.streams.faust_login import faust_credentials
from riskstream.streams.partitions import CHECK_EVERY_S

log = logging.getLogger(__name__)
_faust_log = logging.getLogger("faust")
"""Without it, the subclasses here would report Faust's routine steps as ours."""

_MAX_UNEXPLAINED_FAILURES = 5
_DRAIN_TIMEOUT_S = 8
_COMMIT_TIMEOUT_S = 4


class _Unfinished(NamedTuple):
    """A batch that has been handled, and whose receipt has not been collected."""

    offsets: Offsets
    counts: Counter[int]
    receipt: asyncio.Future[None]
    since: float


class BatchConsumer(driver.Consumer):
    """The consumer of one topic for one agent, which must pass each batch to `work_on`.

    It fetches into a `Backlog`, offers batches from it, retries a batch that fails, and commits a
    batch's offsets once its receipt and all earlier ones have ended.
    """

    logger = _faust_log
    _thread: FetchThread
    topic: str
    batch_size: int
    max_unfinished: int
    hurry: Callable[[], None]
    """Asks the agent to finish its batches now."""
    on_resets: Callable[[list[OffsetReset]], Awaitable[None]] | None = None
    """Awaited before anything that follows the resets is handed over."""
    current: RecordBatch
    """The batch that the agent is working on, or worked on last."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.backlog = Backlog(1)
        self._progress = ConsumerProgress(joining_since=time.monotonic())
        self._membership: Membership | None = None
        self._offered: RecordBatch | None = None
        self._working: RecordBatch | None = None
        self._unfinished: deque[_Unfinished] = deque()
        self._in_hand: Counter[int] = Counter()
        """By partition, the records that have left the backlog, and are not finished."""
        self._failed_receipt: Exception | None = None
        self._finished: Offsets = {}
        self._committed: Offsets = {}
        self._is_draining = False
        self._leisure_s = 0.0
        self._warnings = Throttle()

    def _new_consumer_thread(self) -> FetchThread:
        return FetchThread(self, loop=self.loop, beacon=self.beacon)

    def fetch_at_leisure(self, wait_s: float = 0.2) -> None:
        """Lets records gather at the broker for up to `wait_s`, which costs less CPU."""
        self._leisure_s = wait_s

    def leave_offsets_to_transactions(self, start_offsets: StartOffsets) -> None:
        """Stops committing offsets, and starts each assignment where `start_offsets` says."""
        self._thread.start_offsets = start_offsets

    @property
    def _is_void(self) -> bool:
        """Whether partitions have been taken away, and the next assignment has not yet come.

        After a failed receipt, none will.
        """
        if self._is_draining or self._failed_receipt:
            return True
        return not self._membership or self._membership.is_void

    @property
    def partitions(self) -> list[int]:
        return self._membership.partitions if self._membership else []

    @property
    def has_joined(self) -> bool:
        return not self._is_void

    @property
    def partition_count(self) -> int:
        return self._thread.partition_count(self.topic) if self._membership else 0

    @property
    def failure(self) -> Exception | None:
        """The error that must end the worker, if any."""
        return self._failed_receipt or (self._membership.failure if self._membership else None)

    def lags(self) -> dict[int, int]:
        """The consumer lag of each partition. A record counts until its outputs are safe."""
        return {n: self.backlog.lag(n) + self._in_hand[n] for n in self.partitions}

    def stall(self, expects_prompt_receipts: bool) -> Stall | None:
        """Why the consumer makes no progress, or None if it does."""
        now = time.monotonic()
        progress = self._progress
        if self._is_void and progress.joining_since is None:
            progress.joining_since = now
        progress.has_unstable_offsets = self._thread.has_unstable_offsets
        waits = (own.since for own in self._unfinished if not own.receipt.done())
        oldest = next(waits, None) if expects_prompt_receipts else None
        return progress.stall(now, self._thread.heartbeat_at, oldest)

    async def work_on(
        self, batch: RecordBatch, handle: Callable[[list[Any]], Awaitable[asyncio.Future[None]]]
    ) -> None:
        """Runs `handle` on a batch, and keeps its receipt.

        A failed batch is offered again. Unless a service was to blame, Faust also restarts the
        agent.
        """
        if batch is not self._offered:
            return
        self._offered, self._working = None, batch
        self.current = batch
        self._progress.working_since = time.monotonic()
        try:
            receipt = await handle(batch.records)
        except BaseException as error:
            failure = error if isinstance(error, Exception) else RuntimeError("it was cancelled")
            if not batch.attempt.done():
                batch.attempt.set_exception(failure)
            if not isinstance(error, ServiceError):
                raise
        else:
            if self._working is batch:  # Otherwise its partitions went while it was under way.
                now = time.monotonic()
                self._unfinished.append(_Unfinished(batch.offsets, batch.counts, receipt, now))
            if not batch.attempt.done():
                batch.attempt.set_result(None)
        finally:
            self._working = self._progress.working_since = None

    async def _drain_messages(self, fetcher: Any) -> None:
        """Faust's fetch loop, replaced."""
        try:
            while not (self.should_stop or fetcher.should_stop):
                if self.flow_active:
                    await self._fetch()
                    await self._hand_over()
                else:
                    await asyncio.sleep(0.02)
        except self.consumer_stopped_errors:
            if not self.app.should_stop:
                raise
        finally:
            self._records.disconnect()

    @cached_property
    def _records(self) -> Fetcher:
        return Fetcher(self._thread, self.topic, self._leisure_s)

    async def _fetch(self) -> None:
        low = {n for n in self.partitions if self.backlog.is_low(n)}
        if self.backlog and not low and not self._is_void:
            return
        timeout_s = 0 if self.backlog else max(self._leisure_s + 0.1, 0.3)
        membership, parts = await self._records.fetch(low, timeout_s)
        if self._membership and self._membership.failure:
            raise self._membership.failure
        # A new assignment starts from the committed offsets. That is the only time at which
        # fetched records are dropped, so nothing ever needs rewinding.
        now = time.monotonic()
        if membership is not self._membership:
            self._membership = membership
            self.backlog = Backlog(self.batch_size)
            self._is_draining = False
            self._progress.joined(self.partitions, now)
            self._forget_progress()
        if self._is_void:
            return
        if (resets := self._thread.resets) and self.on_resets:
            await self.on_resets([resets.popleft() for _ in range(len(resets))])
        for part in parts:
            self.backlog.add(part.partition, part.records, part.position, part.end)
            is_low = self.backlog.is_low(part.partition)
            self._progress.fetched(part.partition, part.answers, is_low, now)

    async def _hand_over(self) -> None:
        """Offers the next batch to the agent, and retries it with back-off until it is handled."""
        while len(self._unfinished) >= self.max_unfinished and not self._failed_receipt:
            await asyncio.wait([self._unfinished[0].receipt], timeout=2)
            self._progress.is_full = not self._collect()
        if self._is_void or not (batch := self.backlog.take()):
            await asyncio.sleep(0.02 if self._is_void else 0)
            return
        assert self._membership
        batch.membership = self._membership
        self._in_hand.update(batch.counts)
        failures, backoff = 0, Backoff(0.1, 5)
        while not self._is_void:
            try:
                await self._offer(batch)
            except Exception as error:
                failures += not isinstance(error, ServiceError)
                if isinstance(error, RiskstreamError) and failures:
                    raise
                if failures >= _MAX_UNEXPLAINED_FAILURES:
                    raise
                problem = f"the agent failed with {error!r}" if failures else str(error)
                self._progress.failure = problem
                if failures:  # A wait for a service is logged as a stall.
                    log.warning("%s: %s; the batch will be tried again", self.topic, problem)
                await asyncio.sleep(backoff.fail())
            else:
                self._progress.failure = None
                self._collect()
                return

    async def _offer(self, batch: RecordBatch) -> None:
        batch.attempt = self.loop.create_future()
        self._offered = batch
        (channel,) = self.app.topics._topic_name_index[self.topic]  # type: ignore[attr-defined]
        # A restarting agent can lose what is in its channel. `work_on` ignores a second copy.
        while not batch.attempt.done():
            if self._offered is batch:
                channel.queue.put_nowait(batch)
            await asyncio.wait([batch.attempt], timeout=0.5)
        batch.attempt.result()

    def _collect(self) -> bool:
        """Advances past the finished batches at the front, and returns whether there were any.

        A failed one becomes `failure`. Raised from here, it would keep Faust from stopping.
        """
        before = len(self._unfinished)
        while self._unfinished and self._unfinished[0].receipt.done():
            if error := _error_of(self._unfinished[0].receipt):
                self._failed_receipt = self._failed_receipt or error
                break
            finished = self._unfinished.popleft()
            self._finished |= finished.offsets
            self._in_hand.subtract(finished.counts)
        return len(self._unfinished) < before

    def _warn(self, text: str) -> None:
        if self._warnings.allows():
            log.warning("%s: %s", self.topic, text)

    def _forget_progress(self) -> None:
        self._unfinished.clear()
        self._in_hand.clear()
        self._finished, self._committed = {}, {}

    async def force_commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        """Commits the offsets of the finished batches. Faust calls it twice a second."""
        self._collect()
        changed = {n: end for n, end in self._finished.items() if self._committed.get(n) != end}
        if not changed or self._thread.start_offsets:
            return False
        offsets = {TopicPartition(self.topic, n): end for n, end in changed.items()}
        try:
            await self._thread.call_thread(self._thread.commit_offsets, offsets)
        except KafkaError as error:  # The records will come again, and get the same answers.
            self._warn(f"offsets were not committed: {type(error).__name__}")
            return False
        self._committed |= changed
        return True

    async def wait_empty(self) -> None:
        """Finishes and commits what is under way. Faust calls it before partitions go."""
        if self._offered:
            self._offered.attempt.set_result(None)
            self._offered = None
        self._is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_TIMEOUT_S):
                while (self._working or self._unfinished) and not self._failed_receipt:
                    self.hurry()
                    await asyncio.sleep(0.01)
                    self._collect()
        if self._working or self._unfinished:
            log.warning("%s: some batches did not finish, and will be read again", self.topic)
        self._unfinished.clear()
        self._working = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_COMMIT_TIMEOUT_S):
                if self._finished:  # Faust calls this twice when it stops.
                    await self.maybe_wait_for_commit_to_finish()
                    await self.force_commit()
        self._forget_progress()

    async def perform_seek(self) -> None:
        """Not needed, as aiokafka starts each assignment from the committed offsets."""

    async def on_task_error(self, exc: BaseException) -> None:
        """Faust would commit here."""

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's check counts its own acknowledgements, which are not in use."""

    @Service.task
    async def _watch_coordinator(self) -> None:
        while not self.should_stop:
            await self.sleep(1)
            if not self.app.should_stop and (error := self._thread.unreported_error):
                await self.app.crash(error)


def _error_of(receipt: asyncio.Future[None]) -> Exception | None:
    try:
        receipt.result()
    except asyncio.CancelledError:
        return RuntimeError("a batch's receipt was cancelled")
    except Exception as error:
        return error
    return None


class _ConsumeOnly(BootStrategy):
    """A start-up sequence without Faust's own producer."""

    enable_kafka_producer = False


class _App(faust.App):
    """A Faust app that only consumes, and keeps nothing on disk."""

    logger = _faust_log
    BootStrategy = _ConsumeOnly

    def _create_directories(self) -> None:
        """There are no tables to keep."""


def batch_app(address: str, group: str) -> tuple[faust.App, BatchConsumer]:
    """A Faust app for one consumer group, and its batch consumer."""
    app = _App(
        group,
        broker=[f"kafka://{server.strip()}" for server in address.split(",")],
        loop=asyncio.get_running_loop(),
        broker_client_id="riskstream",
        broker_commit_interval=0.5,
        broker_credentials=faust_credentials(),
        broker_heartbeat_interval=1,
        broker_session_timeout=10,  # How long a killed worker's partitions wait.
        broker_rebalance_timeout=30,
        broker_request_timeout=40,
        consumer_auto_offset_reset="earliest",
        consumer_metadata_max_age_ms=CHECK_EVERY_S * 1000,  # To find added partitions.
        stream_recovery_delay=0,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
    app.transport.Consumer = BatchConsumer  # type: ignore[misc]
    assert isinstance(app.consumer, BatchConsumer)
    return app, app.consumer


def has_crashed(app: faust.App) -> BaseException | None:
    """The error that has stopped the app or its consumer, if any."""
    services: tuple[Any, ...] = (app, app.consumer, app._fetcher)
    return next((s.crash_reason for s in services if s.crash_reason), None)
