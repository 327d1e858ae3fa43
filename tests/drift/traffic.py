"""Seeded traffic with a daily rhythm, and ways to watch it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec.structs import replace

from riskstream.core.project.sections.drift import DriftSettings
from riskstream.core.times import DAY, HOUR
from riskstream.drift.monitor import DriftMonitor
from riskstream.drift.reference import DriftReference

START = 20_000 * DAY
LIVE = START + 21 * DAY
SOURCES = {"mean_amount": frozenset({"amount"}), "night": frozenset()}


@dataclass
class Traffic:
    columns: dict
    times_us: np.ndarray
    declined: np.ndarray

    def __getitem__(self, key):
        if isinstance(key, str):
            return self.columns[key]
        columns = {name: column[key] for name, column in self.columns.items()}
        return Traffic(columns, self.times_us[key], self.declined[key])

    def __len__(self):
        return len(self.times_us)


def pick(random, size, shares):
    return random.choice(np.array(list(shares), object), size, p=list(shares.values()))


def traffic(seed, days=14, start=LIVE, per_day=2400):
    """Nights are quiet, and every few days a card is tested 50 times with tiny amounts."""
    random = np.random.default_rng(seed)
    times_us = np.sort(random.uniform(start, start + days * DAY, round(per_day * days * 1.3)))
    is_night = times_us % DAY < 7 * HOUR
    times_us = times_us[~is_night | (random.random(len(times_us)) < 0.2)]
    size = len(times_us)
    amount = random.lognormal(3.5, 1, size).round(2)
    for at in random.integers(0, size - 50, int(days) // 3):
        amount[at : at + 50] = 1.0
    columns = {
        "amount": amount,
        "mean_amount": random.lognormal(3.8, 0.5, size),
        "age": random.normal(40, 10, size),
        "items": random.poisson(2, size).astype(float),
        "night": (times_us % DAY < 7 * HOUR).astype(float),
        "country": pick(random, size, {"US": 0.55, "DE": 0.2, "FR": 0.15, "NL": 0.1}),
        "device": pick(random, size, {"phone-1": 0.3, "phone-2": 0.3, None: 0.4}),
        "score": random.beta(0.5, 30, size),
    }
    return Traffic(columns, times_us, random.random(size) < 0.01)


def past():
    return traffic(0, 21, START)


def build(rows, **options):
    return DriftReference.build(
        rows.columns, rows.times_us, rows.declined, presence_only=["device"], **options
    )


@cache
def reference():
    return build(past(), loss=0.0106)


def monitor(state=None, of=None, delays=None, **settings):
    return DriftMonitor(
        of or reference(),
        DriftSettings(**settings),
        flow="transactions",
        model="transactions/1",
        sources=SOURCES,
        state=state,
        delays=delays,
    )


def feed(watcher, rows, **options):
    return watcher.update(rows.columns, rows.times_us, rows.declined, **options)


def story(alerts):
    return [(alert.kind, alert.state, alert.severity) for alert in alerts]


def names(alert):
    return [movement.name for movement in alert.features]


def timeless(alerts):
    return [replace(alert, detected_at="") for alert in alerts]


def against(past_values, values, **settings):
    """The alerts for one column with no times."""
    watcher = DriftMonitor(
        DriftReference.build({"x": past_values}, None, None), DriftSettings(**settings)
    )
    return watcher.update({"x": values}, None, None)
