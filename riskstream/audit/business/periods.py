"""The calendar periods that a report's events fall into, and sums over each."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import pairwise

import numpy as np

from riskstream.core.calendar import LONGEST_US, Period, period_starts
from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.core.times import HOUR, MINUTE, SECOND

_QUARTER_US = 15 * MINUTE
"""Every period begins on a quarter of an hour."""
_AT_ONCE = 1 << 17
"""So many events are worked on together, as fresh memory costs more than the arithmetic."""
_LONGEST_GAP = 31
"""Up to this many periods with no event are listed. A longer gap is mostly a wrong date's."""


@dataclass(frozen=True)
class Periods:
    """Some periods in order, and the one that each event is in."""

    starts_us: Numbers
    ends_us: Numbers
    names: list[str]
    places: Integers

    @classmethod
    def of(cls, times_us: Integers, by: Period, zone: tzinfo) -> "Periods":
        parts = np.array_split(times_us, len(times_us) // _AT_ONCE + 1)
        # Neighbours mostly share their quarter of an hour, so only the changes are kept.
        changes = (own[np.diff(own, prepend=-1) != 0] for own in (p // _QUARTER_US for p in parts))
        quarters = np.concatenate([times_us[:1] // _QUARTER_US, *map(np.unique, changes)])
        quarters_us = (quarters * _QUARTER_US).astype(np.float64)
        used_us = np.unique(period_starts(by, quarters_us, zone))
        between = [
            np.arange(earlier, later, 12 * HOUR)
            for earlier, later in pairwise(used_us.tolist())
            if later - earlier <= _LONGEST_GAP * LONGEST_US[by]
        ]
        starts_us = np.unique(period_starts(by, np.concatenate([used_us, *between]), zone))
        ends_us = period_starts(by, starts_us + LONGEST_US[by], zone)
        days = [datetime.fromtimestamp(own / SECOND, zone).date() for own in starts_us.tolist()]
        names = [day.isoformat()[: 7 if by == "month" else None] for day in days]
        places = starts_us[1:].astype(np.int64).searchsorted(times_us, "right")
        return cls(starts_us, ends_us, names, places)

    def sums(self, rows: Mask | None, values: Numbers | None = None) -> Numbers:
        """For each period and then for all: how many of the rows it has, or their values' sum."""
        sums = np.zeros(len(self.names))
        for start in range(0, len(self.places), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            own = slice(None) if rows is None else rows[part]
            weights = None if values is None else np.nan_to_num(values[part][own])
            sums += np.bincount(self.places[part][own], weights, len(self.names))
        return np.append(sums, sums.sum())
