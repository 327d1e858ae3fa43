"""`x in some_list`: reading a plain list's members, and looking a value up in a typed list."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from riskstream.core.columns import Column, Columns, Texts, is_missing
from riskstream.core.expressions.expression import Evaluation, Kind, Step

LISTED = "<listed> "
"""The prefix of the column that fixes a look-up's results, whatever then happens to the list."""
ALSO_LISTED = "<also listed> "
"""The prefix of the column with matches that the list does not have: those on record, those that a
test assumes, and those that a rule has added for an earlier event of the same batch."""
GROUP = "<group> "
"""The prefix of the column with a card's first digits or an email's domain, from before hashing."""
_WORTH_KEEPING, _MOST_KEPT = 1000, 32
_kept: dict[Hashable, tuple[frozenset[str], Mapping[str, Any]]] = {}


class Matcher(Protocol):
    """What an expression needs of a list that has a type."""

    @property
    def holds(self) -> str:
        """What one of its entries is, such as "an IP address"."""

    def refusal(self, kind: Kind) -> str | None:
        """Why values of this kind cannot be looked up in it, if they cannot."""

    def match(self, values: Texts, groups: Texts | None, columns: Columns) -> Texts:
        """The entry that each value matches, "" for none, or None if it cannot be looked up."""


@dataclass(frozen=True)
class ListLookup:
    """One `in` whose list has a type. Its matches go into the audit record."""

    text: str
    """Such as `card in blocked_cards`."""
    list_name: str
    matcher: Matcher
    item: Step
    kind: Kind
    names: frozenset[str]
    """The variables behind the value that is looked up."""
    variable: str | None
    """The name of that value, if it is just a variable."""

    def values(self, columns: Columns, size: int) -> Texts:
        with np.errstate(all="ignore"):
            return self.item(Evaluation(columns, size))

    def matches(self, columns: Columns, size: int) -> Texts:
        """The entry that each event matches, "" for none, or None where that cannot be told."""
        groups = columns.get(f"{GROUP}{self.variable}")
        found = self.matcher.match(self.values(columns, size), groups, columns)
        also = columns.get(ALSO_LISTED + self.text)
        return found if also is None else np.where(~is_missing(also) & (found == ""), also, found)

    def step(self, batch: Evaluation) -> Column:
        found = batch.columns.get(LISTED + self.text)
        if found is None:
            found = self.matches(batch.columns, batch.size)
        if (is_unknown := is_missing(found)).any():
            self.item(batch)  # A missing value comes first among the causes.
            value = self.text.rpartition(" in ")[0]
            batch.gaps.append((f"{value} is not {self.matcher.holds}", is_unknown))
        return np.where(is_unknown, np.nan, found != "")


def read_members(
    members: frozenset[str], read: Callable[[str], Any], purpose: Hashable
) -> Mapping[str, Any]:
    """`read` of each of a list's members. A long list's next version reads only its new ones.

    `purpose` names the list, and all that `read` depends on.
    """
    if len(members) < _WORTH_KEEPING:
        return {member: read(member) for member in members}
    before, known = _kept.get(purpose, (frozenset[str](), {}))
    if before is not members:
        added = {member: read(member) for member in members - before}
        # In order, so that sorting the results costs little more than one pass.
        known = {**known, **dict(sorted(added.items(), key=lambda item: str(item[1])))}
        for member in before - members if len(known) > len(members) else ():
            del known[member]
    _kept.pop(purpose, None)
    _kept[purpose] = members, known
    for oldest in list(_kept)[:-_MOST_KEPT]:
        _kept.pop(oldest, None)
    return known
