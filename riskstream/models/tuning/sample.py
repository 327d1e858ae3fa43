"""The events that a policy is tuned on, with their labels and scores that never saw them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from riskstream.core.columns import Columns, Integers, Mask, Numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.labels import BAD, GOOD
from riskstream.core.times import DAY, format_time
from riskstream.decisions.policy import Policy
from riskstream.inference.registry.model import Model
from riskstream.models.backtest.holdout import BacktestData, BacktestOptions, ScoredTestSet
from riskstream.models.backtest.measures import GroundTruth
from riskstream.models.offline.own_declines import needs_deciding
from riskstream.models.screening.running_loans import loan_weights
from riskstream.models.tuning.report import PeriodSummary

LEAST_EVENTS, LEAST_PER_CLASS = 200, 20
"""The fewest events that anything is chosen on, and the fewest bad or good ones among them."""


@dataclass(frozen=True)
class TuningSample:
    """Some rows of a history, in time order, and the model that scores them, if there is one."""

    data: BacktestData
    rows: Integers
    weights: Numbers
    """How many events each row stands for."""
    tested: ScoredTestSet | None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of_history(
        cls, project: Project, flow: Flow, options: BacktestOptions, needs_scores: bool
    ) -> "TuningSample":
        """A backtest's test events. If no scores are needed and there is no model, all events."""
        data = BacktestData.load(project, flow, options)
        if not needs_scores and data.registry.journal.state().champion is None:
            rows = data.history.rows_between(options.from_us, options.until_us)
            return cls(data, rows, np.ones(len(rows)), None)
        champion = data.usable_champion()
        rows = data.test_rows(champion)
        tested = ScoredTestSet(data, rows, champion) if champion else data.train_for(rows)
        warnings = list(tested.warnings)
        if not champion:
            warnings.append(
                "the scores are those of a model trained for this run, and a champion's will "
                "differ somewhat; run it again on events later than the champion's training"
            )
        return cls(data, rows, np.ones(len(rows)), tested, warnings)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def flow(self) -> Flow:
        return self.data.flow

    @property
    def model(self) -> Model | None:
        return self.tested.model if self.tested else None

    @property
    def model_name(self) -> str | None:
        if self.tested and self.tested.trained_on is not None:
            return "a model trained for this run"
        return self.model.name if self.model else None

    @cached_property
    def events(self) -> Events:
        return self.tested.events if self.tested else self.data.history.events.take(self.rows)

    @property
    def columns(self) -> Columns:
        return self.events.columns

    @cached_property
    def scores(self) -> Numbers:
        return self.tested.scores if self.tested else np.full(len(self), np.nan)

    @property
    def has_time(self) -> bool:
        return "time" in self.flow.fields

    @cached_property
    def times_us(self) -> Numbers:
        return self.data.history.times_us[self.rows]

    @cached_property
    def truth(self) -> GroundTruth:
        return GroundTruth.of(self.flow, self.columns, self.states())

    @cached_property
    def label_weights(self) -> Numbers:
        return self.weights_given(self.states())

    @cached_property
    def was_declined_unknown(self) -> Mask:
        """The events that were declined at the time, and never got a label."""
        return self.data.history.was_declined[self.rows] & ~self.truth.is_known

    def states(self, as_of_us: float | None = None) -> Integers:
        """The label states that were known at a moment, by default now."""
        return self.data.history.unbiased_states(self.flow, as_of_us)[self.rows]

    def weights_given(self, states: Integers) -> Numbers:
        """Each row's weight as a label: 0 if unknown, and corrected for loans still running."""
        if not self.flow.lending:
            return self.weights * np.isin(states, (BAD, GOOD))
        was_lent = ~self.data.history.was_declined[self.rows]
        return loan_weights(self.flow, self.columns, states, was_lent, self.weights).weights

    def policy(self, flow: Flow) -> Policy:
        return Policy.of_model(self.data.project, flow, self.model)

    def outcomes(self, flow: Flow) -> Integers:
        """What a variant of the flow would decide, with the windows that its decisions make."""
        if self.tested and flow is not self.flow and needs_deciding(flow, self.data.history):
            return replace(self.tested, data=replace(self.data, flow=flow)).judge().outcomes
        return self.policy(flow).judge(self.columns, self.scores).outcomes

    def moment_after(self, share: float) -> float:
        """The time by which this share of the labelled events, or else of all, had happened."""
        is_labelled = self.label_weights > 0
        has_enough = self.truth.is_good[is_labelled].sum() >= LEAST_PER_CLASS
        times_us = self.times_us[is_labelled] if has_enough else self.times_us
        return float(times_us[int(len(times_us) * share)])

    def earlier(self, share: float) -> Mask:
        """The first events, or in a flow with no time those of a random share of the customers."""
        if self.has_time:
            return self.times_us < self.moment_after(share)
        draws = np.random.default_rng(1).random(self.truth.customers.max() + 1)
        return np.asarray(draws[self.truth.customers] < share)

    def days(self, period: Mask) -> float | None:
        """How long the period is. None if the events do not tell."""
        times_us = self.times_us[period & (self.times_us <= self.data.history.end_us)]
        return float(np.ptp(times_us)) / DAY or None if len(times_us) else None

    def summary(self, period: Mask, states: Integers) -> PeriodSummary:
        times_us = self.times_us[period]
        first, last = map(format_time, times_us[[0, -1]]) if self.has_time else (None, None)
        counted = (period, period & (states == BAD), period & (states == GOOD))
        return PeriodSummary(first, last, *(self.count(chosen) for chosen in counted))

    def count(self, chosen: Mask) -> int:
        """How many events the chosen rows stand for."""
        return round(float(self.weights[chosen].sum()))

    def amount(self, chosen: Mask) -> float | None:
        if not self.truth.has_amounts:
            return None
        return round(float(self.truth.amounts[chosen] @ self.weights[chosen]), 2)

    def too_few_labels(self, bad: int, good: int, among: str) -> str:
        """The message for a sample that cannot be tuned on."""
        return (
            f"there are too few labels: {among} have {bad:,} known to be bad and {good:,} known "
            f"to be good, and {LEAST_PER_CLASS} of each are needed. Add labels, use a longer "
            "period, or wait for more events to mature"
        )
