"""How `capacity` prints each trial and its report."""

import math
from collections.abc import Iterator

from rich.filesize import decimal

from riskstream.cli.capacity.measurement import CapacityReport
from riskstream.cli.capacity.search import RateTrial
from riskstream.cli.capacity.sizing import SAFE_SHARE, SizeEstimate
from riskstream.core.redis.layout import FIRST_TAGS, MOST_TAGS

_VERDICTS = {
    "passed": "passed",
    "slow": "too slow",
    "fallback": "fell back",
    "generator": "the load generator fell behind",
}
_LIMITS = {
    None: "No higher rate was tried, so the real limit is above it. See --max-rate.",
    "slow": "Above it, p99 missed the target.",
    "fallback": "Above it, decisions came from a fallback tier or were not recorded.",
    "generator": "Above it, the load generator fell behind, so the real limit may be higher.",
}


def trial_line(trial: RateTrial) -> str:
    p50, p99 = ("-" if math.isinf(ms) else f"{ms:,.1f} ms" for ms in (trial.p50_ms, trial.p99_ms))
    degraded = f" ({trial.degraded:,} at a lower tier or unrecorded)" if trial.degraded else ""
    verdict = _VERDICTS[trial.verdict]
    return f"{trial.rate:>7,}/s   p50 {p50:>10}   p99 {p99:>10}   {verdict}{degraded}"


def report_lines(report: CapacityReport) -> Iterator[str]:
    model = f"model {report.model} (tier {report.tier})" if report.model else "no model"
    yield f"Flow     {report.flow}, {model}"
    yield f"Setup    {report.workers} worker(s) on this machine, {report.partitions} partition(s)"
    yield f"Events   from {report.events}"
    if report.warmed_days < report.reach_days:
        yield (
            f"Windows  began with {report.warmed_days:g} of their {report.reach_days:g} days; "
            "full ones may be slower"
        )
    elif report.reach_days:
        yield "Windows  warm"
    yield ""
    target = f"p99 within {report.target_p99_ms:g} ms"
    if not report.estimate:
        lowest = min(trial.rate for trial in report.trials)
        why = _VERDICTS[report.limit or "slow"]
        yield f"No rate kept {target}, down to {lowest:,} events a second: {why}."
        return
    yield f"Highest  {report.highest_rate:,} events a second with {target}"
    yield f"         {_LIMITS[report.limit]}"
    yield f"Safe     {report.safe_rate:,} events a second ({SAFE_SHARE:.0%})"
    yield ""
    yield from _estimate_lines(report.estimate)


def _estimate_lines(needs: SizeEstimate) -> Iterator[str]:
    yield f"Estimate for {needs.rate:,} events a second, day and night (not measured; see --rate)"
    yield f"  Workers       {needs.workers:,}"
    yield f"  Partitions    {needs.partitions:,}"
    yield (
        f"  Redis memory  {decimal(needs.ledger_bytes + needs.window_bytes)}: "
        f"{decimal(needs.ledger_bytes)} of ledger, {decimal(needs.window_bytes)} of windows"
    )
    yield f"  Redis CPU     {needs.redis_cores:,.2f} cores"
    yield f"  Redis shards  {needs.redis_shards:,}"
    if needs.redis_tags > FIRST_TAGS:
        yield f"  Redis tags    {needs.redis_tags:,}: set redis_tags to this, and see 'reshard'"
    if needs.exceeds_shard_limit:
        yield (
            f"A project spreads over at most {MOST_TAGS:,} shards: use larger ones, shorten the "
            "windows, or divide the traffic among projects."
        )
