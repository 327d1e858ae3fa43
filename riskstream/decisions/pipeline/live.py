"""The decision path: a batch of messages in, decisions and audit records out.

Start at `LivePipeline.process`. The Kafka agents and the HTTP API both call it.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from riskstream.core.columns import Columns, Integers, Mask
from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.breaker import Deadline
from riskstream.core.times import SECOND, now_us
from riskstream.decisions.ledger.entries import LedgerEntry
from riskstream.decisions.ledger.store import ClaimResult
from riskstream.decisions.list_additions import drop_needless_additions, extend_lists
from riskstream.decisions.pipeline.decider import Stopwatch, claims_under, mapping_hash
from riskstream.decisions.pipeline.envelopes import envelope_of, input_partitions, parse_envelopes
from riskstream.decisions.pipeline.in_turn import InTurn
from riskstream.decisions.pipeline.output import BatchOutput, build_output
from riskstream.decisions.pipeline.parser import Message, ParsedBatch, parse, sent_times_us
from riskstream.decisions.pipeline.redecider import Decide, Redecider
from riskstream.decisions.pipeline.redis_state import RedisAccess, RedisState
from riskstream.decisions.pipeline.sequencer import BatchSequencer
from riskstream.decisions.pipeline.source_lag import CountedOffsets, SourceLag, withheld_windows
from riskstream.decisions.pipeline.split import AnyDecider
from riskstream.decisions.pipeline.unrecorded import DecidedEvents
from riskstream.feature_store.enricher import Enricher


@dataclass(frozen=True)
class FlowRuntime:
    """A flow's settings and deciders: all that a reload may replace.

    A batch keeps the one that it began with.
    """

    project: Project
    flow: Flow
    enricher: Enricher
    decider: AnyDecider
    without_redis: AnyDecider | None = None
    """The fallback tier for when Redis is down. None if the flow waits for Redis instead."""

    @cached_property
    def mapping(self) -> bytes:
        """The hash of the flow's mapping, which begins each of its claims."""
        return mapping_hash(self.project, self.flow)

    @property
    def state_layout(self) -> object:
        """All that a `RedisState`, and the events that it holds back, depend on."""
        flow = self.flow
        definitions = {name: variable.definition for name, variable in flow.variables.items()}
        spans_us = flow.lateness_us, flow.labelling.maturity_us, self.project.ledger_retention_us
        feeds = [(feed.reader, feed.series.id, feed.kept_us) for feed in flow.feeds]
        return definitions, flow.converts_amount, spans_us, feeds, flow.reads


@dataclass
class _LiveBatch:
    """One batch on its way through `LivePipeline.process`. Rows are those of `parsed.events`."""

    runtime: FlowRuntime
    parsed: ParsedBatch
    claims: list[bytes]
    redis: RedisAccess
    watch: Stopwatch
    began_us: int


@dataclass
class _Features:
    """The valid, undecided events of a batch, with all their windows but the deferred ones."""

    rows: list[int]
    events: Events
    is_complete: Mask
    """Whether each event's windows hold all the history that they reach back to."""
    lagging: list[str]
    """The streams, and the other flows, whose latest events the windows lack."""


