"""Hash chains of sealed files, and how a writer appends to them without a lock.

A new file names every head of its chains. Two writers that overlap, as a zombie and its successor
do, make two branches: both are genuine, and the next file joins them. The empty files in `heads/`
tell writers what the heads are. They prove nothing; anchors outside the archive do.
"""

import logging
import re
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from riskstream.audit.archive.draft import FileDraft
from riskstream.audit.archive.keys import AuditKey
from riskstream.audit.archive.seals import ChainLink
from riskstream.audit.archive.store import SCHEMAS, Archive, FileKind, as_table
from riskstream.core.errors import ServiceError
from riskstream.core.times import format_time, now_us

log = logging.getLogger(__name__)
_MARKER = re.compile(
    rf"([a-z0-9-]+)\.({'|'.join(SCHEMAS)})\.([0-9-]{{10}})\.([0-9]{{12}}-[0-9a-f]{{32}})"
)


class ChainHead(NamedTuple):
    """A chain's latest file. A chain that has branched has several."""

    chain: str
    file: str

    @property
    def marker(self) -> str:
        """The path of the empty file that marks this head."""
        kind, day, name = self.file.removesuffix(".parquet").split("/")
        return f"heads/{self.chain}.{kind}.{day.removeprefix('day=')}.{name}"


def heads_of(archive: Archive) -> list[ChainHead]:
    """The heads of all chains, going by the archive's own markers."""
    found = (_MARKER.fullmatch(entry.base_name) for entry in archive.storage.entries("heads"))
    return sorted(ChainHead(m[1], f"{m[2]}/day={m[3]}/{m[4]}.parquet") for m in found if m)


class ChainWriter:
    """Writes sealed files, each linked to the heads of its chains."""

    def __init__(self, archive: Archive, key: AuditKey) -> None:
        self._archive = archive
        self._key = key
        self.id = uuid.uuid4().hex[:16]
        self._last: dict[str, str] = {}
        """By chain, this writer's last file. It is linked to whatever `heads/` says, so that the
        writer's next anchor covers the one that it replaces."""
        self._last_us = 0

    def append(
        self, kind: FileKind, rows: Sequence[tuple[Any, ...]], chain: str | None = None
    ) -> list[ChainHead]:
        """Writes the rows as one file, and returns the new heads.

        Audit records join the chains of their partitions. Other rows join `chain`, or their kind's.
        """
        draft = FileDraft(kind, self._key)
        draft.add(as_table(kind, rows))
        return self.append_draft(draft, chain)

    def append_draft(self, draft: FileDraft, chain: str | None = None) -> list[ChainHead]:
        """Seals and writes a draft. If that fails, it can be tried again."""
        kind = draft.kind
        links = _partition_links(draft) if kind == "audit" else [ChainLink(chain or kind, [])]
        marked = heads_of(self._archive)
        for link in links:
            known = [*marked, *map(ChainHead._make, self._last.items())]
            link.previous = sorted({head.file for head in known if head.chain == link.chain})
        self._last_us = max(now_us(), self._last_us + 1)
        name, content = draft.seal(links, self.id, format_time(self._last_us))
        self._archive.storage.write(name, content)
        heads = [ChainHead(link.chain, name) for link in links]
        self._last.update(heads)
        self._move_markers(heads, marked)
        return heads

    def _move_markers(self, heads: list[ChainHead], marked: list[ChainHead]) -> None:
        storage = self._archive.storage
        chains = {head.chain for head in heads}
        try:
            for head in heads:
                storage.write(head.marker, b"")
            for old in marked:
                if old.chain in chains:
                    storage.delete(old.marker)
        except ServiceError as error:  # The file is safe, and trying again would write it twice.
            log.warning("the archive's list of heads is out of date: %s", error)


def _partition_links(draft: FileDraft) -> list[ChainLink]:
    """A link, with its range of offsets, for each partition that the records come from."""
    return [ChainLink(f"audit-{n}", [], offsets) for n, offsets in sorted(draft.offsets.items())]
