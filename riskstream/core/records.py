"""The records on riskstream's Kafka topics: its contract with other programs.

Each event gets a `Decision`, which your systems act on, and an `Audit` record with all that the
decision was based on. A message that cannot be used becomes a `DeadLetter`. Your systems send a
`Label` once an event's truth is known. A `Verdict` answers a review, and `DriftAlert` and
`ModelEvent` report on the models.

The JSON Schemas in docs/schemas are generated from these classes, their docstrings included: run
`make schemas` after a change. Fields may be added, but not renamed or removed.
"""

from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

Outcome = Literal["approve", "challenge", "review", "decline"]
OUTCOMES: tuple[Outcome, ...] = ("approve", "challenge", "review", "decline")
"""From the mildest to the most severe."""
Mode = Literal["live", "shadow"]
"""A flow or a rule in shadow is evaluated and recorded, but nobody acts on it."""
REVISION = 2
"""The revision of the logic that turns features into a decision. Replays use the recorded one.

A release raises it when it would decide the same features, model and policy differently, and keeps
the earlier behaviour behind `Flow.revision`.
"""


def _about(description: str) -> Meta:
    """A field's description in the JSON Schema."""
    return Meta(description=description)


Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
Value = float | str | bool | None
"""A field's or a feature's value. None is a missing one."""


class Reason(Struct, gc=False):
    """One cause of an outcome: a rule that fired, or an input that moved the model's score."""

    code: Annotated[str, _about("The rule's name, or the name of the model's input.")]
    text: str
    customer_safe: Annotated[bool, _about("Whether the text may be shown to the customer.")]
    contribution: Annotated[
        float | None, _about("The input's Shapley value, in log-odds. Null for a rule.")
    ] = None
    kind: Annotated[str, _about("Only for applications: credit, or fraud.")] | UnsetType = UNSET


class Offer(Struct, kw_only=True, gc=False):
    """The loan that an applicant is offered: equal monthly instalments, in the project's
    currency.
    """

    limit: Annotated[float, _about("The amount that is offered.")]
    term_months: int
    apr: Annotated[float, _about("Twelve times the monthly rate, as a fraction.")]
    instalment: float
    expected_loss: Annotated[float, _about("The part of the APR that pays for defaults.")]
    at_min_apr: Annotated[bool, _about("The costs came to less, so the lowest APR applies.")]
    counter: Annotated[bool, _about("The amount or the term is not what was asked for.")]
    reasons: Annotated[list[Reason], _about("Why it is a counter-offer.")]


class ExperimentArm(Struct, frozen=True, gc=False):
    """The experiment that was running, and which of its two policies decided the event."""

    name: str
    arm: Annotated[Literal["control", "treatment"], _about("Control is the flow's own policy.")]


class Decision(Struct, kw_only=True, gc=False):
    """The answer to one event: its outcome, its score and the reasons.

    A repeated delivery of the event gets the same decision again.
    """

    schema: Literal[1] = 1
    decision_id: str
    flow: str
    event_id: str
    event_time: Annotated[Time | None, _about("Null if the event has no readable time.")]
    decided_at: Time
    outcome: Outcome
    score: Annotated[float | None, _about("The probability of fraud or default.")]
    reasons: list[Reason]
    model: Annotated[str | None, _about("name/version")]
    policy: Annotated[str, _about("The version of the rules, lists and thresholds.")]
    tier: Annotated[
        str,
        _about("What scored it: triton, local, stateless, neighbours or rules. More may be added."),
    ]
    mode: Annotated[Mode, _about("Do not act on a shadow decision.")]
    late: Annotated[bool, _about("Past the deadline, counted from the broker's timestamp.")]
    recorded: Annotated[
        bool, _about("False if Redis did not confirm it. The first one published then stands.")
    ]
    points: Annotated[int | None, _about("Only for applications.")] | UnsetType = UNSET
    grade: Annotated[str | None, _about("Only for applications.")] | UnsetType = UNSET
    offer: Annotated[Offer | None, _about("Only for applications.")] | UnsetType = UNSET
    outputs: (
        Annotated[dict[str, Value], _about("What decision tables and rules set, by name.")]
        | UnsetType
    ) = UNSET
    experiment: ExperimentArm | UnsetType = UNSET


class Source(Struct, gc=False):
    """Where an event's message can be read again. A request to the API has the topic http:api."""

    topic: str
    partition: int
    offset: int
    timestamp: Annotated[Time | None, _about("The broker's timestamp.")] = None


class RuleResult(Struct, gc=False):
    """A rule that fired, or one that failed because its condition could not be evaluated."""

    name: str
    status: Literal["fired", "failed"]
    then: Outcome
    shadow: Annotated[bool, _about("A shadow rule is recorded, and changes nothing.")]
    error: str | None = None


