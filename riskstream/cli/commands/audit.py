"""The `audit` commands that read and check the archive, and the group that holds them all."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from riskstream.cli.commands.audit_compact import compact
from riskstream.cli.commands.audit_options import EntityOption, entity_of, open_archive
from riskstream.cli.commands.audit_retention import Reason, erase, hold, prune, rotate_key
from riskstream.cli.options import (
    AnyFlow,
    AsJson,
    From,
    OnlyFlow,
    Output,
    TableOutput,
    Until,
    open_project,
    parse_period,
)
from riskstream.cli.output import (
    check_target,
    open_output,
    print_result,
    table_format,
    write_tables,
)
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import hash_card_numbers, mask_long_numbers
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import note, warn

if TYPE_CHECKING:
    from riskstream.audit.integrity.gaps import Gap
    from riskstream.audit.log import DecisionFilter
    from riskstream.core.project.model import Project
    from riskstream.core.records import Audit

audit = Typer(name="audit", help="Explain, verify, replay and export past decisions.")
Words = Annotated[list[str], Argument(metavar="[FLOW] ID", help="An event's id, or a decision's.")]


@audit.command()
def show(
    context: Context,
    words: Annotated[
        list[str] | None, Argument(metavar="[FLOW] ID", help="An event's id, or a decision's.")
    ] = None,
    entity: EntityOption = None,
    flow: OnlyFlow = None,
    start: From = None,
    end: Until = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The most decisions to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Show everything recorded about one decision, or list an entity's latest decisions.

    Give an id for its score, reasons, rules, features, verdicts, labels and seal, or --entity for
    the list.
    """
    from riskstream.audit.reports.history import entity_history, event_histories
    from riskstream.cli.views.audit import print_entity_history, print_event_histories

    project, _ = open_archive(context)
    words = words or []
    if len(words) == (1 if entity else 2):
        flow, *words = words
    if len(words) != (0 if entity else 1):
        raise InputError("give an event's id, like 'audit show p1', or --entity card=VALUE")
    wanted = _decision_filter(project, flow, start, end)
    if entity:
        found = entity_history(project, entity_of(project, entity), wanted, limit)
        print_result(found, as_json, print_entity_history)
    else:
        print_result(event_histories(project, words[0], flow), as_json, print_event_histories)


@audit.command()
def explain(
    context: Context,
    words: Words,
    flow: OnlyFlow = None,
    lime_weight: Annotated[
        float, Option(min=0, max=1, help="LIME's share of the fused attribution.")
    ] = 0.6,
    as_json: AsJson = False,
) -> None:
    """Show how much each input added to one decision's score.

    It cross-checks the model's SHAP contributions with LIME. The recorded reasons stay as they are.
    """
    from riskstream.audit.reports import explanation
    from riskstream.cli.views.audit import print_explanation

    found = explanation.explain(*_first_decision(context, words, flow), lime_weight)
    print_result(found, as_json, print_explanation)
    for warning in found.warnings:
        warn(warning)


@audit.command()
def notice(
    context: Context,
    words: Words,
    flow: OnlyFlow = None,
    template: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="plain, us for a US adverse action notice, or your own text or HTML.",
        ),
    ] = None,
    reasons: Annotated[
        list[str] | None,
        Option("--reason", metavar="CODE=TEXT", help="Other words for a reason. Repeatable."),
    ] = None,
    target: Output = None,
) -> None:
    """Write the notice that tells a loan applicant the decision, its reasons and any offer."""
    from riskstream.audit.log import AuditLog
    from riskstream.audit.reports.notice import render_notice

    check_target(target, template)
    wording = dict(entry.partition("=")[::2] for entry in reasons or ())
    if not all(text.strip() for text in wording.values()):
        raise InputError("--reason: write it like too_young='You must be 18 or older'")
    project, record = _first_decision(context, words, flow)
    if (own := project.flows.get(record.decision.flow)) and own.kind != "credit":
        raise InputError(f"{own.name} decides payments; notices are for applications")
    verdicts = [verdict for verdict, _ in AuditLog(project).verdict_log.of(record.decision)]
    text = render_notice(project, record, template, wording, verdicts[-1] if verdicts else None)
    with open_output(target) as stream:
        stream.write(text.encode())


