"""The `report` command: what really happened in a flow, from the archive."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Option

from riskstream.cli.options import AsJson, FlowName, From, Until, open_flow, parse_period
from riskstream.cli.output import check_target, open_output, print_json, print_table
from riskstream.core.errors import InputError
from riskstream.core.runtime.telemetry import note, warn

if TYPE_CHECKING:
    from riskstream.audit.business.figures import BusinessReport


def report(
    context: Context,
    flow_name: FlowName,
    start: From = None,
    end: Until = None,
    by: Annotated[
        Literal["day", "week", "month"] | None,
        Option(help="The length of a period. Default: day, and for loans month."),
    ] = None,
    as_json: AsJson = False,
    output: Annotated[
        Path | None,
        Option(
            "-o", "--output", metavar="OUT", help="An .html page with plots, or a .csv of periods."
        ),
    ] = None,
) -> None:
    """Report what really happened: outcomes, losses, reviews and rules, from the archive."""
    from riskstream.audit.business.page import report_file
    from riskstream.audit.business.report import business_report
    from riskstream.audit.business.tables import periods_csv

    writers = {".html": report_file, ".csv": periods_csv}
    check_target(output)
    if output and output.suffix.lower() not in writers:
        raise InputError(f"{output}: name it .html or .csv. For JSON, use --json")
    project, flow = open_flow(context, flow_name)
    found = business_report(project, flow, by, *parse_period(project, start, end))
    for text in found.notes:
        warn(text)
    if output:
        with open_output(output) as stream:
            stream.write(writers[output.suffix.lower()](found).encode())
        note(f"Wrote {output}")
    if as_json:
        print_json(found)
    elif not output:
        _print_report(found)


def _print_report(found: "BusinessReport") -> None:
    from riskstream.audit.business.tables import tables

    for table in tables(found):
        print(f"{table.title}. {table.remark}")
        print_table(table.header, table.rows, text_columns=1)
        print()
    if found.as_of:
        print(f"Dates are in {found.time_zone}. Events and labels have reached {found.as_of}.")
