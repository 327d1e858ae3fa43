"""A worker's copies of the tails that it has read, which spare Redis from sending them again.

Redis stays the truth. A copy is used only if the script finds that the tail still ends in the
copy's stamp, in the very call that adds to it. So a write by anyone else, an erasure or a loss of
data is always noticed.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

MAX_BYTES = 40 << 20
"""For each flow. The copies that were used longest ago give way."""
_ENTRY_BYTES = 250
"""What Python needs for a copy, besides its content."""
_WORTH_A_COPY = 200
"""A shorter tail costs no more to send than to check, so a rarely seen card takes no room."""


class TailCache:
    """Copies of one flow's tails, by key."""

    def __init__(self) -> None:
        self._copies: dict[bytes, bytes] = {}
        self._content_bytes = 0

    @property
    def size_bytes(self) -> int:
        return self._content_bytes + _ENTRY_BYTES * len(self._copies)

    def take(self, keys: Sequence[bytes]) -> list[bytes]:
        """Takes these keys' copies out. One that is lacking is empty."""
        copies = [self._copies.pop(key, b"") for key in keys]
        self._content_bytes -= sum(map(len, copies))
        return copies

    def keep(self, tails: Iterable[tuple[bytes, bytes]]) -> None:
        """Puts in copies, each with its key."""
        kept = {key: tail for key, tail in tails if len(tail) > _WORTH_A_COPY}
        for key in kept.keys() & self._copies.keys():  # Two batches had it under way at once.
            self._content_bytes -= len(self._copies.pop(key))
        self._copies |= kept
        self._content_bytes += sum(map(len, kept.values()))
        while self.size_bytes > MAX_BYTES:  # Many at once: a dict is slow to find its first item.
            self.take(list(islice(self._copies, len(self._copies) // 32 + 1)))
