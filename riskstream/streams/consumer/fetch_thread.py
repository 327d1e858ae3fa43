"""The thread in which Faust runs aiokafka, which keeps the group and says what to fetch."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

from aiokafka.conn import AIOKafkaConnection, CloseReason, create_conn
from aiokafka.errors import KafkaError, RequestTimedOutError, StaleMetadata
from aiokafka.structs import OffsetAndMetadata, TopicPartition
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from riskstream.streams.consumer.backlog import Membership, Offsets

_COMMIT_TIMEOUT_S = 3
_CONNECTION_SETTINGS = (
    *("client_id", "request_timeout_ms", "ssl_context", "security_protocol"),
    *("sasl_mechanism", "sasl_plain_username", "sasl_plain_password"),
    *("sasl_kerberos_service_name", "sasl_kerberos_domain_name", "sasl_oauth_token_provider"),
)
StartOffsets = Callable[[Sequence[int]], Future[Offsets | None]]


@dataclass(frozen=True)
class OffsetReset:
    """A partition that is read from its beginning, as its group's offset is missing or not in it.

    Transaction markers and compaction leave holes between offsets, but cause no reset.
    """

    partition: int
    expected: int | None
    """Where the group was. None if it had no offset."""
    beginning: int


def _closing_first(send: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a request on a socket that has just been reset fail with a connection error.

    uvloop raises RuntimeError there, which aiokafka does not expect. It would end whichever of its
    tasks was sending, and without the one that refreshes metadata a consumer waits for ever.
    """

    def guarded(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if connection._writer is not None and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)
        return send(connection, *args, **kwargs)

    return guarded


AIOKafkaConnection.send = _closing_first(AIOKafkaConnection.send)
AIOKafkaConnection._send_sasl_token = _closing_first(AIOKafkaConnection._send_sasl_token)


