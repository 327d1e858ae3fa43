"""What 500 mixed rules cost a worker, against the same flow with no rules on the same backlog.

The Handbook's payments have no text, so each gets a made-up memo, email address, user agent and IP
address, which both variants read. The variants take turns, as one run's rate moves by a tenth on a
small machine.
"""

import argparse
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median
from string import ascii_lowercase
from typing import Any

import pyarrow as pa
import yaml

from benchmarks.harness import project_folder
from benchmarks.speed import events
from benchmarks.speed.deployment import ROOT, Deployment
from benchmarks.speed.drain import Drain, scoring_problems
from benchmarks.speed.events import FLOW
from benchmarks.speed.plan import QUICK, BenchmarkPlan
from benchmarks.speed.testbed import Testbed
from riskstream.core.runtime.telemetry import note

RULES = 500
FIELDS = {
    **dict.fromkeys(("memo", "email", "agent", "ip", "country"), "category"),
    **dict.fromkeys(("account_days", "device_risk"), "number"),
}
_OPTIONAL = {"memo": 0.05, "account_days": 0.1, "device_risk": 0.05}
"""The share of events that leave each of these out."""
FEATURES = {
    "rules_count_1d": {"by": "card", "agg": "count", "window": "1d"},
    "rules_sum_1d": {"by": "card", "agg": "sum", "of": "amount", "window": "1d"},
    "rules_mean_7d": {"by": "card", "agg": "mean", "of": "amount", "window": "7d"},
}
_WORDS = ["".join(Random(n).choices(ascii_lowercase, k=5 + n % 4)) for n in range(5000)]
_COUNTRIES = [a + b for a in "BCDEFGHIJK" for b in "ABCDEFGHIJKLMNOPQRST"]
_AGENT = "Mozilla/5.0 (Linux; Android %d; %s) AppleWebKit/537.36 Chrome/%d.0.%d.%d Mobile"


def made_up_fields(count: int) -> dict[str, list[Any]]:
    """Seeded values of `FIELDS`. Nearly all memos, addresses and user agents are distinct."""
    random = Random(0)
    number, word = random.randrange, lambda: random.choice(_WORDS)
    makers = {
        "memo": lambda: f"{word().title()} {word()} {word()} ref {number(10**6)}",
        "email": lambda: f"{word().title()}.{word()}{number(100)}@{word()}.example",
        "agent": lambda: (
            _AGENT % (number(9, 16), word(), number(90, 140), number(7000), number(200))
        ),
        "ip": lambda: (
            f"10.{number(256)}.{number(256)}.{number(256)}"
            if random.random() < 0.8
            else f"2001:db8:{number(4096):x}::{number(65536):x}"
        ),
        "country": lambda: random.choice(_COUNTRIES),
        "account_days": lambda: number(2000),
        "device_risk": lambda: round(random.random(), 4),
    }
    return {
        name: [None if random.random() < _OPTIONAL.get(name, 0) else make() for _ in range(count)]
        for name, make in makers.items()
    }


def conditions(count: int = RULES) -> list[str]:
    """Seeded, distinct conditions. Every fifth has a pattern."""
    random = Random(1)
    found: dict[str, None] = {}
    while len(found) < count:
        found[random.choice(_plain(random) if len(found) % 5 else _with_patterns(random))] = None
    return list(found)


def _with_patterns(random: Random) -> list[str]:
    (a, b), number = random.sample(_WORDS, 2), random.randrange
    return [
        rf"matches(memo, '(?i)\b{a} ?(cards?|{b})\b') and amount > {number(20, 200)}",
        rf"amount > {number(150, 250)} and matches(memo, '(?i){a}.*ref \d{{5,}}$')",
        rf"matches(email, '(?i)^{a}[._-][a-z]+\d{{2,}}@')",
        rf"matches(email, '@({a}|{b})\.(example|test)$') and rules_count_1d > {number(1, 5)}",
        rf"matches(agent, 'Android (9|1[0-2]); {a}\).*Chrome/\d+')",
    ]


