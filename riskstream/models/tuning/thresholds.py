"""Finds the thresholds for a target on earlier events, and checks them on later ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskstream.core.columns import Integers, Mask
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow
from riskstream.core.records import Outcome
from riskstream.decisions.policy import REVIEW
from riskstream.models.tuning.cautions import notes_on, warnings_about
from riskstream.models.tuning.cut_offs import Choice, CutOffSearch
from riskstream.models.tuning.effects import effect_of
from riskstream.models.tuning.report import Comparison, CutOffs, ThresholdsReport
from riskstream.models.tuning.sample import LEAST_EVENTS, LEAST_PER_CLASS, TuningSample
from riskstream.models.tuning.segments import (
    Segment,
    check_segmenting,
    segments_of,
)
from riskstream.models.tuning.targets import Target
from riskstream.models.tuning.variants import table_of, tuned_columns, with_thresholds
from riskstream.models.tuning.yaml_text import table_yaml, thresholds_yaml

_CHOSEN_ON = 0.6


def check_target(flow: Flow, target: Target) -> None:
    """Raises if the target does not suit the flow. It reads no events, so call it first."""
    if target.by is not None:
        check_segmenting(flow, target.by)
    if target.reviews_a_day is not None and "time" not in flow.fields:
        raise InputError(f"{flow.name} has no time role, so give the review load as a share")


def find_thresholds(sample: TuningSample, target: Target) -> ThresholdsReport:
    """The thresholds that reach the target, or else come nearest. The sample must have scores."""
    flow = sample.flow
    tuner = _Tuner(sample, target, sample.earlier(_CHOSEN_ON))
    everyone = np.ones(len(sample), bool)
    # 1. Choose, for all events and for each segment that is large enough.
    if shortage := tuner.shortage(everyone):
        raise InputError(shortage)
    overall = tuner.choose(everyone)
    segments: list[Segment] = []
    if target.by:
        kind = flow.variables[target.by].kind
        segments = segments_of(kind, sample.columns[target.by], tuner.earlier)
    choices = [None if tuner.shortage(s.members) else tuner.choose(s.members) for s in segments]
    rows = [(s.cell, own.thresholds) for s, own in zip(segments, choices, strict=True) if own]
    # 2. Write them down, and let the real policy decide with them.
    text = thresholds_yaml(overall.thresholds)
    table = None
    if target.by and rows:
        table = table_of(flow, target.by, rows)
        text += table_yaml(table.name, target.by, rows)
    proposed = sample.outcomes(with_thresholds(flow, overall.thresholds, table))
    # 3. Measure.
    states = sample.states()
    report = ThresholdsReport(
        flow=flow.name,
        model=str(sample.model_name),
        target=target,
        chosen_on=sample.summary(tuner.earlier, states),
        checked_on=sample.summary(~tuner.earlier, states),
        thresholds_in_use=dict(tuner.in_use),
        replaced_tables=[own.name for own in flow.decision_tables if tuned_columns(own)],
        overall=tuner.measure(None, everyone, overall, proposed, is_fallback=False),
        segments=[
            tuner.measure(s.name, s.members, own or overall, proposed, is_fallback=not own)
            for s, own in zip(segments, choices, strict=True)
        ],
        yaml=text,
        notes=[],
        warnings=[],
    )
    report.notes = notes_on(report, sample)
    report.warnings = [*warnings_about(report, sample), *sample.warnings]
    return report


@dataclass(frozen=True)
class _Tuner:
    """A sample that is split in two, and the target that thresholds are chosen for."""

    sample: TuningSample
    target: Target
    earlier: Mask

    @cached_property
    def in_use(self) -> Mapping[Outcome, float]:
        return self.sample.policy(self.sample.flow).thresholds

    @cached_property
    def _today(self) -> Integers:
        return self.sample.outcomes(self.sample.flow)

    @cached_property
    def _search(self) -> CutOffSearch:
        return CutOffSearch(self.sample, self.target, self.in_use)

    def shortage(self, members: Mask) -> str | None:
        """Why these events are too few to choose thresholds on, if they are."""
        sample, chosen = self.sample, members & self.earlier
        if chosen.sum() < LEAST_EVENTS:
            return (
                f"there are too few events: {chosen.sum():,} to choose on that the model has not "
                f"seen, and {LEAST_EVENTS} are needed. Use a longer period"
            )
        labelled = chosen & (sample.label_weights > 0)
        bad, good = (
            int(own[labelled].sum()) for own in (sample.truth.is_bad, sample.truth.is_good)
        )
        if self.target.needs_labels and min(bad, good) < LEAST_PER_CLASS:
            return sample.too_few_labels(bad, good, "the events to choose on")
        return None

    def choose(self, members: Mask) -> Choice:
        chosen = members & self.earlier
        return self._search.choose(chosen, self._review_rate(chosen))

    def _review_rate(self, chosen: Mask) -> float | None:
        """The most that may be reviewed of these events. Unless stated, as many as today."""
        sample, target = self.sample, self.target
        if target.reviews_a_day is not None:
            if not (days := sample.days(self.earlier)):
                raise InputError("the events all have one time, so give the review load as a share")
            return target.reviews_a_day * days / float(sample.weights[self.earlier].sum())
        if target.review_rate is not None or target.costs:
            return target.review_rate
        return float(np.average(self._today == REVIEW, weights=sample.weights * chosen))

    def measure(
        self, name: str | None, members: Mask, choice: Choice, proposed: Integers, is_fallback: bool
    ) -> CutOffs:
        def compare(period: Mask) -> Comparison:
            measured = members & period, self.sample.days(period), self.target.costs
            effects = (effect_of(self.sample, own, *measured) for own in (self._today, proposed))
            return Comparison(*effects)

        return CutOffs(
            segment=name,
            thresholds=choice.thresholds,
            events=self.sample.count(members),
            earlier=compare(self.earlier),
            later=compare(~self.earlier),
            reaches_goal=None if is_fallback else choice.reaches_goal,
            reaches_load=None if is_fallback else choice.reaches_load,
            is_fallback=is_fallback,
        )
