"""Keeping a flow's pipeline on the current models and policy, with no restart and no gap."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack

import numpy as np

from riskstream.errors import RiskstreamError
from riskstream.inference.explainer import Explainer
from riskstream.inference.scorer import LocalScorer, Scorer
from riskstream.inference.triton import Triton, TritonScorer, open_triton
from riskstream.keyspace import Keyspace
from riskstream.pipeline.decider import Decider, Serving
from riskstream.pipeline.live import LivePipeline
from riskstream.pipeline.split import Split
from riskstream.project.model import Flow, Project
from riskstream.registry.model import Model
from riskstream.registry.versions import Registry
from riskstream.wiring import NoTriton, Tables, triton_address

log = logging.getLogger(__name__)
_RETRY_S = 10
_IN_USE_MS = 8000
"""How long after its last use a version stays on Triton. No request takes that long."""


def in_use_key(keyspace: Keyspace, flow: str, version: int) -> bytes:
    return keyspace.key(f"in-use:{flow}:{version}")


class ModelLoader:
    """Connects to Triton when the first model needs it."""

    def __init__(self, project: Project, resources: AsyncExitStack) -> None:
        self._project, self._resources = project, resources
        self._triton: Triton | None = None

    async def load(self, model: Model) -> Serving:
        """It scores and explains one row, so that no event pays for a cold start."""
        flow, scorer = model.manifest.flow, await self._scorer(model)
        row = np.zeros((1, len(model.manifest.inputs)), np.float32)
        await scorer.score(row)
        explainer = await asyncio.to_thread(Explainer, model)
        await asyncio.to_thread(explainer.contributions, row)
        if self._triton:
            log.info("%s: model %s is on Triton at %s", flow, model.name, self._triton.address)
        return Serving(model, scorer, explainer)

    async def _scorer(self, model: Model) -> Scorer:
        if not self._triton:
            if isinstance(address := triton_address(self._project), NoTriton):
                flow = model.manifest.flow
                log.warning(
                    "%s: %s, so model %s runs in this process", flow, address.why, model.name
                )
                return await asyncio.to_thread(LocalScorer, model, "no_triton")
            opening = open_triton(address, self._project.name)
            self._triton = await self._resources.enter_async_context(opening)
        scorer = TritonScorer(self._triton, model)
        await scorer.load()
        return scorer


class FlowServer:
    pipeline: LivePipeline

    def __init__(
        self, project: Project, flow: Flow, keyspace: Keyspace, tables: Tables, loader: ModelLoader
    ) -> None:
        self._project, self._flow, self._keyspace = project, flow, keyspace
        self._tables, self._loader, self._registry = tables, loader, Registry(project, flow)
        self._champion: Serving | None = None
        self._canary: Serving | None = None
        self._failures: dict[int, tuple[float, str]] = {}
        self._described = ""

    async def start(self) -> None:
        """A champion that does not load is an error here, as nothing can take its place."""
        project, flow = self._project, self._flow
        if model := self._registry.champion():
            self._champion = await self._loader.load(model)
        decider = await self._decider(project, self._champion, None)
        self.pipeline = LivePipeline(
            project, flow, self._keyspace, self._tables.enricher(flow), decider
        )
        await self.refresh(project)

    async def refresh(self, project: Project) -> None:
        rollout = await asyncio.to_thread(self._registry.journal.state)
        champion, canary = await self._serve(rollout.champion) or self._champion, None
        if rollout.challenger and rollout.challenger.stage == "canary":
            canary = await self._serve(rollout.challenger.version)
        if project is self._project and champion is self._champion and canary is self._canary:
            return
        flow, decider = (
            project.flow(self._flow.name),
            await self._decider(project, champion, canary),
        )
        self.pipeline.use(project, flow, self._tables.enricher(flow), decider)
        self._project, self._champion, self._canary = project, champion, canary

    async def mark_in_use(self) -> None:
        for serving in filter(None, (self._champion, self._canary)):
            key = in_use_key(self._keyspace, self._flow.name, serving.model.manifest.version)
            await self._keyspace.command("SET", key, 1, "PX", _IN_USE_MS)

    async def _serve(self, version: int | None) -> Serving | None:
        for serving in filter(None, (self._champion, self._canary)):
            if serving.model.manifest.version == version:
                return serving
        failed_at, told = self._failures.get(version or 0, (-np.inf, ""))
        if version is None or time.monotonic() < failed_at + _RETRY_S:
            return None
        try:
            return await self._loader.load(await asyncio.to_thread(self._registry.load, version))
        except RiskstreamError as error:
            self._failures[version] = time.monotonic(), str(error)
            if str(error) != told:
                log.warning("%s: %s; going on without that version", self._flow.name, error)
            return None

    async def _decider(
        self, project: Project, champion: Serving | None, canary: Serving | None
    ) -> Decider | Split:
        flow = project.flow(self._flow.name)

        def build(serving: Serving | None) -> Decider:
            decider = Decider(project, flow, serving)
            try:
                self._registry.keep_policy(decider.policy.stored())
            except RiskstreamError as error:
                log.warning("%s: its policy was not stored: %s", flow.name, error)
            return decider

        main = await asyncio.to_thread(build, champion)
        text = f"model {champion.model.name}" if champion else "rules alone"
        text += f", policy {main.policy.version}"
        decider: Decider | Split = main
        if canary:
            decider = Split(flow, main, await asyncio.to_thread(build, canary), canary.model.name)
            text += f", and {canary.model.name} for {flow.staging.canary_share:.1%} of customers"
        if flow.mode == "shadow":
            text += "; in shadow mode, so its decisions say not to act on them"
        if text != self._described:
            log.info("%s: deciding with %s", flow.name, text)
        self._described = text
        return decider
