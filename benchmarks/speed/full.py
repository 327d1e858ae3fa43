"""riskstream beside Flink on full windows: events a second, and the CPU of all processes."""

from typing import Any

from benchmarks.speed import events, flink
from benchmarks.speed.agreement import check_peers
from benchmarks.speed.backlog import work_off
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.drain import Drain
from benchmarks.speed.testbed import Testbed
from riskstream.core.runtime.telemetry import note
from riskstream.streams.admin import ensure_topics

BACKENDS = {"flink_rocksdb": "rocksdb", "flink_heap": "hashmap"}


def measure(testbed: Testbed) -> dict[str, Any]:
    plan = testbed.plan
    table = events.rows(plan.history, plan.full_backlog)
    with testbed.deployment(warm=True) as deployment:
        note("Full windows: riskstream")
        ours, checks = work_off(deployment, table)
        contenders = {"riskstream": ours}
        for name, backend in BACKENDS.items():
            contenders[name] = _at_best(testbed, deployment, backend)
        note("Comparing Flink's outputs with riskstream's")
        # Above a parallelism of 1, a merchant's payments overtake each other.
        variants = {"flink": flink.variant("rocksdb")}
        agreement = check_peers(deployment, testbed.tools, plan.compared_cards, variants)
    guarantees = checks["guarantees"]
    problems = [f"{kind} disagrees: {a}" for kind, a in agreement.items() if not a["agrees"]]
    return {
        "contenders": contenders,
        **checks,
        "agreement": agreement,
        "problems": problems + ([] if guarantees["holds"] else [f"decisions: {guarantees}"]),
    }


def _at_best(testbed: Testbed, deployment: Deployment, backend: str) -> dict[str, Any]:
    variants = [flink.variant(backend, parallelism) for parallelism in testbed.plan.parallelisms]
    runs = {variant: _run(testbed, deployment, variant) for variant in variants}
    sweep = {variant: run["events_per_s"] for variant, run in runs.items()}
    best = max(sweep, key=sweep.__getitem__)
    return runs[best] | {"variant": best, "sweep_events_per_s": sweep}


def _run(testbed: Testbed, deployment: Deployment, variant: str) -> dict[str, Any]:
    """Flink decides the history first, which fills its windows and warms its JVM."""
    note(f"Full windows: Flink {variant}")
    plan = testbed.plan
    topic = f"flink-{variant.replace(',', '-')}"
    ensure_topics(deployment.kafka, [topic])
    events.produce(deployment.kafka, topic, events.rows(0, plan.history))
    with deployment.peer("flink", variant, topic, testbed.tools) as (peer, job):
        peer.wait_until("warming", lambda: deployment.count(job.decisions) >= plan.history, 0.5)
        peer.settle()
        with peer.paused():
            events.produce(deployment.kafka, topic, events.rows(plan.history, plan.full_backlog))
        drain = Drain(deployment, peer, job.decisions, earlier=plan.history)
        return drain.until(plan.full_backlog) | {"peak_mb": drain.peak_mb}
