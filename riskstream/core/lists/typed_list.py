"""A list that has a type, and how a batch's values are looked up in it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from riskstream.core.columns import Column, Columns, Numbers, Texts, is_missing, texts
from riskstream.core.expressions.expression import Kind
from riskstream.core.lists.index import AsOf, FixedMembers, ManagedMembers
from riskstream.core.lists.managed import ManagedList
from riskstream.core.lists.types import LIST_TYPES, ListType, Values
from riskstream.core.names import similarity
from riskstream.core.runtime.impairments import IMPAIRMENTS

DEFAULT_SIMILARITY = 0.9
LIST_TIME = "<list time>"
"""The column with the past moment as of which each event is looked up. Without it, that is now.
With NaN, as in a flow's tests, managed lists are empty."""
_REDONE = "<redone entries>"
_NAMES_AT_ONCE = 64


def rule_author(flow: str, rule: str = "") -> str:
    """The author of a rule's entries. With no rule, what those of all the flow's begin with."""
    return f"rule {flow}/{rule}"


def as_of_columns(flow: str, times_us: Numbers) -> dict[str, Column]:
    """The columns that have a history's events looked up as of their own times.

    What the flow's rules added in that period is left out, as the history is decided afresh.
    """
    redone = np.empty(len(times_us), object)
    redone.fill((rule_author(flow), times_us.min(initial=np.inf)))
    return {LIST_TIME: times_us, _REDONE: redone}


@dataclass(frozen=True, eq=False)
class TypedList:
    """A list whose entries are checked and normalised. It is managed, or in the project file."""

    name: str
    type: ListType
    source: FixedMembers | ManagedList
    kinds: frozenset[Kind]
    least_similarity: float = DEFAULT_SIMILARITY
    is_inferred: bool = False
    """Whether the type is only evident from its members. A value that does not fit is then simply
    not in it, as for any plain list."""

    @property
    def managed(self) -> ManagedList | None:
        return self.source if isinstance(self.source, ManagedList) else None

    @property
    def members(self) -> FixedMembers | ManagedMembers:
        return self.source.members if isinstance(self.source, ManagedList) else self.source

    @property
    def holds(self) -> str:
        return self.type.holds

    def refusal(self, kind: Kind) -> str | None:
        if kind in self.kinds:
            return None
        fitting = kind.name.lower()
        if fitting in LIST_TYPES and kind is not Kind.TEXT:
            advice = f"keep a list with 'of: {fitting}' for it"
        else:
            advice = (
                f"make it a field of the type {'card' if Kind.CARD in self.kinds else 'entity'}"
            )
        return f"the list {self.name} is of the type {self.type.name}; {advice}"

    def match(self, values: Texts, groups: Texts | None, columns: Columns) -> Texts:
        """The entry that each value matches, "" for none, or None if it cannot be looked up."""
        as_of = _as_of(columns)
        is_unread = self.managed and as_of and np.isnan(as_of.times_us).all()
        members = FixedMembers([]) if is_unread else self.members
        if members.shapes and groups is not None and not (as_of and np.isnan(as_of.times_us).all()):
            self._check_groups(values, groups)
        given = [None] * len(values) if groups is None else groups.tolist()
        probes = self.type.probes(values.tolist(), given, members.shapes)
        own = next(probes)
        unknown = is_missing(values if self.is_inferred else texts(own))
        found = np.full(len(values), "", object)
        for keys in (own, *probes, *self._alike(own, members)):
            if (hits := ~np.isnan(members.listed_until(keys, as_of))).any():
                found = np.where(hits & (found == ""), texts(keys), found)
        found[unknown & (found == "")] = None
        return found

    def _alike(self, names: Values, members: FixedMembers | ManagedMembers) -> Iterator[Values]:
        """For a list of names: each name's closest entry, then its second closest, and so on."""
        if self.type.name != "name":
            return
        distinct = list(dict.fromkeys(filter(None, names)))
        alike: dict[str | None, list[str]] = {}
        for start in range(0, len(distinct), _NAMES_AT_ONCE):
            part = distinct[start : start + _NAMES_AT_ONCE]
            found = [index.alike(part, self.least_similarity) for index in members.name_indexes]
            for name, *lists in zip(part, *found, strict=True):
                ranked = {(-similarity(name, entry), entry) for own in lists for entry in own}
                alike[name] = [entry for _, entry in sorted(ranked)]
        yield from zip_longest(*(alike.get(name, ()) for name in names))

    def _check_groups(self, values: Texts, groups: Texts) -> None:
        if is_missing(groups).all() and not is_missing(values).all():
            text = (
                "its prefixes or whole domains cannot match some events, which came with a token "
                "or a hash, as those from an archive do; list the values, or test a field of its "
                "own"
            )
            IMPAIRMENTS.report("list_unmatchable", self.name, text, "warning", for_s=300)


def _as_of(columns: Columns) -> AsOf | None:
    if (times_us := columns.get(LIST_TIME)) is None:
        return None
    redone = columns.get(_REDONE)
    return AsOf(times_us, *(redone[0] if redone is not None and len(redone) else ()))


def managed_lists(lists: Mapping[str, TypedList]) -> dict[str, ManagedList]:
    return {name: own.managed for name, own in lists.items() if own.managed}


def type_named(name: str, hash_card: Callable[[str], str], calling_code: str = "") -> ListType:
    return LIST_TYPES[name](name, hash_card, calling_code)
