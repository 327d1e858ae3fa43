"""Running the champion and the challenger over a worker's shares, so the drift agent need not."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from riskstream.agents.drift.shares import FlowRows, Share
from riskstream.audit.columns import LoggedDecisions
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Flow, Project
from riskstream.core.runtime.pacing import Throttle
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.opinions import opinion

_JOURNAL_EVERY_S = 2


class SecondOpinions:
    """Adds to shares what the models would have decided, where a rollout or drift needs that."""

    def __init__(self, project: Callable[[], Project]) -> None:
        self._running = project
        self._project: Project | None = None
        self._flows: dict[str, _FlowModels] = {}

    def added_to(self, share: Share) -> Share:
        """It blocks."""
        if (project := self._running()) is not self._project:
            self._project = project
            self._flows = {name: _FlowModels(project, own) for name, own in project.flows.items()}
        flows = dict(share.flows)
        for name in flows.keys() & self._flows.keys():
            offsets, logged = flows[name]
            with suppress(RiskstreamError):  # The drift agent tries too, and says what is wrong.
                flows[name] = FlowRows(offsets, self._flows[name].with_opinions(logged))
        return replace(share, flows=flows)


class _FlowModels:
    """A flow's champion and challenger. Each is loaded only once it has events to decide."""

    def __init__(self, project: Project, flow: Flow) -> None:
        self._project = project
        self._flow = flow
        self._registry = ModelRegistry(project, flow)
        self._rollout = RolloutState()
        self._reads = Throttle(_JOURNAL_EVERY_S)
        self._deciders: dict[int, OfflineDecider | None] = {}

    def with_opinions(self, logged: LoggedDecisions) -> LoggedDecisions:
        if self._reads.allows():
            self._rollout = self._registry.journal.state()
        champion, challenger = self._rollout.champion, self._rollout.challenger
        if not champion:
            return logged
        wanted = {champion: logged.models != f"{self._flow.name}/{champion}"}
        if challenger and challenger.stage == "shadow":
            wanted = dict.fromkeys((champion, challenger.version), np.ones(len(logged), bool))
        self._deciders = {v: own for v, own in self._deciders.items() if v in wanted}
        events = logged.events
        for version, rows in wanted.items():
            if rows.any() and (decider := self._decider(version)):
                events = events.with_columns(opinion(decider, logged.events, rows))
        return replace(logged, events=events)

    def _decider(self, version: int) -> OfflineDecider | None:
        if version not in self._deciders:
            self._deciders[version] = None  # One that does not load is not tried for every share.
            model = self._registry.load(version)
            self._deciders[version] = OfflineDecider(self._project, self._flow, model)
        return self._deciders[version]
