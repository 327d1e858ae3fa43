"""Running every area's checks side by side, under one time limit."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from msgspec import Struct

from riskstream.cli.doctor.data_sources import check_data_sources
from riskstream.cli.doctor.kafka import check_kafka
from riskstream.cli.doctor.keys import check_keys
from riskstream.cli.doctor.redis import check_redis
from riskstream.cli.doctor.servers import check_schema_registry, check_triton
from riskstream.cli.doctor.stores import check_archive, check_models
from riskstream.cli.doctor.webhooks import check_webhooks
from riskstream.core.errors import RiskstreamError
from riskstream.core.findings import Finding, failure
from riskstream.core.privacy import scrub
from riskstream.core.project.model import Project
from riskstream.web.sso.check import check_single_sign_on

Checks = Callable[[Project], Iterable[Finding]]
AREAS: dict[str, Checks] = {
    "kafka": check_kafka,
    "redis": check_redis,
    "triton": check_triton,
    "schema_registry": check_schema_registry,
    "archive": check_archive,
    "models": check_models,
    "keys": check_keys,
    "data_sources": check_data_sources,
    "webhooks": check_webhooks,
    "single_sign_on": check_single_sign_on,
}
_REST = Finding(
    "the rest", "not_checked", "this area's other checks could not run", "mend that, and run again"
)


class Report(Struct, kw_only=True):
    """All that `doctor` found, by area."""

    schema: Literal[1] = 1
    ok: bool
    """Whether no check failed."""
    areas: dict[str, list[Finding]]
    unfinished: list[str]
    """The areas that ran out of time. Their threads are still waiting."""


def examine(project: Project, timeout_s: float, areas: Mapping[str, Checks] = AREAS) -> Report:
    found: dict[str, list[Finding]] = {area: [] for area in areas}
    threads = {
        area: threading.Thread(target=_run, args=(checks, project, found[area]), daemon=True)
        for area, checks in areas.items()
    }
    deadline = time.monotonic() + timeout_s
    for thread in threads.values():
        thread.start()
    for thread in threads.values():
        thread.join(max(deadline - time.monotonic(), 0))
    unfinished = [area for area, thread in threads.items() if thread.is_alive()]
    found = {area: list(findings) for area, findings in found.items()}
    for area in unfinished:
        remedy = "check that it is up and can be reached from here, or raise --timeout"
        found[area] += [Finding("access", "failed", f"no answer in {timeout_s:g} s", remedy), _REST]
    has_failed = any(own.status == "failed" for findings in found.values() for own in findings)
    return Report(ok=not has_failed, areas=found, unfinished=unfinished)


def _run(checks: Checks, project: Project, findings: list[Finding]) -> None:
    """Adds each finding as it comes, so that those before an error or a hang are kept."""
    try:
        for finding in checks(project):
            findings.append(finding)
    except RiskstreamError as error:
        findings += [failure("access", error), _REST]
    except Exception as error:  # A check that breaks must not pass, nor hide the other areas.
        text = scrub(f"the check itself failed with {error!r}")
        findings += [Finding("access", "failed", text, "report this as a bug"), _REST]
