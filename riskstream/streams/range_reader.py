"""Reading given ranges of a topic's offsets, now and then."""

import asyncio
import time
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, TopicPartition

from riskstream.core.errors import ServiceError
from riskstream.core.runtime.pacing import Throttle
from riskstream.streams.admin import explain
from riskstream.streams.partitions import CHECK_EVERY_S
from riskstream.streams.reader import reader_settings
from riskstream.streams.topic_ends import TopicEnds

_LONGEST_S = 2
_SETTINGS = {
    "max.partition.fetch.bytes": 128 * 1024,
    "queued.max.messages.kbytes": 1024,
    "fetch.wait.max.ms": 10,  # A fetch at one partition's end holds up the next range.
}


@dataclass(slots=True)
class RangeMessage:
    """A message of a range."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    value: bytes | None


class RangeReader:
    """Tells where a topic's partitions end, and reads parts of them. Between reads it is idle."""

    def __init__(self, address: str, topic: str) -> None:
        self._address = address
        self._topic = topic
        self._ends = TopicEnds(address, topic)
        self._refreshes = Throttle(CHECK_EVERY_S)
        self._consumer: Consumer | None = None

    async def ends(self) -> dict[int, int]:
        """By partition, the offset after the last record that can be read."""
        if self._refreshes.allows():
            await asyncio.to_thread(self._ends.refresh)
        return await self._ends.read()

    def read(
        self, partition: int, start: int, end: int, most: int
    ) -> tuple[list[RangeMessage], int]:
        """The range's first messages, and the offset up to which they are all that Kafka has.

        It blocks for two seconds at most.
        """
        if self._consumer is None:
            self._consumer = Consumer(reader_settings(self._address) | _SETTINGS)
        self._consumer.assign([TopicPartition(self._topic, partition, start)])
        messages: list[RangeMessage] = []
        until = time.monotonic() + _LONGEST_S
        try:
            while len(messages) < most and time.monotonic() < until:
                for message in self._consumer.consume(min(most - len(messages), 500), 0.01):
                    error, offset = message.error(), message.offset() or 0
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        problem = f"topic '{self._topic}' cannot be read: {explain(error)}"
                        raise ServiceError("Kafka", self._address, problem)
                    if offset >= end:
                        return messages, end
                    if not error and offset >= start:
                        content = message.timestamp()[1], message.value()
                        messages.append(RangeMessage(self._topic, partition, offset, *content))
        finally:
            self._consumer.unassign()
        return messages, messages[-1].offset + 1 if messages else start

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
        self._consumer = None
