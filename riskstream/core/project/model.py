"""What a project file defines, once it has been read and checked.

A `Project` has flows. A `Flow` is one stream of events to decide: the `Field`s that are read from
each event, the features that are computed from those, and the model, thresholds and `Rule`s that
choose an outcome. The classes come in that order, but for the windows, which are in `windows.py`.
Times and durations are in microseconds.

A stream, whose events are counted and never decided, is read as a flow is. So it is held as a
`Flow` too, with `stream` set. A "source" is either.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from riskstream.core.errors import InputError, suggest
from riskstream.core.expressions.expression import Expression, Kind, Scope
from riskstream.core.paths import split_at_item
from riskstream.core.privacy import CardHasher
from riskstream.core.project.model_settings.section import ModelSettings
from riskstream.core.project.plugins import Plugins
from riskstream.core.project.sections import lifecycle
from riskstream.core.project.sections.console import ConsoleSettings
from riskstream.core.project.sections.drift import DriftSettings
from riskstream.core.project.sections.evidence_tools import EvidenceSettings
from riskstream.core.project.sections.lending import Lending
from riskstream.core.project.sections.notice import NoticeSettings
from riskstream.core.project.sections.triton import TritonSettings
from riskstream.core.project.sections.webhooks import Webhook
from riskstream.core.project.windows import Feed, Series, Window
from riskstream.core.records import REVISION, Mode, Outcome, Value

if TYPE_CHECKING:
    from riskstream.core.decision_tables.table import DecisionTable, NamedOutput
    from riskstream.core.expressions.list_tests import ListLookup
    from riskstream.core.lists.typed_list import TypedList
    from riskstream.core.project.sections.flow_tests import FlowTest
    from riskstream.core.project.sections.guardrail import Guardrail

FILE_NAME = "riskstream.yaml"
PRIVATE_FOLDER = ".riskstream"

FlowKind = Literal["payments", "credit"]
STANDARD_FLOWS: dict[str, FlowKind] = {"transactions": "payments", "applications": "credit"}
"""The flows whose name implies their kind."""
Tier = Literal["local", "stateless", "neighbours", "rules"]
"""A way to decide during an outage: the model in process, one without windows, the nearest labelled
events, or rules alone."""
WINDOWLESS_TIERS: frozenset[Tier] = frozenset({"stateless", "neighbours"})
"""The tiers that give a score while Redis is down, each with a model of its own."""
Delivery = Literal["at_least_once", "exactly_once"]

FieldType = Literal["number", "category", "boolean", "time", "entity", "card"]
FIELD_KINDS: dict[FieldType, Kind] = {
    "number": Kind.NUMBER,
    "category": Kind.TEXT,
    "boolean": Kind.TRUTH,
    "time": Kind.TIME,
    "entity": Kind.TEXT,
    "card": Kind.CARD,
}
"""The type that each type of field has in the rule language."""

DEFAULT_TOPICS = {
    "labels": "labels",
    "decisions": "decisions",
    "audit": "audit",
    "dead_letters": "dead-letters",
    "drift_alerts": "drift-alerts",
    "verdicts": "verdicts",
    "model_events": "model-events",
    "audit_anchors": "audit-anchors",
}
STREAM_TOPICS = {"stream_events": "stream-events"}
"""Only a project that has streams has these."""


@dataclass(frozen=True)
class Project:
    """A whole project file: the flows, and all that they share."""

    folder: Path
    name: str
    flows: Mapping[str, Flow]
    streams: Mapping[str, Flow]
    zone: tzinfo
    currency: str | None
    rates: Mapping[str, float] | str
    """Units of the project's currency for one of each other currency, or a table's name."""
    lists: Mapping[str, frozenset[str]]
    """The members, as written, of the named lists that are not managed."""
    typed_lists: Mapping[str, TypedList]
    """The managed lists, and those of `lists` that have a type."""
    list_files: tuple[Path, ...]
    plugins: Plugins
    tables: Mapping[str, LookupTable]
    services: Mapping[str, str]
    """The addresses that the file gives for Kafka, Redis, Triton and the schema registry."""
    topics: Mapping[str, str]
    """The real name of each of `DEFAULT_TOPICS`."""
    triton: TritonSettings
    console: ConsoleSettings
    webhooks: Mapping[str, Webhook]
    ledger_retention_us: int
    """How long Redis keeps a decision, to answer repeats of its event with."""
    redis_tags: int
    """How many hash tags its keys in Redis are spread over."""
    models: str
    """The folder or URL of the model registry."""
    archive: str
    """The folder or URL of the audit archive."""
    archive_every_us: int
    archive_retention_us: int | None
    written: Mapping[str, str] = field(repr=False)
    """The settings as written, by key, from which a reload tells what has changed."""
    hash_card: CardHasher

    def scope(self, kinds: Mapping[str, Kind], calling_code: str = "") -> Scope:
        """What an expression over variables of these kinds may name in this project."""
        plain = {
            name: members
            for name, members in self.lists.items()
            if name not in self.typed_lists or self.typed_lists[name].is_inferred
        }
        scope = Scope(kinds, plain, self.zone, self.hash_card, calling_code)
        return replace(scope, plugins=self.plugins.functions, typed_lists=self.typed_lists)

    def fields_named(self, name: str) -> list[Field]:
        """The field of that name in each flow or stream that has one."""
        return [flow.fields[name] for flow in self.sources.values() if name in flow.fields]

    @property
    def sources(self) -> dict[str, Flow]:
        """The flows and the streams."""
        return {**self.flows, **self.streams}

    def source(self, name: str) -> Flow:
        """The flow or the stream that a user has named."""
        if name not in self.sources and self.streams:
            raise InputError(
                f"{FILE_NAME} has no flow or stream '{name}'{suggest(name, self.sources)}"
            )
        return self.streams.get(name) or self.flow(name)

    def flow(self, name: str) -> Flow:
        """The flow that a user has named. An unknown name is their error, with a hint."""
        if name in self.streams:
            raise InputError(
                f"'{name}' is a stream, which is never decided; name a flow that reads it, and "
                f"give its history as --with {name}=FILE"
            )
        if name not in self.flows:
            hint = suggest(name, self.flows) or f"; add it with: riskstream init {name} FILE"
            raise InputError(f"{FILE_NAME} has no flow '{name}'{hint}")
        return self.flows[name]

    def topic(self, name: str) -> str:
        """The real name of a standard topic or of a flow's topic. Other names are unchanged."""
        if name in self.sources:
            return self.sources[name].topic
        return self.topics.get(name.replace("-", "_"), name)

    @property
    def all_topics(self) -> list[str]:
        return [*(t for flow in self.sources.values() for t in flow.topics), *self.topics.values()]


