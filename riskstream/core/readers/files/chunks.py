"""Reads a CSV, JSON Lines, .xlsx or Parquet file, or a table, as documents, a chunk at a time."""

import zipfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from riskstream.core.errors import InputError
from riskstream.core.readers.fields.mapping import Document
from riskstream.core.readers.files import tabular
from riskstream.core.readers.files.tabular import Row
from riskstream.core.readers.files.text import MAX_LINE_LENGTH, ZIP_MAGIC, text_lines
from riskstream.core.readers.files.workbooks import is_workbook, sheet_rows
from riskstream.core.readers.messages.payloads import decode_message, redact
from riskstream.core.records import Fault
from riskstream.core.runtime.telemetry import progress

CHUNK_ROWS = 50_000
_BUFFER_BYTES = 1 << 16
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_Rows = tuple[Iterator[Row], bool]
"""The rows, and whether their keys come from a header."""


@dataclass
class Chunk:
    """Consecutive rows of a file: the readable ones as documents, and the others as faults."""

    documents: list[Document]
    lines: list[int]
    """Where each document is in the file: its line, or for Parquet its row."""
    numbers: list[int]
    """Each document's number among the data rows, from 1."""
    unreadable: list[tuple[int, Fault]]
    shapes: dict[int, str] = field(default_factory=dict)
    """By line, each unreadable row with its values hidden."""
    has_header: bool = False
    """False for JSON, whose keys are matched exactly, as a message's are."""


@dataclass(frozen=True)
class MemoryTable:
    """An Arrow table that stands in for a file, and what messages call it."""

    name: str
    table: pa.Table

    def __str__(self) -> str:
        return self.name


def read_chunks(
    file: Path | MemoryTable, chunk_rows: int = CHUNK_ROWS
) -> Generator[Chunk, None, None]:
    """A file's rows, with a progress bar. Its format is told by its content."""
    if isinstance(file, MemoryTable):
        yield from _table_chunks(file, chunk_rows)
        return
    try:
        with (
            file.open("rb", buffering=0) as raw,
            progress(f"Reading {file.name}", 1) as advance,
            ExitStack() as stack,
        ):
            if not raw.seekable():
                raise InputError(f"{file} is a pipe; save it to a file first")
            magic = raw.read(4)
            total_rows = pq.ParquetFile(file).metadata.num_rows if magic == b"PAR1" else 0
            rows, has_header = _rows(file, raw, magic, stack)
            count = 0
            shown = 0.0
            while part := list(islice(rows, chunk_rows)):
                chunk = _chunk(part, count + 1, has_header)
                count += len(part)
                done = count / total_rows if total_rows else raw.tell() / file.stat().st_size
                advance(done - shown)
                shown = done
                yield chunk
    except (OSError, zipfile.BadZipFile, pa.ArrowException) as error:
        problem = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {file}: {problem}") from None
    except MemoryError:
        raise InputError(f"{file} does not fit in memory; split it, or leave columns out") from None
    if not count:
        raise InputError(f"{file} has no data rows")


def _table_chunks(source: MemoryTable, chunk_rows: int) -> Iterator[Chunk]:
    if not source.table.num_rows:
        raise InputError(f"{source} has no data rows")
    if twice := [name for name, count in Counter(source.table.column_names).items() if count > 1]:
        raise InputError(f"{source} has two columns named '{twice[0]}'")
    rows = enumerate(_documents_of(source.table.to_batches(chunk_rows), source), 1)
    while part := list(islice(rows, chunk_rows)):
        yield _chunk([*part], part[0][0], has_header=True)


def _chunk(rows: list[Row], first_number: int, has_header: bool) -> Chunk:
    chunk = Chunk([], [], [], [], has_header=has_header)
    for number, (line, row) in enumerate(rows, first_number):
        if isinstance(row, tabular.UnreadableRow):
            chunk.unreadable.append((line, row.fault))
            chunk.shapes[line] = row.shape
        else:
            chunk.documents.append(row)
            chunk.lines.append(line)
            chunk.numbers.append(number)
    return chunk


def parquet_value_counts(file: Path, path: str, most: int) -> dict[Any, int] | None:
    """How often each of a column's values occurs, or None if it has more than `most`."""
    try:
        _check_row_sizes(file)
        columns = pq.read_table(file, columns=None if "." in path else [path])
        while path not in columns.column_names and columns.flatten().schema != columns.schema:
            columns = columns.flatten()
        values, counts = pc.value_counts(columns[path]).flatten()
    except (KeyError, pa.ArrowException):
        return None
    if len(values) > most:
        return None
    totals: Counter[Any] = Counter()
    for value, count in zip(_python_values(values), counts.to_pylist(), strict=True):
        totals[value] += count
    return totals


