"""What the program tells its user on standard error: notes, warnings, progress and logs."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Markup is off because messages quote users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

Advance = Callable[[float], None]
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text with the characters that would steer a terminal spelled out."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def note(message: str) -> None:
    console.print(printable(message))


def warn(message: str) -> None:
    console.print(f"warning: {printable(message)}", style="yellow")


@contextmanager
def progress(task: str, total: float | None = None) -> Iterator[Advance]:
    """A bar that goes away when the work ends. Only terminals get one."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        entry = bar.add_task(printable(task), total=total)
        yield lambda amount: bar.advance(entry, amount)


def start_logging(verbose: bool) -> None:
    formatter = logging.Formatter("%(asctime)sZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    # The libraries log whole stack dumps for conditions that the worker handles and reports.
    logging.basicConfig(level=logging.INFO if verbose else logging.CRITICAL, handlers=[handler])
    logging.getLogger("riskstream").setLevel(logging.INFO)