@dataclass(frozen=True)
class Flow:
    """One stream of payments or loan applications, and how its events are decided."""

    name: str
    kind: FlowKind

    # How events arrive.
    topic: str
    start_us: int | None
    """The time from which the topic is first read. None reads all of it."""
    delivery: Delivery
    accept: Mapping[str, frozenset[str]]
    """By path, the values that mark a message as an event of this flow. Others are skipped."""
    secrets: frozenset[str]
    """Paths that must never be read, besides those that are named like a CVV or a PIN."""
    id: Field | None
    fields: Mapping[str, Field]
    """The roles `time`, `amount` and `currency`, the entities, then the other fields."""
    converts_amount: bool
    """Whether amounts are converted to the project's currency."""
    labelling: LabelSettings

    # What is computed for each event.
    features: Mapping[str, Feature]
    """In an order in which each comes after all that it uses."""
    variables: Mapping[str, Variable]
    """Every field and feature."""
    lateness_us: int
    """How late an event may arrive and still find its windows complete."""
    protected: tuple[str, ...]
    """The attributes that lending laws protect, and all that is computed from them."""

    # How it is scored and decided.
    model_inputs: tuple[str, ...]
    model_instances: int
    model_settings: ModelSettings
    thresholds: Mapping[Outcome, float | Literal["auto"]]
    """The score from which each outcome applies. `auto` takes the one proposed in training."""
    model_on_missing: Outcome | None
    """The mildest outcome of an event that lacks a field which training always had, if set."""
    rules: tuple[Rule, ...]
    outputs: Mapping[str, NamedOutput]
    decision_tables: tuple[DecisionTable, ...]
    table_files: tuple[Path, ...]
    lending: Lending | None
    """None for payments."""
    loan_inputs: LoanInputs | None
    """None unless it makes offers."""
    notice: NoticeSettings | None
    review_target_us: int
    """The time in which a case should get its verdict."""
    tests: tuple[FlowTest, ...]
    evidence: EvidenceSettings | None
    mode: Mode
    on_invalid: Outcome | None
    """The outcome of an event with an unreadable field. With None it is only a dead letter."""
    deadline_us: int
    fallback: frozenset[Tier]
    """The tiers that it may fall back to. Where none of them helps, it waits."""

    # How its models are watched and replaced.
    drift: DriftSettings
    retraining: lifecycle.RetrainingSettings
    rollout: lifecycle.RolloutSettings
    exploration: lifecycle.Exploration | None

    experiment: Experiment | None = None

    revision: int = REVISION
    """An earlier one only when a decision of that revision is replayed."""

    # How it is tied to the project's other flows and streams.
    stream: StreamSettings | None = None
    """None for a flow."""
    feeds: tuple[Feed, ...] = ()
    """The series of other flows that its events are counted into, or revise."""
    reads: tuple[str, ...] = ()
    """The other flows and the streams that its windows depend on."""

    @cached_property
    def treatment(self) -> Flow:
        """The flow with its experiment's policy in place of its own."""
        assert self.experiment
        own = self.experiment.flow
        policy = ("thresholds", "rules", "decision_tables", "lending", "loan_inputs")
        return replace(self, experiment=None, **{name: getattr(own, name) for name in policy})

    @property
    def arms(self) -> tuple[Flow, ...]:
        """The flow itself, and its `treatment` if it has an experiment."""
        return (self, self.treatment) if self.experiment else (self,)

    @property
    def rule_kinds(self) -> dict[str, Kind]:
        """All that a rule can name."""
        kinds = {name: variable.kind for name, variable in self.variables.items()}
        return kinds | policy_kinds(self.outputs, self.decision_tables)

    @cached_property
    def lookups(self) -> tuple[ListLookup, ...]:
        """The tests against typed lists in its features and its rules."""
        derived = (f.expression for f in self.features.values() if isinstance(f, DerivedFeature))
        repeated = self.loan_inputs.derived.values() if self.loan_inputs else ()
        expressions = (*derived, *repeated, *(rule.when for rule in self.rules))
        return tuple({own.text: own for each in expressions for own in each.lookups}.values())

    @cached_property
    def added_lists(self) -> frozenset[str]:
        """The lists that its live rules add to, in either arm."""
        rules = (rule for arm in self.arms for rule in arm.rules if not rule.shadow)
        return frozenset(own.list_name for rule in rules for own in rule.adds)

    @cached_property
    def added_lookups(self) -> tuple[ListLookup, ...]:
        """The tests whose results its own earlier decisions can change."""
        lookups = {own.text: own for arm in self.arms for own in arm.lookups}
        return tuple(own for own in lookups.values() if own.list_name in self.added_lists)

    @property
    def effect(self) -> StreamEffect | None:
        """What a stream's events do to the events that they name. None for a flow."""
        return self.stream.effect if self.stream else None

    @property
    def deciding_topic(self) -> str:
        """The topic that is decided from. With evidence, events reach it once that is gathered."""
        return self.evidence.topic if self.evidence else self.topic

    @property
    def topics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.topic, self.deciding_topic)))

    @cached_property
    def windows(self) -> dict[Series, list[Window]]:
        """The window features, grouped by the series that they read."""
        grouped: dict[Series, list[Window]] = {}
        for feature in self.features.values():
            if isinstance(feature, Window):
                grouped.setdefault(feature.series, []).append(feature)
        return grouped

    @property
    def own_feeds(self) -> list[Feed]:
        """The series that its own windows read."""
        return [Feed(self.name, s, tuple(ws), self.lateness_us) for s, ws in self.windows.items()]

    def withheld_windows(self, reader: str) -> list[Window]:
        """That flow's windows that are missing while this source lags, by its `if_lagging`."""
        if not self.stream or not self.stream.is_missing_if_lagging:
            return []
        return [window for feed in self.feeds if feed.reader == reader for window in feed.windows]

    @property
    def is_counted(self) -> bool:
        """Whether its events bear on any window."""
        return bool(self.windows or self.feeds)

    @property
    def may_score_without_windows(self) -> bool:
        return not self.fallback.isdisjoint(WINDOWLESS_TIERS)

    @cached_property
    def has_deferred_series(self) -> bool:
        return any(series.is_deferred for series in self.windows)

    @property
    def reach_us(self) -> int:
        """How far back the longest window looks."""
        return max((w.reach_us for windows in self.windows.values() for w in windows), default=0)

    @property
    def kept_us(self) -> int:
        """How long one of its events can bear on a window, its own or another flow's."""
        return max((feed.kept_us for feed in (*self.own_feeds, *self.feeds)), default=0)

    @cached_property
    def computed(self) -> tuple[str, ...]:
        """The names of the values that are worked out for an event, not read from it."""
        converted = ["amount"] if self.converts_amount else []
        coded = [own.name for own in self.fields.values() if own.special]
        return (*converted, *coded, *self.features)

    @property
    def message_id(self) -> Field:
        """The field with a message's id. A flow needs one even if its files have none."""
        return self.id or Field("id", "entity", (FieldOrigin("event_id"),), required=True)

    @property
    def partition_field(self) -> str | None:
        """The entity that producers should key messages by."""
        return next((n for n in ("card", "applicant", "customer") if n in self.fields), None)


