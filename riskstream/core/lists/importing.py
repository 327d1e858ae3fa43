"""Reads the entries for a managed list from a file: one to a line, or a table with a header."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo
from itertools import islice
from pathlib import Path
from typing import Any

from riskstream.core.errors import InputError, suggest
from riskstream.core.lists.editing import ListEditor, NewEntry
from riskstream.core.privacy import mask_long_numbers
from riskstream.core.readers.fields.moments import read_time
from riskstream.core.readers.fields.values import UnreadableError
from riskstream.core.readers.files.chunks import read_chunks
from riskstream.core.readers.files.headers import folded
from riskstream.core.readers.files.text import text_lines

_TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx"}
_DETAILS = ("note", "since", "expires")
_HEADERS = {
    "card": ("card", "cardnumber", "pan"),
    "network": ("network", "ip", "ipaddress", "cidr"),
    "email": ("email", "emailaddress"),
    "name": ("name", "fullname"),
}
_MOST_SHOWN = 5
_Row = tuple[int, dict[str, Any] | str]
"""A line's number, with its value and details or else with what is wrong."""


@dataclass(frozen=True)
class EntryFile:
    """A file of entries, and the details of those that give none themselves."""

    editor: ListEditor
    file: Path
    zone: tzinfo
    column: str | None = None
    note: str = ""
    since_us: int | None = None
    until_us: int | None = None

    def entries(self) -> Iterator[NewEntry]:
        """All the entries. At its end it raises if any line was wrong, so that none is added."""
        problems, wrong, count = [], 0, 0
        for line, row in self._rows():
            try:
                if isinstance(row, str):
                    raise InputError(row)
                yield from self._entries_of(row)
                count += 1
            except InputError as error:
                wrong += 1
                problems += [f"line {line}: {error}"] * (wrong <= _MOST_SHOWN)
        if problems:
            more = f"; and {wrong - len(problems):,} more" * (wrong > len(problems))
            listed = mask_long_numbers("; ".join(problems))
            raise InputError(f"nothing was imported from {self.file}: {listed}{more}")
        if not count:
            raise InputError(f"{self.file} has no entries")

    def _entries_of(self, row: dict[str, Any]) -> list[NewEntry]:
        value = row["value"]
        if isinstance(value, float) and abs(value) > 2**53:
            raise InputError("this number has lost digits; export it as text")
        since_us = self._time(row.get("since"), self.since_us)
        until_us = self._time(row.get("expires"), self.until_us)
        note = str(row.get("note") or self.note)
        return self.editor.new_entries(
            "" if value is None else str(value), note, since_us, until_us
        )

    def _time(self, cell: Any, default: int | None) -> int | None:
        try:
            moment = read_time(cell, None, self.zone, False) if cell not in (None, "") else None
        except UnreadableError:
            problem = f"'{str(cell)[:40]}' is not a time like 2025-03-01 or 2025-03-01T14:30:00Z"
            raise InputError(problem) from None
        return default if moment is None or moment != moment else int(moment)

    @property
    def _headers(self) -> tuple[str, ...]:
        own = self.editor.list.type.name
        return (folded(self.column),) if self.column else ("value", *_HEADERS.get(own, (own,)))

    def _rows(self) -> Iterator[_Row]:
        """A table's rows, or the lines of a file with one column, whose spaces part no cells."""
        suffixes = {suffix.lower() for suffix in self.file.suffixes}
        if suffixes & (_TABLES - {".csv"}):
            return self._table_rows()
        first = [row["value"] for _, row in islice(self._lines(), 20) if isinstance(row, dict)]
        if first and folded(first[0]) in self._headers:
            return islice(self._lines(), 1, None)
        has_cells = any(sign in line for line in first for sign in ",;\t")
        if self.column or (".csv" in suffixes and has_cells):
            return self._table_rows()
        if first and ".csv" in suffixes and self.editor.list.type.name in ("text", "name"):
            raise InputError(
                f"{self.file}: its first line could be a header or an entry; name the column with "
                "--column, or give a file with no header the ending .txt"
            )
        return self._lines()

    def _lines(self) -> Iterator[_Row]:
        try:
            with self.file.open("rb", buffering=0) as raw:
                for number, line in enumerate(text_lines(self.file, raw), 1):
                    text = line.strip().rstrip(",;").rstrip()
                    if len(text) > 1 and text[0] == text[-1] == '"' and text.count('"') == 2:
                        text = text[1:-1]
                    if text and text[0] != "#":
                        yield number, {"value": text}
        except OSError as error:
            raise InputError(f"cannot read {self.file}: {error.strerror}") from None

    def _table_rows(self) -> Iterator[_Row]:
        for chunk in read_chunks(self.file):
            yield from ((line, fault.message) for line, fault in chunk.unreadable)
            names = {folded(name): name for document in chunk.documents for name in document}
            if not chunk.documents:
                continue
            if not (header := next((own for own in self._headers if own in names), None)):
                hint = mask_long_numbers(suggest(self._headers[0], names.values()))
                raise InputError(f"{self.file}: name the column of its entries with --column{hint}")
            columns = {"value": names[header]} | {n: names[n] for n in _DETAILS if n in names}
            for line, document in zip(chunk.lines, chunk.documents, strict=True):
                yield line, {name: document.get(column) for name, column in columns.items()}
