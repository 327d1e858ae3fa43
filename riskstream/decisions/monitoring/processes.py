"""The deployment's processes, as their latest heartbeats in Redis describe them."""

import time

from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.layout import FIRST_TAGS
from riskstream.core.runtime.impairments import IMPAIRMENTS, Impairment
from riskstream.decisions.monitoring.summary import FORGOTTEN_S, SILENT_S, latest_heartbeats
from riskstream.decisions.monitoring.tallies import (
    SLOT_S,
    Heartbeat,
    ProcessRole,
    TallyReader,
    is_first_layout_used,
)

EVERY_S = 2
"""How often `ProcessList.refresh` should be called."""
_ABSENT_S = 15
"""Long enough for a process to start, or for one to take over from another."""
_NO_ARCHIVER = (
    "no archiving process is reporting, so decisions are not archived, labels are not counted and "
    "drift is not watched; start one with: riskstream worker --only archive"
)
_OLD_TAGS = (
    "a process of an earlier release uses the 16 hash tags that this project has left, so it "
    "shares no ledger and no windows with the others; stop it"
)


async def running_processes(keyspace: Keyspace) -> list[Heartbeat]:
    """The heartbeats of the processes that are running now."""
    slots = await TallyReader(keyspace, SILENT_S // SLOT_S).read()
    now_s = time.time()
    heartbeats = latest_heartbeats(slots.values(), now_s)
    return [own for own in heartbeats if now_s - own.seen_s < SILENT_S]


class ProcessList:
    """Every worker, archiving process and API replica of the project, and what each reports."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._tallies = TallyReader(keyspace, FORGOTTEN_S // SLOT_S)
        self.heartbeats: list[Heartbeat] = []
        """The last of each process, also of one that fell silent a short while ago."""
        self.read_s: float | None = None
        """When Redis last answered."""
        self._watching_since_s = time.time()
        self._seen_s: dict[str, float] = {}
        """The latest heartbeat's time, by role."""

    async def refresh(self) -> None:
        """Reads the heartbeats, and reports it if no process is archiving."""
        was_current = self.is_current
        slots = await self._tallies.read()
        self.read_s = time.time()
        self.heartbeats = latest_heartbeats(slots.values(), self.read_s)
        for own in self.heartbeats:
            self._seen_s[own.role] = max(own.seen_s, self._seen_s.get(own.role, 0))
        if not was_current:  # While Redis was away, no other process could report either.
            self._watching_since_s = self.read_s
        IMPAIRMENTS.replace("no_archiver", {"": _NO_ARCHIVER} if self.lacks("archiver") else {})
        if self._keyspace.layout.count != FIRST_TAGS:
            is_used = await is_first_layout_used(self._keyspace)
            IMPAIRMENTS.replace("redis_tags_differ", {"": _OLD_TAGS} if is_used else {})

    def lacks(self, role: ProcessRole) -> bool:
        """Whether it is known that no process with this role has reported for a while."""
        since_s = max(self._watching_since_s, self._seen_s.get(role, 0))
        return (self.read_s or 0) - since_s > _ABSENT_S

    @property
    def is_current(self) -> bool:
        """Whether the list is recent. If not, nothing is known of the other processes."""
        return self.read_s is not None and time.time() - self.read_s < SILENT_S

    def running(self) -> list[Heartbeat]:
        """The heartbeats of the processes that are known to be running now."""
        return [own for own in self.heartbeats if time.time() - own.seen_s < SILENT_S]

    def impairments(self) -> list[Impairment]:
        """What is wrong in any process, once for each kind and subject, and the gravest first."""
        reported = [each for own in self.running() for each in own.impairments]
        found: dict[tuple[str, str], Impairment] = {}
        for each in sorted([*IMPAIRMENTS.current(), *reported], key=_gravest_first):
            found.setdefault((each.kind, each.subject), each)
        return list(found.values())


def _gravest_first(impairment: Impairment) -> tuple[bool, float]:
    return impairment.severity != "critical", impairment.since_s
