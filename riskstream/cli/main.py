"""The `riskstream` program: its commands by task, and how errors become exit statuses."""

import atexit
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option, Typer
from typer.main import get_command

from riskstream import __version__
from riskstream.cli.commands import init, offline, processes, start, traffic, tuning
from riskstream.cli.commands.audit import audit
from riskstream.cli.commands.capacity import capacity
from riskstream.cli.commands.check import check
from riskstream.cli.commands.dead_letters import dead_letters
from riskstream.cli.commands.deploy import deploy
from riskstream.cli.commands.doctor import doctor
from riskstream.cli.commands.documents import documents
from riskstream.cli.commands.drift import drift
from riskstream.cli.commands.experiments import experiments
from riskstream.cli.commands.federation import federation
from riskstream.cli.commands.gpu import gpu
from riskstream.cli.commands.graph import graph
from riskstream.cli.commands.keys import keys
from riskstream.cli.commands.lists import lists
from riskstream.cli.commands.mcp import mcp
from riskstream.cli.commands.models import models
from riskstream.cli.commands.report import report
from riskstream.cli.commands.reshard import reshard
from riskstream.cli.commands.sql import sql
from riskstream.cli.commands.stack import stack
from riskstream.cli.commands.text import text
from riskstream.cli.commands.webhooks import webhooks
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.runtime.telemetry import console, printable, scrub_tracebacks

_BY_TASK: dict[str, tuple[Callable[..., None] | Typer, ...]] = {
    "Get started": (start.demo, start.simulate, init.init, check),
    "Work on files": (offline.features, offline.train, offline.score, offline.backtest, drift),
    "Improve the policy": (tuning.thresholds, tuning.suggest, experiments),
    "Run the system": (processes.worker, processes.serve, processes.trainer, stack, keys, doctor),
    "Send and read events": (traffic.send, traffic.tail, traffic.backfill, dead_letters, webhooks),
    "Size a deployment": (capacity, reshard, gpu, deploy),
    "Oversee models and decisions": (report, sql, models, lists, audit, mcp),
    "Train with other lenders": (federation,),
    "Check loan applications": (documents, graph, text),
}

app = Typer(
    help="Decide payments and loan applications as they stream through Kafka.\n\n"
    "New here? Run 'riskstream demo'. With a file of your own: init, train, stack up, worker.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",  # The only mode that wraps a docstring's later paragraphs anew.
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _task, _commands in _BY_TASK.items():
    for _command in _commands:
        if isinstance(_command, Typer):
            app.add_typer(_command, rich_help_panel=_task, no_args_is_help=True)
        else:
            app.command(rich_help_panel=_task)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"riskstream {__version__}")
        raise Exit


@app.callback()
def _choose_project(
    context: Context,
    folder: Annotated[Path, Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Runs before every command, which finds the project's folder in `context.obj`."""
    if not folder.is_dir() and (folder.exists() or context.invoked_subcommand != "init"):
        raise InputError(f"{folder} is not a folder")
    context.obj = folder
    scrub_tracebacks()


def _hide_types_of_flags(command: Any, parent: Context | None = None) -> None:
    """Keeps Typer's help from showing `<bool>` after each flag, as if it took a value."""
    context = Context(command, parent, **command.context_settings)
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for child in getattr(command, "commands", {}).values():
        _hide_types_of_flags(child, context)


def main() -> None:
    """The program: its command, and then the end of the process."""
    try:
        run_command()
    except SystemExit as ending:
        tokens = sys.modules.get("riskstream.streams.tokens")
        if tokens and tokens.is_in_use() and isinstance(ending.code, int | None):
            # librdkafka's threads ask Python for tokens, and crash it if that is being shut down.
            atexit._run_exitfuncs()
            print(end="", flush=True)
            os._exit(ending.code or 0)
        raise


def run_command() -> None:
    """Runs the command in `sys.argv`. An expected error is one line, with no traceback."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    program = get_command(app)
    _hide_types_of_flags(program)
    try:
        program(prog_name="riskstream")
    except RiskstreamError as error:
        console.print(f"error: {printable(str(error))}", style="red")
        sys.exit(error.exit_status)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        console.print(f"error: {printable(f'{place}{error.strerror or error}')}", style="red")
        sys.exit(1)
