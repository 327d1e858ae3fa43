"""Memory and CPU per event on a small backlog and a large one.

Both start from the same warm windows, since their filling up is not the backlog's doing.
"""

from typing import Any

from benchmarks.speed import events
from benchmarks.speed.backlog import work_off
from benchmarks.speed.testbed import Testbed
from riskstream.core.runtime.telemetry import note


def measure(testbed: Testbed) -> dict[str, Any]:
    small, large = (_run(testbed, size) for size in testbed.plan.flat_backlogs)
    checks = [found["guarantees"] for found in (small, large)]
    problems = [f"decisions: {check}" for check in checks if not check["holds"]]
    return {"small": small, "large": large, "problems": problems}


def _run(testbed: Testbed, size: int) -> dict[str, Any]:
    table = events.rows(testbed.plan.history, size)
    with testbed.deployment(warm=True) as deployment:
        note(f"Flat: a backlog of {size:,}")
        figures, checks = work_off(deployment, table)
    return figures | checks
