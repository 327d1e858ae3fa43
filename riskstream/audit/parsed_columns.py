"""A flow's decisions among parsed audit records, as columns."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from riskstream.audit.columns import LoggedDecisions, Row, value_columns, variable_kinds
from riskstream.audit.parsed import ParsedAudits
from riskstream.core.columns import Integers
from riskstream.core.project.model import Flow
from riskstream.core.records import Value
from riskstream.decisions.pipeline.decider import INVALID_EVENT


class DecisionReader:
    """Picks a flow's usable records, and decodes their features without a dictionary for each."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._computed = variable_kinds(flow, computed=True)
        names = {f"feature_{place}": name for place, name in enumerate(self._computed)}
        fields: list[Any] = [(name, Value, None) for name in names]
        features = msgspec.defstruct("Features", fields, rename=names, gc=False)
        self._decode = msgspec.json.Decoder(features).decode

    def read(self, parsed: ParsedAudits) -> tuple[Integers, LoggedDecisions]:
        """The flow's usable records, less repeats: their rows in `parsed`, and their columns."""
        rows, features = self._usable(parsed)

        def own(column: Sequence[Any]) -> Sequence[Any]:
            return column if len(rows) == len(parsed) else [column[row] for row in rows]

        logged = LoggedDecisions.of_fields(
            self._flow,
            lambda name: own(parsed.events if name == "event" else parsed[name]),
            value_columns(features, self._computed),
            np.array(own(parsed.event_us), np.float64),
            np.array(own(parsed.decided_us), np.float64),
        )
        return np.array(rows, np.int64), logged

    def _usable(self, parsed: ParsedAudits) -> tuple[list[int], list[Row]]:
        rows: list[int] = []
        features: list[Row] = []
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
