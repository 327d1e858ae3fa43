"""bench.json: the parts as they were measured, and the headline figures that follow from them."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed import flink

PARTS = (
    "full",
    "throughput",
    "kinds",
    "own",
    "outcomes",
    "api",
    "evidence",
    "latency",
    "burst",
    "flat",
)
_PACKAGES = ("riskstream", "faust-streaming", "confluent-kafka", "redis", "onnxruntime", "numpy")
LINGERING_FLOOR = "floor_lingering"
Report = dict[str, Any]


def circumstances() -> dict[str, Any]:
    """The hardware, versions and commit that a run is made with."""
    here = Path(__file__).parent
    info = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    quix = re.findall(r"quixstreams==(.*)", (here / "quix-requirements.txt").read_text())
    flinks = re.findall(r"<flink.version>(.*)<", (flink.SOURCES / "pom.xml").read_text())
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=here, capture_output=True, text=True, check=False)
    return {
        "hardware": {
            "cpu": cpu[1] if cpu else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "memory_gb": round(psutil.virtual_memory().total / 1e9),
            "system": platform.platform(),
        },
        "versions": {name: version(name) for name in _PACKAGES}
        | {"quixstreams": quix[0], "flink": flinks[0], "python": platform.python_version()},
        "commit": commit.stdout.strip(),
    }


def _ratio(over: float | None, under: float | None) -> float | None:
    return round(over / under, 2) if over is not None and under else None


def _on_full_windows(contenders: Report) -> Report:
    """Each contender's rate, and the CPU of all processes. Archiving counts in riskstream's."""
    figures = {}
    for name, run in contenders.items():
        whole = run.get("archived", run)
        figures[name] = {
            "events_per_s": whole.get("events_per_s_before_last_file", whole["events_per_s"]),
            "cpu_us_per_event": round(sum(whole["cpu_us_per_event"].values()), 1),
        }
    return figures


def _at_rate(part: Report, rate: int, figure: str) -> Report:
    """One figure of each contender's latency."""
    return {
        name: next((step[figure] for step in steps if step["rate"] == rate), None)
        for name, steps in part["steps"].items()
    }


def _over_floor(latencies_ms: Report) -> float | None:
    """riskstream's latency over that of the better of the two floors."""
    floors = filter(None, (latencies_ms["floor"], latencies_ms.get(LINGERING_FLOOR)))
    return _ratio(latencies_ms["riskstream"], min(floors, default=None))


def with_headlines(parts: Report) -> Report:
    """The parts with their headline ratios. Each ratio is within one part, and so within
    one run.
    """
    report: Report = {"from_one_run": len({part["run"] for part in parts.values()}) == 1}
    ratios = {}
    if part := parts.get("full"):
        report["full_windows"] = figures = _on_full_windows(part["contenders"])
        ours = figures["riskstream"]
        for peer in sorted(figures.keys() - {"riskstream"}):
            for name, figure in (("throughput", "events_per_s"), ("cpu", "cpu_us_per_event")):
                ratios[f"{name}_over_{peer}"] = _ratio(ours[figure], figures[peer][figure])
    if part := parts.get("throughput"):
        rates = {name: found["events_per_s"] for name, found in part["contenders"].items()}
        report["events_per_s"] = rates
        for peer in ("faust", "quix", "floor"):
            ratios[f"throughput_over_{peer}"] = _ratio(rates["riskstream"], rates[peer])
    if part := parts.get("kinds"):
        rates = {name: found["events_per_s"] for name, found in part["kinds"].items()}
        for kind in list(rates)[1:]:
            ratios[f"{kind.replace(' ', '_')}_over_trees"] = _ratio(rates[kind], rates["trees"])
    if variants := parts.get("own", {}).get("variants"):
        trees, imported = variants["trees"], variants["imported"]
        ratios["imported_over_trees"] = _ratio(imported["events_per_s"], trees["events_per_s"])
    if part := parts.get("outcomes"):
        plain, limit, busy, busy_limit = (own["events_per_s"] for own in part["variants"].values())
        ratios["limit_over_plain"] = _ratio(limit, plain)
        ratios["limit_over_plain_with_a_busy_card"] = _ratio(busy_limit, busy)
    if part := parts.get("api"):
        rates = {name: step["decided_per_s"] for name, step in part["steps"].items()}
        ratios["api_many_over_one"] = _ratio(rates["many"], rates["one"])
        ratios["api_overload_over_many"] = _ratio(rates["overload"], rates["many"])
    if part := parts.get("latency"):
        report["p99_ms_at_1000"] = p99 = _at_rate(part, 1000, "p99_ms")
        report["p50_ms_at_200"] = p50 = _at_rate(part, 200, "p50_ms")
        ratios["p50_over_floor"] = _over_floor(p50)
        ratios["p99_over_floor"] = _over_floor(p99)
    if part := parts.get("burst"):
        ratios["burst_p99_over_quiet"] = _ratio(part["burst"]["p99_ms"], part["quiet"]["p99_ms"])
    if part := parts.get("flat"):
        large, small = part["large"], part["small"]
        report["peak_mb"] = large["peak_mb"]
        for name, size in large["peak_mb"].items():
            ratios[f"large_over_small_{name}"] = _ratio(size, small["peak_mb"][name])
        for name in ("deciding", "archiving"):
            used = (
                (found["archived"] if name == "archiving" else found)["cpu_us_per_event"][name]
                for found in (large, small)
            )
            ratios[f"large_over_small_{name}_cpu"] = _ratio(*used)
    problems = [f"{name}: {text}" for name, part in parts.items() for text in part["problems"]]
    return report | {"ratios": ratios, "problems": problems, "parts": parts}
