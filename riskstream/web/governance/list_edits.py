"""Plans and drafts edits of a list's members, in the project file or in the list's own file."""

from riskstream.core.errors import InputError
from riskstream.core.project.hashed_lists import holds_cards, member_hider
from riskstream.core.project.loader import parse_project
from riskstream.core.project.model import Project
from riskstream.core.project.settings import is_name
from riskstream.core.project.versions import fingerprint
from riskstream.web.governance import yaml_splice
from riskstream.web.governance.card_numbers import hash_cards_in_member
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


class ListMembers:
    """A list's members with their cards hashed."""

    def __init__(self, project: Project, name: str) -> None:
        self._project = project
        self._is_card = holds_cards(project, name)
        self._hide = member_hider(project, name)
        self._by_key = {self.key(member): member for member in project.lists.get(name, ())}

    def key(self, member: str) -> str:
        """What members are compared by: the same for all spellings that rules cannot tell apart."""
        return self._project.hash_card(member) if self._is_card else self.hidden(member)

    def hidden(self, member: str) -> str:
        """The member as it may be shown and stored, with card numbers and details hashed."""
        return hash_cards_in_member(self._project, self._hide(member), self._is_card)

    def __contains__(self, member: str) -> bool:
        return self.key(member) in self._by_key

    def shown(self) -> list[str]:
        return sorted(map(self.hidden, self._by_key.values()))

    def echoed(self, text: str) -> str:
        """What was typed, with cards hashed, to be shown again even if it cannot be used."""
        return "\n".join(self.hidden(line.strip()) for line in text.splitlines())

    def parse(self, text: str) -> list[str]:
        """The members in a form's text, one to a line, hashed and without repeats."""
        lines = [line for line in text.splitlines() if line.strip()]
        if len(lines) > _MAX_MEMBERS:
            raise InputError(f"give at most {_MAX_MEMBERS:,} members at a time")
        if any(len(line) > _MAX_LENGTH for line in lines):
            raise InputError(
                f"a member is longer than {_MAX_LENGTH} characters; put one on each line"
            )
        found = (self.hidden(one_line(line, "a member")) for line in lines)
        return list({self.key(member): member for member in found}.values())


def plan_list_edit(
    files: ProjectFiles, name: str, add: list[str], remove: list[str], is_new: bool
) -> ListEdit:
    """The edit that adds and removes these members. Those already in the list are not added."""
    project = files.project
    if is_new == (name in project.lists):
        raise InputError(f"there is {'already a' if is_new else 'no'} list named '{name}'")
    if not is_name(name):
        raise InputError(
            "a list's name is up to 64 letters, digits and underscores, like vip_shops"
        )
    members = ListMembers(project, name)
    if absent := next((member for member in remove if member not in members), None):
        raise InputError(f"'{absent}' is not in the list, so it cannot be removed")
    if set(map(members.key, add)) & set(map(members.key, remove)):
        raise InputError("a member cannot be both added and removed")
    add = [member for member in add if member not in members]
    counts = [f"{len(own):,} {verb}" for verb, own in (("added", add), ("removed", remove)) if own]
    summary = f"{'Make' if is_new else 'Change'} list {name}: {', '.join(counts) or 'no members'}"
    size = len(project.lists.get(name, ()))
    return ListEdit(name, summary, _base(project, name), size, add, remove)


def draft_list(files: ProjectFiles, edit: ListEdit) -> FileDraft:
    """Applies the edit to the text of the list's file, and checks that nothing else changed."""
    project = files.project
    name = edit.name
    if _base(project, name) != edit.base:
        raise StaleError(f"list {name} has been changed since")
    members = ListMembers(project, name)
    keys = set(map(members.key, edit.removed))
    removed = {member for member in project.lists.get(name, ()) if members.key(member) in keys}
    if file := files.list_file(name):
        if any(member.startswith("#") for member in edit.added):
            raise InputError(f"in {file.name}, a line that begins with # is a comment")
        old = read_exactly(file)
        new = _with_lines(old, edit.added, removed)
        same = {own: new for own in project.list_files if own.resolve() == file.resolve()}
        result = parse_project(files.text, project.folder, drafts=same)
    else:
        file, old = files.file, files.text
        path = ("lists", name)
        places = [n for n, text in enumerate(files.root["lists"][name].texts()) if text in removed]
        new = yaml_splice.remove_items(old, path, places)
        new = yaml_splice.add_items(new, path, edit.added)
        check_rest_is_kept(files, new, path)
        result = parse_project(new, project.folder)
    wanted = (project.lists.get(name, frozenset()) - removed) | set(edit.added)
    if result.lists != {**project.lists, name: wanted}:
        raise yaml_splice.LayoutError
    return FileDraft(file, old, new, result, is_live=True)


def _base(project: Project, name: str) -> str | None:
    return fingerprint(project, sorted(project.lists[name])) if name in project.lists else None


def _with_lines(text: str, added: list[str], removed: set[str]) -> str:
    """A list file's text with members added and removed, keeping its comments and line ends."""
    end = "\r\n" if "\r\n" in text else "\n"
    kept = "".join(line for line in text.splitlines(keepends=True) if line.strip() not in removed)
    if added and kept and not kept.endswith("\n"):
        kept += end
    return kept + "".join(member + end for member in added)
