"""A payments flow with a champion, and later payments to tune its policy on."""

import json

import numpy as np

from tests.support.program import riskstream, write_project
from tests.support.shifting_fraud import START_S, write_rows

FLOW = "transactions"
PER_DAY = 500
PROJECT = """
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, label: fraud, outcome: result}
    fields: {a: number, b: number, channel: category, gender: category}
    label_delay: 1d
    rules:
      - {name: large, when: amount > 70, then: decline}
      - {name: odd, when: b < -2.2, then: review}
      - {name: tiny, when: amount < 6, then: approve}
"""
THRESHOLDS = "thresholds: {review: 0.3, decline: 0.6}\n"
CHANNELS = {"web": 0.5, "pos, fast": 0.3, None: 0.19, "atm": 0.01}


def payments(first_day, days, planted=False):
    """The risk rises with `a`. If `planted`, a high `b` on the web is mostly fraud too."""
    random = np.random.default_rng(first_day)
    count = days * PER_DAY
    a, b = random.normal(size=(2, count)).round(3)
    channels = random.choice(np.array(list(CHANNELS), object), count, p=list(CHANNELS.values()))
    risk = 1 / (1 + np.exp(3.2 - 1.6 * a - 0.7 * (channels == "web")))
    risk[planted & (channels == "web") & (b >= 1.5)] = 0.85
    columns = {
        "at": (START_S + 86_400 * (first_day + np.sort(random.uniform(0, days, count)))).round(),
        "amount": random.lognormal(3, 0.6, count).round(2),
        "pan": np.char.add("c", random.integers(5000, size=count).astype(str)),
        "a": a,
        "b": b,
        "channel": channels,
        "gender": random.choice(["f", "m"], count),
        "fraud": (random.random(count) < risk).astype(int),
    }
    return [
        {"id": f"{first_day}-{n}", "result": "ok", **dict(zip(columns, values, strict=True))}
        for n, values in enumerate(zip(*(c.tolist() for c in columns.values()), strict=True))
    ]


def configure(folder, pasted=THRESHOLDS, project=PROJECT):
    """Writes the project file, with this YAML pasted into the flow."""
    return write_project(folder, project + "".join(f"    {s}\n" for s in pasted.splitlines()))


def train(folder):
    configure(folder)
    riskstream(folder, "train", FLOW, write_rows(folder / "old.jsonl", payments(0, 10)))


def report_of(folder, command, rows, *options):
    file = write_rows(folder / "new.jsonl", rows)
    return json.loads(riskstream(folder, command, FLOW, file, *options, "--json").out)
