"""Reading all of a topic's partitions as one stream, from offsets that the caller keeps."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from riskstream.core.errors import ServiceError
from riskstream.streams.admin import TIMEOUT_S, end_offsets, kafka_errors
from riskstream.streams.partitions import PartitionWatch
from riskstream.streams.reader import reader_settings

_BATCH, _MAX_HELD = 1000, 50_000
_TURN_S, _REFILL_S = 2, 0.02
_SETTINGS = {
    "max.partition.fetch.bytes": 128 * 1024,
    "queued.max.messages.kbytes": 4 * 1024,
    # No one waits for these readers, so the broker need not answer them for every record.
    "fetch.min.bytes": 128 * 1024,
    "fetch.wait.max.ms": 300,
}


class MergedReader:
    """Reads a topic's partitions merged by the broker's timestamps, from given offsets.

    So no partition runs ahead of the others in a backlog. An added partition is read from its
    beginning.
    """

    def __init__(self, address: str, topic: str, offsets: Mapping[int, int]) -> None:
        self._address = address
        partitions = range(len(end_offsets(address, topic)))
        self.offsets = dict(offsets)
        """Where to go on from, after what has been returned."""
        self._held: list[deque[tuple[int, int, bytes | None]]] = [deque() for _ in partitions]
        self._read_to: dict[int, int] = {}
        """Where partitions were seen to end, which may be past a transaction's marker."""
        self._topic = topic
        self._unfinished = set(partitions)
        self._partitions = PartitionWatch(address, topic, len(partitions))
        self._consumer = Consumer(reader_settings(address) | _SETTINGS)
        self._consumer.assign(
            [TopicPartition(topic, n, offsets.get(n, OFFSET_BEGINNING)) for n in partitions]
        )

    @property
    def is_behind(self) -> bool:
        return bool(self._unfinished) or any(self._held)

    async def batches(self) -> AsyncIterator[list[bytes | None]]:
        """Yields what has arrived, for up to two seconds. In a backlog it waits for the
        next fetch.
        """
        until = time.monotonic() + _TURN_S
        is_backlog = False
        while time.monotonic() < until:
            if values := self.poll():
                is_backlog |= len(values) >= _BATCH
                yield values
            if not self.is_behind or not (values or is_backlog):
                return
            await asyncio.sleep(0 if values else _REFILL_S)

    def poll(self) -> list[bytes | None]:
        """The next values whose place in the order is certain. It never waits."""
        for partition in self._partitions.added():
            self._held.append(deque())
            self._unfinished.add(partition)
            start = self.offsets.get(partition, OFFSET_BEGINNING)
            self._consumer.incremental_assign([TopicPartition(self._topic, partition, start)])
        if sum(map(len, self._held)) < _BATCH:
            self._fetch()  # A partition that had finished may have more.
        for partition in [n for n in self._read_to if not self._held[n]]:
            if (end := self._read_to.pop(partition)) > self.offsets.get(partition, 0):
                self.offsets[partition] = end
        values: list[bytes | None] = []
        while len(values) < _BATCH:
            while not self._knows_the_earliest():
                if not self._fetch() and not self._knows_the_earliest():
                    return values
            until_ms = min(queue[0][0] for queue in self._held if queue)
            for partition, queue in enumerate(self._held):
                while queue and queue[0][0] <= until_ms:
                    _, offset, value = queue.popleft()
                    self.offsets[partition] = offset + 1
                    values.append(value)
        return values

    def close(self) -> None:
        self._consumer.close()

    def _knows_the_earliest(self) -> bool:
        """Whether the earliest held message is the next, since every unfinished partition
        has one.
        """
        if all(self._held[n] for n in self._unfinished):
            return any(self._held)
        return sum(map(len, self._held)) >= _MAX_HELD

    def _fetch(self) -> bool:
        found = self._consumer.consume(_BATCH, 0)
        for message in found:
            partition = message.partition() or 0
            error = message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise ServiceError("Kafka", self._address, error.str())
            if error:
                self._unfinished.discard(partition)
                self._read_to[partition] = message.offset() or 0
            else:
                self._read_to.pop(partition, None)
                self._unfinished.add(partition)
                entry = message.timestamp()[1], message.offset() or 0, message.value()
                self._held[partition].append(entry)
        if len(found) < _BATCH:
            self._note_ends()
        return bool(found)

    def _note_ends(self) -> None:
        """Marks the partitions that are read to their end.

        librdkafka reports an end only in a fetch that brings nothing from that partition.
        """
        wanted = [TopicPartition(self._topic, n) for n in self._unfinished]
        for place in self._consumer.position(wanted) if wanted else ():
            ends = self._consumer.get_watermark_offsets(place, cached=True)
            if ends and 0 <= ends[1] <= place.offset:
                self._unfinished.discard(place.partition)


def offsets_at(address: str, topic: str, time_us: int) -> dict[int, int]:
    """Each partition's first offset from that time on. A partition that has none is left out."""
    count = len(end_offsets(address, topic))
    wanted = [TopicPartition(topic, n, max(time_us // 1000, 0)) for n in range(count)]
    with closing(Consumer(reader_settings(address))) as consumer, kafka_errors(address, topic):
        found = consumer.offsets_for_times(wanted, TIMEOUT_S)
    return {each.partition: each.offset for each in found if each.offset >= 0}
