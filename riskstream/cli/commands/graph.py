"""The `graph` commands, for the graph that links applicants by the details that they share."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from riskstream.cli.options import AsJson, File, FlowName, Labels, With, open_flow, parse_with
from riskstream.cli.output import print_json, print_result
from riskstream.core.errors import InputError
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import note, warn

if TYPE_CHECKING:
    from riskstream.core.project.model import Flow, Project
    from riskstream.core.project.sections.evidence_graph import GraphSettings
    from riskstream.core.readers.history import LabelledHistory
    from riskstream.models.graph.promotion import GraphRollout

graph = Typer(name="graph", help="Train and maintain the graph that finds fraud rings.")
Force = Annotated[bool, Option("--force", help="Put it in use at once, skipping the gate.")]


@graph.command()
def train(
    context: Context,
    flow_name: FlowName,
    file: File,
    labels: Labels = None,
    others: With = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train the GraphSAGE model on labelled applications, and store it as the next version.

    Do this before 'riskstream train', so that the flow's model can learn from the graph's score. A
    flow's first version is used at once, and a later one only if it passes the gate.
    """
    from riskstream.cli.views.models import print_events
    from riskstream.core.times import format_time

    project, flow = open_flow(context, flow_name)
    rollout = _rollout(project, flow)
    history = _history(project, flow, file, labels, others)
    version = rollout.train(history, str(file), force)
    stages = rollout.store.stages(version)
    is_promoted = rollout.store.in_use() == version
    unscored = int((history.times_us < stages[0].from_us).sum())
    if as_json:
        listed = [
            {"from": format_time(s.from_us), "applications": s.applications, "bad": s.bad}
            for s in stages
        ]
        result = {"version": version, "stages": listed, "unscored": unscored}
        print_json(result | {"promoted": is_promoted, "checks": rollout.events[-1].checks})
    else:
        print_events(rollout.events)
    if not is_promoted:
        warn(
            f"version {version} is stored but not in use, as the gate refused it; to try it on "
            f"later applications, run: riskstream graph promote {flow.name} {version} --on FILE; "
            "to skip the gate, give --force in place of --on FILE"
        )
    elif not as_json:
        note(
            f"The first {unscored:,} applications in the file get no score, as too few labels were "
            "known by then. Next, train the flow's model."
        )


@graph.command()
def promote(
    context: Context,
    flow_name: FlowName,
    version: Annotated[int, Argument(metavar="VERSION", min=1, help="The version's number.")],
    file: Annotated[
        Path | None,
        Option("--on", metavar="FILE", help="Labelled applications, past and later, for the gate."),
    ] = None,
    labels: Labels = None,
    others: With = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Put a stored version of GraphSAGE in use. Exits with 1 if the gate refuses it."""
    from riskstream.cli.views.models import print_events

    if bool(file) == force:
        raise InputError("give either --on FILE, with applications for the gate, or --force")
    project, flow = open_flow(context, flow_name)
    rollout = _rollout(project, flow)
    history = _history(project, flow, file, labels, others) if file else None
    has_passed = rollout.promote(version, history, str(file))
    print_result(rollout.events, as_json, print_events)
    if not has_passed:
        raise Exit(1)


@graph.command()
def rollback(context: Context, flow_name: FlowName, as_json: AsJson = False) -> None:
    """Go back to the version of GraphSAGE that was in use before."""
    from riskstream.cli.views.models import print_events

    rollout = _rollout(*open_flow(context, flow_name))
    rollout.roll_back()
    print_result(rollout.events, as_json, print_events)


@graph.command()
def show(context: Context, flow_name: FlowName, as_json: AsJson = False) -> None:
    """Show which version of GraphSAGE is in use, and each version's history and checks."""
    from riskstream.cli.views.models import print_events
    from riskstream.evidence.graph.sage_store import SageStore
    from riskstream.inference.registry.store import ModelRegistry

    project, flow = open_flow(context, flow_name)
    settings = _settings(flow)
    store = SageStore(project, flow, settings)
    versions, in_use = store.versions(), settings.sage_version or store.in_use()
    events = [
        e for e in ModelRegistry(project, flow).journal.events() if e.kind.startswith("graph_")
    ]
    if as_json:
        print_json({"in_use": in_use or None, "versions": versions, "events": events})
        return
    pinned = ", as the project file pins it" if settings.sage_version else ""
    stored = ", ".join(map(str, versions)) or "none"
    print(f"In use: {in_use or 'none'}{pinned}. Stored: {stored}.")
    if events:
        print_events(events)


@graph.command("accept-loss")
def accept_loss(context: Context, flow_name: FlowName) -> None:
    """Use a graph that Redis has lost again, without rebuilding it.

    Links to the applications from before the loss are then missed. To rebuild it, use 'backfill'.
    """
    from riskstream.core.addresses import service_address
    from riskstream.core.redis.keyspace import open_keyspace
    from riskstream.evidence.graph.loss import GraphLoss

    project, flow = open_flow(context, flow_name)
    settings = _settings(flow)
    redis = service_address("redis", project.folder, project)

    async def accept() -> None:
        async with open_keyspace(redis, project.name, tags=project.redis_tags) as keyspace:
            await GraphLoss(keyspace, flow, settings).clear()

    asyncio.run(accept())
    note("The graph is in use, with the applications that it holds now.")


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


def _rollout(project: "Project", flow: "Flow") -> "GraphRollout":
    from riskstream.models.graph.promotion import GraphRollout

    return GraphRollout(project, flow, _settings(flow), current_user())


def _history(
    project: "Project", flow: "Flow", file: Path, labels: Path | None, others: list[str] | None
) -> "LabelledHistory":
    from riskstream.models.offline.history import archive_named, load_history

    if archive_named(project, str(file)):
        raise InputError(f"{file} is no file, and an archive does not keep the graph's links")
    return load_history(project, flow, str(file), labels, others=parse_with(others) or None)
