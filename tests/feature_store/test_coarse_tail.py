"""A coarse tail: the same windows in Redis, offline and by a naive count, from less memory."""

import asyncio
import random
import re
import textwrap
import uuid
from dataclasses import replace

import numpy as np
import pytest

from riskstream.core.errors import InputError
from riskstream.core.readers.labels import BAD, GOOD
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.feature_store.offline import offline_windows
from riskstream.feature_store.online import OnlineWindows
from tests.feature_store import reference
from tests.feature_store.reference import SECOND, START, Event, Spec, as_columns, marks_of
from tests.feature_store.test_stores_agree import assert_same
from tests.support.program import write_project

AFTER_S, STEP_S, LATENESS_S, REACH_S = 60, 50, 100, 625
COARSE = f"coarse: {{after: {AFTER_S}s, step: {STEP_S}s}}"
SPECS = [
    Spec(agg, of, good, ("card",), window, delay, False)
    for window, delay in ((600, 25), (333, 0))
    for agg, of, good in (
        *((agg, None, False) for agg in (*reference.PLAIN, "bad_count", "bad_share")),
        *((agg, "amount", False) for agg in reference.OF_AMOUNT[:5]),
        *((agg, "amount", True) for agg in reference.OF_AMOUNT[:3]),
        ("since_last_bad", None, False),
    )
] + [
    Spec(agg, of, False, ("card",), AFTER_S, 0, False)
    for agg, of in (("count", None), ("previous", "amount"), ("bad_run", None))
]


def flow_of(folder, *features):
    text = reference.project_text([]).replace("features: {", "features: {" + ", ".join(features))
    return write_project(folder, text).flow("transactions")


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    features = (f"{spec.yaml()[:-1]}, {COARSE}}}" for spec in SPECS)
    return flow_of(tmp_path_factory.mktemp("project"), *features)


def traffic(seed, size):
    """One busy card. Some events are late, and some labels come long after the exact part."""
    rng, events = random.Random(seed), []
    for n in range(size):
        time = n // 3 - (rng.randrange(LATENESS_S // 2) if rng.random() < 0.1 else 0)
        amount = rng.choice([19.99, -5.25, round(rng.uniform(0, 900), 2)])
        event = Event(f"e{n}", time, "c" if rng.random() < 0.97 else "quiet", "s", amount)
        for _ in range(rng.choice([1, 1, 3]) * (rng.random() < 0.04)):
            event.versions.append((time + rng.randrange(600), rng.choice([BAD, BAD, GOOD]), 1))
        events.append(event)
    return events


def naive(events, place):
    event = events[place]
    arrived = sorted((e for e in events[: place + 1] if e.card == event.card), key=lambda e: e.time)
    states = {e.id: e.state_at(event.time) for e in arrived if e is not event}
    for spec in SPECS:
        edge = START // SECOND + event.time - spec.delay - spec.window
        lost = STEP_S - 1 - edge % STEP_S if spec.window + spec.delay > AFTER_S else 0
        yield reference._naive(replace(spec, window=spec.window - lost), event, arrived, states)


def move_on(store, now_s):
    cutoff_us = START + (now_s - LATENESS_S - REACH_S) * SECOND
    store.cutoffs_us.update(dict.fromkeys(store.cutoffs_us, cutoff_us))


