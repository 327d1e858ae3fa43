"""A business report's figures, as `report --json` prints them."""

from typing import Literal

from msgspec import Struct

from riskstream.core.calendar import Period


class Reviews(Struct):
    """The cases that live decisions opened, by what became of them."""

    opened: int
    approved: int
    declined: int
    waiting: int


class Figures(Struct, kw_only=True):
    """What happened to the events of one period. An amount is null if none of them has one."""

    start: str
    end: str
    name: str
    """Its first day, or its month, in the project's time zone."""
    is_mature: bool
    """Whether all its events are older than `label_maturity`, so that few labels are still due."""
    events: int
    outcomes: dict[str, int]
    final_outcomes: dict[str, int]
    approval_rate: float | None
    reviews: Reviews
    let_through: int
    bad_let_through: int
    stopped: int
    bad_stopped: int
    bad_rate: float | None
    amount: float | None
    amount_let_through: float | None
    amount_lost: float | None
    amount_stopped: float | None
    bad_amount_stopped: float | None
    loss_bps: float | None
    overrides: int
    """The declines that were overridden on appeal."""
    override_rate: float | None
    """Their share of all live declines, by the policy or by a person."""


class RuleFigures(Struct, kw_only=True):
    """How often a rule fired, and how often rightly."""

    name: str
    shadow: bool
    hits: int
    judged: int
    """The hits that were let through or have a label. Nobody can know about the others."""
    bad: int
    precision: float | None


class Vintage(Struct):
    """The loans of one month's applications, and the share that had gone bad after each month."""

    name: str
    loans: int
    bad_shares: list[float]
    """After 1, 2, 3 and more months on book, as far as all the loans have been on it."""


class BusinessReport(Struct, kw_only=True):
    """What really happened in one flow, by the events' own dates."""

    schema: Literal[1] = 1
    flow: str
    kind: str
    by: Period
    time_zone: str
    currency: str | None
    as_of: str | None
    total: Figures | None
    periods: list[Figures]
    rules: list[RuleFigures]
    vintages: list[Vintage]
    unreadable_records: int
    """Archived records that are not whole, and so are in no figure."""
    notes: list[str]
