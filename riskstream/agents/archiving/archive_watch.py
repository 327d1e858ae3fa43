"""Noticing that the archive has lost its latest files, as when its disk is no longer mounted."""

from contextlib import suppress

from riskstream.audit.archive.chain import heads_of
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.store import Archive
from riskstream.audit.integrity.anchors import anchors_in_kafka
from riskstream.audit.integrity.orders import OrderLog
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Project
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.times import now_us

EVERY_S = 5
"""How often `ArchiveWatch.tick` should be called."""


class ArchiveWatch:
    """Reports a chain's head that was anchored, or was seen, and is no longer in the archive.

    A writer would begin a new archive in an empty folder, and only `audit verify` could tell.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._archive = Archive(project.archive)
        self._expected = set[str]()
        self._pruned = set[str]()
        self._has_anchors = False
        self._started_us = now_us()

    def tick(self) -> None:
        """Reports or clears the impairment. It blocks."""
        if not self._has_anchors:
            anchors = anchors_in_kafka(self._project, load_keyring(self._project.folder))
            self._expected |= anchors.files_since(self._started_us)
            self._has_anchors = not anchors.failure
        heads = {head.file for head in heads_of(self._archive)}
        missing = {name for name in self._expected - self._pruned if not self._archive.has(name)}
        if missing:
            with suppress(RiskstreamError):  # Orders that cannot be trusted excuse nothing.
                self._pruned = {n for o in OrderLog(self._project).orders for n in o.removes}
            missing -= self._pruned
        self._expected = missing | heads
        if not missing:
            return IMPAIRMENTS.clear("archive_incomplete", "")
        text = (
            f"the archive at {self._archive.name} has lost files, such as {min(missing)}; check "
            "that its disk is mounted, put them back, and run: riskstream audit verify"
        )
        IMPAIRMENTS.report("archive_incomplete", "", text)
