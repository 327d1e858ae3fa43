"""The windows' semantics by example, and what they keep in Redis."""

import asyncio
import os
import uuid

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.book import BOOK_FEATURES, BOOK_PROJECT, TIED_IDS
from riskstream.core.aggregates.registry import MAX_LATEST_VALUES
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.feature_store.coverage import WindowCoverage
from riskstream.feature_store.offline import offline_windows
from riskstream.feature_store.online import OnlineWindows
from riskstream.feature_store.slots import PIECE_BYTES
from tests.feature_store.reference import SECOND, START, Event, as_columns
from tests.support import payments
from tests.support.data import public_file
from tests.support.program import riskstream, write_project

DAY_S = 86_400
PROJECT = """
flows:
  transactions:
    roles: {id: id, time: time, amount: amount, card: card, shop: shop}
    features:
      count: {by: card, agg: count, window: 100s}
      sum: {by: card, agg: sum, of: amount, window: 100s}
      std: {by: card, agg: std, of: amount, window: 100s}
      shops: {by: card, agg: distinct, of: shop, window: 100s}
      new_shop: {by: card, agg: is_new, of: shop, window: 100s}
"""


class Store:
    """A flow's windows in Redis, with calls that block."""

    def __init__(self, runner, keyspace, flow, name, client):
        self.run = runner.run
        self.flow = flow
        self._name = name
        self._client = client
        self.windows = OnlineWindows(keyspace, flow)
        self.coverage = WindowCoverage(keyspace, flow, self.windows.cutoffs_us)

    def feed(self, events, batch_size=1):
        """Checks the offline store against Redis, and returns the last event's features."""
        for start in range(0, len(events), batch_size):
            online = self.run(self.windows.update(as_columns(events[start : start + batch_size])))
        last = {name: values[-1] for name, values in online.items()}
        offline = offline_windows(self.flow, as_columns(events))
        np.testing.assert_equal(last, {name: values[-1] for name, values in offline.items()})
        return last

    def redis_keys(self):
        return list(self._client.scan_iter(f"rs1:{self._name}:*:w:*", count=5000))

    def bytes_used(self):
        return sum(self._client.memory_usage(key, samples=0) for key in self.redis_keys())


@pytest.fixture
def store(tmp_path, services, client):
    name = f"test-{uuid.uuid4().hex}"
    flow = write_project(tmp_path, PROJECT).flow("transactions")
    with asyncio.Runner() as runner:
        opening = open_keyspace(services.redis, name)
        yield Store(runner, runner.run(opening.__aenter__()), flow, name, client)
        runner.run(opening.__aexit__(None, None, None))


def events(*times, card="c", amounts=None):
    amounts = amounts or [1] * len(times)
    return [
        Event(f"{card}{n}", time, card, f"s{n}", amount)
        for n, (time, amount) in enumerate(zip(times, amounts, strict=True))
    ]


def test_a_window_is_open_at_its_start_and_closed_at_its_end(store):
    #  0    1 ......... 100 100
    #  out  in          in  this
    assert store.feed(events(0, 1, 100, 100))["count"] == 3


def test_events_that_arrive_backwards_leave_the_same_windows(store):
    backwards = store.feed(events(30, 20, 10, 115, amounts=[3, 2, 1, 9], card="a"))
    forwards = store.feed(events(10, 20, 30, 115, amounts=[1, 2, 3, 9], card="b"))
    assert backwards == forwards
    assert (forwards["count"], forwards["sum"]) == (3, 14)


def test_a_card_that_was_idle_for_longer_than_its_window_counts_one(store):
    assert store.feed(events(0, 1, 2, 500))["count"] == 1


def test_sums_are_exact_after_a_huge_amount_has_left(store):
    last = store.feed(events(0, 150, 151, 152, amounts=[1e12, 0.1, 0.2, 0.3]))
    assert (last["sum"], last["std"]) == (0.6, pytest.approx(0.1, rel=1e-15))


