"""Counts what a process does, a batch at a time, for Prometheus, the console and traces."""

import asyncio
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import product
from typing import Literal

import msgspec
import numpy as np

from riskstream import __version__
from riskstream.core.columns import Numbers
from riskstream.core.errors import ServiceError
from riskstream.core.records import OUTCOMES, Fault, Timings
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.background_lag import BACKGROUND_LAG
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.times import now_us
from riskstream.decisions.monitoring import metrics
from riskstream.decisions.monitoring.tallies import (
    LATENCY_BOUNDS_S,
    Heartbeat,
    ProcessRole,
    RunningProject,
    TallyWriter,
    slot_at,
)
from riskstream.decisions.monitoring.tracer import Tracer
from riskstream.decisions.pipeline.batch_metrics import BatchMetrics

Via = Literal["kafka", "http"]
STAGES = tuple(name.removesuffix("_ms") for name in Timings.__struct_fields__)
_TIERS = ("triton", "local", "stateless", "neighbours", "rules")
_FALLBACK_CAUSES = ("triton_timeout", "triton_error", "redis_timeout", "redis_error")
_COMMON_FAULTS = ("invalid_json", "conflicting_id")
_LAST_REPORT_S = 1


class Meter:
    """A process's counters, and the state that its heartbeat reports."""

    def __init__(self) -> None:
        self.tracer = Tracer()
        self.lags: dict[str, Mapping[int, int]] = {}
        """Consumer lag, by flow and partition."""
        self.partitions = 0
        self.obstacle: str | None = None
        """Why the process makes no progress, if it does not."""
        self.running: Callable[[], RunningProject | None] = lambda: None
        """Gives what the process runs at present."""
        self._decided = 0
        self._started_s = time.time()
        self._tallies = TallyWriter()
        self._waits_us = defaultdict[tuple[str, str, int], list[Numbers]](list)
        """Latencies, bucketed once a second, as that costs a small batch as much as a large one."""

    def begin(self, flow: str, via: Via) -> None:
        """Starts a flow's series at zero, since an alert cannot see the rise of one that starts at
        1.
        """
        for outcome, tier in product(OUTCOMES, _TIERS):
            metrics.DECISIONS[flow, outcome, tier, via] += 0
        for own in (metrics.REPEATS, metrics.DEADLINE_MISSES, metrics.UNRECORDED, metrics.SKIPPED):
            own[flow,] += 0
        metrics.FUNCTION_ERRORS[flow,] += 0
        for cause in _FALLBACK_CAUSES:
            metrics.FALLBACKS[flow, cause] += 0
        for code in _COMMON_FAULTS:
            metrics.DEAD_LETTERS[flow, code] += 0
        for stage in STAGES:
            metrics.STAGE_SECONDS.begin((flow, stage))
        metrics.DECISION_SECONDS.begin((flow, via))

    def count(self, flow: str, via: Via, batch: BatchMetrics, skipped: int) -> None:
        """Counts a decided batch, and the messages in it that the flow's filter skipped."""
        ended_us = now_us()
        slot = slot_at(ended_us / 1e6)
        tally = self._tallies.at(slot)
        for context, outcome, count in batch.kinds:
            self._decided += count
            metrics.DECISIONS[flow, outcome, context.tier, via] += count
            tally["outcome", outcome, flow] += count
            tally["tier", context.tier, flow] += count
            tally["via", via, flow] += count
            if context.tier_cause and context.tier_cause in _FALLBACK_CAUSES:
                metrics.FALLBACKS[flow, context.tier_cause] += count
                tally["fallback", context.tier_cause, flow] += count
            for member, state in (context.members or {}).items():
                metrics.MEMBER_MISSES[flow, member] += count * (state == "missed")
        metrics.FUNCTION_ERRORS[flow,] += batch.function_errors
        for family, name, count in (
            (metrics.DEADLINE_MISSES, "late", batch.late),
            (metrics.UNRECORDED, "unrecorded", batch.unrecorded),
            (metrics.REPEATS, "repeat", batch.repeats),
            (metrics.SKIPPED, "skipped", skipped),
        ):
            if count:
                family[flow,] += count
                tally["count", name, flow] += count
        for stage, took_ms in zip(STAGES, msgspec.structs.astuple(batch.timings), strict=True):
            if took_ms:  # A batch of repeats is not scored.
                metrics.STAGE_SECONDS.observe((flow, stage), took_ms / 1000)
        self._waits_us[flow, via, slot].append(ended_us - batch.sent_us)
        if batch.sampled:
            self.tracer.offer(batch.sampled, via, batch.began_us, ended_us)

    def count_dead_letters(self, flow: str | None, faults: Iterable[Fault]) -> None:
        for fault in faults:
            metrics.DEAD_LETTERS[flow or "", fault.code] += 1
            self._tallies.at(slot_at(time.time()))["dead_letter", fault.code, flow or ""] += 1

    def exposition(self) -> bytes:
        """The body of `/metrics`."""
        self._bucket_latencies()
        return metrics.exposition()

    async def report(
        self, keyspace: Keyspace, role: ProcessRole, has_stopped: bool = False
    ) -> None:
        """Writes the heartbeat, the consumer lag and the tallies since the last report to Redis."""
        self._bucket_latencies()
        heartbeat = Heartbeat(
            role=role,
            host=socket.gethostname(),
            pid=os.getpid(),
            version=__version__,
            started_s=self._started_s,
            seen_s=time.time(),
            decided=self._decided,
            background_lags_s=BACKGROUND_LAG.measure(),
            partitions=self.partitions,
            obstacle=self.obstacle,
            impairments=IMPAIRMENTS.current(),
            project=self.running(),
            reads_packs=True,
            has_stopped=has_stopped,
        )
        lags = {
            ("lag", str(partition), flow): lag
            for flow, own in self.lags.items()
            for partition, lag in own.items()
        }
        try:
            await self._tallies.write(keyspace, heartbeat, lags)
        except ServiceError as error:
            # Every process writes this once a second, so it notices even with no traffic.
            text = f"{error}; until it answers, flows wait or decide without their windows"
            IMPAIRMENTS.report("redis_down", "", text)
        else:
            IMPAIRMENTS.clear("redis_down", "")

    async def report_stopped(self, keyspace: Keyspace, role: ProcessRole) -> None:
        """The last report, which takes the process off the console. It never holds up an exit."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPORT_S):
                await self.report(keyspace, role, has_stopped=True)

    def _bucket_latencies(self) -> None:
        """Puts the latencies that have collected into the histogram and the tallies."""
        while self._waits_us:
            (flow, via, slot), parts = self._waits_us.popitem()
            waits_us = np.concatenate(parts)
            # The broker's clock may be ahead of this one, and a message may have no timestamp.
            waits_s = np.maximum(waits_us[~np.isnan(waits_us)], 0) / 1e6
            metrics.DECISION_SECONDS.observe_all((flow, via), waits_s)
            counts = np.bincount(np.searchsorted(LATENCY_BOUNDS_S[:-1], waits_s))
            for bucket in np.flatnonzero(counts).tolist():
                self._tallies.at(slot)["latency", str(bucket), flow] += int(counts[bucket])


METER = Meter()
"""One for the process, like its metrics."""
