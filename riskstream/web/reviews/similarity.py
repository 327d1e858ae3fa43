"""Finding what is nearest to a case: labelled events in a model's index, or else past reviews."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from riskstream.audit.labels.finder import LabelFinder, is_bad
from riskstream.audit.queries.review_case import ReviewCase
from riskstream.audit.queries.review_queue import QueueSnapshot
from riskstream.core.columns import Numbers
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.expressions.expression import Kind
from riskstream.core.privacy import scrub
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import Value
from riskstream.decisions.pipeline.recorded_values import as_column
from riskstream.inference.neighbours.index import Neighbour, NeighbourIndex
from riskstream.inference.neighbours.loading import load_neighbours
from riskstream.inference.registry.model import (
    NEIGHBOURS_FILE,
    Manifest,
    encode_inputs,
    input_mismatch,
)
from riskstream.inference.registry.store import ModelRegistry

MOST_COMPARED = 5000
_CANDIDATES = 100


@dataclass(frozen=True)
class SimilarCase:
    """A past case, how alike it is from 0 to 1, and how it ended."""

    case: ReviewCase
    likeness: float
    verdict: str | None
    is_bad: bool | None


@dataclass(frozen=True)
class NearestEvents:
    """The labelled events in one version's index that are nearest to a case."""

    model: str
    source: str
    """What the version was trained on."""
    inputs: list[str]
    bad_share: float
    events: list[Neighbour]


class IndexSearch:
    """Searches versions' indexes, and keeps the one that it last used for each flow."""

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[str, Manifest, NeighbourIndex]] = {}
        """By flow: the file's hash, the tier's manifest, and the index."""

    def nearest(
        self, project: Project, flow: Flow, case: ReviewCase, limit: int
    ) -> NearestEvents | str | None:
        """From the index that scored the case, or else the champion's.

        None if there is no index, and the cause if it cannot be used.
        """
        try:
            return self._nearest(ModelRegistry(project, flow), flow, case, limit)
        except RiskstreamError as error:
            return scrub(str(error))

    def _nearest(
        self, registry: ModelRegistry, flow: Flow, case: ReviewCase, limit: int
    ) -> NearestEvents | None:
        d = case.decision
        scored_by = str(d.model).rpartition("/")[2] if d.tier == "neighbours" else ""
        version = int(scored_by) if scored_by.isdecimal() else registry.journal.state().champion
        if version is None or not (found := self._index(registry, registry.manifest(version))):
            return None
        manifest, index = found
        if not scored_by and (problem := input_mismatch(manifest, flow)):
            raise InputError(f"it needs {problem}")
        values = {item.name: case.values.get(item.name) for item in manifest.inputs}
        columns = {
            name: as_column([value], Kind.TEXT if isinstance(value, str) else Kind.NUMBER)
            for name, value in values.items()
        }
        if any(
            own.categories is None and isinstance(values[own.name], str) for own in manifest.inputs
        ):
            raise InputError("this case has text where the index has a number")
        ((bad_share, events),) = index.explain(encode_inputs(manifest.inputs, columns, 1))
        others = list(islice((own for own in events if own.event_id != d.event_id), limit))
        name = f"{flow.name}/{version}"
        return NearestEvents(name, manifest.training.source, list(values), bad_share, others)

    def _index(
        self, registry: ModelRegistry, manifest: Manifest
    ) -> tuple[Manifest, NeighbourIndex] | None:
        if not (digest := manifest.attachments.get(NEIGHBOURS_FILE)):
            return None
        kept = self._loaded.get(manifest.flow)
        if not kept or kept[0] != digest:
            tier = load_neighbours(registry, manifest)
            kept = self._loaded[manifest.flow] = digest, tier.manifest, NeighbourIndex.of(tier)
        return kept[1:]


def similar_cases(
    flow: Flow, case: ReviewCase, snapshot: QueueSnapshot, labels: LabelFinder, limit: int
) -> list[SimilarCase]:
    """The nearest cases that have ended, with a verdict or a label."""
    others = [c for c in snapshot.cases if c.decision.flow == flow.name and c.id != case.id]
    others = sorted(others, key=lambda c: c.id not in snapshot.outcomes)[:MOST_COMPARED]
    alike = likeness(flow.model_inputs, case, others)
    order: list[int] = np.argsort(-alike, kind="stable").tolist()
    decided = [n for n in order if others[n].id in snapshot.outcomes][:limit]
    nearest = list(dict.fromkeys([*order[:_CANDIDATES], *decided]))
    known = labels.of(flow.name, [others[n].decision.event_id for n in nearest])
    similar = []
    for n in nearest:
        d = others[n].decision
        verdict = snapshot.outcomes.get(others[n].id)
        bad = is_bad(flow, d.event_time or d.decided_at, known.get(d.event_id, ()))
        if verdict or bad is not None:
            similar.append(SimilarCase(others[n], float(alike[n]), verdict, bad))
    return similar[:limit]


def likeness(inputs: Sequence[str], case: ReviewCase, others: Sequence[ReviewCase]) -> Numbers:
    """One minus Gower's distance to each of the others.

    It goes by ranks, so that no input's scale outweighs the rest.
    """
    apart = np.zeros(len(others))
    for name in inputs:
        apart += _distances(case.values.get(name), [other.values.get(name) for other in others])
    return 1 - apart / max(len(inputs), 1)


def _distances(own: Value, values: list[Value]) -> Numbers:
    if own is None or isinstance(own, str | bool):
        return np.array([value != own for value in values], float)
    numbers = np.array([own, *(None if isinstance(v, str) else v for v in values)], float)
    known = np.sort(numbers[~np.isnan(numbers)])
    ranks = (np.searchsorted(known, numbers) + np.searchsorted(known, numbers, "right")) / 2
    return np.where(np.isnan(numbers), 1, np.abs(ranks - ranks[0]) / len(known))[1:]
