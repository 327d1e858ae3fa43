"""The Bloom filters by which a server skips files."""

from riskstream.audit.archive import file_filters
from riskstream.audit.archive.file_filters import FileFilters
from riskstream.audit.archive.store import archive_key
from tests.audit.sealed import FLOW, Sealed


def test_a_filter_never_skips_a_file_with_the_value_and_skips_nearly_all_others(tmp_path):
    sealed = Sealed(tmp_path)
    names = [sealed.add(range(start, start + 200)) for start in range(0, 1000, 200)]
    filters, read = FileFilters(sealed.archive), 0
    for n in range(1000):
        for found in (
            filters.sift(names, keys=[archive_key(FLOW, f"p{n}")]),
            filters.sift(names, texts=[f"shop{n}"]),
        ):
            assert names[n // 200] in found
            read += len(found) - 1
    assert read < 0.02 * 2000 * 4


def test_a_file_is_read_if_it_is_damaged_or_there_is_no_room_for_its_filter(tmp_path, monkeypatch):
    monkeypatch.setattr(file_filters, "MOST_BYTES", 700)
    sealed = Sealed(tmp_path)
    names = [sealed.add([n]) for n in range(4)]
    sealed.archive.storage.write(names[3], b"damaged")
    filters = FileFilters(sealed.archive)
    filters.sift(names, texts=["nothing"])
    assert filters.sift(names, texts=["nothing"]) == [names[0], names[3]]
