"""The agent that decides one flow."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial

from riskstream.agents.agent import BatchAgent
from riskstream.core.project.model import Flow, Project
from riskstream.core.runtime.pacing import Throttle
from riskstream.decisions.monitoring.meter import METER
from riskstream.decisions.pipeline.live import LivePipeline
from riskstream.decisions.pipeline.output import BatchOutput, Output
from riskstream.decisions.pipeline.parser import Message
from riskstream.decisions.pipeline.sequencer import MAX_BATCH, overlapped
from riskstream.streams.groups import deciding_group
from riskstream.streams.producer.audit_buffer import AuditBuffer
from riskstream.streams.producer.publisher import Publisher
from riskstream.streams.producer.transactions import TransactionalPublisher

_REPORT_EVERY_S = 2


async def all_of(receipts: Sequence[asyncio.Future[None]]) -> None:
    """Waits for all the receipts."""
    await asyncio.gather(*receipts)


class FlowAgent(BatchAgent):
    """Reads one flow's topic, has the pipeline decide each batch, and publishes the records.

    With `delivery: exactly_once`, records and offsets go into one Kafka transaction.
    """

    batch_size = 8 * MAX_BATCH
    """What the consumer hands over at once. The pipeline overlaps the batches within it."""
    is_prompt = True
    flow: str

    def __init__(
        self, kafka: str, project: Project, flow: Flow, pipeline: LivePipeline, publisher: Publisher
    ) -> None:
        group = deciding_group(project, flow)
        super().__init__(kafka, group, flow.deciding_topic)
        self.flow, self._pipeline, self._publisher = flow.name, pipeline, publisher
        METER.begin(flow.name, "kafka")
        self._reports = Throttle(_REPORT_EVERY_S)
        self._counted: dict[int, int] = {}
        self._dead_letters = project.topics["dead_letters"]
        if flow.kind == "credit":  # Reasons are slow, and a rebalance waits for these.
            self.consumer.batch_size = min(self.batch_size, 2 * MAX_BATCH)
        self._audit_topic = project.topics["audit"]
        self._audits = AuditBuffer(partial(publisher.publish, dead_letters=self._dead_letters))
        self._transactions: TransactionalPublisher | None = None
        if flow.delivery == "at_least_once":
            self.consumer.max_unfinished = 256  # The producer's queue bounds their size.
        else:
            self._transactions = TransactionalPublisher(
                kafka, group, flow.topic, self._dead_letters
            )
            self.consumer.leave_offsets_to_transactions(self._transactions.start_offsets)

    async def handle(self, messages: Sequence[Message]) -> asyncio.Future[None]:
        outputs: list[Output] = []
        receipts = []
        counts = Counter[str]()
        pipeline = self._pipeline
        async with pipeline.in_use, aclosing(overlapped(messages, pipeline.process)) as batches:
            async for output in batches:
                if self._transactions:
                    outputs += output.outputs
                else:
                    receipts += await self._publish(output)
                counts += output.counts
                METER.count(self.flow, "kafka", output.batch_metrics, output.counts["skipped"])
                METER.count_dead_letters(self.flow, (r.fault for r in output.rejections))
        self.counts += counts
        self._counted = self.consumer.current.offsets
        await pipeline.report_counted(self._counted)
        if self._transactions:
            return self._transactions.publish(outputs, self.consumer.current)
        return asyncio.create_task(all_of(receipts))

    async def _publish(self, output: BatchOutput) -> list[asyncio.Future[None]]:
        """Publishes decisions at once, and audit records through a short buffer.

        An audit record may wait only if the ledger could give it again after a crash.
        """
        audits = [record for record in output.outputs if record[0] == self._audit_topic]
        others = [record for record in output.outputs if record[0] != self._audit_topic]
        receipt = await self._publisher.publish(
            others, self._dead_letters, output.outputs, is_urgent=True
        )
        return [receipt, self._audits.add(audits, at_once=not output.is_recorded)]

    def hurry(self) -> None:
        self._audits.flush()

    def note_gap(self, partition: int) -> None:
        self._pipeline.state.coverage.note_gap(partition)

    def close(self) -> None:
        if self._transactions:
            self._transactions.close()

    async def tick(self) -> None:
        if self._reports.allows():
            consumer = self.consumer
            behind = [n for n in consumer.partitions if consumer.backlog.is_behind(n)]
            await self._pipeline.report_progress(
                consumer.partitions, behind, consumer.partition_count
            )
            own = self._counted.keys() & consumer.partitions
            await self._pipeline.report_counted({n: self._counted[n] for n in own})
