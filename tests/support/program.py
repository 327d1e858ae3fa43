"""Running the program as a user does."""

import contextlib
import io
import sys
from dataclasses import dataclass
from textwrap import dedent
from unittest import mock

from riskstream.cli.main import run_command
from riskstream.core.project.loader import load_project


@dataclass
class CommandResult:
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str


def riskstream(folder, *arguments, status=0):
    """Runs a command in this process, and checks its exit status."""
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    err = io.StringIO()
    argv = ["riskstream", "-C", str(folder), *map(str, arguments)]
    code = None
    with (
        mock.patch.object(sys, "argv", argv),
        mock.patch("signal.signal"),  # Its handlers would outlast the command.
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            run_command()
        except SystemExit as stop:
            code = stop.code
    result = CommandResult(code or 0, out.buffer.getvalue().decode(), err.getvalue())
    assert result.status == status, result.err
    return result


def write_project(folder, text):
    """Writes riskstream.yaml, with the version line added, and loads it."""
    (folder / "riskstream.yaml").write_text("version: 1\n" + dedent(text).lstrip("\n"))
    return load_project(folder)
