"""The `lists` commands, which change and show managed lists."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from riskstream.cli.options import AsJson, TableOutput, open_project
from riskstream.cli.output import print_json, print_table, table_format, write_tables
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import note, warn

if TYPE_CHECKING:
    from riskstream.core.lists.editing import ListEditor, ListEntry, NewEntry
    from riskstream.core.lists.types import EntryKey
    from riskstream.core.project.model import Project

lists = Typer(name="lists", help="Change and show managed lists, such as blocked cards.")

Name = Annotated[str, Argument(metavar="NAME", help="A list that has 'managed: true'.")]
Values = Annotated[
    list[str], Argument(metavar="VALUE...", help="The entries. Quote one that has spaces.")
]
Lasting = Annotated[
    str | None, Option("--for", metavar="DURATION", help="How long, like 24h. Default: for good.")
]
Note = Annotated[str, Option("--note", metavar="TEXT", help="Why.")]
Since = Annotated[
    str | None, Option(metavar="TIME", help="From when backtests count them. Default: now.")
]
_FOLLOW = "Running workers and servers follow within two seconds."
_ROWS_AT_ONCE = 50_000


@lists.command()
def add(
    context: Context,
    name: Name,
    values: Values,
    lasting: Lasting = None,
    why: Note = "",
    since: Since = None,
) -> None:
    """Add entries. One that is there already gets the new expiry and note."""
    project, editor = _open(context, name)
    times_us = _times(project, since, lasting)
    _refuse_split_value(editor, values)
    entries: list[NewEntry] = []
    for place, value in enumerate(values, 1):
        try:
            entries += editor.new_entries(value, why, *times_us)
        except InputError as error:
            raise InputError(
                f"nothing was added: {f'value {place}: ' * (len(values) > 1)}{error}"
            ) from None
    added, _ = editor.add(entries, current_user())
    note(f"Added {_count(added)} to {name}. {_FOLLOW}")
    _warn_if_unread(project, name)


@lists.command()
def remove(
    context: Context,
    name: Name,
    values: Values,
    why: Note = "",
    erase: Annotated[
        bool, Option("--erase", help="Also remove its past, which backtests would use.")
    ] = False,
) -> None:
    """Remove entries, given as values or as the keys that 'lists show' prints."""
    project, editor = _open(context, name)
    _refuse_split_value(editor, values)
    keys: list[EntryKey] = [key for value in values for key in editor.keys(value)]
    wanted = {own.key for own in keys}
    known = (
        {own.key for own in editor.history(wanted)}
        if erase
        else set(editor.entries(wanted)["key"].to_pylist())
    )
    if absent := next((own for own in keys if own.key not in known), None):
        covering = next(filter(None, map(editor.matching, values)), None)
        hint = f", but matches the entry {covering}" if covering and len(values) == 1 else ""
        raise RiskstreamError(
            f"nothing was removed: {absent.label or absent.key} is not in {name}{hint}"
        )
    editor.remove(wanted, current_user(), why)
    if erase:
        editor.erase(wanted)
        _warn_of_change_log(project, name, wanted)
    note(f"{'Erased' if erase else 'Removed'} {_count(len(wanted))} from {name}. {_FOLLOW}")
    for covering in filter(None, map(editor.matching, values)):
        warn(f"a removed value still matches the entry {covering}")


def _warn_of_change_log(project: "Project", name: str, keys: set[str]) -> None:
    from riskstream.web.governance.change_log import ChangeLog
    from riskstream.web.governance.edits import EntryEdit

    numbers = [
        str(entry.number)
        for entry in ChangeLog(project).entries()
        if isinstance(entry.edit, EntryEdit) and entry.edit.name == name
        if keys & {own.key for own in entry.edit.entries}
    ]
    if numbers:
        warn(f"the change log is never rewritten, and still names it: changes {', '.join(numbers)}")


@lists.command("import")
def import_entries(
    context: Context,
    name: Name,
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="One entry to a line, or a table with a header."),
    ],
    column: Annotated[
        str | None, Option("--column", metavar="COLUMN", help="The column that has the entries.")
    ] = None,
    lasting: Lasting = None,
    why: Note = "",
    since: Since = None,
    replace: Annotated[
        bool, Option("--replace", help="Remove all other entries, but those that rules added.")
    ] = False,
) -> None:
    """Add a file's entries: all of them, or none if a line is wrong.

    A table may also have the columns note, since and expires.
    """
    from riskstream.core.lists.importing import EntryFile

    project, editor = _open(context, name)
    source = EntryFile(editor, file, project.zone, column, why, *_times(project, since, lasting))
    added, removed = editor.add(source.entries(), current_user(), replace)
    note(f"Added {_count(added)} to {name}{f', and removed {removed:,}' * replace}. {_FOLLOW}")
    _warn_if_unread(project, name)


@lists.command()
def show(
    context: Context,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Default: all lists.")] = None,
    value: Annotated[
        str | None, Argument(metavar="[VALUE]", help="Show what it matches, and its past.")
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="How many entries to print.")] = 100,
    output: TableOutput = None,
    as_json: AsJson = False,
) -> None:
    """Show the lists, one list's latest entries, or whether it has a value. -o writes them all."""
    from riskstream.core.lists.editing import as_entries

    if output and (not name or value):
        raise InputError("-o writes one list's entries, so give a list's name and no value")
    if not name:
        _show_all(open_project(context), as_json)
        return
    _, editor = _open(context, name)
    if warning := editor.old_key_warning():
        warn(warning)
    if value:
        _show_value(editor, value, as_json)
    elif output:
        _write(editor, output)
    else:
        present = editor.entries()
        entries = as_entries(present.slice(0, limit))
        if as_json:
            print_json({"name": name, "size": len(present), "entries": entries})
            return
        _print(entries)
        more = f", of which these are the latest {limit:,}" * (len(present) > limit)
        note(f"{name} has {_count(len(present))}{more}.")


