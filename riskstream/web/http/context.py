"""How a route is declared, and what its handler is given."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import ParamSpec, TypeVar

import msgspec
from aiohttp import web

from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.worker.live_flows import LiveFlows
from riskstream.core.errors import suggest
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import Audit
from riskstream.models.lifecycle.status import STATUS_KEY, DriftStatus
from riskstream.web.governance.approvals import Approvals
from riskstream.web.governance.history import JournalCache
from riskstream.web.governance.jobs import JobRunner
from riskstream.web.governance.list_views import ListViews
from riskstream.web.http.authentication import Authenticator
from riskstream.web.http.problems import RefusedError
from riskstream.web.http.publisher import AckedPublisher
from riskstream.web.keys import READERS, ApiKey, KeyStore, Role
from riskstream.web.reviews.service import ReviewService

T = TypeVar("T")
P = ParamSpec("P")
ANYONE: tuple[Role, ...] = ()
"""The roles of a route that needs no key."""
PRODUCERS: tuple[Role, ...] = ("producer", "admin")
ANALYSTS: tuple[Role, ...] = ("analyst", "admin")
ADMINS: tuple[Role, ...] = ("admin",)
LABELLERS: tuple[Role, ...] = ("producer", "analyst", "admin")
KEY_HOLDERS: tuple[Role, ...] = ("producer", *READERS)
_THREADS = 3
_MAX_JOBS, _MAX_JOBS_PER_KEY = 64, 16


class ServerContext:
    """The connections and services that all requests of one `serve` process share."""

    def __init__(self, flows: LiveFlows) -> None:
        self.flows = flows
        self.kafka = flows.shared.kafka
        self.keyspace = flows.shared.keyspace
        project = self.project
        self.publisher = AckedPublisher(flows.shared.publisher, project.topics["dead_letters"])
        self.auth = Authenticator(KeyStore(project), self.keyspace)
        self.reviews = ReviewService(project, self.kafka)
        self.approvals = Approvals(lambda: self.project)
        self.journals = JournalCache(lambda: self.project)
        self.backtests = JobRunner(project.folder)
        self.threads = ThreadPoolExecutor(_THREADS)
        """Apart from the threads that work out reasons, so that no page holds up a decision."""
        self.list_thread = ThreadPoolExecutor(1)
        """For changes to managed lists, so that blocking a card never waits for a slow page."""
        self.list_views = ListViews()
        self.jobs: list[ApiKey | None] = []
        """The caller of each job that those threads are running or have queued."""
        self.menu: list[Route] = []
        """The routes that the console's sidebar links to."""

    @property
    def project(self) -> Project:
        """The version of the project that this process runs. A reload replaces it."""
        return self.flows.watcher.project

    def repeat(self, name: str, work: Callable[[], Awaitable[None]], every_s: float) -> None:
        """Adds a periodic task. Call it while declaring routes, before the server starts."""
        self.flows.periodic_tasks.append(PeriodicTask(name, work, every_s))

    async def drift_status(self) -> DriftStatus | None:
        """What the drift agent last wrote to Redis. None if that is absent or unreadable."""
        content = await self.keyspace.command("GET", self.keyspace.key(STATUS_KEY))
        try:
            return msgspec.json.decode(content or b"", type=DriftStatus)
        except msgspec.DecodeError:
            return None


@dataclass
class RequestContext:
    """One request, with the caller and the form that the guard found in it."""

    request: web.Request
    server: ServerContext
    caller: ApiKey | None = None
    session: str | None = None
    """The session's token, if the caller came with a cookie and not with a key."""
    form: dict[str, str] = field(default_factory=dict)
    """The fields of a POST to the console, once it is known to come from the console's pages."""
    is_unsaved: bool = False
    """Whether a POST is sure to have changed nothing so far, which an error page then says."""

    @property
    def key(self) -> ApiKey:
        """The caller, on a route that needs a key."""
        assert self.caller, "only a route for anyone has no caller"
        return self.caller

    @property
    def may_change(self) -> bool:
        """Whether the caller may change anything in the console, or propose to."""
        return self.caller is not None and self.caller.role in ANALYSTS

    @property
    def project(self) -> Project:
        return self.server.project

    @property
    def flow(self) -> Flow:
        """The flow that the path names, else the query, else the project's first."""
        flows = self.project.flows
        request = self.request
        name = request.match_info.get("flow") or request.query.get("flow") or next(iter(flows))
        if name not in flows:
            problem = f"the project has no such flow{suggest(name[:100], flows)}"
            raise RefusedError(404, "unknown_flow", problem, "flow")
        return flows[name]

    async def offload(self, work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        """Runs blocking work, such as reading the archive, on a thread. 503 if too much waits."""
        return await self.run_on(self.server.threads, partial(work, *arguments, **named))

    async def run_on(self, threads: ThreadPoolExecutor, job: Callable[[], T]) -> T:
        jobs = self.server.jobs
        if len(jobs) >= _MAX_JOBS or jobs.count(self.caller) >= _MAX_JOBS_PER_KEY:
            raise RefusedError(503, "overloaded", "too many searches are under way")
        jobs.append(self.caller)
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, job)
        finally:
            jobs.remove(self.caller)

    async def find_audit(self, event_id: str, parameter: str, decided_at: str = "") -> Audit:
        """The audit record of an event of this flow, or a 404 that names `parameter`.

        Knowing `decided_at` saves searching the whole archive.
        """
        log = self.server.reviews.log(self.project)
        audit = await self.offload(log.decided_at, self.flow.name, valid_text(event_id), decided_at)
        if not audit:
            problem = "this event has not been decided, or its record was pruned or erased"
            raise RefusedError(404, "unknown_event", problem, parameter)
        return audit


Handler = Callable[[RequestContext], Awaitable[web.Response]]


@dataclass(frozen=True)
class MenuEntry:
    """A link in the console's sidebar."""

    label: str
    icon: str
    """An SVG path on a grid of 24 by 24."""
    also_under: tuple[str, ...] = ()
    """The paths of other pages on which it is highlighted, besides those below its own."""


@dataclass(frozen=True)
class Route:
    """A method and a path, the handler that answers them, and the roles that may call it."""

    method: str
    path: str
    handler: Handler
    roles: Collection[Role]
    menu: MenuEntry | None = None
    is_full: Callable[[Mapping[str, str], ApiKey, int], bool] | None = None
    """Whether to shed a request, by its path's parts, its caller, and how many more of that
    caller's are on their way. It is asked first, so a refusal under overload is cheap.
    """


def valid_text(text: str) -> str:
    """Part of a URL, with '?' for the bytes in it that are not UTF-8."""
    return text.encode(errors="replace").decode()
