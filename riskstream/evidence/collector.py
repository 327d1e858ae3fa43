"""Turns live application messages into envelopes that hold the application and its evidence."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from riskstream.core.expressions.list_tests import GROUP
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import as_rows, customers_of
from riskstream.decisions.pipeline.envelopes import Envelope
from riskstream.decisions.pipeline.parser import (
    Message,
    Rejection,
    decode_all,
    headers_of,
    parse_decoded,
)
from riskstream.decisions.pipeline.trace_context import TRACE_HEADERS
from riskstream.evidence.inputs import inputs_of, text_columns
from riskstream.evidence.loader import open_tools
from riskstream.evidence.scheduler import ToolScheduler
from riskstream.evidence.tool import ToolContext
from riskstream.feature_store.enricher import Enricher


class EvidenceRequest(NamedTuple):
    """The evidence that is still to be collected for one application."""

    customer: str
    """The envelope's key on the evidence topic."""
    run: Callable[[], Coroutine[Any, Any, bytes]]
    """Runs the tools, and returns the encoded envelope."""


class EvidenceBatch(NamedTuple):
    """A parsed batch: a request for each application, and the messages that get none."""

    requests: list[EvidenceRequest]
    rejections: list[Rejection]
    """The malformed messages that get no decision."""
    skipped: int


class EvidenceCollector:
    """Collects one flow's evidence, for the evidence agent and for the HTTP API."""

    def __init__(self, context: ToolContext, enricher: Enricher, scheduler: ToolScheduler) -> None:
        self._project, self._flow = context.project, context.flow
        self._enricher = enricher
        self._scheduler = scheduler

    @classmethod
    async def open(cls, context: ToolContext, enricher: Enricher) -> "EvidenceCollector":
        """Loads the flow's tools. They stay open until the context's resources are closed."""
        evidence = context.flow.evidence
        assert evidence
        tools = await open_tools(evidence.tools, context)
        scheduler = ToolScheduler(evidence, tools, deadline_us=context.flow.deadline_us)
        return cls(context, enricher, scheduler)

    @property
    def flow(self) -> Flow:
        """The version of the flow that it parses with."""
        return self._flow

    def use(self, enricher: Enricher) -> None:
        """Parses later batches with another version of the flow. Its evidence must be the same."""
        self._project, self._flow = enricher.project, enricher.flow
        self._enricher = enricher
        assert self._flow.evidence
        self._scheduler.use(self._flow.evidence, self._flow.deadline_us)

    def prepare(self, batch: Sequence[Message]) -> EvidenceBatch:
        """Parses a batch. No tool runs until a request does."""
        flow = self._flow
        assert flow.evidence
        readable, documents, unreadable = decode_all(batch)
        by_message = dict(zip(map(id, readable), documents, strict=True))
        parsed = parse_decoded(self._project, flow, self._enricher, readable, documents, unreadable)
        events = parsed.events
        sources = text_columns(flow.evidence.sources, [by_message[id(m)] for m in parsed.messages])
        columns = {**events.columns, **sources}
        rows = as_rows(events.as_sent, list(flow.fields), flow.variables, len(events))
        rejections = {id(rejection.message): rejection for rejection in parsed.rejections}
        customers = customers_of(flow, events)
        headers = headers_of(parsed.messages)
        groups = {n: columns[GROUP + n] for n, own in flow.fields.items() if own.keeps_group}
        requests = []
        for row, message in enumerate(parsed.messages):
            rejection = rejections.pop(id(message), None)
            envelope = Envelope(
                origin=(message.topic, message.partition, message.offset, message.timestamp),
                trace=_trace_context(headers[row]),
                event_id=events.ids[row],
                event=dict(zip(flow.fields, rows[row], strict=True)),
                groups={name: column[row] for name, column in groups.items()},
                fault=rejection.fault if rejection else None,
            )
            run = partial(self._collect, envelope, inputs_of(flow.evidence, columns, row))
            requests.append(EvidenceRequest(customers[row], run))
        return EvidenceBatch(requests, list(rejections.values()), parsed.skipped)

    async def _collect(self, envelope: Envelope, given: dict[str, Any]) -> bytes:
        if not envelope.fault:
            envelope.values, envelope.runs = await self._scheduler.gather(envelope.event_id, given)
        return msgspec.json.encode(envelope)


def _trace_context(headers: Iterable[tuple[str, bytes | None]]) -> dict[str, str]:
    values = {name.lower(): value or b"" for name, value in headers}
    return {n: values[n][:1024].decode(errors="replace") for n in TRACE_HEADERS if n in values}
