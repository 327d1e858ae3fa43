import hashlib
import hmac
import json
import struct
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskstream.audit.archive import chain
from riskstream.audit.archive.seals import blanked, sealed_schema
from riskstream.core.runtime.storage import Storage
from tests.audit.sealed import Sealed
from tests.support.archive import audit_row
from tests.support.payments import CARD


@pytest.fixture
def files(sealed):
    return [sealed.add(range(start, start + 10)) for start in (0, 10, 20)]


def test_an_untouched_archive_verifies_in_a_folder_and_in_s3(tmp_path, location):
    sealed = Sealed(tmp_path, location)
    sealed.add(range(5000)), sealed.add([1]), sealed.add_labels("p1"), sealed.add_backfill(b=CARD)
    verdict = sealed.report("verify", "--strict", *sealed.save_heads())
    assert verdict["records"] == {
        "audit": 5001,
        "backfill": 1,
        "labels": 1,
        "verdicts": 0,
        "orders": 0,
    }
    assert (verdict["anchored"], verdict["unanchored_files"]) == (True, 0)
    sealed.run("erase", "--entity", "merchant=shop4999", "--yes")
    assert sealed.report("verify", *sealed.save_heads())["records"]["audit"] == 5000


@pytest.mark.parametrize("kind", ["audit", "labels", "backfill"])
def test_a_change_to_any_column_is_found_and_named(sealed, kind):
    name = {
        "audit": sealed.add(range(3)),
        "labels": sealed.add_labels("p0", "p1"),
        "backfill": sealed.add_backfill(p0=CARD, p1=CARD),
    }[kind]
    original = sealed.archive.storage.read(name)
    for field in sealed_schema(kind):

        def change(table, field=field):
            rows = table.to_pylist()
            old = rows[1][field.name]
            rows[1][field.name] = "x" if old is None else bytes(16) if type(old) is bytes else None
            return pa.Table.from_pylist(rows, table.schema)

        sealed.rewrite(name, change)
        assert [problem[1:] for problem in sealed.problems()] == [(name, 1)], field.name
        sealed.archive.storage.write(name, original)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([0, 1, 2, 4, 5, 6, 7, 8, 9], [("records_removed", 3)]),
        ([*range(9)], [("records_removed", 9)]),
        ([*range(10), 9], [("records_added", 10)]),
        ([0, 2, 1, *range(3, 10)], [("reordered", 1), ("reordered", 2)]),
    ],
)
def test_removed_added_and_reordered_records_are_found(sealed, files, order, expected):
    sealed.rewrite(files[-1], lambda table: table.take(order))
    assert sealed.problems() == [(code, files[-1], row) for code, row in expected]
    assert files[-1] in sealed.run("verify", status=1).out


def test_a_record_that_is_blanked_with_no_order_is_found(sealed, files):
    sealed.rewrite(files[0], lambda table: blanked(table, np.arange(10) == 4))
    assert sealed.problems() == [("blanked", files[0], 4)]


@pytest.mark.parametrize("place", range(3))
def test_a_removed_file_is_found(sealed, files, place):
    sealed.archive.storage.delete(files[place])
    assert sealed.problems() == [("missing", files[place], None)]


def test_swapped_damaged_and_added_files_are_found(sealed, files):
    storage = sealed.archive.storage
    first, second, third = map(storage.read, files)
    for name, content in zip(files, (second, first, third[:-9]), strict=True):
        storage.write(name, content)
    record = sealed.archive.read(files[0], ["record"])[0][0]
    sealed.archive.write("audit", [audit_row(record.encode(), 0, 0)])
    codes = [problem[0] for problem in sealed.problems()]
    assert codes == ["misplaced", "misplaced", "damaged", "unsealed"]


