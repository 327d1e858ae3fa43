"""Reloads the project file, and the files that it names, while a process runs."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.project.loader import load_project
from riskstream.core.project.model import FILE_NAME, Project
from riskstream.core.project.reloading import check_reloadable
from riskstream.core.project.versions import list_versions, project_version
from riskstream.core.runtime.impairments import IMPAIRMENTS

log = logging.getLogger(__name__)
_RETRY_S = 10
_MAX_REFUSAL = 350
FileStamp = tuple[int, int, int] | None


class ProjectWatcher:
    """Holds the version of a project that the process runs, and offers it each newer one.

    A version is refused if it has an error, needs a restart, or cannot be put to use. The running
    one then stays, and the refusal is an impairment until a version is taken up.
    """

    def __init__(self, project: Project, still_s: float = 0.4) -> None:
        """The files are read once they have stood still for `still_s` seconds.

        An editor may be halfway through writing one, and half a list of rules is valid YAML.
        """
        self.project = project
        self.lists = list_versions(project)
        self.version = project_version(project, self.lists)
        self.refusal: str | None = None
        self._still_s = still_s
        self._offer: Project | None = None
        self._seen: list[FileStamp] = []
        self._loaded: list[FileStamp] = []
        self._seen_at = self._loaded_at = 0.0
        self._reading = threading.Lock()

    async def follow(self, adopt: Callable[[Project], Awaitable[None]]) -> None:
        """Has `adopt` put a newer version to use, if there is one. It raises to refuse it."""
        await asyncio.to_thread(self.refresh)
        project, self._offer = self._offer, None
        if not project:
            return
        lists = await asyncio.to_thread(list_versions, project)
        try:
            await adopt(project)
        except Exception as error:
            if not isinstance(error, RiskstreamError):
                log.exception("reloading failed")
            self._refuse(error)
            return
        self.project = project
        self.lists = lists
        self.version = project_version(project, lists)
        self.refusal = None
        IMPAIRMENTS.clear("reload_refused", "")

    def refresh(self) -> None:
        """Reads the files if they have changed, and keeps a valid version for `follow`."""
        with self._reading:
            now = time.monotonic()
            if (stamps := self._stamps()) != self._seen:
                self._seen, self._seen_at = stamps, now
            # What was wrong may be a model, a service, or a file that is not yet watched.
            is_retry = self.refusal and now > self._loaded_at + _RETRY_S
            if now - self._seen_at < self._still_s or (stamps == self._loaded and not is_retry):
                return
            self._loaded, self._loaded_at = stamps, now
            self._offer = None
            try:
                project = load_project(self.project.folder, card_key="required")
                check_reloadable(self.project, project)
            except InputError as error:
                self._refuse(error)
                return
            if self._stamps() == stamps:
                self._offer = project

    def _refuse(self, error: Exception) -> None:
        earlier = self.refusal
        self.refusal = scrub(str(error) or repr(error))[:_MAX_REFUSAL]
        text = f"{self.refusal}; the running policy stays, and no later change takes effect"
        if earlier and earlier != self.refusal:  # An impairment logs only its first text.
            log.warning("%s", text)
        IMPAIRMENTS.report("reload_refused", "", text)

    def _stamps(self) -> list[FileStamp]:
        project = self.project
        tables = (table.file for table in project.tables.values() if table.file)
        files = [project.folder / FILE_NAME, *project.list_files, *project.plugins.files, *tables]
        files += (file for flow in project.flows.values() for file in flow.table_files)
        return list(map(file_stamp, files))


def file_stamp(file: Path) -> FileStamp:
    """What changes when the file does: its inode, its time and its size."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
