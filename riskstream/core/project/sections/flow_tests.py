"""The `tests` section of a flow: example events, and the outcomes that they must get."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from riskstream.core.decision_tables.table import LOAN_TERMS, THRESHOLDS
from riskstream.core.errors import suggest
from riskstream.core.paths import WILDCARD, is_within, overlap
from riskstream.core.project.model import Flow
from riskstream.core.project.sections.outputs import read_setting
from riskstream.core.project.settings import Setting
from riskstream.core.records import OUTCOMES, Outcome, Value

KEYS = (
    *("name", "recorded", "event", "features", "score", "listed", "arm"),
    *("outcome", "outputs", "fired"),
)
_ARMS = ("control", "treatment")


@dataclass(frozen=True)
class FlowTest:
    """One example event, and the outcome that the policy must give it."""

    name: str
    event: dict[str, Any]
    """By field or by path, with the values as text."""
    features: Mapping[str, str | None]
    score: float | None
    outcome: Outcome
    listed: frozenset[str] = frozenset()
    """The tests against typed lists that are taken to hold. Managed lists are not read."""
    arms: tuple[str, ...] = _ARMS
    outputs: Mapping[str, Value] = field(default_factory=dict)
    fired: tuple[str, ...] = ()
    """Rules that must be among those that fire."""
    is_recorded: bool = False
    """Whether the event is by field, as rules see it, and not as a producer would write it."""


def read_flow_tests(
    setting: Setting, paths: Collection[str], flow: Flow, managed: Collection[str]
) -> tuple[FlowTest, ...]:
    """`paths` are the fields' names and all that is read of an event."""
    tests: dict[str, FlowTest] = {}
    for entry in setting:
        name = entry.only(*KEYS)["name"].text()
        if name in tests:
            entry["name"].fail("there is already a test of this name")
        given = entry["features"].only(*flow.features).entries()
        outputs = entry["outputs"].only(*flow.outputs, *THRESHOLDS, *LOAN_TERMS).entries()
        if entry["arm"] and entry["arm"].choice(_ARMS) == "treatment" and not flow.experiment:
            entry["arm"].fail("the flow has no experiment")
        is_recorded = entry["recorded"].flag()
        tests[name] = FlowTest(
            name,
            _read_event(entry["event"], flow.fields if is_recorded else paths, ""),
            {feature: value.optional_text() for feature, value in given.items()},
            entry["score"].number(0, 1) if entry["score"] else None,
            entry["outcome"].choice(OUTCOMES),
            frozenset(text for item in entry["listed"] for text in _listed(item, flow, managed)),
            (entry["arm"].choice(_ARMS),) if entry["arm"] else _ARMS,
            {n: read_setting(own, n, flow.outputs) if own else None for n, own in outputs.items()},
            tuple(entry["fired"].texts()),
            is_recorded,
        )
    return tuple(tests.values())


def _listed(item: Setting, flow: Flow, managed: Collection[str]) -> list[str]:
    """The tests that an item names: one such as `payee in mules`, or all those of a list."""
    name = item.text().rpartition(" in ")[2]
    lookups = [own for arm in flow.arms for own in arm.lookups if own.list_name == name]
    if name not in managed and not lookups:
        item.fail(f"there is no managed list '{name}'{suggest(name, managed)}")
    return [own.text for own in lookups if item.text() in (name, own.text)]


def _read_event(setting: Setting, paths: Collection[str], above: str) -> dict[str, Any]:
    """The event's values by dotted path. One that nothing reads is refused, as a slip."""
    values: dict[str, Any] = {}
    for key, entry in setting.entries().items():
        path = above + key
        if entry.is_mapping:
            values |= _read_event(entry, paths, f"{path}.")
        elif entry.is_list and any(is_within(own, f"{path}.0") for own in paths):
            values |= _read_array(entry, paths, path)
        elif _is_read(path, paths):
            values[path] = entry.optional_text()
        else:
            entry.fail(f"the flow reads nothing at '{path}'{suggest(path, paths)}")
    return values


def _read_array(setting: Setting, paths: Collection[str], path: str) -> dict[str, Any]:
    """The array at its path, and each value in it also at its own, such as `items.0.price`."""
    values: dict[str, Any] = {}
    items: list[Any] = []
    for index, entry in enumerate(setting):
        own = f"{path}.{index}"
        if entry.is_mapping:
            inside = _read_event(entry, paths, f"{own}.")
            items.append({key.removeprefix(f"{own}."): value for key, value in inside.items()})
        else:
            inside = (
                _read_array(entry, paths, own) if entry.is_list else {own: entry.optional_text()}
            )
            items.append(inside[own])
        values |= inside
    return values | {path: items}


def _is_read(path: str, paths: Collection[str]) -> bool:
    """Whether a path is read, or is in an item that is counted whatever it holds."""
    return any(
        is_within(path, own) if own.endswith(f".{WILDCARD}") else overlap(path, own)
        for own in paths
    )
