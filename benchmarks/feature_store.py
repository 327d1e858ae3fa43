"""What windows cost: at a busy merchant, in memory, and offline against pandas."""

import asyncio
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import redis

from benchmarks.book import BOOK_PROJECT
from benchmarks.harness import HANDBOOK, project_folder, run, stack
from riskstream.agents.replay.backfill import backfill
from riskstream.core.columns import Numbers, texts
from riskstream.core.project.loader import load_project, parse_project
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import BAD, LabelMarks
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.times import DAY, SECOND
from riskstream.feature_store.offline import offline_windows
from riskstream.feature_store.online import MAX_BATCH, OnlineWindows
from riskstream.models.offline.history import load_history

NOW = 1_700_000_000 * SECOND
BUSY_PROJECT = """
version: 1
flows:
  transactions:
    roles: {id: id, time: time, amount: amount, merchant: merchant}
    label_delay: 7d
    lateness: LATENESS
    features:
      count_1d: {by: merchant, agg: count, window: 1d COARSE}
      count_30d: {by: merchant, agg: count, window: 30d COARSE}
      mean_30d: {by: merchant, agg: mean, of: amount, window: 30d COARSE}
      bad_share_7d: {by: merchant, agg: bad_share, window: 7d, delay: 7d COARSE}
      bad_share_30d: {by: merchant, agg: bad_share, window: 30d, delay: 7d COARSE}
"""
BUSY_CASES = {
    "exact": ("", "8d"),
    "coarse": (", coarse: {after: 7d, step: 6h}", "8d"),
    "coarse, with a lateness of 1d": (", coarse: {after: 7d, step: 6h}", "1d"),
}
_random = np.random.default_rng(0)


def payments(merchant: str, times_us: Numbers) -> Events:
    size = len(times_us)
    columns = {
        "time": np.floor(times_us),
        "amount": _random.lognormal(3, 1, size).round(2),
        "merchant": texts([merchant] * size),
        "card": texts([None] * size),
    }
    return Events(_random.integers(1 << 62, size=size).astype(str).tolist(), columns)


