"""How the `audit` commands print their results."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from riskstream.cli.output import print_table
from riskstream.core.readers.label_reports import label_word
from riskstream.core.records import Offer, Source, Value
from riskstream.core.runtime.telemetry import printable
from riskstream.core.times import format_duration

if TYPE_CHECKING:
    from riskstream.audit.integrity.gaps import Gap
    from riskstream.audit.integrity.orders import RetentionOrder
    from riskstream.audit.integrity.removal import RemovalReport
    from riskstream.audit.integrity.verification import VerificationReport
    from riskstream.audit.reports.explanation import ScoreExplanation
    from riskstream.audit.reports.history import EntityHistory, EventHistory, KnownVerdict
    from riskstream.audit.reports.replay import ReplayReport

_MAX_SHOWN = 20
_TIME = "%Y-%m-%dT%H:%M:%SZ"
_KINDS = {
    "audit": "audit records",
    "backfill": "backfilled or stream events",
    "labels": "labels",
    "verdicts": "verdicts",
}


def _say(*lines: str) -> None:
    """Prints each line with its line breaks spelled out, so that users' text cannot add one."""
    for line in lines:
        print(printable(line).replace("\n", "\\n"))


def _value(value: Value) -> str:
    if value is None:
        return "missing"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _source(source: Source) -> str:
    sent = f", at {source.timestamp}" if source.timestamp else ""
    return f"{source.topic}, partition {source.partition}, offset {source.offset}{sent}"


def _offer(offer: Offer) -> str:
    terms = f"{offer.limit:,.2f} over {offer.term_months} months at {offer.apr:.2%}"
    why = "".join(f"; a counter-offer: {reason.text}" for reason in offer.reasons)
    return f"{terms}, {offer.instalment:,.2f} a month{why}"


def _verdict(known: "KnownVerdict") -> Iterator[str]:
    v = known.verdict
    how = ", overriding the decline on appeal" if v.overrides else ""
    seal = "sealed" if known.sealed else "not sealed yet"
    yield f"{v.outcome} by {v.by} at {v.decided_at}{how} ({seal})"
    yield from (f"  Reason: {reason.text}" for reason in v.reasons or ())
    yield from (f"  Verified {name}: {value:,.2f}" for name, value in (v.verified or {}).items())
    if v.offer:
        yield f"  Offer: {_offer(v.offer)}"


def _outcome(final: str, decided: str) -> str:
    return final if final == decided else f"{final} (was {decided})"


def _counted(records: dict[str, int]) -> str:
    return ", ".join(f"{records[kind]:,} {noun}" for kind, noun in _KINDS.items())


def print_event_histories(histories: list["EventHistory"]) -> None:
    if len(histories) > 1:
        _say(f"{len(histories)} decisions match.")
    for history in histories:
        if len(histories) > 1:
            print()
        _print_history(history)


