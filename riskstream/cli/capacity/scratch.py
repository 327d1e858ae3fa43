"""The scratch project: a copy of one flow under its own name, on the live project's services."""

import asyncio
import signal
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import yaml

from riskstream.core.addresses import NoTriton, service_address, triton_address
from riskstream.core.errors import RiskstreamError
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.loader import load_project, read_utf8
from riskstream.core.project.model import DEFAULT_TOPICS, FILE_NAME, STREAM_TOPICS, Flow, Project
from riskstream.core.project.settings import Setting
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.runtime.telemetry import warn
from riskstream.inference.registry.model import Model
from riskstream.inference.registry.store import ModelRegistry
from riskstream.inference.servers.pool import open_pool
from riskstream.streams.admin import (
    connect,
    delete_group,
    delete_topics,
    ensure_topics,
    group_names,
)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class ScratchServices:
    """The addresses of the live project's services, which the scratch project shares."""

    kafka: str
    redis: str
    triton: str | None


def reach_services(project: Project, needs_triton: bool) -> ScratchServices:
    """Finds the services, and raises if one is down: a worker would wait for it or fall back."""
    kafka, redis = (service_address(name, project.folder, project) for name in ("kafka", "redis"))
    found = triton_address(project) if needs_triton else None
    triton = None if isinstance(found, NoTriton) else found

    async def ping() -> None:
        async with open_keyspace(redis, project.name, tags=project.redis_tags):
            pass
        if triton:
            async with open_pool(triton, project.name) as pool:
                await asyncio.gather(*(server.ping() for server in pool.servers.values()))

    connect(kafka)
    asyncio.run(ping())
    return ScratchServices(kafka, redis, triton)


@contextmanager
def scratch_project(
    live: Project, flow: Flow, champion: Model | None, services: ScratchServices, partitions: int
) -> Iterator[Project]:
    """A frozen copy of the flow and its champion, removed from the services when the block ends."""
    # The live name comes first, for brokers that grant rights by prefix.
    name = f"{live.name[:40]}-capacity-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory("-riskstream") as folder:
        Path(folder, FILE_NAME).write_text(project_text(live, flow, name), "utf-8")
        project = load_project(Path(folder))
        copy = ModelRegistry(project, project.flows[flow.name])
        if champion:
            origin = ModelRegistry(live, flow)
            names = champion.manifest.attachments
            copy.register(champion, {n: origin.attachment(champion, n) or b"" for n in names})
        for listed, own in managed_lists(live.typed_lists).items():
            if len(changes := own.store.changes()):
                managed_lists(project.typed_lists)[listed].write(changes)
        with copy.journal.change() as change:
            change.state.frozen = True
        try:
            ensure_topics(services.kafka, project.all_topics, partitions)
            yield project
        finally:
            with uninterrupted():
                _remove(project, services)


def project_text(live: Project, flow: Flow, name: str) -> str:
    """The scratch project's file: one flow, and no setting that names a live place to write to."""
    root = Setting.parse(read_utf8(live.folder / FILE_NAME), FILE_NAME)

    def without(setting: Setting, *keys: str) -> dict[str, object]:
        return {key: entry for key, entry in setting.entries().items() if key not in keys}

    def with_full_path(entry: Setting) -> object:
        if not entry.is_mapping or not entry["file"]:
            return entry
        return without(entry) | {"file": str((live.folder / entry["file"].text()).resolve())}

    def with_tables(entry: Setting) -> dict[str, object]:
        """What takes the place of a flow's decision tables, and of its experiment's."""
        found: dict[str, object] = {}
        if tables := entry["decision_tables"].entries():
            found["decision_tables"] = {n: with_full_path(own) for n, own in tables.items()}
        if experiment := entry["experiment"]:
            found["experiment"] = without(experiment) | with_tables(experiment)
        return found

    needed = [flow.name]  # What its windows read stays empty, but is asked for as it is live.
    for source in needed:
        needed += [other for other in live.sources[source].reads if other not in needed]

    def copies(section: str) -> dict[str, dict[str, object]]:
        found: dict[str, dict[str, object]] = {}
        for source, entry in root[section].entries().items():
            effects = ("reverses", "settles")
            stray = [key for key in effects if entry[key]["flow"].optional_text() not in needed]
            topic = f"{name}.events" if source == flow.name else f"{name}.{source}.events"
            if source in needed:
                found[source] = without(entry, "start", *stray) | {"topic": topic}
                found[source] |= with_tables(entry)
        return found

    topics = DEFAULT_TOPICS | STREAM_TOPICS
    settings = without(root, "services", "models") | {
        "name": name,
        "topics": {key: f"{name}.{topic}" for key, topic in topics.items()},
        "archive": without(root["archive"], "path", "retention"),
        "flows": copies("flows"),
        "streams": copies("streams"),
    }
    if triton := root["triton"]:
        others = live.flows.keys() - {flow.name}
        settings["triton"] = without(triton) | {"quotas": without(triton["quotas"], *others)}
    for key in ("lists", "tables"):
        settings[key] = {n: with_full_path(entry) for n, entry in root[key].entries().items()}
    return str(yaml.serialize(_node(settings), allow_unicode=True))


def _node(value: object) -> yaml.Node:
    """The value as YAML nodes, which keep the country NO and the id 007 as they were written."""
    if isinstance(value, Setting) and value.node:
        return value.node
    if isinstance(value, dict):
        pairs = [(_node(key), _node(item)) for key, item in value.items()]
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs)
    return yaml.ScalarNode("tag:yaml.org,2002:str", str(value))


def _remove(project: Project, services: ScratchServices) -> None:
    """Deletes the scratch project from every service that answers, and warns of the others."""

    async def keys() -> None:
        async with open_keyspace(services.redis, project.name, tags=project.redis_tags) as keyspace:
            await keyspace.delete_all()

    async def models() -> None:
        if services.triton:
            async with open_pool(services.triton, project.name) as pool:
                for triton, flow in product(pool.servers.values(), project.flows):
                    for name in await triton.loaded(flow):
                        await triton.unload(name)

    def groups() -> None:
        for group in group_names(services.kafka):
            if group.startswith(project.name):
                delete_group(services.kafka, group)

    steps: dict[str, Callable[[], None]] = {
        "Redis keys": lambda: asyncio.run(keys()),
        "Triton models": lambda: asyncio.run(models()),
        "consumer groups": groups,
        "topics": lambda: delete_topics(services.kafka, project.all_topics),
    }
    for what, step in steps.items():
        try:
            step()
        except RiskstreamError as error:
            warn(f"{error}; delete the {what} with '{project.name}' in their names by hand")


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignores stop signals for the block, so that a second Ctrl-C cannot cut a clean-up short."""
    before = [(number, signal.signal(number, signal.SIG_IGN)) for number in _STOP_SIGNALS]
    try:
        yield
    finally:
        for number, handler in before:
            signal.signal(number, handler)
