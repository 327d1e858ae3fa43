"""What the drift agent has seen of the audit topic, which spares the restorer from reading it."""

import math
import time
from collections.abc import Mapping

_CURRENT_S = 30
"""If the drift agent is further behind, the restorer does not wait for it."""


class Screening:
    """The stretch of the audit topic that the drift agent has seen since the restorer asked."""

    def __init__(self) -> None:
        self._start: dict[int, int] = {}
        self._end: dict[int, int] = {}
        self._safe_us = math.inf
        self.checked_s = 0.0
        """The drift agent has seen all decisions up to this wall-clock time."""

    def note(self, start: Mapping[int, int], end: Mapping[int, int], safe_us: float) -> None:
        """Notes a stretch whose decisions Redis has confirmed, none of them before `safe_us`."""
        if start != self._end:
            self._start = dict(start)
        self._end = dict(end)
        self._safe_us = min(self._safe_us, safe_us)

    def skip(self, offsets: Mapping[int, int], lost_us: float) -> dict[int, int] | None:
        """How far a restorer at these offsets may go on without reading. None if it must read.

        It has to write back what was decided without Redis, or no later than `lost_us`.
        """
        start, safe_us = self._start, self._safe_us
        self._start, self._safe_us = self._end, math.inf
        has_gap = any(offsets.get(n, 0) < first for n, first in start.items())
        if has_gap or safe_us <= lost_us or time.time() - self.checked_s > _CURRENT_S:
            return None
        return {**offsets, **{n: max(end, offsets.get(n, 0)) for n, end in self._end.items()}}