@audit.command("save-test")
def save_test(
    context: Context,
    words: Words,
    name: Annotated[str, Option("--name", metavar="TEXT", help="The test's name.")] = "",
    outcome: Annotated[
        str, Option("--outcome", metavar="OUTCOME", help="What it must get. Default: what it got.")
    ] = "",
    only_print: Annotated[
        bool, Option("--print", help="Print the test, and leave the project file as it is.")
    ] = False,
) -> None:
    """Add a past decision to its flow's tests, so that no later change can decide it otherwise.

    It is refused unless it passes under today's policy.
    """
    from riskstream.web.governance.project_files import ProjectFiles, replacing
    from riskstream.web.governance.saved_tests import as_yaml, draft_test, plan_test

    project, record = _first_decision(context, words, None)
    files = ProjectFiles.read(project.folder)
    test = plan_test(files, record, name, outcome)
    if only_print:
        print(as_yaml(test))
        return
    with replacing(draft_test(files, test)):
        pass
    note(f"Added the test '{test.name}' to {test.flow} in {files.file.name}. It passes.")


@audit.command()
def verify(
    context: Context,
    heads: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A file from 'audit heads', to use in place of Kafka."),
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on a warning or a new gap.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check that no archived record or file was changed, removed or reordered.

    It checks the seals, compares the archive with the anchors in Kafka, and lists the gaps. Exits
    with 1 if the archive is not intact.
    """
    from riskstream.audit.archive.keys import load_keyring
    from riskstream.audit.archive.store import Archive
    from riskstream.audit.integrity import anchors, verification
    from riskstream.cli.views.audit import print_verification

    project = open_project(context)
    keys = load_keyring(project.folder)
    archive = Archive(project.archive)
    sources = [anchors.anchors_in_file(file, keys) for file in heads or ()]
    sources = sources or [anchors.anchors_in_kafka(project, keys)]
    unrecorded, unchecked = ([], None) if sources[0].failure else _unrecorded_gaps(project)
    result = verification.verify(archive, keys, sources, unrecorded)
    if unchecked:  # With a file of heads, it is meant to work without Kafka.
        (note if heads else result.warnings.append)(unchecked)
    if result.intact:
        result.warnings += _verdict_warnings(project)
    if result.intact and result.complete and not result.files:
        raise InputError(f"there is no archive at {archive.name}")
    for warning in result.warnings:
        warn(warning)
    print_result(result, as_json, print_verification)
    if not result.intact or (strict and result.warnings):
        raise Exit(1)


def _verdict_warnings(project: "Project") -> list[str]:
    """How the model store's verdicts differ from the sealed ones. A bare archive has no store."""
    from riskstream.audit.log import AuditLog
    from riskstream.audit.reviews.store import ReviewFiles

    if not ReviewFiles(project).entries():
        return []
    if not (found := AuditLog(project).verdict_log.differences()):
        return []
    return [
        f"the model store lacks or has changed {len(found):,} sealed verdicts, such as that on "
        f"{found[0].flow}:{found[0].event_id}; the console and the API go by it, so restore "
        ".reviews/"
    ]


def _unrecorded_gaps(project: "Project") -> tuple[list["Gap"], str | None]:
    """The gaps that only Kafka shows so far, or else why they are unknown."""
    from riskstream.audit.positions import unrecorded_gaps
    from riskstream.core.addresses import service_address

    try:
        return unrecorded_gaps(project, service_address("kafka", project.folder, project)), None
    except RiskstreamError as error:
        return [], f"it is unknown whether records have expired since a worker last ran: {error}"


@audit.command("gaps")
def list_gaps(
    context: Context,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="The gaps to acknowledge.")
    ] = None,
    acknowledge: Annotated[
        bool, Option("--acknowledge", help="Accept the loss: of the named gaps, or of all.")
    ] = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """List or acknowledge gaps: records that Kafka dropped before a worker had read them.

    Acknowledging a gap ends its alert. It stays in the archive, and 'audit verify' still lists it.
    """
    from riskstream.audit.archive.keys import load_keyring
    from riskstream.audit.integrity.anchors import anchors_in_kafka
    from riskstream.audit.integrity.gaps import Acknowledgement, GapLog, acknowledged, merged
    from riskstream.audit.integrity.verification import all_gaps
    from riskstream.cli.views.audit import print_gaps

    if acknowledge != bool(reason.strip()) or (ids and not acknowledge):
        raise InputError('to acknowledge, write it like: audit gaps --acknowledge --reason "INC-7"')
    project = open_project(context)
    keys = load_keyring(project.folder)
    gap_log = GapLog(project)
    reports = anchors_in_kafka(project, keys)
    if reports.failure:
        warn(f"gaps that are not sealed yet are left out: {reports.failure}")
    gaps = merged([*gap_log.read(), *reports.gaps])
    if acknowledge:
        reason = hash_card_numbers(reason, project.hash_card)
        accepted = acknowledged(gaps, ids or (), Acknowledgement(by=current_user(), reason=reason))
        gap_log.add(accepted)
        gaps = merged([*gaps, *accepted])
    unrecorded, unchecked = ([], None) if reports.failure else _unrecorded_gaps(project)
    if unchecked:
        warn(unchecked)
    print_result(all_gaps(gaps, unrecorded), as_json, print_gaps)


