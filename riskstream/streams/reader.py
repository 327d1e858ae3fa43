"""Reading a whole topic outside any consumer group."""

import json
from collections.abc import Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from riskstream.core.errors import InputError, ServiceError, suggest
from riskstream.streams.admin import (
    client_settings,
    connect,
    end_offsets,
    explain,
    has_topic,
    topic_names,
)
from riskstream.streams.groups import reader_group

_NEW_PARTITIONS_MS = 5000


def reader_settings(address: str) -> dict[str, Any]:
    """The settings of a consumer that is assigned its partitions, and commits nothing."""
    return client_settings(address) | {
        "group.id": reader_group(),
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
    }


class TopicReader:
    """Reads all of a topic's partitions, from the beginning or from now, in no particular order.

    A partition that the topic gains is read from its beginning, within about ten seconds.
    """

    def __init__(
        self, address: str, topic: str, from_beginning: bool = True, latest: int | None = None
    ) -> None:
        """With `latest`, it begins that many offsets before the end of each partition."""
        if not has_topic(address, topic):
            known = sorted(name for name in topic_names(address) if not name.startswith("__"))
            raise InputError(f"Kafka at {address} has no topic '{topic}'{suggest(topic, known)}")
        self._address, self._topic = address, topic
        ends = end_offsets(address, topic)
        self._assigned = self._existing = len(ends)
        # The statistics tell of new partitions, and unlike a request for them they never block.
        watching = {
            "topic.metadata.refresh.interval.ms": _NEW_PARTITIONS_MS,
            "statistics.interval.ms": _NEW_PARTITIONS_MS,
            "stats_cb": self._count_partitions,
        }
        self._consumer = Consumer(reader_settings(address) | watching)
        partitions = [TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(len(ends))]
        self._unread = {n: end for n, end in enumerate(ends) if from_beginning and end}
        if not from_beginning:
            partitions = [TopicPartition(topic, n, end) for n, end in enumerate(ends)]
        elif latest:
            partitions = [TopicPartition(topic, n, max(e - latest, 0)) for n, e in enumerate(ends)]
        self._consumer.incremental_assign(partitions)

    def _count_partitions(self, statistics: str) -> None:
        partitions = json.loads(statistics)["topics"].get(self._topic, {}).get("partitions", ())
        self._existing = max([self._existing, *(int(number) + 1 for number in partitions)])

    def poll(self, timeout_s: float) -> list[Message]:
        """The messages that have arrived. It waits only while there is none."""
        if new := range(self._assigned, self._existing):
            partitions = [TopicPartition(self._topic, n, OFFSET_BEGINNING) for n in new]
            self._consumer.incremental_assign(partitions)
            self._assigned = self._existing
        first = self._consumer.poll(timeout_s)
        if first is None:
            return []
        messages = []
        for message in [first, *self._consumer.consume(5000, 0)]:
            partition = message.partition() or 0
            error = message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                problem = f"topic '{self._topic}' cannot be read: {explain(error)}"
                raise ServiceError("Kafka", self._address, problem)
            if error or (message.offset() or 0) + 1 >= self._unread.get(partition, 0):
                self._unread.pop(partition, None)
            if not error:
                messages.append(message)
        return messages

    def backlog(self) -> Iterator[list[Message]]:
        """Everything that the topic held when the reader was opened."""
        while self._unread:
            waiting = len(self._unread)
            if messages := self.poll(1):
                yield messages
            elif waiting == len(self._unread):
                connect(self._address)  # Raises if the broker has gone.

    def close(self) -> None:
        self._consumer.close()
