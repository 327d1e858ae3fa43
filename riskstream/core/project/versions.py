"""Short hashes of a project, its lists and its rules, by which processes compare what they run."""

from collections.abc import Sequence

from riskstream.core.expressions.list_tests import read_members
from riskstream.core.project.model import Flow, Project

_LENGTH = 8


def fingerprint(project: Project, texts: Sequence[str]) -> str:
    """A hash of texts. It is keyed, as they can hold card numbers."""
    # In letters, so that it is never taken for a card number.
    digest = project.hash_card(repr(list(texts))).rpartition("_")[2]
    return digest.translate(str.maketrans("0123456789", "ghijklmnop"))


def list_versions(project: Project) -> dict[str, str]:
    return {
        name: _version(project, sorted(read_members(members, str, (name, "as written"))))
        for name, members in project.lists.items()
    }


def project_version(project: Project, lists: dict[str, str]) -> str:
    """The version of the project file together with its lists, whose versions are given."""
    return _version(project, [repr(sorted(own.items())) for own in (project.written, lists)])


def rule_versions(project: Project, flow: Flow) -> dict[str, str]:
    """Each rule's version. It covers the flow's mode, and the definitions of what the rule uses."""
    about_fraud = flow.lending.fraud_rules if flow.lending else ()
    versions = {}
    for rule in flow.rules:
        used = [own.definition for name, own in flow.variables.items() if name in rule.when.names]
        flags = rule.customer_safe, rule.shadow, rule.name in about_fraud
        parts = [rule.when.text, rule.then, rule.reason, repr(flags), flow.mode, *sorted(used)]
        parts += [repr(sorted(rule.sets.items()))] * bool(rule.sets)
        parts += [f"{own.list_name} {own.value.text} {own.for_us}" for own in rule.adds]
        versions[rule.name] = _version(project, [*parts, *filter(None, [rule.on_missing])])
    return versions


def _version(project: Project, texts: Sequence[str]) -> str:
    return fingerprint(project, texts)[:_LENGTH]
