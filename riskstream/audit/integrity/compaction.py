"""`audit compact`: putting each past day's small files into packs.

A pack is written, and read back, before its files are deleted. Readers take a file that is in both
places for one, so it can be killed at any step, and the next run deletes what is left.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec import Struct

from riskstream.audit.archive.chain import heads_of
from riskstream.audit.archive.keys import Keyring
from riskstream.audit.archive.packs import DamagedPackError, FileContent, is_pack, pack_name, packed
from riskstream.audit.archive.search import read_each
from riskstream.audit.archive.store import DATA_KINDS, Archive, as_parquet, day_of
from riskstream.audit.integrity.inspection import inspect_file
from riskstream.core.errors import RiskstreamError
from riskstream.core.runtime.telemetry import progress
from riskstream.core.times import HOUR, now_us

SMALL_BYTES = 128 * 1024
MOST_FILES, MOST_ROWS, MOST_BYTES = 1000, 8192, 16 * 2**20
"""Of a pack, unpacked. Reading one of its files decodes whole columns of it."""
_CLOCK_SLACK_US = HOUR
"""A reader allows for new packs only in the days that its own clock shows to be over."""
_LOCK_WAIT_S = 30
_AT_ONCE = 16


class CompactionReport(Struct, kw_only=True):
    """What a compaction has done."""

    files_packed: int = 0
    packs: int = 0
    untrusted: list[str] = []
    """Files that fail their check are left alone, as evidence."""


@dataclass
class Compaction:
    """One run over an archive. It blocks, and takes turns with holds, erasures and pruning."""

    archive: Archive
    keys: Keyring
    report: CompactionReport = field(default_factory=CompactionReport)

    def run(self) -> CompactionReport:
        before = f"day={day_of(now_us() - _CLOCK_SLACK_US)}"
        days = (day for kind in DATA_KINDS for day in sorted(self.archive.days(kind)))
        past = [day for day in days if day.partition("/")[2] < before]
        # Writers and the checks of keys look at each chain's latest file directly.
        heads = {head.file for head in heads_of(self.archive)}
        with progress("Compacting", len(past)) as advance:
            for day in past:
                while self._small_files(day, heads) and self._pack_some(day, heads):
                    pass
                advance(1)
        return self.report

    def _small_files(self, day: str, heads: set[str]) -> list[str]:
        left = heads.union(self.report.untrusted)
        entries = self.archive.packs.entries(day).items()
        small = (path for path, entry in entries if entry.size <= SMALL_BYTES)
        return sorted(path for path in small if path not in left and not is_pack(path))

    def _pack_some(self, day: str, heads: set[str]) -> bool:
        """Writes one pack of the day's earliest small files. False if there were too few."""
        with self.archive.storage.lock("orders", _LOCK_WAIT_S):
            self.archive.storage.tidy(day)
            files: list[FileContent] = []
            rows = size = 0
            for file in self._unpacked(self._small_files(day, heads)):
                rows, size = rows + len(file.table), size + file.table.nbytes
                if len(files) > 1 and (rows > MOST_ROWS or size > MOST_BYTES):
                    break
                files.append(file)
                if len(files) == MOST_FILES:
                    break
            if len(files) < 2:
                return False
            self._write(files)
            self._delete([file.name for file in files])
            return True

    def _unpacked(self, names: Sequence[str]) -> Iterator[FileContent]:
        """Those files that pass their check. Any that a killed run had packed are deleted."""
        inspect = partial(inspect_file, self.archive, keys=self.keys)
        for file in filter(None, read_each(inspect, names, _AT_ONCE)):
            if file.problems or file.table is None:
                self.report.untrusted.append(file.name)
            elif file.is_packed:
                self._delete([file.name])
            else:
                yield file.content

    def _write(self, files: list[FileContent]) -> None:
        path = pack_name([file.name for file in files])
        content = as_parquet(*packed(files))
        self.archive.storage.write(path, content)
        self.archive.packs.forget()
        try:
            pack = self.archive.packs.read(path)
        except DamagedPackError:
            pack = None
        stored = pack.contents() if pack else []
        if len(stored) != len(files) or not all(map(FileContent.equals, stored, files)):
            self.archive.storage.delete(path)
            raise RiskstreamError(f"{path} did not read back as it was written; check the store")
        self.report.packs += 1

    def _delete(self, names: Sequence[str]) -> None:
        for _ in read_each(self.archive.storage.delete, names, _AT_ONCE):
            self.report.files_packed += 1
