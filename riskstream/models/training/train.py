"""From a training set to a model of any kind: fitted, measured, exported and checked."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.lineage import dependents, window_dependents
from riskstream.core.project.model import Flow, SpecialCodeFeature
from riskstream.core.project.model_settings.kinds import DEFAULT_KIND
from riskstream.core.records import Outcome
from riskstream.core.runtime.telemetry import warn
from riskstream.core.times import format_time, now_us
from riskstream.inference.neighbours.index import require_faiss
from riskstream.inference.registry.model import (
    PASSED_LOSS,
    Manifest,
    Model,
    TrainingInfo,
    file_hashes,
)
from riskstream.models.training.cautions import cautions
from riskstream.models.training.export import check_export
from riskstream.models.training.extras import require_torch
from riskstream.models.training.hardening.hardener import Hardener
from riskstream.models.training.input_profiles import with_input_profiles
from riskstream.models.training.kinds import (
    Fit,
    FittedModel,
    TrainingResult,
    TrainingRun,
    load_kind,
)
from riskstream.models.training.metrics import (
    expected_loss,
    half_expected,
    propose_credit_thresholds,
    propose_thresholds,
)
from riskstream.models.training.precision.selection import with_fastest_precision
from riskstream.models.training.pricing.adoption import with_pricing_rules
from riskstream.models.training.splits import hold_out
from riskstream.models.training.training_set import TrainingSet

MIN_PER_CLASS = 10
_HELD_OUT_PERCENT = 20


def with_kind(flow: Flow, kind: str | None) -> Flow:
    """The flow as it would be with this `model.kind`, if one is given."""
    return replace(flow, model_settings=replace(flow.model_settings, kind=kind)) if kind else flow


def check_trainable(flow: Flow) -> None:
    """Raises InputError for what can be told before any event is read, such as a missing extra."""
    kind = load_kind(flow, flow.model_settings.kind or DEFAULT_KIND)
    kind.check(flow)
    if flow.model_settings.hardening:
        require_torch("model.hardening")
    if "neighbours" in flow.fallback:
        require_faiss()
    if flow.model_settings.pricing_rules and not kind.takes_pricing_rules:
        raise InputError("model.pricing_rules are fitted with trees, so they need --model trees")


def train_servable(
    flow: Flow, examples: TrainingSet, source: str, predecessor: Model | None = None
) -> Model:
    """Trains a model, and the stateless one that decides for it while Redis is down."""
    _warn_of_loose_features(flow)
    return with_stateless(flow, train_model(flow, examples, source, predecessor), examples, source)


def with_stateless(flow: Flow, model: Model, examples: TrainingSet, source: str) -> Model:
    """Adds the trees that decide while Redis is down, on those of its inputs that need no window.

    There are none unless some of the inputs need windows and some do not.
    """
    windowed = window_dependents(flow)
    own = tuple(item.name for item in model.manifest.inputs if item.name not in windowed)
    if len(own) in (0, len(model.manifest.inputs)):
        return model
    stateless = train_trees(replace(flow, model_inputs=own), examples, source, least_precision=0.5)
    return model.with_stateless(stateless)


def train_trees(
    flow: Flow, examples: TrainingSet, source: str, least_precision: float = 0
) -> Model:
    """Trains plain trees, whatever else the flow asks for."""
    plain = replace(flow.model_settings, kind="trees", hardening=None, pricing_rules=())
    return train_model(replace(flow, model_settings=plain), examples, source, None, least_precision)


def train_model(
    flow: Flow,
    examples: TrainingSet,
    source: str,
    predecessor: Model | None = None,
    least_precision: float = 0,
) -> Model:
    """Trains one model of the flow's kind. Its version is 0 until it is registered.

    `source` names the data in the manifest. Hardening carries on from what the `predecessor`
    learned of evasion. The proposed declines must be bad at least `least_precision` of the time.
    """
    check_trainable(flow)
    hardener = Hardener(flow, predecessor)
    run = training_run(flow, examples, hardener.fit, least_precision, steadies=bool(predecessor))
    # 1. The kind fits twice: without the held-out events, to measure, and on all, to serve.
    kind = flow.model_settings.kind or DEFAULT_KIND
    result = load_kind(flow, kind).train(run)
    # 2. Export the second, with the first one's figures.
    model = exported_model(kind, run, result, source)
    # 3. Each of these changes nothing unless the flow asks for it.
    model = with_fastest_precision(flow, model, run.held_out)
    model = hardener.noted_in(model, result.trial, run.held_out)
    model = with_input_profiles(flow, examples, model, predecessor)
    return with_pricing_rules(flow, examples, model, result.fit)


def training_run(
    flow: Flow,
    examples: TrainingSet,
    harden: Callable[[Fit, TrainingSet], FittedModel] = lambda fit, examples: fit(examples),
    least_precision: float = 0,
    steadies: bool = False,
) -> TrainingRun:
    """Splits the examples. Raises InputError if they are too few.

    With `steadies`, thresholds go half by the scores themselves, as a retraining has few labels.
    """
    _check_examples(flow, examples)
    fitting, held_out = hold_out(flow, examples, _HELD_OUT_PERCENT)

    def propose(scores: Numbers) -> dict[Outcome, float]:
        weights = held_out.weights
        if flow.kind == "credit":
            return propose_credit_thresholds(scores, examples.bad_share, weights, least_precision)
        is_bad = held_out.is_bad
        if steadies:
            scores, is_bad, weights = half_expected(scores, is_bad, weights)
        return propose_thresholds(scores, is_bad, flow.kind, weights, least_precision)

    return TrainingRun(flow, examples, fitting, held_out, harden, propose)


def exported_model(kind: str, run: TrainingRun, result: TrainingResult, source: str) -> Model:
    """The final model's files, checked against it, with the held-out figures and thresholds."""
    examples = run.examples
    exported = result.final.export()
    thresholds = run.propose_thresholds(result.scores)
    times_us = examples.events.columns.get("time")
    first, last = (None, None) if times_us is None else map(format_time, times_us[[0, -1]])
    sizes = len(examples), int(examples.is_bad.sum()), len(run.held_out), exported.trees
    used = replace(run.flow, model_inputs=tuple(item.name for item in result.final.inputs))
    warnings = [*result.warnings, *cautions(used, run.held_out, result.scores)]
    complete = [name for name in result.needed if name in run.flow.fields] or None
    manifest = Manifest(
        flow=run.flow.name,
        version=0,
        kind=kind,
        created_at=format_time(now_us()),
        inputs=result.final.inputs,
        training=TrainingInfo(source, first, last, *sizes, complete=complete, warnings=warnings),
        metrics=_metrics(run, result, thresholds["decline"]),
        thresholds=thresholds,
        network=exported.network,
        ensemble=exported.ensemble,
        sha256=file_hashes(exported.files),
    )
    model = Model(manifest, exported.files)
    check_export(model, result.final.run, run.held_out.events)
    return model


