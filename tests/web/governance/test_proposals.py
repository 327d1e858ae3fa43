"""Who must approve an analyst's proposal, and how many may wait."""

import pytest

from riskstream.core.errors import InputError
from riskstream.core.lists.editing import ListEditor
from riskstream.web.governance import approvals as module
from riskstream.web.governance.approvals import Approvals
from riskstream.web.governance.edits import ForbiddenError
from riskstream.web.governance.entry_edits import plan_entry_edit
from riskstream.web.keys import KeyStore
from tests.support.payments import PROJECT
from tests.support.program import write_project

LISTS = "lists: {cards: {managed: true, of: card}}\n"


def key_of(project, role, name):
    return KeyStore(project).create(role, name, 10, None, "test")[0]


def blocking(project, card):
    return plan_entry_edit(project, "cards", "add", [card], "")


@pytest.mark.parametrize("second_approver", ["false", "true"])
def test_one_admin_who_is_not_its_author_approves_an_analysts_proposal(tmp_path, second_approver):
    console = f"console: {{second_approver: {second_approver}}}\n"
    project = write_project(tmp_path, PROJECT + LISTS + console)
    approvals = Approvals(lambda: project)
    proposal = approvals.submit(blocking(project, "c1"), key_of(project, "analyst", "cy lee"))
    for role, name in [("admin", "Cy  LEE"), ("analyst", "di")]:
        with pytest.raises(ForbiddenError):
            approvals.approve(proposal.number, key_of(project, role, name))
    assert len(ListEditor(project, "cards").entries()) == 0
    approvals.approve(proposal.number, key_of(project, "admin", "ana"))
    assert ListEditor(project, "cards").entries()["by"].to_pylist() == ["cy lee with ana"]


def test_an_analyst_with_too_many_waiting_proposals_must_withdraw_one(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_MAX_WAITING", 1)
    project = write_project(tmp_path, PROJECT + LISTS)
    approvals, cy = Approvals(lambda: project), key_of(project, "analyst", "cy")
    first = approvals.submit(blocking(project, "c1"), cy)
    with pytest.raises(InputError, match="1 of your proposals are waiting"):
        approvals.submit(blocking(project, "c2"), cy)
    approvals.submit(blocking(project, "c3"), key_of(project, "analyst", "di"))
    approvals.close(first.number, cy, "")
    approvals.submit(blocking(project, "c2"), cy)
    assert [own.by for own in approvals.log.waiting()] == ["di", "cy"]
