"""`audit export`: decisions as flat rows."""

from collections.abc import Iterator

import msgspec
import pyarrow as pa

from riskstream.audit.archive.store import archive_key, first_day_with_events
from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.audit.reviews.verdicts import standing_verdict
from riskstream.core.expressions.expression import Kind
from riskstream.core.records import Audit, Decision, Value, Verdict

_DECISION = {
    **dict.fromkeys(("decision_id", "flow", "event_id", "event_time", "decided_at"), pa.string()),
    "outcome": pa.string(),
    "score": pa.float64(),
    **dict.fromkeys(("model", "policy", "tier", "mode"), pa.string()),
    **dict.fromkeys(("late", "recorded"), pa.bool_()),
}
_AUDIT = {"tier_cause": pa.string(), "history_complete": pa.bool_(), "propensity": pa.float64()}
_TEXTS = ("reason_codes", "reasons", "rules_fired", "rules_failed", "other_values")
_OFFER = {
    **dict.fromkeys(("limit", "term_months", "apr", "instalment"), pa.float64()),
    "counter": pa.bool_(),
}
_CREDIT = {"points": pa.int64(), "grade": pa.string()}
_CREDIT |= {f"offer.{name}": type_ for name, type_ in _OFFER.items()}
_FINAL = {
    **dict.fromkeys(("final_outcome", "verdict_by", "verdict_at", "verdict_reasons"), pa.string()),
    "overridden": pa.bool_(),
}
_FINAL_CREDIT = {f"final_offer.{name}": type_ for name, type_ in _OFFER.items()}
_PARTS = ("event", "features")


class DecisionExporter:
    """Turns the decisions that pass a filter into tables that all have one schema.

    The flows' present fields and features get columns. Values that fit none go into `other_values`.
    """

    def __init__(self, log: AuditLog, wanted: DecisionFilter) -> None:
        self._log = log
        self._wanted = wanted
        self._types: dict[tuple[str, str], type] = {}
        flows = [flow for flow in log.project.flows.values() if wanted.flow in (None, flow.name)]
        for part in _PARTS:
            for flow in flows:
                for name in flow.fields if part == "event" else flow.computed:
                    self._types.setdefault((part, name), _type_of(flow.variables[name].kind, part))
        arrow = {str: pa.string(), float: pa.float64(), bool: pa.bool_()}
        values = {".".join(place): arrow[type_] for place, type_ in self._types.items()}
        self._credit = _CREDIT if any(flow.lending for flow in flows) else {}
        texts = dict.fromkeys(_TEXTS, pa.string())
        self._final = _FINAL | (_FINAL_CREDIT if self._credit else {})
        self.schema = pa.schema(_DECISION | _AUDIT | texts | values | self._credit | self._final)

    def tables(self, task: str) -> Iterator[pa.Table]:
        """The rows in batches. `task` titles the progress bar."""
        wanted = self._wanted
        verdicts = self._log.verdict_log.by_event(
            wanted.flow, first_day_with_events(wanted.from_us)
        )
        return (self._table(audits, verdicts) for audits in self._log.scan(wanted, task))

    def _table(self, audits: list[Audit], verdicts: dict[int, list[Verdict]]) -> pa.Table:
        columns: dict[str, list[Value]] = {
            **{name: [getattr(a.decision, name) for a in audits] for name in _DECISION},
            **{name: [getattr(a, name) for a in audits] for name in _AUDIT},
            "reason_codes": [" ".join(r.code for r in a.decision.reasons) for a in audits],
            "reasons": [" | ".join(r.text for r in a.decision.reasons) for a in audits],
        }
        for name in self._credit:
            columns[name] = [_credit_value(audit.decision, name) for audit in audits]
        finals = [_final_values(audit.decision, verdicts) for audit in audits]
        columns |= {name: [own.get(name) for own in finals] for name in self._final}
        for status in ("fired", "failed"):
            columns[f"rules_{status}"] = [
                " ".join(rule.name for rule in a.rules if rule.status == status) for a in audits
            ]
        cells: dict[tuple[str, str], list[Value]] = {p: [None] * len(audits) for p in self._types}
        others: list[Value] = []
        for row, audit in enumerate(audits):
            rest = {}
            for part in _PARTS:
                for name, value in getattr(audit, part).items():
                    fits = type(value) is self._types.get((part, name))
                    if fits:
                        cells[part, name][row] = value
                    elif value is not None:
                        rest[f"{part}.{name}"] = value
            others.append(msgspec.json.encode(rest).decode() if rest else None)
        columns |= {".".join(place): values for place, values in cells.items()}
        return pa.table(columns | {"other_values": others}, self.schema)


def _final_values(d: Decision, verdicts: dict[int, list[Verdict]]) -> dict[str, Value]:
    verdict = standing_verdict(d, verdicts.get(archive_key(d.flow, d.event_id), ()))
    last = verdict or d
    values: dict[str, Value] = {"final_outcome": last.outcome, "overridden": False}
    if verdict:
        reasons = verdict.offer.reasons if verdict.offer else verdict.reasons or ()
        values["verdict_by"] = verdict.by
        values["verdict_at"] = verdict.decided_at
        values["verdict_reasons"] = " | ".join(reason.text for reason in reasons)
        values["overridden"] = bool(verdict.overrides)
    if last.offer:
        values |= {f"final_offer.{name}": getattr(last.offer, name) for name in _OFFER}
    return values


def _credit_value(decision: Decision, name: str) -> Value:
    owner = decision.offer if name.startswith("offer.") else decision
    value = getattr(owner, name.removeprefix("offer."), None)
    return None if value is msgspec.UNSET else value


def _type_of(kind: Kind, part: str) -> type:
    """A column's Python type. Records hold features that are times or truth values as numbers."""
    if kind.is_text or (kind is Kind.TIME and part == "event"):
        return str
    return bool if kind is Kind.TRUTH and part == "event" else float
