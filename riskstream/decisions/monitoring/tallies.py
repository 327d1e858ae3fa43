"""The console's live counts: the last quarter of an hour in Redis, summed over all processes.

Time is cut into slots. Each is an expiring hash, `tallies-1:<slot>`, where 1 is the version of the
format. A field is `<kind> <name> <subject>`, and a reader ignores kinds that it does not know.
Counts are added up by Redis, so reading costs the same however many processes there are.
"""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct

from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript, ScriptCall
from riskstream.core.runtime.impairments import Impairment

SLOT_S, SLOTS = 5, 180
"""The length of a slot, and how many are kept."""
LATENCY_BOUNDS_S = 0.001 * 2 ** (np.arange(100) / 4)
"""The upper ends of the buckets, each 19% above the last. The last takes whatever is beyond."""
_LIFE_S = SLOT_S * SLOTS + 60
_WRITE = LuaScript(Path(__file__).with_name("tallies.lua"))
_READ = LuaScript(Path(__file__).with_name("slot.lua"))
ProcessRole = Literal["worker", "archiver", "api"]
TallyField = tuple[str, str, str]
"""A kind, a name with no space in it, and a subject: a flow, or the process itself."""


class RunningFlow(Struct, kw_only=True, omit_defaults=True):
    """What a process decides one flow with."""

    policy: str
    champion: str | None = None
    canary: str | None = None
    rules: dict[str, str] = {}
    """Each rule's version."""
    model_refusal: str | None = None
    """Why it does not run the champion or the canary that it should."""
    filling: list[str] = []
    """The windows that lack some of their history."""


class RunningProject(Struct, omit_defaults=True):
    """The version of the project file that a process runs. Only one that decides has flows."""

    version: str
    refusal: str | None = None
    """Why it has not taken up the version that is in its files."""
    lists: dict[str, str] = {}
    """Each list's version."""
    flows: dict[str, RunningFlow] = {}


class Heartbeat(Struct, kw_only=True):
    """What a process reports of itself once a second."""

    role: str
    host: str
    pid: int
    version: str
    started_s: float
    seen_s: float
    decided: int = 0
    partitions: int = 0
    background_lags_s: dict[str, float] = {}
    """How far behind each kind of background work is that this process does."""
    obstacle: str | None = None
    impairments: list[Impairment] = []
    project: RunningProject | None = None
    """None from a release that does not report it."""
    reads_packs: bool = False
    """Whether its release can use an archive that has been compacted."""

    @property
    def title(self) -> str:
        """The process's name for messages."""
        return f"{self.role} {self.pid} on {self.host}"

    has_stopped: bool = False


class TallySlot(Struct):
    """The counts and heartbeats of one slot of time."""

    values: dict[tuple[str, str], dict[str, int]] = {}
    """By subject and kind, and then by name."""
    processes: dict[str, Heartbeat] = {}


def slot_at(time_s: float) -> int:
    return int(time_s // SLOT_S)


class TallyWriter:
    """Collects a process's counts, and adds them to Redis exactly once."""

    def __init__(self) -> None:
        self._slots = defaultdict[int, Counter[TallyField]](Counter)
        self._writes = 0
        self._unconfirmed: ScriptCall | None = None

    @cached_property
    def _id(self) -> str:
        """Made at the first write, so that a forked process gets one of its own."""
        return uuid.uuid4().hex[:16]

    def at(self, slot: int) -> Counter[TallyField]:
        """The counter to add a slot's counts to."""
        return self._slots[slot]

    async def write(
        self, keyspace: Keyspace, heartbeat: Heartbeat, levels: Mapping[TallyField, int]
    ) -> None:
        """Sends the counts and a heartbeat. `levels` are gauges, which replace what the slot had.

        While Redis is down the counts wait here. A write that was not confirmed is sent again under
        its number, by which the script knows a repeat.
        """
        now = slot_at(heartbeat.seen_s)
        for slot in [slot for slot in self._slots if slot < now - SLOTS]:
            del self._slots[slot]
        if self._unconfirmed:
            await keyspace.run(_WRITE, [self._unconfirmed])
        self._writes += 1
        keys = [keyspace.key(f"tallies-1:writer:{self._id}"), _key(keyspace, now)]
        words: list[bytes | int] = [self._writes, _LIFE_S]
        words += [2, b"HSET", _text(("process", self._id, "")), msgspec.json.encode(heartbeat)]
        for field, level in levels.items():
            words += [2, b"HSET", _text(field), level]
        for slot, counts in self._slots.items():
            keys.append(_key(keyspace, slot))
            for field, count in (+counts).items():
                words += [len(keys), b"HINCRBY", _text(field), count]
        self._slots.clear()
        self._unconfirmed = keys, words
        await keyspace.run(_WRITE, [self._unconfirmed])
        self._unconfirmed = None


class TallyReader:
    """Reads the slots. Old ones change only after an outage, so they are seldom read again."""

    _RECENT = 4
    _ALL_EVERY_S = 30

    def __init__(self, keyspace: Keyspace, count: int = SLOTS) -> None:
        """It reads the latest `count` slots."""
        self._keyspace = keyspace
        self._count = count
        self._read_all_s = 0.0
        self._slots: dict[int, TallySlot] = {}

    async def read(self) -> dict[int, TallySlot]:
        now_s = time.time()
        now = slot_at(now_s)
        is_due = now_s - self._read_all_s > self._ALL_EVERY_S
        first = now - self._count - 1 if is_due else min(max(self._slots), now) - self._RECENT
        wanted = range(first, now + 1)
        replies = await self._keyspace.run(_READ, [([_key(self._keyspace, n)], []) for n in wanted])
        fresh = dict(zip(wanted, map(_decode, replies), strict=True))
        self._slots = fresh if is_due else self._slots | fresh
        self._read_all_s = now_s if is_due else self._read_all_s
        return self._slots


async def is_first_layout_used(keyspace: Keyspace) -> bool:
    """Whether a process has just reported under the first layout's tags."""
    first = Keyspace(None, keyspace.address, keyspace.project)
    now = slot_at(time.time())
    return bool(await keyspace.command("EXISTS", _key(first, now - 1), _key(first, now)))


def _key(keyspace: Keyspace, slot: int) -> bytes:
    return keyspace.key(f"tallies-1:{slot}")


def _text(field: TallyField) -> bytes:
    return " ".join(field).encode()


def _decode(reply: Sequence[bytes]) -> TallySlot:
    slot = TallySlot()
    for field, value in zip(reply[::2], reply[1::2], strict=True):
        try:
            kind, name, subject = field.decode().split(" ", 2)
            if kind == "process":
                slot.processes[name] = msgspec.json.decode(value, type=Heartbeat)
            else:
                slot.values.setdefault((subject, kind), {})[name] = int(value)
        except (ValueError, msgspec.DecodeError):
            continue  # Another version wrote it, during an upgrade.
    return slot
