"""What a card says that only the training events can show."""

from dataclasses import dataclass

import numpy as np

from riskstream.core.project.model import Flow
from riskstream.decisions.policy import APPROVE, Policy
from riskstream.inference.explanations.importance import importance_on
from riskstream.inference.neighbours.stored import StoredNeighbours
from riskstream.inference.registry.model import SCORECARD_FILE, Model, encode_inputs
from riskstream.inference.scorer import LocalScorer
from riskstream.models.fairness.groups import groupings
from riskstream.models.fairness.impact import GroupImpact, Portfolio, compare_groups
from riskstream.models.fairness.proxies import Proxy, find_proxies
from riskstream.models.training.training_set import TrainingSet

_MOST_ROWS = 30_000


@dataclass(frozen=True)
class CardFindings:
    """Each input's importance, and the outcomes and likely proxies of each protected attribute."""

    importance: dict[str, float]
    groups: dict[str, list[GroupImpact]]
    proxies: dict[str, list[Proxy]]
    points: bytes | None = None
    """A scorecard's table, as CSV."""
    neighbours: StoredNeighbours | None = None


def card_findings(flow: Flow, model: Model, policy: Policy, examples: TrainingSet) -> CardFindings:
    """Measures the model and its policy on a sample of the training events."""
    # Thinning by weight undoes the sampling of good events, which would overstate every risk.
    random = np.random.default_rng(0)
    kept = np.flatnonzero(random.random(len(examples)) * examples.weights.max() < examples.weights)
    sample = examples.take(np.sort(random.permutation(kept)[:_MOST_ROWS]))
    importance = importance_on(model, sample.events)
    points = model.files.get(SCORECARD_FILE)
    if not flow.protected:
        return CardFindings(importance, {}, {}, points)
    columns = sample.events.columns
    size = len(sample)
    scores = LocalScorer(model).run(encode_inputs(model.manifest.inputs, columns, size))
    judgement = policy.judge(columns, scores)
    aprs = judgement.quotes.aprs if judgement.quotes else None
    book = Portfolio(
        scores, judgement.outcomes == APPROVE, sample.is_bad, np.ones(size, bool), aprs
    )
    found = groupings(flow, columns)
    return CardFindings(
        importance,
        {grouping.attribute: compare_groups(grouping, book) for grouping in found},
        {grouping.attribute: find_proxies(grouping, columns, importance) for grouping in found},
        points,
    )