def test_distinct_and_is_new_look_at_the_latest_thousand_events(store):
    many = events(*(n // 30 for n in range(1500)))
    many[-1].shop = many[-MAX_LATEST_VALUES - 2].shop
    last = store.feed(many, batch_size=100)
    assert (last["count"], last["shops"], last["new_shop"]) == (1500, MAX_LATEST_VALUES, 1)


def report(store, times_by_partition, behind=()):
    for partition, times in times_by_partition.items():
        store.coverage.observe(
            np.full(len(times), partition), START + np.array(times) * 1.0 * SECOND
        )
    store.run(store.coverage.report([0, 1], behind, 2))
    return (max(store.windows.cutoffs_us.values()) - START) / SECOND


def test_state_is_dropped_only_behind_the_slowest_partition(store):
    kept_s = 8 * DAY_S + 100
    store.run(store.coverage.extend_back(START, START))
    assert report(store, {0: [90 * DAY_S] * 20}, behind=[1]) < -1e9
    assert report(store, {1: [10 * DAY_S] * 20}, behind=[1]) == 10 * DAY_S - kept_s
    assert report(store, {1: [80 * DAY_S]}) == 10 * DAY_S - kept_s, "one date moves nothing"
    assert report(store, {1: [99 * DAY_S] * 20}) == 90 * DAY_S - kept_s
    times_us = START + np.array([83, 81]) * DAY_S * 1.0 * SECOND
    assert store.coverage.is_complete(times_us).tolist() == [True, False]


def test_state_stops_growing_and_idle_keys_expire(store, client):
    used = []
    for part in range(12):
        batch = events(*range(part * 30 * DAY_S, (part + 1) * 30 * DAY_S, 2400), card="c")
        for event in batch:
            event.id += f"-{part}"
        report(store, dict.fromkeys((0, 1), [batch[0].time] * 20))
        store.run(store.windows.add(as_columns(batch)))
        used.append(store.bytes_used())
    assert used[-1] < 1.3 * used[2]
    assert all(0 < client.ttl(key) <= 8 * DAY_S + 100 for key in store.redis_keys())


def test_fields_that_no_feature_uses_take_no_window_memory(deployment, client):
    unused = {f"extra_{n}": "x" * 20 for n in range(60)}
    mapped = (
        "    fields: {" + ", ".join(f"{name}: category" for name in unused) + "}\n    features:"
    )
    deployment.configure(payments.PROJECT.replace("    features:", mapped))
    deployment.start_decider()
    sizes = []
    for card, extra in (("a", {}), ("b", unused)):
        batch = (
            payments.payment(n, id=f"{card}{n}", pan=card, shop=card, **extra) for n in range(40)
        )
        deployment.produce("transactions", *batch)
        deployment.read("decisions", 40 * (len(sizes) + 1))
        keys = client.scan_iter(f"rs1:{deployment.name}:*:w:*", count=5000)
        pieces = (piece for key in keys for piece in client.lrange(key, 0, -1))
        sizes.append(sum(len(piece) - PIECE_BYTES for piece in pieces))
    assert sizes[1] == 2 * sizes[0] > 0


@pytest.mark.parametrize("which", ["offline", "redis"])
def test_both_stores_reproduce_the_handbooks_published_features(
    tmp_path, services, monkeypatch, which
):
    published = pq.read_table(public_file("transactions/handbook_published_features.parquet"))
    table = pq.read_table(public_file("transactions/handbook.parquet"))
    wanted = published["TRANSACTION_ID"].to_numpy()
    # Only rows that some published window can reach.
    times = table["TX_DATETIME"].to_numpy()
    following = times[wanted][np.minimum(np.searchsorted(times[wanted], times), len(wanted) - 1)]
    needed = (following >= times) & (following - times <= np.timedelta64(37, "D"))
    # Redis takes minutes over all of them, so by default it gets every tenth card and terminal.
    step = 10 if which == "redis" and not os.environ.get("RISKSTREAM_FULL_TESTS") else 1
    chosen = {name: table[name].to_numpy() % step == 0 for name in ("CUSTOMER_ID", "TERMINAL_ID")}
    needed &= chosen["CUSTOMER_ID"] | chosen["TERMINAL_ID"]
    pq.write_table(table.filter(needed), tmp_path / "events.parquet")
    write_project(tmp_path, BOOK_PROJECT)
    monkeypatch.setenv("RISKSTREAM_REDIS", services.redis)
    output = tmp_path / "features.parquet"
    riskstream(
        tmp_path,
        "features",
        "transactions",
        tmp_path / "events.parquet",
        "-o",
        output,
        "--store",
        which,
    )
    found = pq.read_table(output)
    ids = found["event_id"].cast("int64").to_numpy()
    assert len(BOOK_FEATURES) == 12
    for name in BOOK_FEATURES:
        checked = chosen[name[:11]][wanted] & ~np.isin(wanted, TIED_IDS)
        assert checked.sum() > 5000
        ours = found[name].to_numpy()[np.searchsorted(ids, wanted[checked])]
        ours = np.nan_to_num(ours)  # The book writes 0 for an empty share.
        np.testing.assert_allclose(ours, published[name].to_numpy()[checked], rtol=0, atol=1e-6)
