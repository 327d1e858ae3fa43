"""Erasure finds an entity under every card key, and in every store that has a copy."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest

from riskstream.audit.archive.search import EntityQuery
from riskstream.audit.integrity.orders import OrderLog, RetentionOrder
from riskstream.audit.integrity.removal import plan_pruning
from riskstream.audit.labels.index import LabelIndex
from riskstream.audit.reviews.store import VerdictStore
from riskstream.audit.reviews.verdicts import StoredVerdict, case_id
from riskstream.core.project.loader import load_project
from riskstream.core.records import Verdict
from riskstream.core.times import now_us
from tests.audit.sealed import FLOW, Sealed
from tests.support.payments import CARD, at
from tests.support.program import riskstream

ERASE = ("erase", "--entity", f"card={CARD}", "--yes")
LOANS = """
flows:
  applications:
    roles: {id: id, time: at, amount: amount, applicant: person, phone: mobile}
    hashed: {phone: phone}
    calling_code: 44
    features:
      phone_count_30d: {by: phone, agg: count, window: 30d}
    evidence:
      graph: {links: {phone: phone}, budget: 1m}
"""


@pytest.fixture
def rotated(tmp_path):
    """An archive with the card's payments p0 and p2 under one key, and p4 under the next."""
    sealed = Sealed(tmp_path)
    sealed.add([0, 1, 2])
    riskstream(tmp_path, "keys", "rotate-card-key")
    sealed.project = load_project(tmp_path)
    sealed.add([3, 4])
    return sealed


def test_records_from_before_a_rotation_are_erased_too(rotated):
    assert rotated.report(*ERASE)["complete"]
    assert rotated.ids("audit") == ["p1", "p3"]


