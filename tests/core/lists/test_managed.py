"""Managed lists: their files, their past, and the `lists` commands."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from riskstream.core.errors import ServiceError
from riskstream.core.lists.editing import ListEditor
from riskstream.core.lists.index import AsOf
from riskstream.core.lists.managed import ManagedList
from riskstream.core.lists.store import ADD, EXTEND, NEVER, REMOVE, ListChange, change_table
from riskstream.core.project.card_key import rotate
from riskstream.core.times import now_us
from tests.support.payments import CARD, at
from tests.support.program import riskstream, write_project

OTHER, UNKNOWN_ISSUER = "5555555555554444", "9999000011112222"
PROJECT = """
lists:
  blocked: {managed: true, of: card}
  words: {managed: true, of: text}
  sanctioned: {managed: true, of: name}
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan}
    fields: {payee: category}
    features: {is_blocked: card in blocked}
    rules:
      - {name: blocked, when: card in blocked, then: decline, on_missing: approve}
      - {name: screened, when: payee in sanctioned, then: review, on_missing: approve}
      - {name: huge, when: amount > 1000, then: review, add: {list: blocked, value: card, for: 1h}}
"""


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, PROJECT)


def run(project, command, *rows):
    """Each row is a time, an amount, a card and perhaps a payee."""
    keys = ("at", "amount", "pan", "payee")
    events = (dict(zip(keys, row, strict=False), id=n) for n, row in enumerate(rows))
    file, out = project.folder / "in.jsonl", project.folder / "out.jsonl"
    file.write_text("\n".join(map(json.dumps, events)))
    result = riskstream(project.folder, command, "transactions", file, "-o", out)
    wanted = "outcome" if command == "score" else "is_blocked"
    return [json.loads(line)[wanted] for line in out.read_text().splitlines()], result.err


def lists(project, *arguments, status=0):
    return riskstream(project.folder, "lists", *arguments, status=status)


def shown(project, *arguments):
    return json.loads(lists(project, "show", *arguments, "--json").out)


def test_an_added_card_is_declined_until_it_is_removed(project):
    rows = [(at(), 5, card) for card in (CARD, OTHER, UNKNOWN_ISSUER)]
    lists(
        project, "add", "blocked", CARD, UNKNOWN_ISSUER, "--for", "24h", "--note", f"lost {OTHER}"
    )
    assert run(project, "score", *rows)[0] == ["decline", "approve", "decline"]
    entry = shown(project, "blocked")["entries"][0]
    assert (entry["value"], entry["note"]) == ("…1111", "lost [hidden]")
    assert entry["by"]
    assert entry["expires"] > entry["at"]
    stored = str(ListEditor(project, "blocked").entries().to_pylist())
    assert not any(card in stored for card in (CARD, OTHER, UNKNOWN_ISSUER))
    lists(project, "remove", "blocked", entry["key"])
    assert run(project, "score", *rows)[0] == ["approve", "approve", "decline"]
    assert [own["action"] for own in shown(project, "blocked", CARD)["history"]] == [
        "removed",
        "added",
    ]
    assert "is not in blocked" in lists(project, "remove", "blocked", CARD, status=1).err
    lists(project, "remove", "blocked", CARD, "--erase")
    assert shown(project, "blocked", CARD) == {"listed": False, "entry": None, "history": []}
    assert shown(project, "blocked")["size"] == 1


def test_removing_a_card_says_when_a_prefix_still_blocks_it(project):
    lists(project, "add", "blocked", CARD, "411111*")
    assert "still matches the entry 411111*" in lists(project, "remove", "blocked", CARD).err


def test_history_sees_each_entry_only_while_it_was_in_the_list(project):
    lists(project, "add", "blocked", CARD, "--since", at(hours=1), "--for", "1h")
    lists(project, "add", "blocked", OTHER)
    rows = [(at(minutes=minutes), 5, CARD) for minutes in (59, 60, 119, 120)]
    found, warnings = run(project, "features", *rows, (at(days=1), 5, OTHER))
    assert found == [False, True, True, False, False]
    assert "1 event(s) match an entry of blocked that is later than they are" in warnings


def test_on_a_file_a_rule_adds_for_later_events_and_stores_nothing(project):
    rows = [
        (at(minutes=m), amount, CARD) for m, amount in ((0, 5), (1, 2000), (1, 5), (60, 5), (61, 5))
    ]
    rows.append((at(minutes=62), 5, OTHER))
    assert run(project, "score", *rows)[0] == [
        "approve",
        "review",
        "decline",
        "decline",
        "approve",
        "approve",
    ]
    assert run(project, "features", *rows)[0] == [False, False, True, True, False, False]
    assert shown(project, "blocked")["size"] == 0


def test_a_sanctions_file_is_imported_and_replaced(project):
    file = project.folder / "sdn.csv"
    file.write_text(
        'Id;SDN Name;Note\n1;"KOWALCZYK, Józef";first\n2;Acme Shipping Ltd;\n', "cp1252"
    )
    assert "--column" in lists(project, "import", "sanctioned", file, status=2).err
    lists(project, "import", "sanctioned", file, "--column", "SDN Name")
    rows = [(at(), 5, CARD, name) for name in ("Jozef Kowalchyk", "ACME SHIPPING LTD.", "Ann Lee")]
    assert run(project, "score", *rows)[0] == ["review", "review", "approve"]
    file.write_text("name\nAcme Shipping Ltd\nAnn Lee\n")
    assert (
        "Added 1 entry to sanctioned, and removed 1"
        in lists(project, "import", "sanctioned", file, "--replace").err
    )
    assert run(project, "score", *rows)[0] == ["approve", "review", "review"]


def test_an_import_with_a_wrong_line_adds_nothing(project):
    file = project.folder / "cards.txt"
    file.write_text(f"{CARD}\r\n\r\n{OTHER}, {UNKNOWN_ISSUER}\r\n")
    error = lists(project, "import", "blocked", file, status=2).err
    assert "line 3: it is too long for one card" in " ".join(error.split())
    assert OTHER not in error
    assert shown(project, "blocked")["size"] == 0


def test_what_is_written_out_can_be_imported_again(project):
    lists(project, "add", "blocked", CARD, "555555*", "--for", "2d", "--note", "=1+1")
    before, file = shown(project, "blocked")["entries"], project.folder / "all.parquet"
    lists(project, "show", "blocked", "-o", file)
    lists(project, "remove", "blocked", CARD, "555555*")
    lists(project, "import", "blocked", file)
    kept = ("key", "since", "expires", "note")
    after = shown(project, "blocked")["entries"]
    assert [[e[n] for n in kept] for e in after] == [[e[n] for n in kept] for e in before]


@pytest.mark.parametrize(
    "values", [["blocked", "4111", "1111", "1111", "1111"], ["sanctioned", "Ann", "Lee"]]
)
def test_a_value_that_the_shell_has_split_is_refused(project, values):
    assert "Put it in quotes" in lists(project, "add", *values, status=2).err


def test_entries_under_an_old_card_key_are_reported(project):
    lists(project, "add", "blocked", CARD, "555555*")
    rotate(project.folder, project.hash_card.key_id)
    assert "1 entries of blocked can never match" in lists(project, "show", "blocked").err


def test_another_type_for_a_list_with_entries_is_refused(project):
    lists(project, "add", "words", "hello")
    write_project(project.folder, PROJECT.replace("of: text", "of: name"))
    assert "put 'of: text' back" in lists(project, "add", "words", "Ann Lee", status=2).err


def naive_membership(changes, key, moment):
    own = [change for change in changes if change.key == key]
    endings = [change.at_us for change in own if change.action != EXTEND]
    return any(
        change.since_us
        <= moment
        < min([change.until_us, *(t for t in endings if t > change.at_us)])
        for change in own
        if change.action != REMOVE
    )


def test_changes_in_any_order_and_through_merges_give_the_same_list(project):
    rng, now, keys = random.Random(1), now_us(), [f"k{n}" for n in range(25)]
    changes = []
    for at_us in rng.sample(range(now - 10**9, now - 10**7, 1000), 150):
        action = rng.choice([ADD, EXTEND, EXTEND, REMOVE])
        until_us = 0 if action == REMOVE else rng.choice([NEVER, min(at_us + 10**8, now - 1)])
        changes.append(ListChange(rng.choice(keys), 0, action, at_us, at_us, until_us, "x"))
    editor, follower = ListEditor(project, "words"), ManagedList(project.models, "words", "text")
    for start in range(0, len(changes), 2):  # Each change is written up to twice.
        editor.list.managed.write(change_table(changes[start : start + 3]))
        if start % 14 == 0:
            follower.refresh()
    follower.refresh()
    assert len(follower.store.listing()) <= 33
    asked = [(rng.choice(keys), rng.randrange(now - 10**9, now)) for _ in range(400)]
    as_of = AsOf(np.array([moment for _, moment in asked], float))
    found = ~np.isnan(follower.members.listed_until([key for key, _ in asked], as_of))
    assert found.tolist() == [naive_membership(changes, *own) for own in asked]
    present = {key for key in keys if naive_membership(changes, key, now)}
    assert 0 < len(present) < len(keys)
    assert set(editor.entries()["key"].to_pylist()) == present
    assert set(np.array(keys)[~np.isnan(follower.members.listed_until(keys))]) == present


def test_a_removal_from_a_slow_clock_still_removes(project):
    editor, ahead = ListEditor(project, "words"), now_us() + 10**9
    editor.list.managed.write(change_table([ListChange("a", 0, ADD, ahead, ahead, NEVER, "x")]))
    assert editor.matching("a") == "a"
    editor.remove(["a"], "y")
    assert editor.matching("a") is None


def test_files_that_vanish_or_are_damaged_unblock_nobody(project):
    lists(project, "add", "words", "first")
    follower, folder = ManagedList(project.models, "words", "text"), Path(project.models, ".lists")
    follower.refresh()
    follower.is_followed = True
    shutil.rmtree(folder)
    lists(project, "add", "words", "second")
    with pytest.raises(ServiceError, match="has gone; restore it"):
        follower.refresh()
    assert not np.isnan(follower.members.listed_until(["first", "second"])).any()
    (file,) = folder.rglob("*.parquet")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(ServiceError, match="is damaged; restore it"):
        ManagedList(project.models, "words", "text").refresh()


def test_a_list_is_kept_in_an_object_store(tmp_path, s3_url):
    project = write_project(tmp_path, f"models: {s3_url}\n{PROJECT}")
    lists(project, "add", "blocked", CARD, OTHER)
    lists(project, "remove", "blocked", OTHER, "--erase")
    assert run(project, "score", (at(), 5, CARD), (at(), 5, OTHER))[0] == ["decline", "approve"]


def test_a_long_list_in_a_file_reads_only_its_new_members(tmp_path, monkeypatch):
    from riskstream.core.privacy import CardHasher
    from riskstream.decisions.policy import Policy

    def load(count):
        (tmp_path / "cards.txt").write_text("\n".join(str(9 * 10**15 + n) for n in range(count)))
        text = PROJECT.replace("{managed: true, of: card}", "{file: cards.txt}").rpartition(
            "      - "
        )[0]
        project = write_project(tmp_path, text)
        return Policy(project, project.flows["transactions"], {}).stored()

    before, hashed, hash_card = load(2000), [], CardHasher.__call__
    monkeypatch.setattr(CardHasher, "__call__", lambda *own: hashed.append(own) or hash_card(*own))
    after = load(2001)
    assert len(hashed) < 20
    assert after.version != before.version
    assert len(after.lists["blocked"]) == 2001
    assert "900000000000" not in repr(after)