@dataclass(frozen=True)
class StreamSettings:
    """What a stream has and a flow does not."""

    wait_us: int
    """How long a decision waits for the stream's events that the broker has to be counted."""
    is_missing_if_lagging: bool
    """Whether its windows are then missing. Otherwise they hold what has been counted."""
    effect: StreamEffect | None
    shares_topic: bool = False


@dataclass(frozen=True)
class StreamEffect:
    """What a stream's events do to the earlier events of a flow that they name."""

    flow: str
    event: str
    """The field that holds the id of the flow's event."""
    passed: Expression | None
    """For a challenge's result, whether it was passed. None for a reversal or a refund."""


@dataclass(frozen=True)
class Field:
    """A value that is read from each event. A role is a field whose meaning riskstream knows."""

    name: str
    type: FieldType
    origins: tuple[FieldOrigin, ...]
    """Tried in order, until one has a value."""
    required: bool = False
    description: str | None = None
    special: tuple[tuple[float, str], ...] = ()
    """The values that are codes and not quantities, each with its meaning."""
    hashed: Kind | None = None
    """For an entity that is kept only as a keyed hash, what it is, such as a phone number."""
    calling_code: str = ""
    """The country code of the phone numbers that are written without one."""
    keeps_group: bool = False
    """Whether a card's first digits, or an address's domain, are held for a list's patterns."""

    @property
    def kind(self) -> Kind:
        return self.hashed or FIELD_KINDS[self.type]

    @cached_property
    def aggregate(self) -> ArrayAggregate | None:
        """How it is computed from an array, if one of its origins is an array."""
        return next((origin.aggregate for origin in self.origins if origin.aggregate), None)

    @property
    def given_origin(self) -> FieldOrigin:
        """Where a row that has no array holds the finished aggregate.

        It is not the field's name, which a producer may be using for something else.
        """
        return FieldOrigin(f"<given> {self.name}", decimal_mark=self.origins[0].decimal_mark)


