"""Admission control: a flow takes on only as many requests as it can decide by their deadline."""

from collections import Counter

from riskstream.decisions.pipeline.sequencer import MAX_BATCH

MIN_LIMIT, _MAX_LIMIT = 64, 2 * MAX_BATCH
_INITIAL_LIMIT_PER_S = 1280
"""The limit at the start, for each second of the deadline."""
_TARGET_SHARE = 0.75
"""The share of the deadline to aim for. The rest is for the way in and out, unseen from here."""
_STEEPEST_FALL, _GROWTH = 0.7, 2
"""The least factor by which the limit is multiplied at once, and the step by which it rises."""


class ConcurrencyLimiter:
    """An adaptive limit on a flow's requests in flight, shared fairly between callers.

    It shrinks in proportion while answers are too slow, and grows by a step while it refuses
    callers although answers are quick. Shrinking further would cost throughput, as much of a
    batch's time does not depend on its size.
    """

    def __init__(self, deadline_s: float) -> None:
        self.limit = min(max(deadline_s * _INITIAL_LIMIT_PER_S, MIN_LIMIT), _MAX_LIMIT)
        self._held = Counter[str]()
        self._total = 0
        self._has_refused = False

    def refuses(self, caller: str, coming: int = 0) -> bool:
        """Whether the caller must be refused. One with less than an equal share always gets in.

        `coming` of its requests are about to take their places.
        """
        if self._total + coming < self.limit:
            return False
        share = self.limit / (len(self._held) + (caller not in self._held))
        if self._held[caller] + coming < share:
            return False
        self._has_refused = True
        return True

    def admit(self, caller: str) -> bool:
        """Takes a place for the caller, if there is one. `release` gives it back."""
        if self.refuses(caller):
            return False
        self._held[caller] += 1
        self._total += 1
        return True

    def release(self, caller: str) -> None:
        self._total -= 1
        self._held[caller] -= 1
        if not self._held[caller]:
            del self._held[caller]

    def observe(self, slowest_s: float, deadline_s: float) -> None:
        """Adapts the limit to the longest wait in a batch that has been answered."""
        if slowest_s > (target_s := _TARGET_SHARE * deadline_s):
            if self._total > self.limit / 2:  # Otherwise the load is not what made it slow.
                factor = max(target_s / slowest_s, _STEEPEST_FALL)
                self.limit = max(self.limit * factor, MIN_LIMIT / 2)
        elif self._has_refused:
            self.limit = min(self.limit + _GROWTH, _MAX_LIMIT)
        # Refusals cost CPU too, so while there are any the limit may be under its minimum.
        if not self._has_refused:
            self.limit = max(self.limit, MIN_LIMIT)
        self._has_refused = False
