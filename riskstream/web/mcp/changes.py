"""The tool that lists what changed, whether a person or the automation did it."""

from collections.abc import Iterator
from datetime import UTC
from typing import Annotated, Literal

import pyarrow.compute as pc
from msgspec import Meta

from riskstream.core.lists.store import ADD, EXTEND, ListStore
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.model import FILE_NAME, Project
from riskstream.core.times import format_time, parse_moment
from riskstream.web.governance.history import TOPIC_OF
from riskstream.web.mcp.answer import Answer, Record
from riskstream.web.mcp.arguments import After, InPeriod, Limit, Text, flows_named
from riskstream.web.mcp.sources import Sources

_POLICY_TOPICS = ("rules", "lists", "tables")
_NOTES = (
    "A change whose step is proposed, rejected, withdrawn or failed changed nothing. One change "
    "can be in several records, such as its change and the model-event of its new policy.",
    f"An edit of {FILE_NAME} by hand shows only if it alters rules, lists, tables or thresholds: "
    "as a model-event of the kind policy, dated when a running worker took it up. Not listed are "
    "the entries that rules add to lists, upgrades, and holds or erasures in the archive.",
)


class ChangeArguments(InPeriod, kw_only=True):
    """What `list_changes` takes."""

    flow: Annotated[
        Text, Meta(description="Leaves out other flows' changes. Lists and keys are every flow's.")
    ] = ""
    topic: Annotated[
        Literal["", "rules", "lists", "tables", "tests", "models", "keys"],
        Meta(description="Only changes of this. A new policy counts as rules, lists and tables."),
    ] = ""
    limit: Limit = 50
    after: After = ""


def list_changes(sources: Sources, asked: ChangeArguments) -> Answer:
    project = sources.project
    flows = flows_named(project, asked.flow)
    period = asked.period(project.zone)
    answer = Answer(period=period, notes=list(_NOTES))
    records: list[Record] = []
    with answer.or_gap("The change log could not be read, so the console's changes are missing."):
        records += _logged(sources, asked)
    for flow in flows:
        with answer.or_gap(f"The journal of {flow.name}'s models and policies could not be read."):
            records += _journalled(sources, flow.name, asked.topic)
    for name in managed_lists(project.typed_lists) if asked.topic in ("", "lists") else ():
        with answer.or_gap(f"The changes of the list {name} could not be read."):
            records += _list_writes(project, name)
    if asked.topic in ("", "keys"):
        with answer.or_gap("The keys' changes could not be read."):
            records += _key_changes(sources)
    in_period = [own for own in records if period.has(parse_moment(own.time or "", UTC))]
    answer.add_page(in_period, asked.after, asked.limit)
    return answer


def _logged(sources: Sources, asked: ChangeArguments) -> Iterator[Record]:
    for entry in sources.changes.entries():
        flow = getattr(entry.edit, "flow", asked.flow)
        if asked.flow in ("", flow) and asked.topic in ("", TOPIC_OF[type(entry.edit)]):
            yield Record(f"change:{entry.number}", entry, entry.time)


def _journalled(sources: Sources, flow: str, topic: str) -> Iterator[Record]:
    for event in sources.journals.events(flow):
        topics = _POLICY_TOPICS if event.kind == "policy" else ("models",)
        if not topic or topic in topics:
            yield Record(f"model-event:{flow}/{event.sequence}", event, event.time)


def _list_writes(project: Project, name: str) -> Iterator[Record]:
    """Each adding to a managed list or removal from it. The change log has only the console's."""
    changes = ListStore(project.models, name, project.typed_lists[name].type.name).changes()
    by_people = changes.filter(pc.not_equal(changes["action"], EXTEND))
    counts = [("key", "count_distinct"), ("note", "max")]
    writes = by_people.group_by(["at_us", "action", "by"], use_threads=False).aggregate(counts)
    for write in writes.to_pylist():
        action = "added" if write["action"] == ADD else "removed"
        time = format_time(write["at_us"])
        data = {
            "list": name,
            "action": action,
            "entries": write["key_count_distinct"],
            "by": write["by"],
            "one_note": write["note_max"],
        }
        basis = f"The entries of the list {name} that were {action} at {time}."
        yield Record(f"list-change:{name}/{time}/{action}", data, time, basis)


def _key_changes(sources: Sources) -> Iterator[Record]:
    for key in sources.keys.all().values():
        about = {"name": key.name, "role": key.role}
        yield Record(f"key:{key.id}/created", about | {"by": key.created_by}, key.created_at)
        if key.revoked_at:
            yield Record(f"key:{key.id}/revoked", about | {"by": key.revoked_by}, key.revoked_at)
