"""Runs backtests in a process of their own, since the server also decides payments."""

import asyncio
import logging
from asyncio.subprocess import PIPE
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from riskstream.core.errors import InputError
from riskstream.core.runtime.processes import background_process
from riskstream.core.runtime.storage import BusyError
from riskstream.web.governance import draft_effects
from riskstream.web.governance.edits import FileEdit

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_TIMEOUT_S = 120


@dataclass
class DraftBacktester:
    """Runs work on the archive in a child process of low priority, one at a time."""

    folder: Path
    task: str = "backtest"
    """What messages call the work."""
    _running: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def run(self, edit: FileEdit) -> list[draft_effects.DraftEffect]:
        return await self.ask(draft_effects.__name__, edit, list[draft_effects.DraftEffect])

    async def ask(self, module: str, request: object, result_type: type[Result]) -> Result:
        """Runs a module that reads a request and writes its result, or an error's text, as JSON."""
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
