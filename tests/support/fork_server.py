"""Starts `worker` and `serve` as forks of a process that has done their imports.

The imports take seconds of CPU, and the tests start hundreds of these processes. A fork runs the
whole command, has a pid of its own, and exits as any program does. The demo, the fault tests and
the Compose test start theirs from nothing.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

_MODULES = (
    "riskstream.cli.main",
    "riskstream.agents.worker.process",
    "riskstream.agents.worker.archiving",
    "riskstream.web.server",
    "xgboost",
)


class ForkedCommand:
    """`python ARGUMENTS`, writing to the log, with as much of `Popen` as the tests use."""

    def __init__(self, arguments, log):
        self.args = list(map(str, arguments))
        self.returncode = None
        self._reports, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(), [b"!"], [theirs.fileno(), log.fileno()])
        request = [self.args, dict(os.environ), str(Path.cwd())]
        self._reports.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._next_report()

    def _next_report(self):
        report = self._reports.recv(4, socket.MSG_WAITALL)
        assert report, "the fork server has ended; its error is in a test's captured output"
        return int.from_bytes(report, signed=True)

    def wait(self, timeout=None):
        if self.returncode is None:
            reports = select.poll()
            reports.register(self._reports, select.POLLIN)
            if not reports.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = self._next_report()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _server():
    """The socket to this process's fork server, which ends when that is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    from riskstream.cli.commands.processes import _configure_libraries

    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    _configure_libraries()
    for module in _MODULES:
        import_module(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that its children leave no zombies.
    with socket.socket(fileno=os.dup(0)) as requests:
        while files := socket.recv_fds(requests, 1, 2)[1]:
            if os.fork() == 0:
                break
            for file in files:
                os.close(file)
        else:
            return
    _run(_fork_for_request(*files))


def _fork_for_request(reports_file, log_file):
    """Forks again, and returns the arguments in the child. The parent reports on the child."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(log_file, 1)
    os.dup2(log_file, 2)
    os.close(log_file)
    with socket.socket(fileno=reports_file) as reports, reports.makefile() as lines:
        arguments, environment, folder = json.loads(lines.readline())
        if pid := os.fork():
            with suppress(OSError):  # The test may have ended.
                reports.sendall(pid.to_bytes(4))
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                reports.sendall(status.to_bytes(4, signed=True))
            os._exit(0)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    return arguments


def _run(arguments):
    """Runs `-m MODULE ...` or `SCRIPT ...`, as the interpreter would."""
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(arguments[1], run_name="__main__")
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).parent))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _serve()
