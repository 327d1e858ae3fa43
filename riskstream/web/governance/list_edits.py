"""Plans and drafts edits of a list's members, in the project file or in the list's own file."""

from contextlib import suppress

from riskstream.core.columns import texts
from riskstream.core.errors import InputError
from riskstream.core.lists.typed_list import type_named
from riskstream.core.lists.types import LIST_TYPES, ListType
from riskstream.core.privacy import KEYED_HASH, hash_card_numbers, mask_long_numbers
from riskstream.core.project.hashed_lists import holds_cards, member_hider
from riskstream.core.project.loader import parse_project
from riskstream.core.project.model import Project
from riskstream.core.project.settings import is_name
from riskstream.core.project.versions import fingerprint
from riskstream.core.readers.fields.parts import group_of
from riskstream.web.governance import yaml_splice
from riskstream.web.governance.card_numbers import (
    check_one_card,
    hash_cards_in_member,
    without_long_numbers,
)
from riskstream.web.governance.edits import ListEdit, StaleError, one_line
from riskstream.web.governance.project_files import (
    FileDraft,
    ProjectFiles,
    read_exactly,
)
from riskstream.web.governance.rule_edits import check_rest_is_kept

_MAX_MEMBERS = 5000
"""In one edit."""
_MAX_LENGTH = 500
_MANAGED = "managed"


class ListMembers:
    """A list's members with their cards hashed."""

    def __init__(self, project: Project, name: str, of: str = "") -> None:
        """`of` is the type of a list that is about to be made."""
        self._project = project
        self._typed = project.typed_lists.get(name)
        self._type: ListType | None = None
        if of in LIST_TYPES:
            self._type = type_named(of, project.hash_card)
        elif self._typed and not self._typed.is_inferred:
            self._type = self._typed.type
        self._is_card = of == "card" or holds_cards(project, name)
        self._hide = member_hider(project, name)
        self._by_key = {self.key(member): member for member in project.lists.get(name, ())}

    def key(self, member: str) -> str:
        """What members are compared by: the same for all spellings that rules cannot tell apart."""
        if self._type:
            with suppress(ValueError):
                return " ".join(own.key for own in self._type.parse(member))
        return self._project.hash_card(member) if self._is_card else self.hidden(member)

    def hidden(self, member: str) -> str:
        """The member as it may be shown and stored, with card numbers and details hashed."""
        hidden = hash_cards_in_member(self._project, self._hide(member), self._is_card)
        if self._type and hidden != member:  # The type knows which hash its look-ups will give.
            with suppress(ValueError):
                return self._type.parse(member)[0].key
        return hidden

    def __contains__(self, member: str) -> bool:
        return self.key(member) in self._by_key

    def shown(self) -> list[str]:
        return sorted(map(self.hidden, self._by_key.values()))

    def echoed(self, text: str) -> str:
        """What was typed, with cards hashed, to be shown again even if it cannot be used."""
        return "\n".join(self._echoed(line.strip()) for line in text.splitlines())

    def matches(self, value: str) -> bool:
        """Whether a value is a member, or is covered by one such as a network or a prefix."""
        value = value.strip()
        if not self._typed or value in self:
            return value in self
        group = group_of(self._typed.type.name, value)
        as_sent = self.key(value) if self._is_card else value
        return bool(self._typed.match(texts([as_sent]), texts([group]) if group else None, {})[0])

    def parse(self, text: str) -> list[str]:
        """The members in a form's text, one to a line, checked, hashed and without repeats."""
        lines = [line for line in text.splitlines() if line.strip()]
        if len(lines) > _MAX_MEMBERS:
            raise InputError(f"give at most {_MAX_MEMBERS:,} members at a time")
        if any(len(line) > _MAX_LENGTH for line in lines):
            raise InputError(
                f"a member is longer than {_MAX_LENGTH} characters; put one on each line"
            )
        found = (self._checked(one_line(line, "a member")) for line in lines)
        return list({self.key(member): member for member in found}.values())

    def _checked(self, line: str) -> str:
        check_one_card(self._project, line, self._is_card)
        if self._type:
            try:
                self._type.parse(line)
            except ValueError as error:
                raise InputError(mask_long_numbers(str(error))) from None
        return self.hidden(line)

    def _echoed(self, line: str) -> str:
        try:
            return line and self._checked(line)
        except InputError:  # Its hash would pass for a card if the form were sent again.
            if self._is_card:
                return without_long_numbers(self._project, line)
            return hash_card_numbers(line, self._project.hash_card)