def _print_history(history: "EventHistory") -> None:
    audit, d = history.audit, history.audit.decision
    limits = ", ".join(f"{outcome} from {at:.4g}" for outcome, at in history.thresholds.items())
    notes = {
        "It was a shadow decision, not to be acted on.": d.mode == "shadow",
        "It came after its deadline.": d.late,
        "Redis did not confirm it.": not d.recorded,
        "Its windows lacked some history.": not audit.history_complete,
        "Parts of the record are missing, as it was too large for the broker.": audit.shortened,
        f"Exploration could let it through, at a chance of {audit.propensity}.": audit.propensity,
    }
    facts = {
        "Decided": f"{d.decided_at}, as {d.decision_id}",
        "Score": "none" if d.score is None else f"{d.score:.6g}" + f" ({limits})" * bool(limits),
        "Members": ", ".join(f"{name} {state}" for name, state in (audit.members or {}).items()),
        "Points": f"{d.points}, grade {d.grade}" if d.grade else "",
        "Offer": _offer(d.offer) if d.offer else "",
        "Model": d.model or "none",
        "Outputs": ", ".join(f"{name} {_value(own)}" for name, own in (d.outputs or {}).items()),
        "Policy": d.policy,
        "Experiment": f"{d.experiment.name}, {d.experiment.arm}" if d.experiment else "",
        "Tier": d.tier + (f", because of: {audit.tier_cause}" if audit.tier_cause else ""),
        "Source": _source(audit.source),
        "Archived": f"{history.file}, row {history.row}",
        "Seal": history.seal,
    }
    sections = {
        "Verdicts": [line for known in history.verdicts for line in _verdict(known)],
        "Reasons": [
            r.text
            + (f" [{r.contribution:+g} log-odds]" if r.contribution is not None else "")
            + " [may be shown to the customer]" * r.customer_safe
            for r in d.reasons
        ],
        "Rules": [
            f"{r.name} {r.status}{' in shadow' * r.shadow}: "
            f"{history.conditions.get(r.name, 'its condition')} -> {r.then}"
            + (f" ({r.error})" if r.error else "")
            for r in audit.rules
        ],
        "Tables": [
            f"{name}: {f'row {row}' if row else 'no row'}"
            for name, row in (audit.table_rows or {}).items()
        ],
        "Lists": [f"{own.test}, as {own.entry}" for own in audit.lists or ()],
        "Added": [
            f"{own.entry or 'nothing, for lack of a value,'} to {own.list} by {own.rule}"
            + (f", for {format_duration(int(own.seconds * 1e6))}" if own.seconds else "")
            for own in audit.added or ()
        ],
        "Evidence": [
            f"{name} {run.status} in {run.took_ms:g} ms, version {run.version}"
            + (f": {run.problem}" if run.problem else "")
            for name, run in (audit.evidence or {}).items()
        ],
        "Labels": [
            ", ".join(filter(None, (label_word(own.bad, own.kind), own.kind, own.source, own.time)))
            for own in history.labels
        ],
        "Lagging": audit.lagging or [],
        "Repeated for": list(map(_source, history.repeats)),
    }
    for title, values in (("Event", audit.event), ("Features", audit.features)):
        width = max(map(len, values), default=0)
        sections[title] = [f"{name:{width}}  {_value(value)}" for name, value in values.items()]
    _say(f"{d.flow} {d.event_id}: {_outcome(history.final_outcome, d.outcome)}")
    _say(*(f"  {title:9}{text}" for title, text in facts.items() if text))
    _say(*(f"  {note}" for note, applies in notes.items() if applies))
    for title, lines in sections.items():
        if lines or title == "Labels":
            _say("", title, *(f"  {line}" for line in lines or ["none so far"]))


def print_explanation(found: "ScoreExplanation") -> None:
    d = found.decision
    _say(f"{d.flow} {d.event_id}: {d.outcome}, with a score of {d.score:.4g} from {d.model}", "")
    _say("Reasons of record", *(f"  {reason.text}" for reason in d.reasons or ()), "")
    _say(f"A cross-check in log-odds, not of record. The base value is {found.base_value:g}.")
    rows = (
        [one.name, _value(one.value), *(f"{n:+.3f}" for n in (one.shap, one.lime, one.fused))]
        for one in found.inputs
    )
    print_table(["Input", "Value", "SHAP", "LIME", f"Fused, {found.lime_weight:g} LIME"], rows, 1)
    _say(*(f"The pricing rule {n} added {share:+.3f}." for n, share in found.pricing_rules.items()))
    _say(f"Cosine {found.likeness:.2f}. LIME explains {found.lime_fit:.0%} of the variance.")


def print_entity_history(history: "EntityHistory") -> None:
    if not history.decisions:
        return _say(f"The archive has no such decision for {history.entity}.")
    _say(f"Decisions for {history.entity}, the latest first:")
    rows = [
        [
            *(d.event_time or d.decided_at, d.flow, d.event_id, _outcome(final, d.outcome)),
            *(" ".join(reason.code for reason in d.reasons), _value(event.get("amount", ""))),
            "" if d.score is None else f"{d.score:.4f}",
        ]
        for d, event, final in map(msgspec.structs.astuple, history.decisions)
    ]
    print_table(("Time", "Flow", "Event", "Outcome", "Reasons", "Amount", "Score"), rows, 5)
    if history.more:
        _say("There are more; raise --limit, or give --until.")


