"""What a backtest of a draft counts, with no model and hardly a label."""

import asyncio

import msgspec
import pytest

from riskstream.audit.archive.rows import label_row
from riskstream.audit.archive.store import Archive
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.runtime.storage import BusyError
from riskstream.web.governance import list_edits
from riskstream.web.governance.draft_effects import backtest_draft, draft_effects
from riskstream.web.governance.jobs import JobRunner
from riskstream.web.governance.project_files import ProjectFiles
from tests.support.archive import audit_row
from tests.support.payments import at
from tests.support.program import write_project

PROJECT = """
lists: {shops: []}
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, merchant: shop}
    features: {is_listed: merchant in shops}
    rules: [{name: listed, when: is_listed, then: review}]
"""


def row(number, shop):
    decision = {"flow": "transactions", "event_id": f"p{number}", "outcome": "approve"}
    decision |= dict.fromkeys(("event_time", "decided_at"), at(minutes=number))
    decision |= {"score": None, "model": None, "policy": "p", "mode": "live", "tier": "rules"}
    decision |= {"decision_id": f"{number:032}", "reasons": [], "late": False, "recorded": True}
    event = {"amount": 10 * number, "merchant": shop}
    record = {"decision": decision, "event": event, "features": {"is_listed": False}}
    record |= {"rules": [], "history_complete": True, "tier_cause": None, "repeat": False}
    record |= {"source": {"topic": "t", "partition": 0, "offset": number}, "timings": {}}
    return audit_row(msgspec.json.encode(record), 0, number)


@pytest.fixture
def drafted(tmp_path):
    write_project(tmp_path, PROJECT)
    files = ProjectFiles.read(tmp_path)
    return files, list_edits.plan_list_edit(files, "shops", ["s1"], [], False)


def test_a_new_member_counts_through_a_feature_and_a_repeat_counts_once(drafted):
    archive = Archive(drafted[0].project.archive)
    assert draft_effects(*drafted) == []
    archive.write("audit", [row(1, "s1"), row(2, "s2"), row(3, "s1")])
    archive.write("audit", [row(3, "s1")])
    archive.write("labels", [label_row(LabelReport("transactions", "p1", True, 0, None, None))])
    (effect,) = draft_effects(*drafted)
    (shift,) = effect.shifts
    assert (effect.total.events, shift.before, shift.after) == (3, "approve", "review")
    assert (shift.tally.events, shift.tally.bad, shift.tally.good, shift.amount) == (2, 1, 0, 40)
    assert [(e.event_id, e.label) for e in effect.examples] == [("p3", None), ("p1", "bad")]


def test_a_second_backtest_is_refused_while_one_runs(drafted):
    async def overlap():
        jobs = JobRunner(drafted[0].project.folder)
        first = asyncio.create_task(backtest_draft(jobs, drafted[1]))
        await asyncio.sleep(0)
        with pytest.raises(BusyError):
            await backtest_draft(jobs, drafted[1])
        first.cancel()
        await asyncio.wait([first])

    asyncio.run(overlap())
