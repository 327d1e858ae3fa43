"""`audit verify`: checks every file against its seal, and that every file which is named is there.

Archivers, `erase` and `prune` may be at work meanwhile. A file is written before whatever names it,
and an order before what it does. So anchors are read first, and orders last.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import attrgetter

import numpy as np
from msgspec import Struct

from riskstream.audit.archive.chain import ChainHead, heads_of
from riskstream.audit.archive.keys import Keyring
from riskstream.audit.archive.search import read_each
from riskstream.audit.archive.store import DATA_KINDS, Archive, kind_of
from riskstream.audit.integrity.anchors import AnchorSet
from riskstream.audit.integrity.gaps import Gap, gaps_in, merged
from riskstream.audit.integrity.inspection import FileProblem, InspectedFile, inspect_file
from riskstream.audit.integrity.orders import Ranges, RetentionOrder, as_ranges, as_rows, orders_in
from riskstream.core.runtime.telemetry import progress

_AT_ONCE = 4


class RemovalSummary(Struct):
    """An erasure or a pruning that the archive has an order for."""

    action: str
    time: str
    by: str
    reason: str
    records: int
    files: int


class VerificationReport(Struct, kw_only=True):
    """Whether an archive is intact, and on what evidence."""

    intact: bool
    """Whether what was archived is unchanged."""
    complete: bool
    """False if it has a gap, acknowledged or not."""
    anchored: bool
    """Whether anchors from outside were compared. Without them, a cut-off end goes unseen."""
    anchors: list[str]
    files: int
    records: dict[str, int]
    unanchored_files: int
    """Genuine, but newer than the anchors, or left by a writer that died before anchoring."""
    removals: list[RemovalSummary]
    gaps: list[Gap]
    problems: list[FileProblem]
    warnings: list[str]


class _ArchiveScan:
    """What a pass over the archive's files has found so far."""

    def __init__(self, archive: Archive, keys: Keyring) -> None:
        self._inspect = partial(inspect_file, archive, keys=keys)
        self.previous: dict[str, tuple[str, ...]] = {}
        """For every file that is there, the files that its seal names."""
        self.named_by: dict[str, str] = {}
        self.absent: set[str] = set()
        self.blank: dict[str, Ranges] = {}
        self.orders: list[RetentionOrder] = []
        self.gaps: list[Gap] = []
        self.problems: list[FileProblem] = []
        self.records = dict.fromkeys(("audit", "backfill", "labels", "verdicts", "orders"), 0)

    def expect(self, names: Iterable[str], by: str) -> None:
        """Notes that these files must exist, and what says so."""
        for name in names:
            self.named_by.setdefault(name, by)

    def read(self, names: Iterable[str]) -> None:
        """Inspects the files and all that they name, as a listing can miss a new file."""
        while waiting := sorted({*names, *self.named_by} - self.previous.keys() - self.absent):
            files = read_each(self._inspect, waiting, _AT_ONCE)
            with progress("Verifying", len(waiting)) as advance:
                for name, file in zip(waiting, files, strict=True):
                    if file:
                        self._note(file)
                    else:
                        self.absent.add(name)
                    advance(1)

    def _note(self, file: InspectedFile) -> None:
        self.problems += file.problems
        self.previous[file.name] = tuple(file.seal.previous) if file.seal else ()
        self.expect(self.previous[file.name], f"the next file, {file.name},")
        if len(file.blank):
            self.blank[file.name] = as_ranges(file.blank)
        if kind_of(file.name) == "gaps":
            self.gaps += gaps_in(file)
        elif file.seal:
            self.records[file.seal.kind] += file.seal.rows - len(file.blank)
        if kind_of(file.name) != "orders":
            return
        for order in orders_in(file):
            self.orders.append(order)
            self.absent.update(set(order.removes) - self.previous.keys())
            self.expect([*order.keeps, *order.blanks], f"the order {file.name}")

    def reached_from(self, names: Iterable[str]) -> set[str]:
        """These files, and all that come before them in their chains."""
        reached = set[str]()
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                waiting += self.previous.get(name, ())
        return reached


