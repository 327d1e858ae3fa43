"""The `reshard` command, which moves a project's keys in Redis to another number of hash tags."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from riskstream.cli.options import AsJson, open_project
from riskstream.cli.output import print_result
from riskstream.core.errors import InputError, name_some
from riskstream.core.runtime.telemetry import progress

if TYPE_CHECKING:
    from riskstream.core.project.model import Project
    from riskstream.core.redis.resharding import MoveReport


def reshard(
    context: Context,
    yes: Annotated[bool, Option("--yes", help="Go ahead. Without this it is a dry run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Move the project's keys in Redis to as many hash tags as redis_tags says.

    More tags let a project use more shards of a Redis Cluster. Stop all its processes first. If
    the move is interrupted, run it again.
    """
    print_result(asyncio.run(_reshard(open_project(context), yes)), as_json, _print_move)


async def _reshard(project: "Project", is_wanted: bool) -> "MoveReport":
    from riskstream.core.addresses import service_address
    from riskstream.core.redis.keyspace import open_keyspace
    from riskstream.core.redis.layout import FIRST_TAGS
    from riskstream.core.redis.layout_record import LayoutRecord
    from riskstream.core.redis.resharding import MoveReport, Resharding
    from riskstream.decisions.monitoring.processes import running_processes

    address = service_address("redis", project.folder, project)
    wanted = project.redis_tags
    async with open_keyspace(address, project.name, tags=wanted, check="none") as target:
        record = await target.layout_in_force() or LayoutRecord(tags=FIRST_TAGS)
        if record.move and record.move.to != wanted:
            raise InputError(
                f"a move to {record.move.to} hash tags has begun; "
                f"finish it first, with redis_tags: {record.move.to}"
            )
        if record.tags == wanted:
            return MoveReport(done=True, from_tags=wanted, to_tags=wanted, keys={})
        async with open_keyspace(address, project.name, tags=record.tags, check="none") as source:
            move = Resharding(source, target)
            report = await move.survey()
            if not is_wanted:
                return report
            if running := await running_processes(source):
                names = name_some([own.title for own in running])
                raise InputError(f"stop the project's processes first; these are running: {names}")
            with progress("Moving", sum(report.keys.values())) as advance:
                report.will_rebuild = not await move.run(advance)
            report.done = True
            return report


def _print_move(report: "MoveReport") -> None:
    if report.from_tags == report.to_tags:
        print(f"The keys already have {report.to_tags} hash tags. To move them, set redis_tags.")
        return
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in report.keys.items())
    print(
        f"{'Moved' if report.done else 'Would move'} {sum(report.keys.values()):,} keys from "
        f"{report.from_tags} to {report.to_tags} hash tags{f': {kinds}' if kinds else ''}."
    )
    if not report.done:
        print("Nothing was changed. Stop the project's processes, and add --yes to go ahead.")
    elif report.will_rebuild:
        print("Redis may lack data. Start the processes, and they rebuild it from the archive.")
    else:
        print("You can start the project's processes.")
