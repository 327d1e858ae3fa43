"""The archivers: the agents that move audit records, labels and streams' events into the
archive.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import pyarrow as pa

from riskstream.agents.agent import BatchAgent
from riskstream.agents.archiving import archive_watch
from riskstream.agents.archiving.additions import AdditionKeeper
from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.recovery import gap_keeper
from riskstream.audit.archive.chain import ChainHead, ChainWriter, heads_of
from riskstream.audit.archive.draft import FileDraft
from riskstream.audit.archive.keys import sealing_key
from riskstream.audit.archive.rows import audit_table, label_row, stream_row
from riskstream.audit.archive.store import Archive, FileKind, as_table
from riskstream.audit.integrity.anchors import anchor_output, ensure_anchor_topic
from riskstream.audit.parsed import ParsedAudits
from riskstream.audit.reviews.sealed import VerdictSealer
from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.project.model import Project
from riskstream.core.readers.label_reports import MESSAGE_PATHS, read_label_messages
from riskstream.core.records import Fault
from riskstream.core.runtime.background_lag import BACKGROUND_LAG, Work
from riskstream.core.runtime.impairments import IMPAIRMENTS, ImpairmentKind
from riskstream.core.runtime.pacing import Throttle
from riskstream.decisions.monitoring.meter import METER
from riskstream.decisions.pipeline.output import dead_letter
from riskstream.decisions.pipeline.parser import Message, Rejection, decode_all, sent_us
from riskstream.streams.consumer.backlog import RecordBatch
from riskstream.streams.groups import archive_group
from riskstream.streams.producer.publisher import Publisher

T = TypeVar("T")
UNWRITABLE: ImpairmentKind = "archive_unwritable"
_SILENT_S = 15
"""An object store's client can retry for minutes before it gives an error."""
_FILE_ROWS, _FILE_BYTES = 20_000, 32 * 2**20
_ADOPTED_CHAINS = ("backfill", "orders", "gaps", "verdicts")
_Rows = list[tuple[Any, ...]]
_Rejections = list[tuple[str | None, Rejection]]


def poll_interval_s(project: Project) -> float:
    """How long records gather before the archiving process looks at them.

    A look costs about as much CPU as a hundred records, which at low rates is taken from deciding.
    """
    return min(max(project.archive_every_us / 1e6, 0.2), 0.5)


