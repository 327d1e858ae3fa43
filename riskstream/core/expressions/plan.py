"""Evaluates many conditions together, with the results that each gives by itself.

A step that several have in common is run once. `layout.py` sorts the steps into the stages of
`stages.py`, so that a batch costs a few dozen matrix operations, and not a few for each condition.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from riskstream.core.columns import Column, Columns, Mask, is_missing
from riskstream.core.expressions import steps
from riskstream.core.expressions.expression import UNEXPLAINED, Evaluation, Expression
from riskstream.core.expressions.layout import Layout, Place
from riskstream.core.expressions.stages import UNKNOWN, Sheet, Truths
from riskstream.core.expressions.steps import Operation

_MOST_CELLS, _FEWEST_EVENTS = 2_000_000, 64
"""A large batch is taken in parts, whose matrices have at most so many cells."""


class Plan:
    """Conditions of one scope, arranged to be run together. Threads may share it."""

    def __init__(self, conditions: Sequence[Expression]) -> None:
        layout = Layout()
        roots = [_operation(condition) for condition in conditions]
        self._roots = np.array([layout.read(root, "truths").slot for root in roots], np.int64)
        self._causes = [list(dict.fromkeys(layout.causes(root))) for root in roots]
        self._calls = {
            number: calls
            for number, root in enumerate(roots)
            if (calls := list(layout.calls(root)))
        }
        self._leaves, self._sizes = layout.leaves, layout.sizes
        self._stages = layout.stages()
        constants = layout.constants
        self._constant_slots = np.array(list(constants), np.int64)
        self._constants = np.array(list(constants.values())).reshape(-1, 1)
        self._part_size = max(_MOST_CELLS // max(self._sizes.total(), 1), _FEWEST_EVENTS)

    def run(self, columns: Columns, size: int) -> Iterator["Part"]:
        """The results, for one run of events after another."""
        evaluations: dict[Place, Evaluation] = {}
        inputs: list[tuple[Place, Column]] = []
        for place, step in self._leaves.items():
            if isinstance(step, steps.Named):
                inputs.append((place, columns[step.name]))
                continue
            evaluations[place] = Evaluation(columns, size)
            with np.errstate(all="ignore"):
                inputs.append((place, step(evaluations[place])))
        for start in range(0, size, self._part_size):
            rows = slice(start, min(start + self._part_size, size))
            sheet = self._filled(inputs, rows)
            yield Part(
                rows, sheet.truths[self._roots], sheet, evaluations, self._causes, self._calls
            )

    def _filled(self, inputs: list[tuple[Place, Column]], rows: slice) -> Sheet:
        size = rows.stop - rows.start
        truths = np.empty((self._sizes["truths"], size), np.int8)
        numbers = np.empty((self._sizes["numbers"], size))
        sheet = Sheet(truths, numbers, [np.empty(0)] * self._sizes["texts"])
        numbers[self._constant_slots] = self._constants
        for place, column in inputs:
            getattr(sheet, place.store)[place.slot] = column[rows]
        with np.errstate(all="ignore"):
            for stage in self._stages:
                stage.run(sheet)
        return sheet


@dataclass(frozen=True)
class Part:
    """What a plan's conditions give for a run of a batch's events."""

    rows: slice
    truths: Truths
    """`FALSE`, `UNKNOWN` or `TRUE`, with a row for each condition and a column for each event."""
    _sheet: Sheet
    _evaluations: dict[Place, Evaluation]
    _causes: list[list[tuple[str | None, Place]]]
    _calls: dict[int, list[Place]]

    def unknown(self) -> Iterator[tuple[int, str, list[int]]]:
        """In the conditions' order: one that came out missing, a cause, and the batch's rows."""
        is_unknown = self.truths == UNKNOWN
        masks: dict[Place, Mask] = {}
        for number in np.flatnonzero(is_unknown.any(axis=1)).tolist():
            (rows,) = is_unknown[number].nonzero()
            for cause, mask in self._gaps(number, masks):
                if len(own := rows[mask[rows]]):
                    yield number, cause, (own + self.rows.start).tolist()
                    if len(own) == len(rows):
                        break
                    rows = rows[~mask[rows]]
            else:
                yield number, UNEXPLAINED, (rows + self.rows.start).tolist()

    def failures(self) -> Iterator[tuple[int, str, list[int]]]:
        """Likewise each way in which a plugin's function failed."""
        for number, places in self._calls.items():
            for place in places:
                for cause, mask in self._evaluations[place].failures:
                    yield (
                        number,
                        cause,
                        (np.flatnonzero(mask[self.rows]) + self.rows.start).tolist(),
                    )

    def _gaps(self, number: int, masks: dict[Place, Mask]) -> Iterator[tuple[str, Mask]]:
        for cause, place in self._causes[number]:
            if cause is None:
                yield from ((text, own[self.rows]) for text, own in self._evaluations[place].gaps)
                continue
            if place not in masks:
                values = getattr(self._sheet, place.store)[place.slot]
                masks[place] = values == UNKNOWN if place.store == "truths" else is_missing(values)
            yield cause, masks[place]


def _operation(condition: Expression) -> Operation:
    step = condition.step
    return step if isinstance(step, Operation) else steps.Opaque((), step, step)
