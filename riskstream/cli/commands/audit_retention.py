"""The `audit` commands that change what the archive keeps."""

from typing import Annotated

from typer import Argument, Context, Exit, Option

from riskstream.cli.commands.audit_options import EntityOption, entity_of, open_archive
from riskstream.cli.options import AsJson, From, OnlyFlow, Until, parse_period
from riskstream.cli.output import print_result
from riskstream.core.errors import InputError
from riskstream.core.privacy import mask_long_numbers
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import warn

Reason = Annotated[
    str, Option(help="Why, such as a case number. It is kept for good, so name no person.")
]
Yes = Annotated[bool, Option("--yes", help="Go ahead. Without this it is a dry run.")]


def hold(
    context: Context,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A name for the hold.")] = None,
    entity: EntityOption = None,
    flow: OnlyFlow = None,
    start: From = None,
    end: Until = None,
    reason: Reason = "",
    release: Annotated[bool, Option("--release", help="End the hold.")] = False,
    as_json: AsJson = False,
) -> None:
    """Place, release or list legal holds, which keep records from being pruned or erased.

    With no name it lists the holds in force. A hold covers all records, unless --entity, --flow,
    --from or --until narrows it.
    """
    from riskstream.audit.integrity.orders import OrderLog, RetentionOrder, locked_order_log
    from riskstream.cli.views.audit import print_holds
    from riskstream.core.times import format_time

    project, _ = open_archive(context, "required" if entity else "wanted")
    has_scope = bool(entity or flow or start or end)
    if not name and (has_scope or release or reason):
        raise InputError("name the hold, like: riskstream audit hold case-17 --entity card=NUMBER")
    if release and has_scope:
        raise InputError("a hold is released whole; give only its name")
    if name and name != mask_long_numbers(name):
        raise InputError("a hold's name is kept for good, so it must not hold a long number")
    period = parse_period(project, start, end)
    since, until = (None if time_us is None else format_time(time_us) for time_us in period)
    if since and until and since >= until:
        raise InputError("--from must be before --until, or the hold would keep nothing")
    if not name:
        orders = OrderLog(project)
    else:
        order = RetentionOrder(
            action="release" if release else "hold", by=current_user(), reason=reason, hold=name
        )
        order.flow = flow and project.source(flow).name
        order.since, order.until = since, until
        found = entity_of(project, entity) if entity else None
        if found and found.key_ids and (others := project.hash_card.by_id.keys() - found.key_ids):
            warn(
                f"a hash names it under one card key, so pruning will not keep its records under "
                f"the key {min(others)}; to hold those too, give the value itself"
            )
        with locked_order_log(project) as orders:
            order.subject = orders.subject(found) if found else None
            orders.add(order)
    print_result(list(orders.holds.values()), as_json, print_holds)


def erase(
    context: Context,
    entity: EntityOption = None,
    reason: Reason = "",
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase one entity's decisions, events, labels and verdicts, with its windows, links and notes.

    This cannot be undone. It lists the places that it does not reach. Exits with 1 if a missing
    card key, a hold, or a file that fails 'audit verify' keeps some of the records.
    """
    from riskstream.agents.archiving.erasure import erase_entity
    from riskstream.cli.views.erasure import print_erasure

    if not entity:
        raise InputError("say whose records, like: riskstream audit erase --entity card=NUMBER")
    project, _ = open_archive(context, "required")
    found = entity_of(project, entity)
    report = erase_entity(project, found, current_user(), reason, is_dry_run=not yes)
    print_result(report, as_json, lambda report: print_erasure(report, found.shown, not yes))
    if yes and not report.complete:
        raise Exit(1)


def prune(context: Context, reason: Reason = "", yes: Yes = False, as_json: AsJson = False) -> None:
    """Remove the records that were archived longer ago than archive.retention.

    This cannot be undone. Records under a hold stay.
    """
    from riskstream.audit.integrity.orders import RetentionOrder, locked_order_log
    from riskstream.audit.integrity.removal import plan_pruning
    from riskstream.cli.views.audit import print_pruning
    from riskstream.core.times import format_time, now_us

    project, _ = open_archive(context)
    if (retention_us := project.archive_retention_us) is None:
        raise InputError("set how long to keep records, like 'archive: {retention: 2555d}'")
    before_us = max(now_us() - retention_us, 0)
    until = format_time(before_us)
    order = RetentionOrder(action="prune", by=current_user(), reason=reason, until=until)
    with locked_order_log(project) as orders:
        plan = plan_pruning(orders, before_us)
        report = plan.carry_out(order) if yes else plan.report()
    print_result(report, as_json, lambda report: print_pruning(report, until))
    if yes and report.untrusted:  # A held file is routine.
        raise Exit(1)


def rotate_key(context: Context) -> None:
    """Make a new key for sealing the archive.

    Workers use it once they restart. The old keys are kept, to verify what they sealed.
    """
    from riskstream.audit.archive import keys

    ring = keys.rotate_key(context.obj)
    print(f"Workers seal with the key {ring.current.id} once they restart. Back up the key file.")
