"""Runs an application's tools, each as soon as the tools whose outputs it reads have ended."""

import asyncio
import heapq
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from typing import Any, NamedTuple

from riskstream.core.errors import RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.project.sections.evidence_tools import Condition, EvidenceSettings, ToolSpec
from riskstream.core.records import ToolRun, Value
from riskstream.core.runtime.pacing import Throttle
from riskstream.decisions.pipeline.recorded_values import as_column
from riskstream.evidence.tool import Tool, ToolInput, ToolResult

log = logging.getLogger(__name__)
_LONGEST_PROBLEM = 300
_SHARE_OF_DEADLINE, _LONGEST_SHARE_S = 0.8, 60
"""What a tool that follows the deadline may take. The second is for one that hangs."""
_Task = asyncio.Task[tuple[ToolResult, ToolRun]]


class ToolResults(NamedTuple):
    """The outputs of all of an application's tools, and a record of each tool's run."""

    values: dict[str, Value]
    runs: dict[str, ToolRun]


class _PrioritySemaphore:
    """A semaphore that admits the highest priority first, and equals in order of arrival."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._tickets = count()
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []

    @asynccontextmanager
    async def slot(self, priority: int) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            turn = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (-priority, next(self._tickets), turn))
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():  # It was given the slot just as it was cancelled.
                    self._release()
                raise
        try:
            yield
        finally:
            self._release()

    def _release(self) -> None:
        while self._waiting:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.done():
                turn.set_result(None)
                return
        self._free += 1


class ToolScheduler:
    """Runs those of a flow's tools that it is given, within their concurrency limits.

    Time budgets apply unless `is_timed` is false. `deadline_us` is the flow's.
    """

    def __init__(
        self,
        evidence: EvidenceSettings,
        tools: Mapping[str, Tool],
        is_timed: bool = True,
        deadline_us: int = 0,
    ) -> None:
        self._deadline_us = deadline_us
        self._specs = [spec for spec in evidence.tools if spec.name in tools]
        self._tools = tools
        self._is_timed = is_timed
        self._slots = _PrioritySemaphore(evidence.concurrency)
        self._tool_slots = {s.name: asyncio.Semaphore(s.limits.concurrency) for s in self._specs}
        self._warnings = Throttle(every_s=60)

    def use(self, evidence: EvidenceSettings, deadline_us: int = 0) -> None:
        """Takes the same tools from a reloaded project, whose lists or deadline may differ."""
        self._deadline_us = deadline_us
        self._specs = [spec for spec in evidence.tools if spec.name in self._tools]

    def time_limit_s(self, spec: ToolSpec, budgets: int = 1) -> float:
        """How long a tool may work on an application for which it claims this many budgets."""
        limit_s = max(budgets, 1) * spec.limits.budget_us / 1e6
        if not spec.limits.follows_deadline:
            return limit_s
        share_s = min(self._deadline_us / 1e6 * _SHARE_OF_DEADLINE, _LONGEST_SHARE_S)
        return max(limit_s, share_s)

    async def gather(self, event_id: str, given: Mapping[str, Any]) -> ToolResults:
        """Runs the tools on one application. A tool that fails or is late gives missing outputs."""
        tasks: dict[str, _Task] = {}
        async with asyncio.TaskGroup() as group:
            for spec in self._specs:
                needed = (s.name for s in self._specs if {*s.outputs, s.status} & set(spec.inputs))
                upstream = {name: tasks[name] for name in needed}
                tasks[spec.name] = group.create_task(self._run(spec, event_id, given, upstream))
        results = ToolResults({}, {})
        for spec in self._specs:
            result, run = tasks[spec.name].result()
            results.runs[spec.name] = run
            results.values.update({name: result.values.get(name) for name in spec.outputs})
            results.values[spec.status] = run.status
        return results

    async def _run(
        self, spec: ToolSpec, event_id: str, given: Mapping[str, Any], upstream: Mapping[str, _Task]
    ) -> tuple[ToolResult, ToolRun]:
        """Waits for the `upstream` tools and for a free slot, and then runs one tool."""
        tool = self._tools[spec.name]
        arrived = asyncio.get_running_loop().time()
        artifacts = {}
        for name, task in upstream.items():
            earlier, run = await task
            status_name = f"{name}_status"
            if run.status != "ok" and status_name not in spec.inputs:
                problem = f"it needs the tool '{name}'"
                return ToolResult({}), ToolRun("skipped", tool.version, 0, 0, problem)
            given = {**given, **earlier.values, status_name: run.status}
            artifacts[name] = earlier.artifact
        ready_at = time.perf_counter()
        inputs = {name: given.get(name) for name in spec.inputs}
        if spec.when and (problem_with_when := _unmet(spec.when, inputs)):
            return ToolResult({}), ToolRun("skipped", tool.version, 0, 0, problem_with_when)
        # The budget begins once the tool has a slot, so that a backlog sends nobody to review.
        async with AsyncExitStack() as slots:
            has_slot = await self._take_slots(spec, slots, arrived)
            await tool.ready()
            began = time.perf_counter()
            if has_slot:
                status, result = await self._examine(spec, event_id, inputs, artifacts)
            else:
                problem = "the queue for it left too little of the deadline"
                status, result = "late", ToolResult({}, problem=problem)
                self._warn(spec, problem)
        waited_ms = round((began - ready_at) * 1000, 1)
        took_ms = round((time.perf_counter() - began) * 1000, 1)
        shown = result.problem and scrub(result.problem)[:_LONGEST_PROBLEM]
        return result, ToolRun(status, tool.version, waited_ms, took_ms, shown, result.details)

    async def _take_slots(self, spec: ToolSpec, slots: AsyncExitStack, arrived: float) -> bool:
        """Waits for the tool's turn. False if that did not come by its latest start."""
        within_us = spec.limits.start_within_us
        try:
            async with asyncio.timeout_at(None if within_us is None else arrived + within_us / 1e6):
                await slots.enter_async_context(self._tool_slots[spec.name])
        except TimeoutError:
            return False
        if within_us is None:
            await slots.enter_async_context(self._slots.slot(spec.limits.priority))
        return True

    def _warn(self, spec: ToolSpec, problem: str | None, exc_info: bool = False) -> None:
        if self._warnings.allows(spec.name):
            log.warning("the tool '%s': %s", spec.name, problem, exc_info=exc_info)

    async def _examine(
        self,
        spec: ToolSpec,
        event_id: str,
        inputs: Mapping[str, Any],
        artifacts: Mapping[str, object],
    ) -> tuple[str, ToolResult]:
        """Calls a tool under its time budget. Returns `ok`, `late` or `failed`, and its result."""
        began = asyncio.get_running_loop().time()
        limit = asyncio.timeout_at(began + self.time_limit_s(spec) if self._is_timed else None)

        def allow(budgets: int) -> None:
            if self._is_timed and not limit.expired():
                limit.reschedule(began + self.time_limit_s(spec, budgets))

        try:
            async with limit:
                case = ToolInput(event_id, inputs, artifacts, allow)
                result = await self._tools[spec.name].examine(case)
        except Exception as error:
            is_known = isinstance(error, RiskstreamError) or limit.expired()
            problem = str(error) if is_known else f"it failed with {type(error).__name__}"
            problem = "it took longer than its budget" if limit.expired() else problem
            self._warn(spec, problem, exc_info=not is_known)
            return "late" if limit.expired() else "failed", ToolResult({}, problem=problem)
        if result.status != "ok":
            self._warn(spec, result.problem)
        return result.status, result


def _unmet(when: Condition, inputs: Mapping[str, Any]) -> str | None:
    """Says why a tool's condition keeps it from running, if it does."""
    columns = {name: as_column([inputs[name]], kind) for name, kind in when.kinds.items()}
    (truth,), evaluation = when.expression.run(columns, 1)
    if truth == 1:
        return None
    if truth == 0:
        return "its 'when' is false"
    return scrub(f"its 'when' could not be checked: {evaluation.cause(0)}")
