"""The columns of the table of decisions that `score` gives."""

import pyarrow as pa

from riskstream.core.project.model import Flow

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
