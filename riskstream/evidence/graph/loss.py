"""Whether Redis has lost a flow's graph.

No record keeps the links, so the restorer cannot write them back as it does the windows. It notes
the loss instead, before it declares Redis whole. The note stays until a backfill or a person clears
it, or until all that was lost would have expired anyway.
"""

from riskstream.core.project.model import Flow
from riskstream.core.project.sections.evidence_graph import GraphSettings
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.impairments import IMPAIRMENTS

_REPORT_FOR_S = 15
_UNCHECKED = (
    "Redis has restarted or lost data, so the graph's evidence is missing until an archiving "
    "process has found out what is gone"
)


class GraphLoss:
    """Reads and writes the note in Redis that says that one flow's graph is lost."""

    def __init__(self, keyspace: Keyspace, flow: Flow, settings: GraphSettings) -> None:
        self._keyspace = keyspace
        self._flow = flow.name
        self._detector = DataLossDetector(keyspace)
        self._lost = keyspace.key(f"graph-lost-1:{flow.name}")
        self._refilled = keyspace.key(f"graph-refilled-1:{flow.name}")
        """There while the graph has been filled, but the rest of Redis is not yet whole."""
        self._retention_ms = (settings.window_us + flow.lateness_us) // 1000

    async def is_noted(self) -> bool:
        return await self._has(self._lost)

    async def is_refilled(self) -> bool:
        """Whether the graph was filled in a Redis that has not been found whole since."""
        return await self._has(self._refilled)

    async def check(self) -> str | None:
        """Says why the graph cannot be trusted now, if it cannot, and reports the impairment."""
        is_whole = await self._detector.is_whole()  # First, as the note is written before that.
        if await self.is_noted():
            problem = (
                "Redis has lost the graph, so its evidence is missing; "
                f"rebuild it with: riskstream backfill {self._flow} FILE"
            )
        elif not is_whole and not await self.is_refilled():
            problem = _UNCHECKED
        else:
            IMPAIRMENTS.clear("graph_lost", self._flow)
            return None
        IMPAIRMENTS.report("graph_lost", self._flow, problem, for_s=_REPORT_FOR_S)
        return problem

    async def note(self) -> None:
        """Notes the loss, unless the graph has been refilled since."""
        if not await self.is_refilled():
            await self._keyspace.command("SET", self._lost, 1, "PX", self._retention_ms)

    async def clear(self) -> None:
        """Has the graph trusted again, also if the restorer is yet to notice the loss."""
        if not await self._detector.is_whole():
            await self._keyspace.command("SET", self._refilled, 1, "PX", self._retention_ms)
        await self._keyspace.command("DEL", self._lost)

    async def forget_refill(self) -> None:
        """Called once Redis is whole, so that an earlier backfill cannot hide the next loss."""
        await self._keyspace.command("DEL", self._refilled)

    async def _has(self, key: bytes) -> bool:
        return bool(await self._keyspace.command("EXISTS", key))
