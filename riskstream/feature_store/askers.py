"""What a window needs to know of the events that ask for it, besides their times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskstream.core.aggregates.registry import AGGREGATES
from riskstream.core.calendar import in_own_zones, period_starts
from riskstream.core.columns import Integers, Numbers
from riskstream.core.project.windows import Window
from riskstream.core.readers.events import Events
from riskstream.feature_store.series import as_numbers


@dataclass(frozen=True)
class Askers:
    """Columns about asking events. Each is None where no window of the series needs it."""

    reaches_us: Integers | None = None
    """By event and window, how far back it looks. It is 0 for a zone that is not known."""
    own_values: Numbers | None = None
    """Each event's own `of`, where its row in the log does not hold that."""

    @classmethod
    def of(cls, windows: Sequence[Window], events: Events) -> "Askers":
        series = windows[0].series
        reaches_us = own_values = None
        if any(window.has_fixed_starts for window in windows):
            reaches_us = np.column_stack([_reaches_us(window, events) for window in windows])
        compares = any(AGGREGATES[window.aggregate].uses_own_value for window in windows)
        if compares and (series.is_joined or series.is_deferred):
            own_values = as_numbers(events.columns[str(series.of)])
        return cls(reaches_us, own_values)

    def take(self, rows: Integers) -> "Askers":
        return Askers(
            None if self.reaches_us is None else self.reaches_us[rows],
            None if self.own_values is None else self.own_values[rows],
        )

    def blank_unknown(self, values: Numbers) -> None:
        """Makes missing, in a table by event and window, those whose zone is not known."""
        if self.reaches_us is not None:
            values[self.reaches_us == 0] = np.nan


def _reaches_us(window: Window, events: Events) -> Integers:
    times_us = events.columns["time"]
    if step_us := window.step_us:
        return window.reach_us - (window.reach_us - 1 - times_us.astype(np.int64)) % step_us
    if not window.period or window.zone is None:
        return np.full(len(events), window.reach_us)
    starts = partial(period_starts, window.period)
    if isinstance(window.zone, str):
        starts_us = in_own_zones(starts, times_us, events.columns[window.zone])
    else:
        starts_us = starts(times_us, window.zone)
    reaches_us = np.clip(times_us - starts_us + 1, 1, window.reach_us)
    return np.nan_to_num(reaches_us).astype(np.int64)
