"""Keeping a flow's pipeline on the current models and policy, with no restart and no gap."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import numpy as np

from riskstream.breaker import Breaker
from riskstream.errors import RiskstreamError, ServiceError
from riskstream.inference.explainer import Explainer
from riskstream.inference.model_config import Placement
from riskstream.inference.scorer import LocalScorer
from riskstream.inference.triton import RefusalError, Triton, TritonScorer, open_triton
from riskstream.keyspace import Keyspace
from riskstream.pipeline.decider import Decider, Fallback, Serving
from riskstream.pipeline.live import LivePipeline, Setup
from riskstream.pipeline.split import Split
from riskstream.project.lineage import window_dependents
from riskstream.project.model import Flow, Project
from riskstream.registry.model import Model
from riskstream.registry.versions import Registry
from riskstream.wiring import NoTriton, Tables, triton_address

log = logging.getLogger(__name__)
_RETRY_S, _PATIENCE_S = 10, 2
_IN_USE_MS = 8000
"""How long after its last use a version stays on Triton. No request takes that long."""


def in_use_key(keyspace: Keyspace, flow: str, version: int) -> bytes:
    return keyspace.key(f"in-use:{flow}:{version}")


@dataclass(frozen=True)
class Loaded:
    serving: Serving
    stateless: Serving | None

    @property
    def model(self) -> Model:
        return self.serving.model


class ModelLoader:
    """Connects to Triton when the first model needs it."""

    def __init__(self, project: Project, resources: AsyncExitStack) -> None:
        self._project, self._resources = project, resources
        self._triton: Triton | None = None

    async def load(self, flow: Flow, model: Model) -> Loaded:
        """Each part scores and explains one row, so that no event pays for a cold start."""
        serving = await asyncio.to_thread(_warmed, model, "no_triton", "local")
        lesser = model.stateless()
        stateless = await asyncio.to_thread(_warmed, lesser, None, "stateless") if lesser else None
        if not self._triton:
            if isinstance(address := triton_address(self._project), NoTriton):
                log.warning(
                    "%s: %s, so model %s runs in this process", flow.name, address.why, model.name
                )
                return Loaded(serving, stateless)
            opening = open_triton(address, self._project.name, check=False)
            self._triton = await self._resources.enter_async_context(opening)
        scorer = TritonScorer(self._triton, model, Placement.of(flow))
        breaker = Breaker(model.name, "Triton", scorer.load, _PATIENCE_S)
        try:
            await scorer.load()
            await scorer.place(scorer.placement)
            log.info("%s: model %s is on Triton at %s", flow.name, model.name, self._triton.address)
        except ServiceError as error:
            if isinstance(error, RefusalError) or "local" not in flow.fallback:
                raise
            breaker.trip("error", str(error))
        assert isinstance(serving.scorer, LocalScorer)
        fallback = Fallback(breaker, scorer.infer, serving.scorer)
        return Loaded(Serving(model, scorer, serving.explainer, fallback), stateless)


def _warmed(model: Model, cause: str | None, tier: str) -> Serving:
    scorer, explainer = LocalScorer(model, cause, tier), Explainer(model)
    row = np.zeros((1, len(model.manifest.inputs)), np.float32)
    scorer.run(row)
    explainer.contributions(row)
    return Serving(model, scorer, explainer)


class FlowServer:
    pipeline: LivePipeline

    def __init__(
        self, project: Project, flow: Flow, keyspace: Keyspace, tables: Tables, loader: ModelLoader
    ) -> None:
        self._project, self._flow, self._keyspace = project, flow, keyspace
        self._tables, self._loader, self._registry = tables, loader, Registry(project, flow)
        self._champion: Loaded | None = None
        self._canary: Loaded | None = None
        self._failures: dict[int, tuple[float, str]] = {}
        self._described = ""

    async def start(self) -> None:
        """A champion that does not load is an error here, as nothing can take its place."""
        project, flow = self._project, self._flow
        if model := self._registry.champion():
            self._champion = await self._loader.load(flow, model)
        self.pipeline = LivePipeline(
            self._keyspace, await self._setup(project, self._champion, None)
        )
        await self.refresh(project)

    async def refresh(self, project: Project) -> None:
        rollout = await asyncio.to_thread(self._registry.journal.state)
        champion, canary = await self._serve(rollout.champion) or self._champion, None
        if rollout.challenger and rollout.challenger.stage == "canary":
            canary = await self._serve(rollout.challenger.version)
        if project is self._project and champion is self._champion and canary is self._canary:
            return
        self.pipeline.use(await self._setup(project, champion, canary))
        self._project, self._champion, self._canary = project, champion, canary
        placement = Placement.of(project.flow(self._flow.name))
        for scorer in (own.serving.scorer for own in (champion, canary) if own):
            if isinstance(scorer, TritonScorer) and scorer.placement != placement:
                await scorer.place(placement)

    async def mark_in_use(self) -> None:
        for serving in filter(None, (self._champion, self._canary)):
            key = in_use_key(self._keyspace, self._flow.name, serving.model.manifest.version)
            with suppress(ServiceError):  # Without Redis, nothing is unloaded either.
                await self._keyspace.command("SET", key, 1, "PX", _IN_USE_MS)

    async def _serve(self, version: int | None) -> Loaded | None:
        for serving in filter(None, (self._champion, self._canary)):
            if serving.model.manifest.version == version:
                return serving
        failed_at, told = self._failures.get(version or 0, (-np.inf, ""))
        if version is None or time.monotonic() < failed_at + _RETRY_S:
            return None
        try:
            model = await asyncio.to_thread(self._registry.load, version)
            return await self._loader.load(self._project.flow(self._flow.name), model)
        except RiskstreamError as error:
            self._failures[version] = time.monotonic(), str(error)
            if str(error) != told:
                log.warning("%s: %s; going on without that version", self._flow.name, error)
            return None

    async def _setup(
        self, project: Project, champion: Loaded | None, canary: Loaded | None
    ) -> Setup:
        flow = project.flow(self._flow.name)

        def build(serving: Serving | None) -> Decider:
            decider = Decider(project, flow, serving)
            try:
                self._registry.keep_policy(decider.policy.stored())
            except RiskstreamError as error:
                log.warning("%s: its policy was not stored: %s", flow.name, error)
            return decider

        main = await asyncio.to_thread(build, champion.serving if champion else None)
        text = f"model {champion.model.name}" if champion else "rules alone"
        text += f", policy {main.policy.version}"
        decider: Decider | Split = main
        if canary:
            decider = Split(
                flow, main, await asyncio.to_thread(build, canary.serving), canary.model.name
            )
            text += f", and {canary.model.name} for {flow.staging.canary_share:.1%} of customers"
        if flow.mode == "shadow":
            text += "; in shadow mode, so its decisions say not to act on them"
        if text != self._described:
            log.info("%s: deciding with %s", flow.name, text)
        self._described = text
        inputs = {i.name for own in (champion, canary) if own for i in own.model.manifest.inputs}
        without_redis: Decider | Split | None = None
        if "stateless" in flow.fallback and champion and not inputs & window_dependents(flow):
            without_redis = decider
        elif "stateless" in flow.fallback and champion and champion.stateless:
            without_redis = await asyncio.to_thread(build, champion.stateless)
        elif "rules" in flow.fallback:
            without_redis = await asyncio.to_thread(build, None)
        return Setup(project, flow, self._tables.enricher(flow), decider, without_redis)
