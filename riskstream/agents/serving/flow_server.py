"""Keeping a flow's pipeline on the current models and project file, with no restart and no gap."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from riskstream.agents.serving.model_loader import LoadedModel, ModelLoader, served_neighbours
from riskstream.core.errors import RiskstreamError, ServiceError, name_some
from riskstream.core.privacy import scrub
from riskstream.core.project.lineage import window_dependents
from riskstream.core.project.model import Experiment, Flow, Project
from riskstream.core.project.versions import rule_versions
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.telemetry import printable
from riskstream.decisions.checks.flow_warnings import FlowWarning, warnings_at_load
from riskstream.decisions.monitoring.metrics import MODELS
from riskstream.decisions.monitoring.tallies import RunningFlow
from riskstream.decisions.pipeline.live import FlowRuntime, LivePipeline
from riskstream.decisions.pipeline.served_model import ServedModel
from riskstream.decisions.pipeline.split import (
    AnyDecider,
    TrafficSplit,
    arm_deciders,
    in_canary,
    joined,
)
from riskstream.feature_store.enricher import Enricher
from riskstream.inference.neighbours.loading import usable_neighbours
from riskstream.inference.registry.experiments import running_experiment
from riskstream.inference.registry.model import InputMismatchError, Manifest, input_mismatch
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry

log = logging.getLogger(__name__)
_RETRY_S = 10
_IN_USE_MS = 8000
"""How long after its last use a version stays on Triton. No request takes that long."""


def in_use_key(keyspace: Keyspace, flow: str, version: int) -> bytes:
    """The Redis key whose presence tells `ModelUnloader` that some process uses this version."""
    return keyspace.key(f"in-use:{flow}:{version}")


def deciding_versions(rollout: RolloutState) -> tuple[int | None, int | None]:
    """The versions that should decide: the champion, and the canary."""
    challenger = rollout.challenger
    canary = challenger.version if challenger and challenger.stage == "canary" else None
    return rollout.champion, canary


def check_inputs(manifest: Manifest, flow: Flow) -> None:
    """Raises if a model that is in use could not go on under this version of its flow."""
    if problem := input_mismatch(manifest, flow):
        raise InputMismatchError(
            f"model {flow.name}/{manifest.version} needs {problem}; "
            f"restore it, or run: riskstream train {flow.name} FILE --champion"
        )


@dataclass(frozen=True)
class Serving:
    """One version of a flow with its models: all that is needed to decide with it."""

    runtime: FlowRuntime
    champion: LoadedModel | None
    canary: LoadedModel | None
    policy: str
    rules: dict[str, str]
    """Each rule's version."""
    warnings: list[FlowWarning]
    experiment: Experiment | None
    """The flow's experiment, unless it has been ended."""
    index_problem: str | None = None
    """Why the `neighbours` tier cannot decide, although the flow allows it."""

    @property
    def models(self) -> list[LoadedModel]:
        return [own for own in (self.champion, self.canary) if own]

    def description(self) -> str:
        flow = self.runtime.flow
        text = f"model {self.champion.model.name}" if self.champion else "rules alone"
        text += f", policy {self.policy}"
        if self.canary:
            share = flow.rollout.canary_share
            text += f", and {self.canary.model.name} for {share:.1%} of customers"
        if own := self.experiment:
            text += f", and the experiment {own.name} for {own.share:.1%} of customers"
        elif flow.experiment:
            text += f"; the experiment {flow.experiment.name} has been ended"
        if flow.mode == "shadow":
            text += "; in shadow mode, so its decisions say not to act on them"
        return text


class _Failure(NamedTuple):
    """Why a version did not load for one version of the flow, and when."""

    flow: Flow
    at: float
    text: str


