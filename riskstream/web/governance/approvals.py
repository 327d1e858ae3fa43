"""The one way to make a change: who may, whether it waits for an approval, and its record."""

from collections.abc import Callable
from functools import lru_cache

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import FILE_NAME, Project
from riskstream.core.project.reloading import check_reloadable
from riskstream.core.project.settings import Setting
from riskstream.decisions.checks.flow_tests import require_passing_tests
from riskstream.web.governance.change_log import ChangeEntry, ChangeLog, Step
from riskstream.web.governance.edits import (
    Edit,
    EntryEdit,
    FileEdit,
    ForbiddenError,
    ListEdit,
    ModelMove,
    SavedTest,
    StaleError,
    TableEdit,
)
from riskstream.web.governance.entry_edits import check_entries, write_entries
from riskstream.web.governance.list_edits import draft_list
from riskstream.web.governance.model_moves import check_move, make_move
from riskstream.web.governance.project_files import FileDraft, ProjectFiles, read_exactly, replacing
from riskstream.web.governance.rule_edits import draft_rules
from riskstream.web.governance.saved_tests import draft_test
from riskstream.web.governance.table_edits import draft_table
from riskstream.web.keys import ApiKey, is_same_person

_MAX_WAITING = 50
"""So many of one analyst's proposals may wait at a time."""


def draft_of(files: ProjectFiles, edit: FileEdit) -> FileDraft:
    """The file text and the project that an edit would give. Raises if that is not valid."""
    if isinstance(edit, ListEdit):
        return draft_list(files, edit)
    if isinstance(edit, TableEdit):
        return draft_table(files, edit)
    return draft_test(files, edit) if isinstance(edit, SavedTest) else draft_rules(files, edit)


def is_author(proposal: ChangeEntry, key: ApiKey) -> bool:
    """Whether the key is the proposer's, or another of the same person's."""
    return proposal.key_id == key.id or is_same_person(proposal.by, key.name)


