"""The report, for a terminal."""

from collections.abc import Iterable, Sequence

from benchmarks.speed.report import Report
from riskstream.cli.output import print_table


def _show(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_table(list(header), [["-" if cell is None else str(cell) for cell in r] for r in rows])
    print()


def print_part(name: str, part: Report) -> None:
    if name in {"full", "throughput"}:
        runs = dict(part["contenders"])
        _show_drains(runs | {"riskstream, until archived": runs["riskstream"]["archived"]})
        if stages := part.get("cpu_us_per_event_by_stage"):
            _show(["Stage of deciding", "CPU µs per event"], stages.items())
    elif name == "kinds":
        _show_drains(part["kinds"])
    elif name == "own":
        if variants := part["variants"]:
            _show(["", *variants["trees"]], ([n, *own.values()] for n, own in variants.items()))
            print(f"The function alone takes {part['function_us']:.2f} µs an event.")
    elif name == "outcomes":
        variants = part["variants"]
        _show(["", *variants["plain"]], ([n, *own.values()] for n, own in variants.items()))
    elif name == "api":
        columns = [column for column in part["steps"]["one"] if column != "statuses"]
        rows = ([who, *(step[c] for c in columns)] for who, step in part["steps"].items())
        _show(["API", *columns], rows)
    elif name == "evidence":
        if phases := part["phases"]:
            _show(["Applications", *phases["alone"]], ([n, *p.values()] for n, p in phases.items()))
            _show_latencies([("payments beside them", part["payments"])])
    elif name == "latency":
        steps = part["steps"].items()
        _show_latencies((f"{who} at {s['rate']:,}/s", s) for who, own in steps for s in own)
    elif name == "burst":
        _show_latencies((phase, part[phase]) for phase in ("quiet", "burst"))
    else:
        runs = {f"backlog of {part[s]['events']:,}": part[s] for s in ("small", "large")}
        _show_drains(runs | {f"{who}, archived": found["archived"] for who, found in runs.items()})
        peaks = ([who, *found["peak_mb"].values()] for who, found in runs.items())
        _show(["Peak MB", *part["large"]["peak_mb"]], peaks)


def print_ratios(report: Report) -> None:
    _show(["Ratio", ""], report["ratios"].items())


def _show_drains(runs: Report) -> None:
    processes = next(iter(runs.values()))["cpu_us_per_event"]
    rows = ([who, r["events_per_s"], *r["cpu_us_per_event"].values()] for who, r in runs.items())
    _show(["CPU µs per event", "Events/s", *processes], rows)


def _show_latencies(rows: Iterable[tuple[str, Report]]) -> None:
    columns = ("p50_ms", "p99_ms", "p99.9_ms", "unanswered")
    _show(["Latency", *columns], ([who, *(found[c] for c in columns)] for who, found in rows))
