"""A bounded sample of a flow's archived decisions, with their labels, for retraining."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from riskstream.audit.archive.search import is_among
from riskstream.audit.archive.store import archive_key, first_day_with_events
from riskstream.audit.columns import LoggedDecisions, has_features, is_usable
from riskstream.audit.log import AuditLog, DecisionFilter, FileIndex, SelectedRows
from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.runtime.telemetry import note, progress
from riskstream.core.times import HOUR, now_us
from riskstream.core.watermark import QUORUM, is_future, watermark_us
from riskstream.inference.registry.store import ModelRegistry

_MAX_UNREPORTED = 400_000
_MAX_TRAFFIC = 150_000
_MAX_REDATED = 1000


@dataclass(frozen=True)
class _FileSpan:
    """How many of a flow's events an audit file holds, and the period that they span."""

    name: str
    rows: int
    first_us: float
    last_us: float


class DecisionSampler:
    """Samples the decisions of the period that a flow's retraining looks back on.

    An event counts once, by its first decision. It is left out if that was made without Redis, or
    while one of the model's inputs had another definition than it has today.
    """

    def __init__(self, project: Project, flow: Flow) -> None:
        self._log = AuditLog(project)
        self._flow = flow
        self._fits = cache(partial(_fits, ModelRegistry(project, flow), flow))
        self._files: list[_FileSpan] = []
        self.now_us = 0.0
        """The watermark of the archived events' times."""
        latest: np.ndarray = np.empty(0)
        skipped = 0
        for name, _ in self._log.archive.listing("audit", newest_first=True):
            if name < f"audit/day={self._first_day}":
                break
            index = self._index(name)
            times_us = index.times_us
            if not len(times_us):
                continue
            self._files.append(_FileSpan(name, len(times_us), times_us.min(), times_us.max()))
            # In a replay a redated event is far ahead of the rest, so it tells no time unless a
            # long run of them shows that the producer's clock is wrong.
            is_redated = times_us == index.decided_us
            skipped += 0 if len(latest) else int(is_redated.sum())
            if skipped < _MAX_REDATED and "time" in flow.fields:
                times_us = times_us[~is_redated]
            latest = np.sort(np.append(latest, times_us))[-QUORUM:]
            self.now_us = watermark_us(latest) if len(latest) else 0.0
        self._files.reverse()

    def labelled(
        self, wanted: Callable[[Numbers], Mask], from_us: float, until_us: float
    ) -> tuple[LoggedDecisions, Numbers, list[LabelReport]]:
        """Every event with a bad label and a share of the others; their weights; their labels.

        `wanted` picks from the events of the period by their times.
        """
        reported = np.concatenate([np.empty(0, np.int64), *self._label_column("key", bad=True)])
        reported.sort()
        files = self._overlapping(from_us, until_us)
        share = min(_MAX_UNREPORTED / max(sum(file.rows for file in files), 1), 1)

        def choose(keys: Integers, times_us: Numbers) -> Mask:
            inside = (times_us >= from_us) & (times_us <= until_us) & wanted(times_us)
            return inside & (is_among(keys, reported) | (keys % 2**20 < share * 2**20))

        logged = self._read(files, choose)
        keys = np.array([archive_key(self._flow.name, id_) for id_ in logged.events.ids], np.int64)
        labels = self._log.labels(self._flow.name, logged.events.ids, self._first_day)
        return logged, np.where(is_among(keys, reported), 1, 1 / share), labels

    def traffic(
        self, wanted: Callable[[Numbers], Mask], from_us: float
    ) -> tuple[LoggedDecisions, dict[int, int]]:
        """Whole files' events, spread over the period, and how many each hour really had."""
        files = self._overlapping(from_us, np.inf)
        per_hour = Counter[int]()

        def choose(_: Integers, times_us: Numbers) -> Mask:
            return (times_us >= from_us) & wanted(times_us)

        for file in files:
            index = self._index(file.name)
            chosen = choose(index.keys, index.times_us.astype(float))
            per_hour.update((index.times_us[chosen] // HOUR).tolist())
        count = min(int(len(files) * _MAX_TRAFFIC / max(per_hour.total(), 1)) + 1, len(files))
        spread = [files[n] for n in np.linspace(len(files) - 1, 0, count).astype(int)[::-1]]
        return self._read(spread, choose), dict(per_hour)

    def last_label_us(self) -> float:
        """The watermark of the times at which labels became known."""
        latest: np.ndarray = np.empty(0)
        for times_us in self._label_column("time"):
            past_us = times_us[~is_future(times_us, now_us())]
            latest = np.sort(np.append(latest, past_us))[-QUORUM:]
        return watermark_us(latest) if len(latest) else 0.0

    @property
    def _first_day(self) -> str:
        """The day of the earliest files that matter."""
        return first_day_with_events(self.now_us - self._flow.retraining.history_us)

    def _overlapping(self, from_us: float, until_us: float) -> list[_FileSpan]:
        return [f for f in self._files if f.last_us >= from_us and f.first_us <= until_us]

    def _label_column(self, column: str, **equal: Any) -> Iterator[Integers]:
        for name in self._log.archive.files("labels", self._first_day):
            table = self._log.archive.table(name, [column], flow=self._flow.name, **equal)
            yield table[column].drop_null().to_numpy()

    def _index(self, name: str) -> FileIndex:
        """The file's index. An event from the future is redated to when it was decided."""
        index = self._log.index(name, DecisionFilter(self._flow.name, valid=True))
        is_ahead = is_future(index.times_us, index.decided_us)
        return index._replace(times_us=np.where(is_ahead, index.decided_us, index.times_us))

    def _read(
        self, files: list[_FileSpan], choose: Callable[[Integers, Numbers], Mask]
    ) -> LoggedDecisions:
        """The decisions that `choose` picks by their keys and times, in time order."""

        def select(file: _FileSpan) -> SelectedRows:
            index = self._index(file.name)
            chosen = choose(index.keys, index.times_us.astype(float))
            return file.name, index.rows[chosen], index.keys[chosen]

        parts = [LoggedDecisions.of(self._flow, [])]
        outdated = 0
        with progress("Reading the archive", len(files)) as advance:
            for audits in self._log.read_first(map(select, files), advance):
                usable = list(filter(is_usable, audits))
                current = [audit for audit in usable if self._fits(audit.decision.policy)]
                outdated += len(usable) - len(current)
                parts.append(LoggedDecisions.of(self._flow, list(filter(has_features, current))))
        if outdated:
            note(f"{outdated:,} events are left out, as they were logged with other features")
        return LoggedDecisions.concatenate(parts).in_time_order()


def _fits(registry: ModelRegistry, flow: Flow, version: str) -> bool:
    """Whether the model's inputs had today's definitions under that policy, as far as is known."""
    policy = registry.policy(version)
    return not policy or all(
        name in policy.terms and policy.terms[name][1] == flow.variables[name].definition
        for name in flow.model_inputs
    )
