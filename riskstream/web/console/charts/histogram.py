"""The drift page's chart of one input: its live distribution drawn over the reference."""

from dataclasses import dataclass
from typing import NamedTuple

from riskstream.core.charts import Scale, Tick
from riskstream.drift.histograms import InputHistogram
from riskstream.drift.traffic.windows import WARNING

_WIDTH, _HEIGHT = 300, 84
_NOTABLE_SHARE = 0.05


class HistogramBar(NamedTuple):
    """One bin: its left edge, the heights of its two bars, and its tooltip."""

    x: float
    reference: float
    live: float
    tooltip: str


@dataclass(frozen=True)
class HistogramChart:
    """One input's bars and axis labels."""

    histogram: InputHistogram
    bars: list[HistogramBar]
    bar_width: float
    ticks: list[Tick]
    moved: float
    """The share of events that would have to change bins for the two distributions to match."""
    width, height = _WIDTH, _HEIGHT

    @property
    def overflow(self) -> str | None:
        """What the last bar holds, if that is more than a few of the live events."""
        own = self.histogram
        if own.overflow is None or own.live[-2] < _NOTABLE_SHARE:
            return None
        return f"{own.live[-2]:.0%} are off the scale, at a median of {own.overflow}"

    @property
    def severity(self) -> str | None:
        return {0: None, WARNING: "warning"}.get(self.histogram.level, "critical")


def histogram_chart(histogram: InputHistogram) -> HistogramChart:
    labels = list(histogram.labels)
    if labels[0].startswith("under ") and labels[-2].startswith("from "):
        labels[-2] = f"{labels[-2].removeprefix('from ')} and up"
    every = list(zip(labels, histogram.reference, histogram.live, strict=True))
    # The bins for what is out of range or missing are drawn only where they hold something.
    inner = range(1, len(every) - 2) if len(every) != 2 else range(2)
    bins = [own for n, own in enumerate(every) if n in inner or max(own[1:]) > 0]
    x = Scale(0, max(len(bins), 1), 0, _WIDTH)
    height = Scale(0, max(*histogram.reference, *histogram.live, 1e-9), 0, _HEIGHT)
    bars = []
    for n, (label, before, now) in enumerate(bins):
        tooltip = f"{label}: {before:.1%} in the reference, {now:.1%} now"
        bars.append(HistogramBar(x(n), height(before), height(now), tooltip))
    bar_width = _WIDTH / x.high
    names = [label.removeprefix("from ") for label, _, _ in bins]
    if len(bins) <= 6:
        ticks = [Tick(x(n + 0.5), name[: int(bar_width / 6)]) for n, name in enumerate(names)]
    else:
        half = len(bins) // 2
        middle = Tick(x(half + 0.5), names[half][:14])
        ticks = [Tick(0, names[0][:14], "start"), middle, Tick(_WIDTH, names[-1][:14], "end")]
    moved = sum(abs(before - now) for _, before, now in bins) / 2
    return HistogramChart(histogram, bars, bar_width, ticks, moved)
