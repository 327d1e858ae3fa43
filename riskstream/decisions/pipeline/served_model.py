"""Getting a batch's scores from the first tier that answers in time."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from riskstream.core.columns import Numbers
from riskstream.core.project.model import Flow
from riskstream.core.runtime.breaker import CircuitBreaker, Deadline, UnavailableError
from riskstream.inference.ensemble_scorer import EnsembleScorer, ScoredBatch
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.neighbours.index import NeighbourIndex
from riskstream.inference.registry.model import Matrix, Model
from riskstream.inference.scorer import LocalScorer, Scorer

_TRITON_SHARE = 0.5
"""The share of the deadline by which Triton must have answered, from the batch's start."""


def explainer_of(model: Model) -> Explainer | NeighbourIndex:
    """What explains a model's scores: by its inputs, or by the events that are nearest."""
    return NeighbourIndex.of(model) if model.is_neighbours else Explainer(model)


@dataclass(frozen=True)
class LocalFallback:
    """The `local` tier: a circuit breaker around Triton, and the same model in this process."""

    breaker: CircuitBreaker
    call: Callable[[Matrix], Coroutine[Any, Any, Numbers]]
    """One try on Triton."""
    local: LocalScorer


@dataclass(frozen=True)
class ServedModel:
    """A model that is ready to score and to explain its scores."""

    model: Model
    scorer: Scorer
    explainer: Explainer | NeighbourIndex
    fallback: LocalFallback | None = None
    """None for an `EnsembleScorer`, which has one for each member."""

    async def score(self, flow: Flow, matrix: Matrix, deadline: Deadline | None) -> ScoredBatch:
        """Scores on Triton, or in this process if Triton fails or is too slow and the flow allows
        it.
        """
        scorer, fallback = self.scorer, self.fallback
        limit_s = deadline.until(_TRITON_SHARE) if deadline else None
        may_fall_back = bool(deadline) and "local" in flow.fallback
        if isinstance(scorer, EnsembleScorer):
            budgets_us = flow.model_settings.ensemble.budgets_us
            return await scorer.score_within(matrix, limit_s, budgets_us, may_fall_back)
        if isinstance(scorer, LocalScorer) and scorer.blender:
            answered = scorer.members_for(matrix)
            return ScoredBatch(scorer.run(matrix, answered), None, answered)
        if not fallback or not may_fall_back:
            return ScoredBatch(await scorer.score(matrix))
        try:
            return ScoredBatch(await fallback.breaker.call(lambda: fallback.call(matrix), limit_s))
        except UnavailableError as error:
            return ScoredBatch(fallback.local.run(matrix), error.cause)
