"""Sizing a deployment for a rate, by extrapolating from what one event was measured to cost."""

import math

from msgspec import Struct

from riskstream.core.project.model import Flow
from riskstream.core.redis.layout import MOST_TAGS, tags_for
from riskstream.core.times import SECOND

SAFE_SHARE = 0.7
"""The share of a worker's highest rate, and of a Redis core, that the estimate plans to use."""
SHARD_BYTES = 25 * 10**9
"""A larger shard is slow to fork, to copy to a replica and to restart."""


class EventCosts(Struct):
    """What one event costs Redis in memory and CPU time, as measured."""

    ledger_bytes: float
    window_bytes: dict[str, float]
    """By series."""
    redis_cpu_us: float


class SizeEstimate(Struct):
    """The workers, Kafka partitions and Redis that a steady rate needs."""

    rate: int
    workers: int
    partitions: int
    ledger_bytes: int
    window_bytes: int
    redis_cores: float
    redis_shards: int
    redis_tags: int
    """The least `redis_tags` that loads those shards about evenly."""
    exceeds_shard_limit: bool


def safe_rate(highest_rate: int) -> int:
    return max(math.floor(round(highest_rate * SAFE_SHARE, 6)), 1)


def estimate(
    rate: int, safe_per_worker: float, costs: EventCosts, flow: Flow, ledger_retention_us: int
) -> SizeEstimate:
    workers = math.ceil(round(rate / safe_per_worker, 6))
    ledger_bytes = rate * ledger_retention_us / SECOND * costs.ledger_bytes
    window_bytes = 0.0
    for series, windows in flow.windows.items():
        kept_s = (max(window.reach_us for window in windows) + flow.lateness_us) / SECOND
        window_bytes += rate * kept_s * costs.window_bytes.get(series.id, 0)
    cores = rate * costs.redis_cpu_us / SECOND
    shards = math.ceil(max(cores / SAFE_SHARE, (ledger_bytes + window_bytes) / SHARD_BYTES, 1))
    return SizeEstimate(
        rate=rate,
        workers=workers,
        partitions=2 * workers,  # Room to double the workers without moving any card.
        ledger_bytes=round(ledger_bytes),
        window_bytes=round(window_bytes),
        redis_cores=round(cores, 2),
        redis_shards=shards,
        redis_tags=tags_for(shards),
        exceeds_shard_limit=shards > MOST_TAGS,
    )
