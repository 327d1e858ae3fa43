"""The kinds of change: to rules, lists, decision tables, tests and a model's rollout.

These records are stored in the change log, so every card number in them is hashed.
"""

from typing import Literal

from msgspec import Struct

from riskstream.core.errors import InputError


class StaleError(InputError):
    """A change was planned against files or a rollout that have changed since."""


class ForbiddenError(InputError):
    """The caller's role or name does not allow the change."""


class AdditionText(Struct, frozen=True):
    """One item of a rule's `add`, as written."""

    list_name: str
    value: str
    lasting: str = ""

    def __str__(self) -> str:
        return f"{self.value} to {self.list_name}" + f" for {self.lasting}" * bool(self.lasting)


class RuleText(Struct, frozen=True, kw_only=True):
    """A rule's keys as written. An empty one is left out of the file."""

    name: str
    when: str = ""
    then: str = ""
    on_missing: str = ""
    reason: str = ""
    customer_safe: str = ""
    kind: str = ""
    mode: str = ""
    sets: dict[str, str] = {}
    adds: tuple[AdditionText, ...] = ()

    @property
    def is_live(self) -> bool:
        return self.mode != "shadow"


class RuleStep(Struct, frozen=True):
    """One rule before and after an edit. `before` is None if it is added, `after` if removed."""

    before: RuleText | None
    after: RuleText | None


class RuleEdit(Struct, frozen=True, tag="rule"):
    """A change to a flow's rules, as steps that are applied together."""

    flow: str
    summary: str
    steps: list[RuleStep]


class ListEdit(Struct, frozen=True, tag="list"):
    """A change to a list's members, or a new list."""

    name: str
    summary: str
    base: str | None
    """A keyed hash of the members before. None for a new list."""
    size: int
    """The number of members before."""
    added: list[str]
    removed: list[str]
    of: str = ""
    """A new list's type."""
    is_managed: bool = False


class StoredKey(Struct, frozen=True):
    """A managed list's `EntryKey`, as the change log holds it."""

    key: str
    shape: int
    label: str


class EntryEdit(Struct, frozen=True, tag="entries"):
    """Entries that are added to a managed list, or removed from it.

    It has no `base`, so that proposals for one list do not cancel each other.
    """

    name: str
    summary: str
    of: str
    action: Literal["add", "remove"]
    entries: list[StoredKey]
    note: str = ""
    lasting: str = ""
    """A duration, which runs from when the edit is applied. Empty is for good."""


class TableEdit(Struct, frozen=True, tag="table"):
    """A change to a decision table's rows."""

    flow: str
    name: str
    summary: str
    base: str
    """A keyed hash of the rows before."""
    rows: str
    """All the rows after, as CSV with a header."""
    changed_lines: list[str]
    """For people: the header, and the lines that go and come, after a space, `-` or `+`."""


class SavedTest(Struct, frozen=True, tag="test"):
    """A past decision that is added to a flow's tests."""

    flow: str
    name: str
    summary: str
    settings: dict[str, str]
    """The test's keys, each with its value as YAML."""


class ModelMove(Struct, frozen=True, tag="model"):
    """A promotion or a rollback of a flow's models, or the end of its experiment.

    An ending is stored as a rollback with no `base`. A release that knows no `experiment` can then
    still read the log, and finds the move stale.
    """

    flow: str
    summary: str
    action: Literal["promote", "roll_back"]
    base: str
    """The `rollout_token` of the state that the move was planned against."""
    before: str
    after: str
    experiment: str = ""
    reason: str = ""
    """Why the experiment is ended."""


FileEdit = RuleEdit | ListEdit | TableEdit | SavedTest
Edit = FileEdit | EntryEdit | ModelMove


def one_line(text: str, what: str) -> str:
    """Typed text with its line breaks as spaces. Raises if it holds an invisible character."""
    text = " ".join(filter(None, map(str.strip, text.replace("\t", " ").splitlines())))
    if odd := next((c for c in text if not c.isprintable() and not c.isspace()), None):
        raise InputError(f"{what} holds the invisible character U+{ord(odd):04X}; take it out")
    return text
