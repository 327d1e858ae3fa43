"""Edits of rules and lists change what they name, and no other byte."""

import json
import os
import random

import pytest

from riskstream.core.errors import InputError
from riskstream.web.governance import list_edits, rule_edits
from riskstream.web.governance.approvals import Approvals, draft_of
from riskstream.web.governance.change_log import ChangeLog
from riskstream.web.governance.edits import ForbiddenError, RuleText, StaleError
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.keys import KeyStore
from tests.support.payments import CARD

FLOW, UNISSUED = "transactions", "9999888877776666"
HEAD = "# Ours\nversion: 1\nname:   '007'   # so\n"
MIDDLE = """\
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop}
    accept: {country: [NO, 007]}  # Norway
"""
TAIL = "\n# The end\nledger_retention: 1h"
LISTS = [
    "",
    "lists:\n",
    "lists: {shops: [NO, 007], other: [x]}\n",
    "lists:\n  shops: NO  # one\n",
    "lists:\n  shops:\n  other: []\n",
    "lists:\n  shops:\n  - NO\n  # zeros\n  - '007'\n  other: [x]\n",
    "lists:\n  shops: [\n    NO,  # first\n    007,\n  ]\n",
    "lists:\n  shops: {file: shops.txt}\n",
]
RULES = [
    "",
    "    rules:\n",
    "    rules: []  # none\n",
    "    rules: [{name: a, when: amount > 1, then: review}, {name: b, when: 1<2, then: review}]\n",
    "    rules:\n      - {name: a, when: amount > 1, then: review}\n      # why\n"
    "      - {mode: shadow, name: b, when: amount > 2, then: decline}\n    on_invalid: review\n",
    "    rules:\n    - reason: 'NO'\n      name: a\n      then: review\n      when: >\n"
    "        amount > 1\n        and amount < 9\n\n    # why\n    -\n      name: b\n"
    "      when: amount > 2\n      reason:\n      then: decline\n",
]
TEXTS = [
    "NO",
    "007",
    "null",
    "~",
    "a: b",
    "x #y",
    "it's",
    '"q"',
    "[1, {2}]",
    "é😀",
    "*a",
    "-",
    "\\",
]


def open_folder(folder, own_lists="", own_rules="", end="\n"):
    text = HEAD + own_lists + MIDDLE + own_rules + TAIL
    (folder / "riskstream.yaml").write_bytes(text.replace("\n", end).encode())
    (folder / "shops.txt").write_bytes(f"# Shops{end} NO {end}{end}007".encode())
    return ProjectFiles.read(folder)


def key_of(files, role="admin"):
    return KeyStore(files.project).create(role, f"{role}-1", 10, None, "test")[0]


def save(files, edit):
    draft = draft_of(files, edit)
    draft.file.write_bytes(draft.new.encode())
    return ProjectFiles.read(files.project.folder)


def activating(files, name="c", when="amount > 5", is_new=True):
    form = {"name": name, "when": when, "then": "decline"}
    draft = rule_edits.typed_rule(files.project, files.project.flow(FLOW), form)
    return rule_edits.plan_rule_edit(files, FLOW, draft, "activate", is_new)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", range(len(RULES)))
def test_random_edits_of_rules_do_what_they_say_and_keep_the_rest(tmp_path, layout, end):
    files, chance = (
        open_folder(tmp_path, LISTS[2], RULES[layout], end),
        random.Random(layout + len(end)),
    )
    start = files.text[: files.text.index("Norway")]
    comments = [word for word in ("# why", "# none", "on_invalid: review") if word in files.text]

    def live():
        found = files.project.flow(FLOW).rules
        return {r.name: (r.when.text, r.then, r.reason) for r in found if not r.shadow}

    for _ in range(10):
        name, wanted = chance.choice("abc"), live()
        is_new = name not in rule_edits.rules_of(files, FLOW)
        action = chance.choice(["activate", "shadow", *["remove"] * (not is_new)])
        when, reason = f"merchant == {chance.choice(TEXTS)!r}", chance.choice([*TEXTS, *[""] * 6])
        draft = RuleText(name=name, when=when, then="challenge", reason=reason)
        files = save(files, rule_edits.plan_rule_edit(files, FLOW, draft, action, is_new))
        if action == "activate":
            wanted[name] = (when, "challenge", reason or f"Rule {name}: {when}")
        elif action == "remove":
            wanted.pop(name, None)
        else:
            assert when in [r.when.text for r in files.project.flow(FLOW).rules if r.shadow]
        assert live() == wanted
        assert files.text.startswith(start)
        assert files.text.endswith(TAIL.replace("\n", end))
        assert all(comment in files.text for comment in comments)
        assert files.text.count("\n") == files.text.count(end)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", range(len(LISTS)))
