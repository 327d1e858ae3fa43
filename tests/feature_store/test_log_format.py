"""How logs are stored: packed without loss, converted from format 1, and copied by workers."""

import asyncio
import struct
import uuid
from contextlib import asynccontextmanager

import numpy as np
import pytest
import redis

from riskstream.core.errors import ServiceError
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.feature_store import kernel, replies, slots, tail_cache
from riskstream.feature_store.offline import offline_windows
from riskstream.feature_store.online import OnlineWindows
from tests.feature_store.reference import Event, as_columns, marks_of, traffic
from tests.support.program import write_project

PROJECT = """
flows:
  transactions:
    roles: {id: id, time: time, amount: amount, card: card, shop: shop}
    label_delay: 40s
    features:
      count: {by: card, agg: count, window: 1d}
      previous: {by: card, agg: previous, of: amount, window: 1d}
      good_sum: {by: card, agg: sum, of: amount, window: 1d, only: good}
      bad: {by: card, agg: bad_count, window: 1d}
"""
AWKWARD = [0.0, -0.0, 1.0, -1.0, 19.99, -5.25, 1e-6, 1e-7, 1 / 3, 0.1 + 0.2, 2.0**48 - 1, 2.0**48]
AWKWARD += [139_999_999.999999, -140_737_488.355328, 999_999_999_999.5, 5e-324, -1e300]


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("project"), PROJECT).flow("transactions")


@pytest.fixture
def logs(services, client):
    """Opens a keyspace of its own. Gives that, and a function that lists its keys."""

    @asynccontextmanager
    async def opened():
        name = f"test-{uuid.uuid4().hex}"
        async with open_keyspace(services.redis, name) as keyspace:
            yield keyspace, lambda: sorted(client.scan_iter(f"rs1:{name}:*", count=5000))
            await keyspace.delete_all()

    return opened


def payments(first, last, amount=1.5):
    return [Event(f"e{n}", n, "c", "s", amount) for n in range(first, last)]


async def count_after(store, events):
    return (await store.update(as_columns(events)))["count"][-1]


def write_as_format_1(client, key):
    pieces = client.lrange(key, 0, -1)
    rows, _ = slots.rows_in([b"".join(pieces)])
    kind = b"RSW1tree" if client.exists(key + b":tree") else b"RSW1tail"
    first_arrival = int.from_bytes(pieces[0][11:17], "little")
    marks_last = rows[np.argsort(rows["arrival"] < 0, kind="stable")]
    client.set(key, struct.pack("<8sddd", kind, -1, 0, first_arrival) + marks_last.tobytes())


@pytest.mark.parametrize("arithmetic", ["as shipped"], indirect=True)
def test_c_and_python_pack_and_unpack_alike_and_lose_no_bit(arithmetic):
    random = np.random.default_rng(0)
    values = [*AWKWARD, np.nan, np.inf, *random.lognormal(3, 3, 60).round(2), *random.random(20)]
    given = np.zeros(len(values), slots.GIVEN)
    given["id"] = random.integers(1 << 64, size=len(values), dtype=np.uint64)
    given["time"], given["value"] = random.integers(1 << 52, size=len(values)), values
    header = b"\x15\0\0RSW2slot\x07\0\0\0\0\0\x90" + bytes(6) + b"before"
    stored = header + slots.pack(given[:-3], [len(given) - 3], [b""], b"stamp1")[0][6:]

    asked = given[[-1, -2, 1, -3]], [2, 1, 1], [stored, stored, b""]
    sent, ends = kernel.pack(*asked, b"stamp2")
    assert (sent, ends) == slots.pack(*asked, b"stamp2")
    assert [sent[at : at + 6] for at in (0, *ends[:2])] == [b"stamp1", bytes(6), bytes(6)]
    assert kernel.pack(given[:-3], [len(given) - 3], [b""], b"stamp1")[0][6:] in stored

    reply = replies.Reply([stored, b""], [b"", b""], [b"", b""])
    asking = given[[-3, 4, -2, -1, 0]]
    in_c, in_python = kernel.unpack(reply, [4, 1], asking), replies.unpack(reply, [4, 1], asking)
    assert [bytes(part) for part in in_c] == [bytes(part) for part in in_python]
    assert in_c.rows[:-1][["id", "time"]].tolist() == given[["id", "time"]].tolist()
    assert in_c.rows["value"][:-1].tobytes() == given["value"].tobytes()
    assert (in_c.rows["arrival"][0], in_c.own[1]) == (7, 4)


