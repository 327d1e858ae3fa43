"""Everything that people have changed, from the change log, the model journals and the keys."""

from collections.abc import Callable
from dataclasses import dataclass

from riskstream.core.project.model import Project
from riskstream.core.records import ModelEvent
from riskstream.inference.registry.rollout import AUTOMATION
from riskstream.inference.registry.store import ModelRegistry
from riskstream.web.governance.change_log import ChangeEntry, ChangeLog
from riskstream.web.governance.edits import (
    EntryEdit,
    ListEdit,
    ModelMove,
    RuleEdit,
    SavedTest,
    TableEdit,
)
from riskstream.web.keys import KeyStore

TOPICS = ("rules", "lists", "tables", "tests", "models", "keys")
TOPIC_OF = {
    RuleEdit: "rules",
    ListEdit: "lists",
    EntryEdit: "lists",
    TableEdit: "tables",
    SavedTest: "tests",
    ModelMove: "models",
}


@dataclass(frozen=True)
class ChangeRecord:
    """One line of the changes page: who did what, and when."""

    time: str
    by: str
    topic: str
    step: str
    summary: str
    entry: ChangeEntry | None = None


class JournalCache:
    """Each flow's model journal. An event never changes, so each is read once."""

    def __init__(self, running: Callable[[], Project]) -> None:
        self._running = running
        self._read: dict[str, list[ModelEvent]] = {}

    def events(self, flow: str) -> list[ModelEvent]:
        project = self._running()
        journal = ModelRegistry(project, project.flow(flow)).journal
        known = self._read.get(flow, [])
        events = [*known, *journal.events(len(known))]
        self._read[flow] = events
        return events


def history(project: Project, log: ChangeLog, journals: JournalCache) -> list[ChangeRecord]:
    """Every change by a person, the latest first. A move in both log and journal is listed once."""
    entries = log.entries()
    changes = [
        ChangeRecord(e.time, e.by, TOPIC_OF[type(e.edit)], e.step, e.edit.summary, e)
        for e in entries
    ]
    logged = {(e.edit.flow, n) for e in entries if isinstance(e.edit, ModelMove) for n in e.journal}
    changes += [
        ChangeRecord(event.time, event.by, "models", event.kind.replace("_", " "), _summary(event))
        for flow in project.flows
        for event in journals.events(flow)
        if event.by != AUTOMATION and (flow, event.sequence) not in logged
    ]
    for key in KeyStore(project).all().values():
        what = f"Key {key.id} of {key.name}, with the role {key.role}"
        changes.append(ChangeRecord(key.created_at, key.created_by, "keys", "created", what))
        if key.revoked_at:
            by = key.revoked_by or ""
            changes.append(ChangeRecord(key.revoked_at, by, "keys", "revoked", what))
    return sorted(changes, key=lambda change: change.time)[::-1]


def _summary(event: ModelEvent) -> str:
    return event.summary if event.model else f"{event.flow}: {event.summary}"
