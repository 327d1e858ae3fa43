"""The HTTP API with one caller, with many, and at twice the rate that it can take."""

import re
from typing import Any

import numpy as np
import uvloop

from benchmarks.harness import run
from benchmarks.speed import events
from benchmarks.speed.callers import Tally, in_turn, on_schedule
from benchmarks.speed.events import FLOW
from benchmarks.speed.testbed import Testbed
from riskstream.cli.capacity.probe import poisson_times
from riskstream.core.runtime.telemetry import note

_CALLERS = 64
_CONNECTIONS = 1000
_MOST_PER_S = 8000


def measure(testbed: Testbed) -> dict[str, Any]:
    seconds = testbed.plan.api_s
    with testbed.deployment(warm=True) as deployment:
        flags = "--role=producer", "--rate=1000000"
        key = run(deployment.folder, "keys", "create", *flags).strip()
        log = "serve.log"
        head = f"POST /v1/flows/{FLOW}/decisions HTTP/1.1\r\nHost: bench\r\n"
        head += f"Authorization: Bearer {key}\r\nContent-Length: %d\r\n\r\n"
        bodies = events.messages(
            events.rows(testbed.plan.history, round(4 * seconds * _MOST_PER_S))
        )
        requests = iter([head.encode() % len(body) + body for _, body, _ in bodies])
        deadline_s = deployment.project.flow(FLOW).deadline_us / 1e6
        with deployment.worker() as worker, deployment.command("serve", "--port=0") as server:

            def ports() -> list[str]:
                return re.findall(r"listening on .*:(\d+)", (deployment.folder / log).read_text())

            server.wait_until("listening", ports)
            port = int(ports()[0])
            steps = {}
            uvloop.run(in_turn(port, requests, 16, seconds / 2))  # To warm the broker up.
            for name, callers in (("one", 1), ("many", _CALLERS)):
                worker.settle(2)
                note(f"API: {callers} at once")
                tally = uvloop.run(in_turn(port, requests, callers, seconds))
                steps[name] = _figures(tally, seconds, deadline_s)
            worker.settle(2)
            note("API: twice that rate")
            due_s = poisson_times(2 * steps["many"]["decided_per_s"], seconds)
            tally = uvloop.run(on_schedule(port, requests, due_s, _CONNECTIONS))
            steps["overload"] = _figures(tally, seconds, deadline_s)
    statuses = {status for step in steps.values() for status in step["statuses"]}
    problems = [f"it answered with the status {status}" for status in statuses - {"200", "503"}]
    return {"steps": steps, "deadline_ms": deadline_s * 1000, "problems": problems}


def _figures(tally: Tally, seconds: float, deadline_s: float) -> dict[str, Any]:
    decided, refused = (np.array(tally.seconds.get(status, ())) for status in (200, 503))

    def ms(values: np.ndarray, percentile: int) -> float | None:
        return round(float(np.percentile(values, percentile)) * 1000, 1) if len(values) else None

    return {
        "decided_per_s": round(len(decided) / seconds),
        "p50_ms": ms(decided, 50),
        "p99_ms": ms(decided, 99),
        "in_time": round(float(np.mean(decided <= deadline_s)), 4),
        "refused_per_s": round(len(refused) / seconds),
        "refusals_p99_ms": ms(refused, 99),
        "degraded": tally.degraded,
        "unsent": tally.unsent,
        "statuses": {str(status): len(own) for status, own in tally.seconds.items()},
    }
