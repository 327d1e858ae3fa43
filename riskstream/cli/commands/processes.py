"""The commands that run until they are stopped: `worker`, `serve` and `trainer`."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option

from riskstream.cli.options import open_project
from riskstream.core.runtime.telemetry import LOG_FORMAT_VARIABLE, start_logging
from riskstream.decisions.monitoring.trace_settings import block_unused_otel_sdk

Host = Annotated[str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")]
LogFormat = Annotated[
    Literal["text", "json"],
    Option(envvar=LOG_FORMAT_VARIABLE, help="The log's format. json writes one object to a line."),
]
Verbose = Annotated[bool, Option("--verbose", help="Log the libraries' messages too.")]


def worker(
    context: Context,
    heartbeat_file: Annotated[
        Path | None, Option(metavar="PATH", help="A file to touch while every flow can decide.")
    ] = None,
    only: Annotated[
        Literal["decide", "archive"] | None,
        Option(help="Only decide, or only archive and watch for drift. Default: both."),
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="A port for metrics and health. 0 for any."),
    ] = None,
    host: Host = "127.0.0.1",
    log_format: LogFormat = "text",
    with_parent: Annotated[bool, Option("--with-parent", hidden=True)] = False,
    figures_to: Annotated[int | None, Option(hidden=True)] = None,
    verbose: Verbose = False,
) -> None:
    """Decide every flow's events from Kafka, until stopped.

    Run several to share the load. A child process of lower priority archives the decisions and
    watches for drift.
    """
    _configure_libraries()
    from riskstream.agents.worker.archiver_child import fork_archiver
    from riskstream.agents.worker.process import run_worker

    def archive(socket: int) -> None:
        project = open_project(context, "required")
        asyncio.run(run_worker(project, "archive", with_parent=True, figures_to=socket))

    start_logging(verbose, log_format)
    forked = None if only else fork_archiver(archive)  # Before any plugin is loaded.
    project = open_project(context, "required")
    address = None if port is None else (host, port)
    asyncio.run(run_worker(project, only, heartbeat_file, with_parent, address, figures_to, forked))


def serve(
    context: Context,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 for any.")
    ] = 8080,
    host: Host = "127.0.0.1",
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Serve the HTTP API and the console, until stopped.

    Callers and people sign in with a key from 'riskstream keys create'.
    """
    _configure_libraries()
    from riskstream.web.server import run_server

    start_logging(verbose, log_format)
    asyncio.run(run_server(open_project(context, "required"), host, port))


def trainer(
    context: Context,
    heartbeat_file: Annotated[
        Path | None, Option(metavar="PATH", help="A file to touch while the process responds.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Run retrainings apart from the workers, until stopped.

    It takes the requests of workers that have RISKSTREAM_TRAINER=remote.
    """
    from riskstream.agents.retraining.service import run_trainer

    project = open_project(context, "required")
    start_logging(verbose)
    asyncio.run(run_trainer(project, heartbeat_file))


def _configure_libraries() -> None:
    """Sets what only takes effect before the libraries load."""
    from riskstream.agents.worker.footprint import reduce_footprint

    reduce_footprint()
    block_unused_otel_sdk()
