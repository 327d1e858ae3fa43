"""Comments on a decision, kept in `<models>/.reviews/comments/<ab>/<case>.json`."""

from typing import Literal

from msgspec import Struct

from riskstream.audit.reviews.store import ReviewFiles
from riskstream.core.errors import InputError
from riskstream.core.project.model import Project
from riskstream.inference.registry.rollout import pretty_json

MOST_COMMENTS = 200


class Comment(Struct, kw_only=True):
    """What someone wrote about a decision: a remark, an appeal's grounds, or why it failed."""

    kind: Literal["comment", "appeal", "upheld"] = "comment"
    by: str
    at: str
    text: str


class _Comments(Struct, kw_only=True):
    format: Literal[1] = 1
    comments: list[Comment]


class CommentStore:
    """A project's comments. One is never changed, and only an erasure removes it."""

    def __init__(self, project: Project) -> None:
        self._files = ReviewFiles(project)

    def of(self, case: str) -> list[Comment]:
        """The case's comments, the earliest first."""
        stored = self._files.load(_path(case), _Comments)
        return stored.comments if stored else []

    def add(self, case: str, comment: Comment) -> None:
        """Adds a comment, unless it repeats the last one, as a second click would."""
        with self._files.case_lock(case):
            comments = self.of(case)
            last = [(own.kind, own.by, own.text) for own in comments[-1:]]
            if last == [(comment.kind, comment.by, comment.text)]:
                return
            # Each kind has its own limit, so remarks cannot crowd out an appeal. An open appeal
            # can always be answered.
            alike = sum(own.kind == comment.kind for own in comments)
            if comment.kind != "upheld" and alike >= MOST_COMMENTS:
                raise InputError(f"a case holds at most {MOST_COMMENTS} {comment.kind}s")
            self._files.write(_path(case), pretty_json(_Comments(comments=[*comments, comment])))

    def erase(self, case: str) -> int:
        """Removes the case's comments, and counts them."""
        if count := len(self.of(case)):
            with self._files.case_lock(case):
                self._files.delete(_path(case))
        return count


def _path(case: str) -> str:
    return f"comments/{case[:2]}/{case}.json"
