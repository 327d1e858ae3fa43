"""Early estimates of a model's performance: what its latest weeks will show once labels are in.

Each week's bad labels so far are divided by the share that should have come by now. Insurers call
this the chain-ladder method.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from riskstream.core.columns import Mask, Numbers, log_losses
from riskstream.core.readers.label_delays import LabelDelays
from riskstream.core.times import DAY, format_time
from riskstream.drift.loss import MISS, LossState

_WEEKS, _WEEK_US = 6, 7 * DAY
_LEAST_SHARE = 0.1
_ERRORS = 2


class BadPayments(NamedTuple):
    """The payments that went through and are known to be bad."""

    times_us: Numbers
    scores: Numbers
    was_approved: Mask
    """The others were reviewed or challenged, so may have had their label at once."""


class Forecast(Struct):
    """How many approved payments will turn out bad, with a range of two standard errors."""

    bad: int
    low: int
    high: int
    loss_ratio: float | None
    """The log loss, over what training led one to expect."""


class WeekEstimate(Struct):
    """Up to seven days of one model's payments that were not declined."""

    start: str
    end: str
    events: int
    labels_in: float
    """The share of its chargebacks that should have come."""
    bad: int
    """The approved payments that are known to be bad."""
    forecast: Forecast | None
    """None while too few of its labels are in."""


def estimate_weeks(
    state: LossState, delays: LabelDelays, reference_loss: float | None, bad: BadPayments
) -> list[WeekEstimate]:
    """The estimates of the weeks up to the loss detector's watermark, the latest first."""
    if not state.counts:
        return []
    starts_us, counts = np.array(state.starts_us), np.array(state.counts)
    ends_us = np.append(starts_us[1:], state.latest_us)
    # Ages count up to the last label, so that a feed which has stopped is not taken for a lack of
    # fraud. Verdicts may go on meanwhile, so some approved payment must have been reported lately.
    reported_us = bad.times_us[bad.was_approved].max(initial=-np.inf) + delays.mean_us
    shares = delays.share(min(state.labelled_us, reported_us) - (starts_us + ends_us) / 2)
    places = starts_us.searchsorted(bad.times_us, "right") - 1
    rest = np.nan_to_num(log_losses(bad.scores, True) - log_losses(bad.scores, False))

    def by_block(rows: Mask, values: Numbers | None = None) -> Numbers:
        rows = rows & (places >= 0)
        own = None if values is None else values[rows]
        return np.bincount(places[rows], own, len(counts)).astype(float)

    missed, missed_loss = by_block(bad.was_approved), by_block(bad.was_approved, rest)
    other_loss = by_block(~bad.was_approved, rest) + np.multiply(state.good_losses, MISS)
    weeks = (state.latest_us - starts_us) // _WEEK_US
    estimates = []
    for week in np.unique(weeks[weeks < _WEEKS]):
        own = weeks == week
        events, exposures = int(counts[own].sum()), (counts * shares)[own]
        share, forecast = float(exposures.sum() / events), None
        if share >= _LEAST_SHARE:
            loss = float(missed_loss[own].sum() / share + other_loss[own].sum()) / events
            ratio = round(loss / reference_loss, 2) if reference_loss else None
            forecast = Forecast(*_final_count(missed[own], exposures, share), ratio)
        span = format_time(starts_us[own][0]), format_time(ends_us[own][-1])
        known = int(missed[own].sum())
        estimates.append(WeekEstimate(*span, events, round(share, 3), known, forecast))
    return estimates


def _final_count(missed: Numbers, exposures: Numbers, share: float) -> tuple[int, int, int]:
    """The estimate and its range. Bursts make blocks vary more than chance, which widens it."""
    known = float(missed.sum())
    scatter = float(np.square(missed - known * exposures / exposures.sum()).sum())
    margin = _ERRORS * math.sqrt((max(scatter, known) + 1) * max(1 - share, 0)) / share
    final = known / share
    return round(final), round(max(final - margin, known)), round(final + margin)
