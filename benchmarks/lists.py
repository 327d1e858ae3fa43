"""What a list of a million cards costs, and how soon an added card is declined everywhere."""

import argparse
import json
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import yaml
from confluent_kafka import Producer
from redis import Redis

import riskstream
from benchmarks.harness import project_folder, run, start
from benchmarks.speed import events
from benchmarks.speed.deployment import ROOT, Deployment
from benchmarks.speed.drain import Drain, scoring_problems
from benchmarks.speed.events import FLOW
from benchmarks.speed.plan import QUICK, BenchmarkPlan
from benchmarks.speed.processes import RunningProcess, running
from benchmarks.speed.testbed import Testbed
from riskstream.core.lists.editing import ListEditor
from riskstream.core.project.loader import load_project
from riskstream.core.runtime.telemetry import note
from riskstream.streams.admin import end_offsets
from riskstream.streams.reader import TopicReader

_LOAD_PER_S, _ADDED_CARDS, _PROBE_EVERY_S = 500, 10, 0.05
_BLOCKED_CUSTOMERS = range(0, 5000, 200)
"""Of the Handbook's cards, so that one payment in 200 is found in the list."""


def measure(testbed: Testbed, scratch: Path, size: int) -> dict[str, Any]:
    random = Random(0)
    cards = [
        *map(str, _BLOCKED_CUSTOMERS),
        *map(str, random.sample(range(4 * 10**15, 5 * 10**15), size)),
    ]
    (file := scratch / "cards.txt").write_text("\n".join(cards))
    (short := scratch / "fewer.txt").write_text("\n".join(cards[: size // 5]))
    found = _throughput(testbed, file)
    return found | {"managed": _managed(testbed, file), "in_a_file": _in_a_file(testbed, short)}


def _declare(deployment: Deployment, settings: dict[str, Any]) -> None:
    file = deployment.folder / "riskstream.yaml"
    project = yaml.safe_load(file.read_text())
    project["lists"] = (project.get("lists") or {}) | {"stolen": settings}
    rule = {"name": "stolen", "when": "card in stolen", "then": "decline", "on_missing": "review"}
    project["flows"][FLOW]["rules"].append(rule)
    file.write_text(yaml.safe_dump(project, sort_keys=False))


def _import(deployment: Deployment, file: Path) -> float:
    _declare(deployment, {"managed": True, "of": "card"})
    began = time.monotonic()
    run(deployment.folder, "lists", "import", "stolen", file)
    return round(time.monotonic() - began, 1)


def _is_blocked(decision: dict[str, Any]) -> bool:
    return any(reason["code"] == "stolen" for reason in decision["reasons"])


def _throughput(testbed: Testbed, file: Path) -> dict[str, Any]:
    """The same backlog with the list and without it. They take turns."""
    table = events.rows(0, testbed.plan.backlog)
    runs: dict[str, list[dict[str, Any]]] = {"none": [], "list": []}
    problems = []
    for turn in range(testbed.plan.rounds):
        for name in list(runs)[:: -1 if turn % 2 else 1]:
            note(f"Lists: throughput with {name}")
            with testbed.deployment() as deployment:
                own = {"import_s": _import(deployment, file)} if name == "list" else {}
                events.produce(deployment.kafka, FLOW, table)
                began = time.monotonic()
                with deployment.worker() as worker:
                    drain = Drain(deployment, worker, "decisions")
                    own["first_decision_s"] = round(time.monotonic() - began, 1)
                    own |= drain.until(len(table)) | {"peak_mb": drain.peak_mb["deciding_rss"]}
                decisions = list(map(json.loads, deployment.read("decisions")))
            runs[name].append(own | {"blocked": sum(map(_is_blocked, decisions))})
            problems += scoring_problems(name, decisions, len(table))
    listed = sum(card in _BLOCKED_CUSTOMERS for card in table["CUSTOMER_ID"].to_pylist())
    if any(own["blocked"] != listed for own in runs["list"]):
        problems.append(f"not just the {listed} payments of listed cards were blocked")
    rates = {name: median(run["events_per_s"] for run in own) for name, own in runs.items()}
    return {"ratio": round(rates["list"] / rates["none"], 2), "runs": runs, "problems": problems}


class _Probes:
    """Asks every partition, and so every worker, and every server whether a card is blocked."""

    def __init__(self, deployment: Deployment, urls: list[str], resources: ExitStack) -> None:
        key = run(deployment.folder, "keys", "create", "--role=producer").strip()
        self._clients = [riskstream.Client(url, key) for url in urls]
        self._producer = Producer({"bootstrap.servers": deployment.kafka, "linger.ms": 0})
        resources.callback(self._producer.flush, 10)
        self._partitions = range(len(end_offsets(deployment.kafka, FLOW)))
        reader = TopicReader(deployment.kafka, "decisions", from_beginning=False)
        self._reader = resources.enter_context(closing(reader))
        self._usual = json.loads(next(events.messages(events.rows(0, 1)))[1])
        self._numbers = count()

    def seconds_until_blocked(self, card: str, since: float) -> float:
        """Until the last of them has been seen to decline it, which includes deciding."""
        waiting: set[object] = {*self._partitions, *self._clients}
        while waiting and time.monotonic() < since + 300:
            for asked in list(waiting):
                event_id = (
                    f"probe {card[-6:]} {asked if isinstance(asked, int) else ''} "
                    f"{next(self._numbers)}"
                )
                event = self._usual | {"TRANSACTION_ID": event_id, "CUSTOMER_ID": card}
                if isinstance(asked, int):
                    self._producer.produce(FLOW, json.dumps(event), partition=asked)
                elif _is_blocked(asked.decide(FLOW, event)):
                    waiting.remove(asked)
            time.sleep(_PROBE_EVERY_S)
            for message in self._reader.poll(0):
                if f"probe {card[-6:]} ".encode() in message.key():
                    decision = json.loads(message.value())
                    if _is_blocked(decision) and (partition := decision["event_id"].split(" ")[2]):
                        waiting.discard(int(partition))
        return round(time.monotonic() - since, 2)


@contextmanager
def _under_load(deployment: Deployment, copies: int) -> Iterator[_Probes]:
    """So many workers and as many servers, with payments arriving on Kafka."""
    with ExitStack() as resources:

        def launch(name: str, *arguments: str) -> RunningProcess:
            def begin(**options: Any) -> Any:
                return start(deployment.folder, *arguments, **options)

            return resources.enter_context(running(name, deployment.folder, begin))

        workers = [launch(f"worker{n}", "worker", *["--only=decide"] * n) for n in range(copies)]
        urls = []
        for number in range(copies):
            log = deployment.folder / f"serve{number}.log"
            server = launch(log.stem, "serve", "--port=0")
            server.wait_until("listening", lambda log=log: "listening on" in log.read_text())
            urls += re.findall(r"listening on (\S+)", log.read_text())
        for worker in workers:
            worker.settle(seconds=5)
        done = threading.Event()
        sender = threading.Thread(target=_send_until, args=(deployment.kafka, done))
        sender.start()
        resources.callback(sender.join)
        resources.callback(done.set)
        time.sleep(5)
        yield _Probes(deployment, urls, resources)


def _send_until(kafka: str, done: threading.Event) -> None:
    producer, began = Producer({"bootstrap.servers": kafka}), time.monotonic()
    for number, (key, value, _) in enumerate(events.messages(events.rows(0, 400_000))):
        if done.wait(max(began + number / _LOAD_PER_S - time.monotonic(), 0)):
            break
        producer.produce(FLOW, value, key)
    producer.flush(10)


def _delays(probes: _Probes, add: Callable[[str], object], cards: int) -> list[float]:
    delays = []
    for card in (str(5 * 10**15 + number) for number in range(cards)):
        add(card)
        delays.append(probes.seconds_until_blocked(card, time.monotonic()))
        time.sleep(0.37)
    return delays


def _managed(testbed: Testbed, file: Path) -> dict[str, Any]:
    note("Lists: adding cards to a managed list")
    with testbed.deployment() as deployment:
        _import(deployment, file)
        editor = ListEditor(load_project(deployment.folder), "stolen")
        with _under_load(deployment, copies=2) as probes:
            delays = _delays(
                probes, lambda c: editor.add(editor.new_entries(c), "bench"), _ADDED_CARDS
            )
            editor.add(editor.new_entries(last := str(6 * 10**15)), "bench")
            with Redis.from_url(f"redis://{deployment.redis}") as redis:
                redis.flushall()
            after_loss_s = probes.seconds_until_blocked(last, time.monotonic())
    return {"declined_everywhere_s": delays, "after_losing_redis_s": after_loss_s}


def _in_a_file(testbed: Testbed, file: Path) -> dict[str, Any]:
    note("Lists: adding cards to a list's file")

    def add(card: str) -> None:
        with file.open("a") as stream:
            stream.write(f"\n{card}")

    with testbed.deployment() as deployment:
        _declare(deployment, {"file": str(file)})
        with _under_load(deployment, copies=1) as probes:
            delays = _delays(probes, add, 3)
    return {"members": len(file.read_text().splitlines()), "declined_everywhere_s": delays}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lists", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    plan = QUICK if parser.parse_args().quick else BenchmarkPlan()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the stack is brought down.
    with project_folder() as scratch:
        testbed = Testbed(plan, ROOT / "build/speed", scratch)
        result = measure(testbed, scratch, 10_000 if plan.quick else 1_000_000)
    print(json.dumps(result, indent=2))
    if result["problems"]:
        sys.exit("\n".join(result["problems"]))


if __name__ == "__main__":
    main()
