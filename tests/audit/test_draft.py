"""A file that is made in parts is the one that would be made at once."""

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskstream.audit.archive import draft as drafts
from riskstream.audit.archive.draft import FileDraft
from riskstream.audit.archive.keys import sealing_key
from riskstream.audit.archive.rows import audit_table
from riskstream.audit.archive.seals import stated_seal
from riskstream.audit.parsed import ParsedAudits
from riskstream.core.errors import ServiceError
from tests.audit.sealed import Sealed

TIME = "2026-03-01T02:30:00.000000Z"


@pytest.fixture
def sealed(tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "GROUP_ROWS", 8)
    return Sealed(tmp_path)


def rows(sealed, start, end):
    numbers = range(start, end)
    parsed = ParsedAudits(msgspec.json.encode(sealed.record(n)) for n in numbers)
    return audit_table(parsed, [n % 2 for n in numbers], numbers)


def draft_of(sealed, *spans):
    draft = FileDraft("audit", sealing_key(sealed.project))
    for span in spans:
        draft.add(rows(sealed, *span))
    return draft


def test_parts_give_the_same_seal_and_rows_in_whole_row_groups(sealed):
    name, content = draft_of(sealed, (0, 3), (3, 8), (8, 27), (27, 30)).seal([], "w", TIME)
    whole_name, whole = draft_of(sealed, (0, 30)).seal([], "w", TIME)
    file = pq.ParquetFile(pa.BufferReader(content))
    assert name == whole_name
    assert file.read().equals(pq.read_table(pa.BufferReader(whole)))
    assert [file.metadata.row_group(n).num_rows for n in range(4)] == [8, 8, 8, 6]


def test_a_draft_that_could_not_be_stored_takes_more_rows_and_is_sealed_anew(sealed, monkeypatch):
    def refuse(*_):
        raise ServiceError("the archive", "here", "the disk is full")

    draft = draft_of(sealed, (0, 11))
    with monkeypatch.context() as patch:
        patch.setattr(sealed.archive.storage, "write", refuse)
        for _ in range(2):
            with pytest.raises(ServiceError):
                sealed.writer.append_draft(draft)
    draft.add(rows(sealed, 11, 20))
    name = sealed.writer.append_draft(draft)[0].file
    links = stated_seal(sealed.archive, name).links
    assert [(own.chain, own.offsets) for own in links] == [
        ("audit-0", (0, 18)),
        ("audit-1", (1, 19)),
    ]
    assert sealed.ids("audit") == [sealed.record(n).decision.event_id for n in range(20)]
    assert sealed.report("verify")["intact"]
