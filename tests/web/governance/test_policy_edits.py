"""Edits of typed lists, of rules' effects and of decision tables, and the tests that gate them."""

import random
import re

import pytest

from riskstream.core.errors import InputError
from riskstream.web.governance import rule_edits
from riskstream.web.governance.approvals import Approvals, draft_of
from riskstream.web.governance.edits import StaleError
from riskstream.web.governance.list_edits import ListMembers, plan_list_edit
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.table_edits import plan_table_edit, table_text
from riskstream.web.keys import KeyStore
from tests.support.payments import CARD
from tests.web.governance.test_file_edits import (
    FLOW,
    UNISSUED,
    activating,
    key_of,
    open_folder,
    save,
)

MANAGED = "lists:\n  blocked: {managed: true, of: card}\n"
READS = "    rules: [{name: a, when: card in shops, then: decline}]\n"
TABLE = """\
    outputs: {limit: number}
    decision_tables:
      limits:
        inputs: [merchant]
        otherwise: usual
"""
ROWS = [
    "        rows: [{merchant: [s1, t1], limit: 1}, {merchant: s2, limit: 2}]\n",
    "        rows:\n        - {merchant: [s1, t1], limit: 1}\n        # why\n"
    "        - merchant: s2\n          limit: 2\n",
    "        file: limits.csv\n",
]


def with_table(folder, layout=1, rest="", end="\n"):
    (folder / "limits.csv").write_bytes(f'merchant,limit{end}"s1, t1",1{end}s2,2{end}'.encode())
    return open_folder(folder, "", TABLE + ROWS[layout] + rest, end)


@pytest.mark.parametrize(
    "written",
    [
        "[c1]",
        "{members: [c1]}",
        "{of: card, members: [c1]}",
        "\n    members:\n    - c1\n    of: card",
        "{file: cards.txt, of: card}",
    ],
)
def test_each_form_of_a_card_list_is_edited_and_refuses_two_cards_on_a_line(tmp_path, written):
    (tmp_path / "cards.txt").write_text("c1\n")
    files = open_folder(tmp_path, f"lists:\n  shops: {written}\n", READS)
    members = ListMembers(files.project, "shops")
    for line in (f"{CARD} {CARD}", f"{UNISSUED}, {UNISSUED}", f"{CARD}/{UNISSUED}"):
        for text in (line, members.echoed(line)):
            with pytest.raises(InputError, match="own"):
                members.parse(text)
        assert not re.search("41111111|99998888", members.echoed(line))
    added = members.parse(f"{UNISSUED}\n555555*")
    files = save(files, plan_list_edit(files, "shops", added, members.parse("c1"), False))
    assert files.project.lists["shops"] == {files.project.hash_card(UNISSUED), "555555*"}
    members = ListMembers(files.project, "shops")
    assert [members.matches(card) for card in ("5555555555554444", CARD)] == [True, False]


def test_a_new_list_has_its_type_which_checks_and_compares_its_members(tmp_path):
    files = open_folder(tmp_path)
    files = save(files, plan_list_edit(files, "nets", ["192.0.2.*"], [], True, "network"))
    files = save(files, plan_list_edit(files, "blocked", [], [], True, "card", True))
    assert files.project.typed_lists["blocked"].managed
    with pytest.raises(InputError, match="already a list"):
        plan_list_edit(files, "blocked", [], [], True)
    members = ListMembers(files.project, "nets")
    with pytest.raises(InputError, match="not an IP address"):
        members.parse("192.0.2")
    assert members.matches("192.0.2.7")
    edit = plan_list_edit(files, "nets", [], members.parse("192.0.2.0/24"), False)
    assert save(files, edit).project.lists["nets"] == frozenset()


