"""Changes to managed lists, through approvals and the change log."""

import os
import re

import pytest

from riskstream.core.errors import InputError
from riskstream.core.lists.editing import ListEditor
from riskstream.core.times import DAY, now_us
from riskstream.web.governance import entry_edits, list_views
from riskstream.web.governance.approvals import Approvals
from riskstream.web.governance.change_log import ChangeLog
from riskstream.web.governance.edits import ForbiddenError, StaleError
from riskstream.web.governance.entry_edits import plan_entry_edit
from riskstream.web.governance.list_views import ListViews
from riskstream.web.keys import KeyStore
from tests.support.payments import CARD
from tests.support.program import riskstream, write_project
from tests.support.waits import wait_for

UNISSUED = "9999888877776666"
PROJECT = """
lists:
  cards: {managed: true, of: card}
  mails: {managed: true, of: email}
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, email: email}
    hashed: {email: email}
"""


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, PROJECT)


def key_of(project, name, role="admin"):
    return KeyStore(project).create(role, name, 10, None, "test")[0]


def authors(project, name="cards"):
    entries = ListEditor(project, name).entries()
    return dict(zip(entries["label"].to_pylist(), entries["by"].to_pylist(), strict=True))


def test_a_card_is_blocked_while_the_project_file_is_read_only_and_broken(project, monkeypatch):
    approvals, admin = Approvals(lambda: project), key_of(project, "ana")
    edit = plan_entry_edit(project, "cards", "add", [CARD], "stolen", "24h")
    with pytest.raises(ForbiddenError):
        approvals.submit(edit, key_of(project, "bo", "viewer"))
    (project.folder / "riskstream.yaml").write_text("second_approver: [")
    monkeypatch.setattr(os, "access", lambda *_: False)
    entry = approvals.submit(edit, admin)
    assert authors(project) == {"…1111": "ana"}
    assert ChangeLog(project).entries() == [entry]


def test_the_log_holds_no_card_number_and_no_address_that_the_project_hashes(project):
    approvals, admin = Approvals(lambda: project), key_of(project, "ana")
    note = f"like {UNISSUED} and 4111 1111 1111 1111, of Eve@Example.com and mal@example.org"
    for name, value in (("cards", UNISSUED), ("mails", "eve@example.com")):
        for action in ("add", "remove"):
            approvals.submit(plan_entry_edit(project, name, action, [value], note), admin)
    stored = [file.read_text() for file in project.folder.glob("models/.changes/*.json")]
    assert len(stored) == 4
    assert not re.search("99998888|4111 1111|@|Example", "".join(stored))


def test_proposals_for_one_list_do_not_cancel_each_other(tmp_path):
    project = write_project(tmp_path, PROJECT + "console: {second_approver: true}\n")
    first, second = Approvals(lambda: project), Approvals(lambda: project)
    ana, bo = key_of(project, "ana"), key_of(project, "bo")
    edits = [plan_entry_edit(project, "cards", "add", [card]) for card in ("c1", "c2", "c1")]
    numbers = [
        own.submit(e, ana).number for own, e in zip((first, second, first), edits, strict=True)
    ]
    assert (numbers, authors(project)) == ([1, 2, 1], {})
    first.approve(2, bo)
    second.approve(1, bo)
    assert authors(project) == {"c1": "ana with bo", "c2": "ana with bo"}
    assert first.log.waiting() == second.log.waiting() == []


def test_a_change_reads_none_of_the_earlier_records(project):
    (project.folder / "models/.changes").mkdir(parents=True)
    (project.folder / "models/.changes/00000041.json").write_text("damaged")
    edit = plan_entry_edit(project, "cards", "add", ["c1"])
    assert Approvals(lambda: project).submit(edit, key_of(project, "ana")).number == 42


def test_what_could_never_match_is_refused_and_stays_refused_when_it_is_shown_again(project):
    for line in (f"{CARD} {UNISSUED}", f"{UNISSUED},{UNISSUED}", f"{CARD} stolen"):
        shown = entry_edits.echoed(project, "cards", line)
        assert not re.search("41111111|99998888", shown)
        for text in (line, shown):
            with pytest.raises(InputError):
                plan_entry_edit(project, "cards", "add", [text])
    assert entry_edits.echoed(project, "cards", UNISSUED) == project.hash_card(UNISSUED)
    with pytest.raises(StaleError, match="c1 is not an entry"):
        Approvals(lambda: project).check(plan_entry_edit(project, "cards", "remove", ["c1"]))


def test_pages_miss_no_entry_although_others_are_removed_meanwhile(project):
    editor = ListEditor(project, "cards")
    editor.add([own for n in range(25) for own in editor.new_entries(f"c{n}")], "ana")
    seen, after = [], None
    for _ in range(3):
        page = ListViews().page(project, "cards", after, 10)
        seen += [entry.value for entry in page.entries]
        editor.remove([page.entries[0].key, page.entries[-1].key], "ana")
        after = page.next
    assert (sorted(seen), after) == (sorted(f"c{n}" for n in range(25)), None)


def test_a_lists_view_is_kept_until_the_list_changes_or_an_entry_expires(project, monkeypatch):
    editor, views = ListEditor(project, "cards"), ListViews()

    def current():
        return wait_for(lambda: (view := views.view(project, "cards")) and view.is_current and view)

    editor.add(editor.new_entries("c1"), "ana")
    assert current().latest is current().latest
    editor.add(editor.new_entries("c2", until_us=now_us() + DAY), "bo")
    view = current()
    assert [entry.by for entry in view.latest] == ["bo", "ana"]
    monkeypatch.setattr(list_views, "now_us", lambda: now_us() + DAY)
    assert not view.is_of(view.files)


def test_erasing_an_entry_says_where_the_change_log_still_names_it(project):
    edit = plan_entry_edit(project, "cards", "add", [CARD])
    entry = Approvals(lambda: project).submit(edit, key_of(project, "ana"))
    said = riskstream(project.folder, "lists", "remove", "cards", CARD, "--erase").err
    assert f"still names it: changes {entry.number}" in said