@audit.command("heads")
def save_heads(context: Context, target: Output = None) -> None:
    """Save the latest seal of each hash chain, to keep outside the system.

    'riskstream audit verify --heads' checks the archive against the saved file.
    """
    from riskstream.audit.archive.keys import load_keyring
    from riskstream.audit.integrity.anchors import anchors_in_kafka, signed_anchor
    from riskstream.audit.integrity.verification import current_heads

    check_target(target)
    project, archive = open_archive(context)
    keys = load_keyring(project.folder)
    anchored = anchors_in_kafka(project, keys)
    if anchored.failure:
        warn(f"these heads are the archive's own word, with no anchors: {anchored.failure}")
    if not (heads := current_heads(archive, anchored)):
        raise RiskstreamError(f"the archive at {archive.name} has no sealed file")
    with open_output(target) as stream:
        stream.writelines(signed_anchor(project, head, keys.current) + b"\n" for head in heads)


@audit.command()
def replay(
    context: Context,
    name: AnyFlow = None,
    flow: OnlyFlow = None,
    start: From = None,
    end: Until = None,
    as_json: AsJson = False,
) -> None:
    """Decide past events again, and report any difference.

    It uses each decision's recorded features, model and policy. Exits with 1 if one differs, or if
    replaying one fails.
    """
    from riskstream.audit.log import AuditLog
    from riskstream.audit.reports.replay import Replayer
    from riskstream.cli.views.audit import print_replay

    project, _ = open_archive(context)
    wanted = _decision_filter(project, name or flow, start, end)
    result = Replayer(project).run(AuditLog(project).scan(wanted, "Replaying"))
    print_result(result, as_json, print_replay)
    if result.different or result.failed:
        raise Exit(1)


@audit.command()
def export(
    context: Context,
    name: AnyFlow = None,
    flow: OnlyFlow = None,
    start: From = None,
    end: Until = None,
    target: TableOutput = None,
) -> None:
    """Write one row for each past decision, with its fields, features and final outcome.

    The format is CSV, unless the output's name says otherwise.
    """
    from riskstream.audit.log import AuditLog
    from riskstream.audit.reports.export import DecisionExporter

    form = table_format(target, "csv")
    project, _ = open_archive(context)
    wanted = _decision_filter(project, name or flow, start, end)
    exporter = DecisionExporter(AuditLog(project), wanted)
    write_tables(exporter.tables("Exporting"), exporter.schema, target, form)


for _command in (hold, erase, prune, compact, rotate_key):
    audit.command()(_command)


def _decision_filter(
    project: "Project", flow: str | None, start: str | None, end: str | None
) -> "DecisionFilter":
    from riskstream.audit.log import DecisionFilter

    if flow and flow not in project.flows:
        project.flow(mask_long_numbers(flow))  # Raises, without quoting a mistyped card number.
    return DecisionFilter(flow, *parse_period(project, start, end))


def _first_decision(
    context: Context, words: list[str], flow: str | None
) -> tuple["Project", "Audit"]:
    """The project, and the audit record of the decision that stands for the id in `words`."""
    from riskstream.audit.reports.history import event_histories

    if len(words) > 2:
        raise InputError("give one event's id, with or without its flow before it")
    project, _ = open_archive(context)
    found = event_histories(project, words[-1], words[0] if len(words) == 2 else flow)
    if len(flows := sorted({history.audit.decision.flow for history in found})) > 1:
        raise InputError(f"{' and '.join(flows)} both have that id; put the flow before it")
    first = found[0]
    if len(found) > 1:
        warn(f"it was decided {len(found)} times; this is the first decision, which stands")
    if first.seal != "intact":
        warn(f"the seal of {first.file} is {first.seal}")
    return project, first.audit
