"""Workers divide the labels among themselves, and together give what one worker does."""

import asyncio
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress
from hashlib import blake2b

import pytest

from riskstream.agents.archiving import label_joiner
from riskstream.agents.archiving.bad_events import AllBadEvents, _StoredBadEvents, pack_bad_events
from riskstream.agents.archiving.label_joiner import LabelJoiner
from riskstream.agents.archiving.label_writer import LabelWriter
from riskstream.agents.archiving.slice_plan import SliceState, plan
from riskstream.agents.archiving.slice_table import SliceTable
from riskstream.audit.archive.rows import label_row
from riskstream.audit.archive.store import Archive, archive_key
from riskstream.audit.labels.index import BadEvent, LabelIndex
from riskstream.audit.labels.slices import ALL_SLICES, SLICES
from riskstream.core.codec import unpack
from riskstream.core.errors import ServiceError
from riskstream.core.privacy import CardHasher
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.redis.lease import Lease
from riskstream.core.runtime.background_lag import BACKGROUND_LAG
from riskstream.core.runtime.impairments import IMPAIRMENTS
from tests.audit.test_parsed import TIME_US, record
from tests.support.archive import audit_row
from tests.support.program import write_project

FLOW = "transactions"


def add_events(archive, numbers):
    records = (record(n, {"outcome": "approve", "score": n / 1000}) for n in numbers)
    archive.write("audit", [audit_row(own, 0, 0) for own in records])


def add_labels(archive, numbers, bad=True, after_us=1):
    labels = (LabelReport(FLOW, f"p{n}", bad, TIME_US + after_us, None, None) for n in numbers)
    archive.write("labels", list(map(label_row, labels)))


def settle(table, members):
    for _ in range(6):
        for me in members:
            plan(table, me, members, range(SLICES))
            for state in table:
                state.is_ready |= state.next_owner == me
    return [state.owner for state in table]


def test_slices_end_up_even_and_only_as_many_move_as_must():
    table = [SliceState() for _ in range(SLICES)]
    before = settle(table, ["0"])
    for count in (3, 4, 5, 7, 30, 5, 2):
        members = [str(n) for n in range(count)]
        after = settle(table, members)
        loads = [after.count(member) for member in members]
        assert (sum(loads), max(loads) - min(loads) <= 1) == (SLICES, True)
        if count == 4:
            assert sum(old != new for old, new in zip(before, after, strict=True)) == SLICES // 4
        before = after


def test_an_owner_keeps_a_slice_until_the_next_owner_has_indexed_it():
    table = [SliceState(owner="old") for _ in range(SLICES)]
    for me in ("new", "old"):
        plan(table, me, ["old", "new"], [*range(12, 24), *range(12)])
    assert [(own.owner, own.next_owner) for own in table] == [("old", None)] * 12 + [
        ("old", "new")
    ] * 12


def test_slices_that_are_indexed_apart_hold_each_label_once(tmp_path):
    archive = Archive(str(tmp_path / "archive"))
    add_events(archive, range(200))
    add_labels(archive, range(100))
    index, some = LabelIndex(archive, tmp_path), set(range(8))
    assert 80 < sum(index.add(file, some) for file in index.new_files(some)) < 120
    assert index.new_files(some) == []
    assert set(index.freshest_slices()[:8]) == some
    first = index.pending(999)
    for file in index.new_files():
        index.add(file)
    assert index.pending(999, some) == first
    assert len(index.pending(999, ALL_SLICES - some)) == 100 - len(first)
    assert [len(event.labels) for event in index.pending(999)] == [1] * 100


def test_an_old_file_that_could_not_be_read_is_tried_again_after_a_restart(tmp_path):
    archive = Archive(str(tmp_path / "archive"))
    add_events(archive, range(50))
    add_labels(archive, range(50))
    (name,) = archive.files("labels")
    old = f"labels/day=2020-01-01/{name.rpartition('/')[2]}"
    (written,) = tmp_path.rglob(name)
    file = written.parents[2] / old
    file.parent.mkdir()
    content = written.read_bytes()
    written.unlink()
    file.write_bytes(content[:-9])
    index = LabelIndex(archive, tmp_path)
    _, events = index.new_files()
    with pytest.raises(ServiceError):
        index.add(old)
    index.add(events)
    file.write_bytes(content)
    index = LabelIndex(archive, tmp_path)
    assert index.new_files() == [old]
    index.add(old)
    assert len(index.pending(99)) == 50
    assert LabelIndex(archive, tmp_path).new_files() == []