def plan_list_edit(
    files: ProjectFiles,
    name: str,
    add: list[str],
    remove: list[str],
    is_new: bool,
    of: str = "",
    is_managed: bool = False,
) -> ListEdit:
    """The edit that adds and removes these members. Those already in the list are not added.

    `of` and `is_managed` are for a new list.
    """
    project = files.project
    if is_new == (name in project.lists or name in project.typed_lists):
        raise InputError(f"there is {'already a' if is_new else 'no'} list named '{name}'")
    if not is_name(name):
        raise InputError(
            "a list's name is up to 64 letters, digits and underscores, like vip_shops"
        )
    if (of or is_managed) and of not in LIST_TYPES:
        raise InputError(f"say what the list holds: one of {', '.join(LIST_TYPES)}")
    if is_managed and add:
        raise InputError("a managed list is made empty; add its entries on its own page afterwards")
    members = ListMembers(project, name, of)
    if absent := next((member for member in remove if member not in members), None):
        raise InputError(f"'{absent}' is not in the list, so it cannot be removed")
    if set(map(members.key, add)) & set(map(members.key, remove)):
        raise InputError("a member cannot be both added and removed")
    add = [member for member in add if member not in members]
    counts = [f"{len(own):,} {verb}" for verb, own in (("added", add), ("removed", remove)) if own]
    summary = f"{'Make' if is_new else 'Change'} list {name}: {', '.join(counts) or 'no members'}"
    size = len(project.lists.get(name, ()))
    summary = f"Make managed list {name}" if is_managed else summary
    return ListEdit(name, summary, _base(project, name), size, add, remove, of, is_managed)


def draft_list(files: ProjectFiles, edit: ListEdit) -> FileDraft:
    """Applies the edit to the text of the list's file, and checks that nothing else changed."""
    project = files.project
    name = edit.name
    # Others' changes to the members are no obstacle, so that proposals do not cancel each other.
    base = _base(project, name)
    if (base is None) != (edit.base is None) or base == _MANAGED:
        raise StaleError(f"list {name} has been {'made' if edit.base is None else 'removed'} since")
    hashes = filter(None, map(KEYED_HASH.fullmatch, [*edit.added, *edit.removed]))
    if base != edit.base and any(own["key_id"] != project.hash_card.key_id for own in hashes):
        raise StaleError("its cards were hashed with another card key; propose them again")
    if edit.of:
        return _draft_typed_list(files, edit)
    members = ListMembers(project, name)
    added = [member for member in edit.added if member not in members]
    keys = set(map(members.key, edit.removed))
    removed = {member for member in project.lists.get(name, ()) if members.key(member) in keys}
    if file := files.list_file(name):
        if any(member.startswith("#") for member in added):
            raise InputError(f"in {file.name}, a line that begins with # is a comment")
        old = read_exactly(file)
        new = _with_lines(old, added, removed)
        same = {own: new for own in project.list_files if own.resolve() == file.resolve()}
        result = parse_project(files.text, project.folder, drafts=same)
    else:
        file, old = files.file, files.text
        path: tuple[str, ...] = ("lists", name)
        written = files.root["lists"][name]
        if written.is_mapping:
            path, written = (*path, "members"), written["members"]
        places = [n for n, text in enumerate(written.texts()) if text in removed]
        new = yaml_splice.remove_items(old, path, places)
        new = yaml_splice.add_items(new, path, added)
        check_rest_is_kept(files, new, path)
        result = parse_project(new, project.folder)
    wanted = (project.lists.get(name, frozenset()) - removed) | set(added)
    if result.lists != {**project.lists, name: wanted}:
        raise yaml_splice.LayoutError
    return FileDraft(file, old, new, result, is_live=True)


def _draft_typed_list(files: ProjectFiles, edit: ListEdit) -> FileDraft:
    """Declares a new list that has a type."""
    source = {"managed": "true"} if edit.is_managed else {"members": edit.added}
    settings = yaml_splice.in_brackets({"of": edit.of, **source})
    line = f"{yaml_splice.in_brackets(edit.name)}: {settings}"
    text = yaml_splice.add_source(files.text, ("lists",), [line])
    check_rest_is_kept(files, text, ("lists", edit.name))
    result = parse_project(text, files.project.folder)
    if managed := result.typed_lists[edit.name].managed:
        managed.refresh()  # It raises if the store has entries of another type under this name.
    return FileDraft(files.file, files.text, text, result, is_live=True)


def _base(project: Project, name: str) -> str | None:
    if name in project.typed_lists and name not in project.lists:
        return _MANAGED
    return fingerprint(project, sorted(project.lists[name])) if name in project.lists else None


def _with_lines(text: str, added: list[str], removed: set[str]) -> str:
    """A list file's text with members added and removed, keeping its comments and line ends."""
    end = "\r\n" if "\r\n" in text else "\n"
    kept = "".join(line for line in text.splitlines(keepends=True) if line.strip() not in removed)
    if added and kept and not kept.endswith("\n"):
        kept += end
    return kept + "".join(member + end for member in added)
