"""Making a model ready to serve: in this process, and on Triton."""

import asyncio
import logging
from contextlib import AsyncExitStack
from dataclasses import dataclass

import numpy as np

from riskstream.core.addresses import NoTriton, triton_address
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Flow, Project
from riskstream.core.runtime.breaker import CircuitBreaker
from riskstream.decisions.pipeline.served_model import LocalFallback, ServedModel, explainer_of
from riskstream.inference.ensemble_scorer import EnsembleMember, EnsembleScorer
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.registry.model import Model
from riskstream.inference.scorer import LocalScorer
from riskstream.inference.servers.directory import ModelDirectory
from riskstream.inference.servers.pool import open_pool
from riskstream.inference.servers.router import RoutedScorer, Router
from riskstream.inference.triton.backends import chosen_backends
from riskstream.inference.triton.client import Triton, TritonRefusalError, TritonScorer, open_triton
from riskstream.inference.triton.model_config import Placement

log = logging.getLogger(__name__)
_PATIENCE_S = 2
OnTriton = TritonScorer | RoutedScorer


@dataclass(frozen=True)
class LoadedModel:
    """A model that is ready to decide with, its stateless model, and its parts on Triton."""

    serving: ServedModel
    stateless: ServedModel | None
    on_triton: tuple[OnTriton, ...] = ()

    @property
    def model(self) -> Model:
        return self.serving.model

    async def place(self, flow: Flow) -> None:
        """Follows the project file, where it now wants the model run otherwise."""
        placement = Placement.of(flow)
        for scorer in self.on_triton:
            if scorer.placement != placement:
                await scorer.place(placement)

    async def refresh_servers(self) -> None:
        routed = [scorer for scorer in self.on_triton if isinstance(scorer, RoutedScorer)]
        await asyncio.gather(*(scorer.refresh_servers() for scorer in routed))


class ModelLoader:
    """Loads a worker's models. It connects to Triton when the first model needs it."""

    def __init__(self, project: Project, resources: AsyncExitStack) -> None:
        chosen_backends()  # A misspelt one is an error now, and not at the first promotion.
        self._project = project
        self._resources = resources
        self._triton: Triton | Router | None = None
        self.directory = ModelDirectory()

    async def load(self, flow: Flow, model: Model) -> LoadedModel:
        """Loads a model in this process, and on Triton if there is one."""
        serving = await asyncio.to_thread(_warmed, model, "no_triton", "local")
        second = model.stateless()
        stateless = await asyncio.to_thread(_warmed, second, None, "stateless") if second else None
        if not self._triton:
            address = triton_address(self._project)
            if isinstance(address, NoTriton):
                log.warning(
                    "%s: %s, so model %s runs in this process", flow.name, address.why, model.name
                )
                return LoadedModel(serving, stateless)
            self._triton = await self._connect(address)
        local = serving.scorer
        assert isinstance(local, LocalScorer)
        if not (members := model.members()):
            scorer, breaker = await self._on_triton(flow, model, model.name)
            fallback = LocalFallback(breaker, scorer.infer, local)
            served = ServedModel(model, scorer, serving.explainer, fallback)
            return LoadedModel(served, stateless, (scorer,))
        found = {n: await self._on_triton(flow, m, f"{m.name} ({n})") for n, m in members.items()}
        callers = {n: EnsembleMember(s, s.infer, breaker) for n, (s, breaker) in found.items()}
        served = ServedModel(model, EnsembleScorer(local, callers), serving.explainer)
        return LoadedModel(served, stateless, tuple(scorer for scorer, _ in found.values()))

    async def _connect(self, address: str) -> Triton | Router:
        project = self._project
        enter = self._resources.enter_async_context
        if "," not in address:
            return await enter(open_triton(address, project.name, check=False))
        return Router(await enter(open_pool(address, project.name, project.triton)), self.directory)

    async def _on_triton(
        self, flow: Flow, part: Model, title: str
    ) -> tuple[OnTriton, CircuitBreaker]:
        """Loads one part. If Triton is away and the flow may fall back, the part's breaker starts
        open.
        """
        assert self._triton
        triton = self._triton
        placement = Placement.of(flow)
        scorer = (
            RoutedScorer(triton, part, title, placement, flow.deadline_us)
            if isinstance(triton, Router)
            else TritonScorer(triton, part, placement)
        )
        breaker = CircuitBreaker(title, "Triton", scorer.load, _PATIENCE_S)
        try:
            await scorer.load()
            await scorer.place(scorer.placement)
            if isinstance(triton, Triton):
                log.info("%s: model %s is on Triton at %s", flow.name, title, triton.address)
        except ServiceError as error:
            if isinstance(error, TritonRefusalError) or "local" not in flow.fallback:
                raise
            breaker.trip("error", str(error))
        return scorer, breaker


def served_neighbours(tier: Model) -> ServedModel:
    """A version's `neighbours` tier, which has scored a row."""
    scorer = LocalScorer(tier, None, "neighbours")
    scorer.run(np.zeros((1, len(tier.manifest.inputs)), np.float32))
    return ServedModel(tier, scorer, explainer_of(tier))


def _warmed(model: Model, cause: str | None, tier: str) -> ServedModel:
    """A model in this process that has scored and explained a row, so no event pays for a cold
    start.
    """
    scorer = LocalScorer(model, cause, tier)
    explainer = Explainer(model)
    row = np.zeros((1, len(model.manifest.inputs)), np.float32)
    scorer.run(row)
    explainer.contributions(row)
    return ServedModel(model, scorer, explainer)
