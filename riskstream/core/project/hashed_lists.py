"""What a list's members are compared with, and so the form in which they may be stored."""

from collections.abc import Callable, Iterator

from riskstream.core.expressions.expression import DETAILS, Expression, Kind
from riskstream.core.expressions.list_tests import read_members
from riskstream.core.lists.types import is_whole_domain
from riskstream.core.personal_details import hash_detail
from riskstream.core.privacy import has_long_number, hash_card_numbers
from riskstream.core.project.model import DerivedFeature, Flow, Project
from riskstream.core.project.sections.evidence_sources import source_conditions
from riskstream.core.project.sections.fields import calling_code_of
from riskstream.core.project.settings import Setting


def list_readers(flow: Flow) -> Iterator[tuple[str, Expression]]:
    """All that may read a named list, by name: rules, features and data sources' conditions."""
    yield from ((rule.name, rule.when) for arm in flow.arms for rule in arm.rules)
    yield from (
        (n, f.expression) for n, f in flow.features.items() if isinstance(f, DerivedFeature)
    )
    yield from source_conditions(flow.evidence)


def uses_of_list(project: Project, name: str) -> set[tuple[Kind, str]]:
    """Each kind of value that is looked for in the list, with its calling code if it has one."""
    uses = set()
    for flow in project.flows.values():
        for _, expression in list_readers(flow):
            typed = ((own.list_name, own.kind) for own in expression.lookups)
            for kind in (kind for own, kind in (*expression.list_kinds, *typed) if own == name):
                uses.add((kind, calling_code_of(flow.fields) if kind is Kind.PHONE else ""))
    return uses


def check_one_use(project: Project, name: str, setting: Setting) -> None:
    """Refuses a list of hashed details that is also read otherwise. No one form serves both."""
    uses = uses_of_list(project, name)
    is_plain = name not in project.typed_lists or project.typed_lists[name].is_inferred
    if is_plain and len(uses) > 1 and any(kind in DETAILS.values() for kind, _ in uses):
        ways = sorted(kind.value + (f" with +{code}" if code else "") for kind, code in uses)
        setting.fail(f"it is compared with {' and with '.join(ways)}; keep a list for each")


def member_hider(project: Project, name: str) -> Callable[[str], str]:
    """The function that hashes what may not be stored of one of the list's members."""
    details = [use for use in uses_of_list(project, name) if use[0] in DETAILS.values()]
    is_typed, is_card = name in project.typed_lists, holds_cards(project, name)

    def hide(member: str) -> str:
        if is_typed and is_whole_domain(member):
            return member
        if is_card and has_long_number([member]):  # Whether or not its issuer is a known one.
            return project.hash_card(member.removeprefix("token:").strip() if is_typed else member)
        for kind, code in details:
            if hashed := hash_detail(kind.name.lower(), member, code, project.hash_card):
                return hashed
        return hash_card_numbers(member, project.hash_card)

    return hide


def hidden_members(project: Project, name: str) -> list[str]:
    """The list's members in the form in which they may be stored, sorted."""
    uses = frozenset(uses_of_list(project, name)), name in project.typed_lists
    purpose = name, "hidden", uses, holds_cards(project, name), project.hash_card.key_id
    return sorted(read_members(project.lists[name], member_hider(project, name), purpose).values())


def holds_cards(project: Project, name: str) -> bool:
    """Whether the list's type is card, or any expression looks for a card in it."""
    typed = project.typed_lists.get(name)
    if typed and not typed.is_inferred:
        return typed.type.name == "card"
    return any(kind is Kind.CARD for kind, _ in uses_of_list(project, name))
