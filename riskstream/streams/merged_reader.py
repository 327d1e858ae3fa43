"""Reading all of a topic's partitions as one stream, from offsets that the caller keeps."""

from collections import deque
from collections.abc import Mapping
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from riskstream.errors import ServiceError
from riskstream.streams.admin import TIMEOUT_S, end_offsets, kafka_errors
from riskstream.streams.reader import reader_settings

_BATCH, _MAX_HELD = 5000, 50_000


class MergedReader:
    """In the order of the broker's timestamps, so that no partition runs ahead in a backlog."""

    def __init__(self, address: str, topic: str, offsets: Mapping[int, int]) -> None:
        self._address, partitions = address, range(len(end_offsets(address, topic)))
        self.offsets = dict(offsets)
        """Where to go on from, after what has been returned."""
        self._held: list[deque[tuple[int, int, bytes | None]]] = [deque() for _ in partitions]
        self._unfinished = set(partitions)
        limits = {"max.partition.fetch.bytes": 128 * 1024, "queued.max.messages.kbytes": 16 * 1024}
        self._consumer = Consumer(reader_settings(address) | limits)
        self._consumer.assign(
            [TopicPartition(topic, n, offsets.get(n, OFFSET_BEGINNING)) for n in partitions]
        )

    @property
    def is_behind(self) -> bool:
        return bool(self._unfinished) or any(self._held)

    def poll(self) -> list[bytes | None]:
        """It never waits."""
        self._fetch()
        is_full = sum(map(len, self._held)) >= _MAX_HELD
        values: list[bytes | None] = []
        while len(values) < _BATCH and any(self._held):
            if not is_full and not all(self._held[n] for n in self._unfinished):
                break  # That partition's next message may be the earliest.
            until_ms = min(queue[0][0] for queue in self._held if queue)
            for partition, queue in enumerate(self._held):
                while queue and queue[0][0] <= until_ms:
                    _, offset, value = queue.popleft()
                    self.offsets[partition] = offset + 1
                    values.append(value)
        return values

    def close(self) -> None:
        self._consumer.close()

    def _fetch(self) -> None:
        while sum(map(len, self._held)) < _MAX_HELD and (
            found := self._consumer.consume(_BATCH, 0)
        ):
            for message in found:
                partition, error = message.partition() or 0, message.error()
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise ServiceError("Kafka", self._address, error.str())
                if error:
                    self._unfinished.discard(partition)
                else:
                    self._unfinished.add(partition)
                    entry = message.timestamp()[1], message.offset() or 0, message.value()
                    self._held[partition].append(entry)


def offsets_at(address: str, topic: str, time_us: int) -> dict[int, int]:
    """Of the first messages from that time on. A partition that has none is left out."""
    count = len(end_offsets(address, topic))
    wanted = [TopicPartition(topic, n, max(time_us // 1000, 0)) for n in range(count)]
    with closing(Consumer(reader_settings(address))) as consumer, kafka_errors(address, topic):
        found = consumer.offsets_for_times(wanted, TIMEOUT_S)
    return {each.partition: each.offset for each in found if each.offset >= 0}