def test_an_erasure_that_lacks_an_old_key_fails_and_names_it(rotated):
    (old,) = (rotated.folder / ".riskstream").glob("card.key.*")
    secret = old.read_text()
    old.unlink()
    refused = rotated.run(*ERASE, status=1).out
    assert refused.startswith("Not complete.")
    assert f"under the card key {old.suffix[1:]}" in refused
    assert rotated.ids("audit") == ["p0", "p1", "p2", "p3"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RISKSTREAM_OLD_CARD_KEYS", secret)
        assert rotated.report(*ERASE)["records"]["audit"] == 2


def test_a_hold_from_before_a_rotation_must_be_placed_again(tmp_path):
    sealed = Sealed(tmp_path)
    sealed.add([0])
    sealed.run("hold", "case-1", "--entity", f"card={CARD}")
    riskstream(tmp_path, "keys", "rotate-card-key")
    sealed.project = load_project(tmp_path)
    sealed.add([2])
    for command in (ERASE, ("prune", "--yes")):
        assert "the hold 'case-1' was placed before" in sealed.run(*command, status=2).err
    sealed.run("hold", "case-2", "--entity", f"card={CARD}")
    sealed.run("hold", "case-1", "--release")
    assert sealed.report(*ERASE, status=1)["held"] == {"case-2": 2}


def test_a_hold_by_one_hash_keeps_the_card_from_an_erasure_under_every_key(rotated):
    placed = rotated.run("hold", "case-1", "--entity", f"card={rotated.project.hash_card(CARD)}")
    assert "give the value itself" in " ".join(placed.err.split())
    assert rotated.report(*ERASE, status=1)["held"] == {"case-1": 3}


def test_a_hold_of_the_first_release_stands_until_the_key_is_rotated(tmp_path):
    sealed = Sealed(tmp_path)
    sealed.add([0])
    orders = OrderLog(sealed.project)
    subject = orders.subject(EntityQuery("card", frozenset([sealed.project.hash_card(CARD)]), ""))
    orders.add(RetentionOrder(action="hold", by="a", hold="old", subject=subject))
    assert sealed.report(*ERASE, status=1)["held"] == {"old": 1}
    riskstream(tmp_path, "keys", "rotate-card-key")
    assert "the hold 'old' was placed before" in sealed.run(*ERASE, status=2).err


def test_a_hold_keeps_every_spelling_of_a_field_that_has_since_been_hashed(tmp_path):
    sealed = Sealed(tmp_path)
    sealed.add(
        [sealed.record(n, merchant=own) for n, own in enumerate(["GB 12-34", "gb1234", "x"])]
    )
    sealed.run("hold", "before", "--entity", "merchant=GB 12-34")
    file = tmp_path / "riskstream.yaml"
    file.write_text(file.read_text() + "    hashed: {merchant: account}\n")
    erase = ("erase", "--entity", "merchant=GB1234", "--yes")
    assert "the hold 'before' was placed before" in sealed.run(*erase, status=2).err
    sealed.run("hold", "after", "--entity", "merchant=GB 12 34")
    sealed.run("hold", "before", "--release")
    assert sealed.report(*erase, status=1)["held"] == {"after": 2}
    assert plan_pruning(OrderLog(load_project(tmp_path)), now_us()).report().held == {"after": 2}


def test_an_erasure_that_finds_nothing_says_so(rotated):
    assert rotated.run("erase", "--entity", "merchant=no", "--yes").out.startswith(
        "Nothing was found"
    )


def test_an_erasure_names_the_webhooks_that_are_sent_events(tmp_path):
    sealed = Sealed(tmp_path)
    sealed.add([0])
    file = tmp_path / "riskstream.yaml"
    text = file.read_text() + "webhooks: {ops: {url: '${URL}', format: slack, events: [EVENT]}}\n"
    for event, is_named in [("drift_alert", False), ("verdict", True)]:
        file.write_text(text.replace("EVENT", event))
        assert ("webhooks" in " ".join(sealed.report(*ERASE)["not_reached"])) == is_named


def test_every_machines_label_index_forgets_the_events(tmp_path):
    sealed = Sealed(tmp_path)
    sealed.add([1001, 1002])
    sealed.add_labels("p1001", "p1002")
    folders = [tmp_path / ".riskstream", tmp_path / "elsewhere"]
    folders[1].mkdir()
    indexes = [LabelIndex(sealed.archive, folder) for folder in folders]
    for index in indexes:
        for name in index.new_files():
            index.add(name)

    def held_in(folder):
        stored = b"".join(file.read_bytes() for file in folder.glob("label-index*"))
        return [id_ for id_ in ("p1001", "p1002") if id_.encode() in stored]

    sealed.run(*ERASE)
    assert [held_in(folder) for folder in folders] == [["p1001"], ["p1001", "p1002"]]
    indexes[1].drop_erased()
    assert held_in(folders[1]) == ["p1001"]
    for index in indexes:
        assert [own.labels[0].event_id for own in index.pending(10)] == ["p1001"]
        index.close()


def test_a_verdict_loses_its_note_and_a_list_of_set_aside_rows_its_row(tmp_path):
    sealed = Sealed(tmp_path)
    sealed.add([1, 2])
    verdicts = VerdictStore(sealed.project)
    for id_ in ("p1", "p2"):
        given = {"flow": FLOW, "event_id": id_, "outcome": "approve", "by": "a", "decided_at": at()}
        verdict = msgspec.convert(given, Verdict)
        verdicts.give(StoredVerdict(verdict=verdict, note="rang the holder", label=None))
    file = tmp_path / "payments.csv"
    rows = [f"q{n},{at()},{amount},{CARD},shop{n}\n" for n, amount in enumerate([1, "x", "y"])]
    file.write_text("id,at,amount,pan,shop\n" + "".join(rows))
    riskstream(tmp_path, "features", FLOW, file, "-o", tmp_path / "out.csv")

    copies = sealed.report("erase", "--entity", "merchant=shop2", "--yes")["copies"]
    assert copies == {"verdict_notes": 1, "set_aside_rows": 1}
    assert [verdicts.get(case_id(FLOW, id_)).note for id_ in ("p1", "p2")] == [
        "rang the holder",
        "",
    ]
    (listing,) = (tmp_path / ".riskstream" / "set-aside").iterdir()
    assert "shop1" in listing.read_text()
    assert "shop2" not in listing.read_text()


def test_a_hashed_phone_is_stored_nowhere_and_its_erasure_reaches_windows_and_graph(deployment):
    def apply(number, mobile):
        loan = {"id": f"a{number}", "at": at(days=number), "amount": 900, "mobile": mobile}
        deployment.produce("applications", loan | {"person": f"x{number}"})
        found = deployment.by_id("audit", number)[loan["id"]]["features"]
        return found["phone_count_30d"], found["graph_neighbours"]

    def archived():
        index = next((deployment.folder / ".riskstream").glob("label-index*.sqlite"), None)
        if index:
            with closing(sqlite3.connect(index)) as db:
                return db.execute("SELECT count(*) FROM events").fetchone()[0]

    deployment.create_topics("applications-evidence")
    deployment.configure(LOANS)
    deployment.start_worker()
    assert apply(1, "07700 900123") == (1, 0)
    assert apply(2, "+44 (0)7700-900123") == (2, 1)
    assert apply(3, "07700 900456") == (1, 0)
    deployment.produce("applications", {"id": "bad", "at": "never", "mobile": "07700 900123"})
    records = deployment.read("dead-letters", 1) + deployment.read("audit", 3)
    assert "900123" not in json.dumps(records + deployment.read("applications-evidence", 3))

    deployment.wait(lambda: (deployment.folder / "archive").exists() and archived() == 3)
    erase = ("audit", "erase", "--entity", "phone=+447700900123", "--yes", "--json")
    report = json.loads(deployment.run(*erase).out)
    assert report["records"]["audit"] == 2
    assert (report["copies"]["windows"], report["copies"]["graph_applications"]) == (1, 2)
    assert archived() == 1
    assert apply(4, "07700900123") == (1, 0)
    assert apply(5, "07700900456") == (2, 1)
