"""What the tools read: a project's archive, change log, journals, Kafka and Redis."""

from riskstream.audit.archive.file_filters import FileFilters
from riskstream.audit.log import AuditLog
from riskstream.core.addresses import service_address
from riskstream.core.project.loader import load_project
from riskstream.core.project.model import FILE_NAME, Project
from riskstream.web.governance.change_log import ChangeLog
from riskstream.web.governance.history import JournalCache
from riskstream.web.keys import KeyStore
from riskstream.web.mcp.answer import CallError


class Sources:
    """A project's stores, with the indexes that are worth keeping from one call to the next."""

    def __init__(self, project: Project) -> None:
        log = AuditLog(project)
        self.project = project
        self.keys = KeyStore(project)
        self.changes = ChangeLog(project)
        self.journals = JournalCache(lambda: self.project)
        self._filters = FileFilters(log.archive)
        self._final_outcomes = log.final_outcomes

    def reload(self) -> None:
        """Reads the project file again, as a client may keep the server running for weeks."""
        project = load_project(self.project.folder, card_key="unused")
        if (project.models, project.archive) != (self.project.models, self.project.archive):
            raise CallError(f"{FILE_NAME} names another model store or archive; restart the server")
        self.project = project

    def kafka(self) -> str:
        """The broker's address. It raises if there is none."""
        return service_address("kafka", self.project.folder, self.project)

    def log(self, kafka: str | None = None) -> AuditLog:
        """The archive, and with a broker's address the decisions that are not in it yet."""
        log = AuditLog(self.project, kafka, filters=self._filters)
        log.final_outcomes = self._final_outcomes
        return log