def test_an_index_of_the_first_format_is_taken_over_and_not_built_again(tmp_path):
    archive = Archive(str(tmp_path / "archive"))
    add_events(archive, [1])
    (name,) = archive.files("audit")
    which = blake2b(archive.name.encode(), digest_size=4).hexdigest()
    with closing(sqlite3.connect(tmp_path / f"label-index-v1-{which}.sqlite")) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL;"
            "CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, day TEXT);"
            "CREATE TABLE events (key INTEGER PRIMARY KEY, file, time, declined);"
            f"INSERT INTO files VALUES (1, '{name}', '{name[10:20]}');"
            f"INSERT INTO events VALUES ({archive_key(FLOW, 'p1')}, 1, 77, 0);"
        )
        index = LabelIndex(archive, tmp_path)
        db.executescript("INSERT INTO events VALUES (5, 1, 0, 0)")  # The old process goes on.
    assert not list(tmp_path.glob("label-index-v1*"))
    add_labels(archive, [1])
    (labels,) = index.new_files()
    index.add(labels)
    assert [(event.file, event.time_us) for event in index.pending(9)] == [(name, 77)]


@pytest.fixture
def written(monkeypatch):
    """How many events have been written from each project folder."""
    counts = Counter()
    write = LabelWriter.write

    async def count(writer, pending):
        counts[writer.project.folder.name] += len(pending)
        return await write(writer, pending)

    monkeypatch.setattr(LabelWriter, "write", count)
    monkeypatch.setattr(BACKGROUND_LAG, "_done_s", {})
    return counts


def joiner_in(folder, keyspace, table, flow=FLOW):
    """A machine's joiner, on the archive that lies beside its folder."""
    folder.mkdir(exist_ok=True)
    text = (
        f"archive: {{path: {folder.parent / 'archive'}}}\nflows: "
        f"{{{flow}: {{kind: payments, roles: {{id: id, time: at, amount: amount}}}}}}"
    )
    return LabelJoiner(write_project(folder, text), keyspace, table, {})


def on_redis(deployment, run):
    async def connected():
        async with open_keyspace(deployment.services.redis, deployment.name) as keyspace:
            await run(keyspace)
            await keyspace.delete_all()

    asyncio.run(connected())


def test_three_machines_share_the_labels_and_make_up_for_a_lost_one(deployment, tmp_path, written):
    archive = Archive(str(tmp_path / "archive"))

    async def run(keyspace):
        async def rounds(count):
            for joiner in list(joiners.values()) * count:
                await joiner.catch_up()

        async def bad_numbers():
            return await scores_of(bad, tables["a"])

        tables = {name: SliceTable(keyspace, Lease(keyspace)) for name in "abc"}
        joiners = {}
        for name, table in tables.items():
            joiners[name] = joiner_in(tmp_path / name, keyspace, table)
            await table.renew()
        bad = AllBadEvents(tables["a"])
        add_events(archive, range(900))
        add_labels(archive, range(600))
        await joiners["a"].catch_up()
        assert (len(await bad_numbers()), bad.is_whole) == (written["a"], False)
        await rounds(1)
        assert (await bad_numbers(), bad.is_whole) == (list(range(600)), True)
        assert written.total() == 600
        assert all(170 < written[name] < 230 for name in "abc")

        # A loss in Redis has every owner write its part again.
        redoing = asyncio.create_task(joiners["a"].redo(0))
        while not redoing.done():
            await rounds(1)
        assert written.total() == 1200

        # A request that nobody waits for does not expire with the table.
        key = keyspace.key("label-slices-1")
        await joiners["a"].redo(0, waits=False)
        assert (written.total(), await keyspace.command("TTL", key)) == (1200, -1)
        await rounds(1)
        assert (written.total(), await keyspace.command("TTL", key) > 0) == (1800, True)

        del joiners["c"]
        await tables["c"].leave()
        add_labels(archive, range(300), bad=False, after_us=2)
        await rounds(1)
        assert await bad_numbers() == list(range(300, 600))
        await keyspace.delete_all()
        assert (await bad_numbers(), bad.is_whole) == (list(range(300, 600)), False)
        await rounds(2)
        assert (await bad_numbers(), bad.is_whole) == (list(range(300, 600)), True)

    on_redis(deployment, run)


