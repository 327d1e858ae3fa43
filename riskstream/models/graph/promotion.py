"""Putting a version of GraphSAGE in use, through the gate or by force, and rolling it back."""

from collections.abc import Sequence

from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import GraphSettings
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.records import Check, ModelEvent
from riskstream.core.runtime.telemetry import warn
from riskstream.evidence.graph.sage_store import SageStage, SageStore
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.graph.checks import GraphGate, champion_reading_score
from riskstream.models.graph.stages import train_stages
from riskstream.models.lifecycle.gate import failures
from riskstream.models.lifecycle.promotion import RolloutChangedError


class GraphRollout:
    """One person's changes to which GraphSAGE a flow uses. Each goes into the flow's journal."""

    def __init__(self, project: Project, flow: Flow, settings: GraphSettings, by: str) -> None:
        self._project, self._flow, self._settings, self._by = project, flow, settings, by
        self._journal = ModelRegistry(project, flow).journal
        self.store = SageStore(project, flow, settings)
        self._promoted = self.store.promoted()
        """As it was at the start. A change is refused if somebody else has made one since."""
        self.events: list[ModelEvent] = []
        """What it has added to the journal."""

    def train(self, history: LabelledHistory, source: str, force: bool) -> int:
        """Trains and stores a version, promotes it if it may, and returns its number."""
        gate = GraphGate(self._project, self._flow, self._settings, history, source)
        old = None if force else self._rival()
        until_us = gate.hold_out_from(old) if old else None
        stages = train_stages(self._project, self._flow, self._settings, history, until_us)
        last = stages[-1]
        with self._journal.change(self._by) as change:
            version = self.store.save(stages)
            made = f"was trained on {last.applications:,} applications ({last.bad:,} with fraud)"
            change.record_graph("graph_registered", version, f"{made} from {source}")
        self.events += change.events
        if not old:
            why = "it was trained with --force" if force else "no other version could be used"
            self._conclude(version, why if self._promoted else "it is the flow's first")
            return version
        try:
            checks = gate.run(old, last, f"version {self._promoted[-1]}")
        except InputError as error:
            checks = [Check("held_out", False, f"it could not be compared: {error}")]
        self._conclude(version, "it passed the gate", checks)
        return version

    def promote(self, version: int, history: LabelledHistory | None, source: str = "") -> bool:
        """Promotes a version through the gate, or by force if given no history. False if
        refused.
        """
        new = self.store.stages(version)[-1]  # Not even force puts one in use that cannot run.
        if self._promoted[-1:] == [version]:
            raise InputError(f"version {version} of GraphSAGE is already in use")
        if history is None:
            return self._conclude(version, f"{self._by} promoted it by force")
        if not (old := self._rival()):
            return self._conclude(version, "no other version could be used")
        gate = GraphGate(self._project, self._flow, self._settings, history, source)
        checks = gate.run(old, new, f"version {self._promoted[-1]}")
        return self._conclude(version, f"{self._by} promoted it through the gate", checks)

    def roll_back(self) -> None:
        """Goes back to the version that was in use before."""
        with self._journal.change(self._by) as change:
            promoted = self.store.promoted()
            if len(promoted) < 2:
                raise InputError(f"{self._flow.name} has no earlier version of GraphSAGE in use")
            *earlier, version = promoted
            self.store.stages(earlier[-1])  # This raises if it no longer runs.
            what = f"is rolled back to {change.graph_name(earlier[-1])}"
            change.record_graph("graph_rolled_back", version, what)
            self.store.set_promoted(earlier)
        self.events += change.events
        self._warn_of_effects(earlier[-1])

    def _rival(self) -> SageStage | None:
        """The served stage of the version in use, unless there is none that can run."""
        try:
            return self.store.stages(self._promoted[-1])[-1] if self._promoted else None
        except InputError as error:
            warn(f"the gate has nothing to compare with: {str(error).partition(';')[0]}")
            return None

    def _conclude(self, version: int, why: str, checks: Sequence[Check] = ()) -> bool:
        """Promotes a version, or refuses it if a check failed."""
        failed = failures(list(checks))
        with self._journal.change(self._by) as change:
            others = [own for own in self.store.promoted() if own != version]
            if others != [own for own in self._promoted if own != version]:
                raise RolloutChangedError(self._flow)
            if failed:
                change.record_graph("graph_refused", version, f"is refused: {failed}", checks)
            else:
                change.record_graph("graph_promoted", version, f"is in use: {why}", checks)
                self.store.set_promoted([*others, version])
        self.events += change.events
        if not failed:
            self._warn_of_effects(version)
        return not failed

    def _warn_of_effects(self, version: int) -> None:
        name = self._flow.name
        if (pinned := self._settings.sage_version) not in (None, version):
            warn(f"workers keep version {pinned} for as long as evidence.graph.sage names it")
        elif not pinned and (champion := champion_reading_score(self._project, self._flow)):
            warn(
                f"{name}/{champion} now gets the scores of version {version}; if it learnt from "
                f"another's, run: riskstream train {name} FILE"
            )
