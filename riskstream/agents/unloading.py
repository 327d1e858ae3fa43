"""Taking retired versions off Triton, once no worker uses them."""

import asyncio
from contextlib import AsyncExitStack

from riskstream.agents.serving import in_use_key
from riskstream.agents.watching import DriftAgent
from riskstream.errors import ServiceError
from riskstream.inference.triton import BULK_SUFFIX, Triton, open_triton
from riskstream.keyspace import Keyspace
from riskstream.project.model import Project
from riskstream.registry.rollout import Journal
from riskstream.wiring import triton_if_any


class Unloader:
    def __init__(
        self, project: Project, keyspace: Keyspace, agent: DriftAgent, resources: AsyncExitStack
    ) -> None:
        self._project, self._keyspace, self._agent = project, keyspace, agent
        self._resources = resources
        self._triton: Triton | None = None
        self._unused: set[str] = set()

    async def sweep(self) -> None:
        """Two sweeps in a row must find a version unused, as a gate may just have loaded it."""
        before, self._unused = self._unused, set()
        for flow, steward in list(self._agent.stewards.items()):
            rollout = steward.rollout
            if not rollout.champion or rollout.is_training or not (triton := await self._connect()):
                continue
            wanted = (rollout.champion, rollout.challenger and rollout.challenger.version)
            try:
                loaded = await triton.loaded(flow)
            except ServiceError:  # The deciding agents report it, and it has forgotten them all.
                return
            for name, version in loaded.items():
                key = in_use_key(self._keyspace, flow, version)
                if version in wanted or await self._keyspace.command("EXISTS", key):
                    continue
                self._unused.add(name)
                if name in before:
                    await triton.unload(name)
                    if not name.endswith(BULK_SUFFIX):
                        await asyncio.to_thread(_record, steward.registry.journal, version)

    async def _connect(self) -> Triton | None:
        if not self._triton and (address := triton_if_any(self._project)):
            opening = open_triton(address, self._project.name, check=False)
            self._triton = await self._resources.enter_async_context(opening)
        return self._triton


def _record(journal: Journal, version: int) -> None:
    with journal.change() as change:
        change.record("unloaded", version, f"{change.name(version)} is unloaded from Triton.")
