"""Writing results: to standard output, or to a file in the format that its extension names."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from riskstream.core.errors import InputError
from riskstream.core.runtime.atomic import atomic_write
from riskstream.core.runtime.telemetry import printable
from riskstream.core.spreadsheet import defuse_formula

if TYPE_CHECKING:  # Every command loads this module, and pyarrow is slow to import.
    import pyarrow as pa

_FORMATS = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
}
Result = TypeVar("Result")


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_result(result: Result, as_json: bool, print_text: Callable[[Result], None]) -> None:
    if as_json:
        print_json(result)
    else:
        print_text(result)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 99
) -> None:
    """Prints a table. The columns after the first `text_columns` hold numbers, and align right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, title in enumerate(map(printable, header)):
        table.add_column(
            title, justify="left" if place < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False, width=table_width()).print(table)


def table_width() -> int:
    """How many characters a line of a table may have."""
    return Console().width if sys.stdout.isatty() else 200


def check_target(target: Path | None, *inputs: str | Path | None) -> None:
    """Raises if the file cannot be written or is one of the inputs. Call it before the work."""
    if target is None:
        return
    if not target.parent.is_dir() or target.is_dir():
        raise InputError(f"cannot write {target}: there is no such folder, or it is one")
    if any(source and Path(source).resolve() == target.resolve() for source in inputs):
        raise InputError(f"{target} is an input of this command; choose another name")


def table_format(target: Path | None, default: str, *inputs: str | Path | None) -> str:
    """Checks the target, and returns the format that it names, or `default` for standard output."""
    check_target(target, *inputs)
    if target is not None and target.suffix.lower() not in _FORMATS:
        raise InputError(f"{target}: name it .csv, .jsonl or .parquet, which says its format")
    return _FORMATS[target.suffix.lower()] if target else default


@contextmanager
def open_output(target: Path | None) -> Iterator[IO[bytes]]:
    """A stream to the file, which appears only once it is whole, or to standard output."""
    if target is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with atomic_write(target) as stream:
            yield stream


def write_tables(
    tables: Iterable["pa.Table"],
    schema: "pa.Schema",
    target: Path | None,
    form: str,
    is_trusted: bool = False,
) -> None:
    """Writes the tables, one after another, as one file of csv, jsonl or parquet.

    In CSV, text that a spreadsheet would take for a formula is defused, unless it `is_trusted`.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_output(target) as stream:
        if form == "parquet":
            with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
                for table in tables:
                    writer.write_table(table)
        elif form == "jsonl":
            for table in tables:
                stream.write(_json_lines(table))
        else:
            # A PIVOT in a query makes column names of users' text.
            names = schema.names if is_trusted else map(defuse_formula, schema.names)
            stream.write(_csv_lines([pa.array([name]) for name in names]))
            for table in tables:
                stream.write(_csv_lines([_cells(own, is_trusted) for own in table.columns]))


def _json_lines(table: "pa.Table") -> bytes:
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    objects = map(dict, map(zip, repeat(table.column_names), rows))
    return msgspec.json.Encoder(decimal_format="number").encode_lines(objects)


def _csv_lines(columns: Sequence["pa.Array"]) -> bytes:
    """Columns as lines of CSV. Arrow's own writer would put all text in quotes."""
    import pyarrow as pa
    import pyarrow.compute as pc

    # A bare CR would start a new row in a spreadsheet, and an empty line would be no row.
    special = r'[,"\r\n]' + "|^$" * (len(columns) == 1)
    cells = []
    for column in columns:
        text = column.cast(pa.string()).fill_null("")
        if pa.types.is_string(column.type) or len(columns) == 1:
            quoted = pc.binary_join_element_wise(
                '"', pc.replace_substring(text, '"', '""'), '"', ""
            )
            text = pc.if_else(pc.match_substring_regex(text, special), quoted, text)
        cells.append(text)
    lines = pc.binary_join_element_wise(*cells, ",").to_pylist()
    return "\n".join([*lines, ""]).encode()


def _cells(column: "pa.ChunkedArray", is_trusted: bool) -> "pa.Array":
    """A column for CSV: nested values as JSON, and users' text safe for a spreadsheet."""
    import pyarrow as pa

    if pa.types.is_nested(column.type):
        values = [v if v is None else msgspec.json.encode(v).decode() for v in column.to_pylist()]
    elif pa.types.is_primitive(column.type):
        return column
    elif is_trusted or not pa.types.is_string(column.type):
        return column.cast(pa.string())
    else:
        values = [value and defuse_formula(value) for value in column.to_pylist()]
    return pa.array(values, pa.string())
