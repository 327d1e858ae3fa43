"""Measures riskstream beside Flink, Faust, Quix Streams and a bare Kafka loop, into bench.json."""

import argparse
import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.harness import project_folder
from benchmarks.speed import (
    api,
    burst,
    evidence,
    flat,
    full,
    kinds,
    latency,
    outcomes,
    own,
    throughput,
)
from benchmarks.speed.deployment import ROOT
from benchmarks.speed.plan import QUICK, BenchmarkPlan
from benchmarks.speed.processes import BenchmarkError
from benchmarks.speed.report import PARTS, Report, circumstances, with_headlines
from benchmarks.speed.tables import print_part, print_ratios
from benchmarks.speed.testbed import Testbed

_BUILD = ROOT / "build"


def _measure(name: str, testbed: Testbed, parts: Report) -> Report:
    if name != "latency":
        parts_of = (full, throughput, kinds, own, outcomes, api, evidence, burst, flat)
        (module,) = (part for part in parts_of if part.__name__.endswith(f".{name}"))
        return module.measure(testbed)
    variants = {"faust": "8", "quix": "one-window"}
    if swept := parts.get("throughput"):
        variants = {kind: swept["contenders"][kind]["variant"] for kind in variants}
    return latency.measure(testbed, variants)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="keeps the other parts")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    parser.add_argument("--out", type=Path, help="default: build, or with --quick build/quick")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the stack is brought down.
    plan = QUICK if options.quick else BenchmarkPlan()
    folder = (options.out or (_BUILD / "quick" if options.quick else _BUILD)).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "bench.json"
    about = circumstances()
    problems = []
    parts = json.loads(file.read_text())["parts"] if options.only and file.exists() else {}
    run = {"run": datetime.now(UTC).isoformat(timespec="seconds"), "commit": about.pop("commit")}
    with project_folder() as scratch:
        testbed = Testbed(plan, _BUILD / "speed", scratch)
        for name in (name for name in PARTS if name in (options.only or PARTS)):
            setting = {"load_before": round(os.getloadavg()[0], 2), "plan": asdict(plan)}
            parts[name] = run | setting | _measure(name, testbed, parts)
            file.write_text(json.dumps(with_headlines(parts) | about, indent=2) + "\n")
            print_part(name, parts[name])
            problems += [f"{name}: {problem}" for problem in parts[name]["problems"]]
            if name == "latency":
                plot = ["-m", "benchmarks.speed.plot", file, folder / "latency.svg"]
                subprocess.run([testbed.tools / "python", *plot], cwd=ROOT, check=True)
    print_ratios(with_headlines(parts))
    print(f"Wrote {file}")
    if problems:
        raise BenchmarkError("\n".join(problems))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
