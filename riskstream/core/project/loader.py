"""Reads and checks the project file. Its flows are read by `sections/sources.py`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from riskstream.core.errors import InputError
from riskstream.core.project.card_key import KeyNeed, open_card_key
from riskstream.core.project.hashed_lists import check_one_use
from riskstream.core.project.model import (
    DEFAULT_TOPICS,
    FILE_NAME,
    STREAM_TOPICS,
    Field,
    FieldType,
    LookupTable,
    Project,
)
from riskstream.core.project.plugins import read_plugins
from riskstream.core.project.reloading import written_settings
from riskstream.core.project.sections.console import read_console
from riskstream.core.project.sections.fields import read_fields
from riskstream.core.project.sections.lists import ListReader
from riskstream.core.project.sections.origins import read_origins
from riskstream.core.project.sections.sources import read_sources
from riskstream.core.project.sections.triton import read_triton
from riskstream.core.project.sections.webhooks import read_webhooks
from riskstream.core.project.settings import Setting
from riskstream.core.redis.layout import TAG_COUNTS

_TAG_COUNTS = tuple(map(str, TAG_COUNTS))
_KEYS = (
    *("version", "name", "timezone", "currency", "rates", "services", "topics"),
    *("ledger_retention", "models", "archive", "lists", "triton", "tables", "console", "flows"),
    *("plugins", "streams", "redis_tags", "webhooks"),
)
_SERVICES = ("kafka", "redis", "triton", "triton_bulk", "schema_registry")


def load_project(folder: Path, file: Path | None = None, card_key: KeyNeed = "wanted") -> Project:
    """The folder's project. `file` names another project file, to use with its models and key."""
    if file is None and not (folder / FILE_NAME).exists():
        raise InputError(
            f"there is no {FILE_NAME} in {folder.resolve()}; "
            "make one with 'riskstream init FLOW FILE', or name the folder with -C"
        )
    text = read_utf8(file or folder / FILE_NAME)
    return parse_project(text, folder, str(file or FILE_NAME), card_key=card_key)


def read_utf8(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def parse_project(
    text: str,
    folder: Path,
    file_name: str = FILE_NAME,
    drafts: Mapping[Path, str] | None = None,
    card_key: KeyNeed = "wanted",
) -> Project:
    """The project that a text defines. `drafts` are texts that stand in for lists' files."""
    root = Setting.parse(text, file_name).only(*_KEYS)
    if root["version"].text() != "1":
        root["version"].fail("this release of riskstream reads version 1")
    services = root["services"].only(*_SERVICES).entries()
    topics = root["topics"].only(*DEFAULT_TOPICS, *STREAM_TOPICS).entries()
    defaults = DEFAULT_TOPICS | (STREAM_TOPICS if root["streams"].entries() else {})
    topics = {name: entry for name, entry in topics.items() if name in defaults}
    archive = root["archive"].only("path", "every", "retention")
    retention = archive["retention"]
    lists = root["lists"].entries()
    tables = {n: _read_table(n, entry, folder) for n, entry in root["tables"].entries().items()}
    models = _location(root["models"].optional_text() or "models", folder)
    archive_path = _location(archive["path"].optional_text() or "archive", folder)
    hash_card = open_card_key(folder, archive_path, models, card_key)
    drafts = drafts or {}
    named = ListReader(
        folder, models, hash_card, lambda file: drafts[file] if file in drafts else read_utf8(file)
    ).read(lists)
    console = read_console(root["console"])
    project = Project(
        folder=folder,
        name=root["name"].check_slug(root["name"].optional_text() or "riskstream"),
        zone=root["timezone"].zone(),
        currency=root["currency"].text().upper() if root["currency"] else None,
        rates=_read_rates(root, tables),
        services={name: _read_service(name, entry) for name, entry in services.items()},
        triton=read_triton(root["triton"], root["flows"].entries()),
        topics=defaults | {n: t.check_slug(t.text(), 249) for n, t in topics.items()},
        ledger_retention_us=root["ledger_retention"].duration("2h", least="1s"),
        redis_tags=int(root["redis_tags"].choice(_TAG_COUNTS, _TAG_COUNTS[0])),
        models=models,
        archive=archive_path,
        archive_every_us=archive["every"].duration("30s", least="100ms", most="5m"),
        archive_retention_us=retention.duration(None, "1d", "36500d") if retention else None,
        console=console,
        webhooks=read_webhooks(root["webhooks"], root["flows"].entries(), console.url),
        lists=named.members,
        typed_lists=named.typed,
        list_files=tuple(named.files),
        plugins=read_plugins(root["plugins"], folder),
        tables=tables,
        flows={},
        streams={},
        written={},
        hash_card=hash_card,
    )
    flows, streams = read_sources(root, project)
    project = replace(project, flows=flows, streams=streams)
    _check_topics_differ(root, project)
    for name, entry in lists.items():
        check_one_use(project, name, entry)
    return replace(project, written=written_settings(root, project))


def _check_topics_differ(root: Setting, project: Project) -> None:
    for name, topic in project.topics.items():
        if list(project.topics.values()).count(topic) > 1 and root["topics"][name]:
            root["topics"][name].fail(f"'{topic}' is already the topic of another kind of record")
    for flow in project.sources.values():
        if flow.topic in project.topics.values():
            setting = root["streams" if flow.stream else "flows"][flow.name]
            setting.fail(f"'{flow.topic}' is the topic of another kind of record")
        others = [t for own in project.sources.values() if own is not flow for t in own.topics]
        if flow.evidence and flow.evidence.topic in (*others, *project.topics.values()):
            root["flows"][flow.name]["evidence"].fail(f"the topic '{flow.evidence.topic}' is taken")


def _read_service(name: str, setting: Setting) -> str:
    is_pool = name in ("triton", "triton_bulk")
    return ",".join(setting.texts()) if is_pool and setting.texts() else setting.text()


def _location(text: str, folder: Path) -> str:
    return text if "://" in text else str((folder / text).resolve())


def _read_table(name: str, setting: Setting, folder: Path) -> LookupTable:
    setting.only("file", "topic", "key", "key_type", "time", "fields").check_name(name)
    file, topic = setting["file"], setting["topic"]
    time = setting["time"]
    if not file and not topic:
        setting.fail("give it a 'file', a 'topic' or both")
    if not setting["fields"].entries():
        setting["fields"].fail("list the fields to read, like 'rate: number'")
    key_types: tuple[FieldType, ...] = ("entity", "card")
    key_type = setting["key_type"].choice(key_types, "entity")
    for entry in setting["fields"].entries().values():
        if entry.is_mapping and entry["special"]:
            entry["special"].fail("only a flow's own fields can have special codes")
    return LookupTable(
        name,
        file=folder / file.text() if file else None,
        topic=topic.check_slug(topic.text(), 249) if topic else None,
        key=Field("<key>", key_type, read_origins(setting["key"], key_type), required=True),
        time=Field("<time>", "time", read_origins(time, "time"), required=True) if time else None,
        fields=read_fields(setting["fields"]),
    )


def _read_rates(root: Setting, tables: dict[str, LookupTable]) -> dict[str, float] | str:
    rates = root["rates"]
    if rates and not root["currency"]:
        rates.fail("set the project's 'currency', which these convert to")
    if not rates or rates.is_mapping:
        return {code.upper(): rate.number(1e-12, 1e12) for code, rate in rates.entries().items()}
    table = tables[rates.choice(tables)]
    if "rate" not in table.fields or table.fields["rate"].type != "number":
        rates.fail(f"the table '{table.name}' needs the field 'rate: number'")
    return table.name
