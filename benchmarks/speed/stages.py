"""Where the deciding process spends its CPU, from stacks that py-spy samples."""

import signal
import subprocess
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.speed import events
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.events import FLOW
from benchmarks.speed.processes import cpu_s

_PLACES = {
    "redis client": ("/redis/", "riskstream/keyspace"),
    "parse": ("riskstream/readers/", "pipeline/parsing", "pipeline/transcoding"),
    "ledger": ("riskstream/ledger/",),
    "windows": ("riskstream/feature_store/",),
    "reasons": ("inference/explainer", "/xgboost/"),
    "score": ("riskstream/inference/", "/tritonclient/", "/grpc/", "agents/serving"),
    "policy": ("riskstream/policy", "pipeline/decider"),
    "records": ("pipeline/rendering", "pipeline/answers"),
    "publish": ("streams/publisher",),
    "consume": ("/aiokafka/", "/faust/", "riskstream/streams/"),
}
_OTHER_THREADS = "other threads (librdkafka, gRPC)"


def stage_of(stack: str) -> str:
    """That of the innermost frame which belongs to one."""
    for frame in reversed(stack.split(";")):
        for stage, places in _PLACES.items():
            if any(place in frame for place in places):
                return stage
    return "rest"


def shares(lines: Iterable[str]) -> dict[str, float]:
    """Of the main thread's samples, in py-spy's raw format."""
    samples = Counter[str]()
    for line in lines:
        stack, _, count = line.rpartition(" ")
        if stack.startswith("_run_module_as_main"):
            samples[stage_of(stack)] += int(count)
    return {stage: count / samples.total() for stage, count in samples.most_common()}


def profile(deployment: Deployment, tools: Path, count: int, cpu_us: float) -> dict[str, Any]:
    """Samples a worker on the next `count` events, and shares `cpu_us` out accordingly."""
    before, file = deployment.count("decisions"), deployment.folder / "stacks.txt"
    events.produce(deployment.kafka, FLOW, events.rows(deployment.count(FLOW), count))
    with deployment.worker() as worker:
        process = worker.process

        def used_s() -> tuple[float, float]:
            main = next(thread for thread in process.threads() if thread.id == process.pid)
            return main.user_time + main.system_time, cpu_s(process)

        worker.wait_until("deciding", lambda: deployment.count("decisions") > before, 0.02)
        options = ["--format=raw", "--nonblocking", "--full-filenames", "--rate=200"]
        command = [tools / "py-spy", "record", *options, f"--pid={process.pid}", "-o", file]
        first = used_s()
        spy = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        try:
            worker.wait_until("finishing", lambda: deployment.count("decisions") >= before + count)
            last = used_s()
        finally:
            spy.send_signal(signal.SIGINT)
            _, said = spy.communicate()
    if not file.exists() or not (found := shares(file.read_text().splitlines())):
        return {"unavailable": f"py-spy took no samples: {said.decode().strip()}"}
    main_us = cpu_us * min((last[0] - first[0]) / (last[1] - first[1]), 1)
    stages = {stage: round(share * main_us, 1) for stage, share in found.items()}
    return stages | {_OTHER_THREADS: round(cpu_us - main_us, 1)}
