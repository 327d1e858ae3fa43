"""CSV, JSON Lines and Parquet files as documents, a chunk at a time."""

import codecs
import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from riskstream.errors import InputError
from riskstream.privacy import is_card_number
from riskstream.readers.mapping import Document
from riskstream.readers.messages import decode_message
from riskstream.records import Fault
from riskstream.telemetry import progress

CHUNK_ROWS = 50_000
_SNIFF_BYTES = 1 << 16
_Row = tuple[int, Document | Fault]


@dataclass
class Chunk:
    documents: list[Document]
    lines: list[int]
    """Where each document is in the file: its line, or for Parquet its row."""
    numbers: list[int]
    """Each document's number among the data rows, from 1."""
    unreadable: list[tuple[int, Fault]]


def read_chunks(file: Path, chunk_rows: int = CHUNK_ROWS) -> Generator[Chunk, None, None]:
    try:
        with file.open("rb") as raw, progress(f"Reading {file.name}", 1) as advance:
            if not raw.seekable():
                raise InputError(f"{file} is a pipe; save it to a file first")
            magic, size = raw.peek(4)[:4], file.stat().st_size
            total_rows = pq.ParquetFile(file).metadata.num_rows if magic == b"PAR1" else 0
            rows = _parquet_rows(file) if magic == b"PAR1" else _text_rows(file, raw, magic)
            count, shown = 0, 0.0
            while part := list(islice(rows, chunk_rows)):
                chunk = Chunk([], [], [], [])
                for number, (line, row) in enumerate(part, count + 1):
                    if isinstance(row, Fault):
                        chunk.unreadable.append((line, row))
                    else:
                        chunk.documents.append(row)
                        chunk.lines.append(line)
                        chunk.numbers.append(number)
                count += len(part)
                done = count / total_rows if total_rows else raw.tell() / size
                advance(done - shown)
                shown = done
                yield chunk
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        problem = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {file}: {problem}") from None
    if not count:
        raise InputError(f"{file} has no data rows")


def parquet_value_counts(file: Path, path: str, most: int) -> dict[Any, int] | None:
    """How often each of a column's values occurs, or None if it has more than `most`."""
    try:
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


def _parquet_rows(file: Path) -> Iterator[_Row]:
    def documents() -> Iterator[Document]:
        for batch in pq.ParquetFile(file).iter_batches(CHUNK_ROWS):
            names = batch.schema.names
            try:
                columns = list(map(_python_values, batch.columns))
            except (ValueError, OverflowError) as error:
                problem = str(error).partition(". ")[0]
                raise InputError(f"{file} has a value that cannot be read: {problem}") from None
            for row in zip(*columns, strict=True):
                yield dict(zip(names, row, strict=False))

    return enumerate(documents(), 1)


def _python_values(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        # As text, a time costs a tenth of a datetime object, and can be sent as JSON.
        moments = column.cast(pa.timestamp("us", "UTC" if column.type.tz else None), safe=False)
        column = pc.replace_substring(moments.cast(pa.string()), " ", "T")
    elif pa.types.is_struct(column.type) and column.type.num_fields:
        names = [field.name for field in column.type]
        rows = zip(*map(_python_values, column.flatten()), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]
    elif pa.types.is_duration(column.type) or pa.types.is_time(column.type):
        column = column.cast(pa.string())  # Python's own types refuse nanoseconds.
    elif pa.types.is_floating(column.type):
        if not pa.types.is_float64(column.type):  # Through text, so that 19.99 stays 19.99.
            column = column.cast(pa.string()).cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)  # pandas' way to write "missing".
    values: list[Any] = column.to_pylist()
    return values


def _text_rows(file: Path, raw: IO[bytes], magic: bytes) -> Iterator[_Row]:
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{file} is a spreadsheet or a zip file; save the table as CSV")
    stream = cast(IO[bytes], gzip.open(raw)) if magic.startswith(b"\x1f\x8b") else raw  # noqa: SIM115
    encoding = _encoding(stream)
    stream.seek(0)
    lines = io.TextIOWrapper(stream, encoding, newline="")
    try:
        head = [*islice(lines, 200)]
        if any("\0" in line for line in head):
            raise InputError(f"{file} is not CSV, JSON Lines or Parquet")
        first = next((line.strip() for line in head if line.strip()), "")
        if first in ("[", "{") or first.startswith("[{"):
            raise InputError(f"{file} is one JSON value; write one object per line (JSON Lines)")
        if first.startswith("{") or {".jsonl", ".ndjson"} & set(file.suffixes):
            for number, line in enumerate(chain(head, lines), 1):
                if line.strip():
                    yield number, decode_message(line.encode())
        elif first:
            yield from _csv_rows(file, head, lines)
    except UnicodeError:
        raise InputError(f"{file} is not valid {encoding} text; save it as UTF-8") from None
    finally:
        if not stream.closed:
            lines.detach()


def _encoding(stream: IO[bytes]) -> str:
    block = stream.read(_SNIFF_BYTES)
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # What is not UTF-8 at its first non-ASCII text is most often a Windows export.
    while block and block.isascii():
        block = stream.read(_SNIFF_BYTES)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(block + stream.read(4))
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def _csv_reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _layout(head: list[str]) -> tuple[str, int]:
    """The separator, and the number of cells that most of the first lines have with it."""
    fits = []
    for separator in ",;\t| ":
        widths = Counter(len(row) for row in _csv_reader(head, separator) if any(row))
        width, rows = widths.most_common(1)[0] if widths else (1, 0)
        # Spaces also occur inside values, so they are the separator only if nothing else is.
        fits.append((width > 1, separator != " ", rows, width, separator))
    *_, width, separator = max(fits)
    return (separator, width) if width > 1 else (",", 1)


def _csv_rows(file: Path, head: list[str], rest: Iterable[str]) -> Iterator[_Row]:
    line = 0
    try:
        separator, width = _layout(head)
        reader = _csv_reader(chain(head, rest), separator)
        # A title above the header fills fewer than half of the cells.
        names = next((row for row in reader if 2 * sum(map(bool, row)) > width), None)
        if names is None:
            raise InputError(f"{file}: no line names the columns")
        names = [name.strip() or f"column_{place}" for place, name in enumerate(names, 1)]
        if any(map(is_card_number, names)):  # Messages and the project file quote column names.
            raise InputError(f"{file}: the first line holds data; add a line of column names")
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{file}, line {reader.line_num}: '{twice[0]}' names two columns")
        line = reader.line_num
        for row in reader:
            start, line = line + 1, reader.line_num
            if not any(row):
                continue
            if len(row) == len(names) or (len(row) > len(names) and not any(row[len(names) :])):
                yield start, dict(zip(names, row, strict=False))
            else:
                span = f" (it runs to line {line}: is a quote left open?)" if line > start else ""
                problem = f"the row has {len(row)} cells where the header has {len(names)}{span}"
                yield start, Fault("wrong_cell_count", None, problem)
    except csv.Error as error:
        raise InputError(f"{file}, line {line + 1}: {error}; is a quote left open?") from None
