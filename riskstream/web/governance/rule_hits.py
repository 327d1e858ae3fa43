"""How often each rule has fired lately, and each table's rows applied, going by the audit log."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain

from riskstream.audit.log import AuditLog
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import Decision
from riskstream.inference.registry.store import ModelRegistry

_MOST = 10_000
_MOST_FILES = 240
_EXAMPLES = 8


@dataclass
class RuleStats:
    """What one rule did in the latest decisions."""

    decisions: int = 0
    """Those made while the rule read as it does today."""
    failed: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of the events on which it fired."""
    latest: list[Decision] = field(default_factory=list)
    """A few on which it fired, the latest first."""

    @property
    def fired(self) -> int:
        return self.outcomes.total()


def recent_hits(project: Project, flow: Flow) -> dict[str, RuleStats]:
    """Each rule's figures by its name, over the flow's latest archived decisions."""
    registry = ModelRegistry(project, flow)
    hide = partial(hash_card_numbers, hash_card=project.hash_card)
    current = {(rule.name, hide(rule.when.text), rule.then) for rule in flow.rules}
    found = {rule.name: RuleStats() for rule in flow.rules}

    @cache
    def unchanged(version: str) -> set[str]:
        policy = registry.policy(version)
        rules = policy.rules if policy else []
        return {rule.name for rule in rules if (rule.name, rule.when, rule.then) in current}

    for audit in chain.from_iterable(AuditLog(project).latest(flow.name, _MOST, _MOST_FILES)):
        names = unchanged(audit.decision.policy)
        for name in names:
            found[name].decisions += 1
        for result in (result for result in audit.rules if result.name in names):
            stats = found[result.name]
            if result.status == "failed":
                stats.failed += 1
            else:
                stats.outcomes[audit.decision.outcome] += 1
                stats.latest = [audit.decision, *stats.latest][:_EXAMPLES]
    return {hide(name): stats for name, stats in found.items()}


def recent_rows(project: Project, flow: Flow) -> dict[str, Counter[int | None]]:
    """By table, how often each row applied while the table read as it does today. None is no
    row.
    """
    registry = ModelRegistry(project, flow)
    found: dict[str, Counter[int | None]] = {own.name: Counter() for own in flow.decision_tables}

    @cache
    def unchanged(version: str) -> set[str]:
        policy = registry.policy(version)
        tables = policy.decision_tables if policy else ()
        return {table.name for table in tables if table in flow.decision_tables}

    for audit in chain.from_iterable(AuditLog(project).latest(flow.name, _MOST, _MOST_FILES)):
        for name, row in (audit.table_rows or {}).items():
            if name in unchanged(audit.decision.policy):
                found[name][row] += 1
    return found
