"""Arranges the steps of a plan's conditions, so that those of one sort run together."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from riskstream.core.columns import Integers
from riskstream.core.expressions import stages, steps
from riskstream.core.expressions.networks import NetworkIndex, Networks
from riskstream.core.expressions.patterns import PatternIndex, Patterns
from riskstream.core.expressions.stages import Stage
from riskstream.core.expressions.steps import Operation

_MOST_INDEXED = 1000
"""A longer list is not copied into an index."""

_Store = Literal["truths", "numbers", "texts"]
_MakeStage = Callable[[Integers, Integers, Sequence[Any]], Stage]
_LOGIC: dict[type, _MakeStage] = {
    steps.AllOf: stages.Conjunctions,
    steps.AnyOf: stages.Disjunctions,
    steps.Not: stages.Negations,
}
_MEMBERS = partial(stages.Searches, lambda own: stages.MemberIndex([s.members for s in own]))
_SEARCHES: dict[type, _MakeStage] = {
    Patterns: partial(stages.Searches, lambda own: PatternIndex([s.apply for s in own])),
    Networks: partial(stages.Searches, lambda own: NetworkIndex([s.apply for s in own])),
}


class Place(NamedTuple):
    """Where in a sheet a step's values are, and after how many rounds of stages."""

    store: _Store
    slot: int
    depth: int


class Layout:
    """Gives each distinct step a place in the sheet, and a stage."""

    def __init__(self) -> None:
        self.sizes: Counter[_Store] = Counter()
        self.leaves: dict[Place, Operation] = {}
        self.constants: dict[int, float | str] = {}
        self._places: dict[Hashable, Place] = {}
        self._groups: dict[tuple[int, _MakeStage, Hashable], list[tuple[Any, ...]]] = {}

    def read(self, step: Operation, store: _Store | None = None) -> Place:
        """Where a step's values are: among the truths if that is asked for, and else as a
        column.
        """
        place = self._place(step)
        if (place.store == "truths") == (store == "truths"):
            return place
        if place not in self._places:
            make = stages.AsTruths if store else stages.AsNumbers
            self._places[place] = self._staged(step, store or "numbers", make, None, [place])
        return self._places[place]

    def causes(self, step: Operation) -> Iterator[tuple[str | None, Place]]:
        """The causes that a step would note, in their order. None stands for an opaque step's."""
        for operand in step.operands[step.quiet :]:
            yield from self.causes(operand)
        if step.cause or isinstance(step, steps.Opaque):
            yield step.cause, self._place(step)

    def calls(self, step: Operation) -> Iterator[Place]:
        if isinstance(step, steps.Opaque):
            yield self._place(step)
        for operand in step.operands:
            yield from self.calls(operand)

    def stages(self) -> list[Stage]:
        found = []
        for (_, make, _), group in sorted(self._groups.items(), key=lambda item: item[0][0]):
            slots, operands, own = zip(*group, strict=True)
            found.append(make(np.array(slots), np.array(operands).T.copy(), own))
        return found

    def _place(self, step: Operation) -> Place:
        key = (step.key,) if isinstance(step, steps.Opaque) else step
        if (place := self._places.get(key)) is None:
            place = self._places[key] = self._add(step)
        return place

    def _add(self, step: Operation) -> Place:
        store: _Store = "texts" if step.gives_text else "numbers"
        if not step.operands:
            place = self._new(store, 0)
            if isinstance(step, steps.Constant) and store == "numbers":
                self.constants[place.slot] = step.value
            else:
                self.leaves[place] = step
            return place
        if make := _LOGIC.get(type(step)):
            operands = [self.read(operand, "truths") for operand in step.operands]
            return self._staged(step, "truths", make, len(operands), operands)
        first = self.read(step.operands[0])
        match step:
            case steps.Compare(operands=(subject, steps.Constant(value=str() as text))):
                member = steps.Member((subject,), frozenset([text]))
                return self._place(member if step.apply is operator.eq else steps.Not((member,)))
            case steps.Compare(operands=(_, steps.Constant())):
                return self._staged(step, "truths", stages.Thresholds, step.apply, [first])
            case steps.Member(members=members) if len(members) <= _MOST_INDEXED:
                return self._staged(step, "truths", _MEMBERS, first, [first])
            case steps.Calculate(apply=test) if type(test) in _SEARCHES:
                return self._staged(step, "truths", _SEARCHES[type(test)], first, [first])
        operands = list(map(self.read, step.operands))
        has_text = any(own.gives_text for own in (step, *step.operands))
        if has_text or isinstance(step, steps.Member):
            return self._staged(step, store, stages.OneByOne, len(operands), operands)
        if isinstance(step, steps.Compare):
            return self._staged(step, "truths", stages.Comparisons, step.apply, operands)
        sort: Any = step.apply if isinstance(step, steps.Calculate) else type(step)
        return self._staged(step, store, stages.Calculations, (sort, len(operands)), operands)

    def _staged(
        self, step: Operation, store: _Store, make: _MakeStage, sort: Hashable, of: list[Place]
    ) -> Place:
        """Puts a step into the first stage of its sort that comes after those of its operands."""
        place = self._new(store, 1 + max(operand.depth for operand in of))
        group = self._groups.setdefault((place.depth, make, sort), [])
        group.append((place.slot, [operand.slot for operand in of], step))
        return place

    def _new(self, store: _Store, depth: int) -> Place:
        self.sizes[store] += 1
        return Place(store, self.sizes[store] - 1, depth)