class ListMatch(Struct, gc=False):
    """An entry of a typed list that the event matched."""

    list: str
    test: Annotated[str, _about("As the rule or the feature has it, like card in blocked_cards.")]
    entry: Annotated[str, _about("The entry's key. That of a card or an address is a hash.")]


class ListAddition(Struct, gc=False):
    """An entry that a rule added to a managed list, or extended there."""

    list: str
    entry: Annotated[str | None, _about("Its key. Null if the event had no value to add.")]
    rule: str
    seconds: Annotated[float | None, _about("How long it lasts from decided_at. Null is for good.")]


class Timings(Struct, gc=False):
    """The milliseconds that the event's batch spent in each step of the pipeline."""

    parse_ms: float = 0
    claim_ms: float = 0
    features_ms: float = 0
    score_ms: float = 0
    policy_ms: float = 0
    commit_ms: float = 0


class ToolRun(Struct):
    """One evidence tool's run on an application. Its outputs are among the features."""

    status: Annotated[
        str, _about("ok, failed, late, or skipped by `when` or for lack of an input.")
    ]
    version: str
    waited_ms: float
    took_ms: float
    problem: str | None = None
    details: Annotated[Any, _about("What the tool found, for people.")] = None


class Audit(Struct, kw_only=True, gc=False):
    """The audit record of an event: its decision, with everything that this was based on."""

    schema: Literal[1] = 1
    decision: Decision
    event: Annotated[dict[str, Value], _about("The mapped fields, with card numbers hashed.")]
    features: Annotated[dict[str, Value], _about("As scored. Null is a missing value.")]
    rules: list[RuleResult]
    history_complete: Annotated[
        bool,
        _about(
            "False if Redis was down, had lost data, or held less than a whole window, or if a "
            "stream lagged."
        ),
    ]
    tier_cause: Annotated[str | None, _about("Why the triton tier was skipped, if it was.")]
    repeat: Annotated[bool, _about("Whether an earlier delivery had already been decided.")]
    source: Source
    timings: Timings
    propensity: Annotated[
        float | None,
        _about("The chance that exploration lets it through. Null unless it was eligible."),
    ] = None
    shortened: Annotated[bool, _about("Parts are left out, as it was too large for Kafka.")] = False
    members: (
        Annotated[dict[str, str], _about("Only for an ensemble: by member, scored or missed.")]
        | UnsetType
    ) = UNSET
    trace_id: (
        Annotated[str, _about("From this delivery's traceparent header, if it had a valid one.")]
        | UnsetType
    ) = UNSET
    evidence: Annotated[dict[str, ToolRun], _about("By tool, if any.")] | UnsetType = UNSET
    function_errors: (
        Annotated[dict[str, str], _about("By feature or rule: how a plugin's function failed.")]
        | UnsetType
    ) = UNSET
    lagging: (
        Annotated[list[str], _about("The streams or flows whose latest events the windows lacked.")]
        | UnsetType
    ) = UNSET
    lists: Annotated[list[ListMatch], _about("Absent if it matched none.")] | UnsetType = UNSET
    added: list[ListAddition] | UnsetType = UNSET
    table_rows: (
        Annotated[dict[str, int | None], _about("By decision table, the row that applied, from 1.")]
        | UnsetType
    ) = UNSET
    revision: (
        Annotated[int, _about("Of the logic that decided it, for replays. 1 if it is absent.")]
        | UnsetType
    ) = UNSET


class Fault(Struct, frozen=True, gc=False):
    """What is wrong with a message, or with a row of a file."""

    code: str
    field: str | None
    message: str


class DeadLetter(Struct, kw_only=True, gc=False):
    """A message that could not be used, with the cause."""

    schema: Literal[1] = 1
    flow: Annotated[str | None, _about("Null for a label that names no known flow.")]
    event_id: str | None
    error: Fault
    source: Source
    payload: Annotated[str, _about("Redacted and cut short. The original is at `source`.")]


class Label(Struct, kw_only=True, omit_defaults=True, gc=False):
    """What an event turned out to be: bad (fraud or default) or good. Your systems send these."""

    flow: str
    event_id: str | int
    bad: bool
    time: Annotated[Time | float | None, _about("When it became known.")] = None
    kind: str | None = None
    source: Annotated[str | None, _about("Ranked by the flow's labels.sources.")] = None


Severity = Literal["warning", "critical"]
DriftKind = Literal["data_quality", "population", "performance"]
DriftAction = Literal["none", "retraining", "waiting_for_labels", "check_upstream"]


