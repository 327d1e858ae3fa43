"""Finding out before an outage that a flow's `neighbours` tier could not do its job."""

from collections.abc import Iterator

from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Flow, Project
from riskstream.decisions.policy import Policy
from riskstream.inference.neighbours.index import NeighbourIndex, require_faiss
from riskstream.inference.neighbours.loading import usable_neighbours
from riskstream.inference.registry.store import ModelRegistry

UNUSABLE = "unusable"


def neighbours_problems(project: Project, flow: Flow) -> Iterator[tuple[str, str]]:
    """A code and a text for what is wrong with the champion's index, if the flow wants one."""
    if "neighbours" not in flow.fallback:
        return
    try:
        require_faiss()
        registry = ModelRegistry(project, flow)
        if (version := registry.journal.state().champion) is None:
            return
        tier = usable_neighbours(registry, registry.manifest(version), flow)
        NeighbourIndex.of(tier)
    except RiskstreamError as error:
        yield UNUSABLE, str(error)
        return
    thresholds = Policy.of_model(project, flow, tier).thresholds
    if "stateless" not in flow.fallback and thresholds and min(thresholds.values()) >= 1:
        yield (
            "stops_nothing",
            f"the index of {tier.name} is never sure enough to reach a threshold, so only the "
            "rules would stop an event; set thresholds.review, or allow the stateless tier",
        )
