"""How hash tags are chosen, and how evenly they fall on a cluster."""

import re
from collections import Counter
from hashlib import blake2b
from pathlib import Path

import pytest
from redis.crc import key_slot

import riskstream
from riskstream.cli.doctor.redis import judge_spread
from riskstream.core.errors import InputError
from riskstream.core.redis.key_moves import SPREAD
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.layout import TAG_COUNTS, Layout, tags_for
from tests.support.payments import PROJECT
from tests.support.program import write_project


@pytest.mark.parametrize("count", TAG_COUNTS[1:])
def test_tags_lie_at_equal_distances_and_digests_use_them_all(count):
    step = 16384 // count
    digests = [blake2b(b"%d" % n, digest_size=12).digest() for n in range(30 * count)]
    slots = Counter(map(key_slot, Keyspace(None, "", "shop", count).keys("d:f", digests)))
    assert sorted(slots) == list(range(step // 2, 16384, step))
    assert max(slots.values()) < 2 * 30


def test_the_tags_are_those_that_are_stored():
    assert Layout().tags == tuple(map(str, range(16)))
    tags = [tag for count in TAG_COUNTS for tag in Layout(count).tags]
    assert len(set(tags)) == len(tags)
    assert blake2b(" ".join(tags).encode(), digest_size=8).hexdigest() == "294d9a9d7f15efa8"
    assert Layout(1024).places([b"\x05\x07rest"]) == [5 + 3 * 256]


def test_more_tags_are_advised_for_an_uneven_cluster():
    assert [tags_for(shards) for shards in (1, 16, 100, 2000)] == [16, 32, 256, 1024]
    assert judge_spread([21, 22, 21]).status == "ok"
    uneven = judge_spread([2] * 8 + [0] * 8)
    assert (uneven.status, uneven.remedy[:18]) == ("warning", "set redis_tags: 32")


def test_another_number_of_tags_is_refused(tmp_path):
    with pytest.raises(InputError, match="redis_tags: '100' is not known"):
        write_project(tmp_path, f"redis_tags: 100{PROJECT}")


def test_every_purpose_that_is_spread_can_be_moved():
    files = Path(riskstream.__file__).parent.rglob("*.py")
    source = "".join(file.read_text("utf-8") for file in files)
    source = source.replace("{self._purpose}:{log[0]}", "graph1:{flow}:{log}")
    purposes = re.findall(r'keyspace\.keys\(\s*f?"([^"]+)"', source)
    found = {(own.split(":")[0].encode(), own.count(":") + 1) for own in purposes}
    assert len(found) >= 4
    assert found <= {(word, length) for word, (_, length) in SPREAD.items()}
