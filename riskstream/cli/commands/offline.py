"""The commands that work on a file of past events: `features`, `train`, `score` and `backtest`."""

import asyncio
import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Option

from riskstream.cli.options import (
    AllowLeak,
    AsChampion,
    AsJson,
    FlowName,
    From,
    Labels,
    Source,
    TableOutput,
    Until,
    With,
    open_run,
)
from riskstream.cli.output import (
    check_target,
    open_output,
    print_json,
    print_table,
    table_format,
    write_tables,
)
from riskstream.core.errors import InputError
from riskstream.core.project.model_settings.kinds import DEFAULT_KIND, MODEL_KINDS
from riskstream.core.runtime.priority import lower_own_priority

if TYPE_CHECKING:
    from riskstream.core.project.model import Project

_KINDS = (
    f"{', '.join(MODEL_KINDS)}, or a plugin's. By default the flow's model.kind, else "
    f"{DEFAULT_KIND}"
)
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Spares most of the search for reference cycles, of which a file's rows have none."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def features(
    context: Context,
    flow_name: FlowName,
    source: Source,
    output: TableOutput = None,
    store: Annotated[
        Literal["offline", "redis"],
        Option(help="Where to compute them. In Redis they stay apart from the live windows."),
    ] = "offline",
    start: From = None,
    end: Until = None,
    labels: Labels = None,
    others: With = None,
) -> None:
    """Compute each event's features, as they were at its own time.

    It writes one row for each event, as CSV unless the output's name says otherwise. Events
    before --from still count in the windows.
    """
    from riskstream.agents.replay.backfill import with_redis_features
    from riskstream.core.addresses import service_address
    from riskstream.core.readers.related import DECIDED
    from riskstream.models.offline.own_declines import needs_deciding

    context.with_resource(_collecting_seldom())
    run = open_run(context, flow_name, source, labels, start, end, others)
    project, flow = run.project, run.flow
    form = table_format(output, "csv", source, labels, *map(str, run.others.values()))
    if store == "redis":
        redis = service_address("redis", project.folder, project)
        history = run.history
        if len(run.rows) and needs_deciding(flow, history):
            decided = run.featured()
            outcomes = {n: own for n, own in decided.events.columns.items() if n == DECIDED}
            events = history.events.with_columns(outcomes)
            history = replace(history, events=events, own_declines=decided.own_declines)
        history = asyncio.run(with_redis_features(project, flow, history, redis))
        schema, tables = run.features(history)
    else:
        schema, tables = run.features()
    with closing(tables):
        write_tables(tables, schema, output, form)


def train(
    context: Context,
    flow_name: FlowName,
    source: Source,
    start: From = None,
    end: Until = None,
    labels: Labels = None,
    others: With = None,
    model: Annotated[str | None, Option(metavar="KIND", help=f"One of {_KINDS}.")] = None,
    champion: AsChampion = False,
    allow_leak: AllowLeak = None,
    reject_inference: Annotated[
        bool,
        Option("--reject-inference", help="Reweight loans to stand for declined applications too."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a model on labelled events, and register it as a new version.

    A flow's first model becomes its champion, the one that workers use. A later one waits for
    'riskstream models promote'. Nothing is trained if an input gives the label away.
    """
    from riskstream.cli.views.training import print_registered

    run = open_run(context, flow_name, source, labels, start, end, others)
    trained = run.train(model, champion, allow_leak or (), reject_inference)
    print_registered(run.project, run.flow, trained, as_json)


def score(
    context: Context,
    flow_name: FlowName,
    source: Source,
    output: TableOutput = None,
    start: From = None,
    end: Until = None,
    labels: Labels = None,
    others: With = None,
    on_triton: Annotated[
        bool, Option("--triton", help="Score on Triton, at a lower priority than live traffic.")
    ] = False,
) -> None:
    """Decide every event of a file, as a worker would.

    It uses the flow's champion and rules, and writes one decision for each event, as JSON Lines
    unless the output's name says otherwise. Events before --from still count in the windows.
    """
    if on_triton:
        lower_own_priority()
    context.with_resource(_collecting_seldom())
    run = open_run(context, flow_name, source, labels, start, end, others)
    form = table_format(output, "jsonl", source, labels, *map(str, run.others.values()))
    schema, tables = run.decisions(_answering_triton(run.project) if on_triton else None)
    with closing(tables):
        write_tables(tables, schema, output, form)


def _answering_triton(project: "Project") -> str:
    """The address for bulk scoring. It is tried before the features, which can take minutes."""
    from riskstream.core.addresses import NoTriton, bulk_triton_address
    from riskstream.inference.servers.pool import open_pool

    async def ping(address: str) -> None:
        async with open_pool(address, project.name) as pool:
            await pool.ping()

    address = bulk_triton_address(project)
    if isinstance(address, NoTriton):
        raise InputError(f"--triton: {address.why}; leave it out to score in this process")
    asyncio.run(ping(address))
    return address


def backtest(
    context: Context,
    flow_name: FlowName,
    source: Source,
    labels: Labels = None,
    others: With = None,
    start: From = None,
    end: Until = None,
    candidate: Annotated[
        Path | None, Option(metavar="FILE", help="Another project file, to compare with this one.")
    ] = None,
    compare: Annotated[
        str | None,
        Option(metavar="COLUMN", help="A column of your present system's outcomes, to compare."),
    ] = None,
    k: Annotated[
        int, Option("--k", min=1, metavar="N", help="Cards checked a day, for card precision.")
    ] = 100,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Also write the report as a page with plots.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure quality, money and each rule's effect on past events.

    It tests on events later than the model's training. If the champion may have seen them, a
    model is trained for this backtest alone.
    """
    from riskstream.models.backtest.page import render_page
    from riskstream.models.backtest.sections import sections, summary

    run = open_run(context, flow_name, source, labels, start, end, others)
    check_target(report, source, labels, candidate, *map(str, run.others.values()))
    found = run.backtest(candidate, compare, k)
    if report:
        with open_output(report) as stream:
            stream.write(render_page(found).encode())
    if as_json:
        print_json(found)
        return
    print(summary(found))
    for section in sections(found):
        print(f"\n{section.title}. {section.about}".rstrip())
        if section.rows:
            print_table(section.header, section.rows, section.text_columns)
