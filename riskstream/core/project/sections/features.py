"""Reads the `features` section of a flow, and gives each variable the hash of its definition."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import blake2b

from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import Expression, Kind
from riskstream.core.project.model import (
    DerivedFeature,
    EvidenceFeature,
    Feature,
    Field,
    LabelSettings,
    LookupFeature,
    Project,
    SpecialCodeFeature,
    Variable,
)
from riskstream.core.project.sections.arrays import aggregate_definition
from riskstream.core.project.sections.evidence_tools import OutputSpec
from riskstream.core.project.sections.fields import calling_code_of, check_variable_name
from riskstream.core.project.settings import Setting
from riskstream.core.project.windows import Window


def stable_hash(*parts: object) -> str:
    """A short hash that identifies a definition.

    Stored models and Redis keys hold these, so what goes into one must never change.
    """
    return blake2b("\x1f".join(map(str, parts)).encode(), digest_size=6).hexdigest()


class FeatureReader:
    """Collects a flow's features, and compiles expressions over its variables.

    Features are read in order. Each may use the fields and the features above it.
    """

    def __init__(
        self, project: Project, fields: Mapping[str, Field], labelling: LabelSettings, noun: str
    ) -> None:
        self.project = project
        self.fields = fields
        self.labelling = labelling
        self.noun = noun
        """What its events are called, in the plural."""
        self._after_windows: set[str] = set()
        self.from_tables: set[str] = set()
        """The features that a change of a table can change."""
        self.features: dict[str, Feature] = {}
        self.variables: dict[str, Variable] = {}
        for name, field in fields.items():
            unit = project.currency if name == "amount" and "currency" in fields else None
            codes = [field.calling_code] if field.calling_code else [c for c, _ in field.special]
            array = aggregate_definition(field, project.zone)
            definition = stable_hash("field", name, field.kind.name, unit or "", *codes, *array)
            description = field.description or name
            self.variables[name] = Variable(
                field.kind, description, definition, description != name
            )

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: variable.kind for name, variable in self.variables.items()}

    def add_special(self, field: Field, setting: Setting) -> None:
        """Adds the feature that holds the meaning of a field's special codes."""
        name = f"{field.name}_special"
        if name in self.variables:
            setting.fail(f"its codes need the name '{name}', which another field has")
        own = self.variables[field.name]
        self.features[name] = SpecialCodeFeature(name, field.name)
        # The meanings are the categories that a model learns, so they are part of it.
        definition = stable_hash("special", own.definition, *(text for _, text in field.special))
        description = f"the special code in {own.description}"
        self.variables[name] = Variable(Kind.TEXT, description, definition)

    def add_evidence(self, name: str, output: OutputSpec) -> None:
        """Adds a tool's output. Like a window's, its value is not known from the event alone."""
        self._after_windows.add(name)
        definition = stable_hash("evidence", name, output.kind.name, output.meaning)
        self.features[name] = EvidenceFeature(name)
        self.variables[name] = Variable(output.kind, output.description, definition)

    def compile(self, setting: Setting, expect: Kind | None = None, **extra: Kind) -> Expression:
        """An expression over the variables so far, and any `extra` ones such as the score."""
        return setting.read(lambda text: self.compile_text(text, expect, **extra))

    def compile_text(self, text: str, expect: Kind | None, **extra: Kind) -> Expression:
        project = self.project
        code = calling_code_of(self.fields)
        scope = project.scope(self.kinds | extra, code)
        return compile_expression(text, scope, expect)

    def add(
        self, name: str, setting: Setting, read_window: Callable[[], tuple[Window, Variable]]
    ) -> None:
        """Reads one entry of `features`: an expression, a look-up or a window."""
        if check_variable_name(setting, name) in self.variables:
            setting.fail("a role or a field already has this name")
        feature: Feature
        if not setting.is_mapping or setting["expr"]:
            feature, variable = self._derived(name, setting)
        elif setting["table"]:
            feature, variable = self._lookup(name, setting)
            self.from_tables.add(name)
        else:
            feature, variable = read_window()
            self._after_windows.add(name)
        if setting.is_mapping and setting["description"]:
            description = setting["description"].text()
            variable = replace(variable, description=description, is_described=True)
        self.features[name] = feature
        self.variables[name] = variable

    def _derived(self, name: str, setting: Setting) -> tuple[DerivedFeature, Variable]:
        if setting.is_mapping:
            setting = setting.only("expr", "description")["expr"]
        expression = self.compile(setting)
        # Lists change while the logs stay, so nothing that a log holds may depend on one.
        if expression.lists or expression.names & self._after_windows:
            self._after_windows.add(name)
        if expression.names & self.from_tables:
            self.from_tables.add(name)
        variable = Variable(expression.kind, name, self.definition_of(expression))
        return DerivedFeature(name, expression, name in self._after_windows), variable

    def _lookup(self, name: str, setting: Setting) -> tuple[LookupFeature, Variable]:
        setting.only("table", "key", "field", "description")
        table = self.project.tables[setting["table"].choice(self.project.tables)]
        key = self.early_name(setting["key"])
        if self.variables[key].kind is not table.key.kind:
            setting["key"].fail(
                f"'{key}' is {self.variables[key].kind.value}, but the key of '{table.name}' is "
                f"{table.key.kind.value}; set that table's key_type, or this field's type"
            )
        if table.time and "time" not in self.fields:
            setting.fail(f"the table '{table.name}' has times, so the flow needs a time role")
        column = table.fields[setting["field"].choice(table.fields)]
        definition = stable_hash(
            "lookup",
            table.name,
            column.name,
            column.kind.name,
            self.variables[key].definition,
            *aggregate_definition(column, self.project.zone),
        )
        variable = Variable(column.kind, column.description or name, definition)
        return LookupFeature(name, table.name, key, column.name), variable

    def early_condition(self, setting: Setting) -> Expression:
        """A condition on variables that are known before the windows are computed."""
        condition = self.compile(setting, Kind.TRUTH)
        if condition.lists or condition.names & self._after_windows:
            setting.fail("it may not depend on a window or on a named list")
        if condition.plugins:
            setting.fail("make the plugin's call a feature, and name that feature here")
        return condition

    def is_late(self, name: str) -> bool:
        """Whether a variable is known only after the windows have been computed."""
        return name in self._after_windows

    def early_name(self, setting: Setting) -> str:
        """The name of a variable that is known before the windows are computed."""
        name = setting.choice(self.variables)
        if name in self._after_windows:
            setting.fail(
                f"'{name}' depends on a window, evidence or a named list, so it cannot be used"
            )
        return name

    def definition_of(self, expression: Expression) -> str:
        used = (self.variables[name].definition for name in sorted(expression.names))
        zone = self.project.zone if expression.uses_zone else ""
        return stable_hash("expression", expression.text, zone, *used, *expression.plugins.values())
