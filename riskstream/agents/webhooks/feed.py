"""Reading one kind of event from its topic into a webhook's outbox."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import Consumer, TopicPartition

from riskstream.agents.webhooks.messages import Message, read_message
from riskstream.agents.webhooks.outbox import MAX_WAITING, Delivery, Outbox
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Project
from riskstream.core.project.sections.webhooks import EVENT_TOPICS, Webhook, WebhookEvent
from riskstream.core.times import MILLISECOND, now_us
from riskstream.streams.admin import TIMEOUT_S, ensure_topics, kafka_errors
from riskstream.streams.range_reader import RangeMessage, RangeReader
from riskstream.streams.reader import reader_settings

T = TypeVar("T")
_AT_ONCE = 5000


class Feed:
    """One webhook's reader of one topic. It has a thread of its own, and joins no group."""

    def __init__(self, project: Project, kafka: str, webhook: Webhook, event: WebhookEvent) -> None:
        self._project_name = project.name
        self._kafka = kafka
        self._webhook = webhook
        self._event = event
        self.topic = project.topics[EVENT_TOPICS[event]]
        self._reader = RangeReader(kafka, self.topic)
        self._thread = ThreadPoolExecutor(1, "webhook-feed")
        self._has_topic = False
        self._inquirer: Consumer | None = None
        """Asks where a partition begins. Most feeds never need to."""
        self._messages: dict[str, Message] = {}
        """Those of the waiting deliveries that this feed has read."""

    async def fill(self, outbox: Outbox) -> None:
        """Reads what has arrived, as far as there is room. A new feed starts at the topic's end."""
        started_us = now_us()
        outbox.caught_up_us.setdefault(self.topic, started_us)
        self._messages = {i: own for i, own in self._messages.items() if i in outbox.waiting}
        if not self._has_topic:
            await self._on_thread(ensure_topics, self._kafka, [self.topic])
            self._has_topic = True
        ends = await self._reader.ends()
        offsets = outbox.positions.setdefault(self.topic, dict(ends))
        for partition, end in ends.items():
            if offsets.setdefault(partition, 0) > end:  # The topic was made anew.
                offsets[partition] = 0
        # The longest backlog goes first, so that no partition is starved when room is short.
        for partition in sorted(ends, key=lambda own: offsets[own] - ends[own]):
            while offsets[partition] < ends[partition]:
                if outbox.room(self._event) < MAX_WAITING // 2:
                    return
                await self._read_on(outbox, partition, ends[partition])
        outbox.caught_up_us[self.topic] = started_us

    async def message(self, delivery: Delivery) -> Message | None:
        """A delivery's message, read again if need be. None if Kafka no longer has its record."""
        if known := self._messages.get(delivery.id):
            return known
        partition, offset = delivery.partition, delivery.offset
        if offset >= (await self._reader.ends()).get(partition, 0):
            return None
        records, _ = await self._read(partition, offset, offset + 1)
        for record in records:
            with suppress(ValueError):
                message = read_message(self._project_name, self._event, record.value or b"")
                if message and message.id == delivery.id:
                    self._messages[message.id] = message
        return self._messages.get(delivery.id)

    def close(self) -> None:
        self._thread.submit(self._close_clients)
        self._thread.shutdown(wait=False)

    async def _read_on(self, outbox: Outbox, partition: int, end: int) -> None:
        offsets = outbox.positions[self.topic]
        start = offsets[partition]
        records, reached = await self._read(partition, start, end)
        if not records or records[0].offset > start:  # Transactions leave such gaps too.
            first = await self._on_thread(self._first_offset, partition)
            if first > start:
                text = f"Kafka dropped unread records of {self.topic} ({first - start:,})"
                outbox.note_skipped(text, now_us())
        unread = self._queue(outbox, records)
        offsets[partition] = reached if unread is None else unread

    def _queue(self, outbox: Outbox, records: Sequence[RangeMessage]) -> int | None:
        """Queues the wanted records. Returns the offset of the first that found no room, if any."""
        room = outbox.room(self._event)
        for record in records:
            if room <= 0:
                return record.offset
            try:
                message = read_message(self._project_name, self._event, record.value or b"")
            except (ValueError, RecursionError):
                place = f"{self.topic}/{record.partition}/{record.offset}"
                outbox.note_skipped(f"the record at {place} cannot be read", now_us())
                continue
            is_wanted = message and self._webhook.wants(message.event, message.flow)
            if message and is_wanted and outbox.add(_delivery(message, record)):
                self._messages[message.id] = message
                room -= 1
        return None

    async def _read(self, partition: int, start: int, end: int) -> tuple[list[RangeMessage], int]:
        records, reached = await self._on_thread(self._reader.read, partition, start, end, _AT_ONCE)
        if reached == start:
            raise ServiceError("Kafka", self._kafka, f"topic '{self.topic}' gave no answer")
        return records, reached

    def _first_offset(self, partition: int) -> int:
        with kafka_errors(self._kafka, f"topic '{self.topic}' cannot be read"):
            if self._inquirer is None:
                self._inquirer = Consumer(reader_settings(self._kafka))
            self._inquirer.poll(0)  # Or its callbacks would pile up.
            place = TopicPartition(self.topic, partition)
            first, _ = self._inquirer.get_watermark_offsets(place, TIMEOUT_S)
        return first

    def _close_clients(self) -> None:
        self._reader.close()
        if self._inquirer is not None:
            self._inquirer.close()

    async def _on_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


def _delivery(message: Message, record: RangeMessage) -> Delivery:
    return Delivery(
        id=message.id,
        event=message.event,
        flow=message.flow,
        subject=message.subject,
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        queued_us=min(record.timestamp * MILLISECOND, now_us()),
    )
