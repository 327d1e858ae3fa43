"""Backtests, tuning and reports in a child process, since the server also decides payments.

`JobRunner.run` starts a module, whose main program is a call of `answer_request`. The request goes
to its standard input, and the result or an error's text comes back on its standard output, as JSON.
"""

import asyncio
import logging
import sys
from asyncio.subprocess import PIPE
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.runtime.processes import background_process
from riskstream.core.runtime.storage import BusyError

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_TIMEOUT_S = 120


@dataclass
class JobRunner:
    """Runs work on the archive in a child process of low priority, one at a time."""

    folder: Path
    task: str = "backtest"
    """What messages call the work."""
    _running: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def run(self, module: str, request: object, result_type: type[Result]) -> Result:
        """The module's result. Its error is raised here, as an `InputError`."""
        if self._running.locked():
            raise BusyError(f"another {self.task} is running; try again when it has ended")
        child = background_process(module, self.folder, stdout=PIPE, stderr=PIPE)
        try:
            async with self._running, child as process, asyncio.timeout(_TIMEOUT_S):
                output, errors = await process.communicate(msgspec.json.encode(request))
        except TimeoutError:
            problem = f"the {self.task} was stopped after {_TIMEOUT_S} s, as the machine is busy"
            raise InputError(f"{problem}; try again later") from None
        if process.returncode:
            log.error("a %s failed: %s", self.task, errors.decode(errors="replace")[-2000:])
            raise InputError(f"the {self.task} failed; the server's log says why")
        result: Result | str = msgspec.json.Decoder(result_type | str).decode(output)
        if isinstance(result, str):
            raise InputError(result)
        return result


def answer_request(work: Callable[[Path, Any], object], request_type: Any) -> None:
    """The child's side: calls `work` with the project's folder and the request."""
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=request_type)
    try:
        result = work(Path(sys.argv[1]), request)
    except RiskstreamError as error:
        result = str(error)
    sys.stdout.buffer.write(msgspec.json.encode(result))
