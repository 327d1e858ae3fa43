"""The Kafka ACLs that a project needs.

The manual's table, `doctor`, the workers' own check and the test under ACLs all come from `NEEDS`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from riskstream.core.project.model import Project
from riskstream.core.project.sections.webhooks import EVENT_TOPICS
from riskstream.streams.groups import (
    archive_group,
    archived_kinds,
    deciding_group,
    flow_group,
    reader_group,
)

Resource = Literal["topic", "group", "transactional-id"]
READ, WRITE, DESCRIBE, CONFIGS = "Read", "Write", "Describe", "DescribeConfigs"


@dataclass(frozen=True)
class Need:
    """The operations that are needed on one kind of resource."""

    resource: Resource
    title: str
    """How the manual names the resources."""
    names: Callable[[Project], Iterable[str]]
    for_services: tuple[str, ...]
    """What `worker`, `serve` and `trainer` need."""
    for_commands: tuple[str, ...] = ()
    """What commands such as `tail`, `send` and `dead-letters` need besides."""


class Grant(NamedTuple):
    """One operation that is allowed on one resource. A transactional id's name is a prefix."""

    resource: Resource
    name: str
    operation: str


def _standard(*keys: str) -> Callable[[Project], Iterable[str]]:
    return lambda project: [project.topics[key] for key in keys]


NEEDS = (
    Need(
        "topic",
        "Each flow's and each stream's topic",
        lambda project: [flow.topic for flow in project.sources.values()],
        (READ, CONFIGS),
        (WRITE,),
    ),
    Need(
        "topic",
        "`stream-events`, if there are streams",
        lambda project: [project.topics["stream_events"]] if project.streams else [],
        (READ, WRITE, CONFIGS),
    ),
    Need(
        "topic",
        "Each flow's evidence topic, if it has one",
        lambda project: [flow.evidence.topic for flow in project.flows.values() if flow.evidence],
        (READ, WRITE, CONFIGS),
    ),
    Need(
        "topic",
        "Each look-up table's topic, if it has one",
        lambda project: [table.topic for table in project.tables.values() if table.topic],
        (READ, CONFIGS),
    ),
    Need(
        "topic",
        "`labels`, `audit`, `audit-anchors`, `drift-alerts`",
        _standard("labels", "audit", "audit_anchors", "drift_alerts"),
        (READ, WRITE, CONFIGS),
    ),
    Need(
        "topic",
        "`decisions`, `dead-letters`, `verdicts`, `model-events`",
        _standard("decisions", "dead_letters", "verdicts", "model_events"),
        (WRITE, CONFIGS),
        (READ,),
    ),
    Need(
        "topic",
        "`decisions`, `verdicts`, `model-events`: each one whose events a webhook sends",
        lambda project: [
            project.topics[EVENT_TOPICS[event]]
            for webhook in project.webhooks.values()
            for event in webhook.events
        ],
        (READ,),
    ),
    Need(
        "topic",
        "`dead-letters-resent`",
        lambda project: [f"{project.topics['dead_letters']}-resent"],
        (),
        (READ, WRITE, "Create"),
    ),
    Need(
        "group",
        "`PROJECT-FLOW`, `PROJECT-STREAM`, and for a flow with evidence `PROJECT.decide-FLOW`",
        lambda project: [
            group(project, flow)
            for flow in project.sources.values()
            for group in (flow_group, deciding_group)
        ],
        (READ,),
    ),
    Need(
        "group",
        "`PROJECT.archive-audit`, `PROJECT.archive-labels`, and with streams "
        "`PROJECT.archive-stream_events`",
        lambda project: [archive_group(project, kind) for kind in archived_kinds(project)],
        (READ,),
    ),
    Need("group", "`PROJECT-reader`", lambda project: [reader_group(project)], (DESCRIBE,)),
    Need(
        "transactional-id",
        "The prefix `PROJECT-FLOW.`, for a flow with `delivery: exactly_once`",
        lambda project: [
            f"{flow_group(project, flow)}."
            for flow in project.flows.values()
            if flow.delivery == "exactly_once"
        ],
        (WRITE,),
    ),
)


def kafka_grants(project: Project, with_commands: bool = False) -> list[Grant]:
    """All that the project's services must be allowed, and on request its commands too."""
    grants = (
        Grant(need.resource, name, operation)
        for need in NEEDS
        for name in need.names(project)
        for operation in need.for_services + (need.for_commands if with_commands else ())
    )
    return list(dict.fromkeys(grants))


def acl_options(grants: Iterable[Grant]) -> list[str]:
    """For each resource, the options with which `kafka-acls.sh --add` makes these grants."""
    options: dict[tuple[Resource, str], str] = {}
    for resource, name, operation in grants:
        pattern = " --resource-pattern-type prefixed" if resource == "transactional-id" else ""
        options.setdefault((resource, name), f"--{resource} {name}{pattern}")
        options[resource, name] += f" --operation {operation}"
    return list(options.values())