def test_only_an_anchor_shows_that_the_end_was_cut_off(sealed, files):
    flags = sealed.save_heads()
    for head in chain.heads_of(sealed.archive):
        sealed.archive.storage.delete(head.marker)
    sealed.archive.storage.delete(files[-1])
    result = sealed.run("verify")
    assert "NOT compared with anchors" in result.out
    assert "Kafka is not running" in result.err
    sealed.run("verify", "--strict", status=1)
    sealed.add([40], sealed.new_writer())
    assert sealed.problems(*flags) == [("missing", files[-1], None)]
    flags[1].write_text(flags[1].read_text().replace(files[-1], files[1]))
    assert "is not as" in sealed.run("verify", *flags, status=2).err


def test_a_zombie_makes_a_branch_that_the_next_file_joins(sealed, files):
    seen_before_it_froze = chain.heads_of(sealed.archive)
    successor = sealed.new_writer()
    sealed.add([30, 31], successor)
    with mock.patch.object(chain, "heads_of", return_value=seen_before_it_froze):
        late = sealed.add([30, 31])
    assert len(chain.heads_of(sealed.archive)) == 4
    sealed.run("verify")
    sealed.add([32, 33], successor)
    assert len(chain.heads_of(sealed.archive)) == 2
    assert sealed.report("verify", *sealed.save_heads())["unanchored_files"] == 0
    sealed.archive.storage.delete(late)
    assert sealed.problems() == [("missing", late, None)]


@pytest.mark.parametrize(("step", "calls"), [*(("write", n) for n in range(3)), ("delete", 1)])
def test_a_writer_killed_at_any_step_raises_no_alarm(sealed, files, step, calls):
    real, allowed = getattr(Storage, step), iter(range(calls))

    def dying(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        real(*arguments)

    with mock.patch.object(Storage, step, dying), pytest.raises(KeyboardInterrupt):
        sealed.add([30, 31])
    sealed.run("verify")
    sealed.add([30, 31], sealed.new_writer())
    sealed.run("verify", "--strict", *sealed.save_heads())


def test_old_keys_verify_after_a_rotation_and_a_lost_one_is_named(sealed, files, monkeypatch):
    sealed.run("rotate-key")
    sealed.add([30], sealed.new_writer())
    sealed.run("verify")
    new, old = (sealed.folder / ".riskstream/audit.key").read_text().split()
    monkeypatch.setenv("RISKSTREAM_AUDIT_KEY", new)
    assert sealed.problems() == [("unknown_key", name, None) for name in files]
    monkeypatch.setenv("RISKSTREAM_AUDIT_KEY", f"{new},{old}")
    result = sealed.run("verify")
    assert new not in result.out + result.err + sealed.run("rotate-key", status=2).err


def test_the_format_is_as_the_docs_give_it(sealed, files):
    secret = (sealed.folder / ".riskstream/audit.key").read_bytes().strip()
    file = pq.ParquetFile(sealed.folder / "archive/v1" / files[1])
    text, table = file.metadata.metadata[b"riskstream.seal"], file.read()

    def mac(purpose, message=b""):
        return hmac.new(secret, purpose + b"\n" + message, "sha256").hexdigest().encode()

    def spelled(cell):
        value = cell.value if pa.types.is_timestamp(cell.type) else cell.as_py()
        if isinstance(value, float):
            (value,) = struct.unpack("<q", struct.pack("<d", value))
        if not isinstance(value, bytes | None):
            value = (value if isinstance(value, str) else json.dumps(value)).encode()
        return b"," if value is None else b"%d,%b" % (len(value), value)

    digests = [
        hashlib.sha256(
            b",".join([mac(b"row"), b"%d" % n, *(spelled(c[n]) for c in table.columns[:-1])])
        ).digest()[:16]
        for n in range(len(table))
    ]
    seal = json.loads(text)
    assert digests == table["digest"].to_pylist()
    assert seal["digest"] == hashlib.sha256(b"".join(digests)).hexdigest()
    assert seal["key_id"].encode() == mac(b"key id")[:8]
    assert file.metadata.metadata[b"riskstream.mac"] == mac(b"seal", text)
    assert files[1].endswith(f"-{hashlib.sha256(text).hexdigest()[:32]}.parquet")
    assert seal["links"][1] == {"chain": "audit-1", "previous": files[:1], "offsets": [1, 9]}
