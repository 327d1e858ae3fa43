"""Fetching from two leaders that answer from a script, fail, and hand partitions over."""

import asyncio
import struct
from collections import Counter

import pytest
from aiokafka.errors import KafkaConnectionError, TopicAuthorizationFailedError
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from riskstream.streams.consumer.backlog import Membership
from riskstream.streams.consumer.fetch_request import PartitionAnswer
from riskstream.streams.consumer.fetcher import Fetcher

OUT_OF_RANGE, NOT_LEADER, DENIED = 1, 6, 29


def batch(*values):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for offset, value in enumerate(values):
        builder.append(offset, 1000, None, value, [])
    return bytes(builder.build())


class Cluster:
    """Stands for the thread. Partition n starts at offset 0 on leader n."""

    def __init__(self, scripts):
        self.scripts = scripts
        self.leaders = {0: 0, 1: 1}
        self.membership = Membership([0, 1], 1, "me")
        self.lost = {}

    def is_in_force(self):
        return True

    async def locate(self, lost):
        self.lost |= lost
        return self.membership, {0: 0, 1: 0}

    def leader_of(self, tp):
        return self.leaders[tp.partition]

    def refresh_metadata(self):
        self.leaders[0] = 1

    async def connect(self, leader):
        return Leader(self.scripts.get(leader, []))


class Leader:
    def __init__(self, script):
        self.script = script

    async def send(self, request):
        await asyncio.sleep(0.001)
        if not self.script or 0 not in request.positions:
            return []
        if isinstance(step := self.script.pop(0), Exception):
            raise step
        code, batches = (step, b"") if isinstance(step, int) else (0, step)
        return [PartitionAnswer(0, code, 3, (), batches)]

    def close(self):
        pass


def read(cluster, count):
    async def story():
        fetcher, values = Fetcher(cluster, "t"), []
        async with asyncio.timeout(10):
            while len(values) < count:
                _, parts = await fetcher.fetch(cluster.leaders, 0.3)
                values += [record.value for part in parts for record in part.records]
        fetcher.disconnect()
        return values

    return asyncio.run(story())


@pytest.mark.parametrize("failure", [NOT_LEADER, KafkaConnectionError(), TimeoutError()])
def test_the_next_leader_is_read_from_where_the_last_one_failed(failure):
    cluster = Cluster({0: [batch(b"a", b"b"), failure], 1: [batch(b"a", b"b", b"c")]})
    assert read(cluster, 3) == [b"a", b"b", b"c"]


def test_a_position_that_the_leader_lacks_is_reported_and_reset():
    cluster = Cluster({0: [batch(b"a", b"b"), OUT_OF_RANGE, batch(b"new")]})
    assert read(cluster, 3) == [b"a", b"b", b"new"]
    assert cluster.lost == {0: 2}


def test_a_topic_that_may_not_be_read_is_an_error():
    with pytest.raises(TopicAuthorizationFailedError):
        read(Cluster({0: [DENIED]}), 1)


def at(offset, batches):
    return struct.pack(">q", offset) + batches[8:]


class LargeBatches(Cluster):
    """Two leaders of two endless partitions each, whose batches all exceed the size limit."""

    def __init__(self):
        self.leaders = {0: 0, 1: 0, 2: 1, 3: 1}
        self.membership = Membership(list(self.leaders), 1, "me")

    async def locate(self, lost):
        return self.membership, dict.fromkeys(self.leaders, 0)

    async def connect(self, leader):
        return self

    async def send(self, request):
        (first, position), (other, _) = request.positions.items()
        served = PartitionAnswer(first, 0, 1000, (), at(position, batch(b"%d" % first)))
        return [served, PartitionAnswer(other, 0, 1000, (), b"")]

    def close(self):
        pass


def test_partitions_with_large_batches_take_turns_at_each_leader():
    assert Counter(read(LargeBatches(), 40)) == {b"0": 10, b"1": 10, b"2": 10, b"3": 10}


def test_a_transaction_marker_that_compaction_has_emptied_is_skipped():
    is_marker, producer = 0x30, 7
    body = struct.pack(">hiqqqhii", is_marker, 0, -1, 1000, producer, 0, -1, 0)
    marker = struct.pack(">qiibI", 0, len(body) + 9, 0, 2, calc_crc32c(body)) + body
    assert read(Cluster({0: [marker + at(1, batch(b"a"))]}), 1) == [b"a"]
