"""The table of decisions that `score` gives."""

from collections.abc import Callable, Generator, Iterable

import msgspec
import numpy as np
import pyarrow as pa

from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events, fingerprints
from riskstream.core.records import OUTCOMES
from riskstream.core.times import format_times
from riskstream.decisions.policy import APPROVE, Policy
from riskstream.inference.registry.model import Model
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.offline.models import BATCH_ROWS, in_batches, open_decider

_OUTPUT_TYPES = {"category": pa.string(), "number": pa.float64(), "boolean": pa.bool_()}
_REASON = {
    "code": pa.string(),
    "text": pa.string(),
    "customer_safe": pa.bool_(),
    "contribution": pa.float64(),
}


def decision_schema(flow: Flow) -> pa.Schema:
    is_credit = flow.kind == "credit"
    reasons = pa.list_(pa.struct(_REASON | ({"kind": pa.string()} if is_credit else {})))
    columns = {
        "schema": pa.int64(),
        **dict.fromkeys(
            ("decision_id", "flow", "event_id", "event_time", "decided_at"), pa.string()
        ),
        "outcome": pa.string(),
        "score": pa.float64(),
        "reasons": reasons,
        **dict.fromkeys(("model", "policy", "tier", "mode"), pa.string()),
        **dict.fromkeys(("late", "recorded"), pa.bool_()),
    }
    offer = {
        "limit": pa.float64(),
        "term_months": pa.int64(),
        **dict.fromkeys(("apr", "instalment", "expected_loss"), pa.float64()),
        **dict.fromkeys(("at_min_apr", "counter"), pa.bool_()),
        "reasons": reasons,
    }
    credit = {"points": pa.int64(), "grade": pa.string(), "offer": pa.struct(offer)}
    columns |= credit if is_credit else {}
    tables = (table for arm in flow.arms for table in arm.decision_tables)
    outputs = {name: pa.float64() for table in tables for name in table.outputs}
    outputs |= {name: _OUTPUT_TYPES[output.type] for name, output in flow.outputs.items()}
    if outputs:
        columns["outputs"] = pa.struct(outputs)
    if flow.experiment:
        columns["experiment"] = pa.struct(dict.fromkeys(("name", "arm"), pa.string()))
    return pa.schema(columns)


def decision_tables(
    project: Project, flow: Flow, model: Model | None, parts: Iterable[Events], triton: str | None
) -> Generator[pa.Table, None, None]:
    """The decisions of events that have their features, on `triton` if it is given."""
    schema = decision_schema(flow)
    with open_decider(project, flow, model, triton) as decide:

        def in_full(batch: Events) -> pa.Table:
            return pa.Table.from_pylist(msgspec.to_builtins(decide(batch)), schema)

        table: Callable[[Events], pa.Table] = in_full
        # Only trees are sure to give an event the same score in a batch of another size.
        is_steady = not model or (model.has_trees and not triton)
        is_plain = flow.kind != "credit" and not {"outputs", "experiment"} & set(schema.names)
        if is_steady and is_plain and not project.plugins.functions:
            table = _ApprovalCopier(project, flow, model, in_full).table
        yield from map(table, in_batches(parts, BATCH_ROWS))


class _ApprovalCopier:
    """Makes a batch's table with only one of its approvals decided in full.

    Most payments are approved, and approvals have no reasons. They differ only in their ids, times
    and scores, which are worked out a column at a time.
    """

    def __init__(
        self,
        project: Project,
        flow: Flow,
        model: Model | None,
        in_full: Callable[[Events], pa.Table],
    ) -> None:
        self._flow, self._in_full = flow, in_full
        self._decider = OfflineDecider(project, flow, model) if model else None
        self._policy = Policy.of_model(project, flow, model)

    def table(self, events: Events) -> pa.Table:
        scores = self._decider.scores(events) if self._decider else np.full(len(events), np.nan)
        is_approved = self._policy.judge(events.columns, scores).outcomes == APPROVE
        first = is_approved.argmax()
        is_decided = ~is_approved
        is_decided[first] = True
        decided = self._in_full(events.take(np.flatnonzero(is_decided)))
        places = np.cumsum(is_decided) - 1
        if decided["outcome"][places[first]].as_py() != OUTCOMES[APPROVE] and not is_decided.all():
            return self._in_full(events)  # A managed list has changed between the two judgements.
        table = decided.take(np.where(is_decided, places, places[first]))

        prints = fingerprints(events, list(self._flow.fields))
        pairs = zip(events.digests, prints, strict=True)
        own: dict[str, object] = {
            "decision_id": [(digest[:8] + fingerprint).hex() for digest, fingerprint in pairs],
            "event_id": events.ids,
        }
        if "time" in self._flow.fields:
            own["event_time"] = format_times(events.as_sent["time"])
        if self._decider:
            own["score"] = scores
        for name, values in own.items():
            place = table.schema.get_field_index(name)
            table = table.set_column(place, name, pa.array(values, table[name].type))
        return table
