"""A process that the benchmark has started, seen from outside."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


class BenchmarkError(Exception):
    """The run's figures cannot be trusted, or there are none."""


def cpu_s(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess):
        return sum(process.cpu_times()[:2])
    return 0


def family_cpu_s(process: psutil.Process) -> float:
    return sum(map(cpu_s, [process, *process.children(recursive=True)]))


class RunningProcess:
    """A child process and its log."""

    def __init__(self, name: str, child: "subprocess.Popen[str]", log: Path) -> None:
        self.name = name
        self._child = child
        self._log = log
        self.process = psutil.Process(child.pid)
        self.warnings: list[str] = []
        """Its first few, once it is stopped. A repair or an outage would explain odd figures."""

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def failure(self, problem: str) -> BenchmarkError:
        said = "\n".join(self._log.read_text(errors="replace").splitlines()[-20:])
        return BenchmarkError(f"{self.name} {problem}. The end of its log:\n{said}")

    def wait_until(self, what: str, condition: Callable[[], object], every_s: float = 0.1) -> None:
        deadline = time.monotonic() + 900
        while not condition():
            if not self.is_alive or time.monotonic() > deadline:
                raise self.failure(f"{'ran on' if self.is_alive else 'ended'} without {what}")
            time.sleep(every_s)

    def settle(self, seconds: int = 3) -> None:
        """Waits until it and its children have been nearly idle for that long."""
        used: list[float] = []

        def is_idle() -> bool:
            used.append(family_cpu_s(self.process))
            return len(used) > seconds and used[-1] - used[-1 - seconds] < 0.15 * seconds

        self.wait_until("becoming idle", is_idle, every_s=1)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Suspends the process, so that a backlog can gather while it keeps its state."""
        self.process.suspend()
        try:
            yield
        finally:
            self.process.resume()

    def stop(self, grace_s: float) -> None:
        family = self.process.children(recursive=True) if self.is_alive else []
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(grace_s)
        self._child.kill()
        self._child.wait()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        lines = self._log.read_text(errors="replace").splitlines()
        self.warnings = [line for line in lines if " WARNING " in line][:10]


@contextmanager
def running(
    name: str, folder: Path, launch: Callable[..., "subprocess.Popen[str]"], grace_s: float = 0
) -> Iterator[RunningProcess]:
    log = folder / f"{name}.log"
    with log.open("w") as output:
        child = launch(stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        started = RunningProcess(name, child, log)
    try:
        yield started
    finally:
        started.stop(grace_s)
