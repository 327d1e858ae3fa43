"""Fetching one topic's records from their leaders, on the event loop that handles them.

aiokafka keeps the group, the metadata and the starting positions, in its thread. Fetching there too
would cost each batch two hops between threads, and a fight for the interpreter.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import (
    KafkaError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.structs import TopicPartition

from riskstream.streams.consumer.backlog import Membership, Offsets
from riskstream.streams.consumer.fetch_request import PARTITION_BYTES, FetchRequest, PartitionAnswer
from riskstream.streams.consumer.fetch_thread import FetchThread

_aiokafka_log = logging.getLogger("aiokafka")
"""For failures that are retried. One that lasts is reported as a stall."""
_WAIT_MS, _SHORT_WAIT_MS = 250, 15
"""How long a leader may wait for records. A fetch that leaves out some of its partitions holds up
the next one for those, so it takes the short wait."""
_LEISURE_BYTES = PARTITION_BYTES // 2
"""Less than one partition gives, so that a backlog on that alone never waits."""
_RETRY_S, _LOOK_AGAIN_S = 0.1, 0.03
_FEW = 200


class Record(msgspec.Struct, gc=False):
    """A record of a Kafka topic."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class FetchedPartition(NamedTuple):
    """What one fetch brought for a partition, where that leaves it, and where it ends."""

    partition: int
    records: list[Record]
    position: int
    end: int | None
    answers: int
    """How often the partition's leader has answered, also with no records."""


class _CommittedRecords(PartitionRecords):  # type: ignore[misc]
    """aiokafka's reader, which checks batches and skips aborted ones, with a lighter record."""

    def _consumer_record(self, tp: TopicPartition, own: Any) -> Record:
        topic, partition = tp
        headers = tuple(own.headers)
        return Record(topic, partition, own.offset, own.timestamp, own.key, own.value, headers)

    def _contains_abort_marker(self, batch: Any) -> bool:
        # Compaction can leave a marker's batch empty, which aiokafka takes for an error.
        marker = next(batch, None)
        return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


@dataclass(slots=True)
class _Cursor:
    """How far one partition has been read."""

    tp: TopicPartition
    position: int
    end: int | None = None
    answers: int = 0
    arrived: PartitionAnswer | None = None
    """The batches from `position` on. No more are asked for until these have been taken."""
    retry_at: float = 0
    taken_at: float = 0

    def take(self, is_wanted: bool) -> FetchedPartition:
        records: list[Record] = []
        if is_wanted and (answer := self.arrived):
            batches, start = MemoryRecords(answer.batches), self.position
            reader = _CommittedRecords(
                self.tp, batches, answer.aborted, start, None, None, True, READ_COMMITTED
            )
            records = list(reader._records_iterator)
            self.position, self.arrived = reader.next_fetch_offset, None
            self.taken_at = time.monotonic()
        return FetchedPartition(self.tp.partition, records, self.position, self.end, self.answers)


