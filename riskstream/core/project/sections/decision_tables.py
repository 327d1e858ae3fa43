"""Reads a flow's `decision_tables`, whose rows are in the project file or in a file of their
own.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from riskstream.core.decision_tables.cells import read_cell
from riskstream.core.decision_tables.coverage import Coverage, Domain, TooComplexError
from riskstream.core.decision_tables.table import (
    LOAN_TERMS,
    THRESHOLDS,
    DecisionTable,
    NamedOutput,
    TableRow,
)
from riskstream.core.errors import InputError, suggest
from riskstream.core.expressions.expression import Kind
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.model import Feature, Field
from riskstream.core.project.sections.features import FeatureReader
from riskstream.core.project.sections.outputs import read_output
from riskstream.core.project.settings import Setting
from riskstream.core.project.windows import Window
from riskstream.core.records import OUTCOMES, Outcome, Value

KEYS = ("inputs", "rows", "file", "decimal", "match", "otherwise")
_MOST_ROWS, _MOST_INPUTS = 2000, 12
_COUNTS = ("count", "distinct", "bad_count", "bad_run")
_MARKS = {"point": ".", "comma": ","}
_NOTE = "note"


@dataclass(frozen=True)
class _WrittenRow:
    """A row's cells by column, and how to raise an error that points at it."""

    cells: Mapping[str, str | list[str]]
    fail: Callable[[str], NoReturn]
    place: str


def input_domains(
    inputs: tuple[str, ...],
    kinds: Mapping[str, Kind],
    fields: Mapping[str, Field],
    features: Mapping[str, Feature],
) -> dict[str, Domain]:
    """The values that each of a table's inputs can have."""
    domains = {}
    for name in inputs:
        own, feature = fields.get(name), features.get(name)
        may_be_missing = not own or not own.required or bool(own.special)
        if name == "score":
            domains[name] = Domain(0, 1)
        elif kinds[name] is Kind.TRUTH:
            domains[name] = Domain(0, 1, True, may_be_missing, is_truth=True)
        elif isinstance(feature, Window) and feature.aggregate in _COUNTS:
            domains[name] = Domain(0, is_whole=True)
        else:
            domains[name] = Domain(may_be_missing=may_be_missing)
    return domains


