"""The `mcp` command: a read-only Model Context Protocol server for a team's own assistant."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TextIO

from typer import Context

from riskstream.cli.options import open_project
from riskstream.core.errors import InputError
from riskstream.core.runtime.credentials import read_secret
from riskstream.core.runtime.telemetry import note, start_logging

_OUTPUT, _ERRORS = 1, 2


def mcp(context: Context) -> None:
    """Let an assistant read decisions, reports, alerts and changes, by the Model Context Protocol.

    The assistant's program starts it, and talks to it on standard input and output. It needs a
    viewer's key in RISKSTREAM_API_KEY, and the extra riskstream[mcp].
    """
    if not find_spec("mcp"):
        raise InputError("this needs the package mcp; install riskstream[mcp], the extra")
    with _only_writer_of_output() as replies:
        from riskstream.web.mcp.session import HOW_TO_GET_A_KEY, KEY_VARIABLE, Session

        if not (secret := read_secret(KEY_VARIABLE)):
            raise InputError(f"set {KEY_VARIABLE} to a key; {HOW_TO_GET_A_KEY}")
        session = Session(open_project(context, "unused"), secret.strip())
        key = session.authorize()

        from riskstream.web.mcp.server import serve

        start_logging(verbose=False)
        note(f"Answering on standard input and output, with the {key.role} key of {key.name}.")
        asyncio.run(serve(session, replies))


@contextmanager
def _only_writer_of_output() -> Iterator[TextIO]:
    """Standard output. What a plugin or a library prints meanwhile goes to standard error."""
    with os.fdopen(os.dup(_OUTPUT), "w", encoding="utf-8", newline="\n") as replies:
        os.dup2(_ERRORS, _OUTPUT)
        try:
            yield replies
        finally:
            sys.stdout.flush()
            os.dup2(replies.fileno(), _OUTPUT)