async def deliver(store, events, seed):
    """In random batches, with repeats of recent and of old events, and each label when it is
    due.
    """
    rng, results, start, told = random.Random(seed), {}, 0, {}
    while start < len(events):
        fresh = events[start : start + rng.choice([1, 5, 40, 90])]
        again = rng.sample(events[max(start - 30, 0) : start], min(start, 2))
        move_on(store, start // 3)
        await store.add(as_columns(rng.sample(events[:start], min(start, 3))))
        start += len(fresh)
        due = {e: sum(v[0] <= start // 3 for v in e.versions) for e in events[:start] if e.versions}
        news = [e for e in due if due[e] > told.get(e, 0) or rng.random() < 0.02]
        told = due
        if any(event in fresh for event in news):
            await store.add(as_columns(fresh))
        if news:
            await store.set_marks(as_columns(news), marks_of(news, start // 3))
        windows = await store.update(as_columns(again + fresh))
        for event, row in zip(again + fresh, np.column_stack(list(windows.values())), strict=True):
            np.testing.assert_array_equal(row, results.setdefault(event.id, row))
    return dict(zip(windows, np.array([results[e.id] for e in events]).T, strict=True))


def in_redis(services, flow, story):
    async def run():
        name = f"test-{uuid.uuid4().hex}"
        async with open_keyspace(services.redis, name) as keyspace:
            result = await story(OnlineWindows(keyspace, flow), name)
            await keyspace.delete_all()
            return result

    return asyncio.run(run())


def rows_in_trees(client, name):
    (tree,) = map(client.hgetall, client.scan_iter(f"rs1:{name}:*:tree", count=5000))
    assert any(re.fullmatch(rb"f\d+", field) for field in tree), "nothing has been folded"
    return sum(map(len, tree.values())) / 32


def test_the_far_edge_drops_a_whole_step_as_it_enters_it(tmp_path):
    flow = flow_of(tmp_path, f"n: {{by: card, agg: count, window: 100s, {COARSE}}}")
    #  0 49 | 50 99 | 100 ...  At 99 the edge is just before the first step, and at 100 inside it.
    events = [Event(f"e{t}", t, "c", "s", 1) for t in (0, 49, 50, 99, 100, 149, 150)]
    assert offline_windows(flow, as_columns(events))["n"].tolist() == [1, 2, 3, 4, 3, 4, 3]


@pytest.mark.parametrize(
    ("seed", "arithmetic"), [(0, "as shipped"), (1, "no compiler")], indirect=["arithmetic"]
)
def test_both_stores_equal_the_naive_reference(services, client, flow, seed, arithmetic):
    events = traffic(seed, 3300)
    offline = offline_windows(flow, as_columns(events), marks_of(events))
    places = range(0, len(events), 67)
    expected = np.array([list(naive(events, place)) for place in places], float).T
    by_name = {spec.name: column for spec, column in zip(SPECS, expected, strict=True)}
    assert_same({name: own[places] for name, own in offline.items()}, by_name, tolerance=1e-12)

    async def story(store, name):
        online = await deliver(store, events, seed)
        assert rows_in_trees(client, name) < 0.75 * 3 * (REACH_S + LATENESS_S)
        return online

    assert_same(in_redis(services, flow, story), offline)


def test_an_event_later_than_the_exact_part_is_not_counted_and_gets_no_wrong_value(services, flow):
    events = [Event(f"e{n}", n // 3, "c", "s", 2) for n in range(1800)]

    async def story(store, _):
        for start in range(0, len(events), 300):
            move_on(store, start // 3)
            await store.add(as_columns(events[start : start + 300]))
        late = [Event("late", 220, "c", "s", 7), Event("on time", 600, "c", "s", 3)]
        return await store.update(as_columns(late)), await store.update(as_columns(late[1:]))

    both, again = in_redis(services, flow, story)
    assert np.isnan(both["previous_card_60_0"][0])
    assert both["previous_card_60_0"][1] == 2
    assert again["max_card_600_25"][0] == 2
    assert again["count_card_600_25"][0] == 3 * (575 + 1)


@pytest.mark.parametrize("is_gap_old", [False, True])
def test_a_fill_in_any_order_loses_nothing_or_says_how_much(services, flow, is_gap_old):
    old = [Event(f"e{n}", n // 3, "c", "s", 2) for n in range(1200)]
    live = [Event(f"l{n}", 600, "c", "s", 2) for n in range(600)]

    async def story(store, _):
        filler = OnlineWindows(store._keyspace, flow).for_filling()
        move_on(store, 600)
        await (store if is_gap_old else filler).add(as_columns(old[::2]))
        await store.add(as_columns(live[:300]))
        await filler.add(as_columns(old[1::2]))
        await store.add(as_columns(live[300:]))
        windows = await store.update(as_columns([Event("last", 600, "c", "s", 2)]))
        name = "count_card_600_25"
        return windows[name][0], filler.taken_for_summarised().get(name, 0)

    counted, unsure = in_redis(services, flow, story)
    assert counted + unsure == len(old)
    assert bool(unsure) == is_gap_old


def test_a_window_over_labels_takes_nothing_from_a_table(tmp_path):
    (tmp_path / "shops.csv").write_text("shop,risk\ns,1\n")
    features = (
        "risk: {table: shops, key: shop, field: risk}, is_risky: risk > 0, "
        f"n: {{by: card, agg: bad_count, window: 1h, where: is_risky, {COARSE}}}"
    )
    text = reference.project_text([]).replace("features: {", "features: {" + features)
    tables = "\ntables: {shops: {file: shops.csv, key: shop, fields: {risk: number}}}\n"
    with pytest.raises(InputError, match="is_risky comes from a table"):
        write_project(tmp_path, textwrap.dedent(text) + tables)


def test_it_is_part_of_the_definition_and_has_a_log_of_its_own(tmp_path):
    tails = ("", f", {COARSE}", f", {COARSE.replace('50s', '10s')}")
    features = (f"n{n}: {{by: card, agg: count, window: 1h{own}}}" for n, own in enumerate(tails))
    flow = flow_of(tmp_path, *features)
    assert len({flow.variables[f"n{n}"].definition for n in range(3)}) == len(flow.windows) == 3


@pytest.mark.parametrize(
    ("keys", "after", "problem"),
    [
        ("agg: distinct, of: shop, window: 2h", "1h", "distinct needs single events"),
        ("agg: max, of: amount, only: good, window: 2h", "1h", "only: good, count, sum, mean, std"),
        ("agg: count, window: month", "1h", "does not begin at a step"),
        ("agg: count, window: 2h, only: approved", "1h", "does not go with 'from', 'net' or"),
        ("agg: count, window: 2h, delay: 2h", "1h", "at least the delay, 2h"),
        ("agg: bad_share, window: 2h", "30s", "at least label_maturity, 40s"),
        ("agg: count, window: 5m", "1m", "longer than the window"),
    ],
)
def test_what_it_cannot_serve_is_refused(tmp_path, keys, after, problem):
    with pytest.raises(InputError, match=re.escape(problem)):
        flow_of(tmp_path, f"n: {{by: card, {keys}, coarse: {{after: {after}, step: 10m}}}}")