class LivePipeline:
    """Decides one flow's live events, a batch at a time."""

    def __init__(self, keyspace: Keyspace, runtime: FlowRuntime) -> None:
        self._keyspace = keyspace
        self.state = RedisState(keyspace, runtime.project, runtime.flow)
        self.in_use = asyncio.Lock()
        """Held by the caller while it has batches under way, since those must share one state."""
        self._latest_us = np.inf
        self._lag = SourceLag(keyspace)
        self._use(runtime)

    async def switch(self, runtime: FlowRuntime) -> None:
        """Has later batches decided with other models, rules, fields or features.

        Other fields or features need a new state, which begins only when the present one has
        written all its decisions to Redis. While Redis is down, that raises and changes nothing.
        """
        if runtime.state_layout == self._runtime.state_layout:
            self._use(runtime)
            return
        await self._lag.refresh(runtime.project, runtime.flow)
        old, new = self.state, RedisState(self._keyspace, runtime.project, runtime.flow)
        if not old.breaker.cause:
            await new.coverage.report([], [], 0)  # It learns how complete the windows are.
            await old.unrecorded.flush()
        async with self.in_use:
            if old.breaker.cause or old.unrecorded:
                problem = "its new fields and features are taken up once Redis answers"
                raise RiskstreamError(f"{runtime.flow.name}: {problem}")
            self.state = new
            self._use(runtime)
        # The new windows have missed the last events, even if another worker has begun them.
        with suppress(ServiceError):
            await old.coverage.report([], [], 0)

    def _use(self, runtime: FlowRuntime) -> None:
        self._runtime = runtime
        for decider in filter(None, (runtime.decider, runtime.without_redis)):
            self.state.ledger.contexts.update(decider.contexts)

    async def process(
        self, messages: Sequence[Message], sequencer: BatchSequencer | None = None
    ) -> BatchOutput:
        """Decides a batch, and returns the records to publish.

        It is idempotent: it can fail at any step and be run again, by any worker, with the same
        result. While Redis is down, `RedisState` answers steps 2, 3 and 5 without it.
        """
        sequencer = sequencer or BatchSequencer()
        # 1. Parse. A malformed message becomes a dead letter, and the batch goes on.
        batch = self._parse(messages)
        # 2. Claim each id. A repeat gets its first decision; a conflicting reuse is refused.
        claimed = await self._claim(batch, sequencer)
        # 3. Count the new events into their windows, and read their features.
        features = await self._features(batch, claimed.undecided, sequencer)
        # What a rule adds to a list must be there before the next batch is decided.
        async with sequencer.in_order(["lists"] if batch.runtime.flow.added_lists else []):
            # 4. Score them, and choose their outcomes by the policy.
            entries = await self._score_and_decide(batch, claimed.undecided, features, sequencer)
            # 5. Commit. If another worker was first, its decision is the one to publish.
            claimed.decided |= await self._commit(batch, entries, sequencer)
        return self._output(batch, claimed, entries)

    def _parse(self, messages: Sequence[Message]) -> _LiveBatch:
        runtime = self._runtime
        project, flow = runtime.project, runtime.flow
        began_us = now_us()
        waited_us = began_us - float(np.fmin.reduce(sent_times_us(messages)))
        deadline = Deadline(flow.deadline_us, len(messages), waited_us)
        watch = Stopwatch(deadline)
        read = parse_envelopes if flow.evidence else parse
        parsed = read(project, flow, runtime.enricher, messages)
        watch.timings.parse_ms = watch.lap()
        claims = claims_under(runtime.mapping, flow, parsed.events)
        redis = RedisAccess(deadline, may_fall_back=runtime.without_redis is not None)
        return _LiveBatch(runtime, parsed, claims, redis, watch, began_us)

    async def _claim(self, batch: _LiveBatch, sequencer: BatchSequencer) -> ClaimResult:
        digests = batch.parsed.events.digests
        async with sequencer.in_order(["claim"]):
            await sequencer.wait_for_same_ids(digests)
            claimed = await self.state.claim(batch.redis, digests, batch.claims)
        batch.watch.timings.claim_ms = batch.watch.lap()
        return claimed

    async def _features(
        self, batch: _LiveBatch, undecided: list[int], sequencer: BatchSequencer
    ) -> _Features | None:
        flow, parsed = batch.runtime.flow, batch.parsed
        features = None
        if rows := [row for row in undecided if row not in parsed.invalid]:
            events = parsed.events.take(rows)
            partitions = input_partitions(flow, [parsed.messages[row] for row in rows])
            lagging = await self._wait_for_sources(batch) if flow.reads else []
            windows, is_complete = await self.state.count(
                batch.redis, events, partitions, sequencer
            )
            features = _Features(rows, events.with_columns(windows), is_complete, lagging)
            if flow.windows:
                self._latest_us = events.columns["time"][-1]
        await sequencer.skip(self.state.windows.steps)
        return features

    async def _wait_for_sources(self, batch: _LiveBatch) -> list[str]:
        runtime, call = batch.runtime, partial(self.state.call, batch.redis)
        return await self._lag.wait(runtime.project, runtime.flow, batch.redis.deadline, call)

    async def _score_and_decide(
        self,
        batch: _LiveBatch,
        undecided: list[int],
        features: _Features | None,
        sequencer: BatchSequencer,
    ) -> dict[int, LedgerEntry]:
        """The decision on each undecided row."""
        runtime, parsed = batch.runtime, batch.parsed
        invalid = (row for row in undecided if row in parsed.invalid)
        entries = {row: runtime.decider.decide_invalid(batch.claims[row]) for row in invalid}
        async with sequencer.in_order(["outcomes"] if runtime.flow.has_deferred_series else []):
            if features:
                entries.update(zip(features.rows, await self._decide(batch, features), strict=True))
        if runtime.flow.added_lists:
            drop_needless_additions(runtime.project, entries.values())
        due_us = (parsed.sent_us + runtime.flow.deadline_us).tolist()
        for row, entry in entries.items():
            entry.late = due_us[row] < entry.decided_us
        if runtime.flow.evidence:
            for row, entry in entries.items():
                entry.evidence = envelope_of(parsed.messages[row]).runs
        return entries

    async def _decide(self, batch: _LiveBatch, features: _Features) -> list[LedgerEntry]:
        project, flow = batch.runtime.project, batch.runtime.flow
        decide: Decide = partial(self._decide_rows, batch, features)
        if flow.has_deferred_series or flow.added_lookups:
            decide = Redecider(project, flow, features.events, decide).decide
        if flow.has_deferred_series:
            return await InTurn(self.state, batch.redis, features.events, decide).run()
        return await decide(np.arange(len(features.rows)), {})

    async def _decide_rows(
        self,
        batch: _LiveBatch,
        features: _Features,
        rows: Integers,
        deferred: Columns,
    ) -> list[LedgerEntry]:
        """Decides some of the events. `deferred` has what depends on earlier events' decisions."""
        runtime, outage = batch.runtime, batch.redis.outage
        events, windows = features.events.take(rows), dict(deferred)
        missing = withheld_windows(runtime.project, runtime.flow, features.lagging)
        if outage:
            missing = [window for own in runtime.flow.windows.values() for window in own]
        windows |= {window.name: np.full(len(rows), np.nan) for window in missing}
        events = runtime.enricher.after_windows(events, windows)
        batch.watch.timings.features_ms = round(
            batch.watch.timings.features_ms + batch.watch.lap(), 3
        )
        decider = runtime.without_redis if outage and runtime.without_redis else runtime.decider
        claims = [batch.claims[features.rows[row]] for row in rows.tolist()]
        decided = await decider.decide(events, claims, batch.watch, outage)
        is_complete = features.is_complete[rows] & (not features.lagging and not missing)
        for place in (~is_complete).nonzero()[0].tolist():
            decided[place].history_complete = False
            decided[place].lagging = features.lagging or None
        return decided

    async def _commit(
        self, batch: _LiveBatch, entries: dict[int, LedgerEntry], sequencer: BatchSequencer
    ) -> dict[bytes, LedgerEntry]:
        """Returns the decisions of other workers that got there first, by the id's digest."""
        events = batch.parsed.events
        own = list(entries.values())
        digests = [events.digests[row] for row in entries]
        earlier = await self.state.commit(batch.redis, digests, own)
        if earlier is None and own:
            is_valid = np.array([row not in batch.parsed.invalid for row in entries])
            self.state.unrecorded.keep(DecidedEvents(events.take(list(entries)), own, is_valid))
        if batch.runtime.flow.added_lists:
            standing = (row for row in entries if events.digests[row] not in (earlier or ()))
            decided = [(events.ids[row], entries[row]) for row in standing]
            extend_lists(batch.runtime.project, batch.runtime.flow, decided)
        batch.watch.timings.commit_ms = batch.watch.lap()
        sequencer.end()
        return earlier or {}

    def _output(
        self, batch: _LiveBatch, claimed: ClaimResult, entries: dict[int, LedgerEntry]
    ) -> BatchOutput:
        project, flow = batch.runtime.project, batch.runtime.flow
        own = {batch.parsed.events.digests[row]: entry for row, entry in entries.items()}
        contexts, timings = self.state.ledger.contexts, batch.watch.timings
        output = build_output(project, flow, batch.parsed, claimed, own, contexts, timings)
        output.batch_metrics.began_us = batch.began_us
        return output

    def filling(self) -> list[str]:
        """The windows that lack some of their history, as of the latest event."""
        return self.state.coverage.filling(min(self._latest_us, now_us()))

    async def report_progress(
        self, assigned: Sequence[int], behind: Sequence[int], total: int
    ) -> None:
        """Tells all workers how far these partitions have come, so that old events are trimmed."""
        await self._lag.refresh(self._runtime.project, self._runtime.flow)
        if not self.state.breaker.cause:
            await self.state.coverage.report(assigned, behind, total)
            await self.state.coverage.learn_cutoffs()

    async def report_counted(self, offsets: Mapping[int, int]) -> None:
        """Tells the flows that read this one's events how far its topic has been counted."""
        flow = self._runtime.flow
        if flow.feeds and not self.state.breaker.cause and not self.state.unrecorded:
            with suppress(ServiceError, TimeoutError):  # They then take it to lag.
                writing = CountedOffsets(self._keyspace, flow.name).write(offsets)
                await asyncio.wait_for(writing, flow.deadline_us / SECOND)
