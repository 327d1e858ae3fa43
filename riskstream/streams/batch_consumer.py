"""A Faust consumer that hands its agent whole batches, and commits only finished ones.

Faust's own ways of reading acknowledge an event whatever the agent did with it, and cost more
per event than deciding it. Here Faust keeps group membership, rebalancing and the supervision
of agents. This is the only module that touches private parts of Faust, mode and aiokafka.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import faust
from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from mode import Service

from riskstream.errors import RiskstreamError, ServiceError
from riskstream.streams.backlog import Backlog, Batch, Offsets

log = logging.getLogger(__name__)
_faust_log = logging.getLogger("faust")
"""Without it, the subclasses here would report Faust's routine steps as ours."""

_MAX_UNEXPLAINED_FAILURES = 5
_DRAIN_TIMEOUT_S = 8
_FETCH_WAIT_MS = 15
"""A fetch for idle partitions holds up the next one for busy partitions by at most this."""


class _Thread(driver.AIOKafkaConsumerThread):
    logger = _faust_log

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer

    async def on_thread_stop(self) -> None:
        with suppress(KafkaError, TimeoutError):  # The broker may be away.
            async with asyncio.timeout(3):
                await super().on_thread_stop()

    async def fetch(
        self, partitions: set[TopicPartition], timeout_s: float
    ) -> tuple[Any, list[Any]]:
        """The assignment that is in force, and `Backlog.add`'s arguments for its partitions."""
        consumer = self._ensure_consumer()
        with consumer._subscription.fetch_context():
            records = await consumer._fetcher.fetched_records(partitions, timeout_s)
        # Nothing is awaited from here on, so the records and the positions belong together.
        assignment = consumer._subscription.subscription.assignment
        states = ((tp, assignment.state_value(tp)) for tp in assignment.tps) if assignment else ()
        return assignment, [
            (tp.partition, records.get(tp, []), state.position, state.lso)
            for tp, state in states
            if state.has_valid_position
        ]

    async def commit_offsets(self, offsets: dict[TopicPartition, int]) -> None:
        await self._ensure_consumer().commit(offsets)