class Fetcher:
    """Fetches the assigned partitions, with one connection and one request for each leader."""

    def __init__(self, thread: FetchThread, topic: str, leisure_s: float = 0) -> None:
        """Records gather at the broker for up to `leisure_s`, which costs less CPU."""
        self._thread = thread
        self._topic = topic
        self._leisure_ms = round(leisure_s * 1000)
        self._membership: Membership | None = None
        self._cursors: dict[int, _Cursor] = {}
        self._lost: Offsets = {}
        """The positions that turned out not to be in their partitions."""
        self._connections: dict[int, Any] = {}
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def fetch(
        self, wanted: Collection[int], timeout_s: float
    ) -> tuple[Membership | None, list[FetchedPartition]]:
        """The membership that is in force, and what has arrived for the `wanted` partitions."""
        if self._failure:
            raise self._failure
        if not self._is_located and not await self._locate():
            return self._membership, []
        is_all_asked = self._ask()
        cursors = self._cursors
        if timeout_s and not any(own.arrived for n, own in cursors.items() if n in wanted):
            await self._wait(timeout_s if is_all_asked else min(timeout_s, _LOOK_AGAIN_S))
        parts = [own.take(n in wanted) for n, own in cursors.items()]
        # Fetched ahead, the next few records would be those that came first, and the ones after
        # them would wait for two batches instead of one.
        if self._leisure_ms or sum(len(part.records) for part in parts) >= _FEW:
            self._ask()
        return self._membership, parts

    @property
    def _is_located(self) -> bool:
        """Whether the membership is in force, and each of its partitions has a position."""
        own = self._membership
        return bool(
            own and self._thread.is_in_force() and len(self._cursors) == len(own.partitions)
        )

    async def _locate(self) -> bool:
        """Gets the missing positions. False if the membership is new or void."""
        lost, self._lost = self._lost, {}
        membership, positions = await self._thread.locate(lost)
        if membership is not self._membership:
            self.disconnect()
            self._membership, self._cursors, self._lost = membership, {}, {}
            return False
        for n in positions.keys() - self._cursors.keys() - self._lost.keys():
            self._cursors[n] = _Cursor(TopicPartition(self._topic, n), positions[n])
        return bool(membership and not membership.is_void)

    def _ask(self) -> bool:
        """Sends a request to each leader that has none. False if a partition cannot be asked
        for.
        """
        assert self._membership
        is_all_asked = len(self._cursors) == len(self._membership.partitions)
        by_leader: dict[int, list[_Cursor]] = {}
        for cursor in self._cursors.values():
            if (leader := self._thread.leader_of(cursor.tp)) is None:
                self._thread.refresh_metadata()
                is_all_asked = False
            elif leader not in self._requests:
                by_leader.setdefault(leader, []).append(cursor)
        now = time.monotonic()
        for leader, led in by_leader.items():
            due = [own for own in led if not own.arrived and own.retry_at <= now]
            is_all_asked &= len(due) == len(led)
            if due:
                request = self._request_for(due, is_all_asked)
                self._requests[leader] = asyncio.create_task(self._exchange(leader, request))
        return is_all_asked

    def _request_for(self, cursors: list[_Cursor], may_wait: bool) -> FetchRequest:
        # Only the first partition with records may exceed the size limit, so the one that has
        # gone longest without any comes first.
        in_turn = sorted(cursors, key=attrgetter("taken_at"))
        positions = {own.tp.partition: own.position for own in in_turn}
        wait_ms, min_bytes = (
            (self._leisure_ms, _LEISURE_BYTES) if self._leisure_ms else (_WAIT_MS, 1)
        )
        wait_ms = wait_ms if may_wait else _SHORT_WAIT_MS
        return FetchRequest(self._topic, positions, wait_ms, min_bytes)

    async def _exchange(self, leader: int, request: FetchRequest) -> None:
        try:
            for answer in await self._send(leader, request):
                self._note(answer, request.positions[answer.partition])
        except Exception as error:
            self._failure = error
        del self._requests[leader]
        self._wake()

    async def _send(self, leader: int, request: FetchRequest) -> list[PartitionAnswer]:
        """The leader's answers. If it cannot be reached, there are none, after a pause."""
        try:
            if leader not in self._connections:
                self._connections[leader] = await self._thread.connect(leader)
            answers: list[PartitionAnswer] = await self._connections[leader].send(request)
        except (KafkaError, OSError) as error:
            _aiokafka_log.error("Fetching from broker %s failed: %r", leader, error)
            if connection := self._connections.pop(leader, None):
                connection.close()
            self._thread.refresh_metadata()
            await asyncio.sleep(_RETRY_S)
            return []
        return answers

    def _note(self, answer: PartitionAnswer, asked_from: int) -> None:
        cursor = self._cursors.get(answer.partition)
        if not cursor or cursor.position != asked_from:  # Its next leader was quicker.
            return
        if not answer.error_code:
            cursor.end = answer.end
            cursor.answers += 1
            cursor.arrived = answer if answer.batches else cursor.arrived
        elif (error := for_code(answer.error_code)) is OffsetOutOfRangeError:
            self._lost[answer.partition] = self._cursors.pop(answer.partition).position
        elif error is TopicAuthorizationFailedError:
            self._failure = error(self._topic)
        else:
            _aiokafka_log.warning("Fetching %s failed: %s", cursor.tp, error.__name__)
            cursor.retry_at = time.monotonic() + _RETRY_S
            self._thread.refresh_metadata()

    async def _wait(self, timeout_s: float) -> None:
        """Waits until a request ends."""
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_later(timeout_s, self._wake)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def disconnect(self) -> None:
        """Drops the requests that are under way, and their connections."""
        while self._requests:
            self._requests.popitem()[1].cancel()
        while self._connections:
            self._connections.popitem()[1].close()
