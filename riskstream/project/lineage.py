"""What each of a flow's features is computed from."""

from riskstream.project.model import VALUE_AGGREGATES, Derived, Flow, Window


def field_sources(flow: Flow) -> dict[str, frozenset[str]]:
    """The fields behind each feature and the score. A look-up counts as a field."""
    sources: dict[str, frozenset[str]] = {}
    for name, used in _direct_inputs(flow).items():
        sources[name] = frozenset(field for u in used for field in sources.get(u, (u,)))
    return sources


def window_dependents(flow: Flow, of_labels: bool = False) -> frozenset[str]:
    """The values that are off while the windows are not whole, or just those that use labels."""
    found = {w.name for ws in flow.windows.values() for w in ws if w.uses_labels or not of_labels}
    for name, used in _direct_inputs(flow).items():
        if used & found:
            found.add(name)
    return frozenset(found)


def _direct_inputs(flow: Flow) -> dict[str, set[str]]:
    """In an order in which each comes after what it uses."""
    inputs: dict[str, set[str]] = {}
    for name, feature in flow.features.items():
        if isinstance(feature, Derived):
            inputs[name] = set(feature.expression.names)
        elif isinstance(feature, Window):
            series = feature.series
            value = [series.of] if series.of and feature.aggregate in VALUE_AGGREGATES else []
            inputs[name] = {*series.by, *value, *(series.where.names if series.where else ())}
    return inputs | {"score": set(flow.model_inputs)}
