"""A query's result, in the types that the terminal, CSV, JSON Lines and Parquet can all hold."""

from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from riskstream.audit.sql.views import literal, quoted

_INTEGERS = {"tinyint", "smallint", "integer", "bigint", "hugeint"}
_NUMBERS = {*_INTEGERS, *(f"u{own}" for own in _INTEGERS), "float", "double", "decimal"}
_DATED = {"date", "timestamp", "timestamp with time zone"}
_PORTABLE = {*_NUMBERS, *_DATED, "boolean", "varchar", "uuid", "time"}
_NESTED = {"list", "array", "struct", "map"}


def portable(result: DuckDBPyRelation) -> DuckDBPyRelation:
    """The result with the other types, such as intervals, enums and blobs, as DuckDB's text."""
    columns = list(zip(result.columns, result.types, strict=True))
    if all(_is_portable(kind) and kind.id not in _DATED for _, kind in columns):
        return result
    values = (
        f"{_portable_value(f'#{place}', name, kind)} AS {quoted(name)}"
        for place, (name, kind) in enumerate(columns, 1)
    )
    return result.project(", ".join(values))


def _portable_value(column: str, name: str, kind: DuckDBPyType) -> str:
    if kind.id in _DATED:  # Arrow would write infinity as a day like any other.
        problem = f"{name} has a date outside the years 1 to 9999; cast it to VARCHAR"
        is_outside = f"{column} NOT BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'"
        return f"if({is_outside}, error({literal(problem)}), {column})"
    if _is_portable(kind):
        return column
    return f"to_json({column})::VARCHAR" if kind.id in _NESTED else f"{column}::VARCHAR"


def _is_portable(kind: DuckDBPyType) -> bool:
    if kind.id in _NESTED:
        return all(_is_portable(own) for _, own in kind.children if isinstance(own, DuckDBPyType))
    return kind.id in _PORTABLE
