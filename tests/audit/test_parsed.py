"""One pass over audit records gives the archive's rows and the drift agent's columns."""

import json
from dataclasses import fields
from zlib import crc32

import numpy as np

from riskstream.audit.archive.rows import audit_table
from riskstream.audit.archive.store import archive_key, as_table
from riskstream.audit.archive.tags import rows_tagged
from riskstream.audit.columns import LoggedDecisions, read_record
from riskstream.audit.parsed import ParsedAudits
from riskstream.audit.parsed_columns import DecisionReader
from tests.support.program import write_project

PROJECT = """
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan}
    fields: {shop: category}
    features:
      count: {by: card, agg: count, window: 1d}
      is_large: amount > 5
      name: lower(shop)
"""
TIME = "2025-03-01T00:00:00.000001Z"
TIME_US = 1_740_787_200_000_001


def record(number, decision=(), **changes):
    decided = {"decision_id": f"{number:032x}", "flow": "transactions", "event_id": f"p{number}"}
    decided |= {"event_time": TIME, "decided_at": TIME, "outcome": "decline", "score": 0.25}
    decided |= {"reasons": [], "model": "transactions/1", "policy": "p", "tier": "local"}
    decided |= {"mode": "live", "late": False, "recorded": True, **dict(decision)}
    audit = {"decision": decided, "event": {"time": TIME, "amount": number, "shop": "Café"}}
    audit |= {"features": {"name": "café", "count": number, "is_large": True}, "rules": []}
    audit |= {"history_complete": True, "tier_cause": None, "repeat": False, "timings": {}}
    audit |= {"source": {"topic": "t", "partition": 0, "offset": 0}, **changes}
    return json.dumps(audit, ensure_ascii=False).encode()


def test_the_table_has_each_record_as_it_came_and_nothing_that_is_not_one():
    good = record(1)
    broken_text = good.replace(b'"policy": "p"', b'"policy": "\xff"')
    parsed = ParsedAudits([None, good, b"{}", broken_text, record(2, {"decided_at": "noon"})])
    assert (parsed.places, parsed.rejected) == ([1], [0, 2, 3, 4])
    event = json.dumps(json.loads(good)["event"], ensure_ascii=False)
    row = (archive_key("transactions", "p1"), "transactions", "p1", TIME_US, True, True, event)
    row += (TIME_US, "decline", 0.25, "transactions/1", 3, 7, good.decode())
    table = audit_table(parsed, [3], [7])
    assert table.equals(as_table("audit", [row]))
    assert table["tags"][0].as_py()[4:] == crc32("Café".encode()).to_bytes(4, "little")


def test_an_odd_record_is_archived_and_tagged_but_not_watched(tmp_path):
    odd = [record(1, repeat="maybe"), record(2, event={"shop": "Inn", "more": [1]}), record(3)]
    parsed = ParsedAudits(odd)
    tags = audit_table(parsed, [0] * 3, range(3))["tags"]
    assert rows_tagged(tags, ["Inn", f"{1:032x}"]).tolist() == [0, 1]
    flow = write_project(tmp_path, PROJECT).flow("transactions")
    assert DecisionReader(flow).read(parsed)[1].events.ids == ["p3"]


def test_the_columns_are_those_of_records_that_are_read_one_by_one(tmp_path):
    flow = write_project(tmp_path, PROJECT).flow("transactions")
    usual = [record(0), record(1, {"event_time": None, "score": None, "model": None})]
    unusual = [
        record(2, repeat=True),
        record(3, shortened=True),
        record(4, tier_cause="invalid_event"),
        record(5, {"flow": "other"}),
        record(6, {"event_time": "2031-01-01T02:00:00+02:00", "mode": "shadow"}, propensity=0.5),
        record(7, {"tier": "rules"}, features={}, tier_cause="redis_down", history_complete=False),
        record(8, features={"count": "once a text", "name": 3, "dropped": 1}),
    ]
    for records, used in ((usual, [0, 1]), (usual + unusual, [0, 1, 6, 7, 8])):
        rows, found = DecisionReader(flow).read(ParsedAudits(records))
        assert rows.tolist() == used
        expected = LoggedDecisions.of(flow, [read_record(records[row]) for row in used])
        assert found.events.ids == expected.events.ids
        np.testing.assert_equal(found.events.columns, expected.events.columns)
        for field in fields(found)[1:]:
            np.testing.assert_equal(getattr(found, field.name), getattr(expected, field.name))
    assert found.has_features.tolist() == [True, True, True, False, True]
