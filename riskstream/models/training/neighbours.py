"""Building the index of labelled events that the `neighbours` tier and the console search."""

from dataclasses import replace

import msgspec
import numpy as np

from riskstream.core.columns import Mask, Numbers, log_losses
from riskstream.core.project.lineage import window_dependents
from riskstream.core.project.model import Flow
from riskstream.core.records import Outcome
from riskstream.inference.neighbours.index import NeighbourIndex, packed_index
from riskstream.inference.neighbours.stored import (
    MAX_INPUTS,
    MAX_SPAN,
    Axis,
    Space,
    StoredNeighbours,
)
from riskstream.inference.registry.model import Matrix, Model
from riskstream.models.training.encoding import encode
from riskstream.models.training.metrics import propose_credit_thresholds, propose_thresholds
from riskstream.models.training.splits import hold_out
from riskstream.models.training.training_set import TrainingSet

MAX_EVENTS = 10_000
"""Every search reads them all, so this bounds its cost."""
_LEAST_COUNT, _MOST_COUNT = 5, 50
_HELD_OUT_PERCENT = 20
_TRUSTS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
"""All under 1, so that no score reaches `_NEVER`."""
_NEVER = 1.0
_LEAST_PRECISION = 0.5
_MOST_REVIEWED = 0.05
_LEAST_SPAN, _RELEVANCE_BINS, _WEIGHT_UNITS = 8, 16, 1000


def build_neighbours(flow: Flow, model: Model, examples: TrainingSet) -> StoredNeighbours | None:
    """The index for a version, with its own thresholds. None if every input needs a window.

    It compares events by those of the model's inputs that need none, or else by the flow's.
    """
    windowed = window_dependents(flow)
    names = [item.name for item in model.manifest.inputs if item.name not in windowed]
    names = names or [name for name in flow.model_inputs if name not in windowed]
    if not names:
        return None
    flow = replace(flow, model_inputs=tuple(names))
    # 1. Score held-out events against an index of the others.
    fitting, held_out = hold_out(flow, examples, _HELD_OUT_PERCENT)
    held_out = _sample(held_out)
    trial = NeighbourIndex(_indexed(flow, fitting))
    shares = trial.bad_shares(held_out.matrix(trial.stored.inputs))
    # 2. Draw the shares towards the overall one, as far as that makes them better probabilities.
    scores = {own: own * shares + (1 - own) * trial.bad_share for own in _TRUSTS}
    losses = {own: log_losses(scores[own], held_out.is_bad) @ held_out.weights for own in _TRUSTS}
    trust = min(losses, key=losses.__getitem__)
    # 3. Index all the events, with the trial's figures.
    return msgspec.structs.replace(
        _indexed(flow, examples),
        trust=trust,
        thresholds=_thresholds(flow, scores[trust], held_out, examples.bad_share),
        metrics=held_out.summarise(scores[trust]),
    )


def _indexed(flow: Flow, examples: TrainingSet) -> StoredNeighbours:
    inputs = encode(flow, examples).inputs
    kept = _sample(examples)
    matrix = kept.matrix(inputs)
    relevance = np.array([_relevance(values, kept.is_bad) for values in matrix.T])
    chosen = np.argsort(-relevance, kind="stable")[:MAX_INPUTS].tolist()
    spans = MAX_SPAN * np.sqrt(relevance / relevance.max())
    axes = [_axis(matrix[:, n], max(int(spans[n]), _LEAST_SPAN)) for n in chosen]
    amounts = kept.events.columns.get("amount", np.full(len(kept), np.nan)).tolist()
    weights = np.ceil(_WEIGHT_UNITS * kept.weights / kept.weights.mean())
    return StoredNeighbours(
        inputs=[inputs[n] for n in chosen],
        axes=axes,
        index=packed_index(Space(axes).points(matrix[:, chosen])),
        ids=kept.events.ids,
        amounts=[own if isinstance(own, float) and own == own else None for own in amounts],
        is_bad=kept.is_bad.tolist(),
        weights=weights.clip(1).astype(np.int64).tolist(),
        count=int(np.clip(len(kept) ** 0.5, _LEAST_COUNT, _MOST_COUNT)),
    )


def _sample(examples: TrainingSet) -> TrainingSet:
    """At most `MAX_EVENTS`, with up to half for the rarer class, and weighted to stand for all."""
    if len(examples) <= MAX_EVENTS:
        return examples
    rare, common = sorted(map(np.flatnonzero, (examples.is_bad, ~examples.is_bad)), key=len)
    of_rare = min(len(rare), MAX_EVENTS // 2)
    random = np.random.default_rng(0)
    weights = np.zeros(len(examples))
    for rows, size in ((rare, of_rare), (common, MAX_EVENTS - of_rare)):
        drawn = random.choice(rows, size, replace=False)
        scale = examples.weights[rows].sum() / examples.weights[drawn].sum()
        weights[drawn] = examples.weights[drawn] * scale
    return replace(examples, weights=weights).take(np.flatnonzero(weights))


def _axis(values: Matrix, span: int) -> Axis:
    known = values[~np.isnan(values)]
    shares = (np.arange(MAX_SPAN) + 0.5) / MAX_SPAN
    quantiles = np.quantile(known, shares, method="inverted_cdf").tolist() if len(known) else []
    return Axis(quantiles, span, has_gaps=len(known) < len(values))


def _relevance(values: Matrix, is_bad: Mask) -> float:
    """How much an input says about the label: its bins' chi-squared, less what chance gives."""
    point = Space([_axis(values, _RELEVANCE_BINS)]).points(values[:, None])
    _, bins = np.unique(point, axis=0, return_inverse=True)
    events, bad = np.bincount(bins.ravel()), np.bincount(bins.ravel(), is_bad)
    share = is_bad.mean()
    chi_squared = np.sum((bad - share * events) ** 2 / (events * share * (1 - share)))
    return max(float(chi_squared) - (len(events) - 1), 1)


def _thresholds(
    flow: Flow, scores: Numbers, held_out: TrainingSet, bad_share: float
) -> dict[Outcome, float]:
    """It declines a payment only where half would be bad, and a loan never.

    A declined applicant is owed specific reasons, and a likeness to other people is none.
    """
    weights = held_out.weights
    if flow.kind == "credit":
        return propose_credit_thresholds(scores, bad_share, weights) | {"decline": _NEVER}
    found = propose_thresholds(scores, held_out.is_bad, flow.kind, weights, _LEAST_PRECISION)
    # Rounded down, or a threshold could lie just above the many events that share its score.
    is_reviewed = (scores >= found["review"] * 0.999) & (scores < found["decline"])
    if np.average(is_reviewed, weights=weights) > _MOST_REVIEWED:  # Too many of them tie.
        found["review"] = found["decline"]
    return found