@dataclass(frozen=True)
class FieldOrigin:
    """One place where producers put a field, and how they write it there."""

    path: str
    """A column's name, or a dotted path into a message."""
    minor_units: int | Literal["currency"] = 0
    """How many decimal places the value is shifted by: 2 for cents."""
    time_format: str | None = None
    decimal_mark: str | None = None
    """For numbers that come as text. None reads 1.200 as a fraction, and refuses 1,200."""
    unit: str | None = None
    """The unit or currency sign that a number may carry."""
    decimal_places: tuple[tuple[str, int], ...] = ()
    """The currencies whose minor unit here is not that of ISO 4217."""
    base64_scale: int | None = None
    """The decimal places of numbers that come as base64, as Kafka Connect writes decimals."""
    zone: tzinfo | None = None
    """Of times that name none, if it is not the project's."""
    time_of_day: str | None = None
    """The path of the time of day, if `path` holds only the date."""
    looks: Literal["back", "ahead"] | None = None
    """Whether its times come before their event or after it, which settles a two-digit year."""
    aggregate: ArrayAggregate | None = None
    """How the many values of a path with wildcards become one."""
    part: str | None = None
    """The part of a card number or an email address that is taken, such as `first_6`."""

    @property
    def paths(self) -> tuple[str, ...]:
        """All that is read here."""
        own = (self.path, self.time_of_day) if self.time_of_day else (self.path,)
        return (*own, *self.condition_paths)

    @property
    def condition_paths(self) -> tuple[str, ...]:
        """The paths that the aggregate's `where` reads, such as `accounts.*.status`."""
        if not self.aggregate:
            return ()
        items = split_at_item(self.path)[0]
        origins = (origin for own in self.aggregate.item_fields for origin in own.origins)
        return tuple(f"{items}.{path}" for origin in origins for path in origin.paths)

    @property
    def quantity(self) -> tuple[str, ArrayAggregate | None]:
        """What is read here. Fields that agree in it are the same value, perhaps in other units."""
        return self.path, self.aggregate


ArrayFunction = Literal["count", "sum", "min", "max", "mean", "any"]
PLAIN_ITEM = "value"
"""What `where` calls an item of an array of plain values."""


@dataclass(frozen=True)
class ArrayAggregate:
    """How the items of an array become one value, such as the sum of the open balances."""

    function: ArrayFunction
    where: str | None = None
    """The condition that an item must meet, as normalised text."""
    item_fields: tuple[Field, ...] = ()
    """The names in `where`, with their origins inside an item."""


