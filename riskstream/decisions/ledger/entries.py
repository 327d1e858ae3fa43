"""The ledger's stored format. Redis holds arrays, so fields may only be added at the end."""

from hashlib import blake2b

import msgspec
from msgspec import UNSET, Struct, UnsetType

from riskstream.core.records import (
    ExperimentArm,
    ListAddition,
    ListMatch,
    Mode,
    Offer,
    Outcome,
    Reason,
    ToolRun,
    Value,
)


class RuleInfo(Struct, array_like=True, frozen=True):
    """What a decision's records need to say about a rule."""

    name: str
    then: Outcome
    reason: str
    customer_safe: bool
    shadow: bool
    on_missing: Outcome | None = None


class Sentence(Struct, array_like=True, frozen=True):
    """The ways in which a reason says one variable's value. See `reasons/sentences.py`."""

    text: str
    missing: str
    unit: str = ""
    usual: float | None = None
    """A value above this is said with `high`, and one below it with `low`."""
    high: str = ""
    low: str = ""
    zero: str = ""
    """For zero, or false."""
    needs: tuple[str, ...] = ()
    """The fields without which it is missing for want of them, and not of earlier events."""


class VariableInfo(Struct, array_like=True, frozen=True):
    """What a decision's reasons need to say about a field or feature."""

    name: str
    description: str
    is_truth: bool
    sentence: Sentence | None = None


class DecisionContext(Struct, frozen=True):
    """The model, policy and tier that many decisions share, stored once under a short key.

    With it, a worker on a later policy can still repeat a decision word for word.
    """

    model: str | None
    policy: str
    tier: str
    tier_cause: str | None
    mode: Mode
    rules: tuple[RuleInfo, ...] = ()
    terms: tuple[VariableInfo, ...] = ()
    features: tuple[str, ...] = ()
    members: dict[str, str] | None = None
    revision: int | UnsetType = UNSET
    """Unset for the first."""
    experiment: ExperimentArm | UnsetType = UNSET
    tables: tuple[str, ...] | UnsetType = UNSET
    """The names of the decision tables."""

    def says(self, cause: int | str) -> str:
        """The text of a failed rule's cause, as a ledger entry holds it."""
        return cause if isinstance(cause, str) else f"{self.terms[cause].name} is missing"

    def key(self) -> bytes:
        return blake2b(msgspec.msgpack.encode(self), digest_size=6).digest()


class LedgerEntry(Struct, array_like=True, gc=False):
    """One decision in compact form. Rules and variables are given by their place in its context."""

    context: bytes
    claim: bytes
    decided_us: int
    outcome: int
    score: float | None
    late: bool
    history_complete: bool
    features: list[int | float | str | None] = []
    """In the order of the context's `features`."""
    fired: list[int] | None = None
    failed: list[tuple[int, int | str]] | None = None
    """Each failed rule with its cause: the place of the missing variable, or a text."""
    drivers: list[tuple[int, int]] | None = None
    """The variables that raised the score most, in ten-thousandths of log-odds.

    One with 0 is a field that was left out, and that the model cannot do without.
    """
    propensity: float | None = None
    recorded: bool = True
    reasons: list[Reason] | None = None
    """Set for an application, and for an entry that was restored from its audit record."""
    credit: tuple[int | None, str | None, Offer | None] | None = None
    """An application's points, grade and offer."""
    evidence: dict[str, ToolRun] | None = None
    function_errors: dict[str, str] | None = None
    """By feature or rule, how a plugin's function failed."""
    lagging: list[str] | None = None
    outputs: dict[str, Value] | None = None
    table_rows: tuple[int | None, ...] | None = None
    """In the order of the context's `tables`."""
    listed: list[ListMatch] | None = None
    added: list[ListAddition] | None = None