async def scores_of(bad, table):
    await table.renew()
    await bad.refresh()
    return sorted(round(event.score * 1000) for event in bad.of(FLOW))


def test_labels_of_a_flow_that_one_worker_lacks_wait_and_are_reported(
    deployment, tmp_path, written
):
    def held():
        return [own.subject for own in IMPAIRMENTS.current() if own.kind == "labels_held"]

    async def run(keyspace):
        tables = [SliceTable(keyspace, Lease(keyspace)) for _ in range(2)]
        for table in tables:
            await table.renew()
        whole = joiner_in(tmp_path / "a", keyspace, tables[0])
        lacking = joiner_in(tmp_path / "b", keyspace, tables[1], flow="other")
        bad = AllBadEvents(tables[0])
        await whole.redo(0, waits=False)
        await whole.catch_up()
        await lacking.catch_up()
        assert 80 < len(await scores_of(bad, tables[0])) < 120
        assert (held(), bad.covers(FLOW), written["b"]) == ([FLOW], False, 0)
        waiting = [n for n, own in enumerate(tables[0].states) if not own.done_s]
        asked = [n for n, own in enumerate(tables[0].states) if own.redo_from_us is not None]
        assert waiting == asked == sorted(tables[1].owned)

        await joiner_in(tmp_path / "b", keyspace, tables[1]).catch_up()
        assert await scores_of(bad, tables[0]) == list(range(200))
        assert (held(), bad.covers(FLOW), written.total()) == ([], True, 200)

        # Nothing waits for a flow that every worker has dropped.
        add_labels(archive, range(200), bad=False, after_us=2)
        began_s = time.time()
        for name, table in [*zip("ab", tables, strict=True)] * 2:
            await joiner_in(tmp_path / name, keyspace, table, flow="other").catch_up()
        assert (held(), min(own.done_s for own in table.states) >= began_s) == ([], True)

    archive = Archive(str(tmp_path / "archive"))
    add_events(archive, range(200))
    add_labels(archive, range(200))
    on_redis(deployment, run)


@pytest.mark.parametrize("fails", [False, True])
def test_what_a_stalled_worker_overwrites_is_written_again(
    deployment, tmp_path, written, monkeypatch, fails
):
    async def run(keyspace):
        async def write(writer, pending):
            is_stalling = writer.project.folder.name == "stalled"
            if is_stalling:
                await tables[0].leave()
                add_labels(archive, range(50), bad=False, after_us=2)
                await successor.catch_up()
            marks.update({own.key: own.labels[-1].bad for own in pending})
            if is_stalling and fails:
                raise ServiceError("Redis", "here", "it took only some")
            return []

        monkeypatch.setattr(LabelWriter, "write", write)
        lease, marks = Lease(keyspace), {}
        tables = [SliceTable(keyspace, lease) for _ in range(2)]
        stalled = joiner_in(tmp_path / "stalled", keyspace, tables[0])
        successor = joiner_in(tmp_path / "successor", keyspace, tables[1])
        with suppress(ServiceError):
            await stalled.catch_up()
        await stalled.catch_up()
        assert Counter(marks.values()) == {True: 50}
        monkeypatch.setattr(label_joiner, "plan", lambda *_: None)  # The successor keeps all.
        await successor.catch_up()
        assert Counter(marks.values()) == {False: 50}

    archive = Archive(str(tmp_path / "archive"))
    add_events(archive, range(50))
    add_labels(archive, range(50))
    on_redis(deployment, run)


def test_a_customer_in_redis_cannot_be_guessed_without_the_card_key():
    def owners(secret):
        events = [BadEvent(1, None, None, "approve", True, owner) for owner in ("7", "8", "7")]
        content = pack_bad_events({FLOW: events}, CardHasher(secret))
        return [own.owner for own in unpack(content, _StoredBadEvents, 1, "").flows[FLOW]]

    first, second, third = owners(b"one key")
    assert first == third != second
    assert not {first, second} & {"7", "8", *owners(b"another key")}
