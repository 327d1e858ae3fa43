"""The base class of the Faust agents."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.recovery.gap_reporter import GapReporter
from riskstream.core.project.model import Project
from riskstream.decisions.pipeline.parser import Message
from riskstream.decisions.pipeline.transcoder import Transcoder
from riskstream.streams.consumer import retention
from riskstream.streams.consumer.batch_consumer import batch_app
from riskstream.streams.groups import archive_group


class BatchAgent:
    """A Faust agent that handles one topic's messages in batches. Subclasses write `handle`.

    Each has an app and a consumer group to itself, so that a backlog or a rebalance on one topic
    never holds up another.
    """

    batch_size = 500
    max_unfinished = 16
    is_prompt = False
    """Whether someone waits for each answer. If not, records may gather at the broker first."""
    has_quick_receipts = True
    """Whether a receipt that takes more than a few seconds means that the agent is stalled."""
    tick_s = 0.1
    flow: str | None = None
    """The flow that it decides, if any."""

    def __init__(self, kafka: str, group: str, topic: str) -> None:
        self._kafka = kafka
        self._group = group
        self.topic = topic
        self.counts: Counter[str] = Counter()
        self.transcoder: Transcoder | None = None
        self.app, self.consumer = batch_app(kafka, group)
        self.consumer.topic, self.consumer.hurry = topic, self.hurry
        if not self.is_prompt:
            self.consumer.fetch_at_leisure()
        self.consumer.batch_size = self.batch_size
        self.consumer.max_unfinished = self.max_unfinished

        async def agent(batches: Any) -> None:
            async for batch in batches:
                await self.consumer.work_on(batch, self._read_and_handle)

        self.app.agent(self.app.topic(topic, value_serializer="raw"), name=group)(agent)

    def periodic_tasks(self, project: Project) -> list[PeriodicTask]:
        """The work that must run beside the agent. Call it once, before the app is started."""
        gaps = GapReporter(project, self._kafka, self._group, self.topic, self.note_gap)
        self.consumer.on_resets = gaps.note
        own = retention.RetentionWatch(self._kafka, self._group, self.topic)
        checks: dict[str, Callable[[], Awaitable[object]]]
        checks = {self.topic: partial(self._check_retention, own)}
        if self.flow:  # An archiver that is not running cannot warn of its own lag.
            audit = project.topics["audit"]
            other = retention.RetentionWatch(self._kafka, archive_group(project, "audit"), audit)
            checks[audit] = partial(asyncio.to_thread, other.check)
        return [
            PeriodicTask(self.topic, self.tick, self.tick_s),
            PeriodicTask(f"reporting the gaps of {self.topic}", gaps.send, 2),
            *(
                PeriodicTask(f"checking the retention of {topic}", check, retention.EVERY_S)
                for topic, check in checks.items()
            ),
        ]

    async def _check_retention(self, watch: retention.RetentionWatch) -> None:
        backlog = self.consumer.backlog
        backlog.checked_ends = await asyncio.to_thread(watch.check, backlog.record_bytes)

    async def _read_and_handle(self, messages: Sequence[Message]) -> asyncio.Future[None]:
        if self.transcoder:
            messages = await self.transcoder.as_json(messages)
        return await self.handle(messages)

    async def handle(self, messages: Sequence[Message]) -> asyncio.Future[None]:
        """Handles a batch, and returns its receipt: a future that ends when its outputs are safe.

        The batch's offsets are committed only after that.
        """
        raise NotImplementedError

    def hurry(self) -> None:
        """Ends the open receipts as soon as possible, because partitions are about to move."""

    def note_gap(self, partition: int) -> None:
        """Called when records of a partition were lost, before those that follow are handled."""

    async def tick(self) -> None:
        """Work that no message sets off. It runs every `tick_s` seconds."""

    def close(self) -> None:
        """Called once its app has stopped."""
