"""The rows of a file that could not be used: counted, shown by line, and written to a file."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain
from pathlib import Path

import pyarrow as pa

from riskstream.core.privacy import mask_long_numbers
from riskstream.core.project.model import PRIVATE_FOLDER, private_folder
from riskstream.core.readers.files.chunks import Chunk
from riskstream.core.readers.files.spill import Piles
from riskstream.core.readers.messages.payloads import redact_document
from riskstream.core.records import Fault
from riskstream.core.runtime.atomic import atomic_write
from riskstream.core.runtime.telemetry import warn
from riskstream.core.spreadsheet import defuse_formula

_FAULTS_SHOWN = 10
_FOLDER = "set-aside"
_MOST_HELD = 100_000
_HEADER = ("line", "code", "field", "message", "row")


@dataclass
class SetAsideRows:
    """Collects one file's unusable rows, to report them once it has been read."""

    name: str
    folder: Path | None
    visible: Collection[str] = ()
    """The paths whose values may be shown, as in a dead letter."""
    faults: list[tuple[int, Fault]] = field(default_factory=list)
    """Those that are in memory, which always include the ten with the lowest lines."""
    _rows: dict[int, str] = field(default_factory=dict)
    _kinds: Counter[str] = field(default_factory=Counter)
    _spilled: Piles | None = None

    def add_unreadable(self, chunk: Chunk) -> None:
        for line, fault in chunk.unreadable:
            self._add(line, fault, chunk.shapes.get(line, ""))

    def add(self, line: int, fault: Fault, document: Mapping[str, object]) -> None:
        self._add(line, fault, redact_document(dict(document), self.visible))

    def report(self) -> None:
        """Warns of the rows, and lists them all in the project's private folder if there is one."""
        written = self._write(self.folder) if self.faults and self.folder else None
        _warn(self.name, self.faults, self._kinds, written)

    def _add(self, line: int, fault: Fault, row: str) -> None:
        self.faults.append((line, fault))
        self._rows[line] = row
        self._kinds[_kind(fault)] += 1
        if len(self.faults) >= _MOST_HELD + _FAULTS_SHOWN:
            faults = sorted_faults(self.faults)
            self._spill(faults[_FAULTS_SHOWN:])
            self.faults = faults[:_FAULTS_SHOWN]
            self._rows = {own: self._rows[own] for own, _ in self.faults}

    def _spill(self, faults: Sequence[tuple[int, Fault]]) -> None:
        self._spilled = self._spilled or Piles()
        table = pa.table({"line": [line for line, _ in faults], "text": self._listed(faults)})
        self._spilled.deal(table, table["line"].to_numpy() // _MOST_HELD)

    def _listed(self, faults: Sequence[tuple[int, Fault]]) -> list[bytes]:
        """The faults' rows in the list."""
        listed = []
        for line, fault in faults:
            cells = (fault.code, fault.field or "", fault.message, self._rows[line])
            safe = (defuse_formula(mask_long_numbers(cell)) for cell in cells)
            listed.append(_encoded([str(line), *safe]))
        return listed

    def _listing(self) -> Iterator[bytes]:
        """All rows of the list, by line."""
        if not self._spilled:
            yield from self._listed(sorted_faults(self.faults))
            return
        self._spill(self.faults)
        for pile in self._spilled.numbers:
            yield from self._spilled.whole(pile).sort_by("line")["text"].to_pylist()
        self._spilled.close()

    def _write(self, project_folder: Path) -> str:
        """Writes the list, and says where. Each input has one list, which the next run replaces."""
        stem = re.sub(r"[^\w.-]", "_", Path(self.name).name)[:60]
        mark = blake2b(bytes(Path(self.name).absolute()), digest_size=3).hexdigest()
        try:
            file = private_folder(project_folder) / _FOLDER / f"{stem}.{mark}.csv"
            file.parent.mkdir(exist_ok=True)
            _write_rows(file, chain([_encoded(_HEADER)], self._listing()))
        except OSError as error:
            return f"they could not be listed in a file: {error.strerror}"
        return f"all are listed in {file}"


def erase_set_aside(project_folder: Path, values: Collection[str]) -> int:
    """Takes the rows that show one of these values out of every list, and counts them."""
    shown = "|".join(re.escape(json.dumps(value, ensure_ascii=False)[1:-1]) for value in values)
    pattern = re.compile(rf': "?(?:{shown})"?[,}}]')
    count = 0
    for file in (project_folder / PRIVATE_FOLDER / _FOLDER).glob("*.csv"):
        with file.open(encoding="utf-8-sig", newline="") as stream:
            rows = list(csv.reader(stream))
        kept = [row for row in rows if not pattern.search(row[-1])]
        if len(kept) < len(rows):
            _write_rows(file, map(_encoded, kept))
            count += len(rows) - len(kept)
    return count


def _encoded(cells: Sequence[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().encode(errors="replace")


def _write_rows(file: Path, rows: Iterable[bytes]) -> None:
    with atomic_write(file, mode=0o600) as stream:
        stream.write(codecs.BOM_UTF8)
        stream.writelines(rows)


def sorted_faults(faults: Sequence[tuple[int, Fault]]) -> list[tuple[int, Fault]]:
    return sorted(faults, key=lambda pair: pair[0])


def report_faults(name: str, faults: Sequence[tuple[int, Fault]], where: str | None = None) -> None:
    """Warns of the first few (line, fault) pairs and counts the rest. `where` ends the warning."""
    _warn(name, faults, Counter(_kind(fault) for _, fault in faults), where)


def _kind(fault: Fault) -> str:
    return f"{fault.code} in {fault.field}" if fault.field else fault.code


def _warn(
    name: str, faults: Sequence[tuple[int, Fault]], kinds: Counter[str], where: str | None
) -> None:
    if not faults:
        return
    shown = [f"  line {line}: {f.message}" for line, f in sorted_faults(faults)[:_FAULTS_SHOWN]]
    if kinds.total() > _FAULTS_SHOWN:
        shown.append("  in all: " + ", ".join(f"{n:,} {kind}" for kind, n in kinds.most_common(8)))
    if where:
        shown.append(f"  {where}")
    warn("\n".join([f"{name}: {kinds.total():,} row(s) set aside", *shown]))
