"""Finding out before an outage that a flow's `neighbours` tier could not do its job."""

from collections.abc import Iterator

from riskstream.core.errors import RiskstreamError
from riskstream.core.project.lineage import window_dependents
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
        manifest = registry.manifest(version)
        tier = usable_neighbours(registry, manifest, flow)
        highest = NeighbourIndex.of(tier).highest_score
    except RiskstreamError as error:
        yield UNUSABLE, str(error)
        return
    thresholds = Policy.of_model(project, flow, tier).thresholds
    has_stateless = "stateless" in flow.fallback and manifest.stateless
    uses_windows = not window_dependents(flow).isdisjoint(item.name for item in manifest.inputs)
    if uses_windows and not has_stateless and thresholds and min(thresholds.values()) > highest:
        yield (
            "stops_nothing",
            f"the index of {tier.name} is never sure enough to reach a threshold, so only the "
            "rules would stop an event; set thresholds.review, or allow the stateless tier",
        )
