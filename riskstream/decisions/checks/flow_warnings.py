"""All the warnings about one flow, which commands, workers and the console show."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from riskstream.core.errors import RiskstreamError, name_some
from riskstream.core.expressions.expression import Expression, Kind
from riskstream.core.privacy import mask_long_numbers
from riskstream.core.project.model import DerivedFeature, Flow, Project
from riskstream.core.project.sections.evidence_sources import source_conditions
from riskstream.core.project.windows import Window
from riskstream.decisions.checks.failing_open import missing_value_problems
from riskstream.decisions.checks.lists import list_problems
from riskstream.decisions.checks.literals import unmatched_values
from riskstream.decisions.checks.neighbours import neighbours_problems
from riskstream.decisions.checks.plugin_calls import unsteady_calls
from riskstream.decisions.checks.satisfiability import constant_parts
from riskstream.decisions.checks.seen_values import SeenValues
from riskstream.decisions.checks.sources import source_problems
from riskstream.decisions.checks.tables import table_problems, unset_outputs
from riskstream.decisions.lending.reasons import safe_name
from riskstream.inference.registry.experiments import ended_notice
from riskstream.inference.registry.store import ModelRegistry

TRAINING_DATA = "the training data"


class FlowWarning(Struct, frozen=True):
    """One setting of a flow that cannot do what its author meant."""

    flow: str
    part: str
    """rule, feature, field, source, settles, reasons, table, output, list, fallback or
    experiment.
    """
    name: str
    code: str
    text: str

    def __str__(self) -> str:
        return f"{self.flow}: {f'{self.part} {self.name}'.strip()}: {self.text}"


def flow_warnings(
    project: Project,
    flow: Flow,
    samples: Mapping[str, SeenValues],
    of_others: Mapping[str, Mapping[str, SeenValues]] | None = None,
) -> list[FlowWarning]:
    """The warnings. `samples` are by the words that name them, such as "the training data".

    `of_others` has the samples of the streams and the other flows that it reads, by name.
    """
    found = [("field", *own) for own in source_problems(project, flow, samples)]
    for part, name, expression, over in _expressions(project, flow):
        seen = samples if over is flow else (of_others or {}).get(over.name, {})
        own = list(unmatched_values(project, over, expression, seen))
        own += unsteady_calls(over, expression)
        if expression.kind is Kind.TRUTH:
            own += (("constant", text) for text in constant_parts(over, expression))
        found += ((part, name, code, text) for code, text in own)
    for arm in flow.arms:
        for rule in arm.rules:
            problems = missing_value_problems(project, arm, rule, TRAINING_DATA in samples)
            found += (("rule", rule.name, *own) for own in problems)
        found += table_problems(project, arm, samples)
        found += list_problems(project, arm)
    found += unset_outputs(flow)
    found += (("fallback", "neighbours", *own) for own in neighbours_problems(project, flow))
    with suppress(RiskstreamError):  # Whatever needs the model store reports that it is away.
        if flow.experiment and (notice := ended_notice(project, flow)):
            found.append(("experiment", flow.experiment.name, "ended", notice))
    if TRAINING_DATA in samples and (names := _unworded(flow, samples[TRAINING_DATA])):
        text = f"{name_some(names, 6)}: only a column's name words this, so it is not customer_safe"
        found.append(("reasons", "", "unworded", f"{text}; give each a name or a text of your own"))
    unique = dict.fromkeys(found)
    return [FlowWarning(flow.name, *own[:3], mask_long_numbers(own[3])) for own in unique]


def reader_warnings(
    project: Project, stream: Flow, samples: Mapping[str, SeenValues]
) -> list[FlowWarning]:
    """The warnings about the flows' windows over a stream, against that stream's samples."""
    windows = {(feed.reader, own.name) for feed in stream.feeds for own in feed.windows}
    return [
        warning
        for reader in dict.fromkeys(feed.reader for feed in stream.feeds)
        for warning in flow_warnings(project, project.flows[reader], {}, {stream.name: samples})
        if warning.part == "feature" and (reader, warning.name) in windows
    ]


def warnings_at_load(project: Project, flow: Flow) -> list[FlowWarning]:
    """The warnings, against the champion's training data.

    A model store that cannot be read is reported by whatever needs its models, and not here.
    """
    samples = {}
    with suppress(RiskstreamError):
        samples = training_sample(project, flow)
    return flow_warnings(project, flow, samples)


def training_sample(project: Project, flow: Flow) -> dict[str, SeenValues]:
    registry = ModelRegistry(project, flow)
    if (version := registry.journal.state().champion) is None:
        return {}
    return {TRAINING_DATA: SeenValues.of_model(registry, registry.manifest(version))}


def _expressions(project: Project, flow: Flow) -> Iterator[tuple[str, str, Expression, Flow]]:
    """Each with the part that it belongs to, its name, and the flow or stream that it is about."""
    for name, feature in flow.features.items():
        if isinstance(feature, DerivedFeature):
            yield "feature", name, feature.expression, flow
        elif isinstance(feature, Window) and (where := feature.series.where):
            yield "feature", name, where, project.sources.get(feature.series.source or "", flow)
    if flow.effect and flow.effect.passed:
        yield "settles", "", flow.effect.passed, flow
    yield from (("source", name, when, flow) for name, when in source_conditions(flow.evidence))
    yield from (("rule", rule.name, rule.when, flow) for arm in flow.arms for rule in arm.rules)


def _unworded(flow: Flow, trained_on: SeenValues) -> list[str]:
    """The reasons of a credit model that an applicant could not be told."""
    if not (lending := flow.lending) or not flow.thresholds:
        return []
    inputs = trained_on.variables.keys() & flow.model_inputs
    used = (w for w in lending.wordings if not inputs.isdisjoint(w.inputs))
    return [w.code for w in used if not (w.text or w.high or w.low or safe_name(lending, w))]
