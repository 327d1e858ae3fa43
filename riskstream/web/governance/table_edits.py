"""Plans and drafts edits of a decision table's rows, which people see and type as CSV."""

import csv
import io
import re
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path
from tempfile import TemporaryDirectory

from riskstream.core.errors import InputError
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.loader import parse_project
from riskstream.core.project.model import Project
from riskstream.core.project.settings import Setting
from riskstream.core.project.versions import fingerprint
from riskstream.web.governance import yaml_splice
from riskstream.web.governance.edits import StaleError, TableEdit, one_line
from riskstream.web.governance.project_files import FileDraft, ProjectFiles, read_exactly
from riskstream.web.governance.rule_edits import check_rest_is_kept

Row = dict[str, str | list[str]]
_MAX_LENGTH = 500_000
_CELL = re.compile(r"[^,;|\t\n]+")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def table_file(files: ProjectFiles, flow: str, name: str) -> Path | None:
    """The file that holds a table's rows, or None if they are in the project file."""
    file = _setting(files, flow, name)["file"]
    return files.project.folder / file.text() if file else None


def table_text(files: ProjectFiles, flow: str, name: str) -> str | None:
    """A table's rows as CSV. None if there is no such table, or its file is not UTF-8 CSV."""
    setting = _setting(files, flow, name)
    if not (file := table_file(files, flow, name)):
        rows = list(map(_row, setting["rows"]))
        return typed_rows(files.project, _as_csv(setting, rows)) if rows else None
    if file.suffix.lower() not in _TEXT_SUFFIXES:
        return None
    try:
        return typed_rows(files.project, read_exactly(file))
    except InputError:
        return None


def typed_rows(project: Project, text: str) -> str:
    """Rows with plain line ends, and with any card number hashed, as it would be in an event."""
    text = text.replace("\r\n", "\n").strip("\n") + "\n"
    return _CELL.sub(lambda cell: hash_card_numbers(cell[0], project.hash_card), text)


def plan_table_edit(files: ProjectFiles, flow: str, name: str, text: str) -> TableEdit:
    """The edit that gives a table these rows."""
    if len(text) > _MAX_LENGTH:
        raise InputError(f"the rows have more than {_MAX_LENGTH:,} characters; edit their file")
    if (before := table_text(files, flow, name)) is None:
        raise InputError("only rows in the project file or in a UTF-8 CSV file can be edited here")
    after = typed_rows(files.project, text)
    one_line(after, "a row")
    if not table_file(files, flow, name):
        after = _as_csv(_setting(files, flow, name), _from_csv(after))
    old, new = before.splitlines(), after.splitlines()
    changed = [line for line in list(unified_diff(old, new, n=0))[2:] if line[0] != "@"]
    header = [f" {new[0]}"] if old[0] == new[0] else []
    base = fingerprint(files.project, [before])
    return TableEdit(flow, name, f"Change table {name}", base, after, [*header, *changed])


def draft_table(files: ProjectFiles, edit: TableEdit) -> FileDraft:
    """Applies the edit to the text of the table's file, and checks that nothing else changed."""
    before = table_text(files, edit.flow, edit.name)
    if before is None or fingerprint(files.project, [before]) != edit.base:
        raise StaleError(f"table {edit.name} has been changed since")
    path = ("flows", edit.flow, "decision_tables", edit.name)
    if file := table_file(files, edit.flow, edit.name):
        return _draft_file(files, path, file, edit.rows)
    rows = _from_csv(edit.rows)
    old = list(map(_row, _setting(files, edit.flow, edit.name)["rows"]))
    lines = ([_as_yaml(files, edit, row) for row in own] for own in (old, rows))
    text = yaml_splice.change_items(files.text, (*path, "rows"), *lines)
    check_rest_is_kept(files, text, (*path, "rows"))
    result = ProjectFiles(parse_project(text, files.project.folder), text)
    if list(map(_row, _setting(result, edit.flow, edit.name)["rows"])) != rows:
        raise yaml_splice.LayoutError
    return FileDraft(files.file, files.text, text, result.project, is_live=True)


def _draft_file(files: ProjectFiles, path: tuple[str, ...], file: Path, rows: str) -> FileDraft:
    if sum(own.resolve() == file.resolve() for own in _table_files(files)) > 1:
        raise InputError(f"several tables share {file.name}; edit the file by hand")
    old = read_exactly(file)
    new = rows.replace("\n", "\r\n") if "\r\n" in old else rows
    with TemporaryDirectory() as folder:  # The loader reads tables only from files.
        copy = Path(folder, file.name)
        copy.write_bytes(new.encode())
        text = yaml_splice.set_value(files.text, path, "file", str(copy))
        try:
            result = parse_project(text, files.project.folder)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), file.name)) from None
    return FileDraft(file, old, new, result, is_live=True)


def _table_files(files: ProjectFiles) -> Iterator[Path]:
    for flow in files.root["flows"].entries().values():
        for tables in (flow["decision_tables"], flow["experiment"]["decision_tables"]):
            named = (table["file"] for table in tables.entries().values())
            yield from (files.project.folder / file.text() for file in named if file)


def _setting(files: ProjectFiles, flow: str, name: str) -> Setting:
    return files.root["flows"][flow]["decision_tables"][name]


def _row(setting: Setting) -> Row:
    entries = setting.entries().items()
    cells = {name: own.texts() if own.is_list else own.source().strip() for name, own in entries}
    return {name: cell for name, cell in cells.items() if cell != ""}


def _columns(table: Setting, rows: list[Row]) -> list[str]:
    """The inputs, the outputs by name, and then the note. The rows' order has no part in it."""
    inputs = table["inputs"].texts()
    others = {name for row in rows for name in row} - set(inputs)
    return [*inputs, *sorted(others, key=lambda name: (name == "note", name))]


def _as_yaml(files: ProjectFiles, edit: TableEdit, row: Row) -> str:
    columns = _columns(_setting(files, edit.flow, edit.name), [row])
    return yaml_splice.in_brackets({name: row[name] for name in columns if name in row})


def _as_csv(table: Setting, rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _columns(table, rows), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {n: c if isinstance(c, str) else yaml_splice.in_brackets(c) for n, c in row.items()}
        )
    return text.getvalue()


def _from_csv(text: str) -> list[Row]:
    """The rows of CSV, or of cells that were pasted from a spreadsheet."""
    delimiter = "\t" if "\t" in text.partition("\n")[0] else ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header, *lines = [[cell.strip() for cell in line] for line in reader if line] or [[]]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV: {error}") from None
    if not lines or len(set(header)) < len(header):
        raise InputError("give a line that names each column once, and then a line for each row")
    rows = []
    for number, line in enumerate(lines, 1):
        if len(line) != len(header):
            raise InputError(
                f"row {number} has {len(line)} cells, and the header {len(header)}; put a cell "
                "that holds a comma in double quotes"
            )
        rows.append({n: _cell(own, number) for n, own in zip(header, line, strict=True) if own})
    return rows


def _cell(text: str, number: int) -> str | list[str]:
    """A cell's text, or its list. An interval is in brackets too, and has two dots."""
    if text.startswith("[") and text.endswith("]") and ".." not in text:
        return Setting.parse(text, f"row {number}").texts()
    return text
