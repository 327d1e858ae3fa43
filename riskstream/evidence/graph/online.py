"""The graph in Redis, with each log as a sorted set that is scored by event time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from riskstream.core.project.model import Flow
from riskstream.core.project.sections.evidence_graph import GraphSettings
from riskstream.core.readers.labels import LabelMarks
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript
from riskstream.core.times import now_us
from riskstream.evidence.graph.edges import ImportedEdges
from riskstream.evidence.graph.links import LinkedApplication
from riskstream.evidence.graph.logs import (
    EVENT_SIZE,
    GraphEntry,
    GraphQuery,
    Log,
    Row,
    entries_of,
    event_digest,
    mark_entries,
)
from riskstream.evidence.graph.walk import Neighbourhood, decode_application, walk

_READ, _WRITE = (LuaScript(Path(__file__).with_name(name)) for name in ("read.lua", "write.lua"))
_MOST_ROWS = 2048
_WRITES_AT_ONCE = 500
_Write = tuple[GraphEntry, bytes]
"""An entry, and the prefix of the rows at its time that it replaces. Empty content only deletes."""


class OnlineGraph:
    """Reads and writes one flow's graph in Redis."""

    def __init__(self, keyspace: Keyspace, flow: Flow, settings: GraphSettings) -> None:
        self._keyspace = keyspace
        self._purpose = f"graph1:{flow.name}"
        self._settings = settings
        self.retention_us = settings.window_us + flow.lateness_us

    async def add(self, applications: Iterable[LinkedApplication]) -> None:
        await self._write([(entry, b"") for own in applications for entry in entries_of(own)])

    async def set_marks(self, applications: Sequence[LinkedApplication], marks: LabelMarks) -> None:
        """Replaces all that was known of these applications' labels."""
        events = (event_digest(own.event_id) for own in applications)
        await self._write(list(zip(mark_entries(applications, marks), events, strict=True)))

    async def neighbourhood(
        self, application: LinkedApplication, edges: ImportedEdges
    ) -> Neighbourhood:
        """Walks the graph from an application, with one read of Redis for each step."""
        steps = walk(application, self._settings, edges)
        step = next(steps)
        while isinstance(step, GraphQuery):
            step = steps.send(await self._read(step))
        return step

    async def forget(self, applicant: bytes, event_id: str | None = None) -> int:
        """Erases an applicant's applications, or one of them, and returns how many that was."""
        own: list[Log] = [("marks", applicant), ("applications", applicant)]
        (rows,) = await self._read(GraphQuery(own[1:], -(2**62), 2**62, _MOST_ROWS))
        wanted = b"" if event_id is None else event_digest(event_id)
        rows = [row for row in rows if row[1].startswith(wanted)]
        writes: list[_Write] = []
        for time_us, content in rows:
            event = content[:EVENT_SIZE]
            for link in decode_application(content)[1]:
                writes.append((GraphEntry(("uses", link.value), time_us, b""), applicant + event))
            writes += [(GraphEntry(log, time_us, b""), event) for log in own]
        await self._write(writes)
        if event_id is None:
            await self._keyspace.command("DEL", *map(self._key, own))
        return len(rows)

    def _key(self, log: Log) -> bytes:
        return self._keyspace.keys(f"{self._purpose}:{log[0]}", [log[1]])[0]

    async def _read(self, query: GraphQuery) -> list[list[Row]]:
        groups = self._keyspace.groups([digest for _, digest in query.logs])
        bounds = query.after_us, query.until_us, query.most
        requests = [([self._key(query.logs[n]) for n in group], bounds) for group in groups]
        found: list[list[Row]] = [[] for _ in query.logs]
        for group, replies in zip(groups, await self._keyspace.run(_READ, requests), strict=True):
            for n, flat in zip(group, replies, strict=True):
                found[n] = [(int(float(t)), c) for c, t in zip(flat[::2], flat[1::2], strict=True)]
        return found

    async def _write(self, writes: Sequence[_Write]) -> None:
        for start in range(0, len(writes), _WRITES_AT_ONCE):
            part = writes[start : start + _WRITES_AT_ONCE]
            requests = []
            latest_us = now_us()
            for group in self._keyspace.groups([entry.log[1] for entry, _ in part]):
                arguments: list[bytes | int] = [self.retention_us // 1000, _MOST_ROWS]
                for entry, replaced in (part[n] for n in group):
                    # A date far in the future must not make all the others expire.
                    expired_us = min(entry.time_us, latest_us) - self.retention_us
                    arguments += [entry.time_us, expired_us, replaced, entry.content]
                requests.append(([self._key(part[n][0].log) for n in group], arguments))
            await self._keyspace.run(_WRITE, requests)