class FlowServer:
    """Owns one flow's pipeline, and swaps in new models and versions of the flow between batches.

    A version of the flow is given as its `Enricher`, which holds the project, flow and tables.
    """

    pipeline: LivePipeline
    _serving: Serving
    _rollout: RolloutState

    def __init__(
        self, project: Project, flow: Flow, keyspace: Keyspace, loader: ModelLoader
    ) -> None:
        self._name = flow.name
        self._keyspace = keyspace
        self._loader = loader
        self._registry = ModelRegistry(project, flow)
        self._failures: dict[int, _Failure] = {}
        self._refusal: str | None = None
        self._warned: list[FlowWarning] = []
        self._index_tried_at = time.monotonic()

    async def start(self, enricher: Enricher) -> None:
        """Loads the models and makes the pipeline. A champion that does not load is an error."""
        champion = None
        if model := await asyncio.to_thread(self._registry.champion):
            champion = await self._loader.load(enricher.flow, model)
        self._serving = await asyncio.to_thread(self._build, enricher, champion, None)
        self.pipeline = LivePipeline(self._keyspace, self._serving.runtime)
        self._announce("")
        await self.refresh()

    async def refresh(self) -> None:
        """Switches to the models that the journal names, and drops an experiment that has ended."""
        self._rollout = await asyncio.to_thread(self._registry.journal.state)
        serving = self._serving
        enricher = serving.runtime.enricher
        champion, canary = await self._models_for(enricher)
        has_ended = serving.experiment and not await asyncio.to_thread(
            running_experiment, enricher.project, enricher.flow
        )
        has_others = champion is not serving.champion or canary is not serving.canary
        if has_ended or has_others or await self._is_index_mended():
            await self.switch(await asyncio.to_thread(self._build, enricher, champion, canary))
        self._report_refused_models()
        self._report_index()
        self._report_filling_windows()

    async def prepare(self, enricher: Enricher) -> Serving:
        """Makes another version of the flow ready for `switch`. Raises if a model does not fit."""
        champion, canary = await self._models_for(enricher)
        for own in filter(None, (champion, canary)):
            check_inputs(own.model.manifest, enricher.flow)
        return await asyncio.to_thread(self._build, enricher, champion, canary)

    async def switch(self, serving: Serving) -> None:
        """Has later batches decided with it. New fields or features need Redis to answer."""
        before = self._serving
        await self.pipeline.switch(serving.runtime)
        self._serving = serving
        flow = serving.runtime.flow
        self._announce(before.description())
        for own in serving.models:
            await own.place(flow)

    def running(self) -> RunningFlow:
        """What it decides with, for the heartbeat."""
        serving = self._serving
        return RunningFlow(
            policy=serving.policy,
            champion=serving.champion.model.name if serving.champion else None,
            canary=serving.canary.model.name if serving.canary else None,
            rules=serving.rules,
            model_refusal=self._refusal,
            filling=self.pipeline.filling(),
        )

    async def refresh_routes(self) -> None:
        await asyncio.gather(*(own.refresh_servers() for own in self._serving.models))

    async def mark_in_use(self) -> None:
        for own in self._serving.models:
            key = in_use_key(self._keyspace, self._name, own.model.manifest.version)
            with suppress(ServiceError):  # Without Redis, nothing is unloaded either.
                await self._keyspace.command("SET", key, 1, "PX", _IN_USE_MS)

    def _announce(self, earlier: str) -> None:
        """Puts the models in the metrics, and logs what it decides with if that has changed."""
        serving = self._serving
        for labels in [labels for labels in MODELS if labels[0] == self._name]:
            del MODELS[labels]
        for stage, own in (("champion", serving.champion), ("canary", serving.canary)):
            if own:
                MODELS[self._name, own.model.name, stage] = 1
        for warning in serving.warnings:
            if warning not in self._warned:
                log.warning("%s", printable(str(warning)))
        self._warned = serving.warnings
        if (text := serving.description()) != earlier:
            log.info("%s: deciding with %s", self._name, text)

    def _report_refused_models(self) -> None:
        loaded = {own.model.manifest.version for own in self._serving.models}
        missing = (n for n in deciding_versions(self._rollout) if n and n not in loaded)
        self._refusal = "; ".join(self._failures[version].text for version in missing) or None
        if self._refusal:
            text = f"{self._refusal}; going on without that version"
            IMPAIRMENTS.report("model_refused", self._name, text)
        else:
            IMPAIRMENTS.clear("model_refused", self._name)

    def _report_index(self) -> None:
        if problem := self._serving.index_problem:
            text = f"going on without the neighbours tier: {problem}"
            IMPAIRMENTS.report("neighbours_unusable", self._name, text, "warning")
        else:
            IMPAIRMENTS.clear("neighbours_unusable", self._name)

    async def _is_index_mended(self) -> bool:
        """Whether an index that did not load does now. It is tried once in a while."""
        serving = self._serving
        if not serving.index_problem or time.monotonic() < self._index_tried_at + _RETRY_S:
            return False
        self._index_tried_at = time.monotonic()
        _, problem = await asyncio.to_thread(
            self._neighbours, serving.runtime.flow, serving.champion
        )
        return not problem

    def _neighbours(
        self, flow: Flow, champion: LoadedModel | None
    ) -> tuple[ServedModel | None, str | None]:
        """The champion's `neighbours` tier if the flow allows it, or why it does not load."""
        if not champion or "neighbours" not in flow.fallback:
            return None, None
        try:
            tier = usable_neighbours(self._registry, champion.model.manifest, flow)
            return served_neighbours(tier), None
        except RiskstreamError as error:
            return None, str(error)

    def _report_filling_windows(self) -> None:
        if not (filling := self.pipeline.filling()):
            IMPAIRMENTS.clear("window_filling", self._name)
            return
        text = describe_filling(self._serving.runtime.flow, filling)
        IMPAIRMENTS.report("window_filling", self._name, text, "warning")

    async def _models_for(
        self, enricher: Enricher
    ) -> tuple[LoadedModel | None, LoadedModel | None]:
        """The champion and the canary. If a new champion does not load, the present one stays."""
        versions = deciding_versions(self._rollout)
        champion, canary = [await self._loaded(enricher, version) for version in versions]
        return champion or self._serving.champion, canary

    async def _loaded(self, enricher: Enricher, version: int | None) -> LoadedModel | None:
        """That version, ready to serve. None if it does not load; it is tried again later."""
        if version is None:
            return None
        for own in self._serving.models:
            if own.model.manifest.version == version:
                return own
        flow = enricher.flow
        failure = self._failures.get(version)
        if failure and failure.flow is flow and time.monotonic() < failure.at + _RETRY_S:
            return None
        try:
            model = await asyncio.to_thread(ModelRegistry(enricher.project, flow).load, version)
            return await self._loader.load(flow, model)
        except RiskstreamError as error:
            self._failures[version] = _Failure(flow, time.monotonic(), scrub(str(error)))
            return None

    def _build(
        self, enricher: Enricher, champion: LoadedModel | None, canary: LoadedModel | None
    ) -> Serving:
        """Builds the deciders: the champion's, the canary's, and the one for when Redis is down."""
        project, flow = enricher.project, enricher.flow
        experiment = running_experiment(project, flow)
        versions = []

        def build(served: ServedModel | None) -> AnyDecider:
            arms = arm_deciders(project, flow, served, experiment)
            versions.append(arms[0].policy.version)
            try:
                for arm in arms:
                    self._registry.save_policy(arm.policy.stored())
            except RiskstreamError as error:
                log.warning("%s: its policy was not stored: %s", flow.name, error)
            return joined(arms, experiment)

        decider = build(champion.serving if champion else None)
        if canary:
            choose = partial(in_canary, flow, canary.model.name)
            decider = TrafficSplit(decider, build(canary.serving), choose)
        inputs = {i.name for own in (champion, canary) if own for i in own.model.manifest.inputs}
        without_redis: AnyDecider | None = None
        neighbours, index_problem = self._neighbours(flow, champion)
        if flow.may_score_without_windows and champion and not inputs & window_dependents(flow):
            without_redis = decider
        elif "stateless" in flow.fallback and champion and champion.stateless:
            without_redis = build(champion.stateless)
        elif neighbours:
            without_redis = build(neighbours)
        elif "rules" in flow.fallback:
            without_redis = build(None)
        runtime = FlowRuntime(project, flow, enricher, decider, without_redis)
        rules, warnings = rule_versions(project, flow), warnings_at_load(project, flow)
        return Serving(
            runtime, champion, canary, versions[0], rules, warnings, experiment, index_problem
        )


def describe_filling(flow: Flow, names: list[str]) -> str:
    """Says that these windows lack history, and whose history would fill them."""
    series = (own for own, windows in flow.windows.items() if any(w.name in names for w in windows))
    sources = dict.fromkeys(own.source or flow.name for own in series) or [flow.name]
    commands = " and ".join(f"riskstream backfill {source} FILE" for source in sources)
    return (
        f"windows lack history ({name_some(sorted(names), 3)}), so they count too little, "
        "and drift in window features and the score is not watched; wait until they are full, "
        f"or run: {commands}"
    )
