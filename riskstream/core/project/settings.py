"""Reads YAML so that every error names its key and line.

Scalars are taken as written and typed by the reader that asks for them. So the country `NO` does
not become false, and the id `007` does not become 7.
"""

import keyword
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import NoReturn, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import yaml

from riskstream.core.errors import InputError, SettingError, suggest
from riskstream.core.privacy import mask_long_numbers
from riskstream.core.times import parse_duration

T = TypeVar("T")
Word = TypeVar("Word", bound=str)
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_MAX_MERGE_DEPTH = 8


@dataclass(frozen=True)
class Setting:
    """One value of the project file, with its key and line, and methods that read it as a type.

    It is falsy when the file leaves it out or empty. A method then returns its `default`, or says
    that the value is required.
    """

    file: str
    key: str
    line: int
    node: yaml.Node | None

    @classmethod
    def parse(cls, text: str, file: str) -> "Setting":
        """The root of a YAML text. `file` names it in errors."""
        try:
            return cls(file, "", 1, yaml.compose(text, yaml.SafeLoader))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{file}, line {line}: not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{file}: not valid YAML: {str(error).splitlines()[0]}") from None

    def __bool__(self) -> bool:
        return self.node is not None and self.node.tag != _NULL

    def fail(self, problem: str) -> NoReturn:
        """Raises a `SettingError` that names this value's line and key."""
        key = f"{self.key}: " if self.key else ""
        problem = mask_long_numbers(problem)
        error = SettingError(f"{self.file}, line {self.line}: {key}{problem}")
        error.key, error.problem = self.key, problem
        raise error

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_off(self) -> bool:
        """Whether the value is the word `off`, in the place of a section or a number."""
        return bool(self) and not self.is_mapping and self.text() == "off"

    def entries(self) -> dict[str, "Setting"]:
        """A mapping's values by key, with `<<` merges applied. A repeated key is refused."""
        if not self:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            self.fail("expected keys with values, like 'name: value'")
        merged: dict[str, Setting] = {}
        own: dict[str, Setting] = {}
        for key, value in self.node.value:
            if not isinstance(key, yaml.ScalarNode) or value is self.node:
                self.fail("expected keys with values, like 'name: value'")
            child = self._child(key.value, key.start_mark.line + 1, value)
            if key.tag == _MERGE:
                if self.key.count("<<") > _MAX_MERGE_DEPTH:
                    self.fail("it is merged into itself")
                for base in child:
                    merged = base.entries() | merged
            elif key.value in own:
                child.fail(f"it is already set on line {own[key.value].line}")
            else:
                own[key.value] = child
        return merged | own

    def only(self, *keys: str) -> "Setting":
        """Refuses any key but these, and returns itself."""
        for key, child in self.entries().items():
            if key not in keys:
                child.fail(f"unknown key{suggest(key, keys)}")
        return self

    def __getitem__(self, key: str) -> "Setting":
        return self.entries().get(key, self._child(key, self.line, None))

    def __iter__(self) -> Iterator["Setting"]:
        """The items of a list. A single value stands for a list of one."""
        if isinstance(self.node, yaml.SequenceNode):
            for place, item in enumerate(self.node.value):
                yield Setting(self.file, f"{self.key}[{place}]", item.start_mark.line + 1, item)
        elif self:
            yield self

    def source(self) -> str:
        """The value as written, without comments or layout."""
        if self.is_mapping:
            return str([(key, child.source()) for key, child in self.entries().items()])
        if isinstance(self.node, yaml.SequenceNode):
            return str([item.source() for item in self])
        return str(self.node.value) if self and self.node else ""

    def text(self) -> str:
        if not self or self.node is None:
            self.fail("it is required")
        if not isinstance(self.node, yaml.ScalarNode):
            self.fail("expected a single value")
        text = str(self.node.value).strip()
        if not text:
            self.fail("it is empty")
        return text

    def optional_text(self) -> str | None:
        return self.text() if self else None

    def texts(self) -> list[str]:
        return [item.text() for item in self]

    def read(self, convert: Callable[[str], T]) -> T:
        """The text, converted. A `ValueError` becomes an error at this line."""
        try:
            return convert(self.text())
        except ValueError as error:
            self.fail(str(error))

    def choice(self, words: Collection[Word], default: Word | None = None) -> Word:
        if not self and default is not None:
            return default
        text = self.text()
        for word in words:
            if word == text:
                return word
        self.fail(f"'{text}' is not known{suggest(text, words)}")

    def flag(self) -> bool:
        """True or false, which may be written yes or no. False when left out."""
        if self and self.text().lower() not in ("true", "false", "yes", "no"):
            self.fail(f"'{self.text()}' is not true or false")
        return bool(self) and self.text().lower() in ("true", "yes")

    def number(self, low: float, high: float, default: float | None = None) -> float:
        if not self and default is not None:
            return default
        try:
            number = float(self.text())
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            self.fail(f"'{self.text()}' is not a number from {low:g} to {high:g}")
        return number

    def whole(self, low: int, high: int, default: int | None = None) -> int:
        number = self.number(low, high, default)
        if number % 1:
            self.fail(f"'{self.text()}' is not a whole number")
        return int(number)

    def share(self, low: float, high: float, default: float | None = None) -> float:
        """A fraction, written like 3.5% or 0.035."""
        if not self and default is not None:
            return default
        text = self.text()
        try:
            share = round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
        except ValueError:
            share = math.nan
        if share > 1 and not text.endswith("%"):
            self.fail(f"'{text}' would be {share:.0%}; write it with a percent sign")
        if not low <= share <= high:
            self.fail(f"'{text}' is not a share from {low:.0%} to {high:.0%}")
        return share

    def duration(self, default: str | None, least: str = "0s", most: str = "3650d") -> int:
        """A duration such as 30s or 7d, in microseconds."""
        duration = parse_duration(default) if default and not self else self.read(parse_duration)
        if not parse_duration(least) <= duration <= parse_duration(most):
            self.fail(f"it must be from {least} to {most}")
        return duration

    def zone(self) -> tzinfo:
        """A time zone. UTC when left out."""
        if not self or self.text() == "UTC":
            return UTC
        try:
            return ZoneInfo(self.text())
        except (ZoneInfoNotFoundError, ValueError, OSError):
            self.fail(f"'{self.text()}' is not a time zone; write it like Europe/Berlin")

    def check_name(self, name: str) -> str:
        """Refuses a name that an expression could not spell."""
        if not is_name(name):
            self.fail(
                f"'{name}' cannot be a name: use up to 64 letters, digits and underscores, "
                "not starting with a digit, and no word of the rule language"
            )
        return name

    def check_slug(self, slug: str, longest: int = 64) -> str:
        """Refuses a name that could not be part of a topic's, a key's or a folder's name."""
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", slug) or len(slug) > longest:
            self.fail(f"'{slug}' must be at most {longest} letters, digits, '_', '.' and '-'")
        return slug

    def _child(self, key: str, line: int, node: yaml.Node | None) -> "Setting":
        return Setting(self.file, f"{self.key}.{key}" if self.key else key, line, node)


def is_name(name: str) -> bool:
    """Whether an expression could spell this as the name of a variable or a list."""
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name)) and not keyword.iskeyword(name)
