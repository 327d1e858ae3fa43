"""A compacted archive reads and verifies as it did before, whatever happens meanwhile."""

import asyncio
import json
import uuid
from contextlib import closing, suppress
from itertools import count
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskstream.audit.archive import chain
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.packs import PACK_NOTE, is_pack, packed
from riskstream.audit.archive.seals import blanked, sealed_schema
from riskstream.audit.archive.store import Archive, as_parquet
from riskstream.audit.integrity import compaction
from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.audit.queries.search import SearchQuery, search_decisions
from riskstream.core.errors import ServiceError
from riskstream.core.privacy import CardHasher
from riskstream.core.project.lost_keys import latest_audit_key, latest_card_keys
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import DAY, now_us
from riskstream.decisions.monitoring.meter import Meter
from riskstream.decisions.monitoring.tallies import Heartbeat
from tests.audit.sealed import FLOW, Sealed
from tests.support.payments import CARD

COMPACT = "compact", "--without-redis"


def fill(sealed, days_ago=3, first=0):
    """Five audit files, of which the third repeats a record; three of labels; two of backfill."""
    with mock.patch.object(chain, "now_us", return_value=(now_us() // DAY - days_ago) * DAY):
        starts = (first + start for start in (0, 4, 7, 11, 15))
        files = [sealed.add(range(start, start + 4)) for start in starts]
        for number in (2, 5, 8):
            sealed.add_labels(f"p{first + number}")
        for number in range(2):
            sealed.add_backfill(**{f"b{first + number}": CARD})
    return files


@pytest.fixture
def files(sealed):
    return fill(sealed)


def stored(archive, kind="audit"):
    return sorted(path for day in archive.days(kind) for path in archive.packs.entries(day))


def compact(sealed):
    return compaction.Compaction(Archive(sealed.project.archive), load_keyring(sealed.folder)).run()


def ids(log):
    return [audit.decision.event_id for batch in log.scan(DecisionFilter(), "") for audit in batch]


def answers(sealed):
    """What the readers of the archive give."""
    log = AuditLog(sealed.project)
    flow = sealed.project.flow(FLOW)
    with mock.patch("riskstream.audit.tail.TopicTail.read", return_value=[]):
        found = search_decisions(AuditLog(sealed.project), SearchQuery("shop9"), 5).audits
    return {
        "scan": ids(log),
        "search": [audit.decision.event_id for audit in found],
        "export": sealed.run("export").out,
        "show": sealed.report("show", "p7"),
        "entity": sealed.report("show", "--entity", f"card={CARD}"),
        "history": list(log.events(flow)),
        "restoring": list(log.events_since([FLOW], 0)),
        "labels": repr(log.labels(FLOW)),
        "finder": repr(log.label_finder.of(FLOW, ["p5"])),
    }


def test_readers_and_earlier_anchors_notice_nothing(sealed, files):
    heads = sealed.save_heads()
    sealed.add([30]), sealed.add([31])  # Today's.
    before = answers(sealed), sealed.report("verify", "--strict", *heads)
    assert (len(before[0]["scan"]), before[0]["search"]) == (21, ["p9"])
    with closing(AuditLog(sealed.project).label_index()) as index:
        for name in index.new_files():
            index.add(name)
        assert sealed.report(*COMPACT) == {"files_packed": 6, "packs": 2, "untrusted": []}
        assert index.new_files() == []
        assert {own.event_id for own in index.read_events(index.pending(9))} == {"p2", "p5", "p8"}
    assert list(map(is_pack, stored(sealed.archive))) == [True, False, False, False]
    assert (answers(sealed), sealed.report("verify", "--strict", *heads)) == before
    assert sealed.report(*COMPACT)["files_packed"] == 0


def test_an_object_store_is_compacted_read_erased_and_verified(tmp_path, s3_url):
    sealed = Sealed(tmp_path, s3_url)
    with mock.patch.object(chain, "now_us", return_value=now_us() - 3 * DAY):
        for number in range(3):
            sealed.add([number])
    heads = sealed.save_heads()
    log = AuditLog(sealed.project)
    names = log.archive.files("audit")
    assert compact(sealed).files_packed == 2
    assert log.archive.read(names[1], ["event_id"]) == [("p1",)]
    sealed.run("erase", "--entity", "merchant=shop1", "--yes")
    assert ids(log) == ["p0", "p2"]
    assert sealed.report("verify", "--strict", *heads)["records"]["audit"] == 2


def test_packs_keep_to_their_limits_and_any_parquet_reader_can_use_them(sealed, files, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_ROWS", 11)
    folder = sealed.folder / "archive/v1/audit"
    before = pq.read_table(folder)
    assert compact(sealed).packs == 3
    assert [pq.read_metadata(file).num_rows for file in sorted(folder.glob("*/*"))] == [8, 8, 4]
    assert pq.read_table(folder).equals(before)


def repack(sealed, change):
    """Changes the files of the audit pack, as someone without the key would."""
    path = stored(sealed.archive)[0]
    content = as_parquet(*packed(change(sealed.archive.packs.read(path).contents())))
    sealed.archive.storage.write(path, content)


def of_second(change):
    return lambda own: [own[0], own[1]._replace(table=change(own[1].table)), *own[2:]]


def test_a_change_to_any_column_of_a_pack_is_found_and_named(sealed, files):
    compact(sealed)
    path = stored(sealed.archive)[0]
    original = sealed.archive.storage.read(path)
    for field in sealed_schema("audit"):

        def change(table, name=field.name):
            rows = table.to_pylist()
            old = rows[1][name]
            rows[1][name] = "x" if old is None else bytes(16) if type(old) is bytes else None
            return pa.Table.from_pylist(rows, table.schema)

        repack(sealed, of_second(change))
        assert [problem[1:] for problem in sealed.problems()] == [(files[1], 1)], field.name
        sealed.archive.storage.write(path, original)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (of_second(lambda table: table.take([0, 2, 3])), [("records_removed", 1, 1)]),
        (of_second(lambda table: table.take([0, 1, 2, 3, 3])), [("records_added", 1, 4)]),
        (of_second(lambda t: t.take([0, 2, 1, 3])), [("reordered", 1, 1), ("reordered", 1, 2)]),
        (of_second(lambda table: blanked(table, np.arange(4) == 2)), [("blanked", 1, 2)]),
        (lambda own: [own[0], *own[2:]], [("missing", 1, None)]),
        (lambda own: [own[1]._replace(name=own[0].name), *own[1:]], [("misplaced", 0, None)]),
        (lambda own: [own[0]._replace(notes={}), *own[1:]], [("unsealed", 0, None)]),
    ],
)
def test_tampering_inside_a_pack_is_found_as_it_is_outside(sealed, files, change, expected):
    compact(sealed)
    repack(sealed, change)
    assert sealed.problems() == [(code, files[place], row) for code, place, row in expected]


@pytest.mark.parametrize("harm", ["cut", "row added", "files swapped", "later format", "no list"])
def test_a_damaged_pack_is_named_and_no_reader_passes_over_it(sealed, files, harm):
    compact(sealed)
    path = stored(sealed.archive)[0]
    contents = sealed.archive.packs.read(path).contents()
    table, notes = packed(contents)
    later = notes[PACK_NOTE].replace(b'{"format":1', b'{"format":2', 1)
    content = {
        "cut": as_parquet(table, notes)[:-9],
        "row added": as_parquet(pa.concat_tables([table, table[:1]]), notes),
        "files swapped": as_parquet(*packed([contents[0], contents[2], contents[1], contents[3]])),
        "later format": as_parquet(table, {PACK_NOTE: later}),
        "no list": as_parquet(table, {}),
    }[harm]
    sealed.archive.storage.write(path, content)
    assert sealed.problems() == [("damaged", path, None), ("missing", files[3], None)]
    assert "is damaged" in sealed.run("export", status=1).err


def test_a_removed_a_copied_and_a_shadowed_pack_are_found(sealed, files):
    storage = sealed.archive.storage
    original = storage.read(files[1])
    compact(sealed)
    path = stored(sealed.archive)[0]
    copy = path[:-29] + "0" * 16 + ".pack.parquet"
    storage.write(copy, storage.read(path))
    assert sealed.problems() == [("misplaced", name, None) for name in files[:4]]
    storage.delete(copy)
    storage.write(files[1], original)
    repack(sealed, of_second(lambda table: blanked(table, np.arange(4) == 2)))
    assert sealed.problems() == [("changed", files[1], None)]
    assert sealed.report(*COMPACT, status=1)["untrusted"] == [files[1]]
    storage.delete(path)
    assert sealed.problems() == [("missing", files[n], None) for n in (0, 3)]


def test_a_file_that_fails_its_check_is_left_as_evidence(sealed, files):
    sealed.rewrite(files[1], lambda table: table[1:])
    before = sealed.problems()
    assert files[1] in sealed.run(*COMPACT, status=1).out
    assert sealed.archive.storage.has(files[1])
    assert sealed.problems() == before


def kill_at(step):
    """Patches the store so that its write or deletion of that number, and all later ones, fail."""
    steps = count()

    def failing(real):
        def call(*arguments):
            if next(steps) >= step:
                raise ServiceError("the archive", "here", "killed")
            return real(*arguments)

        return call

    return mock.patch.multiple(
        Storage, write=failing(Storage.write), delete=failing(Storage.delete)
    )


@pytest.mark.parametrize("step", range(8))
def test_a_kill_at_any_step_loses_nothing_and_the_next_run_finishes(sealed, files, step):
    before = sealed.ids("audit"), sealed.ids("labels"), sealed.report("verify")
    with kill_at(step), pytest.raises(ServiceError, match="killed"):
        compact(sealed)
    for _ in range(2):
        assert (sealed.ids("audit"), sealed.ids("labels"), sealed.report("verify")) == before
        compact(sealed)
    assert [len(stored(sealed.archive, kind)) for kind in ("audit", "labels")] == [2, 2]


@pytest.mark.parametrize("moment", ["during its listing", "after its listing", "between files"])
def test_a_reader_beside_a_compaction_sees_each_record_once(sealed, files, moment):
    log = AuditLog(sealed.project)
    entries, looks = log.archive.storage.entries, count()

    def list_meanwhile(folder=""):
        found = entries(folder)
        if "day=" not in folder or next(looks) != (moment == "after its listing"):
            return found
        compact(sealed)
        is_missed = moment == "during its listing"  # Both the pack and most of its files.
        return found[:1] if is_missed else found

    if moment != "between files":
        log.archive.storage.entries = list_meanwhile
    batches = log.scan(DecisionFilter(), "")
    audits = next(batches)
    compact(sealed)
    audits += [audit for batch in batches for audit in batch]
    assert [audit.decision.event_id for audit in audits] == [f"p{n}" for n in range(19)]


@pytest.mark.parametrize("killed_at", [99, 2])
def test_erasing_and_pruning_give_what_they_give_without_packs(tmp_path, killed_at):
    results = []
    for name in ("plain", "packed"):
        (tmp_path / name).mkdir()
        sealed = Sealed(tmp_path / name)
        fill(sealed, 40), fill(sealed, 3, first=100)
        if name == "packed":
            with kill_at(killed_at), suppress(ServiceError):
                compact(sealed)
        heads = sealed.save_heads()
        sealed.run("hold", "case", "--entity", "merchant=shop5")
        erased = sealed.report("erase", "--entity", f"card={CARD}", "--yes")
        assert sealed.project.hash_card(CARD) not in sealed.everything()
        pruned = sealed.report("prune", "--yes")
        assert "shop3" not in sealed.everything()
        verdict = sealed.report("verify", "--strict", *heads)
        kept = sealed.ids("audit"), sealed.ids("labels")
        results.append((erased["records"], pruned, verdict["records"], verdict["files"], kept))
    assert results[0] == results[1]
    assert results[1][-1][1] == ["p5", "p105"]


def test_an_erasure_is_not_complete_while_a_restored_file_still_has_the_records(sealed, files):
    original = sealed.archive.storage.read(files[0])
    compact(sealed)
    erase = "erase", "--entity", "merchant=shop1", "--yes"
    sealed.run(*erase)
    sealed.archive.storage.write(files[0], original)  # From a replica that copies no deletions.
    report = sealed.report(*erase, status=1)
    assert (report["complete"], report["untrusted"]) == (False, [files[0]])
    sealed.archive.storage.delete(files[0])
    assert sealed.report(*erase)["complete"]
    assert sealed.report("verify")["intact"]


def test_a_lasting_reader_does_not_keep_what_was_erased_from_a_pack(sealed, files):
    compact(sealed)
    log = AuditLog(sealed.project)
    assert log.first(FLOW, "p1")
    sealed.run("erase", "--entity", "merchant=shop1", "--yes")
    assert log.first(FLOW, "p1") is None


@pytest.mark.services
def test_it_refuses_beside_a_release_that_cannot_read_packs(sealed, files, request, monkeypatch):
    assert "add --without-redis" in sealed.run("compact", status=1).err
    monkeypatch.setenv("RISKSTREAM_REDIS", request.getfixturevalue("services").redis)
    name, file = f"t{uuid.uuid4().hex}", sealed.folder / "riskstream.yaml"
    file.write_text(f"name: {name}\n{file.read_text()}")
    meter = Meter()

    async def report():
        async with open_keyspace(request.getfixturevalue("services").redis, name) as keyspace:
            await meter.report(keyspace, "archiver")

    def earlier(**fields):
        return Heartbeat(**fields | {"reads_packs": False})

    with mock.patch("riskstream.decisions.monitoring.meter.Heartbeat", earlier):
        asyncio.run(report())
    assert "upgrade them: archiver" in sealed.run("compact", status=2).err
    asyncio.run(report())
    assert json.loads(sealed.run("compact", "--json").out)["packs"] == 2


def test_the_latest_keys_are_told_from_packs_as_from_their_files(sealed, files):
    def keys():
        location = sealed.project.archive
        return latest_audit_key(location), latest_card_keys(location, sealed.project.models)

    later = CardHasher(b"the key after a rotation")
    with mock.patch.object(chain, "now_us", return_value=(now_us() // DAY - 3) * DAY + 10**9):
        rotated = sealed.add([sealed.record(50, card=later(CARD))])
        sealed.add([sealed.record(51, card=None)])
    before = keys()
    assert before == (load_keyring(sealed.folder).current.id, [later.key_id])
    compact(sealed)
    assert rotated not in stored(sealed.archive)
    assert keys() == before
