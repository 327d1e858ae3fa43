"""The settings that all evidence tools have in common: inputs, outputs, limits and referrals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from riskstream.core.expressions.expression import Expression, Kind
from riskstream.core.project.settings import Setting

KEYS = ("budget", "priority", "concurrency", "missing")
SOURCE = "<source> "
"""With a path after it, names a source: text in the message that tools read and no record keeps."""
Use = Literal["any", "rules", "review"]
"""`rules` keeps an output from models. `review` also keeps it from every rule that declines."""


@dataclass(frozen=True)
class OutputSpec:
    """The declaration of a feature that a tool produces."""

    kind: Kind
    description: str
    use: Use = "any"
    meaning: str = ""
    """The settings that decide what its values mean. A model refuses an input if these change."""


@dataclass(frozen=True)
class Referral:
    """A rule that comes with a tool, and sends an application to review."""

    name: str
    when: str
    reason: str
    is_binding: bool = False
    """Whether it also holds against a rule that approves."""


@dataclass(frozen=True)
class Condition:
    """What must be true of an application for a tool to run, and the types of what it reads."""

    expression: Expression
    kinds: Mapping[str, Kind]


@dataclass(frozen=True)
class ToolLimits:
    """A tool's time budget, priority and concurrency."""

    budget_us: int
    priority: int
    """Of the tools that wait for a slot, the highest goes first."""
    concurrency: int
    is_needed: bool
    """Whether an application goes to review if the tool fails or is late."""
    start_within_us: int | None = None
    """For a tool that only waits for a vendor: how long an application may queue for it and still
    meet the deadline. Such a tool takes none of the slots that the others share."""
    follows_deadline: bool = False
    """Whether it may take most of the flow's deadline, where that is more than its budget."""


@dataclass(frozen=True)
class ToolSpec:
    """One tool as the project file configures it. `settings` has a type of that tool's own."""

    name: str
    inputs: tuple[str, ...]
    """The flow's fields, sources, and other tools' outputs. The tool is shown nothing else."""
    outputs: Mapping[str, OutputSpec]
    limits: ToolLimits
    settings: object
    referrals: tuple[Referral, ...] = ()
    when: Condition | None = None

    @property
    def status(self) -> str:
        """The name of the feature that says `ok`, `failed`, `late` or `skipped`."""
        return f"{self.name}_status"


@dataclass(frozen=True)
class ToolScope:
    """What a tool's section may refer to: the project's folder and the flow's fields."""

    folder: Path
    fields: Mapping[str, Kind]
    check_path: Callable[[Setting], None]

    def source(self, setting: Setting) -> str:
        """Names the input for a path in the message, which need not be one of the flow's fields."""
        self.check_path(setting)
        return SOURCE + setting.text()

    def field_or_source(self, setting: Setting) -> str:
        return setting.text() if setting.text() in self.fields else self.source(setting)


def read_limits(setting: Setting, budget: str, priority: int, concurrency: int) -> ToolLimits:
    """Reads the limits in a tool's section. The other arguments are that tool's defaults."""
    return ToolLimits(
        setting["budget"].duration(budget, least="1ms", most="5m"),
        setting["priority"].whole(0, 100, priority),
        setting["concurrency"].whole(1, 256, concurrency),
        setting["missing"].choice(("review", "ignore"), "review") == "review",
    )


@dataclass(frozen=True)
class EvidenceSettings:
    """A flow's tools, the topic for their results, and how many tools may run at once."""

    tools: tuple[ToolSpec, ...]
    """Each comes after those whose outputs it reads."""
    topic: str
    concurrency: int

    @property
    def sources(self) -> list[str]:
        return sorted(
            {name for tool in self.tools for name in tool.inputs if name.startswith(SOURCE)}
        )

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        """The outputs of all tools, and each tool's status."""
        found: dict[str, OutputSpec] = {}
        for tool in self.tools:
            found |= tool.outputs
            is_review_only = all(output.use == "review" for output in tool.outputs.values())
            use: Use = "review" if is_review_only else "rules"
            found[tool.status] = OutputSpec(Kind.TEXT, f"how the tool '{tool.name}' ended", use)
        return found
