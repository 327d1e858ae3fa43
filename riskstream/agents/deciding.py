"""The agent that decides one flow."""

import asyncio
import time
from collections.abc import Sequence

from riskstream.agents.agent import BatchAgent
from riskstream.pipeline.live import LivePipeline
from riskstream.pipeline.parsing import Message
from riskstream.project.model import Flow, Project
from riskstream.streams.publisher import Publisher

_REPORT_EVERY_S = 2


def flow_group(project: Project, flow: Flow) -> str:
    return f"{project.name}-{flow.name}"


class FlowAgent(BatchAgent):
    def __init__(
        self, kafka: str, project: Project, flow: Flow, pipeline: LivePipeline, publisher: Publisher
    ) -> None:
        super().__init__(kafka, flow_group(project, flow), flow.topic)
        self._pipeline, self._publisher = pipeline, publisher
        self._reported_at = 0.0

    async def handle(self, messages: Sequence[Message]) -> asyncio.Future[None]:
        if not messages:
            return await self._publisher.publish([])
        answers = await self._pipeline.process(messages)
        receipt = await self._publisher.publish(answers.outputs)
        self.counts += answers.counts
        return receipt

    async def tick(self) -> None:
        if time.monotonic() - self._reported_at > _REPORT_EVERY_S:
            self._reported_at, consumer = time.monotonic(), self.consumer
            behind = [n for n in consumer.partitions if consumer.backlog.is_behind(n)]
            await self._pipeline.report_progress(
                consumer.partitions, behind, consumer.partition_count
            )
