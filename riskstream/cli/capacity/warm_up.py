"""Filling the scratch project's windows, since an empty window is cheaper to read."""

from riskstream.cli.capacity.traffic import SampleTraffic
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import map_fields
from riskstream.core.readers.history import Enrich
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.runtime.telemetry import progress
from riskstream.feature_store.coverage import WindowCoverage
from riskstream.feature_store.online import OnlineWindows

_MOST_EVENTS = 100_000
_BATCH = 500
"""Small, since Redis serves no live payment while it takes one in."""


async def warm_windows(
    project: Project, flow: Flow, traffic: SampleTraffic, enrich: Enrich, redis: str
) -> tuple[int, float]:
    """Adds the stream's first events. Returns their number, and the event time that they span."""
    if not flow.windows:
        return 0, 0
    wanted = traffic.events_within(flow.reach_us)
    count = max(min(wanted, _MOST_EVENTS), 1)
    fields = [flow.message_id, *flow.fields.values()]
    times_us = []
    async with open_keyspace(redis, project.name, tags=project.redis_tags) as keyspace:
        windows = OnlineWindows(keyspace, flow)
        with progress("Warming windows", count) as advance:
            for start in range(0, count, _BATCH):
                documents = traffic.documents(min(_BATCH, count - start))
                columns = map_fields(documents, fields, project).columns
                events, _ = enrich(Events(columns.pop("id").tolist(), columns))
                await windows.add(events)
                times_us += columns["time"][[0, -1]].tolist()
                advance(len(documents))
        coverage = WindowCoverage(keyspace, flow, windows.cutoffs_us)
        await coverage.extend_back(times_us[0], times_us[-1])
    return count, flow.reach_us if count >= wanted else times_us[-1] - times_us[0]