class Movement(Struct, frozen=True, gc=False):
    """How far one watched value has drifted from its reference."""

    name: Annotated[str, _about("A model input, or score, volume or loss.")]
    test: Annotated[str, _about("Such as ks, categories, missing, scale, volume or adwin.")]
    statistic: float
    threshold: float
    before: Annotated[Value, _about("In the reference: a median, a share or a rate.")]
    after: Annotated[Value, _about("The same measure now.")]
    window: Annotated[int | None, _about("How many of the latest events were compared.")] = None
    category: Annotated[str | None, _about("What the shares are of, if they are shares.")] = None
    segment: Annotated[str | None, _about("Such as country=DE. Null for all traffic.")] = None


class DriftAlert(Struct, kw_only=True, gc=False):
    """A notice that an episode of drift has opened, worsened or ended."""

    schema: Literal[1] = 1
    alert_id: Annotated[str, _about("One for each episode.")]
    sequence: Annotated[int, _about("Counts an episode's alerts from 1. Drop repeats by it.")]
    flow: str | None
    model: Annotated[str | None, _about("name/version")]
    state: Literal["open", "resolved"]
    severity: Severity
    kind: DriftKind
    detected_at: Time
    summary: Annotated[str, _about("One sentence for whoever is paged.")]
    features: Annotated[list[Movement], _about("The largest movement first.")]
    action: DriftAction
    event_time: Annotated[Time | None, _about("The time of the event that set it off.")] = None
    began_at: Annotated[Time | None, _about("The estimated onset, in event time.")] = None
    row: Annotated[int | None, _about("How many events the monitor had seen by then.")] = None
    decline_rate_before: float | None = None
    decline_rate_after: float | None = None
    segment: Annotated[
        str | None, _about("Where the first feature moved most, such as country=DE, if anywhere.")
    ] = None


GraphEventKind = Literal["graph_registered", "graph_refused", "graph_promoted", "graph_rolled_back"]
"""The events of a flow's GraphSAGE. Having kinds of their own, they start no cool-down."""
ModelEventKind = Literal[
    "retraining",
    "waiting_for_labels",
    "abandoned",
    "registered",
    "refused",
    "shadow",
    "canary",
    "ready",
    "champion",
    "rolled_back",
    "unloaded",
    "placed",
    "moved",
    "evicted",
    "frozen",
    "unfrozen",
    "policy",
    "experiment_ended",
    GraphEventKind,
]


class Check(Struct, frozen=True, gc=False):
    """One test that a challenger passed or failed, before its rollout or during it."""

    name: str
    passed: bool
    text: str


class ModelEvent(Struct, kw_only=True, gc=False):
    """One change to a flow's models or policy, such as a retraining, a promotion or a rollback."""

    schema: Literal[1] = 1
    flow: str
    sequence: Annotated[int, _about("Counts the flow's events from 1. Drop repeats by it.")]
    time: Time
    kind: Annotated[str, _about(f"{', '.join(get_args(ModelEventKind))}. More may be added.")]
    model: Annotated[
        str | None, _about("The name/version that the step is about, or name/graph/version.")
    ]
    champion: Annotated[str | None, _about("The champion after the step.")]
    by: Annotated[str, _about("automation, or the login of whoever ran the command.")]
    summary: str
    checks: list[Check]


class Verdict(Struct, kw_only=True, gc=False):
    """A person's answer to a decision of `review`, or their override of a decline on appeal.

    An event has a second verdict only if the first declined it and was overridden. Each may be
    delivered more than once.
    """

    schema: Literal[1] = 1
    flow: str
    event_id: str
    outcome: Literal["approve", "decline"]
    by: Annotated[str, _about("The name of the person or the key that gave it.")]
    decided_at: Time
    sequence: Annotated[int, _about("Counts the event's verdicts from 1. The highest stands.")] = 1
    overrides: (
        Annotated[Literal["decline"], _about("Only on appeal: the outcome that it replaces.")]
        | UnsetType
    ) = UNSET
    reasons: Annotated[list[Reason], _about("Why it is a decline.")] | UnsetType = UNSET
    offer: (
        Annotated[Offer, _about("For an approved loan, if the flow has pricing.")] | UnsetType
    ) = UNSET
    verified: (
        Annotated[dict[str, float], _about("The income or debts that the offer used instead.")]
        | UnsetType
    ) = UNSET

    @property
    def answers(self) -> Outcome:
        """The outcome of the decision that it is about."""
        return "decline" if self.overrides and self.sequence == 1 else "review"


RECORDS = {
    "verdict": Verdict,
    "decision": Decision,
    "audit": Audit,
    "dead-letter": DeadLetter,
    "label": Label,
    "drift-alert": DriftAlert,
    "model-event": ModelEvent,
}


def json_schema(name: str) -> dict[str, Any]:
    """The JSON Schema of one of `RECORDS`."""
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **msgspec.json.schema(RECORDS[name])}


def record_key(flow: str, event_id: str) -> bytes:
    """The Kafka key of an event's records, which keeps them in one partition."""
    return f"{flow}:{event_id}".encode()
