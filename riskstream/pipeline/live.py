"""The path of a batch of live messages, up to the records that answer them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from riskstream.feature_store.coverage import Coverage
from riskstream.feature_store.enrich import Enricher
from riskstream.feature_store.online import OnlineWindows
from riskstream.keyspace import Keyspace
from riskstream.ledger.entries import Ruling
from riskstream.ledger.store import Claims, Ledger
from riskstream.pipeline.decider import Decider, Stopwatch, claims_of
from riskstream.pipeline.parsing import Message, Parsed, Rejection, parse, sent_us
from riskstream.pipeline.rendering import render, rule_results
from riskstream.pipeline.split import Split
from riskstream.project.model import Flow, Project
from riskstream.readers.history import CONFLICT
from riskstream.readers.messages import redact, visible_paths
from riskstream.records import Audit, DeadLetter, Fault, Source, Timings, record_key
from riskstream.times import format_times

Output = tuple[str, bytes | None, bytes]
"""A topic, a key and a value."""
_encode = msgspec.json.Encoder().encode


@dataclass
class Answers:
    outputs: list[Output] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class LivePipeline:
    def __init__(
        self,
        project: Project,
        flow: Flow,
        keyspace: Keyspace,
        enricher: Enricher,
        decider: Decider | Split,
    ) -> None:
        self._ledger = Ledger(keyspace, flow.name, project.ledger_retention_us)
        self.use(project, flow, enricher, decider)
        self.windows = OnlineWindows(keyspace, flow)
        self.coverage = Coverage(keyspace, flow, self.windows.cutoffs_us)

    def use(
        self, project: Project, flow: Flow, enricher: Enricher, decider: Decider | Split
    ) -> None:
        """Takes up other models or another policy. The fields and features must be the same."""
        self._project, self._flow, self._enricher, self._decider = project, flow, enricher, decider
        self._ledger.contexts.update(decider.contexts)

    async def report_progress(
        self, assigned: Collection[int], behind: Collection[int], total: int
    ) -> None:
        await self.coverage.report(assigned, behind, total)

    async def process(self, messages: Sequence[Message]) -> Answers:
        """It can fail at any step and be run again, by any worker, with the same result."""
        watch = Stopwatch()
        # 1. Parse. A malformed message becomes a dead letter, and the batch goes on.
        parsed = parse(self._project, self._flow, self._enricher, messages)
        watch.timings.parse_ms = watch.lap()
        # 2. Claim each id, so that a conflicting reuse never reaches a window.
        digests, stated = parsed.events.digests, claims_of(self._project, self._flow, parsed.events)
        claims = await self._ledger.claim(digests, stated)
        watch.timings.claim_ms = watch.lap()
        # 3. Count the events into the windows, score them and apply the policy.
        rulings = await self._decide(parsed, claims.undecided, stated, watch)
        # 4. Commit. If another worker was first, its ruling is the one to publish.
        own = {digests[row]: ruling for row, ruling in rulings.items()}
        claims.decided |= await self._ledger.commit(list(own), list(own.values()))
        watch.timings.commit_ms = watch.lap()
        return self._answer(parsed, claims, own, watch.timings)

    async def _decide(
        self, parsed: Parsed, rows: list[int], claims: list[bytes], watch: Stopwatch
    ) -> dict[int, Ruling]:
        rulings = {n: self._decider.decide_invalid(claims[n]) for n in rows if n in parsed.invalid}
        if valid := [row for row in rows if row not in parsed.invalid]:
            events = parsed.events.take(valid)
            windows = await self.windows.update(events)
            # Nothing is awaited between these, so a reload cannot mix two versions of a list.
            events, decider = self._enricher.after_windows(events, windows), self._decider
            watch.timings.features_ms = watch.lap()
            decided = await decider.decide(events, [claims[row] for row in valid], watch)
            rulings.update(zip(valid, decided, strict=True))
            if self._flow.windows:
                times_us = events.columns["time"]
                partitions = np.array([parsed.messages[row].partition for row in valid])
                self.coverage.observe(partitions, times_us)
                for place in np.flatnonzero(~self.coverage.is_complete(times_us)).tolist():
                    decided[place].history_complete = False
        for row, ruling in rulings.items():
            ruling.late = sent_us(parsed.messages[row]) + self._flow.deadline_us < ruling.decided_us
        return rulings

    def _answer(
        self, parsed: Parsed, claims: Claims, own: dict[bytes, Ruling], timings: Timings
    ) -> Answers:
        flow, topics, contexts = self._flow, self._project.topics, self._ledger.contexts
        rows = [row for row in range(len(parsed.events)) if row not in claims.conflicts]
        events = parsed.events.take(rows) if claims.conflicts else parsed.events
        messages = [parsed.messages[row] for row in rows]
        rulings = [claims.decided.get(digest) or own[digest] for digest in events.digests]
        fresh = own.keys() - claims.decided.keys()
        sent = format_times(np.array([sent_us(message) for message in messages]))
        answers = Answers()
        rendered = render(flow, events, rulings, contexts, recorded=True)
        for (decision, fields, features), digest, ruling, message, sent_at in zip(
            rendered, events.digests, rulings, messages, sent, strict=True
        ):
            context, key = contexts[ruling.context], record_key(flow.name, decision.event_id)
            audit = Audit(
                decision=decision,
                event=fields,
                features=features,
                rules=rule_results(ruling, context) if ruling.fired or ruling.failed else [],
                history_complete=ruling.history_complete,
                tier_cause=context.tier_cause,
                repeat=digest not in fresh,
                source=Source(message.topic, message.partition, message.offset, sent_at),
                timings=timings,
                propensity=ruling.propensity,
            )
            fresh.discard(digest)
            answers.outputs.append((topics["decisions"], key, _encode(decision)))
            answers.outputs.append((topics["audit"], key, _encode(audit)))
        conflicts = [
            Rejection(parsed.messages[row], parsed.events.ids[row], self._conflict)
            for row in sorted(claims.conflicts - parsed.invalid)
        ]
        rejections, visible = [*parsed.rejections, *conflicts], visible_paths(flow)
        answers.outputs += [dead_letter(self._project, flow.name, r, visible) for r in rejections]
        answers.counts.update(
            decided=len(rows), dead_letters=len(rejections), skipped=parsed.skipped
        )
        return answers

    @property
    def _conflict(self) -> Fault:
        return msgspec.structs.replace(CONFLICT, field=self._flow.message_id.origins[0].path)


def dead_letter(
    project: Project, flow: str | None, rejection: Rejection, visible: Collection[str]
) -> Output:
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
