"""Redis, the offline store and a naive reference give the same windows."""

import asyncio
import random
import uuid

import numpy as np
import pytest

from riskstream.core.redis.keyspace import open_keyspace
from riskstream.feature_store.offline import offline_windows
from riskstream.feature_store.online import OnlineWindows
from tests.feature_store import reference
from tests.feature_store.reference import as_columns, marks_of, naive_windows, traffic
from tests.support.program import write_project
from tests.support.redis_servers import redis_cluster


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    project = write_project(tmp_path_factory.mktemp("project"), reference.project_text())
    return project.flow("transactions")


async def through_redis(address, flow, events, seed, largest_batch, trim=False):
    """Delivers the events in random batches, some twice, and each label as late as it may be.

    Now and then another worker takes over.
    """
    rng = random.Random(seed)
    results = {}
    told = {}  # How many of each event's label versions Redis has been given.
    start = 0
    async with open_keyspace(address, f"test-{uuid.uuid4().hex}") as keyspace:
        workers = OnlineWindows(keyspace, flow), OnlineWindows(keyspace, flow)
        horizon = -np.inf
        waiting = []
        while start < len(events):
            store = workers[start % 5 == 0]
            fresh = events[start : start + rng.choice([1, 3, rng.randint(1, largest_batch)])]
            again = rng.sample(
                events[max(start - 200, 0) : start], min(start, rng.choice([0, 0, 2]))
            )
            start += len(fresh)
            horizon = max(horizon, *(event.time for event in fresh))
            waiting = [e for e in waiting + fresh if told.get(e.id, 0) < len(e.versions)]
            due = {e.id: sum(at <= horizon for at, _, _ in e.versions) for e in waiting}
            news = [e for e in waiting if due[e.id] > told.get(e.id, 0)]
            if any(event in fresh for event in news):
                await store.add(as_columns(fresh))
            if news:
                await store.set_marks(as_columns(news), marks_of(news, horizon))
            told |= due
            if trim:  # Longest reach, greatest lateness, and room for the repeats.
                oldest = min(event.time for event in events[max(start - len(fresh) - 200, 0) :])
                cutoff = reference.START + (oldest - 901) * reference.SECOND
                store.cutoffs_us.update(dict.fromkeys(store.cutoffs_us, cutoff))
            batch = again + fresh
            windows = await store.update(as_columns(batch))
            rows = np.column_stack([windows[name] for name in sorted(windows)])
            firsts = [results.setdefault(e.id, row) for e, row in zip(batch, rows, strict=True)]
            np.testing.assert_array_equal(rows, firsts, "a repeat must get its first windows")
        await keyspace.delete_all()
    return dict(zip(sorted(windows), np.array([results[e.id] for e in events]).T, strict=True))


def assert_same(found, expected, tolerance=0.0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("seed", "size", "cards"), [(0, 150, 20), (1, 300, 3), (2, 450, 1), (5, 450, 1), (4, 200, 2)]
)
def test_both_stores_equal_the_naive_reference(services, flow, seed, size, cards):
    events = traffic(seed, size, cards)
    offline = offline_windows(flow, as_columns(events), marks_of(events))
    assert_same(offline, naive_windows(events), tolerance=1e-12)
    assert_same(asyncio.run(through_redis(services.redis, flow, events, seed, 60)), offline)


@pytest.mark.parametrize(
    ("seed", "trim", "arithmetic"),
    [(5, False, "no compiler"), (7, True, "as shipped"), (6, False, "kernel only")],
    indirect=["arithmetic"],
)
def test_the_stores_agree_exactly_on_busy_entities(services, flow, arithmetic, seed, trim):
    events = traffic(seed, 3000, 2)
    online = asyncio.run(through_redis(services.redis, flow, events, seed, 400, trim))
    assert_same(online, offline_windows(flow, as_columns(events), marks_of(events)))


def test_the_stores_agree_exactly_as_quiet_entities_logs_are_trimmed(services, flow):
    events = traffic(8, 1800, 25)
    online = asyncio.run(through_redis(services.redis, flow, events, 8, 400, trim=True))
    assert_same(online, offline_windows(flow, as_columns(events), marks_of(events)))


@pytest.mark.services
def test_the_stores_agree_on_a_cluster_with_a_password_and_tls(flow, tmp_path):
    events = traffic(3, 700, 40)
    with redis_cluster(tmp_path) as address:
        online = asyncio.run(through_redis(address, flow, events, 3, 200))
    assert_same(online, offline_windows(flow, as_columns(events), marks_of(events)))
