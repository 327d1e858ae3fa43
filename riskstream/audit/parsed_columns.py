"""A flow's decisions among parsed audit records, as columns."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from riskstream.audit.columns import (
    LoggedDecisions,
    had_features,
    is_number,
    value_column,
    value_columns,
)
from riskstream.audit.parsed import ParsedAudits
from riskstream.core.columns import Column, Integers, texts
from riskstream.core.project.model import Flow
from riskstream.core.records import Value
from riskstream.decisions.pipeline.decider import INVALID_EVENT

_Features = tuple[Value, ...]


class DecisionReader:
    """Gives what `LoggedDecisions.of` would, without making a dictionary for each event."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        kinds = {name: own.kind for name, own in flow.variables.items()}
        self._given = {name: kind for name, kind in kinds.items() if name not in flow.computed}
        computed = {name: kind for name, kind in kinds.items() if name in flow.computed}
        self._numbers = [name for name, kind in computed.items() if is_number(kind)]
        self._computed = {name: computed[name] for name in self._numbers} | computed
        """With the numbers first."""
        names = {f"feature_{place}": name for place, name in enumerate(self._computed)}
        fields: list[Any] = [(name, Value, None) for name in names]
        features = msgspec.defstruct("Features", fields, rename=names, gc=False)
        self._decode = msgspec.json.Decoder(features).decode

    def read(self, parsed: ParsedAudits) -> tuple[Integers, LoggedDecisions]:
        """The flow's usable records, less repeats: their rows in `parsed`, and their columns."""
        rows, features = self._usable(parsed)

        def own(column: Sequence[Any]) -> Sequence[Any]:
            return column if len(rows) == len(parsed) else [column[row] for row in rows]

        decided_us = np.array(own(parsed.decided_us), np.float64)
        event_us = np.array(own(parsed.event_us), np.float64)
        columns = value_columns(own(parsed.events), self._given) | self._feature_columns(features)
        has_features = map(had_features, own(parsed["tier"]), own(parsed["tier_cause"]))
        logged = LoggedDecisions.of_columns(
            list(own(parsed["event_id"])),
            {name: columns[name] for name in self._flow.variables},
            np.where(np.isnan(event_us), decided_us, event_us),
            decided_us,
            scores=np.array(own(parsed["score"]), np.float64),
            models=texts(own(parsed["model"])),
            declined=texts(own(parsed["outcome"])) == "decline",
            is_live=texts(own(parsed["mode"])) == "live",
            is_complete=np.array(own(parsed["history_complete"]), bool),
            propensities=np.array(own(parsed["propensity"]), np.float64),
            has_features=np.fromiter(has_features, bool, len(rows)),
        )
        return np.array(rows, np.int64), logged

    def _usable(self, parsed: ParsedAudits) -> tuple[list[int], list[_Features]]:
        rows, features = [], []
        name, decode = self._flow.name, self._decode
        facts = (parsed[own] for own in ("flow", "repeat", "shortened", "tier_cause", "features"))
        records = zip(*facts, parsed.events, strict=True)
        for row, (flow, is_repeat, is_shortened, cause, text, event) in enumerate(records):
            if flow != name or is_repeat or is_shortened or cause == INVALID_EVENT or event is None:
                continue
            try:
                features.append(astuple(decode(text)))
            except (ValueError, RecursionError):  # No worker wrote this record.
                continue
            rows.append(row)
        return rows, features

    def _feature_columns(self, rows: Sequence[_Features]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        if count := len(self._numbers):
            with suppress(ValueError):  # There is a text from before a feature's type was changed.
                values = chain.from_iterable(map(itemgetter(slice(count)), rows))
                numbers = np.fromiter(values, np.float64, len(rows) * count).reshape(-1, count)
                columns.update(zip(self._numbers, numbers.T, strict=True))
        for place, (name, kind) in enumerate(self._computed.items()):
            if name not in columns:
                columns[name] = value_column([row[place] for row in rows], kind)
        return columns
