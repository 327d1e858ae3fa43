"""Adding a guessed flow to the project file, and leaving the rest of the file as it is."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import yaml

from riskstream.cli.onboarding.credit_sections import lending_sections
from riskstream.cli.onboarding.defaults import default_features, default_rules
from riskstream.cli.onboarding.findings import examine
from riskstream.cli.onboarding.guesses import FlowGuess, UserChoices, guess_flow
from riskstream.cli.onboarding.profiles import ColumnProfile, profile_file
from riskstream.core.errors import InputError
from riskstream.core.project.loader import parse_project, read_utf8
from riskstream.core.project.model import FILE_NAME, STANDARD_FLOWS, FlowKind, Project
from riskstream.core.project.sections.origins import says_utc
from riskstream.core.project.settings import Setting
from riskstream.core.readers.fields.numerals import MARK_NAMES
from riskstream.core.readers.files.chunks import read_chunks
from riskstream.core.runtime.atomic import atomic_write
from riskstream.models.screening.clocks import CLOCK

_NEW_FILE = """\
# The riskstream project file. Every key is described in docs/reference/project-file.md.
version: 1
timezone: UTC  # For times that name no zone, and for hour(), weekday() and the like.

# Named lists for rules, such as: when: card in blocked_cards
# lists:
#   blocked_cards: {file: blocked_cards.txt}
#   trusted_merchants: [shop-17, shop-42]

flows:
"""


def add_flow(
    folder: Path, name: str, kind: FlowKind, file: Path, choices: UserChoices
) -> FlowGuess:
    """Guesses a flow from the file, and adds it to the project file if the result loads."""
    text, guess = with_new_flow(folder, name, kind, file, profile_file(file, folder), choices)
    write_project_text(folder, text)
    return guess


def project_text(folder: Path) -> str:
    """The project file's text, or that of a new one."""
    target = folder / FILE_NAME
    return read_utf8(target) if target.exists() else _NEW_FILE


def write_project_text(folder: Path, text: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / FILE_NAME) as stream:
        stream.write(text.encode())


def with_new_flow(
    folder: Path,
    name: str,
    kind: FlowKind,
    file: Path,
    columns: Mapping[str, ColumnProfile],
    choices: UserChoices,
) -> tuple[str, FlowGuess]:
    """The project file's text with a flow that is guessed from the file's columns."""
    text = project_text(folder)
    root = Setting.parse(text, FILE_NAME)
    if existing := root["flows"].entries().get(name):
        raise InputError(
            f"{FILE_NAME} already has the flow '{name}', on line {existing.line}; "
            "edit it there, or delete it and run init again"
        )
    guess = guess_flow(columns, kind, choices)
    # The flow is built twice: first to read the file with, and then with the findings.
    _, project = _with_flow(folder, text, name, kind, replace(guess, remarks=[]))
    with closing(read_chunks(file)) as chunks:
        documents = next(chunk.documents for chunk in chunks if chunk.documents)
    guess.findings = examine(project, project.flows[name], documents)
    guess.remarks += guess.findings.remarks
    for field, what in guess.findings.clocks.items():
        _leave_out(guess, field, what)
    text, _ = _with_flow(folder, text, name, kind, guess)
    return text, guess


def _leave_out(guess: FlowGuess, field: str, what: str) -> None:
    _, path = guess.fields.pop(field)
    guess.left_out[path] = what
    if what == CLOCK and "time" not in guess.roles:
        guess.remarks.append(
            f"{path} is left out, as it is a clock. It can be the time: pass --map time={path} "
            "with --time-format epoch_s, epoch_minutes, epoch_hours or epoch_days."
        )


def _with_flow(
    folder: Path, text: str, name: str, kind: FlowKind, guess: FlowGuess
) -> tuple[str, Project]:
    """The project file's text with the flow added, and the project that it loads as."""
    root = Setting.parse(text, FILE_NAME)
    text = _insert(text, root, [f"{quoted(name)}:", *_indented(_flow_lines(name, kind, guess))])
    currencies = guess.roles.get("currency")
    if currencies and currencies.texts and not root["currency"]:
        text = _with_currency(text, guess, [code.upper() for code in currencies.texts])
    return text, loaded(text, folder)


