"""What the program tells its user on standard error: notes, warnings, progress and logs."""

import json
import logging
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from riskstream.core.privacy import scrub

LOG_FORMAT_VARIABLE = "RISKSTREAM_LOG_FORMAT"
"""The log format is kept in the environment, so that child processes follow it."""


def _wants_json() -> bool:
    return os.environ.get(LOG_FORMAT_VARIABLE) == "json"


def _json_entry(level: str, logger: str, message: str, error: BaseException | None = None) -> str:
    """One log line as JSON. Texts are scrubbed first, as later that could break the JSON."""
    entry = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": level,
        "logger": logger,
        "pid": os.getpid(),
        "message": scrub(message),
    }
    if error:
        entry["exception"] = scrub("".join(traceback.format_exception(error)))
    return json.dumps(entry)


class _JsonFormatter(logging.Formatter):
    """Formats log records as JSON lines."""

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        return _json_entry(record.levelname.lower(), record.name, record.getMessage(), error)


class _ScrubbingConsole(Console):
    """A console that removes card numbers and secrets from what it prints."""

    def print(self, *objects: Any, **options: Any) -> None:
        if _wants_json() and all(isinstance(o, str) for o in objects):
            text = " ".join(objects)
            level = next((w for w in ("error", "warning") if text.startswith(f"{w}: ")), "info")
            if text:
                entry = _json_entry(level, "riskstream", text.removeprefix(f"{level}: "))
                self.file.write(entry + "\n")
            return
        super().print(*(scrub(o) if isinstance(o, str) else o for o in objects), **options)


class _ScrubbingFormatter(logging.Formatter):
    """Formats log records as text, without card numbers and secrets.

    Libraries and exceptions quote whatever they were handed, so the whole entry is scrubbed.
    """

    def format(self, record: logging.LogRecord) -> str:
        return scrub(super().format(record))


# Markup is off because messages quote users' text.
console = _ScrubbingConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

Advance = Callable[[float], None]
_collectors: list[list[str]] = []
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text with its terminal control characters escaped."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def note(message: str) -> None:
    console.print(printable(message))


def warn(message: str) -> None:
    console.print(f"warning: {printable(message)}", style="yellow")
    for collected in _collectors:
        collected.append(scrub(message))


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """A list that gets what any thread passes to `warn` meanwhile. Uses may nest, not overlap."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


@contextmanager
def progress(task: str, total: float | None = None) -> Iterator[Advance]:
    """A progress bar that goes away when the work ends. Only terminals get one."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal or _wants_json(),
    ) as bar:
        entry = bar.add_task(printable(task), total=total)
        yield lambda amount: bar.advance(entry, amount)


def scrub_tracebacks() -> None:
    """Removes card numbers and secrets from the tracebacks of uncaught exceptions too."""

    def show(error: BaseException | None) -> None:
        if not error or isinstance(error, SystemExit):
            return
        if _wants_json():
            sys.stderr.write(_json_entry("critical", "riskstream", "uncaught", error) + "\n")
        else:
            sys.stderr.write(scrub("".join(traceback.format_exception(error))))

    sys.excepthook = lambda _kind, error, _traceback: show(error)
    threading.excepthook = lambda failure: show(failure.exc_value)
    sys.unraisablehook = lambda failure: show(failure.exc_value)
    if _wants_json() and logging.lastResort:  # For a child process that starts no logging.
        logging.lastResort.setFormatter(_JsonFormatter())


def start_logging(verbose: bool, log_format: str | None = None) -> None:
    if log_format:
        os.environ[LOG_FORMAT_VARIABLE] = log_format
    scrub_tracebacks()
    logging.raiseExceptions = False  # Or an entry that cannot be formatted is printed raw.
    formatter = _ScrubbingFormatter("%(asctime)sZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if _wants_json() else formatter)
    if _wants_json():
        logging.captureWarnings(True)
        logging.getLogger("py.warnings").setLevel(logging.WARNING)
    # The libraries log whole stack dumps for conditions that the worker handles and reports.
    logging.basicConfig(level=logging.INFO if verbose else logging.CRITICAL, handlers=[handler])
    logging.getLogger("riskstream").setLevel(logging.INFO)
