"""The `sql` command: queries on the archive, with repeats, labels and verdicts resolved."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Context, Option

from riskstream.cli.options import TableOutput, open_project
from riskstream.cli.output import check_target, print_table, table_format, table_width, write_tables
from riskstream.core.errors import InputError
from riskstream.core.runtime.telemetry import note, warn

if TYPE_CHECKING:
    import pyarrow as pa

    from riskstream.audit.log import AuditLog

_ROWS_SHOWN = 200
_LONG_TEXT, _GAP = 32, 3
"""In characters."""


def sql(
    context: Context,
    query: Annotated[str | None, Argument(metavar="[QUERY]", help="In DuckDB's SQL.")] = None,
    file: Annotated[
        Path | None, Option("--file", metavar="FILE", help="A file with the query.")
    ] = None,
    target: TableOutput = None,
    as_json: Annotated[bool, Option("--json", help="Print every row, as JSON Lines.")] = False,
    database: Annotated[
        Path | None, Option(metavar="FILE", help="Save the views in a DuckDB file, for a BI tool.")
    ] = None,
    archive: Annotated[
        str | None, Option(metavar="FOLDER", help="A copy of the archive to read instead.")
    ] = None,
) -> None:
    """Query the archive in SQL, with repeats, labels and verdicts already resolved.

    The views are decisions, FLOW_decisions, rule_hits, verdicts and labels. It needs the extra
    riskstream[sql].
    """
    if not (find_spec("duckdb") and find_spec("fsspec")):
        raise InputError("this needs DuckDB; install riskstream[sql], the extra")
    from riskstream.audit.log import AuditLog
    from riskstream.audit.sql.database import run_query, save_views
    from riskstream.core.project.loader import read_utf8

    if [query, file, database].count(None) != 2 or (database and (target or as_json)):
        raise InputError('give a query, like "FROM decisions LIMIT 5", or --file, or --database')
    form = table_format(target, "jsonl", file)
    check_target(database)
    log = AuditLog(open_project(context), location=archive)
    if archive and not log.has("audit"):
        raise InputError(f"{log.archive.name} has no decision; name the folder that holds v1/audit")
    found = log.require_archive()
    if not log.has("audit"):
        raise InputError(f"the archive at {found.name} has no decision yet")
    _warn_of_missing_records(log)
    if database:
        save_views(log.project, found, database)
        return note(f"Wrote the views to {database}. They read {found.name} at each query.")
    text = read_utf8(file) if file else query or ""
    if not text.strip():
        raise InputError("the query is empty")
    with run_query(log.project, found, text) as rows:
        if target or as_json:
            write_tables(_tables(rows), rows.schema, target, form)
        else:
            _print_rows(rows)


def _warn_of_missing_records(log: "AuditLog") -> None:
    if count := len(log.verdicts.unsent()) + len(log.verdicts.unsealed()):
        warn(f"{count:,} verdicts are left out, until a running worker has sealed them")
    if log.has("gaps"):
        warn("some records were lost before they were archived; see: riskstream audit gaps")


def _tables(rows: "pa.RecordBatchReader") -> "Iterator[pa.Table]":
    import pyarrow as pa

    if len(set(rows.schema.names)) < len(rows.schema.names):
        raise InputError("two columns of the result have one name; rename one with AS")
    return (pa.Table.from_batches([batch]) for batch in rows)


def _print_rows(rows: "pa.RecordBatchReader") -> None:
    shown: list[tuple[object, ...]] = []
    for batch in rows:
        columns = (own.to_pylist() for own in batch.slice(0, _ROWS_SHOWN + 1).columns)
        shown += zip(*columns, strict=True)
        if len(shown) > _ROWS_SHOWN:
            warn(f"these are the first {_ROWS_SHOWN} rows; for all of them, use -o or --json")
            break
    names = rows.schema.names
    cells = [[_cell(own) for own in row] for row in shown[:_ROWS_SHOWN]]
    if not cells:
        note(f"No rows. The columns are {', '.join(names)}.")
    if _fits_across(names, cells):
        return print_table(names, cells)
    for number, row in enumerate(cells, 1):
        print_table(["column", f"row {number}"], zip(names, row, strict=True))
        print()


def _fits_across(names: list[str], cells: list[list[str]]) -> bool:
    """Whether the columns can stand side by side, with only long texts folded."""
    widths = [min(max(map(len, own)), _LONG_TEXT) for own in zip(names, *cells, strict=True)]
    return sum(widths) + _GAP * (len(widths) - 1) <= table_width()


def _cell(value: object) -> str:
    if isinstance(value, float):  # Twelve digits hide a sum's noise, but must not hide its cents.
        return f"{value:.2f}" if 1e10 <= abs(value) < 1e16 else f"{value:.12g}"
    if isinstance(value, list | dict):
        return msgspec.json.Encoder(decimal_format="number").encode(value).decode()
    return "" if value is None else str(value)
