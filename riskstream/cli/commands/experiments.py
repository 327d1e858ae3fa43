"""The `experiments` commands, which compare an experiment's arms and end it."""

from typing import Annotated

from typer import Context, Option, Typer

from riskstream.cli.options import AnyFlow, AsJson, FlowName, open_flow, open_project
from riskstream.cli.output import print_json
from riskstream.core.errors import InputError, suggest
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import note

experiments = Typer(name="experiments", help="Compare an experiment's two policies, or end it.")


@experiments.command()
def show(
    context: Context,
    flow_name: AnyFlow = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="A past experiment. Default: the latest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the control and the treatment, from the archive, with 95% intervals."""
    from riskstream.cli.views.experiments import print_report
    from riskstream.models.experiments.catalog import ExperimentCatalog

    project = open_project(context)
    flows = [project.flow(flow_name)] if flow_name else project.flows.values()
    catalogs = [ExperimentCatalog(project, flow) for flow in flows]
    listed = [(catalog, catalog.names()) for catalog in catalogs]
    known = [own for _, names in listed for own in names]
    if name and name not in known:
        raise InputError(f"there is no experiment '{name[:64]}'{suggest(name, known)}")
    reports = [
        (catalog.fresh_report(name or names[0]), names)
        for catalog, names in listed
        if (name in names if name else names)
    ]
    if as_json:
        print_json({"experiments": [report for report, _ in reports], "names": known})
        return
    if not reports:
        note("There is no experiment. To start one, give a flow an 'experiment' section.")
    for place, (report, names) in enumerate(reports):
        print("\n" * bool(place), end="")
        print_report(report, [own for own in names if own != report.name])


@experiments.command()
def end(
    context: Context,
    flow_name: FlowName,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why, for the journal.")] = "",
) -> None:
    """End the flow's experiment for good. All events get the flow's own policy again."""
    from riskstream.models.experiments.catalog import ExperimentCatalog

    project, flow = open_flow(context, flow_name)
    catalog = ExperimentCatalog(project, flow)
    if not (name := catalog.present):
        raise InputError(f"{flow.name} has no experiment in the project file")
    earlier = catalog.store.ending(name)
    ending = catalog.end(name, current_user(), reason)
    catalog.update_record(name)
    if earlier:
        note(f"{name} was ended already, on {ending.ended_at[:10]} by {ending.by}.")
    else:
        note(f"Ended {name}. Running workers and servers follow within seconds.")
    note("Remove it from the project file, or give it a new name to start a new experiment.")
