"""Finding uses of typed lists that cannot match as their author expects."""

from collections.abc import Iterator

from riskstream.core.expressions.expression import Kind
from riskstream.core.project.hashed_lists import uses_of_list
from riskstream.core.project.model import Flow, Project


def list_problems(project: Project, flow: Flow) -> Iterator[tuple[str, str, str, str]]:
    """For each finding: the part, its name, a code and a text."""
    for lookup in flow.lookups:
        own = project.typed_lists[lookup.list_name]
        is_hashed = lookup.kind in (Kind.CARD, Kind.EMAIL)
        if is_hashed and lookup.variable not in flow.fields and (own.managed or own.members.shapes):
            text = f"in '{lookup.text}', a prefix or a whole domain never matches"
            yield "list", own.name, "pattern", f"{text}; look up the field itself"
    for rule in flow.rules:
        for own in (project.typed_lists[lookup.list_name] for lookup in rule.when.lookups):
            if rule.then == "approve" and own.is_inferred:
                of = own.type.name
                text = f"{own.name} is taken for a list of the type {of}, so it approves more than"
                yield "rule", rule.name, "inferred", f"{text} equal texts; confirm with 'of: {of}'"
        for name in (own.list_name for own in rule.adds):
            if not uses_of_list(project, name):
                text = f"it adds to {name}, which no rule or feature reads, so that blocks nothing"
                yield "rule", rule.name, "unread_list", text
