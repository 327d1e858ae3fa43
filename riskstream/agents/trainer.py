"""The retraining process that the drift agent starts."""

import asyncio
import logging
import subprocess
import sys
import time
from pathlib import Path

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, folder: Path) -> None:
        self._folder, self._failures, self._rest_until = folder, 0, 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self.flow: str | None = None
        """The one that is being retrained."""

    @property
    def is_free(self) -> bool:
        return not self._process and time.monotonic() >= self._rest_until

    def start(self, flow: str, cause: str) -> None:
        log.info("%s: retraining, as %s", flow, cause)
        arguments = ("-C", str(self._folder), "models", "retrain", flow, f"--cause={cause}")
        self.flow, self._process = (
            flow,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "riskstream", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            ),
        )

    def reap(self) -> str | None:
        """The flow whose run has just failed, if any. Each failure doubles the rest after it."""
        if not self._process or (status := self._process.poll()) is None:
            return None
        flow, self.flow, self._process = self.flow, None, None
        self._failures = self._failures + 1 if status else 0
        if status:
            log.warning("%s: retraining ended with status %s", flow, status)
            self._rest_until = time.monotonic() + min(2 ** min(self._failures, 12), 3600)
        return flow if status else None

    async def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                await asyncio.to_thread(self._process.wait, 5)
            except subprocess.TimeoutExpired:
                self._process.kill()
