"""How the workers divide the label slices among themselves, each deciding for itself.

A worker that should have more names itself a slice's next owner, indexes that slice, and only then
is given it. It then applies all that slice's labels that its own index has not seen applied.
"""

import math
import uuid
from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct, field


class SliceState(Struct, omit_defaults=True):
    """One slice's entry in Redis."""

    owner: str | None = None
    """The only worker that writes this slice's labels."""
    next_owner: str | None = field(default=None, name="heir")
    is_ready: bool = False
    """Whether the next owner has indexed the slice."""
    done_s: float = 0
    """All that had been archived by this wall-clock time is applied."""
    digest: str = field(default="", name="edition")
    """The hash of its bad events. Empty until an owner has stored them."""
    redo_from_us: float | None = None
    """Redis may have lost what was written from then on."""
    redo_id: str = ""

    def ask_to_redo(self, from_us: float) -> None:
        """Asks the owner to write again all that it has written since then."""
        earlier_us = math.inf if self.redo_from_us is None else self.redo_from_us
        self.redo_from_us = min(from_us, earlier_us)
        self.redo_id = uuid.uuid4().hex[:16]


def plan(
    table: Sequence[SliceState], me: str, members: Collection[str], order: Sequence[int]
) -> None:
    """Changes the table as the worker `me` should. `order` has first the slices that it prefers."""
    for state in table:
        if state.next_owner not in members:
            state.next_owner, state.is_ready = None, False
        if state.owner not in members or (state.owner == me and state.is_ready):
            state.owner, state.next_owner, state.is_ready = state.next_owner, None, False
    least, rest = divmod(len(table), len(members))
    most = least + bool(rest)
    preferred = [table[number] for number in order]
    loads = Counter(state.next_owner or state.owner for state in table)
    for state in preferred:
        if not state.owner and loads[me] < most:
            state.owner = me
            loads[me] += 1
    for state in preferred:
        if not (other := state.next_owner or state.owner):
            continue
        if loads[other] > least > loads[me] or loads[other] > most > loads[me]:
            state.next_owner, state.is_ready = None if state.owner == me else me, False
            loads[other] -= 1
            loads[me] += 1