def test_values_keep_every_bit_through_a_conversion_and_a_tree(flow, logs, client):
    events = [Event(f"e{n}", n, "c", "s", value) for n, value in enumerate(AWKWARD * 20)]

    async def story():
        async with logs() as (keyspace, keys):
            store, found = OnlineWindows(keyspace, flow), []
            for start in range(0, len(events), 5):
                found += list((await store.update(as_columns(events[start:][:5])))["previous"])
                if start % 15 == 0:
                    write_as_format_1(client, keys()[0])
            assert keys()[1].endswith(b":tree")
            return np.array(found)

    assert asyncio.run(story())[1:].tobytes() == np.array(AWKWARD * 20)[:-1].tobytes()


@pytest.mark.parametrize("size", [60, 700], ids=["a tail", "a tree"])
def test_a_log_of_format_1_is_converted_and_its_script_cannot_read_the_result(
    flow, logs, client, size
):
    events = [event for event in traffic(1, size, 1) if event.card]
    expected = offline_windows(flow, as_columns(events), marks_of(events))

    async def story():
        async with logs() as (keyspace, keys):
            store = OnlineWindows(keyspace, flow)
            await store.add(as_columns(events[:-10]))
            await store.set_marks(as_columns(events[:-10]), marks_of(events[:-10]))
            await store.add(as_columns(events[-10:-5]))
            write_as_format_1(client, keys()[0])
            await store.add(as_columns(events[-20:]))
            await store.set_marks(as_columns(events[-10:]), marks_of(events[-10:]))
            with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
                client.get(keys()[0])
            assert client.ttl(keys()[0]) > 86_400
            return await store.update(as_columns(events))

    np.testing.assert_equal(asyncio.run(story()), expected)


def test_a_log_of_a_later_format_is_refused(flow, logs, client):
    async def story():
        async with logs() as (keyspace, keys):
            await OnlineWindows(keyspace, flow).add(as_columns(payments(0, 3)))
            client.lset(keys()[0], 0, client.lindex(keys()[0], 0).replace(b"RSW2", b"RSW3"))
            with pytest.raises(ServiceError, match="unknown format"):
                await count_after(OnlineWindows(keyspace, flow), payments(3, 4))

    asyncio.run(story())


def test_a_copy_spares_redis_the_tail_until_anyone_else_changes_it(flow, logs, client):
    async def story():
        async with logs() as (keyspace, keys):
            ours, theirs = OnlineWindows(keyspace, flow), OnlineWindows(keyspace, flow)
            await count_after(ours, payments(0, 50))
            # Spoilt behind the stamp's back, which only a worker that reads the tail can see.
            whole = client.lindex(keys()[0], 0)
            client.lset(keys()[0], 0, whole.replace(b"RSW2", b"RSW3"))
            assert await count_after(ours, payments(50, 51)) == 51
            client.lset(keys()[0], 0, whole)

            assert await count_after(theirs, payments(51, 53)) == 53
            assert await count_after(ours, payments(52, 54)) == 54, "one of them is a repeat"
            assert await count_after(ours, payments(53, 55)) == 55
            client.rpop(keys()[0], 2)  # As after a failover, and the last event comes again.
            await theirs.add(as_columns(payments(54, 55)))
            assert await count_after(ours, payments(55, 56)) == 55
            assert await theirs.forget(next(iter(flow.windows)), ["c"]) == 1
            assert await count_after(ours, payments(56, 57)) == 1

    asyncio.run(story())


def test_copies_are_bounded_and_short_tails_get_none(monkeypatch):
    monkeypatch.setattr(tail_cache, "MAX_BYTES", 50_000)
    cache = tail_cache.TailCache()
    cache.keep([(b"short", bytes(100))])
    assert cache.size_bytes == 0
    for n in range(500):
        cache.take([b"often"])
        cache.keep([(b"%d" % n, bytes(1000)), (b"often", bytes(500))])
        assert cache.size_bytes <= 50_000
    assert list(map(len, cache.take([b"0", b"499", b"often"]))) == [0, 1000, 500]


def test_a_quiet_entitys_events_take_under_27_bytes_each(flow, logs, client):
    async def story():
        async with logs() as (keyspace, keys):
            store, used = OnlineWindows(keyspace, flow), []
            await store.add(as_columns(payments(0, 1)))
            (key,) = keys()
            for event in payments(0, 130):
                await store.update(as_columns([event]))
                used.append(client.memory_usage(key, samples=0))
            return sum(used[60:]) / sum(range(61, 131))

    assert 21 < asyncio.run(story()) < 27


def test_forgetting_a_busy_entity_leaves_no_key(flow, logs):
    async def story():
        async with logs() as (keyspace, keys):
            store = OnlineWindows(keyspace, flow)
            await store.add(as_columns(payments(0, 400)))
            assert len(keys()) == 2
            assert await store.forget(next(iter(flow.windows)), ["c"]) == 1
            assert keys() == []

    asyncio.run(story())
