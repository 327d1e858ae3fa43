"""What the lists pages say of each list: its type, its size, and what reads it or adds to it."""

from dataclasses import dataclass, replace

from riskstream.core.errors import RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.project.hashed_lists import list_readers
from riskstream.core.project.model import Project
from riskstream.web.governance.list_views import ListView, ListViews
from riskstream.web.governance.project_files import ProjectFiles, is_writable


@dataclass(frozen=True)
class ListSummary:
    """One list, as the pages show it."""

    name: str
    of: str
    users: list[str]
    adders: list[str]
    size: int | None = None
    """None while a managed list has not been read."""
    file: str | None = None
    """None for a managed list."""
    is_writable: bool = True
    view: ListView | None = None
    problem: str = ""
    """Why a managed list cannot be read."""

    @property
    def is_being_read(self) -> bool:
        return not (self.file or self.problem or (self.view and self.view.is_current))


def summary_of(files: ProjectFiles, name: str) -> ListSummary:
    """Of a list in the project's files."""
    file = files.list_file(name) or files.file
    size = len(files.project.lists.get(name, ()))
    summary = _declared(files.project, name)
    return replace(summary, size=size, file=file.name, is_writable=is_writable(file))


def managed_summary(project: Project, name: str, views: ListViews) -> ListSummary:
    summary = _declared(project, name)
    try:
        view = views.view(project, name)
    except RiskstreamError as error:
        return replace(summary, problem=scrub(str(error)))
    return replace(summary, size=view.size if view else None, view=view)


def _declared(project: Project, name: str) -> ListSummary:
    users, adders = [], []
    for flow in project.flows.values():
        users += [f"{flow.name}: {user}" for user, own in list_readers(flow) if name in own.lists]
        rules = (rule for arm in flow.arms for rule in arm.rules if not rule.shadow)
        adders += [f"{flow.name}: {r.name}" for r in rules for a in r.adds if a.list_name == name]
    typed = project.typed_lists.get(name)
    of = typed.type.name if typed and not typed.is_inferred else ""
    return ListSummary(name, of, list(dict.fromkeys(users)), list(dict.fromkeys(adders)))
