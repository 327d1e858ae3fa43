"""The guardrail agent, which follows the archive and ends an experiment that does harm."""

import asyncio
import logging
import math
import time
from pathlib import Path

from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Flow, Project, private_folder
from riskstream.core.project.watcher import ProjectWatcher
from riskstream.core.redis.lease import Lease
from riskstream.core.runtime.background_lag import BACKGROUND_LAG, LIMITS_S
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.pacing import Throttle
from riskstream.core.runtime.telemetry import printable
from riskstream.core.times import DAY, format_time, now_us
from riskstream.inference.registry.experiments import ended_notice
from riskstream.inference.registry.rollout import AUTOMATION
from riskstream.models.experiments.catalog import ExperimentCatalog, Look
from riskstream.models.experiments.comparison import compare
from riskstream.models.experiments.guardrail import SuddenHarm, check_limits, reason_to_end
from riskstream.models.experiments.tally import ExperimentTally, Totals

log = logging.getLogger(__name__)
_READING_S = 5
"""How long one look may read, so that it judges what it has before it reads more."""
_BEHIND_S = 60
_PAST_EVERY_S = 60
_FOLLOWED_US = 30 * DAY
"""How long a past experiment's figures are kept up to date, after its events have matured."""


class GuardrailAgent:
    """Looks at each flow's experiments, and stores what it saw for the console to show.

    Only the worker that holds the lease is active. Its tallies are local files, so a restart goes
    on where it was, and another machine counts the experiment's files once more.
    """

    def __init__(self, watcher: ProjectWatcher, lease: Lease) -> None:
        self._watcher, self._lease = watcher, lease
        self._past_looks = Throttle(_PAST_EVERY_S)
        self._behind_since_s: dict[str, float] = {}
        self._sudden: dict[Path, SuddenHarm] = {}
        """By the tally's file."""
        self._told: set[tuple[str, str]] = set()

    async def tick(self) -> None:
        project = self._watcher.project
        try:
            is_active = await self._lease.hold()
        except RiskstreamError as error:
            problems = {name: str(error) for name in project.flows}
        else:
            problems = await asyncio.to_thread(self.look, project) if is_active else {}
        texts = {
            name: f"the guardrail may miss harm from the experiment {own.name}: {problem}"
            for name, problem in problems.items()
            if (own := project.flows[name].experiment)
            and own.guardrail
            and (name, own.name) not in self._told
        }
        IMPAIRMENTS.replace("guardrail_unwatched", texts)

    def look(self, project: Project) -> dict[str, str]:
        """Looks at the running experiments, and at times at past ones. Gives problems by flow."""
        problems = {}
        for flow in project.flows.values():
            try:
                problem = self._guard(project, flow)
            except (RiskstreamError, OSError) as error:
                problem = str(error)
            if problem:
                problems[flow.name] = problem
        if self._past_looks.allows():
            try:
                self._follow_past(project)
            except (RiskstreamError, OSError) as error:
                log.warning("the figures of past experiments are not up to date: %s", error)
        return problems

    def _guard(self, project: Project, flow: Flow) -> str | None:
        """Judges the flow's experiment if it is running. Returns why harm could be missed."""
        if not (experiment := flow.experiment):
            return None
        name, catalog = experiment.name, ExperimentCatalog(project, flow)
        if notice := ended_notice(project, flow):
            if (flow.name, name) not in self._told:
                log.warning("%s: experiment %s: %s", flow.name, name, printable(notice))
                self._told.add((flow.name, name))
            return None
        record = catalog.update_record(name)
        tally = ExperimentTally(project, flow, record, _folder(project))
        totals = tally.catch_up(_READING_S)
        limits, arms = experiment.guardrail, (totals.control, totals.treatment)
        checks = check_limits(limits, *arms)
        sudden = self._sudden.setdefault(tally.file, SuddenHarm())
        reason = reason_to_end(checks, *arms)
        if reason := reason or sudden.reason_to_end(limits, *arms, time.monotonic()):
            catalog.end(name, AUTOMATION, reason)
            log.warning("%s: the guardrail ended the experiment %s. %s", flow.name, name, reason)
        problem = self._blind_spot(flow, totals)
        comparison = compare(flow, record, totals)
        look = Look(time=_now(), checks=checks, problem=problem, comparison=comparison)
        catalog.store.save_look(name, look)
        return problem

    def _blind_spot(self, flow: Flow, totals: Totals) -> str | None:
        if not totals.unread_files:
            self._behind_since_s.pop(flow.name, None)
        else:
            since_s = self._behind_since_s.setdefault(flow.name, time.monotonic())
            if time.monotonic() - since_s > _BEHIND_S:
                return f"it has yet to read {totals.unread_files:,} files of the archive"
        if totals.problems:
            return f"{totals.problems[0]}; run 'riskstream audit verify'"
        if BACKGROUND_LAG.measure().get("archiving", 0) > LIMITS_S["archiving"]:
            return "archiving is behind, so it does not see the latest decisions"
        return None

    def _follow_past(self, project: Project) -> None:
        """Adds late labels to past experiments, and deletes the tallies that are done with."""
        kept = set()
        for flow in project.flows.values():
            catalog = ExperimentCatalog(project, flow)
            for name in catalog.names():
                record = catalog.update_record(name)
                if ending := catalog.store.ending(name):
                    catalog.announce(name, ending)  # Whoever ended it may have died meanwhile.
                over_us = catalog.over_us(record)
                if now_us() > over_us + (flow.labelling.maturity_us or 0) + _FOLLOWED_US:
                    continue
                tally = ExperimentTally(project, flow, record, _folder(project))
                kept.add(tally.file.name)
                if math.isfinite(over_us):
                    comparison = compare(flow, record, tally.catch_up(_READING_S, over_us))
                    last = catalog.store.look(name, Look)
                    checks = last.checks if last else []
                    look = Look(time=_now(), checks=checks, problem=None, comparison=comparison)
                    catalog.store.save_look(name, look)
        for file in private_folder(project.folder).glob("experiments/tally-*"):
            if f"{file.stem}.sqlite" not in kept:
                self._sudden.pop(file, None)
                file.unlink(missing_ok=True)


def _folder(project: Project) -> Path:
    folder = private_folder(project.folder) / "experiments"
    folder.mkdir(exist_ok=True)
    return folder


def _now() -> str:
    return format_time(now_us())