def _plain(random: Random) -> list[str]:
    (a, b), number = random.sample(_WORDS, 2), random.randrange
    countries, high = random.sample(_COUNTRIES, 3), number(200, 900)
    return [
        f"amount > {high} and rules_count_1d >= {number(3, 12)}",
        f"rules_sum_1d > {number(1500, 4000)} or rules_count_1d > {number(16, 60)}",
        f"amount > {number(30, 80) / 10} * rules_mean_7d and not rules_count_1d < {number(2, 6)}",
        f"(rules_sum_1d - amount) / rules_count_1d > {high} and amount > {number(50, 150)}",
        f"country in {countries} and amount > {number(130, 300)}",
        f"country == '{countries[0]}' and (account_days < {number(60)} or amount > {high})",
        f"amount > {high} and device_risk > 0.{number(80, 99)} and account_days < {number(90)}",
        f"ends_with(lower(email), ['@{a}.example', '@{b}.example'])",
        f"amount > {number(100, 200)} and (starts_with(email, '{a.title()}') or contains(memo, "
        f"'{b}'))",
        f"in_network(ip, ['10.{number(256)}.{number(16) * 16}.0/{number(20, 25)}', "
        f"'2001:db8:{number(4096):x}::/48'])",
    ]


def measure(testbed: Testbed) -> dict[str, Any]:
    table = events.rows(0, testbed.plan.backlog)
    for name, values in made_up_fields(len(table)).items():
        table = table.append_column(name, pa.array(values))
    runs: dict[int, list[dict[str, Any]]] = {0: [], RULES: []}
    problems = []
    for turn in range(testbed.plan.rounds):
        # Every other round goes backwards, so that a machine that warms up favours no variant.
        for count in list(runs)[:: -1 if turn % 2 else 1]:
            note(f"Rules: {count}")
            with testbed.deployment() as deployment:
                _set_rules(deployment, count)
                with deployment.worker() as worker, ThreadPoolExecutor(1) as producer:
                    # A worker goes on checking its rules after it has begun to decide.
                    worker.settle(seconds=8)
                    sent = producer.submit(events.produce, deployment.kafka, FLOW, table)
                    run = Drain(deployment, worker, "decisions").until(len(table))
                    sent.result()
                decisions = list(map(json.loads, deployment.read("decisions")))
            codes = [{reason["code"] for reason in own["reasons"]} for own in decisions]
            run["with_a_rule"] = sum(any(c.startswith("mixed_") for c in own) for own in codes)
            runs[count].append(run)
            problems += scoring_problems(f"{count} rules", decisions, len(table))
            if count and not run["with_a_rule"]:
                problems.append("no rule fired")
    cpu_us = {
        count: median(run["cpu_us_per_event"]["deciding"] for run in own)
        for count, own in runs.items()
    }
    ratio = round(cpu_us[RULES] / cpu_us[0], 2)
    return {"deciding_cpu_us": cpu_us, "ratio": ratio, "runs": runs, "problems": problems}


def _set_rules(deployment: Deployment, count: int) -> None:
    file = deployment.folder / "riskstream.yaml"
    project = yaml.safe_load(file.read_text())
    flow = project["flows"][FLOW]
    flow["fields"] = (flow.get("fields") or {}) | FIELDS
    flow["features"] |= FEATURES
    outcomes = ("review", "challenge", "decline")
    flow["rules"] = [
        {"name": f"mixed_{n}", "when": when, "then": outcomes[n % 3], "on_missing": "approve"}
        for n, when in enumerate(conditions(count))
    ]
    file.write_text(yaml.safe_dump(project, sort_keys=False))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rules", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    plan = QUICK if parser.parse_args().quick else BenchmarkPlan()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the stack is brought down.
    with project_folder() as scratch:
        result = measure(Testbed(plan, ROOT / "build/speed", scratch))
    print(json.dumps(result, indent=2))
    if result["problems"]:
        sys.exit("\n".join(result["problems"]))


if __name__ == "__main__":
    main()
