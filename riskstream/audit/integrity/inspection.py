"""Checking one file against its seal."""

from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from riskstream.audit.archive.keys import AuditKey, Keyring
from riskstream.audit.archive.packs import DamagedPackError, FileContent, PackedFile, is_pack
from riskstream.audit.archive.seals import (
    DIGEST_BYTES,
    MAC_NOTE,
    SEAL_NOTE,
    Seal,
    blank_rows,
    row_digests,
    sealed_name,
    sealed_schema,
)
from riskstream.audit.archive.store import Archive
from riskstream.core.columns import Integers

_NAMED_ROWS = 5


class FileProblem(Struct, frozen=True):
    """One way in which an archive file is not as it was sealed."""

    code: str
    file: str
    text: str
    row: int | None = None
    """Counted from 0."""


@dataclass
class InspectedFile:
    """An archive file's content, and what checking it against its seal found."""

    name: str
    problems: list[FileProblem] = field(default_factory=list)
    seal: Seal | None = None
    """Only one that is genuine, and is this name's."""
    table: pa.Table | None = None
    notes: dict[bytes, bytes] = field(default_factory=dict)
    blank: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    """The erased rows. Whether an order allowed that is for the caller to see."""
    is_packed: bool = False

    @property
    def content(self) -> FileContent:
        """The rows and the seal of a file that has no problem."""
        seal = {note: self.notes[note] for note in (SEAL_NOTE, MAC_NOTE)}
        return FileContent(self.name, self.table, seal)

    def fault(self, code: str, text: str, row: int | None = None) -> None:
        """Notes a problem with the file."""
        self.problems.append(FileProblem(code, self.name, text, row))


def inspect_file(archive: Archive, name: str, keys: Keyring) -> InspectedFile | None:
    """Reads a file and checks its seal and rows. None if there is no such file.

    A store that does not answer is an error, not a finding.
    """
    if is_pack(name):
        return _inspect_pack(archive, name)
    # In this order, as an erasure deletes a file's own copy before it changes the packed one.
    copies = archive.packs.copies(name)
    content = archive.storage.read(name)
    if content is None and not (copies := copies or archive.packs.copies(name, list_again=True)):
        return None
    found = _inspect(name, copies[0] if content is None else content, keys)
    found.is_packed = bool(copies)
    if len(copies) > 1:
        found.fault("misplaced", f"it is in {copies[0].pack.path}, and in {copies[1].pack.path}")
    elif copies and content is not None and not found.problems and not _is_same(found, copies[0]):
        found.fault("changed", f"it differs from its copy in {copies[0].pack.path}")
    return found


def _inspect_pack(archive: Archive, path: str) -> InspectedFile | None:
    """What is wrong with a pack that is listed in the place of its files."""
    found = InspectedFile(path)
    try:
        if not archive.packs.read(path):
            return None
        found.fault("damaged", "its list of files could not be read")
    except DamagedPackError as error:
        found.fault("damaged", str(error))
    return found


def _is_same(found: InspectedFile, copy: PackedFile) -> bool:
    with suppress(pa.ArrowException, OSError, ValueError):
        return found.content.equals(copy.content(found.name))
    return False


def _inspect(name: str, source: bytes | PackedFile, keys: Keyring) -> InspectedFile:
    found = InspectedFile(name)
    try:
        file = pq.ParquetFile(pa.BufferReader(source)) if isinstance(source, bytes) else source
        found.notes = file.metadata.metadata or {}
        if seal := _genuine_seal(found, keys):
            found.seal = seal
            found.table = file.read(use_threads=False)
            if file.metadata.num_rows != len(found.table):
                found.fault("changed", "its footer gives a wrong number of records")
            _check_rows(found, seal, found.table, keys.by_id[seal.key_id])
    except (pa.ArrowException, OSError, ValueError):
        found.fault("damaged", "it cannot be read as Parquet")
    return found


def _genuine_seal(found: InspectedFile, keys: Keyring) -> Seal | None:
    """The file's seal, if a known key signed it for this name. Otherwise it notes the problem."""
    if (text := found.notes.get(SEAL_NOTE)) is None:
        found.fault("unsealed", "it has no seal: it was added or rewritten by another program")
        return None
    try:
        seal = msgspec.json.decode(text, type=Seal)
    except (ValueError, RecursionError):
        found.fault("forged", "its seal was changed, or is from a later release of riskstream")
        return None
    if not (key := keys.by_id.get(seal.key_id)):
        known = ", ".join(keys.by_id)
        found.fault("unknown_key", f"its seal names the key {seal.key_id[:16]}; here are {known}")
    elif not key.signed("seal", text, found.notes.get(MAC_NOTE, b"")):
        found.fault("forged", "its seal was changed")
    elif (own := sealed_name(seal, text)) != found.name:
        found.fault("misplaced", f"it was sealed as {own}, and then moved or copied")
    else:
        return seal
    return None


def _check_rows(found: InspectedFile, seal: Seal, table: pa.Table, key: AuditKey) -> None:
    """Compares the rows with their digests, and the digests with the seal."""
    if not table.schema.equals(sealed_schema(seal.kind)) or table["digest"].null_count:
        found.fault("changed", "its columns are not the ones that were sealed")
        return
    digests = table["digest"].combine_chunks()
    start = digests.offset * DIGEST_BYTES
    stored = bytes((digests.buffers()[1] or b"")[start : start + len(table) * DIGEST_BYTES])
    computed = row_digests(table.drop_columns("digest"), key)
    blank = blank_rows(table)
    kind = f"V{DIGEST_BYTES}"
    wrong = np.flatnonzero((np.frombuffer(stored, kind) != np.frombuffer(computed, kind)) & ~blank)
    found.blank = np.flatnonzero(blank)
    if len(table) != seal.rows:
        row = int(wrong[0]) if len(wrong) else min(len(table), seal.rows)
        place = f"at {_record(table, row)}" if row < len(table) else "at its end"
        code = "records_removed" if len(table) < seal.rows else "records_added"
        counts = f"it has {len(table):,} records, but {seal.rows:,} were sealed"
        found.fault(code, f"{counts}; the first difference is {place}", row)
        return
    in_order = sha256(stored).hexdigest() == seal.digest
    code, what = ("changed", "was changed") if in_order else ("reordered", "was moved or replaced")
    for row in wrong[:_NAMED_ROWS].tolist():
        found.fault(code, f"{_record(table, row)} {what}", row)
    if len(wrong) > _NAMED_ROWS:
        found.fault(code, f"so were {len(wrong) - _NAMED_ROWS:,} more records")
    if not in_order and not len(wrong):
        found.fault("changed", "the digests of its records are not the ones that were sealed")


def _record(table: pa.Table, row: int) -> str:
    """A row's name for messages."""
    if "event_id" not in table.column_names:
        return f"row {row}"
    flow, event_id = (table[n][row].cast(pa.binary()).as_py() or b"" for n in ("flow", "event_id"))
    return f"row {row} ({(flow + b':' + event_id).decode(errors='replace')[:200]})"