async def fill(store: OnlineWindows, merchant: str, per_30_days: int) -> None:
    """45 days of payments."""
    times_us = np.sort(_random.uniform(NOW - 45 * DAY, NOW, per_30_days * 3 // 2))
    for start in range(0, len(times_us), MAX_BATCH):
        await add_with_frauds(store, payments(merchant, times_us[start : start + MAX_BATCH]))


async def add_with_frauds(store: OnlineWindows, events: Events) -> None:
    """One in a hundred is reported as fraud after a week."""
    await store.add(events)
    known_us = events.columns["time"] + 7 * DAY
    bad = np.flatnonzero((_random.random(len(events)) < 0.01) & (known_us <= NOW))
    marks = LabelMarks(np.arange(len(bad)), known_us[bad], np.full(len(bad), BAD))
    await store.set_marks(events.take(bad), marks)


async def busy_merchant(address: str, flow: Flow) -> dict[str, dict[str, float]]:
    """Microseconds per event, Redis's and the worker's together, with the default features."""
    results = {}
    async with open_keyspace(address, "busy") as keyspace:
        store = OnlineWindows(keyspace, flow)
        await fill(store, "busy", 1_000_000)
        for size, rounds in ((1, 400), (100, 60)):
            for case, back_us in (("on time", 0), ("a week late", 7 * DAY)):
                spent = {"quiet": 0.0, "busy": 0.0}
                for n in range(rounds):
                    names = {"quiet": f"quiet-{size}-{case}-{n}", "busy": "busy"}
                    await fill(store, names["quiet"], 100)
                    times_us = NOW - back_us + (n * size + np.arange(size)) * 2.5 * SECOND
                    for kind, merchant in names.items():
                        events = payments(merchant, times_us)
                        started = time.perf_counter()
                        await store.update(events)
                        spent[kind] += (time.perf_counter() - started) * 1e6 / size / rounds
                ratio = round(spent["busy"] / spent["quiet"], 2)
                figures = {f"{kind}_us": round(us, 1) for kind, us in spent.items()}
                results[f"batches of {size}, {case}"] = {**figures, "ratio": ratio}
        await keyspace.delete_all()
    return results


def bytes_per_event(address: str, folder: Path, history: LabelledHistory) -> float:
    project = load_project(folder)
    server = redis.Redis.from_url(f"redis://{address}")
    server.config_set("appendonly", "no")  # Its buffers would be counted too.
    before = server.info("memory")["used_memory"]
    held = asyncio.run(backfill(project, project.flow("transactions"), history, address))
    return round(float(server.info("memory")["used_memory"] - before) / held, 1)


async def busy_bytes_per_event(address: str, folder: Path, per_day: int = 5000) -> dict[str, float]:
    """The memory of one busy merchant's log, with exact windows and with a coarse tail."""
    server = redis.Redis.from_url(f"redis://{address}")
    results = {}
    for case, (coarse, lateness) in BUSY_CASES.items():
        text = BUSY_PROJECT.replace("COARSE", coarse).replace("LATENESS", lateness)
        flow = parse_project(text, folder).flow("transactions")
        (feed,) = flow.own_feeds
        size = per_day * feed.kept_us // DAY
        times_us = np.sort(_random.uniform(NOW - feed.kept_us, NOW, size))
        async with open_keyspace(address, "coarse") as keyspace:
            store = OnlineWindows(keyspace, flow)
            for start in range(0, size, 300):
                store.cutoffs_us[feed.series] = int(times_us[start]) - feed.kept_us
                await add_with_frauds(store, payments("busy", times_us[start : start + 300]))
            keys = server.scan_iter("rs1:coarse:*")
            used = sum(server.memory_usage(key, samples=0) for key in keys)
            results[case] = round(used / size, 1)
            await keyspace.delete_all()
    return results


def with_pandas(frame: pd.DataFrame) -> dict[str, "pd.Series[float]"]:
    """The book's twelve features by vectorised groupby-rolling, with no per-group Python."""
    results = {}
    cards = frame.groupby("CUSTOMER_ID")[["TX_DATETIME", "TX_AMOUNT"]]
    terminals = frame.groupby("TERMINAL_ID")[["TX_DATETIME", "TX_FRAUD"]]

    def totals(groups: pd.api.typing.DataFrameGroupBy, column: str, days: int) -> pd.DataFrame:
        rolling = groups.rolling(f"{days}D", on="TX_DATETIME")[column]
        return pd.DataFrame({"count": rolling.count().to_numpy(), "sum": rolling.sum().to_numpy()})

    recent = totals(terminals, "TX_FRAUD", 7)
    for days in (1, 7, 30):
        card = totals(cards, "TX_AMOUNT", days)
        terminal = totals(terminals, "TX_FRAUD", days + 7) - recent
        for name, part in (("card", card), ("terminal", terminal)):
            results[f"{name}_count_{days}"] = part["count"]
            results[f"{name}_mean_{days}"] = part["sum"] / part["count"]
    return results


def seconds(*works: Callable[[], object]) -> list[float]:
    """Each one's median over five rounds. They take turns, so a slow spell hits them alike."""

    def once(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    rounds = [[once(work) for work in works] for _ in range(5)]
    return [median(times) for times in zip(*rounds, strict=True)]


def offline(folder: Path, history: LabelledHistory) -> dict[str, float]:
    flow = parse_project("version: 1\n" + BOOK_PROJECT, folder).flow("transactions")
    frame = pd.read_parquet(HANDBOOK)
    marks = history.marks(flow)
    size = len(history.events)
    rows = np.arange(size // 10)
    tenth, tenth_marks = history.events.take(rows), marks.of_events(rows, size)
    ours, small, theirs = seconds(
        lambda: offline_windows(flow, history.events, marks),
        lambda: offline_windows(flow, tenth, tenth_marks),
        lambda: with_pandas(frame),
    )
    return {
        "riskstream_s": round(ours, 2),
        "pandas_s": round(theirs, 2),
        "times_as_fast": round(theirs / ours, 1),
        "time_for_10_times_the_rows": round(ours / small, 1),
    }


def main() -> None:
    with project_folder() as folder:
        run(folder, "init", "transactions", HANDBOOK)
        project = load_project(folder)
        flow = project.flow("transactions")
        history = load_history(project, flow, str(HANDBOOK))
        print(json.dumps({"offline": offline(folder, history)}, indent=2))
        with stack(folder) as services:
            busy = asyncio.run(busy_merchant(services["redis"], flow))
            memory = bytes_per_event(services["redis"], folder, history)
            busy_memory = asyncio.run(busy_bytes_per_event(services["redis"], folder))
    figures = {"busy_merchant": busy, "bytes_per_event": memory}
    print(json.dumps(figures | {"bytes_per_event_at_a_busy_merchant": busy_memory}, indent=2))


if __name__ == "__main__":
    main()
