"""Reads when each data source is called: its `when`, and the time that the deadline leaves it.

These are read after the flow's features, which `when` may use.
"""

from dataclasses import replace

from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import DerivedFeature
from riskstream.core.project.sections.evidence import in_dependency_order
from riskstream.core.project.sections.evidence_sources import data_sources, is_data_source
from riskstream.core.project.sections.evidence_tools import Condition, EvidenceSettings, ToolSpec
from riskstream.core.project.sections.features import FeatureReader
from riskstream.core.project.settings import Setting
from riskstream.core.project.windows import Window

_SHARE_OF_DEADLINE = 0.8
"""By when every data source must have ended. The rest is for deciding."""


def with_source_conditions(
    flow: Setting, evidence: EvidenceSettings | None, reader: FeatureReader, deadline: str
) -> EvidenceSettings | None:
    """Completes a flow's data sources. `deadline` is the flow's default one."""
    if not evidence or not data_sources(evidence):
        return evidence
    sources = flow["evidence"]["sources"]
    is_needed = any(spec.limits.is_needed for spec, _ in data_sources(evidence))
    if is_needed and flow["on_invalid"].optional_text() in ("approve", "challenge"):
        flow["on_invalid"].fail("no data source is asked about a malformed event; use review")
    specs = [
        _with_condition(spec, sources[spec.name]["when"], reader) if is_data_source(spec) else spec
        for spec in evidence.tools
    ]
    known = reader.variables.keys() - evidence.outputs.keys()
    available_us = int(flow["deadline"].duration(deadline, "1ms") * _SHARE_OF_DEADLINE)
    ends_us: dict[str, int] = {}
    tools = []
    for spec in in_dependency_order(sources, specs, known):
        budget_us = spec.limits.budget_us
        end_us = budget_us + max((ends_us.get(name, 0) for name in spec.inputs), default=0)
        ends_us |= dict.fromkeys((*spec.outputs, spec.status), end_us)
        if not is_data_source(spec):
            tools.append(spec)
            continue
        if end_us > available_us:
            sources[spec.name]["budget"].fail(
                f"with the tools that it waits for it may take {end_us / 1e6:g}s, which is over "
                f"{_SHARE_OF_DEADLINE:.0%} of the flow's deadline; lower it, or raise 'deadline'"
            )
        limits = replace(spec.limits, start_within_us=available_us - budget_us)
        tools.append(replace(spec, limits=limits))
    return replace(evidence, tools=tuple(tools))


def _with_condition(spec: ToolSpec, setting: Setting, reader: FeatureReader) -> ToolSpec:
    if not setting:
        return spec
    when = reader.compile(setting, Kind.TRUTH)
    names = sorted(when.names)
    for name in names:
        feature = reader.features.get(name)
        is_late = isinstance(feature, DerivedFeature) and feature.after_windows
        if is_late or isinstance(feature, Window):
            setting.fail(
                f"'{name}' is computed only after the call; use fields, look-ups, features of "
                "those, named lists and other tools' outputs"
            )
        if name in spec.outputs or name == spec.status:
            setting.fail(f"'{name}' comes from this source, so it is not known before the call")
    condition = Condition(when, {name: reader.variables[name].kind for name in names})
    return replace(spec, inputs=tuple(dict.fromkeys([*spec.inputs, *names])), when=condition)
