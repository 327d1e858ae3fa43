"""Erasing an entity: its records in the archive, and the copies that other stores keep."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from riskstream.agents.worker.card_key import card_keys_in_redis
from riskstream.audit.archive.search import EntityQuery, Row, as_stored
from riskstream.audit.integrity.hashed_values import survey
from riskstream.audit.integrity.orders import RetentionOrder, locked_order_log
from riskstream.audit.integrity.removal import RemovalReport, plan_erasure
from riskstream.audit.log import AuditLog, read_audit
from riskstream.audit.reviews.casework import Casework
from riskstream.audit.reviews.comments import CommentStore
from riskstream.audit.reviews.verdicts import case_id
from riskstream.core.addresses import service_address
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.lists.editing import ListEditor
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.lineage import dependents
from riskstream.core.project.lost_keys import GivenUpKeys
from riskstream.core.project.model import PRIVATE_FOLDER, Flow, Project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.project.sections.evidence_sources import data_sources
from riskstream.core.readers.files.set_aside import erase_set_aside
from riskstream.core.redis.keyspace import Keyspace, open_keyspace
from riskstream.core.stack_state import stack_folder
from riskstream.evidence.graph.links import Linker
from riskstream.evidence.graph.online import OnlineGraph
from riskstream.feature_store.online import OnlineWindows
from riskstream.inference.registry.model import NEIGHBOURS_FILE
from riskstream.inference.registry.store import ModelRegistry

_NEVER_REACHED = (
    "Kafka's topics, until their retention ends. Erase again once what is on them is archived.",
    "Redis's ledger until ledger_retention ends, and these events' amounts in other entities' "
    "windows until those pass.",
    "The label index of another machine, and bad events' times and scores in Redis, until a worker "
    "next joins labels. Records on their way to the drift agent, for a minute.",
    "Models, with their retained examples and drift references, and the drift agent's state.",
    "Other people's records: their features, their graph diagrams, and notes on their cases.",
    "Input files, tables, imported edges, documents, exports, backups, and a bucket's versions.",
)


class ErasureReport(RemovalReport, kw_only=True):
    """What an erasure has removed or would remove, and what it leaves."""

    complete: bool
    """Whether no missing key, hold or untrusted file keeps any of the entity's records."""
    missing_keys: list[str]
    """The card keys under which nothing could be looked for."""
    copies: dict[str, int]
    """How many were removed outside the archive, by kind. A dry run does not count them."""
    not_reached: list[str]


class _Event(NamedTuple):
    """An erased event, with its fields and its features."""

    flow: str
    id: str
    values: dict[str, Any]


def erase_entity(
    project: Project, entity: EntityQuery, by: str, reason: str, is_dry_run: bool
) -> ErasureReport:
    """Erases an entity, short of what a hold protects.

    The copies go first, since only the archive's records lead to them. So after a failure, the
    same command finds what is left.
    """
    copies = Counter[str]()
    with locked_order_log(project) as orders:
        entity, missing = survey(project, orders.archive, entity)
        plan = plan_erasure(orders, entity)
        if is_dry_run:
            removal = plan.report()
        else:
            events = list(map(_as_event, plan.events))
            if _has_redis(project):
                missing |= _erase_in_redis(project, entity, events, copies)
            copies["verdict_notes"] = _erase_notes(project, events)
            copies["set_aside_rows"] = erase_set_aside(project.folder, entity.values)
            subject = orders.subject(entity)
            order = RetentionOrder(action="erase", by=by, reason=reason, subject=subject)
            removal = plan.carry_out(order)
            with closing(AuditLog(project).label_index()) as index:
                index.drop_erased()
    removal.done = removal.done and not missing
    return ErasureReport(
        **msgspec.structs.asdict(removal),
        complete=not (missing or removal.held or removal.untrusted),
        missing_keys=sorted(missing),
        copies=dict(copies),
        not_reached=[*_left_in_project(project, entity), *_NEVER_REACHED],
    )


def _as_event(row: Row) -> _Event:
    audit = read_audit(row.get("record"))
    values = (audit.features if audit else {}) | msgspec.json.decode(row["event"])
    return _Event(row["flow"], row["event_id"], values)


def _erase_notes(project: Project, events: Sequence[_Event]) -> int:
    """Erases what people wrote about the events, and counts the notes and comments."""
    verdicts, comments = AuditLog(project).verdicts, CommentStore(project)
    cases = {case_id(event.flow, event.id) for event in events}
    Casework(project).forget(cases)
    return sum(verdicts.erase(case) + comments.erase(case) for case in cases)


def _has_redis(project: Project) -> bool:
    """Whether the project names a Redis, or has a local stack, running or not."""
    try:
        service_address("redis", project.folder, project)
    except InputError:
        raise
    except RiskstreamError:
        return stack_folder(project.folder).exists()
    return True


