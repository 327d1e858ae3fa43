"""Watches the model's log loss as labels come in, for the drift that inputs do not show.

Labels are weeks late and mostly only the bad ones come. So each event that goes through is first
counted as good, in the block of its own time, and a bad label later adds the rest of its loss. A
block whose labels are still to come understates the loss, so a rise is real as soon as it shows,
while a fall counts only in blocks that are old enough.

Where the labels' delays are known, a young block counts only for the share of its labels that
should have come, which shows a rise days sooner. An episode still needs a rise without that
allowance, so labels that begin to come faster open none.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from riskstream.core.columns import Numbers, log_losses
from riskstream.core.readers.label_delays import LabelDelays
from riskstream.core.records import Movement
from riskstream.core.times import MINUTE
from riskstream.core.watermark import RECENT_EVENTS, watermark_us
from riskstream.drift.adwin import adwin_class
from riskstream.drift.episodes import DriftEvidence

LOSS = "loss"
WARNING_RATIO, CRITICAL_RATIO = 1.25, 1.4
_CALM_RATIO, _STILL_CRITICAL_RATIO = 1.1, 1.3
MISS = 4.0
"""Losses are kept in this unit: about what a bad event costs that the model saw no sign of."""
_MOST_BLOCKS = 4096
_OVERFULL = 4
_LEAD_IN = 2048
_ADWIN_DELTA = 0.05
"""Lenient, since what ADWIN finds must still pass `_confirm`."""
_LEAST_BAD, _LEAST_BAD_BLOCKS, _BURSTS = 25, 10, 3
_SURE, _LIKELY = 3.0, 2.0
"""In standard errors."""
_LEAST_LOSS = 1e-5
_STRETCH_LOSS = (40, 200)
"""A stretch that is to show recovery is long enough for this much loss at the baseline."""
_LEAST_SHARE = 0.25
"""A block counts for this much however young it is, as small shares are not known well."""
_DELAYS_US = MINUTE * 1.2 ** np.arange(80)


class LossRise(Struct):
    """A confirmed rise in the loss: when it began, and the loss per event before it."""

    onset_us: float
    baseline: float
    is_critical: bool = False


class LossState(Struct):
    """The loss detector's saved state: blocks of events in time order, and the labels' delays."""

    block_size: int = 64
    starts_us: list[float] = []
    counts: list[int] = []
    good_losses: list[float] = []
    """By block, the loss if all its events were good."""
    latest_us: float = -math.inf
    """The watermark, which is where the last block ends."""
    recent_us: list[float] = []
    """The times of the last events to arrive."""
    bad: list[int] = []
    """By block, the number of bad events at the last check."""
    delays: list[int] = []
    """How many labels came after each of `_DELAYS_US`."""
    labelled_us: float = -math.inf
    """How far decisions had got when a label last came."""
    settled_us: float = -math.inf
    """Blocks before this belong to an episode that is over."""
    rise: LossRise | None = None


class _LossBlocks(NamedTuple):
    """By block: its start, events, loss and bad events, by the labels so far."""

    starts_us: Numbers
    events: Numbers
    counts: Numbers
    """The events, times the share of their labels that should have come."""
    losses: Numbers
    bad: Numbers

    def merged(self, shares: Numbers) -> "_LossBlocks":
        """Joins young blocks, which count for these shares, into ones that count in full."""
        firsts = np.flatnonzero(np.diff(np.floor(shares.cumsum() - shares), prepend=-1))
        sums = (np.add.reduceat(column, firsts) for column in self[1:])
        return _LossBlocks(self.starts_us[firsts], *sums)


class _LossSpan(NamedTuple):
    """The mean loss over a run of blocks that ends before block `end`."""

    loss: float
    """Per event, with the few worst blocks cut down to the next worst."""
    error: float
    """The standard error, from the span's own blocks, so a few large bursts make it large too."""
    events: int
    end: int
    least_loss: float
    """Per event, if no further label were to come."""

    def is_above(self, loss: float, errors: float) -> bool:
        return self.loss - errors * self.error > loss