class _Archiver(BatchAgent):
    """An agent that buffers rows, seals and anchors them as a file, and only then commits offsets.

    Whatever a crash leaves unanchored therefore comes again, and is anchored in another file. While
    the archive cannot be written, one file's rows wait here and the rest in Kafka.
    """

    kind: FileKind
    work: Work
    topic_key: str
    chain: str | None = None
    """The hash chain that its files join, if it is not their kind's own."""
    title = "archiver"
    batch_size = 1000
    max_unfinished = _FILE_ROWS + 1000

    def __init__(self, kafka: str, project: Project, publisher: Publisher) -> None:
        key = self.topic_key
        super().__init__(kafka, archive_group(project, key), project.topics[key])
        self.consumer.fetch_at_leisure(poll_interval_s(project))
        self.tick_s = min(max(project.archive_every_us / 4e6, 0.1), 0.5)
        self._project = project
        self._publisher = publisher
        self._archive = Archive(project.archive)
        self._key = sealing_key(project)
        self._writer = ChainWriter(self._archive, self._key)
        self._draft = FileDraft(self.kind, self._key)
        self._bytes = 0
        self._written: asyncio.Future[None] = asyncio.Future()
        self._unanchored: tuple[list[ChainHead], asyncio.Future[None]] | None = None
        self._has_topic = False
        self._due_at = 0.0
        self._writing = asyncio.Lock()
        self._failing: set[str] = set()
        """The kinds of call to the archive that failed when they were last tried."""

    def read(self, messages: Sequence[Message]) -> tuple[pa.Table | None, _Rejections]:
        """Turns messages into rows, and into rejections for the dead-letter topic."""
        raise NotImplementedError

    async def before_file(self) -> None:
        """Stores whatever else the buffered rows call for, before their offsets can advance."""

    async def handle(self, messages: Sequence[Message]) -> asyncio.Future[None]:
        """Buffers a batch. The future ends once the batch is in an anchored file."""
        if self._draft.rows >= _FILE_ROWS or self._bytes >= _FILE_BYTES:
            await self._write()
        rows, rejections = self.read(messages)
        letters = [dead_letter(self._project, flow, r, MESSAGE_PATHS) for flow, r in rejections]
        receipt = await self._publisher.publish(letters)
        await receipt
        self.counts.update(dead_letters=len(letters))
        for flow, rejection in rejections:
            METER.count_dead_letters(flow, [rejection.fault])
        if not rows:
            return receipt
        async with self._writing:
            if not self._draft.rows:
                self._begin_file(messages[0])
            self._draft.add(rows)
            self._bytes += sum(len(message.value or b"") for message in messages)
            return self._written

    def _begin_file(self, first: Message) -> None:
        every_s = self._project.archive_every_us / 1e6
        self._due_at = time.monotonic() + every_s
        reached_s = time.time()
        # Outside a backlog, an old timestamp is only the producer's choice.
        if any(map(self.consumer.backlog.lag, self.consumer.partitions)):
            reached_s = min(reached_s, sent_us(first) / 1e6)
        # A file may wait that long for more rows, which is no lag.
        BACKGROUND_LAG.done_until(self.work, reached_s + every_s, self.title)

    def hurry(self) -> None:
        """Makes the next tick write the buffer, however little it holds."""
        self._due_at = 0

    async def tick(self) -> None:
        BACKGROUND_LAG.begin(self.work, self.title)
        is_waiting = self._draft.rows or self._unanchored or any(self.consumer.lags().values())
        if self.consumer.has_joined and not is_waiting:
            BACKGROUND_LAG.done_until(self.work, time.time(), self.title)
        if self._unanchored or time.monotonic() >= self._due_at:
            await self._write()

    async def _write(self) -> None:
        async with self._writing:
            await self._anchor_last_file()
            if self._draft.rows:
                await self.before_file()
                append = partial(self._writer.append_draft, self._draft, self.chain)
                heads = await self._in_archive("write", append)
                self.counts.update(archived=self._draft.rows)
                self._unanchored = heads, self._written
                self._draft = FileDraft(self.kind, self._key)
                self._bytes = 0
                self._written = asyncio.Future()
                await self._anchor_last_file()

    async def _in_archive(self, name: str, call: Callable[[], T]) -> T:
        """Runs a call to the archive. One that fails or hangs is an impairment until it works."""

        def report(problem: object) -> None:
            self._failing.add(name)
            text = (
                f"{problem}; nothing is archived, and records wait in Kafka only for as long as "
                "it keeps them; give the archive space or access, and it goes on by itself"
            )
            IMPAIRMENTS.report(UNWRITABLE, self.topic, text)

        silence = f"the archive at {self._archive.name} does not answer"
        timer = asyncio.get_running_loop().call_later(_SILENT_S, report, silence)
        try:
            result = await asyncio.to_thread(call)
        except Exception as error:
            report(error)
            raise
        finally:
            timer.cancel()
        self._failing.discard(name)
        if not self._failing:
            IMPAIRMENTS.clear(UNWRITABLE, self.topic)
        return result

    async def _anchor_last_file(self) -> None:
        if self._unanchored:
            heads, written = self._unanchored
            await self._anchor(heads, self._writer.id)
            self._unanchored = None
            if not written.done():
                written.set_result(None)

    async def _anchor(self, heads: Iterable[ChainHead], writer: str | None) -> None:
        if not self._has_topic:
            topic = self._project.topics["audit_anchors"]
            await asyncio.to_thread(ensure_anchor_topic, self._kafka, topic)
            self._has_topic = True
        outputs = [anchor_output(self._project, head, self._key, writer) for head in heads]
        try:
            await (await self._publisher.publish(outputs))
        except RiskstreamError as error:  # Worth waiting for: the file is already written.
            raise ServiceError("Kafka", self._kafka, f"anchoring failed: {error}") from None