@pytest.mark.parametrize(
    "effects",
    [
        "        set: {queue: 'NO'}\n        add: {list: blocked, value: card, for: 24h}\n",
        "        add:\n        - list: blocked\n          value: card\n          for: 24h\n"
        "        set:\n          queue: 'NO'\n",
    ],
)
def test_a_rule_keeps_what_it_sets_and_adds_through_a_trial_and_can_change_it(tmp_path, effects):
    rule = "      - name: a\n        when: amount > 1\n        then: decline\n"
    files = open_folder(
        tmp_path, MANAGED, f"    outputs: {{queue: category}}\n    rules:\n{rule}{effects}"
    )

    def press(action, **fields):
        nonlocal files
        form = {"name": "a", "when": "amount > 7", "then": "decline"} | fields
        form = rule_edits.with_saved_effects(files, FLOW, form)
        draft = rule_edits.typed_rule(files.project, files.project.flow(FLOW), form)
        files = save(files, rule_edits.plan_rule_edit(files, FLOW, draft, action, False))
        rules = files.project.flow(FLOW).rules
        return [(rule.sets, [own.for_us for own in rule.adds]) for rule in rules]

    usual = {"queue": "NO"}, [86_400 * 10**6]
    assert press("shadow") == [usual, usual]
    assert press("activate") == [usual]
    assert effects in files.text
    adding = {"add.0.list": "blocked", "add.0.value": "card", "add.1.list": ""}
    assert press("activate", **{"set.queue": "a, b"} | adding) == [({"queue": "a, b"}, [None])]
    assert press("activate", **{"set.queue": "", "add.0.list": ""}) == [({}, [])]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", range(len(ROWS)))
def test_random_edits_of_a_table_do_what_they_say_and_keep_the_rest(tmp_path, layout, end):
    files, chance = with_table(tmp_path, layout, end=end), random.Random(layout + len(end))
    for turn in range(6):
        header, *rows = table_text(files, FLOW, "limits").splitlines()
        rows = [row for row in rows if chance.random() < 0.7]
        for count in range(chance.randint(1, 2)):
            rows.insert(chance.randint(0, len(rows)), f'"m{turn}{count}, NO{turn}{count}",{turn}')
        text = "\r\n".join([header, *rows])
        files = save(files, plan_table_edit(files, FLOW, "limits", text))
        (table,) = files.project.flow(FLOW).decision_tables
        assert [row.outputs["limit"] for row in table.rows] == [int(row[-1]) for row in rows]
        assert table_text(files, FLOW, "limits").splitlines() == [header, *rows]
        assert ("# why" in files.text) == (layout == 1)
        for file in (files.file, tmp_path / "limits.csv"):
            assert file.read_bytes().count(b"\n") == file.read_bytes().count(end.encode())


@pytest.mark.parametrize("layout", [1, 2])
def test_rows_that_overlap_or_were_changed_meanwhile_are_refused(tmp_path, layout):
    files = with_table(tmp_path, layout)
    with pytest.raises(InputError, match="overlaps"):
        draft_of(files, plan_table_edit(files, FLOW, "limits", "merchant,limit\ns1,1\ns1,2"))
    first, rival = (plan_table_edit(files, FLOW, "limits", f"merchant,limit\ns1,{n}") for n in "78")
    stamp = files.stamp()
    files = save(files, first)
    assert files.stamp() != stamp
    with pytest.raises(StaleError):
        draft_of(files, rival)


def test_a_failing_test_refuses_a_change_and_also_its_later_approval(tmp_path):
    rest = """\
    rules: [{name: over, when: amount > limit, then: decline}]
    tests:
      - {name: small, event: {amount: 2, merchant: s2}, outcome: approve}
"""
    files = with_table(tmp_path, 2, rest)
    files.file.write_text(files.text + "\nconsole: {second_approver: true}\n")
    files = ProjectFiles.read(tmp_path)
    approvals, admin = Approvals(lambda: files.project), key_of(files)
    lower = plan_table_edit(files, FLOW, "limits", "merchant,limit\ns2,1")
    for edit in (lower, activating(files, when="amount > 1")):
        with pytest.raises(InputError, match=r"'small' .* decline, where approve .* fired"):
            approvals.submit(edit, admin, files.stamp())
    proposal = approvals.submit(activating(files, when="amount < 1"), admin, files.stamp())
    files.file.write_text(text := files.text.replace("amount: 2,", "amount: 0.5,"))
    other = KeyStore(files.project).create("admin", "bo", 10, None, "test")[0]
    with pytest.raises(InputError, match="'small'"):
        approvals.approve(proposal.number, other)
    assert files.file.read_text() == text