def is_parquet(file: Path) -> bool:
    with file.open("rb") as raw:
        return raw.read(4) == b"PAR1"


def _check_row_sizes(file: Path) -> None:
    """Refuses a Parquet file whose rows, going by its footer, are longer than a line may be."""
    metadata = pq.ParquetFile(file).metadata
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > max(group.num_rows, 1) * MAX_LINE_LENGTH:
            raise InputError(
                f"{file} has rows that are larger than the limit of {MAX_LINE_LENGTH:,} bytes; "
                "leave out the column that holds the large values"
            )


def _parquet_documents(file: Path) -> Iterator[Document]:
    _check_row_sizes(file)
    # Otherwise Arrow keeps all that it has read, or a whole row group, in memory.
    with pq.ParquetFile(file, pre_buffer=False, buffer_size=_BUFFER_BYTES) as parquet:
        yield from _documents_of(parquet.iter_batches(CHUNK_ROWS, use_threads=False), file)


def _documents_of(batches: Iterable[pa.RecordBatch], file: object) -> Iterator[Document]:
    for batch in batches:
        names = batch.schema.names
        try:
            columns = list(map(_python_values, batch.columns))
        except (ValueError, OverflowError) as error:
            problem = str(error).partition(". ")[0]
            raise InputError(f"{file} has a value that cannot be read: {problem}") from None
        yield from map(dict, map(zip, repeat(names), zip(*columns, strict=True)))


def _python_values(column: pa.Array, is_item: bool = False) -> list[Any]:
    """An Arrow column as the values that a JSON message would hold."""
    if pa.types.is_timestamp(column.type):
        # As text, a time costs a tenth of a datetime object, and can be sent as JSON.
        moments = column.cast(pa.timestamp("us", "UTC" if column.type.tz else None), safe=False)
        column = pc.replace_substring(moments.cast(pa.string()), " ", "T")
    elif pa.types.is_struct(column.type) and column.type.num_fields:
        names = [field.name for field in column.type]
        rows = zip(*(_python_values(part, is_item) for part in column.flatten()), strict=True)
        objects = [dict(zip(names, row, strict=True)) for row in rows]
        if is_item and column.null_count:  # A null item must not be counted as one.
            present = column.is_valid().to_pylist()
            return [
                own if is_valid else None for own, is_valid in zip(objects, present, strict=True)
            ]
        return objects
    elif isinstance(column, _LISTS) and not pa.types.is_map(column.type):
        items = iter(_python_values(column.flatten(), is_item=True))
        sizes = pc.list_value_length(column).to_pylist()
        return [None if size is None else list(islice(items, size)) for size in sizes]
    elif pa.types.is_duration(column.type) or pa.types.is_time(column.type):
        column = column.cast(pa.string())  # Python's own types refuse nanoseconds.
    elif pa.types.is_floating(column.type):
        if not pa.types.is_float64(column.type):  # Through text, so that 19.99 stays 19.99.
            column = column.cast(pa.string()).cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)  # pandas' way to write "missing".
    values: list[Any] = column.to_pylist()
    return values


def _rows(file: Path, raw: IO[bytes], magic: bytes, stack: ExitStack) -> _Rows:
    if magic == b"PAR1":
        return enumerate(_parquet_documents(file), 1), True
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{file} is an .xls file, or has a password; save it as .xlsx or CSV")
    if magic == ZIP_MAGIC:
        if not zipfile.is_zipfile(raw):
            raise InputError(f"{file} is a damaged zip or .xlsx file; save the table as CSV")
        if is_workbook(raw):
            cells = stack.enter_context(closing(sheet_rows(file, raw)))
            return tabular.grid_rows(file, cells), True
    lines = stack.enter_context(closing(text_lines(file, raw)))
    head = [*islice(lines, tabular.HEAD_LINES)]
    if any("\0" in line for line in head):
        raise InputError(f"{file} is not CSV, JSON Lines, .xlsx or Parquet")
    first = next((line.strip() for line in head if line.strip()), "")
    if first in ("[", "{") or first.startswith("[{"):
        raise InputError(f"{file} is one JSON value; write one object per line (JSON Lines)")
    if first.startswith("{") or {".jsonl", ".ndjson"} & set(file.suffixes):
        return _json_rows(chain(head, lines)), False
    return tabular.csv_rows(file, head, lines) if first else iter(()), True


def _json_rows(lines: Iterator[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            row = decode_message(line.encode())
            if isinstance(row, Fault):
                yield number, tabular.UnreadableRow(row, redact(line.encode(), ()))
            else:
                yield number, row