class Approvals:
    """Applies, proposes and settles changes, one at a time, and logs each step."""

    def __init__(self, running: Callable[[], Project]) -> None:
        """`running` gives the version of the project that the server runs."""
        self._running = running
        self.log = ChangeLog(running())

    def submit(self, edit: Edit, key: ApiKey, stamp: str | None = "") -> ChangeEntry:
        """Applies an edit, or proposes it if it needs an admin's approval.

        `stamp` is that of the files when the person saw them, or None if that does not matter.
        """
        if key.role not in ("analyst", "admin"):
            raise ForbiddenError("only an analyst or an admin can make or propose a change")
        if key.role == "analyst":
            self.log.waiting()  # A long log is read before the lock, for which admins would wait.
        with self.log.lock():
            draft = self.check(edit, stamp)
            if self._needs_approval(edit, draft, key):
                return self._propose(edit, key)
            return self._apply(edit, draft, key, None)

    def propose(self, edit: EntryEdit, key: ApiKey) -> ChangeEntry:
        """Proposes an edit of a managed list, even if the caller could have applied it."""
        self.log.waiting()
        with self.log.lock():
            self.check(edit)
            return self._propose(edit, key)

    def approve(self, number: int, key: ApiKey) -> ChangeEntry:
        """Applies a waiting proposal on behalf of an admin who is not its author."""
        if key.role != "admin":
            raise ForbiddenError("only an admin can approve a proposal")
        with self.log.lock():
            proposal = self._waiting(number)
            if is_author(proposal, key):
                raise ForbiddenError("a proposal needs the approval of an admin of another name")
            return self._apply(proposal.edit, self.check(proposal.edit), key, proposal)

    def close(self, number: int, key: ApiKey, remark: str) -> ChangeEntry:
        """Ends a proposal unapplied: its author withdraws it, and any other admin rejects it."""
        with self.log.lock():
            proposal = self._waiting(number)
            is_own = is_author(proposal, key)
            if not is_own and key.role != "admin":
                raise ForbiddenError("only an admin can reject somebody else's proposal")
            step: Step = "withdrawn" if is_own else "rejected"
            return self.log.append(step, key, proposal.edit, number, remark)

    def check(self, edit: Edit, stamp: str | None = None) -> FileDraft | None:
        """Raises if the edit could not be made now. Returns its draft, if it changes a file."""
        if isinstance(edit, ModelMove):
            check_move(self._running(), edit)
            return None
        if isinstance(edit, EntryEdit):
            check_entries(self._running(), edit)
            return None
        return self._draft(edit, stamp)

    def _needs_approval(self, edit: Edit, draft: FileDraft | None, key: ApiKey) -> bool:
        if draft and not draft.is_live:
            return False
        if key.role != "admin":
            return True
        # An admin's rollback never waits: it ends an incident, and goes back to what was in use.
        is_rollback = isinstance(edit, ModelMove) and edit.action == "roll_back"
        return not is_rollback and self._needs_second_admin(draft)

    def _propose(self, edit: Edit, key: ApiKey) -> ChangeEntry:
        waiting = self.log.waiting()
        if same := next((entry for entry in waiting if entry.edit == edit), None):
            if isinstance(edit, EntryEdit):  # A program may send its request again.
                return same
            raise StaleError(f"this change is already waiting, as proposal {same.number}")
        if key.role != "admin" and sum(is_author(own, key) for own in waiting) >= _MAX_WAITING:
            raise InputError(
                f"{_MAX_WAITING} of your proposals are waiting; have an admin settle some, "
                "or withdraw some"
            )
        return self.log.append("proposed", key, edit)

    def _needs_second_admin(self, draft: FileDraft | None) -> bool:
        """Whether the running project asks for one, or its file, which may not be taken up yet."""
        running = self._running()
        if running.console.second_approver:
            return True
        if draft:
            return draft.project.console.second_approver
        try:
            return _asks_for_second_admin(read_exactly(running.folder / FILE_NAME))
        except InputError:
            # No process takes up such a file, and it must not keep a card unblocked.
            return False

    def _waiting(self, number: int) -> ChangeEntry:
        if not (found := next((e for e in self.log.waiting() if e.number == number), None)):
            raise StaleError(f"proposal {number} is not waiting for approval")
        return found

    def _draft(self, edit: FileEdit, stamp: str | None) -> FileDraft:
        """The edit's draft against the files on disk. A `stamp` of None accepts any version of
        them.
        """
        files = ProjectFiles.read(self._running().folder)
        if stamp not in (None, files.stamp(edit.name if isinstance(edit, ListEdit) else "")):
            raise StaleError(
                "the project's files have changed since this page was shown, so nothing was "
                "saved; check your text against what is in force now, and send it again"
            )
        try:
            check_reloadable(self._running(), files.project)
        except InputError as error:
            raise InputError(f"{error}; until then no change takes effect") from None
        draft = draft_of(files, edit)
        if draft.new == draft.old:
            raise InputError("this would change nothing")
        require_passing_tests(draft.project)
        return draft

    def _apply(
        self, edit: Edit, draft: FileDraft | None, key: ApiKey, proposal: ChangeEntry | None
    ) -> ChangeEntry:
        step: Step = "approved" if proposal else "applied"
        about = proposal.number if proposal else None
        by = f"{proposal.by} with {key.name}" if proposal else key.name
        if isinstance(edit, EntryEdit):
            record = self.log.append(step, key, edit, about)
            try:
                write_entries(self._running(), edit, by)
            except RiskstreamError as error:
                self.log.append("failed", key, edit, record.number, str(error))
                raise
            return record
        if isinstance(edit, ModelMove):  # The journal has it even if the log then fails.
            journal = make_move(self._running(), edit, by)
            return self.log.append(step, key, edit, about, journal=journal)
        assert draft
        entry = None
        try:
            with replacing(draft):  # The record comes first, so no change is ever without one.
                entry = self.log.append(step, key, edit, about)
        except InputError as error:
            if entry:
                self.log.append("failed", key, edit, entry.number, str(error))
            raise
        return entry


@lru_cache(1)
def _asks_for_second_admin(project_text: str) -> bool:
    if "second_approver" not in project_text:  # A large file takes seconds to parse.
        return False
    return Setting.parse(project_text, FILE_NAME)["console"]["second_approver"].flag()
