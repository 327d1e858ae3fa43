"""The agent that decides one flow."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing

from riskstream.agents.agent import BatchAgent
from riskstream.pipeline.answers import Output
from riskstream.pipeline.live import LivePipeline
from riskstream.pipeline.overlap import MAX_BATCH, overlapped
from riskstream.pipeline.parsing import Message
from riskstream.project.model import Flow, Project
from riskstream.streams.publisher import Publisher
from riskstream.streams.transactions import Transactions

_REPORT_EVERY_S = 2


def flow_group(project: Project, flow: Flow) -> str:
    return f"{project.name}-{flow.name}"


async def _all_of(receipts: Sequence[asyncio.Future[None]]) -> None:
    await asyncio.gather(*receipts)


class FlowAgent(BatchAgent):
    batch_size = 8 * MAX_BATCH
    """What the consumer hands over at once. The pipeline overlaps the batches within it."""
    is_prompt = True

    def __init__(
        self, kafka: str, project: Project, flow: Flow, pipeline: LivePipeline, publisher: Publisher
    ) -> None:
        super().__init__(kafka, flow_group(project, flow), flow.topic)
        self._pipeline, self._publisher = pipeline, publisher
        self._reported_at, self._dead_letters = 0.0, project.topics["dead_letters"]
        self._transactions: Transactions | None = None
        if flow.delivery == "exactly_once":
            group = flow_group(project, flow)
            self._transactions = Transactions(kafka, group, flow.topic, self._dead_letters)
            self.consumer.leave_offsets_to_transactions(self._transactions.start_offsets)

    async def handle(self, messages: Sequence[Message]) -> asyncio.Future[None]:
        outputs: list[Output] = []
        receipts, counts = [], Counter[str]()
        async with aclosing(overlapped(messages, self._pipeline.process)) as batches:
            async for answers in batches:
                counts += answers.counts
                if self._transactions:
                    outputs += answers.outputs
                else:
                    receipts.append(
                        await self._publisher.publish(answers.outputs, self._dead_letters)
                    )
        self.counts += counts
        if self._transactions:
            return self._transactions.publish(outputs, self.consumer.current)
        return receipts[0] if len(receipts) == 1 else asyncio.create_task(_all_of(receipts))

    def close(self) -> None:
        if self._transactions:
            self._transactions.close()

    async def tick(self) -> None:
        if time.monotonic() - self._reported_at > _REPORT_EVERY_S:
            self._reported_at, consumer = time.monotonic(), self.consumer
            behind = [n for n in consumer.partitions if consumer.backlog.is_behind(n)]
            await self._pipeline.report_progress(
                consumer.partitions, behind, consumer.partition_count
            )
