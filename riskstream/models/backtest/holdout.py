"""Chooses a backtest's test events and a model that cannot have seen them, and scores them."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import UTC
from functools import cached_property
from pathlib import Path

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.model import Field, FieldOrigin, Flow, Project
from riskstream.core.project.sections.origins import is_secret
from riskstream.core.readers.events import Events
from riskstream.core.readers.files.chunks import MemoryTable
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import BAD, GOOD
from riskstream.core.runtime.telemetry import note
from riskstream.core.times import format_duration, format_time, parse_moment
from riskstream.decisions.policy import Policy, PolicyResult
from riskstream.inference.registry.model import InputMismatchError, Model, input_mismatch
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.backtest.stability import PsiBaseline
from riskstream.models.offline.history import load_history, with_features
from riskstream.models.offline.models import local_decider, train_on
from riskstream.models.offline.own_declines import counts_own_outcomes, with_own_declines
from riskstream.models.offline.related import Histories
from riskstream.models.screening.running_loans import loan_weights
from riskstream.models.training.train import MIN_PER_CLASS

PRESENT_OUTCOME = "<present outcome>"
"""The name under which the column of `--compare` is read."""
_MAX_PRESENT_VALUES = 20
_TEST_SHARE = 0.3
_EVENTS_PER_HELD_OUT = 5


@dataclass(frozen=True)
class BacktestOptions:
    """The arguments of the `backtest` command."""

    source: str | MemoryTable
    labels: Path | MemoryTable | None = None
    from_us: int | None = None
    until_us: int | None = None
    candidate: Project | None = None
    """Another project file, to be compared with the project's own."""
    compare: str | None = None
    """The column that holds the outcomes of the user's present system."""
    k: int = 100
    """How many cards analysts check a day, for card precision."""
    others: Histories = field(default_factory=dict)


@dataclass(frozen=True)
class BacktestData:
    """The history of a backtest, with the features that one project file gives it."""

    project: Project
    flow: Flow
    options: BacktestOptions
    history: LabelledHistory

    @classmethod
    def load(
        cls, project: Project, flow: Flow, options: BacktestOptions, compared: Project | None = None
    ) -> "BacktestData":
        """`compared` is the other project file, which alone may have some of the streams."""
        if flow.experiment:
            note(f"the flow's own policy is tested, without the experiment {flow.experiment.name}")
            flow = replace(flow, experiment=None)
        theirs = compared.sources.keys() - project.sources.keys() if compared else set()
        others = {name: own for name, own in options.others.items() if name not in theirs}
        as_read = flow
        if compare := options.compare:
            cards = {o.path for f in flow.fields.values() if f.kind.is_hashed for o in f.origins}
            if compare in cards or is_secret(compare, flow.secrets):
                raise InputError(f"--compare: '{compare}' holds cards or secrets, not outcomes")
            present = Field(PRESENT_OUTCOME, "category", (FieldOrigin(compare),))
            as_read = replace(flow, fields={**flow.fields, PRESENT_OUTCOME: present})
        history = load_history(project, as_read, options.source, options.labels, others=others)
        if compare:
            found = len(set(history.events.columns[PRESENT_OUTCOME].tolist()) - {None})
            if not 0 < found <= _MAX_PRESENT_VALUES:
                raise InputError(
                    f"--compare needs a column with 1 to {_MAX_PRESENT_VALUES} different "
                    f"outcomes, and '{compare}' has {found:,}"
                )
        return cls(project, flow, options, with_features(project, as_read, history))

    @property
    def registry(self) -> ModelRegistry:
        return ModelRegistry(self.project, self.flow)

    def usable_champion(self) -> Model | None:
        """The champion, if it still fits the flow and there are events that it cannot have seen.

        An imported one is always tested, as no model that could be trained here would be like it.
        """
        try:
            model = self.registry.champion()
        except InputMismatchError:
            note("the champion's inputs have changed, so a model is trained for this backtest")
            return None
        if not model or model.manifest.training.origin:
            return model
        options = self.options
        # A candidate may need a model of its own, and so some rows to train on.
        if self.flow.lending and "time" not in self.flow.fields and not options.candidate:
            baseline = PsiBaseline.of_model(self.registry, model)
            is_whole = baseline and 2 * baseline.values.shape[1] >= _own_events(model)
            if baseline and is_whole and baseline.is_new(self.history.events.columns):
                return model
        start_us = self.history.end_us if options.from_us is None else options.from_us
        if self.flow.lending and options.from_us is None:
            last = self._before_running(self.history.rows_between(None, None))[-1]
            start_us = min(start_us, self.history.times_us[last])
        if self._earliest_test_us(model) <= min(start_us, options.until_us or np.inf):
            return model
        note(f"{model.name} may have seen the test events, so a model is trained for this backtest")
        return None

    def test_rows(self, champion: Model | None) -> Integers:
        """The period asked for; else what follows the champion's training; else the last 30%."""
        rows = self.history.rows_between(self.options.from_us, self.options.until_us)
        if "time" not in self.flow.fields:
            if champion:  # It has seen none of them.
                return rows
            note("the flow has no time, so the test events are a random sample and not later ones")
            return rows[np.random.default_rng(0).random(len(rows)) < _TEST_SHARE]
        if self.options.from_us is not None:
            return rows
        rows = self._before_running(rows)
        times_us = self.history.times_us[rows]
        if champion and (is_later := times_us >= self._earliest_test_us(champion)).any():
            return rows[is_later]
        start_us: float = times_us[int(len(rows) * (1 - _TEST_SHARE))]
        return rows[times_us >= start_us]

    def _before_running(self, rows: Integers) -> Integers:
        """The rows up to where loans are mostly still running, and so can test nothing."""
        return rows[: np.flatnonzero(self.loan_weights(rows)).max(initial=0) + 1]

    def loan_weights(self, rows: Integers) -> Numbers:
        """Each row's weight in training, which is 1 throughout unless loans are still running."""
        history = self.history
        if self.flow.lending:
            known = history.unbiased_states(self.flow)[rows], ~history.was_declined[rows]
            columns = history.events.take(rows).columns
            found = loan_weights(self.flow, columns, *known, np.ones(len(rows)))
            if found.notes:
                return found.weights
        return np.ones(len(rows))

    def train_for(self, rows: Integers) -> "ScoredTestSet":
        """Tests the rows with a new model, trained on what was known before the first of them."""
        flow, history = self.flow, self.history
        if "time" not in flow.fields:
            others = np.setdiff1d(np.arange(len(history.events)), rows)
            model = train_on(flow, history, others, str(self.options.source))
            return ScoredTestSet(self, rows, model, others)
        start_us = history.times_us[rows[0]]
        earlier = np.flatnonzero(history.times_us < start_us - flow.labelling.delay_us)
        has_hindsight = False
        if flow.lending:  # Defaults take so long to show that a file is often too short for them.
            states = history.unbiased_states(flow, start_us)[earlier]
            has_hindsight = min((states == BAD).sum(), (states == GOOD).sum()) < MIN_PER_CLASS
        if has_hindsight:
            earlier = np.flatnonzero(history.times_us < start_us)
        if not len(earlier):
            raise InputError(
                f"the test starts at {format_time(start_us)}, and no event is label_delay "
                f"({format_duration(flow.labelling.delay_us)}) older, so nothing is left to train "
                "on; use a longer history or a later --from"
            )
        known_us = None if has_hindsight else start_us
        model = train_on(flow, history, earlier, str(self.options.source), known_us)
        return ScoredTestSet(self, rows, model, earlier, has_hindsight)

    def _earliest_test_us(self, model: Model) -> float:
        """When the model could first have existed: once its training labels were in."""
        last = model.manifest.training.last_event
        if not last:
            return np.inf
        return parse_moment(last, self.project.zone) + self.flow.labelling.delay_us


