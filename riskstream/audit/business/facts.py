"""The few facts of each archived decision that a report needs, and their cache on this machine.

A cache file covers the audit files of ten minutes, and its name is a hash of their names, sizes and
times. So whatever adds, erases, prunes or packs one of them makes it obsolete.
"""

import shutil
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from riskstream.audit.archive.search import read_each
from riskstream.audit.archive.store import Archive, take_rows
from riskstream.audit.log import DecisionFilter
from riskstream.core.errors import InputError
from riskstream.core.project.model import PRIVATE_FOLDER, Project, private_folder
from riskstream.core.records import OUTCOMES, Mode, Outcome, RuleResult
from riskstream.core.runtime.atomic import atomic_write
from riskstream.core.runtime.telemetry import progress
from riskstream.core.watermark import is_future

MOST_DECISIONS = 50_000_000
UNREADABLE = -1
"""The `outcome` of a row that is not a whole audit record."""
SCHEMA = pa.schema(
    {
        "key": pa.int64(),
        "event_key": pa.int64(),
        "time_us": pa.int64(),
        "outcome": pa.int8(),
        "is_live": pa.bool_(),
        "amount": pa.float64(),
        "fired": pa.binary(),
    }
)
"""`fired` is JSON: each rule's name, and whether it was in shadow."""
_FOLDER, _EARLIER_FOLDER = "report-cache-v2", "report-cache-v1"
_TEN_MINUTES = len("audit/day=2025-03-01/143")
_DAY = slice(len("audit/day="), len("audit/day=2025-03-01"))


class _Amount(Struct, gc=False):
    amount: Any = msgspec.UNSET


class _Offer(Struct, gc=False):
    limit: float


class _Decision(Struct, gc=False):
    outcome: Outcome
    mode: Mode
    offer: _Offer | None = None


class _Record(Struct, gc=False):
    """The parts of an audit record that a report reads. Skipping the rest is much quicker."""

    decision: _Decision
    event: _Amount
    features: _Amount
    rules: list[RuleResult]

    @property
    def amount(self) -> float | None:
        """What a loan was offered at, or else the amount in the project's currency."""
        if offer := self.decision.offer:
            return offer.limit
        converted = self.features.amount
        amount = self.event.amount if converted is msgspec.UNSET else converted
        return float(amount) if isinstance(amount, int | float) else None


_decode = msgspec.json.Decoder(_Record).decode


class FactCache:
    """Reads a project's facts, from this machine's cache where that is current."""

    def __init__(self, project: Project, archive: Archive) -> None:
        self._project_folder = project.folder
        self._folder = project.folder / PRIVATE_FOLDER / _FOLDER
        self._archive = archive
        self.problem: str | None = None
        """Why the cache could not be written, if so."""

    def read(self, flow: str, since_day: str = "") -> pa.Table:
        """A row for each of the flow's records that was archived since that day, in order."""
        groups = dict(self._groups(since_day))
        self._drop_others(groups, since_day)
        tables = [SCHEMA.empty_table()]
        count = 0
        with progress("Reading the archive", len(groups)) as advance:
            for stem, names in groups.items():
                tables.append(self._group(flow, self._folder / f"{stem}.{flow}.arrow", names))
                count += len(tables[-1])
                if count > MOST_DECISIONS:
                    problem = f"a report reads at most {MOST_DECISIONS:,} decisions"
                    raise InputError(f"{problem}; begin it later than {stem[:10]}")
                advance(1)
        return pa.concat_tables(tables)

    def drop_obsolete(self) -> None:
        """Deletes what was cached of files that have been changed or removed."""
        if self._folder.exists() or self._folder.with_name(_EARLIER_FOLDER).exists():
            self._drop_others(dict(self._groups("")), "")

    def _groups(self, since_day: str) -> Iterator[tuple[str, list[str]]]:
        """The audit files by ten minutes, each group with the stem of its cache files' names."""
        listing = self._archive.listing("audit", since_day)
        for start, files in groupby(listing, lambda file: file[0][:_TEN_MINUTES]):
            stamps = {name: (file.mtime_ns, file.size) for name, file in files}
            digest = blake2b(msgspec.json.encode(stamps), digest_size=16).hexdigest()
            yield f"{start[_DAY]}-{digest}", list(stamps)

    def _drop_others(self, stems: Container[str], since_day: str) -> None:
        shutil.rmtree(self._folder.with_name(_EARLIER_FOLDER), ignore_errors=True)
        for file in self._folder.glob("*.arrow"):
            if file.name >= since_day and file.name.partition(".")[0] not in stems:
                file.unlink(missing_ok=True)

    def _group(self, flow: str, file: Path, names: list[str]) -> pa.Table:
        with suppress(OSError, pa.ArrowInvalid):  # It is not cached, or was cut short.
            return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
        parts = read_each(partial(self._file, flow), names, 16)
        table = pa.concat_tables(parts).combine_chunks()
        try:
            (private_folder(self._project_folder) / _FOLDER).mkdir(exist_ok=True)
            with atomic_write(file, 0o600) as stream, pa.ipc.new_file(stream, SCHEMA) as writer:
                writer.write_table(table)
        except OSError as error:
            self.problem = f"{self._folder} cannot be written ({error.strerror})"
        return table

    def _file(self, flow: str, name: str) -> pa.Table:
        with self._archive.opened(name) as file:
            index = DecisionFilter(flow).index(file)
            records = take_rows(file, index.rows, ["record"])["record"].cast(pa.binary())
        if not len(records):
            return SCHEMA.empty_table()
        is_ahead = is_future(index.times_us, index.decided_us)
        times_us = np.where(is_ahead, index.decided_us, index.times_us)
        rows = list(map(_facts_of, records.to_pylist()))
        columns = [index.keys, index.event_keys, times_us, *zip(*rows, strict=True)]
        return pa.table(columns, schema=SCHEMA)


def _facts_of(content: bytes | None) -> tuple[object, ...]:
    try:
        record = _decode(content or b"")
    except (ValueError, RecursionError):
        return UNREADABLE, False, None, None
    d = record.decision
    fired = [(rule.name, rule.shadow) for rule in record.rules if rule.status == "fired"]
    rules = msgspec.json.encode(fired) if fired else None
    return OUTCOMES.index(d.outcome), d.mode == "live", record.amount, rules
