"""The small plot of a difference between two arms: its interval, beside a line at zero."""

from typing import NamedTuple

from riskstream.core.charts import Scale
from riskstream.models.experiments.intervals import Estimate


class IntervalPlot(NamedTuple):
    """Positions from 0 to 160, with zero in the middle. Each plot has its own scale."""

    low: float
    value: float
    high: float
    excludes_zero: bool


def interval_plot(estimate: Estimate | None) -> IntervalPlot | None:
    if estimate is None or estimate.low is None or estimate.high is None:
        return None
    reach = max(abs(estimate.low), abs(estimate.high))
    x = Scale(-reach, reach, 6, 154)
    excludes_zero = not estimate.low <= 0 <= estimate.high
    return IntervalPlot(x(estimate.low), x(estimate.value), x(estimate.high), excludes_zero)
