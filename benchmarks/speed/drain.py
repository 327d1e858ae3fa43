"""Watching a contender work off a backlog: its rate, CPU and memory. Start-up is left out."""

import math
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import psutil

from benchmarks.speed.deployment import Deployment
from benchmarks.speed.processes import RunningProcess, cpu_s, family_cpu_s

_ARCHIVE_FILE_ROWS = 21_000


class Drain:
    """One measurement of a contender on a backlog.

    The clock starts when the first decisions are seen, and those are not counted. `earlier` is the
    number of records that the topic had before the backlog.
    """

    def __init__(
        self,
        deployment: Deployment,
        contender: RunningProcess,
        topic: str,
        every_s: float = 0.1,
        earlier: int = 0,
    ) -> None:
        self._deployment = deployment
        self._contender = contender
        self._topic = topic
        self._every_s = every_s
        self._earlier = earlier
        self._measured_at = 0.0
        self.peak_mb: dict[str, int] = {}
        contender.wait_until("deciding", self._decided, min(every_s, 0.02))
        self._first = self._decided()
        self._started = time.monotonic()
        self._count = self._first
        self._cpu_before = self._cpu_s()

    def until(self, total: int, limit_s: float = math.inf) -> dict[str, Any]:
        def is_done() -> bool:
            self._measure_memory()
            self._count = self._decided()
            return self._count >= total or self._elapsed_s() > limit_s

        self._contender.wait_until("finishing", is_done, self._every_s)
        seconds = self._elapsed_s()
        return {
            "events": self._count,
            "seconds": round(seconds, 2),
            "events_per_s": round((self._count - self._first) / seconds),
            "cpu_us_per_event": self._cpu_us_per_event(),
        }

    def until_archived(self) -> dict[str, Any]:
        """Measures on until every audit record is archived.

        The last file is not full, so it waits for the archive's timer. Hence the two rates.
        """
        deployment = self._deployment
        total = self._count

        def wait_for(count: int) -> None:
            def has_come() -> bool:
                self._measure_memory()
                return deployment.archived() >= count

            self._contender.wait_until("archiving every record", has_come, 0.2)

        wait_for(max(total - _ARCHIVE_FILE_ROWS, 1))
        full_files_per_s = deployment.archived() / self._elapsed_s()
        wait_for(total)
        seconds = self._elapsed_s()
        return {
            "seconds": round(seconds, 2),
            "events_per_s": round((total - self._first) / seconds),
            "events_per_s_before_last_file": round(full_files_per_s),
            "cpu_us_per_event": self._cpu_us_per_event(),
        }

    def _decided(self) -> int:
        return self._deployment.count(self._topic) - self._earlier

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def _cpu_s(self) -> dict[str, float]:
        process = self._contender.process
        own = {"deciding": cpu_s(process), "archiving": sum(map(cpu_s, process.children()))}
        return own | {name: family_cpu_s(p) for name, p in self._deployment.services.items()}

    def _cpu_us_per_event(self) -> dict[str, float]:
        events = max(self._count - self._first, 1)
        return {
            name: round((seconds - self._cpu_before[name]) * 1e6 / events, 1)
            for name, seconds in self._cpu_s().items()
        }

    def _measure_memory(self) -> None:
        if time.monotonic() - self._measured_at < 0.5:  # PSS takes a walk over the page tables.
            return
        self._measured_at = time.monotonic()
        process = self._contender.process
        with suppress(psutil.NoSuchProcess):
            own = process.memory_full_info()
            children = process.children()
            archiving = [child.memory_full_info() for child in children]
            sizes = {
                "deciding_rss": own.rss,
                "archiving_rss": sum(memory.rss for memory in archiving),
                "both_pss": sum(memory.pss for memory in [own, *archiving]),
            }
            for name, size in sizes.items():
                self.peak_mb[name] = max(self.peak_mb.get(name, 0), round(size / 1e6))


def scoring_problems(name: str, decisions: list[dict[str, Any]], produced: int) -> list[str]:
    """The problem of a run in which Triton scored less than 99% of the events, if it is one."""
    tiers = Counter(decision["tier"] for decision in decisions)
    if tiers["triton"] < 0.99 * produced:
        return [f"{name} was not scored on Triton throughout: {dict(tiers)}"]
    return []
