"""The CPU an event with all default features, and with only those that the peers compute.

Windows are full, and the two flows take turns.
"""

import json
from statistics import mean

from benchmarks.harness import project_folder
from benchmarks.speed import events
from benchmarks.speed.backlog import work_off
from benchmarks.speed.deployment import ROOT
from benchmarks.speed.plan import BenchmarkPlan
from benchmarks.speed.testbed import Testbed


def main() -> None:
    plan, cache = BenchmarkPlan(), ROOT / "build/speed"
    table = events.rows(plan.history, plan.backlog)
    with project_folder() as first, project_folder() as second:
        testbeds = {"peers'": Testbed(plan, cache, first), "all": Testbed(plan, cache, second, ())}
        totals: dict[str, list[float]] = {name: [] for name in testbeds}
        for name in (*testbeds, *reversed(testbeds)):
            with testbeds[name].deployment(warm=True) as deployment:
                cpu_us = work_off(deployment, table)[0]["archived"]["cpu_us_per_event"]
            print(json.dumps({"features": name, **cpu_us}), flush=True)
            totals[name].append(sum(cpu_us.values()))
    fewer, whole = map(mean, totals.values())
    print(
        json.dumps({"peers'": round(fewer), "all": round(whole), "ratio": round(whole / fewer, 3)})
    )


if __name__ == "__main__":
    main()
