"""The `audit compact` command."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from riskstream.cli.commands.audit_options import open_archive
from riskstream.cli.options import AsJson
from riskstream.cli.output import print_result
from riskstream.core.errors import InputError, RiskstreamError, name_some
from riskstream.core.runtime.telemetry import printable

if TYPE_CHECKING:
    from riskstream.audit.integrity.compaction import CompactionReport
    from riskstream.core.project.model import Project


def compact(
    context: Context,
    without_redis: Annotated[
        bool,
        Option("--without-redis", help="Do not ask Redis whether an earlier release is running."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Put the small files of past days into packs. Every record, name and seal stays as it is.

    It is safe beside running workers, and to interrupt. Earlier releases cannot use the archive
    afterwards. Exits with 1 if it has left a file that fails 'audit verify'.
    """
    from riskstream.audit.archive.keys import load_keyring
    from riskstream.audit.integrity.compaction import Compaction

    project, archive = open_archive(context)
    keys = load_keyring(project.folder)
    if not without_redis:
        _refuse_earlier_releases(project)
    report = Compaction(archive, keys).run()
    print_result(report, as_json, _print_compaction)
    if report.untrusted:
        raise Exit(1)


def _refuse_earlier_releases(project: "Project") -> None:
    """An earlier release would take a packed file for a pruned one, and drop its labels."""
    from riskstream.core.addresses import service_address
    from riskstream.core.redis.keyspace import open_keyspace
    from riskstream.decisions.monitoring.processes import running_processes

    async def earlier() -> list[str]:
        address = service_address("redis", project.folder, project)
        opening = open_keyspace(address, project.name, tags=project.redis_tags, check="compare")
        async with opening as keyspace:
            return [own.title for own in await running_processes(keyspace) if not own.reads_packs]

    try:
        names = asyncio.run(earlier())
    except RiskstreamError as error:
        raise RiskstreamError(
            f"it is unknown whether a release that cannot read packs is running: {error}. "
            "If none is, add --without-redis"
        ) from None
    if names:
        raise InputError(f"these processes cannot read packs; upgrade them: {name_some(names)}")


def _print_compaction(report: "CompactionReport") -> None:
    print(f"Files packed: {report.files_packed:,}. Packs written: {report.packs:,}.")
    if not report.files_packed:
        print("A pack takes two or more small files of a past day, and never a chain's latest.")
    for name in report.untrusted:
        print(f"{printable(name)} is left alone, as it fails 'audit verify'.")
