"""Reads the `lists` section: lists in the project file, in files of their own, and managed ones."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from riskstream.core.errors import InputError
from riskstream.core.expressions.expression import Kind
from riskstream.core.expressions.list_tests import read_members
from riskstream.core.lists.index import FixedMembers
from riskstream.core.lists.managed import open_managed
from riskstream.core.lists.typed_list import DEFAULT_SIMILARITY, TypedList, type_named
from riskstream.core.lists.types import (
    LIST_TYPES,
    EntryKey,
    InferredCardType,
    ListType,
    is_card_prefix,
    is_whole_domain,
)
from riskstream.core.privacy import CardHasher
from riskstream.core.project.settings import Setting

KEYS = ("file", "members", "managed", "of", "similarity", "calling_code")


@dataclass
class ListReader:
    """Collects the project's lists."""

    folder: Path
    models: str
    hash_card: CardHasher
    read_file: Callable[[Path], str]
    members: dict[str, frozenset[str]] = field(default_factory=dict)
    typed: dict[str, TypedList] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    def read(self, settings: Mapping[str, Setting]) -> "ListReader":
        for name, setting in settings.items():
            setting.check_name(name)
            if not setting.is_mapping:
                self.members[name] = frozenset(setting.texts())
            elif setting.only(*KEYS)["managed"].flag():
                self._read_managed(name, setting)
                continue
            else:
                self.members[name] = self._read_members(setting)
            if setting.is_mapping and setting["of"]:
                self._read_typed(name, setting)
            elif typed := self._inferred(name):
                self.typed[name] = typed
        return self

    def _read_managed(self, name: str, setting: Setting) -> None:
        for key in ("file", "members"):
            if setting[key]:
                setting[key].fail(
                    f"add a managed list's entries with: riskstream lists import {name} FILE"
                )
        if not setting["of"]:
            setting.fail(f"say what it holds, with 'of' and one of {', '.join(LIST_TYPES)}")
        type_, least = self._read_type(setting)
        managed = open_managed(self.models, name, type_.name)
        self.typed[name] = TypedList(name, type_, managed, type_.kinds, least)

    def _read_members(self, setting: Setting) -> frozenset[str]:
        for key in ("similarity", "calling_code"):
            if setting[key] and not setting["of"]:
                setting[key].fail("say what the list holds, with 'of'")
        if ("members" in setting.entries()) == bool(setting["file"]):
            setting.fail("give it one of 'members', 'file' and 'managed: true'")
        if not setting["file"]:
            return frozenset(setting["members"].texts())
        self.files.append(self.folder / setting["file"].text())
        try:
            lines = self.read_file(self.files[-1]).splitlines()
        except InputError as error:
            setting.fail(str(error))
        return frozenset(text for text in map(str.strip, lines) if text and text[0] != "#")

    def _read_type(self, setting: Setting) -> tuple[ListType, float]:
        """The list's type, and how alike a name must be to match."""
        name = setting["of"].choice(LIST_TYPES)
        for key, owner in (("similarity", "name"), ("calling_code", "phone")):
            if setting[key] and name != owner:
                setting[key].fail(f"only a list with 'of: {owner}' has this")
        code = str(setting["calling_code"].whole(1, 999)) if setting["calling_code"] else ""
        least = setting["similarity"].share(0.7, 1, DEFAULT_SIMILARITY)
        return type_named(name, self.hash_card, code), least

    def _read_typed(self, name: str, setting: Setting) -> None:
        type_, least = self._read_type(setting)
        try:
            members = self._fixed(name, type_)
        except ValueError:
            self._fail_at_member(setting, type_)
            raise
        self.typed[name] = TypedList(name, type_, members, type_.kinds, least)

    def _fail_at_member(self, setting: Setting, type_: ListType) -> None:
        for item in setting["members"]:
            item.read(type_.parse)
        for number, line in enumerate(self.read_file(self.files[-1]).splitlines(), 1):
            try:
                if line.strip() and line.strip()[0] != "#":
                    type_.parse(line)
            except ValueError as error:
                setting.fail(f"{self.files[-1].name}, line {number}: {error}")

    def _inferred(self, name: str) -> TypedList | None:
        """A plain list as a typed one, if its members could otherwise not match as is meant."""
        members = self.members[name]
        kinds, text = frozenset({Kind.TEXT}), "".join(members)
        if "*" in text and any(map(is_card_prefix, members)):
            type_: ListType = InferredCardType("card", self.hash_card)
            kinds = type_.kinds
        elif "@" in text:
            type_ = type_named("email", self.hash_card)
            kinds = type_.kinds if any(map(is_whole_domain, members)) else kinds
        elif "/" in text or ".*" in text:
            type_ = type_named("network", self.hash_card)
        else:
            return None
        with suppress(ValueError):  # `check` then says which members can never match.
            return TypedList(name, type_, self._fixed(name, type_), kinds, is_inferred=True)
        return None

    def _fixed(self, name: str, type_: ListType) -> FixedMembers:
        purpose = name, type(type_).__name__, type_.name, type_.calling_code, self.hash_card.key_id
        parsed: Mapping[str, list[EntryKey]] = read_members(
            self.members[name], type_.parse, purpose
        )
        return FixedMembers(list(chain.from_iterable(parsed.values())))