class _DaemonThread(WorkerThread):
    """A daemon thread, so that one which is stuck on a lost broker cannot keep the
    process alive.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.daemon = True


class FetchThread(driver.AIOKafkaConsumerThread):
    """Faust's aiokafka thread, changed to leave the fetching of records to a `Fetcher`."""

    Worker = _DaemonThread
    logger = logging.getLogger("faust")
    start_offsets: StartOffsets | None = None
    has_unstable_offsets = False
    heartbeat_at = 0.0
    """When the group's coordinator last answered, on the monotonic clock."""
    _assignment: Any = None
    _membership: Membership | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.resets: deque[OffsetReset] = deque()
        """Each is added before `locate` gives the position that follows it."""
        self._watched: WeakSet[Any] = WeakSet()

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        self._watch_resets(self._ensure_consumer()._fetcher)
        coordinator = self._ensure_consumer()._coordinator
        send_heartbeat = coordinator._do_heartbeat

        async def heartbeat() -> bool:
            if is_answered := bool(await send_heartbeat()):
                self.heartbeat_at = time.monotonic()
            return is_answered

        coordinator._do_heartbeat = heartbeat
        if self.start_offsets:  # aiokafka's own request ignores offsets in open transactions.
            coordinator._do_fetch_commit_offsets = self._stable_offsets

    def _watch_resets(self, fetcher: Any) -> None:
        """Fills `resets`. By itself, aiokafka goes on from the beginning without a word."""
        update_positions = fetcher._update_fetch_positions

        async def watch_and_update(assignment: Any, node: int, partitions: Any) -> Any:
            # This is the first thing that happens to each partition of a new assignment.
            for tp in partitions:
                if (state := assignment.state_value(tp)) not in self._watched:
                    self._watched.add(state)
                    state.pause()  # aiokafka still finds its position, and fetches nothing.
                    self._watch_partition(tp.partition, state)
            return await update_positions(assignment, node, partitions)

        fetcher._update_fetch_positions = watch_and_update

    def _watch_partition(self, partition: int, state: Any) -> None:
        await_reset, reset_to = state.await_reset, state.reset_to

        def lose_position(strategy: int) -> None:
            state.reset_to = partial(go_on, state._position)
            await_reset(strategy)

        def go_on(expected: int | None, beginning: int) -> None:
            if beginning != (expected or 0):
                self.resets.append(OffsetReset(partition, expected, beginning))
            reset_to(beginning)

        state.await_reset = lose_position

    async def _stable_offsets(self, partitions: Sequence[TopicPartition]) -> dict[Any, Any]:
        assert self.start_offsets
        by_number = {tp.partition: tp for tp in partitions}
        offsets = await asyncio.wrap_future(self.start_offsets(list(by_number)))
        self.has_unstable_offsets = offsets is None
        if offsets is None:
            raise RequestTimedOutError  # aiokafka asks again.
        return {by_number[n]: OffsetAndMetadata(offset, "") for n, offset in offsets.items()}

    async def on_partitions_revoked(self, revoked: Any) -> None:
        try:
            await super().on_partitions_revoked(revoked)
        finally:
            if self._membership:
                self._membership.is_void = True

    async def on_thread_stop(self) -> None:
        # With the broker away, aiokafka lets its own tasks' cancellation escape. Faust would then
        # wait for this thread for ever.
        with suppress(KafkaError, TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(3):
                await super().on_thread_stop()

    def is_in_force(self) -> bool:
        """Whether the last membership that `locate` gave still holds. Ask before each fetch."""
        state = self._ensure_consumer()._subscription
        with state.fetch_context():  # A member that fetches nothing would leave its group.
            if not self._membership or self._membership.is_void or state.reassignment_in_progress:
                return False
            return state.subscription.assignment is self._assignment

    async def locate(self, lost: Offsets) -> tuple[Membership | None, Offsets]:
        """The membership, after any rebalance, and where to start those partitions that know.

        `lost` are positions that a leader did not have. Those partitions are reset.
        """
        # Past Faust's own queue of calls, where it could wait behind a commit.
        work = asyncio.run_coroutine_threadsafe(self._locate(lost), self.thread_loop)
        return await asyncio.wrap_future(work)

    async def _locate(self, lost: Offsets) -> tuple[Membership | None, Offsets]:
        consumer = self._ensure_consumer()
        state, coordinator = consumer._subscription, consumer._coordinator
        self._reset(lost)
        held = self._membership
        if held and held.is_void and not held.failure and not state.reassignment_in_progress:  # noqa: SIM102
            if state.subscription.assignment is self._assignment:
                coordinator.request_rejoin()
        with state.fetch_context():
            if state.reassignment_in_progress:
                await state.wait_for_assignment()
        # Nothing is awaited from here on, so the membership and the positions belong together.
        if (assignment := state.subscription.assignment) is None:
            return None, {}
        if assignment is not self._assignment:
            self._assignment = assignment
            self.heartbeat_at = time.monotonic()
            self._membership = Membership(
                sorted(tp.partition for tp in assignment.tps),
                coordinator.generation,
                coordinator.member_id,
                # The generation may then be the next one's, or -1, which the broker never fences.
                is_void=state.reassignment_in_progress or coordinator.generation < 0,
            )
        return self._membership, {
            tp.partition: at.position
            for tp in assignment.tps
            if (at := assignment.state_value(tp)).has_valid_position
        }

    def _reset(self, lost: Offsets) -> None:
        fetcher = self._ensure_consumer()._fetcher
        for tp in self._assignment.tps if lost else ():
            if tp.partition in lost:
                at = self._assignment.state_value(tp)
                at.consumed_to(lost[tp.partition])
                at.await_reset(fetcher._default_reset_strategy)
                fetcher._notify(fetcher._wait_consume_future)

    def leader_of(self, tp: TopicPartition) -> int | None:
        leader: int | None = self._ensure_consumer()._client.cluster.leader_for_partition(tp)
        return None if leader == -1 else leader

    def refresh_metadata(self) -> None:
        self.thread_loop.call_soon_threadsafe(self._ensure_consumer()._client.force_metadata_update)

    async def connect(self, node: int) -> Any:
        """A new connection to a broker, on the caller's event loop, with the consumer's login."""
        client = self._ensure_consumer()._client
        if (broker := client.cluster.broker_metadata(node)) is None:
            raise StaleMetadata(f"broker {node} is not known")
        settings = {name: getattr(client, f"_{name}") for name in _CONNECTION_SETTINGS}
        return await create_conn(broker.host, broker.port, **settings)

    async def commit_offsets(self, offsets: dict[TopicPartition, int]) -> None:
        try:  # aiokafka would retry for as long as the broker is away.
            async with asyncio.timeout(_COMMIT_TIMEOUT_S):
                await self._ensure_consumer().commit(offsets)
        except TimeoutError:
            raise RequestTimedOutError from None

    def partition_count(self, topic: str) -> int:
        return len(self._ensure_consumer()._client.cluster.partitions_for_topic(topic) or ())

    @property
    def unreported_error(self) -> BaseException | None:
        """The error of a failed group join, or that which ended the refreshing of metadata.

        After either, aiokafka only waits.
        """
        if not self._consumer or not (coordinator := self._consumer._coordinator):
            return None
        refreshing = self._consumer._client._sync_task
        has_failed = refreshing and refreshing.done() and not refreshing.cancelled()
        error: BaseException | None = coordinator._pending_exception
        return refreshing.exception() if has_failed else error
