from unittest import mock

import pytest

from riskstream.audit.archive import chain
from riskstream.audit.integrity import verification
from riskstream.audit.labels.index import LabelIndex
from riskstream.core.errors import ServiceError
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import DAY, now_us
from tests.audit.sealed import OTHER_CARD
from tests.support.payments import CARD, at

ERASE = ("erase", "--entity", f"card={CARD}")


@pytest.fixture
def old(sealed):
    """Four files that are past their retention, and one that is not."""
    with mock.patch.object(chain, "now_us", return_value=now_us() - 31 * DAY):
        names = [sealed.add(range(4)), sealed.add(range(4, 8))]
        names += [sealed.add_labels("p0", "p1", "b0"), sealed.add_backfill(b0=CARD, b1=OTHER_CARD)]
    sealed.add([8, 9])
    return names


def test_erasure_takes_the_values_out_and_the_chain_shows_it(sealed, old):
    flags, token = sealed.save_heads(), sealed.project.hash_card(CARD)
    draft = (sealed.folder / "archive/v1" / old[0]).with_name(".left.draft")
    draft.write_text(token)
    planned = sealed.report(*ERASE)
    assert planned["records"] == {"audit": 5, "backfill": 1, "labels": 2, "verdicts": 0}
    assert token in sealed.everything()

    result = sealed.run(*ERASE, "--reason", f"request 7 for {OTHER_CARD}", "--yes")
    left = sealed.everything()
    assert [text for text in (token, OTHER_CARD, "'p0'", "'b0'", "shop2") if text in left] == []
    assert CARD not in result.out + result.err
    assert not draft.exists()
    assert [sealed.ids(kind) for kind in ("labels", "backfill")] == [["p1"], ["b1"]]
    assert sealed.archive.read(old[0], ["valid", "offset"])[:2] == [(False, -1), (True, 1)]
    (removal,) = sealed.report("verify", "--strict", *flags)["removals"]
    assert (removal["action"], removal["records"]) == ("erase", 8)
    sealed.run("show", "p0", status=1)
    assert len(sealed.run("export").out.splitlines()) == 6
    index = LabelIndex(sealed.archive, sealed.folder)
    for file in index.new_files():
        index.add(file)
    assert [case.labels[0].event_id for case in index.pending(9)] == ["p1"]


def test_pruning_removes_only_old_files_and_the_chain_still_verifies(sealed, old):
    flags = sealed.save_heads()
    assert "Would prune" in sealed.run("prune").out
    assert len(sealed.ids("audit")) == 10
    assert sealed.report("prune", "--yes")["files_removed"] == 4
    assert (sealed.ids("audit"), sealed.ids("labels")) == (["p8", "p9"], [])
    sealed.add_labels("p8")
    sealed.run("verify", "--strict", *flags)


def test_a_hold_keeps_an_entity_and_its_labels_until_it_is_released(sealed, old):
    sealed.run("hold", "case-1", "--entity", f"card={CARD}")
    sealed.run("hold", "case-1", status=2)
    assert "one card" in sealed.run("hold").out
    assert sealed.report(*ERASE, "--yes", status=1)["held"] == {"case-1": 6}
    sealed.run("prune", "--yes")
    assert sealed.ids("audit") == ["p0", "p2", "p4", "p6", "p8", "p9"]
    assert sealed.ids("labels") == ["p0", "b0"]
    sealed.run("verify", "--strict", *sealed.save_heads())
    assert sealed.report("hold", "case-1", "--release") == []
    sealed.run("prune", "--yes")
    assert sealed.ids("audit") == ["p8", "p9"]
    sealed.run("verify")


def test_a_held_file_is_still_missed_once_the_file_that_named_it_is_pruned(sealed, old):
    sealed.run("hold", "audit-25", "--flow", "transactions", "--until", at(minutes=4))
    sealed.run("prune", "--yes")
    assert sealed.ids("audit") == ["p0", "p1", "p2", "p3", "p8", "p9"]
    sealed.archive.storage.delete(old[0])
    assert sealed.problems() == [("missing", old[0], None)]


def test_removing_a_hold_by_hand_does_not_lift_it(sealed, old):
    sealed.run("hold", "everything")
    assert sealed.report("prune", "--yes")["files_removed"] == 0
    sealed.archive.storage.delete(*sealed.archive.files("orders"))
    assert "cannot be trusted" in sealed.run("prune", "--yes", status=1).err


@pytest.mark.parametrize("command", [ERASE, ("prune",)])
def test_an_order_does_not_cover_up_a_change(sealed, old, command):
    sealed.rewrite(old[0], lambda table: table.slice(0, 3))
    assert sealed.report(*command, "--yes", status=1)["untrusted"] == old[:1]
    assert sealed.problems() == [("records_removed", old[0], 3)]


@pytest.mark.parametrize("survivor", range(4))
@pytest.mark.parametrize(("command", "step"), [(ERASE, "write"), (("prune",), "delete")])
def test_a_crash_halfway_leaves_a_sound_archive_and_a_second_run_finishes(
    sealed, old, command, step, survivor
):
    flags, real = sealed.save_heads(), getattr(Storage, step)

    def failing(storage, path, *content):
        if path == old[survivor]:
            raise ServiceError("the archive", "here", "no space left")
        real(storage, path, *content)

    with mock.patch.object(Storage, step, failing):
        sealed.run(*command, "--yes", status=1)
    assert "run that command again" in sealed.run("verify", *flags).err
    sealed.run(*command, "--yes")
    assert {"p0", "b0"}.isdisjoint(
        i for k in ("audit", "labels", "backfill") for i in sealed.ids(k)
    )
    sealed.run("verify", "--strict", *flags)


def test_an_erasure_during_a_verification_raises_no_alarm(sealed, old):
    real, pending = verification._ArchiveScan.read, [(*ERASE, "--yes"), ("prune", "--yes")]

    def interrupted(scan, names):
        while pending:
            sealed.run(*pending.pop(0))
        real(scan, names)

    with mock.patch.object(verification._ArchiveScan, "read", interrupted):
        assert len(sealed.report("verify")["removals"]) == 2