def verify(
    archive: Archive, keys: Keyring, sources: Sequence[AnchorSet], unrecorded: Sequence[Gap] = ()
) -> VerificationReport:
    """Checks the whole archive, and compares it with the anchors from `sources`.

    `unrecorded` are gaps that no worker may have found yet.
    """
    scan = _ArchiveScan(archive, keys)
    for source in sources:
        scan.expect((head.file for head in source.heads), f"an anchor in {source.source}")
    scan.expect((head.file for head in heads_of(archive)), "the archive's list of heads")
    scan.read([name for kind in DATA_KINDS for name in archive.files(kind)])
    scan.read(archive.files("gaps"))
    scan.read(archive.files("orders"))

    removed = {name for order in scan.orders for name in order.removes}
    problems = scan.problems + [
        FileProblem("missing", name, f"it is missing, though {scan.named_by[name]} names it")
        for name in sorted(scan.absent & scan.named_by.keys() - removed)
    ]
    unordered, unfinished = _compare_blanks(scan)
    warnings = _anchor_warnings(sources)
    unfinished |= removed & scan.previous.keys()
    if unfinished:
        warnings.append(
            f"{len(unfinished):,} files, such as {min(unfinished)}, still hold records that were "
            "to be erased or pruned; run that command again"
        )
    gaps = all_gaps([*scan.gaps, *(gap for source in sources for gap in source.gaps)], unrecorded)
    if count := sum(not gap.acknowledged for gap in gaps):
        warnings.append(
            f"records were lost, in gaps that nobody has acknowledged: {count:,}; "
            "see: riskstream audit gaps"
        )
    anchored = {head.file for source in sources for head in source.heads}
    kept = (name for order in scan.orders for name in order.keeps)
    return VerificationReport(
        intact=not problems and not unordered,
        complete=not gaps,
        anchored=bool(anchored) and not any(source.failure for source in sources),
        anchors=[source.source for source in sources if source.heads],
        files=len(scan.previous),
        records=scan.records,
        unanchored_files=len(scan.previous.keys() - scan.reached_from([*anchored, *kept])),
        removals=[
            RemovalSummary(o.action, o.time, o.by, o.reason, _blanked_by(o), len(o.removes))
            for o in sorted(scan.orders, key=lambda order: order.time)
            if o.action in ("erase", "prune")
        ],
        gaps=gaps,
        problems=sorted(problems + unordered, key=lambda problem: problem.file),
        warnings=warnings,
    )


def current_heads(archive: Archive, anchored: AnchorSet) -> list[ChainHead]:
    """The marked heads and the anchored ones, so that saving heads never hides a cut-off end."""
    return sorted({*heads_of(archive), *anchored.heads})


def all_gaps(recorded: Sequence[Gap], unrecorded: Sequence[Gap]) -> list[Gap]:
    """The recorded gaps, and those of `unrecorded` that are not among them."""
    place = attrgetter("topic", "partition", "until_offset")
    known = set(map(place, recorded))
    return merged(recorded) + [gap for gap in unrecorded if place(gap) not in known]


def _blanked_by(order: RetentionOrder) -> int:
    return sum(end - start for ranges in order.blanks.values() for start, end in ranges)


def _compare_blanks(scan: _ArchiveScan) -> tuple[list[FileProblem], set[str]]:
    """Blank rows that no order covers, and the files in which ordered ones are not yet blank."""
    ordered: dict[str, Ranges] = {}
    for order in scan.orders:
        for name, ranges in order.blanks.items():
            ordered.setdefault(name, []).extend(ranges)
    problems, unfinished = [], set()
    for name in (ordered.keys() | scan.blank.keys()) & scan.previous.keys():
        allowed, blank = as_rows(ordered.get(name, ())), as_rows(scan.blank.get(name, ()))
        if len(rows := np.setdiff1d(blank, allowed)):
            more = f", and {len(rows) - 1:,} more," if len(rows) > 1 else ""
            text = f"row {rows[0]}{more} was blanked with no order to erase it"
            problems.append(FileProblem("blanked", name, text, int(rows[0])))
        if len(np.setdiff1d(allowed, blank)):
            unfinished.add(name)
    return problems, unfinished


def _anchor_warnings(sources: Sequence[AnchorSet]) -> list[str]:
    warnings = []
    for source in sources:
        if source.failure:
            warnings.append(f"the anchors in {source.source} were not reached: {source.failure}")
        elif not source.heads:
            warnings.append(f"{source.source} has no anchor for this project")
        if source.rejected:
            warnings.append(f"{source.rejected:,} records in {source.source} fit no audit key")
    return warnings
