"""Finding rules that a missing value switches off, by running them on made-up events."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from riskstream.core.columns import Column, Mask, is_missing
from riskstream.core.errors import name_some
from riskstream.core.expressions.expression import Expression, Kind
from riskstream.core.project.lineage import window_dependents
from riskstream.core.project.model import WINDOWLESS_TIERS, DerivedFeature, Flow, Project, Rule
from riskstream.core.project.sections.evidence_sources import data_sources
from riskstream.core.project.windows import Window
from riskstream.core.times import now_us
from riskstream.decisions.checks.comparisons import comparisons
from riskstream.decisions.outputs import FlowOutputs

EVENTS = 512
_NEVER_EMPTY = ("count", "sum", "distinct", "bad_count", "bad_run", "is_new")


def missing_value_problems(
    project: Project, flow: Flow, rule: Rule, has_model: bool
) -> Iterator[tuple[str, str]]:
    """A code and a text for each way in which missing values defeat the rule."""
    if rule.then == "approve":
        return
    may_lose_windows = bool(flow.windows and flow.fallback & {*WINDOWLESS_TIERS, "rules"})
    truths, run = rule.when.run(MadeUpEvents(flow, rule.when, is_outage=False), EVENTS)
    causes = set(map(run.cause, np.flatnonzero(np.isnan(truths)).tolist()))
    causes -= {cause for cause, _ in run.failures}  # Made-up values need not suit a plugin.
    causes |= {f"{name} fails" for name in _plugins_behind(flow, rule.when)}
    if may_lose_windows:
        in_outage = rule.when.evaluate(MadeUpEvents(flow, rule.when, is_outage=True), EVENTS)
        if np.isnan(in_outage).any() and not rule.when.names.isdisjoint(window_dependents(flow)):
            causes = causes or {"Redis is down"}
        if rule.then == "decline" and (in_outage == 1).all() and not (truths == 1).all():
            text = "while Redis is down every window is missing, so it then declines every event"
            yield "declines_in_outage", f"{text}; for a new card, test for a count of 1"
    for name in flow.reads:
        lagging = MadeUpEvents(flow, rule.when, is_outage=False)
        withheld = project.sources[name].withheld_windows(flow.name)
        lagging |= {window.name: np.full(EVENTS, np.nan) for window in withheld}
        if withheld and not causes and np.isnan(rule.when.evaluate(lagging, EVENTS)).any():
            causes.add(f"{name} lags")
    if "score" in rule.when.names and (cause := _why_no_score(flow, has_model)):
        unscored = MadeUpEvents(flow, rule.when, is_outage=False)
        unscored["score"] = np.full(EVENTS, np.nan)
        if (np.isnan(rule.when.evaluate(unscored, EVENTS)) & ~np.isnan(truths)).any():
            causes.add(cause)
    if causes and not rule.on_missing:
        yield (
            "fails_open",
            "it fails open, as it is skipped when it cannot be checked "
            f"({name_some(sorted(causes), 3)}); "
            "set on_missing: review, or on_missing: approve if that is meant",
        )


def _plugins_behind(flow: Flow, expression: Expression) -> Iterator[str]:
    yield from expression.plugins
    for name in expression.names:
        if isinstance(feature := flow.features.get(name), DerivedFeature):
            yield from _plugins_behind(flow, feature.expression)


def _why_no_score(flow: Flow, has_model: bool) -> str | None:
    if not has_model:
        return "there is no model yet"
    windowed = window_dependents(flow)
    has_score = flow.may_score_without_windows and not windowed.issuperset(flow.model_inputs)
    is_lost = "score" in windowed and "rules" in flow.fallback and not has_score
    return "there is no score while Redis is down" if is_lost else None


class MadeUpEvents(dict[str, Column]):
    """Seeded columns, made as they are asked for, with gaps wherever a variable can have them."""

    def __init__(self, flow: Flow, expression: Expression, is_outage: bool) -> None:
        self._flow, self._is_outage = flow, is_outage
        self._random = np.random.default_rng(0)
        self._texts = ["other", *(text for own in comparisons(expression) for text in own.values)]
        self._numbers = [0.0, 1.0, 1e6]
        for text in self._texts:
            with suppress(ValueError):
                self._numbers += [float(text) + step for step in (-1, 0, 1)]

    def __missing__(self, name: str) -> Column:
        self[name] = self._random.random(EVENTS) if name == "score" else self._column(name)
        return self[name]

    def _column(self, name: str) -> Column:
        if name not in self._flow.variables:  # An output, or a table's row.
            self.update(FlowOutputs(self._flow).columns(self, EVENTS))
            return self[name]
        if isinstance(feature := self._flow.features.get(name), DerivedFeature):
            return feature.expression.evaluate(self, EVENTS)
        kind = self._flow.variables[name].kind
        if kind.is_text:
            values = self._random.choice(np.array(self._texts, object), EVENTS)
            return np.where(self._gaps(name), None, values)  # type: ignore[call-overload,no-any-return]
        choices = {Kind.TRUTH: [0.0, 1.0], Kind.TIME: [float(now_us())]}.get(kind, self._numbers)
        return np.where(self._gaps(name), np.nan, self._random.choice(choices, EVENTS))

    def _gaps(self, name: str) -> Mask:
        gaps = self._random.random(EVENTS) < 0.4
        if field := self._flow.fields.get(name):
            return gaps & (not field.required or bool(field.special))
        for spec, source in data_sources(self._flow.evidence):
            if spec.limits.is_needed and name in source.fields and source.fields[name].required:
                return np.zeros(EVENTS, bool)  # Without it, the source's own rules send to review.
        if isinstance(window := self._flow.features[name], Window):
            gaps &= window.aggregate not in _NEVER_EMPTY
            zones = [window.zone] if isinstance(window.zone, str) else []
            for needed in (*window.series.key, *zones):
                gaps |= is_missing(self[needed])
            return gaps | self._is_outage
        return gaps
