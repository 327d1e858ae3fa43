"""A layout: the hash tags over which a project's keys are spread.

A cluster keeps all the keys of one tag on one shard. The first layout has the tags 0 to 15, whose
slots are uneven. The others have tags of their own, on slots at equal distances. Tags are stored,
so how they are chosen must not change.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count

TAG_COUNTS = (16, 32, 64, 128, 256, 512, 1024)
FIRST_TAGS, MOST_TAGS = TAG_COUNTS[0], TAG_COUNTS[-1]
SLOTS = 16384
MOST_IMBALANCE = 1.25
"""How many times its even share the busiest shard may get, before more tags are advised."""


@dataclass(frozen=True)
class Layout:
    """One of `TAG_COUNTS` of hash tags, and which of them a digest gets."""

    count: int = FIRST_TAGS

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags' names. The first one also has the keys of which a project has only one."""
        return _tags(self.count)

    def places(self, digests: Sequence[bytes]) -> list[int]:
        """For each digest, the place of its tag."""
        total = self.count
        if total <= 256:
            return [digest[0] % total for digest in digests]
        return [(digest[0] + 256 * digest[1]) % total for digest in digests]

    def digests(self) -> list[bytes]:
        """For each tag, the least digest that gets it."""
        size = 1 if self.count <= 256 else 2
        return [place.to_bytes(size, "little") for place in range(self.count)]

    def imbalance(self, shards: int) -> float:
        """How many times its even share the busiest shard gets, if they have equal slot ranges."""
        by_shard = Counter(slot_of(tag) * shards // SLOTS for tag in self.tags)
        return max(by_shard.values()) * shards / self.count


def slot_of(tag: str) -> int:
    """The cluster's slot for the keys with this tag."""
    from redis.crc import key_slot  # Late, or reading a project file would load the whole client.

    return key_slot(tag.encode())


def tags_for(shards: int) -> int:
    """The fewest tags that load this many shards about evenly, or else the most that there are."""
    fitting = (own for own in TAG_COUNTS if Layout(own).imbalance(shards) <= MOST_IMBALANCE)
    return next(fitting, MOST_TAGS)


@cache
def _tags(total: int) -> tuple[str, ...]:
    """Each tag is the first name, of a letter for the layout and a number, that has its slot."""
    if total == FIRST_TAGS:
        return tuple(map(str, range(total)))
    letter = chr(ord("g") + TAG_COUNTS.index(total))
    step = SLOTS // total
    by_slot: dict[int, str] = {}
    numbers = count()
    while len(by_slot) < total:
        name = f"{letter}{next(numbers):x}"
        if (slot := slot_of(name)) % step == step // 2:
            by_slot.setdefault(slot, name)
    return tuple(by_slot[slot] for slot in sorted(by_slot))
