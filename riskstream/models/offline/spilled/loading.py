"""Loading a history into memory if it is small, and onto disk if it is not."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.files.chunks import MemoryTable
from riskstream.core.readers.history import LabelledHistory, Part
from riskstream.core.readers.label_reports import join_reports, read_label_file
from riskstream.core.readers.related import RelatedHistory
from riskstream.core.runtime.telemetry import Advance, note
from riskstream.models.offline.history import (
    archive_named,
    enrichment,
    load_history,
    open_file,
    with_file_outcomes,
)
from riskstream.models.offline.related import Histories
from riskstream.models.offline.spilled.history import SpilledHistory, spill_history

GROUP_ROWS = 200_000
"""The most rows that are worked on at once, and so the largest file that needs no disk."""
_USUAL_VARIABLES, _MOST_SHRINKING = 50, 4


def load_or_spill(
    project: Project,
    flow: Flow,
    source: str | MemoryTable,
    labels: Path | MemoryTable | None,
    others: Histories,
) -> LabelledHistory | SpilledHistory:
    """What `load_history` gives, or the same on disk if it is large and the flow allows that."""
    if isinstance(source, MemoryTable):
        return load_history(project, flow, source, labels, others=others)
    width = min(max(len(flow.variables) / _USUAL_VARIABLES, 1), _MOST_SHRINKING)
    group_rows = int(GROUP_ROWS / width)
    if why := _why_held_whole(project, flow, source, others):
        tell = _note_beyond(group_rows, f"{source} is held in memory whole, because {why}")
        return load_history(project, flow, source, labels, others=others, advance=tell)

    reports = read_label_file(project, flow, labels) if labels else []
    reader, parts = open_file(project, flow, source, enrichment(project, flow))
    head = deque[Part]()
    size = 0
    for part in parts:
        head.append(part)
        size += len(part[0])
        if size > group_rows:
            if len(reports) > group_rows:
                note(f"the {len(reports):,} labels of {labels} and their events are held in memory")
            rest = _after(head, parts)
            return spill_history(flow, reader, rest, reports, str(labels), group_rows)
    history = with_file_outcomes(flow, reader.whole(head))
    if labels:
        history = join_reports(flow, history, reports, str(labels))
    return replace(history, related=RelatedHistory())


def _why_held_whole(project: Project, flow: Flow, source: str, others: Histories) -> str | None:
    if archive_named(project, source):
        return "it is an archive; only a file is worked through on disk"
    if names := sorted({*flow.reads, *others}):
        return f"its events are matched with those of {' and '.join(names)}"
    if flow.evidence:
        return f"{flow.name} gathers evidence"
    if flow.added_lookups:
        return f"the rules add to {flow.added_lookups[0].list_name}, and also read it"
    return None


def _note_beyond(rows: float, message: str) -> Advance:
    """A counter of rows, which gives the message as soon as there are more than `rows`."""

    def advance(size: float) -> None:
        nonlocal rows
        if 0 <= rows < size:
            note(message)
        rows -= size

    return advance


def _after(head: deque[Part], rest: Iterator[Part]) -> Iterator[Part]:
    """The parts that were read ahead, which it lets go of, and then the rest."""
    while head:
        yield head.popleft()
    yield from rest
