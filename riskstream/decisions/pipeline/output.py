"""The records that a batch produces: decisions, audit records and dead letters."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np

from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.history import CONFLICTING_ID
from riskstream.core.readers.messages.payloads import redact, visible_paths
from riskstream.core.records import Audit, DeadLetter, Source, Timings, record_key
from riskstream.core.times import format_times
from riskstream.decisions.ledger.entries import DecisionContext, LedgerEntry
from riskstream.decisions.ledger.store import ClaimResult
from riskstream.decisions.pipeline.batch_metrics import BatchMetrics, SampledEvent
from riskstream.decisions.pipeline.parser import Message, ParsedBatch, Rejection, sent_us
from riskstream.decisions.pipeline.render import render, rule_results, table_rows
from riskstream.decisions.pipeline.trace_context import parents_of

Output = tuple[str, bytes | None, bytes]
"""A topic, a key and a value."""
_encode = msgspec.json.Encoder().encode


@dataclass
class BatchOutput:
    """A batch's records, ready to publish, and its counts for logs and metrics."""

    answered: list[Message]
    rejections: list[Rejection] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    """A decision for each that was answered, then their audit records, then the dead letters."""
    counts: Counter[str] = field(default_factory=Counter)
    is_recorded: bool = True
    """Whether the ledger has every decision."""
    batch_metrics: BatchMetrics = field(default_factory=BatchMetrics)


def build_output(
    project: Project,
    flow: Flow,
    parsed: ParsedBatch,
    claimed: ClaimResult,
    own: Mapping[bytes, LedgerEntry],
    contexts: Mapping[bytes, DecisionContext],
    timings: Timings,
) -> BatchOutput:
    """Encodes a batch's records. `own` are the decisions that this worker has just made.

    An id in `claimed.decided` is a repeat, and gets that earlier decision.
    """
    topics = project.topics
    rows = [row for row in range(len(parsed.events)) if row not in claimed.conflicts]
    events = parsed.events.take(rows) if claimed.conflicts else parsed.events
    messages = [parsed.messages[row] for row in rows]
    entries = [claimed.decided.get(digest) or own[digest] for digest in events.digests]
    fresh = own.keys() - claimed.decided.keys()
    times_us = parsed.sent_us[rows]
    output = BatchOutput(messages)
    audits = list[Output]()
    parents = parents_of(messages)
    repeats = list[int]()
    sampled = list[SampledEvent]()
    rendered = render(flow, events, entries, contexts, recorded=True)
    for (decision, fields, features), digest, entry, message, sent_at in zip(
        rendered, events.digests, entries, messages, format_times(times_us), strict=True
    ):
        context = contexts[entry.context]
        key = record_key(flow.name, decision.event_id)
        audit = Audit(
            decision=decision,
            event=fields,
            features=features,
            rules=rule_results(entry, context) if entry.fired or entry.failed else [],
            history_complete=entry.history_complete,
            tier_cause=context.tier_cause,
            repeat=digest not in fresh,
            source=Source(message.topic, message.partition, message.offset, sent_at),
            timings=timings,
            propensity=entry.propensity,
            members=context.members or msgspec.UNSET,
            evidence=entry.evidence or msgspec.UNSET,
            function_errors=entry.function_errors or msgspec.UNSET,
            lagging=entry.lagging or msgspec.UNSET,
            lists=entry.listed or msgspec.UNSET,
            added=entry.added or msgspec.UNSET,
            table_rows=table_rows(entry, context) if entry.table_rows else msgspec.UNSET,
            revision=context.revision,
        )
        fresh.discard(digest)
        if audit.repeat:
            repeats.append(len(audits))
        if parents and (parent := parents.get(len(audits))):
            audit.trace_id = parent.trace_id
            if parent.is_sampled:
                sampled.append(SampledEvent(parent, audit, times_us[len(audits)]))
        output.outputs.append((topics["decisions"], key, _encode(decision)))
        audits.append((topics["audit"], key, _encode(audit)))
    output.outputs += audits  # Last, as nobody waits for them.
    output.batch_metrics = BatchMetrics.of(entries, times_us, repeats, contexts)
    output.batch_metrics.timings = timings
    output.batch_metrics.sampled = sampled
    if parsed.rejections or claimed.conflicts:
        output.rejections = [*parsed.rejections, *_conflicts(flow, parsed, claimed)]
        visible = visible_paths(flow)
        output.outputs += [dead_letter(project, flow.name, r, visible) for r in output.rejections]
    output.is_recorded = all(entry.recorded for entry in entries)
    output.counts["decided"] = len(rows)
    output.counts["dead_letters"] = len(output.rejections)
    output.counts["skipped"] = parsed.skipped
    _count_degraded(output.counts, entries, contexts)
    return output


def _conflicts(flow: Flow, parsed: ParsedBatch, claimed: ClaimResult) -> list[Rejection]:
    """The rejections of the events whose id was used before with other values."""
    conflict = msgspec.structs.replace(CONFLICTING_ID, field=flow.message_id.origins[0].path)
    return [
        Rejection(parsed.messages[row], parsed.events.ids[row], conflict)
        for row in sorted(claimed.conflicts - parsed.invalid)
    ]


def _count_degraded(
    counts: Counter[str], entries: list[LedgerEntry], contexts: Mapping[bytes, DecisionContext]
) -> None:
    """Counts the decisions that were late or came from a fallback, in the words of the log."""
    counts["late"] = sum(entry.late for entry in entries)
    keys = [entry.context for entry in entries]
    for key in dict.fromkeys(keys):
        count = keys.count(key)
        context = contexts[key]
        if (context.tier_cause or "").endswith(("_timeout", "_error")):
            counts[f"at tier {context.tier} for {context.tier_cause}"] += count
        for member, state in (context.members or {}).items():
            counts[f"without the member {member}"] += count * (state == "missed")


def dead_letter(
    project: Project, flow: str | None, rejection: Rejection, visible: Collection[str]
) -> Output:
    """The dead letter for a rejected message. Only the `visible` paths keep their values."""
    message, event_id = rejection.message, rejection.event_id
    (sent_at,) = format_times(np.array([sent_us(message)]))
    record = DeadLetter(
        flow=flow,
        event_id=event_id,
        error=rejection.fault,
        source=Source(message.topic, message.partition, message.offset, sent_at),
        payload=redact(message.value, visible),
    )
    key = record_key(flow, event_id) if flow and event_id else None
    return project.topics["dead_letters"], key, _encode(record)
