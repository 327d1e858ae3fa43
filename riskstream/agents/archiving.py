"""The agents that move audit records and labels into the archive."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from riskstream.agents.agent import BatchAgent
from riskstream.archive.rows import audit_row, label_row
from riskstream.archive.store import Archive, Kind
from riskstream.pipeline.live import dead_letter
from riskstream.pipeline.parsing import Message, Rejection, decode_all, sent_us
from riskstream.project.model import Project
from riskstream.readers.label_reports import MESSAGE_PATHS, read_label_messages
from riskstream.records import Fault
from riskstream.streams.publisher import Publisher

_FILE_ROWS = 20_000
_Rows = list[tuple[Any, ...]]
_Rejections = list[tuple[str | None, Rejection]]


class _ArchivingAgent(BatchAgent):
    """Gathers rows into a file. Their offsets are committed once it has been written."""

    kind: Kind
    max_unfinished = _FILE_ROWS + 1000

    def __init__(self, kafka: str, project: Project, publisher: Publisher) -> None:
        super().__init__(kafka, f"{project.name}.archive-{self.kind}", project.topics[self.kind])
        self._project, self._publisher = project, publisher
        self._archive = Archive(project.archive)
        self._rows: _Rows = []
        self._written: asyncio.Future[None] = asyncio.Future()
        self._due_at = 0.0
        self._writing = asyncio.Lock()

    def read(self, messages: Sequence[Message]) -> tuple[_Rows, _Rejections]:
        raise NotImplementedError

    async def handle(self, messages: Sequence[Message]) -> asyncio.Future[None]:
        if len(self._rows) >= _FILE_ROWS:
            await self._write()
        rows, rejections = self.read(messages)
        letters = [dead_letter(self._project, flow, r, MESSAGE_PATHS) for flow, r in rejections]
        receipt = await self._publisher.publish(letters)
        await receipt
        self.counts.update(archived=len(rows), dead_letters=len(letters))
        async with self._writing:
            if not self._rows:
                self._due_at = time.monotonic() + self._project.archive_every_us / 1e6
            self._rows += rows
            return self._written if rows else receipt

    def hurry(self) -> None:
        self._due_at = 0

    async def tick(self) -> None:
        if time.monotonic() >= self._due_at:
            await self._write()

    async def _write(self) -> None:
        async with self._writing:
            if self._rows:
                await asyncio.to_thread(self._archive.write, self.kind, self._rows)
                self._written.set_result(None)
                self._rows, self._written = [], asyncio.Future()


class AuditAgent(_ArchivingAgent):
    kind: Kind = "audit"

    def read(self, messages: Sequence[Message]) -> tuple[_Rows, _Rejections]:
        rows: _Rows = []
        rejections: _Rejections = []
        for message in messages:
            try:
                rows.append(audit_row(message.value or b"", message.partition, message.offset))
            except (ValueError, RecursionError):
                fault = Fault("not_an_audit_record", None, "the message is not an audit record")
                rejections.append((None, Rejection(message, None, fault)))
        return rows, rejections


class LabelAgent(_ArchivingAgent):
    kind: Kind = "labels"

    def read(self, messages: Sequence[Message]) -> tuple[_Rows, _Rejections]:
        readable, documents, undecodable = decode_all(messages)
        rows: _Rows = []
        rejections: _Rejections = [(None, rejection) for rejection in undecodable]
        labels = read_label_messages(documents, self._project)
        for message, (label, fault) in zip(readable, labels, strict=True):
            if fault:
                flow = label.flow if label.flow in self._project.flows else None
                rejections.append((flow, Rejection(message, label.event_id, fault)))
            else:
                label.received_us = max(0, sent_us(message))  # NaN becomes 0.
                rows.append(label_row(label))
        return rows, rejections
