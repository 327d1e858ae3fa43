"""`audit explain`: cross-checks a recorded score's SHAP contributions with LIME."""

import numpy as np
from msgspec import Struct

from riskstream.audit.reports.history import recorded_flow
from riskstream.core.columns import logit, texts
from riskstream.core.errors import InputError
from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import Project
from riskstream.core.records import Audit, Decision, Value
from riskstream.decisions.pipeline.recorded_values import as_column, scoring_members
from riskstream.drift.reference import DriftReference, load_reference
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.explanations.lime import lime
from riskstream.inference.registry.model import Matrix, ModelInput, encode_inputs
from riskstream.inference.registry.store import ModelRegistry
from riskstream.inference.scorer import LocalScorer

_PRINCIPAL = 4
_MATERIAL = 0.1
_LEAST_LIKENESS = 0.8
_LEAST_FIT = 0.5


class Attribution(Struct):
    """One input's contribution to the score by each method, and by their blend, in log-odds."""

    name: str
    value: Value
    shap: float
    lime: float
    fused: float


class ScoreExplanation(Struct, kw_only=True):
    """What each input added to a decision's score, and how far the two methods agree."""

    decision: Decision
    """Its reasons are the only ones of record."""
    base_value: float
    inputs: list[Attribution]
    """The one that raised the risk most comes first."""
    pricing_rules: dict[str, float]
    lime_weight: float
    lime_fit: float
    likeness: float
    """The cosine between the two methods' contributions."""
    warnings: list[str]


def explain(project: Project, audit: Audit, lime_weight: float) -> ScoreExplanation:
    """Explains a recorded score, with the model version that gave it."""
    d = audit.decision
    if not d.model or audit.shortened:
        why = "was too large to keep its features" if d.model else "was decided by rules alone"
        raise InputError(f"{d.flow} {d.event_id} {why}, so there is no score to explain")
    if d.tier == "neighbours":
        raise InputError(
            f"{d.flow} {d.event_id} was scored by the nearest labelled events, so no input has a "
            "contribution; its page in the console lists those events"
        )
    registry = ModelRegistry(project, recorded_flow(project, d.flow))
    whole = registry.load_as_trained(int(d.model.rpartition("/")[2]))
    model = (whole.stateless() if d.tier == "stateless" else None) or whole
    if not (reference := load_reference(registry, whole)):
        raise InputError(f"{d.model} was trained on too few events to keep any for LIME to draw on")
    inputs = model.manifest.inputs
    values = audit.event | audit.features
    recorded = {item.name: values.get(item.name) for item in inputs}
    columns = {name: as_column([value], _kind(value)) for name, value in recorded.items()}
    event = encode_inputs(inputs, columns, 1)
    scorer = LocalScorer(model)
    answered = scorer.set_of(scoring_members(audit), 1)
    *shares, base_value = Explainer(model).contributions(event, answered)[0].tolist()
    shap, of_rules = np.array(shares[: len(inputs)]), shares[len(inputs) :]

    background = _background(inputs, reference)
    surrogate = lime(lambda rows: logit(scorer.run(rows).clip(1e-7)), event[0], background)
    fused = lime_weight * surrogate.contributions + (1 - lime_weight) * shap
    rows = np.column_stack([shap, surrogate.contributions, fused]).round(4).tolist()
    found = [
        Attribution(item.name, values.get(item.name), *row)
        for item, row in zip(inputs, rows, strict=True)
    ]
    rules = zip(model.manifest.adjustments, of_rules, strict=True)
    return ScoreExplanation(
        decision=d,
        base_value=round(base_value, 4),
        inputs=sorted(found, key=lambda one: -one.fused),
        pricing_rules={rule.name: round(share, 4) for rule, share in rules if share},
        lime_weight=lime_weight,
        lime_fit=round(surrogate.fit, 3),
        likeness=round(_likeness(found), 3),
        warnings=disagreements(found, surrogate.fit),
    )


def disagreements(found: list[Attribution], fit: float) -> list[str]:
    """Warnings about where LIME and SHAP differ enough to matter."""
    warnings = []
    if (likeness := _likeness(found)) < _LEAST_LIKENESS:
        warnings.append(
            f"LIME and SHAP disagree: their contributions have a cosine of {likeness:.2f}"
        )
    for one in sorted(found, key=lambda one: -max(abs(one.shap), abs(one.lime)))[:_PRINCIPAL]:
        if one.shap * one.lime < 0 and min(abs(one.shap), abs(one.lime)) >= _MATERIAL:
            warnings.append(f"LIME and SHAP disagree on whether {one.name} raised the risk")
    by_shap, by_lime = max(found, key=lambda o: o.shap), max(found, key=lambda o: o.lime)
    if min(by_shap.shap - by_lime.shap, by_lime.lime - by_shap.lime) >= _MATERIAL:
        warnings.append(
            f"LIME and SHAP disagree on what raised the risk most: {by_lime.name} or {by_shap.name}"
        )
    if fit < _LEAST_FIT:
        warnings.append(f"LIME explains only {fit:.0%} of the variance here, so trust it little")
    return warnings


def _likeness(found: list[Attribution]) -> float:
    shap, others = np.array([(one.shap, one.lime) for one in found]).T
    sizes = np.linalg.norm(shap), np.linalg.norm(others)
    if max(sizes) < _MATERIAL:  # Both say that nothing mattered.
        return 1
    return float(shap @ others / max(sizes[0] * sizes[1], 1e-12))


def _kind(value: Value) -> Kind:
    return Kind.TEXT if isinstance(value, str) else Kind.NUMBER


def _background(inputs: list[ModelInput], reference: DriftReference) -> Matrix:
    """The model's reference events, as its inputs. The reference holds a category as an index."""
    columns = {}
    for item, values in zip(reference.inputs, reference.values, strict=True):
        names = dict(enumerate(item.categories))
        is_text = item.kind == "category"
        rare = "\0"  # No model knows this one, so it counts as any rare value does.
        columns[item.name] = (
            texts([None if v != v else names.get(v, rare) for v in values.tolist()])
            if is_text
            else values
        )
    return encode_inputs(inputs, columns, reference.values.shape[1])
