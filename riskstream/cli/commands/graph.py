"""The `graph` commands, for the graph that links applicants by the details that they share."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Typer

from riskstream.cli.options import AsJson, File, FlowName, Labels, open_flow
from riskstream.cli.output import print_json
from riskstream.core.errors import InputError
from riskstream.core.runtime.telemetry import note

if TYPE_CHECKING:
    from riskstream.core.project.model import Flow
    from riskstream.core.project.sections.evidence_graph import GraphSettings

graph = Typer(name="graph", help="Train and maintain the graph that finds fraud rings.")


@graph.command()
def train(
    context: Context,
    flow_name: FlowName,
    file: File,
    labels: Labels = None,
    as_json: AsJson = False,
) -> None:
    """Train the GraphSAGE model on labelled applications, and store it as the next version.

    Do this before 'riskstream train', so that the flow's model can learn from the graph's score.
    """
    from riskstream.core.times import format_time
    from riskstream.evidence.graph.sage_store import SageStore
    from riskstream.models.graph.stages import train_stages
    from riskstream.models.offline.history import archive_named, load_history

    project, flow = open_flow(context, flow_name)
    settings = _settings(flow)
    if archive_named(project, str(file)):
        raise InputError(f"{file} is no file, and an archive does not keep the graph's links")
    history = load_history(project, flow, str(file), labels)
    stages = train_stages(project, flow, settings, history)
    version = SageStore(project, flow, settings).save(stages)
    last = stages[-1]
    unscored = int((history.times_us < stages[0].from_us).sum())
    if as_json:
        listed = [
            {"from": format_time(s.from_us), "applications": s.applications, "bad": s.bad}
            for s in stages
        ]
        print_json({"version": version, "stages": listed, "unscored": unscored})
        return
    note(
        f"Version {version} of GraphSAGE learnt from {last.applications:,} applications "
        f"({last.bad:,} with fraud). The first {unscored:,} in the file get no score, as too few "
        f"labels were known by then. Next, train the flow's model."
    )


@graph.command()
def forget(
    context: Context,
    flow_name: FlowName,
    applicant: Annotated[
        str, Argument(help="The applicant's id, or that of an application which names none.")
    ],
) -> None:
    """Remove an applicant's links and labels from the graph in Redis."""
    from riskstream.core.addresses import service_address
    from riskstream.core.redis.keyspace import open_keyspace
    from riskstream.evidence.graph.links import Linker
    from riskstream.evidence.graph.online import OnlineGraph

    project, flow = open_flow(context, flow_name, "required")
    settings = _settings(flow)
    redis = service_address("redis", project.folder, project)
    linker = Linker(settings, project.hash_card)

    async def remove() -> int:
        async with open_keyspace(redis, project.name, tags=project.redis_tags) as keyspace:
            online = OnlineGraph(keyspace, flow, settings)
            count = await online.forget(linker.digest("applicant", applicant))
            return count or await online.forget(linker.digest("event", applicant))

    note(f"Applications removed from the graph: {asyncio.run(remove()):,}.")


def _settings(flow: "Flow") -> "GraphSettings":
    from riskstream.core.project.sections.evidence_graph import graph_settings

    if not (settings := graph_settings(flow.evidence)):
        raise InputError(f"the flow '{flow.name}' has no graph; add evidence.graph to it")
    return settings
