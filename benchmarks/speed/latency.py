"""Latency at rising rates, open loop: from when an event was due until its decision is read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.speed import events, flink
from benchmarks.speed.agreement import check_guarantees
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.events import FLOW
from benchmarks.speed.peers.job import Job
from benchmarks.speed.plan import BenchmarkPlan
from benchmarks.speed.processes import RunningProcess
from benchmarks.speed.report import LINGERING_FLOOR
from benchmarks.speed.testbed import Testbed
from riskstream.cli.capacity import probe
from riskstream.cli.capacity.probe import poisson_times
from riskstream.core.columns import Numbers
from riskstream.core.runtime.telemetry import note

HEADLINE_RATE = 1000
_SATURATED_MS = 500
_FLINK = flink.variant("rocksdb", buffer_timeout_ms=0)
"""It passes each record on at once."""


def summary(latencies_ms: Numbers) -> dict[str, Any]:
    """The percentiles of some latencies.

    An unanswered event counts as the slowest. A percentile that falls on one is null.
    """
    found = np.quantile(latencies_ms, [0.5, 0.99, 0.999], method="higher")
    p50, p99, p999 = (round(float(ms), 2) if np.isfinite(ms) else None for ms in found)
    unanswered = int(np.isinf(latencies_ms).sum())
    return {
        "events": len(latencies_ms),
        "p50_ms": p50,
        "p99_ms": p99,
        "p99.9_ms": p999,
        "unanswered": unanswered,
        "saturated": bool(unanswered or found[0] > _SATURATED_MS),
    }


class Traffic:
    """Sends the Handbook's rows in order, each once."""

    def __init__(self, kafka: str, topic: str, decisions: str, first_row: int = 0) -> None:
        self._route = (kafka, topic, decisions)
        self._row = first_row

    def at(self, due_s: Numbers, timeout_s: float = 5) -> Numbers:
        messages = list(events.messages(events.rows(self._row, len(due_s))))
        self._row += len(due_s)
        return probe.measure(*self._route, messages, due_s, timeout_s).latency_ms


def measure(testbed: Testbed, variants: Mapping[str, str]) -> dict[str, Any]:
    """riskstream has full windows. The peers' are shorter, which only saves them work."""
    plan = testbed.plan
    tools = testbed.tools
    variants = {"flink": _FLINK, **variants}
    with testbed.deployment(warm=True) as deployment:
        with deployment.worker() as worker:
            traffic = Traffic(deployment.kafka, FLOW, "decisions", plan.history)
            steps = {"riskstream": _climb(plan, worker, traffic, plan.headline_s)}
        guarantees = _check_sustained(plan, deployment, steps["riskstream"])
        deployment.keep_records_for_floor()
        # riskstream lingers only under load, so the floor is measured both ways.
        for name, variant in {"floor": "", LINGERING_FLOOR: "", **variants}.items():
            kind, lingers = name.partition("_")[0], name == LINGERING_FLOOR
            with deployment.peer(kind, variant, f"{name}-events", tools, lingers) as (peer, job):
                if kind == "flink":
                    _warm_jvm(plan, deployment, peer, job)
                first_row = deployment.count(job.topic)
                traffic = Traffic(deployment.kafka, job.topic, job.decisions, first_row)
                headline_s = plan.headline_s if kind in {"floor", "flink"} else plan.step_s
                steps[name] = _climb(plan, peer, traffic, headline_s)
    problems = [] if guarantees["holds"] else [f"decisions: {guarantees}"]
    checks = {"guarantees": guarantees, "warnings": worker.warnings, "problems": problems}
    return {"steps": steps, "variants": variants} | checks


def _warm_jvm(plan: BenchmarkPlan, deployment: Deployment, peer: RunningProcess, job: Job) -> None:
    """Has the peer decide a backlog, so that its code is compiled before it is timed."""
    events.produce(deployment.kafka, job.topic, events.rows(0, plan.backlog))
    peer.wait_until("warming", lambda: deployment.count(job.decisions) >= plan.backlog, 0.5)


def _check_sustained(
    plan: BenchmarkPlan, deployment: Deployment, steps: list[dict[str, Any]]
) -> dict[str, Any]:
    """The worker is stopped with a saturated step's events still waiting."""
    waiting = sum(step["unanswered"] and step["events"] for step in steps)
    sent = events.rows(plan.history, deployment.count(FLOW) - waiting)
    return check_guarantees(deployment, sent["TRANSACTION_ID"].to_pylist())


def _climb(
    plan: BenchmarkPlan, contender: RunningProcess, traffic: Traffic, headline_s: float
) -> list[dict[str, Any]]:
    if np.isinf(traffic.at(np.zeros(100), timeout_s=60)).any():
        raise contender.failure("did not answer")
    contender.settle()
    traffic.at(poisson_times(500, plan.warm_up_s), timeout_s=30)
    steps = []
    for rate in plan.rates:
        note(f"Latency: {contender.name} at {rate:,} a second")
        seconds = headline_s if rate == HEADLINE_RATE else plan.step_s
        steps.append({"rate": rate} | summary(traffic.at(poisson_times(rate, seconds, rate))))
        if steps[-1]["saturated"]:
            break
    if not contender.is_alive:
        raise contender.failure("ended")
    return steps
