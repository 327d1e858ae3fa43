"""Fits a flow to the typed lists that it reads, and refuses a use that could not work."""

from dataclasses import replace

from riskstream.core.expressions.expression import Kind
from riskstream.core.project.hashed_lists import list_readers
from riskstream.core.project.model import DerivedFeature, EvidenceFeature, Field, Flow, Project
from riskstream.core.project.sections.fields import calling_code_of
from riskstream.core.project.settings import Setting
from riskstream.core.project.windows import Window


def with_groups(flow: Flow) -> dict[str, Field]:
    """The flow's fields, with the hashed ones that a list's patterns may match marked."""
    lookups = (own for _, expression in list_readers(flow) for own in expression.lookups)
    names = {own.variable for own in lookups if own.kind in (Kind.CARD, Kind.EMAIL)}
    return {n: replace(f, keeps_group=True) if n in names else f for n, f in flow.fields.items()}


def check_lookups(setting: Setting, project: Project, flow: Flow) -> None:
    for lookup in flow.added_lookups:
        for name in lookup.names:
            feature = flow.features.get(name)
            is_derived = isinstance(feature, DerivedFeature) and feature.after_windows
            if is_derived or isinstance(feature, Window | EvidenceFeature):
                setting["rules"].fail(
                    f"a rule adds to {lookup.list_name}, so '{name}' cannot be looked up there, as "
                    "it depends on a window, on evidence or on a list"
                )
    code = calling_code_of(flow.fields)
    uses = [(own.list_name, own.kind) for arm in flow.arms for own in arm.lookups]
    uses += [(a.list_name, a.value.kind) for arm in flow.arms for r in arm.rules for a in r.adds]
    for name, kind in uses:
        if kind is Kind.PHONE and project.typed_lists[name].type.calling_code != code:
            setting.fail(f"give it and the list {name} the same calling_code, or no phone matches")