@dataclass(frozen=True)
class DerivedFeature:
    """A feature that is an expression over fields and earlier features."""

    name: str
    expression: Expression
    after_windows: bool
    """Whether it uses a window, evidence or a named list. No window can then use it."""


@dataclass(frozen=True)
class LookupFeature:
    """A feature that is one column of a `LookupTable`, in the row that the variable `key` names."""

    name: str
    table: str
    key: str
    column: str


@dataclass(frozen=True)
class SpecialCodeFeature:
    """A feature with the meaning of a field's special code. The field itself is then missing."""

    name: str
    field: str


@dataclass(frozen=True)
class EvidenceFeature:
    """A feature that is one output of an evidence tool, such as a document check."""

    name: str


Feature = Window | DerivedFeature | LookupFeature | SpecialCodeFeature | EvidenceFeature


@dataclass(frozen=True)
class Variable:
    """A field or a feature, as rules and models see it."""

    kind: Kind
    description: str
    definition: str
    """A hash that changes when the values would. A model checks its inputs against it."""
    is_described: bool = False
    """Whether the project file gives the description."""


@dataclass(frozen=True)
class Rule:
    """A condition on an event, and the outcome that it calls for when it is true."""

    name: str
    when: Expression
    then: Outcome
    reason: str
    customer_safe: bool
    """Whether the reason may be shown to the customer."""
    shadow: bool
    """A shadow rule is recorded, and changes nothing."""
    on_missing: Outcome | None = None
    """Its outcome when the condition comes out missing. With None or approve it adds nothing."""
    is_binding: bool = False
    """Whether its outcome holds against an approve rule, as that of a data source's rule does."""
    sets: Mapping[str, Value] = field(default_factory=dict)
    """The outputs that it sets when it fires."""
    adds: tuple[RuleAddition, ...] = ()


@dataclass(frozen=True)
class RuleAddition:
    """A value of the event that a rule adds to a managed list when it fires."""

    list_name: str
    value: Expression
    for_us: int | None
    gives_patterns: bool
    """Whether the value is a network or a domain, and not one address."""


@dataclass(frozen=True)
class Experiment:
    """A second policy, the treatment, for a stable share of a flow's customers."""

    name: str
    share: float
    by: str | None
    """The entity that chooses the arm. An event with none is placed by its id."""
    guardrail: Guardrail
    flow: Flow
    """As it was read with the experiment's changes. Use `Flow.treatment` to decide with."""


def policy_kinds(
    outputs: Mapping[str, NamedOutput], tables: Sequence[DecisionTable]
) -> dict[str, Kind]:
    """What rules can name besides the variables: the score, outputs, and tables' rows."""
    kinds = {name: FIELD_KINDS[output.type] for name, output in outputs.items()}
    return {"score": Kind.NUMBER} | kinds | {table.row_variable: Kind.NUMBER for table in tables}


@dataclass(frozen=True)
class LoanInputs:
    """The variables that change with a loan's amount or term, for deciding a counter-offer."""

    amount_fields: tuple[str, ...]
    """They are proportional to the amount, as `term_fields` are to the term."""
    term_fields: tuple[str, ...]
    derived: Mapping[str, Expression]
    """The features to compute again, in order. Windows and evidence keep their values."""
    lookup_keys: tuple[str, ...]
    """No loan is offered that would change one of these, as a look-up or the like depends on it."""


@dataclass(frozen=True)
class LabelSettings:
    """How a flow's events come to be good or bad."""

    label: Field | None
    """This and the next two are roles that only a history file has."""
    label_time: Field | None
    outcome: Field | None
    bad: frozenset[str]
    """The values of `label` that mean bad, in lower case."""
    good: frozenset[str]
    declined: frozenset[str]
    """The values of `outcome` that mean declined, in lower case."""
    blank_is_unknown: bool
    """Whether an event with an empty label stays unknown. Otherwise it matures to good."""
    sources: tuple[str, ...]
    """Who reports labels, the most trusted first."""
    delay_us: int
    """How long after its event a label is taken to be known, if it does not say."""
    maturity_us: int | None
    """The age at which an event with no label counts as good. None for never, as with a loan."""

    @property
    def fields(self) -> list[Field]:
        return [own for own in (self.label, self.label_time, self.outcome) if own]


@dataclass(frozen=True)
class LookupTable:
    """Reference data that is joined to events by key. Each row is valid from its time on."""

    name: str
    file: Path | None
    topic: str | None
    key: Field
    time: Field | None
    fields: Mapping[str, Field]


def private_folder(project_folder: Path) -> Path:
    """The folder for what must stay out of version control: the card key and local data."""
    folder = project_folder / PRIVATE_FOLDER
    if not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
