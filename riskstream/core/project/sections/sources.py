"""Reads the `flows` and the `streams` of the project file, and ties them to each other."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import NoReturn

from riskstream.core.errors import InputError, suggest
from riskstream.core.expressions.expression import Kind
from riskstream.core.project.lineage import dependents
from riskstream.core.project.model import Flow, Project, StreamEffect, StreamSettings
from riskstream.core.project.sections.features import FeatureReader
from riskstream.core.project.sections.flows import protected_variables, read_flow, read_variables
from riskstream.core.project.sections.windows import WindowSource
from riskstream.core.project.settings import Setting
from riskstream.core.project.windows import Feed

STREAM_KEYS = (
    *("topic", "start", "accept", "secrets", "roles", "fields", "hashed", "calling_code"),
    *("features", "wait", "if_lagging", "reverses", "settles"),
)


def read_sources(root: Setting, project: Project) -> tuple[dict[str, Flow], dict[str, Flow]]:
    """The project's flows, and its streams."""
    flow_settings, stream_settings = root["flows"].entries(), root["streams"].entries()
    for name in flow_settings.keys() & stream_settings.keys():
        stream_settings[name].fail("a flow already has this name")

    def source_of(own: str, named: Setting) -> WindowSource:
        name = named.choice([*stream_settings, *flow_settings])
        is_stream = name in stream_settings
        setting = (stream_settings | flow_settings)[name]
        reader = _early_reader(name, setting, project, is_stream)
        if "time" not in reader.fields:
            named.fail(f"'{name}' has no time role")
        protected = protected_variables(setting["protected"].texts(), reader)
        protected_features = dependents(protected, reader.features)
        return WindowSource(
            None if name == own else name, reader, not is_stream, protected_features
        )

    streams = {name: _read_stream(name, own, project) for name, own in stream_settings.items()}
    flows = {
        name: read_flow(name, own, project, partial(source_of, name))
        for name, own in flow_settings.items()
    }
    for name, stream in streams.items():
        _check_effect(stream_settings[name], stream, flows)
    for name, flow in flows.items():
        _check_net(flow_settings[name], flow, streams)
    _check_shared_topics(stream_settings, streams, flows)
    topics = [own.topic for own in (*flows.values(), *streams.values())]
    for name, stream in streams.items():
        assert stream.stream
        settings = replace(stream.stream, shares_topic=topics.count(stream.topic) > 1)
        streams[name] = replace(stream, stream=settings)
    tied = _tied(flows | streams)
    return {name: tied[name] for name in flows}, {name: tied[name] for name in streams}


def _early_reader(name: str, setting: Setting, project: Project, is_stream: bool) -> FeatureReader:
    """A source's fields, and the features that need no window. Two flows can read each other."""
    reader = read_variables(name, setting, project, is_stream).reader
    for feature, entry in setting["features"].entries().items():
        with suppress(InputError):  # A real mistake is reported when the source itself is read.
            reader.add(feature, entry, partial(_refuse_window, entry))
    return reader


def _refuse_window(setting: Setting) -> NoReturn:
    setting.fail("a stream has no windows; put this in the flow that needs it, with 'from'")


def _read_stream(name: str, setting: Setting, project: Project) -> Flow:
    setting.only(*STREAM_KEYS)
    for role in ("label", "label_time", "outcome"):
        if setting["roles"][role]:
            setting["roles"][role].fail("a stream has no such role; make it a field")
    if not setting["roles"]["time"]:
        setting["roles"].fail("a stream needs the role time")
    for entry in setting["features"].entries().values():
        if entry.is_mapping and not entry["expr"] and not entry["table"]:
            _refuse_window(entry)
    flow = read_flow(name, setting, project, _refuse_window, is_stream=True)
    settings = StreamSettings(
        wait_us=setting["wait"].duration("50ms", most="5s"),
        is_missing_if_lagging=setting["if_lagging"].choice(("partial", "missing"), "partial")
        == "missing",
        effect=_read_effect(setting, _early_reader(name, setting, project, True)),
    )
    return replace(flow, stream=settings)


def _read_effect(stream: Setting, reader: FeatureReader) -> StreamEffect | None:
    if stream["reverses"] and stream["settles"]:
        stream["settles"].fail("a stream either reverses or settles; make two, with 'accept'")
    if not (setting := stream["reverses"] or stream["settles"]):
        return None
    setting.only("flow", "event", *(["passed"] if stream["settles"] else []))
    event = setting["event"].choice(reader.fields)
    if reader.fields[event].kind is not Kind.TEXT:
        setting["event"].fail(f"'{event}' holds an id, so make it an entity that is not hashed")
    passed = reader.early_condition(setting["passed"]) if stream["settles"] else None
    return StreamEffect(setting["flow"].text(), event, passed)


def _check_effect(setting: Setting, stream: Flow, flows: Mapping[str, Flow]) -> None:
    if not (effect := stream.effect):
        return
    if effect.flow not in flows:
        named = (setting["reverses"] or setting["settles"])["flow"]
        named.fail(f"there is no flow '{effect.flow}'{suggest(effect.flow, flows)}")
    is_partial = not effect.passed and "amount" in stream.fields
    if is_partial and flows[effect.flow].converts_amount and not stream.converts_amount:
        setting["roles"].fail(f"{effect.flow} converts its amounts, so add the role currency here")


def _check_net(setting: Setting, flow: Flow, streams: Mapping[str, Flow]) -> None:
    for feed in flow.own_feeds:
        if feed.series.is_net and not any(_reverses(own, flow.name) for own in streams.values()):
            setting["features"][feed.windows[0].name]["net"].fail(
                f"no stream reverses {flow.name}, so nothing would ever be taken out; give the "
                f"stream of refunds reverses: {{flow: {flow.name}, event: FIELD}}"
            )


def _check_shared_topics(
    settings: Mapping[str, Setting], streams: Mapping[str, Flow], flows: Mapping[str, Flow]
) -> None:
    """Refuses a stream whose events would also be decided as a flow's."""
    for one, other in permutations([*streams.values(), *flows.values()], 2):
        if not one.stream or other.stream or one.topic != other.topic:
            continue
        paths = one.accept.keys() & other.accept.keys()
        if not any(one.accept[path].isdisjoint(other.accept[path]) for path in paths):
            settings[one.name].fail(
                f"it shares the topic '{one.topic}' with the flow {other.name}, so give both an "
                "'accept' on the same field with different values, like accept: {type: login}"
            )


def _reverses(stream: Flow, flow: str) -> bool:
    effect = stream.effect
    return bool(effect and effect.flow == flow and not effect.passed)


def _feeds_of(source: Flow, reader: Flow) -> list[Feed]:
    """The reader's series that the source's events are counted into, or revise."""
    feeds = [feed for feed in reader.own_feeds if feed.series.source == source.name]
    effect = source.effect
    if effect and effect.flow == reader.name:
        revised = [f for f in reader.own_feeds if f.series.is_net or f.series.is_settled]
        # All of an event's rows are revised together, so one series that asks brings in the rest.
        if any(f.series.is_settled if effect.passed else f.series.is_net for f in revised):
            feeds += revised
    return feeds


def _tied(sources: Mapping[str, Flow]) -> dict[str, Flow]:
    tied = {}
    for name, own in sources.items():
        feeds = tuple(feed for other in sources.values() for feed in _feeds_of(own, other))
        reads = tuple(other.name for other in sources.values() if _feeds_of(other, own))
        tied[name] = replace(own, feeds=feeds, reads=reads) if feeds or reads else own
    return tied
