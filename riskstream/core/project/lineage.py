"""Lineage: what each of a flow's features is computed from."""

from collections.abc import Iterable, Mapping

from riskstream.core.aggregates.registry import AGGREGATES
from riskstream.core.project import model
from riskstream.core.project.vocabulary import is_geographic
from riskstream.core.project.windows import Window


def field_sources(flow: model.Flow) -> dict[str, frozenset[str]]:
    """The fields behind each feature and the score. A look-up, or evidence, counts as a field."""
    inputs = {
        name: _inputs_of(feature)
        for name, feature in flow.features.items()
        if not isinstance(feature, model.LookupFeature | model.EvidenceFeature)
    }
    inputs["score"] = set(flow.model_inputs)
    sources: dict[str, frozenset[str]] = {}
    for name, used in inputs.items():  # Each comes after all that it uses.
        sources[name] = frozenset(field for u in used for field in sources.get(u, (u,)))
    return sources


def window_dependents(flow: model.Flow, of_labels: bool = False) -> frozenset[str]:
    """The features, and the score, that are wrong while windows are incomplete.

    With `of_labels`, just those that are wrong while labels are missing from the windows.
    """
    found = {w.name for ws in flow.windows.values() for w in ws if w.uses_labels or not of_labels}
    found = dependents(found, flow.features)
    return frozenset(found | {"score"} if found & set(flow.model_inputs) else found)


def dependents(names: Iterable[str], features: Mapping[str, model.Feature]) -> set[str]:
    """The names, and the features that are computed from any of them, however indirectly."""
    found = set(names)
    for name, feature in features.items():
        if found & _inputs_of(feature):
            found.add(name)
    return found


def geographic_inputs(flow: model.Flow) -> list[str]:
    """The fields behind a credit model's inputs that say where an applicant lives."""
    sources = field_sources(flow)["score"] if flow.lending else frozenset()
    fields = (f for f in flow.fields.values() if f.type in ("category", "number"))
    paths = {f.name: [p for o in f.origins for p in (o.path, *o.condition_paths)] for f in fields}
    return [n for n, own in paths.items() if n in sources and any(map(is_geographic, [n, *own]))]


def loan_inputs(
    fields: Mapping[str, model.Field], features: Mapping[str, model.Feature], term: str | None
) -> model.LoanInputs:
    """What depends on a loan's amount, and on the variable that holds its term."""
    numbers = {n: {o.quantity for o in f.origins} for n, f in fields.items() if f.type == "number"}

    def with_aliases(names: Iterable[str]) -> tuple[str, ...]:
        paths = {path for name in names for path in numbers[name]}
        return tuple(name for name, own in numbers.items() if own & paths)

    amounts = with_aliases(["amount"])
    terms = with_aliases(
        n for n in numbers if n not in amounts and term in dependents([n], features)
    )
    changed = {*amounts, *terms}
    derived = {}
    for name, feature in features.items():
        if isinstance(feature, model.DerivedFeature) and changed & feature.expression.names:
            changed.add(name)
            derived[name] = feature.expression
    keys = {f.key for f in features.values() if isinstance(f, model.LookupFeature)}
    # Nor can these be computed again: a column that is also read as text, and a window over the
    # term. One over the amount may stay, as an offer is never larger than what was asked for.
    as_text = {o.quantity for f in fields.values() if f.type != "number" for o in f.origins}
    keys |= {name for name in (*amounts, *terms) if numbers[name] & as_text}
    windows = {name for name, own in features.items() if isinstance(own, Window)}
    keys |= {name for name in terms if windows & dependents([name], features)}
    return model.LoanInputs(amounts, terms, derived, tuple(sorted(keys & changed)))


def _inputs_of(feature: model.Feature) -> set[str]:
    match feature:
        case Window(series=series):
            aggregate = AGGREGATES[feature.aggregate]
            own = {*series.key, *([feature.zone] if isinstance(feature.zone, str) else ())}
            if series.source:
                return own | ({str(series.of)} if aggregate.uses_own_value else set())
            value = [series.of] if series.of and aggregate.of else []
            return {*own, *series.by, *value, *(series.where.names if series.where else ())}
        case model.DerivedFeature():
            return set(feature.expression.names)
        case model.LookupFeature():
            return {feature.key}
        case model.SpecialCodeFeature():
            return {feature.field}
    return set()
