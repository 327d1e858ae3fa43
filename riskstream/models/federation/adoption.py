"""From the joint trees to a party's own version: checked, calibrated and measured on its rows."""

import math
from collections.abc import Sequence

import numpy as np

from riskstream.core.columns import Numbers, log_odds, logit
from riskstream.inference.registry.model import Model, ModelInput
from riskstream.models.federation.forest import Forest, Tree, is_monotone, is_tree
from riskstream.models.federation.messages import Binning, FederationError, Judge, Terms
from riskstream.models.federation.own_rows import OwnRows
from riskstream.models.training.calibration import PlattScaling, fit_logistic
from riskstream.models.training.input_profiles import with_input_profiles
from riskstream.models.training.kinds import TrainingResult
from riskstream.models.training.train import exported_model
from riskstream.models.training.training_set import TrainingSet
from riskstream.models.training.trees.fitted import FittedTrees
from riskstream.models.training.trees.nodes import (
    BEYOND,
    Leaf,
    Node,
    Split,
    fitted_trees,
    last_below,
)

_TOLERATED_LOSS = 0.03
"""In AUC against training alone, beyond two standard errors."""
_NOTICEABLE_LOSS = 0.005


def adopt(
    result: Judge,
    inputs: list[ModelInput],
    columns: Sequence[Binning],
    own: OwnRows,
    terms: Terms,
    auc_alone: float,
) -> Model:
    """The party's model. Raises FederationError if the trees are damaged, or clearly do harm."""
    # 1. Trust nothing about the trees.
    directions = [item.direction for item in inputs]
    for tree in (*result.search.trees, *result.trial.trees, *result.final.trees):
        if not inputs or not is_tree(tree, len(inputs)) or not is_monotone(tree, directions):
            raise FederationError("the joint model is damaged, or is not monotone where declared")

    def fitted(forest: Forest, slope: float = 1, shift: float = 0) -> FittedTrees:
        trees = [_as_node(tree, 0, columns, slope) for tree in forest.trees]
        return fitted_trees(inputs, trees, forest.base + shift)

    def calibrated(forest: Forest, slope: float, rows: TrainingSet) -> FittedTrees:
        return fitted(forest, slope, _shift(logit(fitted(forest, slope).scores(rows)), rows))

    # 2. Calibrate: the slope on rows that the search did not see, and the level on all it may use.
    base = log_odds(own.unseen.bad_share)
    searched = logit(calibrated(result.search, 1, own.learned["search"]).scores(own.unseen))
    slope = PlattScaling.fit(base, searched - base, own.unseen.is_bad, own.unseen.weights).slope
    run = own.run
    trial = calibrated(result.trial, slope, run.fitting)
    final = calibrated(result.final, slope, run.examples)
    # 3. Compare with training alone, on the same held-out rows.
    scores = trial.scores(run.held_out)
    auc = run.held_out.summarise(scores)["auc"]
    # The final trees are the ones that will decide. Having seen these rows excuses them nothing.
    final_auc = run.held_out.summarise(final.scores(run.held_out))["auc"]
    _refuse_harm(min(auc, final_auc), auc_alone, run.held_out, terms)
    warnings = _loss_warnings(auc, auc_alone)
    metrics = {"auc_alone": auc_alone, "auc_gain": round(auc - auc_alone, 6)}
    metrics |= {"parties": len(terms.members), "calibration_slope": round(slope, 6)}
    if terms.budget:
        metrics |= {"epsilon": terms.budget.epsilon, "delta": terms.budget.delta}
    trained = TrainingResult(trial, final, scores, metrics=metrics, warnings=warnings)
    model = exported_model("trees", run, trained, f"a federation of {', '.join(terms.members)}")
    model = model.with_training(events=result.events, bad=result.bad)
    return with_input_profiles(run.flow, run.examples, model, None)


def federation_notes(own: OwnRows, terms: Terms, model: Model) -> list[str]:
    """What the card must say about a joint model."""
    examples, metrics = own.run.examples, model.manifest.metrics
    return [
        f"It was trained jointly by {len(terms.members)} parties, from masked sums. The counts of "
        f"events are of them all. Its calibration, figures, thresholds and drift reference come "
        f"from this party's own {len(examples):,} events ({int(examples.is_bad.sum()):,} bad).",
        f"On this party's held-out events its AUC is {metrics['auc']:.3f}, against "
        f"{metrics['auc_alone']:.3f} for trees trained alone.",
        f"What each party released is differentially private with {terms.budget}, for one row. "
        "The counts of events include that noise. This version also holds figures and examples of "
        "this party's own events, which have no noise."
        if terms.budget
        else "It was trained without differential privacy.",
        "On drift, its challenger is trained on this party's events alone.",
    ]


def _refuse_harm(auc: float, auc_alone: float, held_out: TrainingSet, terms: Terms) -> None:
    """Raises FederationError if the AUC is clearly too low. That is sent on, so has no figure."""
    error = math.sqrt(auc_alone * (1 - auc_alone) / max(held_out.smaller_class, 1))
    if auc < max(auc_alone - _TOLERATED_LOSS, 0.5) - 2 * error:
        raise FederationError(
            "on this party's held-out events the joint model is clearly worse than training alone "
            "or than chance, so nobody registers it; check that all parties mean the same by "
            f"their labels and fields{', or raise --epsilon' if terms.budget else ''}"
        )


def _loss_warnings(auc: float, auc_alone: float) -> list[str]:
    if auc >= auc_alone - _NOTICEABLE_LOSS:
        return []
    return [
        f"on this party's held-out events the joint model's AUC is {auc:.3f}, and that of trees "
        f"trained alone is {auc_alone:.3f}; your own model may serve you better"
    ]


def _shift(found: Numbers, rows: TrainingSet) -> float:
    """What must be added to these log-odds for the mean score to be the rows' bad share."""
    terms = np.column_stack([found, np.ones(len(rows))])
    line, _ = fit_logistic(terms, rows.is_bad, rows.weights, [1, 0], [(1, 1), (-10, 10)])
    return float(line[1])


def _as_node(tree: Tree, place: int, columns: Sequence[Binning], slope: float) -> Node:
    node = tree[place]
    if not node.left:
        return Leaf(node.value * slope, node.cover)
    cuts = columns[node.column].cuts
    at = last_below(cuts[node.last_bin]) if node.last_bin < len(cuts) else BEYOND
    left, right = (_as_node(tree, node.left + side, columns, slope) for side in (0, 1))
    return Split(node.column, at, None, node.missing_left, left, right)
