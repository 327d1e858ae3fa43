"""The gate's checks on a version of GraphSAGE, against the one in use.

The flow's champion learnt from the scores of the one in use, so it is tried with the new ones too.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.lineage import dependents
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import SAGE_SCORE, GraphSettings
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.records import Check
from riskstream.core.times import format_time
from riskstream.evidence.graph.offline import neighbourhoods
from riskstream.evidence.graph.sage_input import sage_input
from riskstream.evidence.graph.sage_store import SageScorer, SageStage
from riskstream.evidence.offline import evidence_columns
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.graph.stages import can_learn, end_us, labels_before
from riskstream.models.lifecycle import gate
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.quality import QualityGain, quality_check, quality_gains
from riskstream.models.offline.history import with_features
from riskstream.models.offline.models import training_set_of
from riskstream.models.training.training_set import TrainingSet

_MOST_HELD_OUT = 0.2
"""The share of a file's labelled applications that is held out, if that gives the gate enough."""


def champion_reading_score(project: Project, flow: Flow) -> int | None:
    """The flow's champion, if an input of it is GraphSAGE's score or is computed from that."""
    registry = ModelRegistry(project, flow)
    if (version := registry.journal.state().champion) is None:
        return None
    inputs = {own.name for own in registry.manifest(version).inputs}
    return version if inputs & dependents([SAGE_SCORE], flow.features) else None


@dataclass(frozen=True)
class GraphGate:
    """Compares two versions' served stages on those applications of a file that neither saw."""

    project: Project
    flow: Flow
    settings: GraphSettings
    history: LabelledHistory
    source: str

    def hold_out_from(self, old: SageStage) -> int | None:
        """Where a new version's training must end, to leave the gate enough. None if nowhere.

        It holds out at most half of what is later than `old`, so the new one has more to learn
        from.
        """
        times_us = self.history.times_us[self._labelled(-np.inf)[0]]
        later_us = times_us[times_us >= old.from_us]
        if not len(later_us):
            return None
        middle_us = int(np.median(later_us))
        for from_us in (max(middle_us, int(np.quantile(times_us, 1 - _MOST_HELD_OUT))), middle_us):
            is_enough = self._labelled(from_us)[1].smaller_class >= gate.MIN_HELD_OUT
            if is_enough and can_learn(self.flow, self.settings, self.history, from_us):
                return from_us
        return None

    def run(self, old: SageStage, new: SageStage, rival: str) -> list[Check]:
        """Runs every check. Raises if the file has too few later labels. `rival` names `old`."""
        from_us = max(old.from_us, new.from_us)
        rows, held_out = self._labelled(from_us)
        self._require_enough(held_out, f"from {format_time(from_us)[:16]}Z on, where training ends")
        later = np.flatnonzero(self.history.times_us >= from_us)
        before, after = self._scores([old, new], from_us)
        return [
            quality_check(self.flow, held_out, before[rows], after[rows], rival),
            gate.calibration_check(held_out, after[rows]),
            *self._champion_checks(later, before, after),
        ]

    def _labelled(self, from_us: float) -> tuple[Integers, TrainingSet]:
        """The applications from a time on that are known to be fraud or not, and their rows."""
        history = self.history
        usable, is_fraud = labels_before(self.flow, self.settings, history, end_us(history))
        rows = np.flatnonzero(usable & (history.times_us >= from_us))
        return rows, TrainingSet.of(self.flow, history.events.take(rows), is_fraud[rows])

    def _require_enough(self, held_out: TrainingSet, which: str) -> None:
        if held_out.smaller_class < gate.MIN_HELD_OUT:
            bad = int(held_out.is_bad.sum())
            raise InputError(
                f"the gate needs {gate.MIN_HELD_OUT} bad and {gate.MIN_HELD_OUT} good applications "
                f"{which}, and {self.source} has {bad:,} and {len(held_out) - bad:,}"
            )

    def _scores(self, stages: list[SageStage], from_us: int) -> Numbers:
        """A row of scores for each stage. Those of applications before `from_us` are missing."""
        networks = [SageScorer(stage.onnx) for stage in stages]
        scores = np.full((len(stages), len(self.history.events)), np.nan)
        for row, found in enumerate(neighbourhoods(self.project, self.settings, self.history)):
            if found.application.time_us >= from_us:
                given = sage_input(found)
                scores[:, row] = [network.run(given)[0] for network in networks]
        return scores

    def _champion_checks(self, later: Integers, before: Numbers, after: Numbers) -> list[Check]:
        """Checks that the new scores leave the flow's champion no worse, if it reads them."""
        project, flow = self.project, self.flow
        if (version := champion_reading_score(project, flow)) is None:
            return []
        champion = OfflineDecider(project, flow, ModelRegistry(project, flow).load(version))
        evidence = evidence_columns(project, flow, self.history, later)

        def given(scores: Numbers) -> tuple[TrainingSet, Events]:
            events = self.history.events.with_columns({**evidence, SAGE_SCORE: scores})
            history = with_features(project, flow, replace(self.history, events=events))
            return training_set_of(flow, history, later, self.source), history.events.take(later)

        (old_set, old_traffic), (held_out, traffic) = given(before), given(after)
        self._require_enough(held_out, "that are later and mature, to try the flow's champion")
        old, new = champion.scores(old_set.events), champion.scores(held_out.events)
        current, rate = (float(champion.declines(own).mean()) for own in (old_traffic, traffic))
        checks = [
            _no_worse(quality_gains(flow, held_out, old, new)[0]),
            _unless_as_before(*(gate.calibration_check(held_out, own) for own in (old, new))),
            gate.decline_rate_check(project, flow, champion.model, current, rate),
        ]
        lead = f"with the new score in {champion.model.name}"
        return [Check(f"champion_{c.name}", c.passed, f"{lead}, {c.text}") for c in checks]


def _no_worse(gain: QualityGain) -> Check:
    """Fails if the champion is worse, with 95% confidence."""
    most = gain.bound(0.95)
    text = (
        f"its {gain.measure} is {gain.after:.3f} against {gain.before:.3f} with the old one, and "
        f"the gain's 95% upper bound is {most:+.3f}"
    )
    return Check("quality", most >= 0, text)


def _unless_as_before(old: Check, new: Check) -> Check:
    """Excuses a failure that the champion has with the old score too."""
    if new.passed or old.passed:
        return new
    return Check(new.name, True, f"{new.text}, but it is over the limit with the old score too")