def loaded(text: str, folder: Path) -> Project:
    """The project that a text, which is yet to be written, loads as."""
    try:
        return parse_project(text, folder)
    except InputError as error:
        problem = re.sub(rf"^{FILE_NAME}, line \d+: ", "", str(error))
        raise InputError(f"{FILE_NAME} was not changed: {problem}") from None


def quoted(text: str) -> str:
    """The text as a YAML scalar, in quotes only if it needs them."""
    is_plain = re.fullmatch(r"\w[\w.-]*", text, re.ASCII) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _indented(lines: Iterable[str], by: int = 2) -> list[str]:
    return [" " * by + line if line else "" for line in lines]


def _section(key: str, lines: list[str], *comments: str) -> list[str]:
    return ["", *(f"# {comment}" for comment in comments), f"{key}:", *_indented(lines)]


def _flow_lines(name: str, kind: FlowKind, guess: FlowGuess) -> list[str]:
    lines = [] if STANDARD_FLOWS.get(name) == kind else [f"kind: {kind}"]
    lines += [
        "mode: live  # In shadow mode every decision is marked as not to be acted on.",
        "# on_invalid: review  # Answers a malformed event too, if its id can be read.",
        "# accept: {type: [authorization]}  # Skips the topic's other kinds of message.",
    ]
    roles = [f"{role}: {role_source(role, guess)}" for role in guess.roles]
    lines += _section(
        "roles", roles, "A column, a dotted path, or a list: the first present is used."
    )
    fields = [f"{field}: {field_source(field, guess)}" for field in guess.fields]
    fields += [f"# {quoted(path)} is left out: {why}" for path, why in guess.left_out.items()]
    if fields:
        lines += _section("fields", fields, "What else is read. Anything not named is dropped.")
    if "label" in guess.roles:
        sides = (("bad", guess.bad), ("good", guess.good))
        labels = [f"{key}: [{', '.join(map(quoted, values))}]" for key, values in sides if values]
        lines += _section("labels", labels + ["blank: unknown"] * guess.blank_is_unknown)
    delay = "7d" if kind == "payments" else "180d"
    lines.append(f"label_delay: {delay}  # When a label that has no time of its own became known.")
    if kind == "payments":
        lines.append(
            "# label_maturity: 30d  # From this age, a payment with no label counts as good."
        )
    # Labels can also come from an export or the topic, so these features need no label column.
    features = default_features(kind, [*guess.roles, "label"])
    if taken := {line.partition(":")[0] for line in features} & guess.fields.keys():
        raise InputError(f"the column '{min(taken)}' has a default feature's name; --ignore it")
    if features:
        lines += _section("features", features)
    if kind == "credit":
        types: dict[str, str] = {"amount": "number"} if "amount" in guess.roles else {}
        types |= {field: type_ for field, (type_, _) in guess.fields.items()}
        for key, own, comments in lending_sections(types, guess.findings):
            lines += _section(key, own, *comments)
    lines += _section(
        "thresholds",
        ["review: auto", "decline: auto"],
        "The score from which each outcome applies. auto is what train proposed for the model.",
    )
    lines += [
        "",
        "# Lasting drift retrains the model. A challenger waits in shadow until you promote it.",
        "# drift: {false_alerts_a_month: 1}",
        "# retraining: {after: 1d, every: off}",
        "# rollout: {promotion: automatic}",
    ]
    on_missing = "review" if kind == "credit" else "approve"
    example = (
        f"# - {{name: high_score, when: score > 0.9, then: decline, on_missing: {on_missing}}}"
    )
    rules = default_rules(kind, guess.roles, guess.findings.often_missing)
    about = "on_missing is a rule's outcome when it cannot be checked, as when a value is missing."
    return lines + _section("rules", rules or [example], about)