class BatchConsumer(driver.Consumer):
    """Serves one topic and one agent, which must pass each batch to `work_on`."""

    logger = _faust_log
    _thread: _Thread
    topic: str
    batch_size: int
    max_unfinished: int
    hurry: Callable[[], None]
    """Asks the agent to finish its batches now."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.backlog = Backlog(1)
        self.is_stalled = False
        self._assignment: Any = None
        self._offered: Batch | None = None
        self._working: Batch | None = None
        self._unfinished: deque[tuple[Offsets, asyncio.Future[None]]] = deque()
        self._finished: Offsets = {}
        self._committed: Offsets = {}
        self._is_void = True
        """From when partitions are taken away until the next assignment, nothing is handed over."""

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    @property
    def partitions(self) -> list[int]:
        return sorted(tp.partition for tp in self._assignment.tps) if self._assignment else []

    @property
    def has_joined(self) -> bool:
        return not self._is_void

    @property
    def partition_count(self) -> int:
        if not self._assignment:
            return 0
        cluster = self._thread._ensure_consumer()._client.cluster
        return len(cluster.partitions_for_topic(self.topic) or ())

    async def work_on(
        self, batch: Batch, handle: Callable[[list[Any]], Awaitable[asyncio.Future[None]]]
    ) -> None:
        """A failed batch comes again. Unless a service was to blame, Faust restarts the agent."""
        if batch is not self._offered:
            return
        self._offered, self._working = None, batch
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
                self._unfinished.append((batch.offsets, receipt))
            if not batch.attempt.done():
                batch.attempt.set_result(None)
        finally:
            self._working = None

    async def _drain_messages(self, fetcher: Any) -> None:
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

    async def _fetch(self) -> None:
        low = {TopicPartition(self.topic, n) for n in self.partitions if self.backlog.is_low(n)}
        if self.backlog and not low and not self._is_void:
            return
        timeout_s = 0 if self.backlog else 0.25
        assignment, parts = await self._thread.call_thread(self._thread.fetch, low, timeout_s)
        # A new assignment starts from the committed offsets. That is the only time at which
        # fetched records are dropped, so nothing ever needs rewinding.
        if assignment is not self._assignment:
            self._assignment, self.backlog = assignment, Backlog(self.batch_size)
            self._is_void = self.is_stalled = False
            self._forget_progress()
        for part in parts:
            self.backlog.add(*part)

    async def _hand_over(self) -> None:
        while len(self._unfinished) >= self.max_unfinished:
            await asyncio.wait([self._unfinished[0][1]], timeout=1)
            self.is_stalled = not self._collect()
        if self._is_void or not (batch := self.backlog.take()):
            await asyncio.sleep(0.02 if self._is_void else 0)
            return
        failures, pause_s = 0, 0.1
        while not self._is_void:
            try:
                await self._offer(batch)
            except Exception as error:
                self.is_stalled = True
                failures += not isinstance(error, ServiceError)
                if isinstance(error, RiskstreamError) and failures:
                    raise
                if failures >= _MAX_UNEXPLAINED_FAILURES:
                    raise
                problem = f"the agent failed with {error!r}" if failures else error
                log.warning("%s: %s; the batch will be tried again", self.topic, problem)
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, 5)
            else:
                self.is_stalled = False
                self._collect()
                return

    async def _offer(self, batch: Batch) -> None:
        batch.attempt, self._offered = self.loop.create_future(), batch
        (channel,) = self.app.topics._topic_name_index[self.topic]  # type: ignore[attr-defined]
        # A restarting agent can lose what is in its channel. `work_on` ignores a second copy.
        while not batch.attempt.done():
            if self._offered is batch:
                channel.queue.put_nowait(batch)
            await asyncio.wait([batch.attempt], timeout=0.5)
        batch.attempt.result()

    def _collect(self) -> bool:
        """Advances past the finished batches at the front, and raises a failed one's error."""
        before = len(self._unfinished)
        while self._unfinished and self._unfinished[0][1].done():
            self._unfinished[0][1].result()
            self._finished |= self._unfinished.popleft()[0]
        return len(self._unfinished) < before

    def _forget_progress(self) -> None:
        self._unfinished.clear()
        self._finished, self._committed = {}, {}

    async def force_commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        self._collect()
        changed = {n: end for n, end in self._finished.items() if self._committed.get(n) != end}
        if not changed:
            return False
        offsets = {TopicPartition(self.topic, n): end for n, end in changed.items()}
        try:
            await self._thread.call_thread(self._thread.commit_offsets, offsets)
        except KafkaError as error:  # The records will come again, and get the same answers.
            log.warning("%s: offsets were not committed: %s", self.topic, type(error).__name__)
            return False
        self._committed |= changed
        return True

    async def wait_empty(self) -> None:
        """Finishes and commits what is under way. Faust calls it before partitions go."""
        if self._offered:
            self._offered.attempt.set_result(None)
            self._offered = None
        self._is_void = True
        with suppress(TimeoutError, RiskstreamError):
            async with asyncio.timeout(_DRAIN_TIMEOUT_S):
                while self._working or self._unfinished:
                    self.hurry()
                    await asyncio.sleep(0.01)
                    self._collect()
        self._unfinished.clear()
        self._working = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_TIMEOUT_S):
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
        # After a failed group join aiokafka waits, silently, for someone to collect the error.
        while not self.should_stop:
            await self.sleep(1)
            consumer = self._thread._consumer
            if consumer and not self.app.should_stop:  # noqa: SIM102
                if error := consumer._coordinator._pending_exception:
                    await self.app.crash(error)


class _ConsumeOnly(BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    logger = _faust_log
    BootStrategy = _ConsumeOnly

    def _create_directories(self) -> None:
        """There are no tables to keep."""


def batch_app(address: str, group: str) -> tuple[faust.App, BatchConsumer]:
    app = _App(
        group,
        broker=[f"kafka://{server.strip()}" for server in address.split(",")],
        loop=asyncio.get_running_loop(),
        broker_client_id="riskstream",
        broker_commit_interval=0.5,
        broker_heartbeat_interval=1,
        broker_session_timeout=10,  # How long a killed worker's partitions wait.
        broker_rebalance_timeout=30,
        broker_request_timeout=40,
        consumer_auto_offset_reset="earliest",
        consumer_max_fetch_size=256 * 1024,  # Per partition. A larger message still comes whole.
        consumer_metadata_max_age_ms=30_000,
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
    services: tuple[Any, ...] = (app, app.consumer, app._fetcher)
    return next((s.crash_reason for s in services if s.crash_reason), None)
