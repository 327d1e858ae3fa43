"""The results of tuning. These structs are the output of `thresholds` and `suggest` as JSON."""

from msgspec import Struct

from riskstream.core.records import Outcome
from riskstream.models.tuning.targets import Target


class Estimate(Struct):
    """A measured value, and its confidence interval."""

    value: float
    low: float
    high: float


class PeriodSummary(Struct):
    """The events that something was chosen on, or checked on."""

    first_event: str | None
    last_event: str | None
    events: int
    bad: int
    good: int


class PolicyEffect(Struct):
    """What a whole policy does to some events. A challenged event counts as approved."""

    approval_rate: Estimate | None
    """This and the next two are None if there are no events."""
    review_rate: Estimate | None
    decline_rate: Estimate | None
    reviews_a_day: float | None
    bad_rate: Estimate | None
    """Among the approved events that have a label."""
    cost: Estimate | None
    """For 1,000 labelled events, if costs were stated."""
    approved_unknown: int
    """The approved events that were declined at the time, and so have no label."""
    worst_bad_rate: float | None
    """The bad rate if all of those are bad."""


class Comparison(Struct):
    """The effects of today's thresholds and of the proposed ones, on the same events."""

    today: PolicyEffect
    proposed: PolicyEffect


class CutOffs(Struct):
    """The thresholds for all events or for one segment, and what they do."""

    segment: str | None
    thresholds: dict[Outcome, float]
    """An outcome that is left out is off."""
    events: int
    earlier: Comparison
    later: Comparison
    reaches_goal: bool | None
    """Whether they reach the approval rate or the bad rate on the earlier events."""
    reaches_load: bool | None
    """Likewise the review load. Both are None for a fallback."""
    is_fallback: bool
    """Whether the segment is too small for thresholds of its own."""


class ThresholdsReport(Struct):
    """The thresholds that reach a target."""

    flow: str
    model: str
    target: Target
    chosen_on: PeriodSummary
    checked_on: PeriodSummary
    thresholds_in_use: dict[Outcome, float]
    replaced_tables: list[str]
    """The decision tables that set a review or a decline threshold today."""
    overall: CutOffs
    """With segments, its thresholds are the fallback, and its effects those of the whole table."""
    segments: list[CutOffs]
    yaml: str
    notes: list[str]
    warnings: list[str]


class SuggestedRule(Struct):
    """A rule, and its hits among the later events that the policy and earlier suggestions pass."""

    name: str
    when: str
    then: Outcome
    on_missing: Outcome
    precision: Estimate
    bad: int
    good: int
    bad_amount: float | None
    good_amount: float | None
    unlabelled: int
    hits_a_day: float | None
    unchecked: int
    """The events, earlier or later, for which its condition came out missing."""
    is_present: bool
    """Whether the flow already has a rule with this condition, as when it is being tried."""


class SuggestionsReport(Struct):
    """The rules that held up on later events. There may be none."""

    flow: str
    model: str | None
    found_on: PeriodSummary
    checked_on: PeriodSummary
    missed: int
    """The later bad events that the policy lets through."""
    missed_amount: float | None
    missed_rate: float
    """Their share of the labelled events that it lets through."""
    candidates: int
    """How many rules were found on the earlier events, and checked."""
    rules: list[SuggestedRule]
    left_out: dict[str, str]
    """The inputs that no rule may use, each with the reason."""
    yaml: str
    notes: list[str]
    warnings: list[str]