def field_source(name: str, guess: FlowGuess) -> str:
    """A field's type, and where it is read from, as YAML."""
    type_, path = guess.fields[name]
    source = _source(path, _notation(path, guess))
    parts = [f"from: {source}"] * (source != quoted(name))
    if codes := guess.findings.special.get(name):
        parts.append(f"special: {{{', '.join(f'{c}: {quoted(m)}' for c, m in codes.items())}}}")
    return f"{{type: {type_}, {', '.join(parts)}}}" if parts else type_


def _notation(path: str, guess: FlowGuess) -> list[str]:
    mark, unit = guess.decimal_marks.get(path), guess.units.get(path)
    settings = [f"decimal: {MARK_NAMES[mark]}"] if mark else []
    return [*settings, f"unit: {quoted(unit)}"] if unit else settings


def _source(path: str, settings: list[str]) -> str:
    return f"{{path: {quoted(path)}, {', '.join(settings)}}}" if settings else quoted(path)


def role_source(role: str, guess: FlowGuess) -> str:
    """Where a role is read from, as YAML. It adds to the remarks if the amounts may be in cents."""
    profile = guess.roles[role]
    if role in ("time", "label_time"):
        clock = guess.time_of_day if role == "time" else None
        own = {"time_of_day": clock, "format": guess.time_formats.get(role)}
        own["timezone"] = "UTC" if says_utc(profile.path) or says_utc(clock or "") else None
        return _source(profile.path, [f"{key}: {quoted(v)}" for key, v in own.items() if v])
    settings = _notation(profile.path, guess) if role == "amount" else []
    if role == "amount" and re.search(r"cents|minor", profile.words):
        guess.remarks.append(f"{profile.path} is read as being in minor units, such as cents.")
        return _source(profile.path, [*settings, "minor_units: true"])
    if role == "amount" and "." in profile.path and all(type(v) is int for v in profile.sample):
        guess.remarks.append(
            f"Every {profile.path} is a whole number. If those are cents, set the amount to "
            f"{{path: {quoted(profile.path)}, minor_units: true}}."
        )
    return _source(profile.path, settings)


def _insert(text: str, root: Setting, flow: list[str]) -> str:
    """The text with the flow's lines at the end of `flows`, indented like the other flows."""
    lines = text.splitlines()
    flows = root["flows"]
    if "flows" not in root.entries():
        return "\n".join([*lines, "flows:", *_indented(flow), ""])
    indent = 2
    if isinstance(flows.node, yaml.MappingNode):
        if flows.node.flow_style and flows.node.value:
            flows.fail("write it with one flow to a line and no braces, so that init can add one")
        if flows.node.value:
            indent = flows.node.value[0][0].start_mark.column
        else:
            lines[flows.line - 1] = "flows:"
    later = [entry.line - 1 for entry in root.entries().values() if entry.line > flows.line]
    end = min(later, default=len(lines))
    while end > flows.line and lines[end - 1][:1] in ("", "#"):  # These belong to the next key.
        end -= 1
    gap = [""] if flows.entries() else []
    return "\n".join([*lines[:end], *gap, *_indented(flow, indent), *lines[end:], ""])


def _with_currency(text: str, guess: FlowGuess, codes: list[str]) -> str:
    """The text with the commonest of the codes as the project's currency."""
    home = max(sorted(set(codes)), key=codes.count)
    others = sorted(set(codes) - {home})
    if others:
        guess.remarks.append(
            f"Amounts are converted to {home}. Give the rates for {', '.join(others[:8])} under "
            "'rates'; until then events in those currencies are set aside."
        )
    example = ", ".join(f"{quoted(code)}: RATE" for code in others[:8] or ["XYZ"])
    added = f"currency: {quoted(home)}\n# rates: {{{example}}}  # Or the name of a table.\n"
    lines = text.splitlines(keepends=True)
    lines.insert(Setting.parse(text, FILE_NAME)["version"].line, added)
    return "".join(lines)
