"""From a ledger entry to its public records, and back.

A first delivery and a repeated one take the same path, so they give the same records.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC

from msgspec import UNSET

from riskstream.core.project.model import Flow
from riskstream.core.readers.events import Events, as_rows
from riskstream.core.records import OUTCOMES, Audit, Decision, Reason, RuleResult, Value
from riskstream.core.times import format_time, parse_moment
from riskstream.decisions.ledger.entries import DecisionContext, LedgerEntry, RuleInfo
from riskstream.decisions.pipeline.decider import INVALID_EVENT
from riskstream.decisions.reasons.payments import payment_reasons

Values = dict[str, Value]
_INVALID = Reason(INVALID_EVENT, "The event is malformed; its dead letter says how", False)


def render(
    flow: Flow,
    events: Events,
    entries: Sequence[LedgerEntry],
    contexts: Mapping[bytes, DecisionContext],
    recorded: bool,
) -> Iterator[tuple[Decision, Values, Values]]:
    """Each event's decision, fields and features."""
    names = list(flow.fields)
    rows = as_rows(events.as_sent, names, flow.variables, len(events))
    times = {moment: format_time(moment) for moment in {entry.decided_us for entry in entries}}
    for event_id, digest, row, entry in zip(events.ids, events.digests, rows, entries, strict=True):
        context = contexts[entry.context]
        fields: Values = dict(zip(names, row, strict=True))
        features: Values = dict(zip(context.features, entry.features, strict=True))
        event_time = fields.get("time")
        decision = Decision(
            decision_id=(digest[:8] + entry.claim[-8:]).hex(),
            flow=flow.name,
            event_id=event_id,
            event_time=event_time if isinstance(event_time, str) else None,
            decided_at=times[entry.decided_us],
            outcome=OUTCOMES[entry.outcome],
            score=entry.score,
            reasons=_reasons(entry, context, fields | features) if entry.outcome else [],
            model=context.model,
            policy=context.policy,
            tier=context.tier,
            mode=context.mode,
            late=entry.late,
            recorded=recorded and entry.recorded,
            experiment=context.experiment,
        )
        if entry.outputs is not None:
            decision.outputs = entry.outputs
        if entry.credit:
            decision.points, decision.grade, decision.offer = entry.credit
        yield decision, fields, features


def rule_results(entry: LedgerEntry, context: DecisionContext) -> list[RuleResult]:
    """The rules that fired or could not be evaluated, as the audit record lists them."""
    results = []
    for place in entry.fired or ():
        rule = context.rules[place]
        results.append(RuleResult(rule.name, "fired", rule.then, rule.shadow))
    for place, cause in entry.failed or ():
        rule = context.rules[place]
        results.append(RuleResult(rule.name, "failed", rule.then, rule.shadow, context.says(cause)))
    return results


def table_rows(entry: LedgerEntry, context: DecisionContext) -> dict[str, int | None]:
    """The row that applied in each decision table, as the audit record gives it."""
    return dict(zip(context.tables or (), entry.table_rows or (), strict=True))


def entry_from_audit(
    audit: Audit, mapping: bytes, contexts: dict[bytes, DecisionContext]
) -> LedgerEntry:
    """The ledger entry that renders as this audit record. Its context is added to `contexts`."""
    d = audit.decision
    results = list(enumerate(audit.rules))
    rules = tuple(RuleInfo(rule.name, rule.then, "", False, rule.shadow) for rule in audit.rules)
    context = DecisionContext(
        *(d.model, d.policy, d.tier, audit.tier_cause, d.mode),
        *(rules, (), (*audit.features,), audit.members or None, audit.revision),
        *(d.experiment, tuple(audit.table_rows or ()) or UNSET),
    )
    contexts[key := context.key()] = context
    return LedgerEntry(
        context=key,
        claim=mapping + bytes.fromhex(d.decision_id)[-8:],
        decided_us=parse_moment(d.decided_at, UTC),
        outcome=OUTCOMES.index(d.outcome),
        score=d.score,
        late=d.late,
        history_complete=audit.history_complete,
        features=[
            int(v) if isinstance(v, float) and v.is_integer() and abs(v) < 2**53 else v
            for v in audit.features.values()
        ],
        fired=[place for place, rule in results if rule.status == "fired"],
        failed=[(place, str(rule.error)) for place, rule in results if rule.status == "failed"],
        propensity=audit.propensity,
        recorded=d.recorded,
        reasons=d.reasons,
        evidence=audit.evidence or None,
        lagging=audit.lagging or None,
        outputs=None if d.outputs is UNSET else d.outputs,
        table_rows=tuple(audit.table_rows.values()) if audit.table_rows else None,
        listed=audit.lists or None,
        added=audit.added or None,
        credit=None if d.points is UNSET else (d.points, d.grade or None, d.offer or None),
    )


def _reasons(entry: LedgerEntry, context: DecisionContext, values: Values) -> list[Reason]:
    if entry.reasons is not None:
        return entry.reasons
    if context.tier_cause == INVALID_EVENT:
        return [_INVALID]
    return payment_reasons(entry, context, values)