def print_verification(report: "VerificationReport") -> None:
    _say(f"Checked {report.files:,} files: {_counted(report.records)}.")
    for r in report.removals[-_MAX_SHOWN:]:
        what = f"{r.records:,} records blanked" + f", {r.files:,} files removed" * bool(r.files)
        _say(f"Authorised {r.action} at {r.time} by {r.by}: {what}. {r.reason}".strip())
    _say(*map(_gap, report.gaps))
    _say(*(f"PROBLEM {p.file}: {p.text}" for p in report.problems[: 5 * _MAX_SHOWN]))
    if not report.intact:
        _say(f"The archive is NOT intact. Problems: {len(report.problems):,}.")
    elif not report.anchored:
        _say(
            "The files agree with each other, but were NOT compared with anchors: "
            "the removal of the latest files would go unseen."
        )
    else:
        whole = "The archive is intact" if report.complete else "What was archived is unchanged"
        _say(f"{whole}, and agrees with {' and '.join(report.anchors)}.")
        if report.unanchored_files:
            _say(f"{report.unanchored_files:,} files are genuine, but no anchor leads to them.")
    if report.gaps:
        _say(f"The archive is NOT complete. Gaps: {len(report.gaps):,}.")


def print_gaps(gaps: list["Gap"]) -> None:
    _say(*(map(_gap, gaps) if gaps else ["No gap has been recorded."]))


def _gap(gap: "Gap") -> str:
    if not gap.id:
        return f"GAP, which the next worker to read it will record: {gap.text}."
    line = f"GAP {gap.id}, found at {gap.found_at:{_TIME}}: {gap.text}."
    if seen := gap.acknowledged:
        return f"{line} Acknowledged at {seen.time:{_TIME}} by {seen.by}: {seen.reason}"
    return line


def print_replay(result: "ReplayReport") -> None:
    _say(
        f"{result.decisions:,} decisions (models: {len(result.models)}, policies: "
        f"{len(result.policies)}): {result.same:,} are the same, {result.different:,} differ."
    )
    if result.not_replayable:
        _say(f"{result.not_replayable:,} cannot be replayed, as their records were shortened.")
    _say(*(f"{count:,} could not be replayed: {why}" for why, count in result.failed.items()))
    for one in result.differences[:_MAX_SHOWN]:
        recorded, replayed = (msgspec.json.encode(v).decode() for v in (one.recorded, one.replayed))
        _say(f"{one.flow} {one.event_id}: {one.part} was {recorded}, and is now {replayed}")


def print_holds(holds: list["RetentionOrder"]) -> None:
    def scope(hold: "RetentionOrder") -> str:
        parts = (
            hold.subject and f"one {hold.subject.field}",
            hold.flow,
            hold.since and f"from {hold.since}",
            hold.until and f"until {hold.until}",
        )
        return ", ".join(part for part in parts if isinstance(part, str)) or "everything"

    if not holds:
        return _say("No hold is in force.")
    rows = [(h.hold or "", scope(h), h.time, h.by, h.reason) for h in holds]
    print_table(("Hold", "Keeps", "Placed", "By", "Reason"), rows)


def print_pruning(report: "RemovalReport", until: str) -> None:
    verb = "Pruned" if report.done else "Would prune"
    _say(
        f"{verb} the records from before {until}: {_counted(report.records)}.",
        f"Files rewritten: {report.files_rewritten:,}. Files removed: {report.files_removed:,}.",
        *(f"The hold '{name}' keeps {count:,} events." for name, count in report.held.items()),
        *(f"{name} is left alone, as it fails 'audit verify'." for name in report.untrusted),
    )
    if not report.done and (report.files_rewritten or report.files_removed):
        _say("Nothing was changed. Add --yes to go ahead; it cannot be undone.")