def _erase_in_redis(
    project: Project, entity: EntityQuery, events: Sequence[_Event], copies: Counter[str]
) -> set[str]:
    """Erases windows and links, counts them in `copies`, and returns the keys that it lacked."""

    async def erase() -> set[str]:
        address = service_address("redis", project.folder, project)
        flows = [flow for flow in project.flows.values() if entity.field in flow.fields]
        async with open_keyspace(address, project.name, tags=project.redis_tags) as keyspace:
            for flow in project.flows.values():
                copies["windows"] += await _erase_windows(project, keyspace, flow, entity, events)
            for flow in flows:
                own = [event for event in events if event.flow == flow.name]
                copies["graph_applications"] += await _erase_links(
                    project, keyspace, flow, entity, own
                )
            is_keyed = entity.key_ids or any(graph_settings(flow.evidence) for flow in flows)
            return await card_keys_in_redis(keyspace) if is_keyed else set()

    try:
        lacking = asyncio.run(erase()) - project.hash_card.by_id.keys()
    except InputError:
        raise
    except RiskstreamError as error:
        raise RiskstreamError(
            f"{error}. The archive is unchanged, as its records lead to the copies in Redis; "
            "run this again once Redis answers"
        ) from None
    # What Redis holds under a key that was given up expires by itself.
    return {key_id for key_id in lacking if key_id not in GivenUpKeys(project.models)}


async def _erase_windows(
    project: Project, keyspace: Keyspace, flow: Flow, entity: EntityQuery, events: Sequence[_Event]
) -> int:
    """Deletes the logs that are kept or read by the entity, alone or with others. Counts them."""
    windows = OnlineWindows(keyspace, flow)
    count = 0
    for series in flow.windows:
        source = project.sources[series.source or flow.name]
        names = _log_names(source, series.by, entity, events)
        names |= _log_names(flow, series.key, entity, events)
        count += await windows.forget(series, names)
    return count


def _log_names(
    flow: Flow, by: tuple[str, ...], entity: EntityQuery, events: Sequence[_Event]
) -> set[Any]:
    """The entity's logs, among those that are named by these variables of a flow or a stream."""
    if by == (entity.field,):
        return set(entity.values)
    if not dependents([entity.field], flow.features).intersection(by):
        return set()
    names = {tuple(map(event.values.get, by)) for event in events if event.flow == flow.name}
    if entity.field not in by:  # A feature may just as well name a whole group.
        names = {name for name in names if entity.values.intersection(name)}
    return {name if len(name) > 1 else name[0] for name in names}


async def _erase_links(
    project: Project, keyspace: Keyspace, flow: Flow, entity: EntityQuery, events: Sequence[_Event]
) -> int:
    """Takes the applications out of the graph under every key, and counts them."""
    if not (settings := graph_settings(flow.evidence)):
        return 0
    graph = OnlineGraph(keyspace, flow, settings)
    count = 0
    for hasher in project.hash_card.by_id.values():
        linker = Linker(settings, hasher)
        for value in entity.values if entity.field == "applicant" else ():
            count += await graph.forget(linker.digest("applicant", value))
        for event in events:
            node = linker.node(event.id, event.values.get("applicant"))
            count += await graph.forget(node, event.id)
    return count


def _versions_with_neighbours(project: Project, flow: Flow) -> str:
    """The names of the flow's versions that have an index. An erasure is done by now, so a model
    store that cannot be read must not hide its report.
    """
    registry = ModelRegistry(project, flow)
    try:
        manifests = list(map(registry.manifest, registry.versions()))
    except RiskstreamError:
        return f"any version of {flow.name} that has one"
    indexed = (own for own in manifests if NEIGHBOURS_FILE in own.attachments)
    return ", ".join(f"{flow.name}/{own.version}" for own in indexed)


def _left_in_project(project: Project, entity: EntityQuery) -> Iterator[str]:
    """What this project keeps that not every project does."""
    if not _has_redis(project):
        yield "Redis, as this project names none. If workers use one, set RISKSTREAM_REDIS."
    if any(data_sources(flow.evidence) for flow in project.flows.values()):
        yield (
            "Data sources' values in Redis, until `remember` and `cache` end, and the vendors' own."
        )
    if any({"case", "verdict"}.intersection(own.events) for own in project.webhooks.values()):
        yield (
            "What webhooks have sent or have yet to send, and the events' ids in their record of "
            "deliveries, until later ones replace them."
        )
    fields = project.fields_named(entity.field)
    for name, members in project.lists.items():
        stored = {as_stored(own, member, project.hash_card) for own in fields for member in members}
        if stored & entity.values:
            yield f"The list '{name}', which names it, with its stored policies and its changes."
    for flow in project.flows.values():
        if versions := _versions_with_neighbours(project, flow):
            yield (
                f"The index of neighbours of {versions}, which may hold these events' ids, amounts "
                "and labels, and other payments' reasons that name those ids."
            )
    if (project.folder / PRIVATE_FOLDER / "experiments").exists():
        yield f"The guardrails' working files. Delete {PRIVATE_FOLDER}/experiments to rebuild them."
    for name in managed_lists(project.typed_lists):
        editor = ListEditor(project, name)
        if editor.history({key for own in entity.values if (key := editor.list.type.key_of(own))}):
            yield (
                f"The list '{name}', which names it. Run: riskstream lists remove {name} VALUE "
                "--erase"
            )