class LossDetector:
    """Finds a rise in the loss with ADWIN, confirms its size, and follows it until it ends."""

    def __init__(
        self, reference_loss: float | None, state: LossState, delays: LabelDelays | None = None
    ) -> None:
        self._delays = delays
        self._reference = reference_loss and reference_loss / MISS
        self.state = state
        self._checked: tuple[int, Numbers, Numbers] | None = None
        self.evidence: DriftEvidence | None = None

    def add(self, times_us: Numbers, scores: Numbers) -> None:
        """Counts events that went through as good, in the blocks of their times.

        An event that is ahead of the watermark counts at the watermark, so a wrong date opens no
        block and does not make all later events look late. The newest 15 events are always ahead of
        it. 16 wrong dates in one batch do move it, until the events after them take it back.
        """
        state = self.state
        times_us, scores = _usable(times_us, scores)
        if not len(times_us):
            return
        times_us = np.minimum(times_us, self._watermark_with(times_us))
        order = np.argsort(times_us, kind="stable")
        times_us = times_us[order]
        losses = log_losses(scores[order], False) / MISS
        at = int(times_us.searchsorted(state.latest_us, "right"))
        if at:  # These are late, and join the blocks of their own times.
            state.starts_us[0] = min(state.starts_us[0], float(times_us[0]))
            blocks = np.searchsorted(state.starts_us, times_us[:at], "right") - 1
            for block, loss in zip(blocks.tolist(), losses[:at].tolist(), strict=True):
                state.counts[block] += 1
                state.good_losses[block] += loss
        while at < len(times_us):
            if not state.counts or state.counts[-1] >= state.block_size:
                self._start_block(float(times_us[at]))
            last = min(at + state.block_size - state.counts[-1], len(times_us)) - 1
            end = int(times_us.searchsorted(times_us[last], "right"))
            state.counts[-1] += end - at
            state.good_losses[-1] += float(losses[at:end].sum())
            state.latest_us = float(times_us[end - 1])
            at = end

    def check(self, bad_times_us: Numbers, bad_scores: Numbers) -> bool:
        """Updates `state.rise` and `evidence` from all bad events. False if nothing was new."""
        state = self.state
        last = self._checked
        if not state.counts or (
            last
            and last[0] == len(state.counts)
            and np.array_equal(last[1], bad_times_us, equal_nan=True)
            and np.array_equal(last[2], bad_scores, equal_nan=True)
        ):
            return False
        self._checked = len(state.counts), bad_times_us.copy(), bad_scores.copy()
        blocks = self._blocks(*_usable(bad_times_us, bad_scores))
        if rise := state.rise or self._find_rise(blocks):
            self._follow(rise, blocks)
        return True

    def _watermark_with(self, times_us: Numbers) -> float:
        """Notes the arrival of events, and returns the watermark after them."""
        state = self.state
        # State that was saved without recent times goes on from its last block.
        arrivals = np.concatenate([state.recent_us or state.starts_us[-1:], times_us])
        state.recent_us = arrivals[-RECENT_EVENTS:].tolist()
        now_us = watermark_us(arrivals)
        if len(state.counts) == 1:  # It may still go back, as the very first date may be wrong.
            state.latest_us = min(state.latest_us, now_us)
        elif state.counts and now_us < state.latest_us:
            self._undo_jump(now_us)
        return max(state.latest_us, now_us)

    def _undo_jump(self, now_us: float) -> None:
        """Takes the watermark back, if wrong dates have moved it and all later events look late.

        They then pile up in one block, which comes to outweigh all that follow it. The events of a
        partition that merely lags spread over many blocks.
        """
        state = self.state
        block = max(bisect_right(state.starts_us, now_us) - 1, 0)
        if state.counts[block] < _OVERFULL * state.block_size + sum(state.counts[block + 1 :]):
            return
        del state.starts_us[block + 1 :]
        state.counts[block:] = [sum(state.counts[block:])]
        state.good_losses[block:] = [sum(state.good_losses[block:])]
        state.bad[block:] = [sum(state.bad[block:])]
        state.latest_us = now_us
        state.labelled_us = min(state.labelled_us, now_us)
        state.settled_us = min(state.settled_us, now_us)

    def _start_block(self, time_us: float) -> None:
        """Opens a block. At `_MOST_BLOCKS`, it first merges all blocks in pairs."""
        state = self.state
        if len(state.counts) >= _MOST_BLOCKS:
            state.block_size *= 2
            state.starts_us = state.starts_us[::2]
            state.counts, state.good_losses, state.bad = (
                np.reshape(each, (-1, 2)).sum(axis=1).tolist()
                for each in (state.counts, state.good_losses, state.bad)
            )
        state.starts_us.append(time_us)
        state.counts.append(0)
        state.good_losses.append(0.0)
        state.bad.append(0)

    def _blocks(self, times_us: Numbers, scores: Numbers) -> _LossBlocks:
        """Adds the bad events' losses, notes new labels' delays, and returns unsettled blocks."""
        state = self.state
        starts_us = np.array(self.state.starts_us)
        watched = (times_us >= starts_us[0]) & (times_us <= state.latest_us)
        places = starts_us.searchsorted(times_us[watched], "right") - 1
        bad = np.bincount(places, minlength=len(starts_us))
        rest = (log_losses(scores[watched], True) - log_losses(scores[watched], False)) / MISS
        shares = np.ones(len(starts_us))
        if self._delays and self._delays.days:
            shares = np.maximum(self._delays.share(state.latest_us - starts_us), _LEAST_SHARE)
        losses = shares * state.good_losses + np.bincount(places, rest, len(starts_us))
        if (new := np.maximum(bad - state.bad, 0)).any():
            ages = _DELAYS_US[:-1].searchsorted(state.latest_us - starts_us)
            delays = np.bincount(ages, new, len(_DELAYS_US)) + (state.delays or 0)
            state.delays = delays.astype(int).tolist()
            state.labelled_us = state.latest_us
        state.bad = bad.tolist()
        current = slice(starts_us.searchsorted(state.settled_us), None)
        events = np.array(state.counts, float)
        columns = starts_us, events, shares * events, losses, bad.astype(float)
        return _LossBlocks(*(column[current] for column in columns)).merged(shares[current])

    def _find_rise(self, blocks: _LossBlocks) -> LossRise | None:
        if blocks.bad.sum() < _LEAST_BAD:
            return None
        size = self.state.block_size
        reference = self._reference
        usual = size * max(reference or 0, blocks.losses.sum() / blocks.counts.sum(), _LEAST_LOSS)
        # Capped, a burst on one card weighs as much as a few separate frauds.
        series = np.minimum(blocks.losses * size / np.maximum(blocks.counts, size), 2 * usual + 6)
        # ADWIN needs a past to compare the first blocks with: the reference's loss, in lumps.
        lead_in = 2 * np.diff(np.arange(_LEAD_IN + 1) * size * (reference or 0) // 2)
        fed = series if reference is None else np.concatenate([lead_in, series])
        # Its bound has a term for values within [0, 1]. At this scale only the variance counts.
        adwin = adwin_class()(delta=_ADWIN_DELTA, clock=4)
        before = 0.0
        for end, value in enumerate((fed * 100 / usual).tolist(), len(series) - len(fed) + 1):
            adwin.update(value)
            if adwin.drift_detected and adwin.estimation > before and end > 0:
                excess = np.cumsum(series[:end][::-1] - before * usual / 100)
                onset = end - 1 - int(np.argmax(excess / np.sqrt(np.arange(1, end + 1))))
                if rise := self._confirm(onset, blocks):
                    return rise
            before = adwin.estimation
        return None

    def _confirm(self, onset: int, blocks: _LossBlocks) -> LossRise | None:
        """Dates a rise that ADWIN has found, and returns it only if it is large and certain."""
        rise = self._rise_from(onset, blocks)
        if not (span := self._span(rise, blocks)):
            return None
        middle = (rise.baseline + span.loss) / 2
        excess = (blocks.losses - middle * blocks.counts)[: span.end]
        rise = self._rise_from(span.end - 1 - int(excess[::-1].cumsum().argmax()), blocks)
        span = self._span(rise, blocks)
        is_large = span and span.least_loss >= WARNING_RATIO * rise.baseline
        return rise if span and is_large and span.is_above(rise.baseline, _SURE) else None

    def _rise_from(self, onset: int, blocks: _LossBlocks) -> LossRise:
        """Returns a rise that begins at a block, with the baseline of the blocks before it."""
        events = blocks.counts[:onset].sum()
        reference = self._reference
        past = blocks.losses[:onset].sum() / max(events, 1)
        if reference and reference * events < _STRETCH_LOSS[0]:
            past = 0  # Too short to be a better guide than the reference.
        elif reference is None and blocks.bad[:onset].sum() < _LEAST_BAD:
            past = blocks.losses.sum() / blocks.counts.sum()
        return LossRise(
            float(blocks.starts_us[onset]), float(max(reference or 0, past, _LEAST_LOSS))
        )

    def _follow(self, rise: LossRise, blocks: _LossBlocks) -> None:
        """Updates an open rise's severity and evidence, or ends it."""
        span = self._span(rise, blocks)
        if not span or (ratio := span.loss / rise.baseline) < _CALM_RATIO:
            self.state.rise = self.evidence = None
            # A rise that reversed labels have undone settles nothing.
            if (start_us := blocks.starts_us[self._stretch(rise, blocks)[0]]) > rise.onset_us:
                self.state.settled_us = float(start_us)
            return
        if rise.is_critical:
            rise.is_critical = ratio >= _STILL_CRITICAL_RATIO
        else:
            is_sure = span.is_above(WARNING_RATIO * rise.baseline, _LIKELY)
            rise.is_critical = ratio >= CRITICAL_RATIO and is_sure
        threshold = CRITICAL_RATIO if rise.is_critical else WARNING_RATIO
        before, after = rise.baseline * MISS, span.loss * MISS
        movement = Movement(LOSS, "adwin", ratio, threshold, before, after, span.events)
        phrase = (
            f"its loss on events that went through rose {ratio:.1f}-fold, "
            f"from {before:.2g} to {after:.2g}, by the labels so far"
        )
        if span.least_loss < span.loss:
            phrase += " and their usual delay"
        self.state.rise = rise
        self.evidence = DriftEvidence(movement, phrase, rise.onset_us)

    def _stretch(self, rise: LossRise, blocks: _LossBlocks) -> tuple[int, int]:
        """Returns the bounds of the latest mature blocks since the onset, which may be none.

        A block is mature once it has had most of its labels.
        """
        onset = max(0, int(blocks.starts_us.searchsorted(rise.onset_us, "right")) - 1)
        delays = np.cumsum(self.state.delays or [0])
        wait_us = _DELAYS_US[delays.searchsorted(0.9 * delays[-1])]
        # Counted from the last label, so that a feed of labels that has stopped clears nothing.
        mature = int(blocks.starts_us.searchsorted(self.state.labelled_us - wait_us))
        least, most = (
            max(4 * _LEAST_BAD_BLOCKS, math.ceil(loss / rise.baseline / self.state.block_size))
            for loss in _STRETCH_LOSS
        )
        return max(onset, mature - min(max(least, (mature - onset) // 2), most)), mature

    def _span(self, rise: LossRise, blocks: _LossBlocks) -> _LossSpan | None:
        """Measures the mature stretch, and the later blocks that add to its evidence of a rise.

        Returns None if they hold only a handful of bad events.
        """
        start, mature = self._stretch(rise, blocks)
        losses, bad, counts = blocks.losses[start:], blocks.bad[start:], blocks.counts[start:]
        telling = (bad.cumsum() >= _LEAST_BAD) & ((bad > 0).cumsum() >= _LEAST_BAD_BLOCKS)
        telling[: max(0, mature - start - 1)] = False
        if not telling.any():
            return None
        strength = (losses - rise.baseline * counts).cumsum() / np.sqrt(counts.cumsum())
        size = int(np.argmax(np.where(telling, strength, -np.inf))) + 1
        trimmed = np.minimum(losses[:size], np.sort(losses[:size])[-1 - _BURSTS])
        total, counted = float(trimmed.sum()), float(counts[:size].sum())
        events = int(blocks.events[start : start + size].sum())
        error = float(trimmed.std()) * math.sqrt(size) / counted
        return _LossSpan(total / counted, error, events, start + size, total / events)


def _usable(times_us: Numbers, scores: Numbers) -> tuple[Numbers, Numbers]:
    """Drops the events that have no time or no score."""
    times_us, scores = np.asarray(times_us, float), np.asarray(scores, float)
    known = np.isfinite(times_us) & np.isfinite(scores)
    return times_us[known], scores[known]
