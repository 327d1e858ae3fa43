"""Whether the processes that decide have taken up a rule, a list, a model or the project file.

Each reports what it runs in its heartbeat. A thing is live only when all of them run it.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from riskstream.agents.serving.flow_server import deciding_versions
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.model import Project
from riskstream.core.project.versions import list_versions, project_version, rule_versions
from riskstream.core.project.watcher import ProjectWatcher
from riskstream.core.times import SECOND, format_time
from riskstream.decisions.monitoring.processes import ProcessList
from riskstream.decisions.monitoring.tallies import Heartbeat, RunningProject
from riskstream.inference.registry.rollout import RolloutState


@dataclass(frozen=True)
class Uptake:
    """How far one thing has been taken up, and the words for that."""

    state: Literal["live", "waiting", "refused", "stale", "unknown", "replaced"]
    text: str


_FOLLOWED_S = 1
"""By then a process has read a managed list's change, or has failed to."""
LIVE = Uptake("live", "live")
REPLACED = Uptake("replaced", "it has been changed again since")


class Uptakes:
    """Compares a project, as its files have it, with the heartbeats of one moment."""

    def __init__(
        self, processes: ProcessList, project: Project, watcher: ProjectWatcher | None = None
    ) -> None:
        """`watcher` has the version that this process runs, which may be an earlier one."""
        self._is_current = processes.is_current
        self._read_s = processes.read_s
        self.heartbeats = processes.heartbeats
        self.running = processes.running() if self._is_current else []
        self._lists = list_versions(project)
        self._rules = {name: rule_versions(project, flow) for name, flow in project.flows.items()}
        self.version = project_version(project, self._lists)
        self._managed = {self.version: managed_lists(project.typed_lists)}
        """The managed lists of each version of the project that is known here."""
        if watcher:
            self._managed.setdefault(watcher.version, managed_lists(watcher.project.typed_lists))

    def of_project(self) -> Uptake:
        return self._judge(lambda own: own.version == self.version)

    def of_list(self, name: str) -> Uptake:
        if name in self._managed[self.version]:
            return self.of_entries(name, None)
        return self._judge(lambda own: own.lists.get(name) == self._lists.get(name))

    def of_entries(self, name: str, changed_s: float | None) -> Uptake:
        """Of a managed list's change at that time, or with None of the list as it is now.

        A process follows each managed list of its project file, and reports it if it cannot.
        """
        found = self._judge(lambda own: name in self._managed.get(own.version, ()))
        if found != LIVE:
            return found
        listed = [own for own in self.heartbeats if own.role != "archiver"]
        for own in listed:
            for each in own.impairments:
                is_stale = (each.kind, each.subject) == ("list_stale", name)
                if is_stale and own in self.running:
                    return Uptake("stale", f"{_name(own)} cannot follow it: {each.text}")
        due_s = math.inf if changed_s is None else changed_s + _FOLLOWED_S
        behind = [own for own in listed if own.seen_s < due_s]
        if silent := next((own for own in behind if own not in self.running), None):
            return _unknown(silent.seen_s, f"{_name(silent)} fell silent, and may lack changes")
        if behind and changed_s is not None:
            return Uptake("waiting", f"waiting for {len(behind)} of {_processes(len(listed))}")
        return LIVE

    def of_rules(self, flow: str, names: Collection[str]) -> Uptake:
        """Of these rules together. One that the file lacks must be gone from the processes too."""
        wanted = self._rules[flow]

        def has_it(own: RunningProject) -> bool:
            running = own.flows.get(flow)
            return running is not None and all(running.rules.get(n) == wanted.get(n) for n in names)

        return self._judge(has_it)

    def of_models(self, flow: str, rollout: RolloutState) -> Uptake:
        """Of the champion and the canary that the flow's journal names."""
        wanted = tuple(f"{flow}/{n}" if n else None for n in deciding_versions(rollout))

        def has_it(own: RunningProject) -> bool:
            running = own.flows.get(flow)
            return running is not None and (running.champion, running.canary) == wanted

        def refusal(own: RunningProject) -> str | None:
            return own.flows[flow].model_refusal if flow in own.flows else own.refusal

        return self._judge(has_it, refusal)

    def _judge(
        self,
        has_it: Callable[[RunningProject], bool],
        refusal: Callable[[RunningProject], str | None] = lambda own: own.refusal,
    ) -> Uptake:
        if not self._is_current:
            return _unknown(self._read_s, "the processes' heartbeats cannot be read from Redis")
        listed = [own for own in self.heartbeats if own.role != "archiver"]
        running = [own for own in listed if own in self.running]
        if not running:
            last_s = max((own.seen_s for own in listed), default=None)
            return _unknown(last_s, "no deciding process is reporting")
        lacking = [own.project for own in running if own.project and not has_it(own.project)]
        if refusals := list(filter(None, map(refusal, lacking))):
            count = f"{len(refusals)} of {_processes(len(running))}"
            return Uptake("refused", f"refused: {refusals[0]} ({count})")
        if lacking:
            return Uptake("waiting", f"waiting for {len(lacking)} of {_processes(len(running))}")
        for own in listed:
            if not own.project:
                return _unknown(own.started_s, f"{_name(own)} is too old to say what it runs")
            if not has_it(own.project):  # It may be cut off from Redis, and still deciding.
                return _unknown(own.seen_s, f"{_name(own)} fell silent before it had this")
        return LIVE


def _unknown(since_s: float | None, why: str) -> Uptake:
    if since_s is None:
        return Uptake("unknown", f"unknown: {why}")
    moment = format_time(int(since_s) * SECOND)[:19].replace("T", " ")
    return Uptake("unknown", f"unknown, since {moment}: {why}")


def _processes(count: int) -> str:
    return f"{count} process" if count == 1 else f"{count} processes"


def _name(own: Heartbeat) -> str:
    return f"{own.role} {own.pid} on {own.host}"