def test_random_edits_of_a_list_do_what_they_say_and_keep_the_rest(tmp_path, layout, end):
    files, chance = (
        open_folder(tmp_path, LISTS[layout], "", end),
        random.Random(layout + len(end)),
    )
    comments = [word for word in ("# one", "# zeros", "# first") if word in files.text]
    for _ in range(6):
        before = files.project.lists
        old = before.get("shops", frozenset())
        remove = chance.sample(sorted(old), chance.randint(0, len(old)))
        add = chance.sample([text for text in TEXTS if text not in old], chance.randint(0, 2))
        files = save(
            files, list_edits.plan_list_edit(files, "shops", add, remove, "shops" not in before)
        )
        assert files.project.lists == {**before, "shops": old - set(remove) | set(add)}
        assert files.text.startswith(HEAD.replace("\n", end))
        assert (MIDDLE + TAIL).replace("\n", end) in files.text
        assert all(comment in files.text for comment in comments)
        assert (tmp_path / "shops.txt").read_text().startswith("# Shops\n")


def test_a_changed_rule_keeps_its_layout_its_comments_and_the_files_mark_and_mode(tmp_path):
    rule = "    rules:\n      - name: a\n        when:  amount > 1  # low\n        then: decline\n"
    files = open_folder(tmp_path, "", rule)
    files.file.write_bytes(before := b"\xef\xbb\xbf" + files.file.read_bytes())
    files.file.chmod(0o640)
    edit = activating(files, "a", is_new=False)
    Approvals(lambda: files.project).submit(edit, key_of(files), files.stamp())
    assert files.file.read_bytes() == before.replace(b"amount > 1", b"amount > 5")
    assert files.file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "shared",
    [
        "lists:\n  shops: &same [a]\n  other: *same\n",
        "lists:\n  other: &same [a]\n  shops: *same\n",
        "lists:\n  shops: {file: shops.txt}\n  other: {file: ./shops.txt}\n",
    ],
)
def test_an_edit_that_would_reach_another_list_is_refused(tmp_path, shared):
    files = open_folder(tmp_path, shared)
    with pytest.raises(InputError, match="without changing something else"):
        draft_of(files, list_edits.plan_list_edit(files, "shops", ["b"], [], False))


@pytest.mark.parametrize("written", [f"'{CARD}'", CARD, "'4111 1111 1111 1111'", f"'{UNISSUED}'"])
def test_a_card_in_a_rule_is_saved_as_its_hash(tmp_path, written):
    files = open_folder(tmp_path)
    edit = activating(files, when=f"card == {written} or merchant == '123456789012345'")
    hashed = files.project.hash_card(written.strip("'"))
    assert f"card == '{hashed}' or merchant == '123456789012345'" in save(files, edit).text


def test_a_card_written_by_hand_is_shown_hashed_and_removed_by_any_spelling(tmp_path):
    rule = "    rules: [{name: a, when: card in cards, then: decline}]\n"
    files = open_folder(tmp_path, "lists: {cards: [4111-1111-1111-1111]}\n", rule)
    members, hash_card = list_edits.ListMembers(files.project, "cards"), files.project.hash_card
    assert members.shown() == [hash_card(CARD)]
    edit = list_edits.plan_list_edit(
        files, "cards", members.parse(UNISSUED), members.parse(CARD), False
    )
    assert save(files, edit).project.lists["cards"] == {hash_card(UNISSUED)}


def test_a_refused_change_leaves_the_file_and_the_log_alone(tmp_path, monkeypatch):
    files = open_folder(tmp_path)
    approvals, edit, admin = Approvals(lambda: files.project), activating(files), key_of(files)
    with pytest.raises(ForbiddenError):
        approvals.submit(edit, key_of(files, "viewer"), files.stamp())
    files.file.write_text(files.text + "\n# By hand\n")
    with pytest.raises(StaleError):
        approvals.submit(edit, admin, files.stamp())
    files.file.write_text(files.text + "\nmodels: elsewhere\n")
    with pytest.raises(InputError, match=r"models has changed, which takes a restart"):
        approvals.submit(edit, admin, ProjectFiles.read(tmp_path).stamp())
    files.file.write_text(files.text)
    monkeypatch.setattr(os, "access", lambda *_: False)  # No mode keeps root out.
    with pytest.raises(InputError, match=r"riskstream\.yaml is read-only"):
        approvals.submit(edit, admin, files.stamp())
    assert (files.file.read_text(), approvals.log.entries()) == (files.text, [])


def test_the_log_outlasts_its_writer_and_says_who_and_what(tmp_path):
    files = open_folder(tmp_path, "", RULES[3])
    edit = activating(files, "a", is_new=False)
    entry = Approvals(lambda: files.project).submit(edit, key_of(files), files.stamp())
    assert ChangeLog(files.project).entries() == [entry]
    stored = json.loads((tmp_path / "models/.changes/00000001.json").read_text())
    (step,) = stored["edit"]["steps"]
    assert (stored["format"], stored["by"]) == (1, "admin-1")
    assert (step["before"]["when"], step["after"]["when"]) == ("amount > 1", "amount > 5")
