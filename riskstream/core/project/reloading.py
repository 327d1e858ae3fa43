"""What it takes to go from one version of a project to the next in a running process."""

from collections.abc import Mapping

from riskstream.core.errors import InputError
from riskstream.core.project.model import FILE_NAME, Flow, Project
from riskstream.core.project.sections.flows import POLICY_KEYS
from riskstream.core.project.settings import Setting

_FIXED = ("name", "services", "topics", "models", "archive.path", "triton", "plugins", "redis_tags")
_FIXED_IN_FLOW = ("kind", "topic", "start", "delivery", "evidence", "roles.id")
_POLICY = ("lists", "console", "webhooks")


def written_settings(root: Setting, project: Project) -> dict[str, str]:
    """The project file's settings as written, by key, without comments or layout."""
    settings = [entry for key, entry in root.entries().items() if key not in ("flows", "streams")]
    settings.append(root["archive"]["path"])
    for flow in (*root["flows"].entries().values(), *root["streams"].entries().values()):
        settings += [*flow.entries().values(), flow["roles"]["id"]]
    written = {setting.key: setting.source() for setting in settings if setting}
    for name, own in project.flows.items():
        if own.table_files:  # Their rows are not in the project file.
            key, tables = f"flows.{name}.decision_tables", [a.decision_tables for a in own.arms]
            written[key] = written.get(key, "") + repr(tables)
    return written


def check_reloadable(running: Project, new: Project) -> None:
    """Raises if the new version differs in something that takes a restart, and names it."""
    sources, later_sources = _by_key(running), _by_key(new)
    if removed := [name for name in sources if name not in later_sources]:
        raise InputError(f"{FILE_NAME}: {removed[0]} is gone, which takes a restart")
    in_flows = (f"{name}.{key}" for name in sources for key in _FIXED_IN_FLOW)
    for key in (*_FIXED, *in_flows):
        if running.written.get(key) != new.written.get(key):
            raise InputError(f"{FILE_NAME}: {key} has changed, which takes a restart")
    for name, flow in sources.items():
        # Its windows and its repeats would mix two meanings. A further source changes neither.
        for field in flow.fields.values():
            later = later_sources[name].fields.get(field.name, field).origins
            if later[: len(field.origins)] != field.origins:
                place = f"{name}: the source of '{field.name}'"
                raise InputError(f"{FILE_NAME}: {place} has changed, which takes a restart")
    for name, function in running.plugins.functions.items():
        later_function = new.plugins.functions.get(name)
        if not later_function or later_function.source_hash != function.source_hash:
            raise InputError(f"the plugin function {name} has changed, which takes a restart")
    if running.hash_card.key_id != new.hash_card.key_id:
        raise InputError("the card key has changed, which takes a restart")


def _by_key(project: Project) -> dict[str, Flow]:
    """The flows and the streams, by their keys in the project file."""
    sources = project.sources.values()
    return {f"{'streams' if own.stream else 'flows'}.{own.name}": own for own in sources}


def has_same_structure(running: Project, new: Project) -> bool:
    """Whether the two differ at most in their policy: not in flows, fields, features or tables."""
    return _structure(running) == _structure(new)


def _structure(project: Project) -> Mapping[str, str]:
    policy = {*_POLICY, *(f"flows.{name}.{key}" for name in project.flows for key in POLICY_KEYS)}
    return {key: text for key, text in project.written.items() if key not in policy}