def _metrics(run: TrainingRun, result: TrainingResult, proposed_decline: float) -> dict[str, float]:
    held_out = run.held_out
    metrics = held_out.summarise(result.scores) | result.metrics
    if run.flow.kind == "credit":
        metrics["gini"] = round(2 * metrics["auc"] - 1, 6)
    limit = run.flow.thresholds.get("decline", np.inf)
    passed = result.scores < (proposed_decline if limit == "auto" else limit)
    if passed.any():
        weights = held_out.weights * passed
        metrics[PASSED_LOSS] = expected_loss(result.scores, held_out.is_bad, weights)
    return metrics


def _warn_of_loose_features(flow: Flow) -> None:
    """Warns where a monotone input also reaches the model through a feature that is not."""
    bound = flow.model_settings.monotone
    for name in bound:
        for other in sorted(dependents([name], flow.features) & set(flow.model_inputs)):
            if other not in bound and not isinstance(flow.features[other], SpecialCodeFeature):
                warn(
                    f"'{name}' is monotone, but also reaches the model through '{other}', which "
                    f"is not, so the score may move against it; add '{other}' to model.monotone "
                    "or model.exclude"
                )


def _check_examples(flow: Flow, examples: TrainingSet) -> None:
    if not flow.model_inputs:
        raise InputError(f"the flow '{flow.name}' has no field or feature that a model could use")
    if examples.smaller_class < MIN_PER_CLASS:
        bad, good = int(examples.is_bad.sum()), int((~examples.is_bad).sum())
        raise InputError(
            f"a model needs at least {MIN_PER_CLASS} bad and {MIN_PER_CLASS} good events, and "
            f"has {bad:,} bad and {good:,} good; check the label role, labels.bad and labels.good"
        )
