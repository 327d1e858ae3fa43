"""Draws bench.json's latencies. It runs in the environment that has matplotlib."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

_AIM_MS = 15


def draw(report: Path, picture: Path) -> None:
    contenders = json.loads(report.read_text())["parts"]["latency"]["steps"]
    rates = sorted({step["rate"] for steps in contenders.values() for step in steps})
    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for panel, percentile in zip(panels, ("p50", "p99", "p99.9"), strict=True):
        for name, steps in contenders.items():
            points = [(s["rate"], s[f"{percentile}_ms"]) for s in steps if not s["saturated"]]
            panel.loglog([p[0] for p in points], [p[1] for p in points], marker="o", label=name)
        panel.axhline(_AIM_MS, color="grey", linestyle=":", label=f"{_AIM_MS} ms")
        panel.set(title=percentile, xlabel="Events a second, while sustained", xticks=rates)
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.grid(alpha=0.3)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axis.set_minor_formatter(NullFormatter())
    panels[0].set_ylabel("From due to decision read, ms")
    panels[0].legend()
    figure.savefig(picture)


if __name__ == "__main__":
    draw(Path(sys.argv[1]), Path(sys.argv[2]))