class AuditArchiver(_Archiver):
    """Archives the audit topic, gaps and verdicts, and anchors the files that others have
    written.
    """

    kind: FileKind = "audit"
    work: Work = "archiving"
    topic_key = "audit"
    _adopted: frozenset[ChainHead] = frozenset()
    pass_on: Callable[[RecordBatch, ParsedAudits], None] | None = None
    """Gets each batch as soon as it is parsed, so that nothing else has to read the topic."""

    @cached_property
    def _adoptions(self) -> Throttle:
        return Throttle(max(self._project.archive_every_us / 1e6, 2))

    def periodic_tasks(self, project: Project) -> list[PeriodicTask]:
        keeper = gap_keeper.GapKeeper(project, self._kafka)
        sealing = partial(asyncio.to_thread, keeper.tick)
        watching = partial(asyncio.to_thread, archive_watch.ArchiveWatch(project).tick)
        verdicts = partial(asyncio.to_thread, VerdictSealer(project).tick)
        return [
            *super().periodic_tasks(project),
            PeriodicTask("sealing verdicts", verdicts, max(project.archive_every_us / 1e6, 1)),
            PeriodicTask("sealing gaps", sealing, gap_keeper.EVERY_S),
            PeriodicTask("watching the archive", watching, archive_watch.EVERY_S),
        ]

    async def tick(self) -> None:
        await super().tick()
        if not self._adoptions.allows():
            return
        # Whatever writes these chains can run without Kafka.
        heads = await self._in_archive("list", partial(heads_of, self._archive))
        found = frozenset(head for head in heads if head.chain in _ADOPTED_CHAINS)
        if found - self._adopted:
            await self._anchor(found - self._adopted, None)
        self._adopted = found

    def read(self, messages: Sequence[Message]) -> tuple[pa.Table | None, _Rejections]:
        parsed = ParsedAudits([message.value for message in messages])
        if self.pass_on:
            self.pass_on(self.consumer.current, parsed)
        self._additions.note(parsed.records)
        kept = [messages[place] for place in parsed.places]
        table = audit_table(parsed, [own.partition for own in kept], [own.offset for own in kept])
        fault = Fault("not_an_audit_record", None, "the message is not an audit record")
        return table, [(None, Rejection(messages[place], None, fault)) for place in parsed.rejected]

    @cached_property
    def _additions(self) -> AdditionKeeper:
        return AdditionKeeper(self._project)

    async def before_file(self) -> None:
        if self._additions:
            await self._in_archive("lists", self._additions.write)


class StreamArchiver(_Archiver):
    """Archives the streams' events. Like backfilled ones, they have no decision."""

    kind: FileKind = "backfill"
    work: Work = "archiving"
    topic_key = "stream_events"
    chain = "streams"
    title = "stream archiver"

    def read(self, messages: Sequence[Message]) -> tuple[pa.Table | None, _Rejections]:
        rows: _Rows = []
        rejections: _Rejections = []
        for message in messages:
            try:
                rows.append(stream_row(message.value or b""))
            except (ValueError, RecursionError):
                fault = Fault("not_a_stream_event", None, "no worker has written this message")
                rejections.append((None, Rejection(message, None, fault)))
        return as_table(self.kind, rows) if rows else None, rejections


class LabelArchiver(_Archiver):
    """Archives the labels topic."""

    kind: FileKind = "labels"
    work: Work = "labels"
    topic_key = "labels"

    def read(self, messages: Sequence[Message]) -> tuple[pa.Table | None, _Rejections]:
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
        return as_table(self.kind, rows) if rows else None, rejections