@dataclass(frozen=True)
class ScoredTestSet:
    """The test events of a backtest, and the model that scores them."""

    data: BacktestData
    rows: Integers
    model: Model
    trained_on: Integers | None = None
    """The history's rows, if the model was trained for this backtest."""
    has_hindsight: bool = False
    """Whether the model learned labels that came in after the test began."""

    @cached_property
    def events(self) -> Events:
        data = self.data
        history = with_own_declines(data.project, data.flow, data.history, self.model)
        return history.events.take(self.rows)

    @cached_property
    def scores(self) -> Numbers:
        decider = local_decider(self.data.project, self.data.flow, self.model)
        return asyncio.run(decider.score(self.events))[1]

    @property
    def warnings(self) -> list[str]:
        """Those of the model's training, and one if it may have been fitted on the test events."""
        training = self.model.manifest.training
        last_us = parse_moment(training.last_event, UTC) if training.last_event else np.inf
        if training.origin and self.data.history.times_us[self.rows[0]] <= last_us:
            doubt = "the model is imported, and if it was fitted on these events they flatter it"
            return [doubt, *training.warnings]
        if _is_joint(self.model):
            doubt = (
                "the model also learned from other parties' events, which are not known here; "
                "if any of them are in this file, they flatter it"
            )
            return [doubt, *training.warnings]
        return training.warnings

    def policy(self, flow: Flow | None = None) -> Policy:
        return Policy.of_model(self.data.project, flow or self.data.flow, self.model)

    def judge(self, flow: Flow | None = None) -> PolicyResult:
        """What the flow's rules and thresholds, or those of a variant of it, would decide."""
        adds = flow and (flow.added_lookups or self.data.flow.added_lookups)
        if flow and (adds or counts_own_outcomes(flow, self.data.history)):
            # Other outcomes make other windows: what a limit declines uses none of it up.
            return replace(self, data=replace(self.data, flow=flow)).judge()
        return self.policy(flow).judge(self.events.columns, self.scores)

    def for_candidate(self, project: Project) -> "ScoredTestSet":
        """The same events under another project file, with the same model if that still suits."""
        ours = self.data.flow
        flow = project.flow(ours.name)
        options = replace(self.data.options, compare=None)
        data = BacktestData.load(project, flow, options, self.data.project)
        if data.history.events.ids != self.data.history.events.ids:
            raise InputError(
                "the candidate reads other events from the file, so the two cannot be compared"
            )
        old, new = ([(n, f.variables[n].definition) for n in f.model_inputs] for f in (ours, flow))
        if old != new or input_mismatch(self.model.manifest, flow):
            note("the candidate changes the model's inputs, so a model is trained for it")
        elif flow.model_settings != ours.model_settings:
            note("the candidate changes how the model is fitted, so a model is trained for it")
        else:
            return replace(self, data=data)
        return data.train_for(self.rows)


def _is_joint(model: Model) -> bool:
    return "parties" in model.manifest.metrics


def _own_events(model: Model) -> int:
    """About how many of the training events were this project's. A joint model counts everybody's,
    but holds out only its own.
    """
    training = model.manifest.training
    return training.held_out * _EVENTS_PER_HELD_OUT if _is_joint(model) else training.events
