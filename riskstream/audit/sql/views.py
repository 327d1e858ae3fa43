"""The statements that make a project's views."""

import glob
from collections.abc import Collection
from pathlib import Path

from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.label_reports import NOT_THROUGH
from riskstream.core.watermark import MAX_SKEW_US

_KINDS = ("audit", "labels", "verdicts")


def shared_views(project: Project, root: str) -> str:
    """The views of all flows. `root` is the archive's folder `v1`, as DuckDB is to find it."""
    files = {kind: literal(f"{glob.escape(root)}/{kind}/day=*/*.parquet") for kind in _KINDS}
    return (
        Path(__file__)
        .with_name("views.sql")
        .read_text()
        .format(
            flows=", ".join(map(_flow_row, project.flows.values())),
            zone=literal(str(project.zone)),
            max_skew_us=MAX_SKEW_US,
            not_through=literal(NOT_THROUGH),
            **files,
        )
    )


def flow_view(flow: Flow, shared_columns: Collection[str]) -> str:
    """One flow's decisions, with a column for each of today's fields and features."""
    taken = {name.casefold() for name in shared_columns}  # SQL's names ignore case.
    parts = {"event": list(flow.fields), "features": list(flow.computed)}
    columns, paths = [], []
    for part, names in parts.items():
        for name in names:
            if name == "time" or (part, name) == ("features", "amount"):
                continue
            column = name
            while column.casefold() in taken:
                column = f"sent_{column}" if part == "event" else f"feature_{column}"
            taken.add(column.casefold())
            paths.append(literal(f"/{part}/{name}"))
            value = _typed(f"_values[{len(paths)}]", flow.variables[name].kind, part)
            columns.append(f",\n    {value} AS {quoted(column)}")
    # By path and not as a struct, whose keys would ignore case. The record is still parsed once.
    values = f"json_extract_string(record, [{', '.join(paths)}]::VARCHAR[])"
    return (
        f"CREATE OR REPLACE VIEW {quoted(flow.name + '_decisions')} AS\n"
        f"SELECT {', '.join(map(quoted, shared_columns))}{''.join(columns)}\n"
        f"FROM (SELECT *, {values} AS _values\n"
        f"    FROM _internal.decisions WHERE flow = {literal(flow.name)});\n"
    )


def _typed(value: str, kind: Kind, part: str) -> str:
    """A recorded value in its type. Records hold features that are times as microseconds."""
    if kind.is_text:
        return value
    if kind is Kind.TIME and part == "event":
        return f"TRY_CAST({value} AS TIMESTAMPTZ)"
    if kind is Kind.TRUTH and part == "event":
        return f"TRY_CAST({value} AS BOOLEAN)"
    number = f"TRY_CAST({value} AS DOUBLE)"
    if kind is Kind.TIME:
        return f"to_timestamp({number} / 1e6)"
    return f"{number} <> 0" if kind is Kind.TRUTH else number


def _flow_row(flow: Flow) -> str:
    own = flow.labelling
    maturity = "NULL" if own.maturity_us is None else own.maturity_us
    sources = ", ".join(map(literal, own.sources))
    return f"({literal(flow.name)}, {bool(flow.lending)}, {own.delay_us}, {maturity}, [{sources}])"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
