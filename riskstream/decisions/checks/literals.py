"""Finding written-out values and list members that no event's value could equal."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from itertools import compress

from riskstream.core.errors import name_some, suggest
from riskstream.core.expressions.compiler import literal_text
from riskstream.core.expressions.expression import Expression, Kind
from riskstream.core.expressions.list_tests import read_members
from riskstream.core.project.model import DerivedFeature, Flow, Project
from riskstream.core.readers.fields.values import UnreadableError, read_text
from riskstream.decisions.checks.comparisons import Comparison, comparisons
from riskstream.decisions.checks.seen_values import SeenValues
from riskstream.decisions.checks.text_calls import never_given

_PATTERNS = {
    "a network": r"[0-9a-fA-F]*[.:][0-9a-fA-F.:]+/[0-9]{1,3}|[0-9]+(\.[0-9]+){1,2}\.(x(\.x)*)?",
    "a range": r"[0-9]+(\.[0-9]+){3} ?- ?[0-9.]+",
    "a whole domain": r"@\S+",
    "a pattern": r"\*.*|.*\*|\S*(\*[.@]|[.@]\*)\S*|%\S+|\S*[^0-9\s]%|\^.+|\S+\.\+\S*",
}
_PATTERNS_OF_CARDS = {
    "a card prefix": r"[2-6][0-9]{3} ?[0-9]{2}([0-9]{2})?[ x?.%]*|[0-9]{6,8}-[0-9]{6,8}",
    "more than a card on a line": r"(?:[0-9][ -]?){13,19}[ ,;|\t]+[^\n]{5,}",
}
_PATTERNS_OF_NUMBERS = {"a range": r"[0-9]{3,}-[0-9]{3,}"}
_REMEDIES = {
    "a network": "use in_network, or a list with 'of: network'",
    "a whole domain": "use a list with 'of: email', and entries like *@example.com",
    "a card prefix": "use a named list with entries like 411111*, or a field with 'part: first_6'",
    "a pattern": "use starts_with, ends_with or matches",
    "more than a card on a line": "give the list 'of: card', which checks each line",
}
_FEW_MEMBERS = 50


def unmatched_values(
    project: Project, flow: Flow, expression: Expression, samples: Mapping[str, SeenValues]
) -> Iterator[tuple[str, str]]:
    """A code and a text for each finding. `samples` are by the words that name them."""
    typed = {own.list_name for own in expression.lookups}
    for own in comparisons(expression):
        if own.list_name in typed and own.list_name not in project.lists:
            continue  # A managed list is empty until it is needed.
        members = project.lists[own.list_name] if own.list_name else own.values
        if own.list_name and not members:
            yield "empty_list", f"the list {own.list_name} is empty"
        if own.list_name in typed:
            continue
        if own.list_name:
            never = never_given(flow, own.term, members, expression.plugins)
            yield from (("constant", f"in {own.list_name}: {text}") for text in sorted(never)[:1])
        if (output := flow.outputs.get(own.name or "")) and output.values:
            for text in (text for text in members if text not in output.values):
                yield "unseen_value", f"{own.name} is never '{text}'{suggest(text, output.values)}"
        match own.term:
            case ast.Call(func=ast.Name(id="coalesce"), args=[first, fallback]):
                own = own._replace(term=first)
                members = [text for text in members if text != literal_text(fallback)]
        if not (variable := flow.variables.get(own.name or "")):
            continue
        seen = {source: values.get(flow, str(own.name)) for source, values in samples.items()}
        if variable.kind is Kind.NUMBER and own.values:
            largest = [values.largest for values in seen.values() if values and values.largest]
            bound = max(abs(float(text)) for text in own.values)
            if largest and max(largest) <= 1 and max(largest) % 1 and 5 <= bound <= 100:
                text = f"'{own.text}' looks like a percentage, but {own.name} is never above 1"
                yield "unseen_value", f"{text} in {' or '.join(samples)}"
        if not variable.kind.is_text:
            continue
        known = {source: v.categories for source, v in seen.items() if v and v.categories}
        categories = {value for values in known.values() for value in values}
        doubtful = [text for text in members if text not in categories]
        found = [*_patterns(flow, own, doubtful), *_respelled(flow, own, doubtful)]
        yield from found
        if not own.list_name or len(members) <= _FEW_MEMBERS:
            yield from _other_spellings(str(own.name), members, known)
        # A long list, such as of sanctioned countries, is expected to name what has not come yet.
        is_list = bool(own.list_name) or len(members) > 3
        if categories and doubtful and not found:
            folded = {value.casefold() for value in categories}
            if is_list and len(doubtful) < len(members):
                near = doubtful if len(members) <= _FEW_MEMBERS else []
                slips = {t for t in near if get_close_matches(t.casefold(), folded, 1, 0.85)}
                doubtful = [text for text in doubtful if text.casefold() in folded or text in slips]
            if doubtful and (len(members) <= _FEW_MEMBERS or doubtful[0].casefold() in folded):
                values = name_some([repr(text) for text in sorted(doubtful)], 3)
                text = f"{own.name} is never {values} in {' or '.join(known)}"
                yield "unseen_value", text + suggest(min(doubtful), sorted(categories))


def _other_spellings(
    name: str, members: Collection[str], known: Mapping[str, Collection[str]]
) -> Iterator[tuple[str, str]]:
    """Values that events write both as the rule does, and in other capitals."""
    seen = {value for values in known.values() for value in values}
    matched = {text.casefold(): text for text in members if text in seen}
    for source, values in known.items():
        if missed := sorted(v for v in values if v.casefold() in matched and v not in members):
            text = f"{name} is also '{missed[0]}' in {source}, which is not"
            yield "letter_case", f"{text} '{matched[missed[0].casefold()]}'; list both spellings"


def _patterns(flow: Flow, own: Comparison, members: Collection[str]) -> Iterator[tuple[str, str]]:
    patterns = dict(_PATTERNS)
    feature = flow.features.get(str(own.name))
    if isinstance(feature, DerivedFeature) and "subnet(" in feature.expression.text:
        del patterns["a network"]
    if flow.variables[str(own.name)].kind is Kind.CARD:
        patterns |= _PATTERNS_OF_CARDS
    elif own.name in ("mcc", "bin"):
        patterns |= _PATTERNS_OF_NUMBERS
    elif own.name == "email":
        patterns["a whole domain"] = r"@\S+|[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}"
    if own.list_name:  # Of a long list, only the new members are searched.
        anything = re.compile("|".join(f"(?:{pattern})" for pattern in patterns.values()))
        purpose = own.list_name, anything.pattern
        found = read_members(frozenset(members), lambda m: bool(anything.fullmatch(m)), purpose)
        members = list(compress(found, found.values()))
    lines = "\n".join(members)
    place = f"the list {own.list_name} has" if own.list_name else f"{own.name} is compared with"
    for what, pattern in patterns.items():
        if matches := re.findall(rf"^({pattern})$", lines, re.MULTILINE):
            example = min(match if isinstance(match, str) else match[0] for match in matches)
            more = f" and {len(matches) - 1:,} more" if len(matches) > 1 else ""
            yield (
                "pattern",
                f"{place} {what} ('{example[:60]}'{more}), which never matches, as values are "
                "compared whole; list each value, or "
                + _REMEDIES.get(what, "have the producer send that part as a field"),
            )


def _respelled(flow: Flow, own: Comparison, members: Collection[str]) -> Iterator[tuple[str, str]]:
    """Values that the reader would never give as they are written."""
    field = flow.fields.get(own.name or "")
    if not field or field.kind is not Kind.TEXT:
        return
    if field.type == "entity" and any(re.fullmatch(r"[^@*%]+@[^@*%]+\.\w+", t) for t in members):
        yield (
            "letter_case",
            f"{own.name} is compared letter for letter, so an address in other capitals gets past; "
            f"add hashed: {{{own.name}: email}} to the flow, which ignores case",
        )
    for text in list(members)[:_FEW_MEMBERS] if field.type == "category" else ():
        try:
            read = read_text(text)
        except UnreadableError:
            continue
        if (read := read and (read.upper() if own.name == "currency" else read)) != text:
            advice = f"write '{read}'" if read else "test for it with 'is missing'"
            yield "unseen_value", f"{own.name} is never read as '{text}'; {advice}"