def _open(context: Context, name: str) -> tuple["Project", "ListEditor"]:
    from riskstream.core.lists.editing import ListEditor

    project = open_project(context, "required")
    return project, ListEditor(project, name)


def _times(
    project: "Project", since: str | None, lasting: str | None
) -> tuple[int | None, int | None]:
    from riskstream.core.times import now_us, parse_duration, parse_moment

    try:
        since_us = parse_moment(since, project.zone) if since else None
    except ValueError as error:
        raise InputError(f"--since: {error}") from None
    try:
        for_us = parse_duration(lasting) if lasting else None
    except ValueError as error:
        raise InputError(f"--for: {error}") from None
    if for_us is None:
        return since_us, None
    return since_us, (now_us() if since_us is None else since_us) + for_us


def _refuse_split_value(editor: "ListEditor", values: list[str]) -> None:
    """Refuses what the shell has made of a card or a name that was typed without quotes."""
    type_name = editor.list.type.name
    is_grouped = len(values) >= 3 and all(v.isdigit() and len(v) in range(3, 7) for v in values)
    if type_name == "card" and is_grouped and len(values[0]) == 4:
        raise InputError("is this one card? Put it in quotes, or give each token as token:1234")
    if type_name == "name" and len(values) > 1 and not any(" " in value for value in values):
        raise InputError("is this one name? Put it in quotes, or add one-word names one at a time")


def _warn_if_unread(project: "Project", name: str) -> None:
    from riskstream.core.project.hashed_lists import uses_of_list

    if not uses_of_list(project, name):
        warn(f"no rule or feature reads {name} yet, so it changes no decision")


def _count(entries: int) -> str:
    return "1 entry" if entries == 1 else f"{entries:,} entries"


def _show_all(project: "Project", as_json: bool) -> None:
    from riskstream.core.lists.editing import ListEditor

    found = []
    for name in sorted({*project.lists, *project.typed_lists}):
        typed, is_managed = project.typed_lists.get(name), name not in project.lists
        size = len(ListEditor(project, name).entries() if is_managed else project.lists[name])
        found.append(
            {"name": name, "of": typed and typed.type.name, "managed": is_managed, "size": size}
        )
    if as_json:
        print_json(found)
        return
    rows = [
        [
            str(own["name"]),
            str(own["of"] or "plain"),
            "managed" if own["managed"] else "project file",
            f"{own['size']:,}",
        ]
        for own in found
    ]
    print_table(["List", "Type", "Kept", "Entries"], rows, text_columns=3)


def _show_value(editor: "ListEditor", value: str, as_json: bool) -> None:
    matched = editor.matching(value)
    history = editor.history({*(own.key for own in editor.keys(value)), *filter(None, [matched])})
    if as_json:
        print_json({"listed": bool(matched), "entry": matched, "history": history})
        return
    print(f"It matches the entry {matched}." if matched else "It is not in the list.")
    if history:
        _print(history)


def _print(entries: list["ListEntry"]) -> None:
    rows = [
        [
            own.value,
            own.key * (own.key != own.value),
            f"{own.action} {own.at[:19]}Z",
            own.by,
            f"{own.expires[:19]}Z" if own.expires else "",
            own.note,
        ]
        for own in entries
    ]
    print_table(["Value", "Key", "Changed", "By", "Expires", "Note"], rows)


def _write(editor: "ListEditor", output: Path) -> None:
    """Writes a file that `lists import` reads. A hashed value is written as its key."""
    import pyarrow as pa

    from riskstream.core.lists.editing import as_entries

    form, present = table_format(output, "csv"), editor.entries()
    schema = pa.schema(dict.fromkeys(("value", "since", "expires", "by", "note"), pa.string()))
    is_card = editor.list.type.name == "card"

    def table(start: int) -> "pa.Table":
        entries = as_entries(present.slice(start, _ROWS_AT_ONCE))
        rows = [(e.key if is_card else e.value, e.since, e.expires, e.by, e.note) for e in entries]
        return pa.table(list(map(list, zip(*rows, strict=True))), schema)

    write_tables(map(table, range(0, len(present), _ROWS_AT_ONCE)), schema, output, form)
    note(f"Wrote {_count(len(present))} to {output}.")
