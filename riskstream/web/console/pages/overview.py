"""The overview page: live rates, outcomes, latency and lag, over all workers and API replicas."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aiohttp import web

from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Flow
from riskstream.core.runtime.background_lag import LIMITS_S
from riskstream.core.times import SECOND
from riskstream.decisions.monitoring.metrics import MODELS
from riskstream.decisions.monitoring.summary import SILENT_S, FlowStats, latest_heartbeats
from riskstream.decisions.monitoring.tallies import (
    SLOT_S,
    Heartbeat,
    TallyReader,
    TallySlot,
    slot_at,
)
from riskstream.models.lifecycle.status import DriftStatus, why_unknown
from riskstream.web.console.charts import trends
from riskstream.web.console.render import link, page
from riskstream.web.http.context import MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.keys import READERS

_MENU = MenuEntry("Overview", "M3 12h4l3-8 4 16 3-8h4")
_TIMEOUT_S = 2
_CACHE_S = 1
_UP_TO_DATE_S = 15
"""Background work that is done in rounds is always a few seconds behind."""
_SETTLING_S = 1.5
"""This long after a slot's end, every process has written its last tallies for it."""
_SHORT, _LONG = 5, 15
"""The charts' spans, in minutes."""


@dataclass(frozen=True)
class _LiveStats:
    """The tallies and the drift status that Redis held at one moment."""

    time_s: float
    slots: Mapping[int, TallySlot]
    drift: DriftStatus | None
    has_redis: bool = True

    @property
    def end(self) -> int:
        """The first slot that is not complete."""
        return slot_at(self.time_s - _SETTLING_S)

    def last(self, flow: str, minutes: int) -> FlowStats:
        """The last minutes up to this moment. Its last slot is incomplete, so rates are too low."""
        end = slot_at(self.time_s) + 1
        return FlowStats.of(flow, self.slots, end - 60 * minutes // SLOT_S, end)

    def current(self, flow: str) -> FlowStats:
        """The last two complete slots, for the present rate and lag."""
        return FlowStats.of(flow, self.slots, self.end - 2, self.end)

    def columns(self, flow: str, minutes: int) -> list[FlowStats]:
        """A chart's columns. Their edges stay put, so a bar keeps its height as it moves left."""
        width = 60 * minutes // SLOT_S // trends.COLUMNS
        last = (self.end - 1) // width * width
        firsts = range(last - (trends.COLUMNS - 1) * width, last + 1, width)
        return [FlowStats.of(flow, self.slots, n, min(n + width, self.end)) for n in firsts]


def routes(server: ServerContext) -> list[Route]:
    tallies = TallyReader(server.keyspace)
    stats = _LiveStats(0, {}, None)
    lock = asyncio.Lock()

    async def show(ctx: RequestContext) -> web.Response:
        nonlocal stats
        flow = ctx.flow
        async with lock:  # All viewers share one read of Redis a second.
            if abs(time.time() - stats.time_s) > _CACHE_S:
                stats = await _read(server, tallies)
        models = {stage: model for name, model, stage in MODELS if name == flow.name}
        return await ctx.offload(_render, ctx, flow, stats, models)

    return [Route("GET", link(), show, READERS, _MENU)]


async def _read(server: ServerContext, tallies: TallyReader) -> _LiveStats:
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            slots = await tallies.read()
            drift = await server.drift_status()
    except (ServiceError, TimeoutError):
        return _LiveStats(time.time(), {}, None, has_redis=False)
    return _LiveStats(time.time(), slots, drift)


def _without_windows(flow: Flow, stats: _LiveStats) -> int:
    """How many of the last few seconds' decisions were made without Redis."""
    latest = FlowStats.of(flow.name, stats.slots, stats.end - 2, slot_at(stats.time_s) + 1)
    fallbacks = latest.counts("fallback").items()
    without_redis = sum(count for cause, count in fallbacks if cause.startswith("redis"))
    return max(without_redis, latest.counts("tier")["stateless"])


def _background_lags_s(running: Sequence[Heartbeat]) -> dict[str, float | None]:
    """The longest lag of each kind of background work, or None if no process reports doing it."""
    reports = [own.background_lags_s for own in running]
    return {
        work: max((lags_s[work] for lags_s in reports if work in lags_s), default=None)
        for work in LIMITS_S
    }


def _render(
    ctx: RequestContext, flow: Flow, stats: _LiveStats, models: Mapping[str, str]
) -> web.Response:
    spans = (_SHORT, _LONG)
    chosen = {str(span): span for span in spans}.get(ctx.request.query.get("minutes", ""))
    in_short, in_long = (stats.last(flow.name, span).counts("outcome").total() for span in spans)
    minutes = chosen or (_SHORT if 0 < in_short == in_long else _LONG)
    columns = stats.columns(flow.name, minutes)
    deadline_s = flow.deadline_us / SECOND
    drift = stats.drift
    processes = latest_heartbeats(stats.slots.values(), stats.time_s)
    running = [own for own in processes if stats.time_s - own.seen_s < SILENT_S]
    return page(
        ctx,
        "overview.html",
        flow=flow,
        spans=spans,
        minutes=minutes,
        chosen=chosen,
        stats=stats,
        period=stats.last(flow.name, minutes),
        rates={name: sum(stats.current(name).rates().values()) for name in ctx.project.flows},
        lag=stats.current(flow.name).lag(),
        latencies=stats.last(flow.name, 1).latencies_s(0.5, 0.99),
        deadline_s=deadline_s,
        models=models,
        drift=drift.flows.get(flow.name) if drift else None,
        drift_unknown=why_unknown(drift, flow.name, stats.time_s),
        processes=processes,
        running=running,
        without_windows=_without_windows(flow, stats),
        background=_background_lags_s(running),
        background_limits_s=LIMITS_S,
        up_to_date_s=_UP_TO_DATE_S,
        rate_chart=trends.rate_chart(columns),
        latency_chart=trends.latency_chart(columns, deadline_s),
        lag_chart=trends.lag_chart(columns),
    )