@dataclass
class TableReader:
    """Reads one flow's tables, and refuses any that has a gap or an overlap."""

    variables: FeatureReader
    outputs: Mapping[str, NamedOutput]
    has_pricing: bool
    files: list[Path] = field(default_factory=list)

    def read(self, setting: Setting) -> tuple[DecisionTable, ...]:
        tables, setters = [], dict[str, str]()
        for name, entry in setting.entries().items():
            tables.append(table := self._read_table(entry.only(*KEYS).check_name(name), entry))
            if table.row_variable in (*self.variables.variables, *self.outputs):
                entry.fail(f"it needs the name '{table.row_variable}', which is taken")
            for output in table.outputs:
                if setters.setdefault(output, name) != name:
                    entry.fail(f"the table {setters[output]} already sets {output}")
        return tuple(tables)

    def _read_table(self, name: str, setting: Setting) -> DecisionTable:
        kinds = self.variables.kinds | {"score": Kind.NUMBER}
        inputs = tuple(dict.fromkeys(item.choice(kinds) for item in setting["inputs"]))
        if not 0 < len(inputs) <= _MOST_INPUTS:
            setting["inputs"].fail(
                f"list 1 to {_MOST_INPUTS} fields or features that choose the row"
            )
        for own in inputs:
            if kinds[own] not in (Kind.NUMBER, Kind.TEXT, Kind.TRUTH):
                advice = "use a feature that tests it, such as hour(time) or card in vips"
                setting["inputs"].fail(f"'{own}' is {kinds[own].value}; {advice}")
        if bool(setting["rows"]) == bool(setting["file"]):
            setting.fail("give it 'rows', or a 'file' that has them")
        mark = _MARKS[setting["decimal"].choice(_MARKS)] if setting["decimal"] else None
        written = list(
            self._file_rows(setting["file"], inputs) if setting["file"] else _rows(setting)
        )
        if not 0 < len(written) <= _MOST_ROWS:
            setting.fail(f"a table has 1 to {_MOST_ROWS:,} rows")
        rows = tuple(self._read_row(row, {n: kinds[n] for n in inputs}, mark) for row in written)
        texts = tuple(kinds[own] is Kind.TEXT for own in inputs)
        table = DecisionTable(
            name, inputs, texts, rows, *self._read_otherwise(setting["otherwise"])
        )
        if not table.outputs and not table.outcome:
            setting.fail(f"it sets nothing; give it a column such as {', '.join(self._known[:3])}")
        domains = input_domains(inputs, kinds, self.variables.fields, self.variables.features)
        _check_coverage(setting, table, domains, written)
        return table

    @property
    def _known(self) -> list[str]:
        return [*self.outputs, *THRESHOLDS, *LOAN_TERMS]

    def _read_row(self, row: _WrittenRow, inputs: Mapping[str, Kind], mark: str | None) -> TableRow:
        for name, text in row.cells.items():
            if hash_card_numbers(str(text), lambda _: "") != str(text):
                row.fail(f"{name}: a table holds no card number; use a feature like card in vips")
        cells = []
        for name, kind in inputs.items():
            try:
                cells.append(read_cell(row.cells.get(name, ""), kind, mark))
            except ValueError as error:
                row.fail(f"{name}: {error}")
        others = {name: text for name, text in row.cells.items() if name not in inputs}
        return TableRow(tuple(cells), self._read_outputs(others, row.fail, mark, [*inputs]))

    def _read_outputs(
        self,
        cells: Mapping[str, str | list[str]],
        fail: Callable[[str], NoReturn],
        mark: str | None,
        inputs: list[str],
    ) -> dict[str, Value]:
        outputs = {}
        for name, text in cells.items():
            if name not in (*self._known, _NOTE):
                advice = "list it under 'inputs'" if name in self.variables.variables else ""
                hint = f"; {advice}" if advice else suggest(name, [*inputs, *self._known, _NOTE])
                fail(f"'{name}' is neither an input nor one of the flow's 'outputs'{hint}")
            if name in LOAN_TERMS and not self.has_pricing:
                fail(
                    f"{name} needs a credit flow with 'pricing'. For another limit, declare an "
                    "output such as 'limit: number', and write the rule 'amount > limit'"
                )
            if not isinstance(text, str):
                fail(f"{name}: expected a single value")
            if name != _NOTE and text.strip() not in ("", "-"):
                try:
                    outputs[name] = read_output(name, text.strip(), self.outputs, mark)
                except ValueError as error:
                    fail(f"{name}: {error}")
        cuts = [(n, own) for n in THRESHOLDS if isinstance(own := outputs.get(n), float)]
        for (milder, low), (severe, high) in pairwise(cuts):
            if high < low:
                fail(f"the {severe} threshold must not be below the {milder} threshold")
        return outputs

    def _read_otherwise(self, setting: Setting) -> tuple[dict[str, Value], Outcome | None]:
        if setting.is_mapping:
            return self._read_outputs(_cells(setting), setting.fail, None, []), None
        word = setting.choice(("usual", *OUTCOMES[1:]), "usual")
        return {}, next((outcome for outcome in OUTCOMES if outcome == word), None)

    def _file_rows(self, setting: Setting, inputs: tuple[str, ...]) -> Iterator[_WrittenRow]:
        # Imported here, as the file readers are slow to load and few projects need them so early.
        from riskstream.core.readers.files.chunks import read_chunks
        from riskstream.core.readers.files.headers import header_spellings

        file = self.variables.project.folder / setting.text()
        self.files.append(file)

        def fail(line: int, problem: str) -> NoReturn:
            setting.fail(f"{file.name}, line {line}: {problem}")

        try:
            chunk = next(read_chunks(file, _MOST_ROWS + 1))
        except InputError as error:
            setting.fail(str(error))
        for line, fault in chunk.unreadable:
            fail(line, fault.message)
        header = {name for document in chunk.documents for name in document}
        spelled = header_spellings(header, [*inputs, *self._known, _NOTE])
        if absent := [name for name in inputs if name not in (*header, *spelled.values())]:
            setting.fail(f"{file.name} has no column '{absent[0]}'{suggest(absent[0], header)}")
        for line, document in zip(chunk.lines, chunk.documents, strict=True):
            cells = {spelled.get(n, n): str(v) for n, v in document.items() if v not in (None, "")}
            yield _WrittenRow(cells, partial(fail, line), f"line {line}")


def _rows(table: Setting) -> Iterator[_WrittenRow]:
    for number, row in enumerate(table["rows"], 1):
        yield _WrittenRow(_cells(row), row.fail, f"row {number}")


def _cells(row: Setting) -> dict[str, str | list[str]]:
    entries = row.entries().items()
    return {
        name: own.texts() if own.is_list or own.is_mapping else own.source()
        for name, own in entries
    }


def _check_coverage(
    setting: Setting, table: DecisionTable, domains: Mapping[str, Domain], rows: list[_WrittenRow]
) -> None:
    try:
        coverage = Coverage(table, domains)
    except TooComplexError:
        setting.fail("it has too many combinations to be checked for gaps; split it into two")
    is_unique = setting["match"].choice(("unique", "first"), "unique") == "unique"
    if is_unique and (overlap := coverage.overlap()):
        first, second, example = overlap
        rows[second].fail(
            f"it overlaps {rows[first].place}, as both apply when {example}; narrow one of them, "
            "or give the table 'match: first'"
        )
    for row in coverage.unreachable():
        rows[row].fail(
            "it can never apply, as earlier rows take its events or no event has its values"
        )
    if not setting["otherwise"] and (example := coverage.gap() or ""):
        setting.fail(
            f"no row applies when {example}; add one, or say what such events get, with "
            "'otherwise': usual, review, decline, or outputs"
        )
