"""The drift agent's status, which it writes to Redis every second for commands and the console."""

import asyncio
from datetime import UTC

import msgspec
from msgspec import Struct

from riskstream.core.addresses import service_address
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.runtime.background_lag import LIMITS_S
from riskstream.core.times import SECOND, format_time, parse_moment
from riskstream.drift.estimates import WeekEstimate
from riskstream.drift.histograms import InputHistogram
from riskstream.inference.registry.rollout import RolloutState
from riskstream.models.lifecycle.challenger_stats import ChallengerStatus

STATUS_KEY = "drift-status"
CURRENT_S = 30
"""For how long what the drift agent has checked counts as the present state."""


class OpenAlert(Struct):
    """A drift alert that has not been resolved."""

    alert_id: str
    kind: str
    severity: str
    summary: str


class FlowStatus(Struct, kw_only=True, omit_defaults=True):
    """One flow's open alerts, challenger and input histograms."""

    events: int
    event_time: str | None
    alerts: list[OpenAlert]
    remarks: list[str]
    challenger: ChallengerStatus | None
    is_training: bool
    is_watched: bool = True
    is_paused: bool = False
    """Whether window features and the score are unwatched, as some window lacks history."""
    has_too_few_events: bool = False
    """Whether the champion's monitor has yet to see enough events to raise an alert."""
    spreads: list[InputHistogram] = []
    estimates: list[WeekEstimate] = []
    """The champion's latest weeks, the latest first."""


class DriftStatus(Struct, kw_only=True):
    """Every flow's status at `time`, and whether the agent was behind on the audit topic."""

    format: int = 1
    time: str
    is_behind: bool
    flows: dict[str, FlowStatus]
    checked_until: str | None = None
    """All decisions up to this time have been checked. If absent, it is `time`."""
    labels_lag_s: float = 0

    @property
    def checked_s(self) -> float:
        return parse_moment(self.checked_until or self.time, UTC) / SECOND

    def staleness(self, now_s: float) -> str | None:
        """Since when and why this status does not describe the present, or None if it does."""
        written_s = parse_moment(self.time, UTC) / SECOND
        if now_s - written_s > CURRENT_S:
            since_s, cause = self.checked_s, "the drift agent is silent"
        elif now_s - self.checked_s > CURRENT_S:
            since_s, cause = self.checked_s, "the drift agent is behind"
        elif self.labels_lag_s > LIMITS_S["labels"]:
            since_s, cause = written_s - self.labels_lag_s, "labels are behind"
        else:
            return None
        return f"since {format_time(since_s * SECOND)[:19].replace('T', ' ')} UTC: {cause}"


def why_unknown(status: DriftStatus | None, flow: str, now_s: float) -> str | None:
    """Why nobody can say that the flow has no further alert, as words to follow "unknown, "."""
    if not status or flow not in status.flows:
        return "since no drift agent has reported on this flow"
    if stale := status.staleness(now_s):
        return stale
    if not status.flows[flow].is_watched:
        return "since the flow has no model with a drift reference"
    if status.flows[flow].is_paused:
        return "since window features and the score are not watched while a window lacks history"
    if status.flows[flow].has_too_few_events:
        return "since the champion has decided too few events to tell"
    return None


def current_trial(
    status: DriftStatus | None, flow: str, rollout: RolloutState, now_s: float
) -> ChallengerStatus | None:
    """What the drift agent last said of the challenger, if that was about its present stage.

    It is not ready on a stale status, or while the journal has a hold on it.
    """
    if not status or flow not in status.flows or not (own := rollout.challenger):
        return None
    trial = status.flows[flow].challenger
    if not trial or (trial.model, trial.stage) != (f"{flow}/{own.version}", own.stage):
        return None
    stale = status.staleness(now_s)
    return trial.held(rollout.hold(own.version) or (stale and f"its state is unknown, {stale}"))


def read_status(project: Project) -> DriftStatus | None:
    """The latest status, or None if no drift agent has written one."""

    async def read() -> bytes | None:
        redis = service_address("redis", project.folder, project)
        opened = open_keyspace(redis, project.name, tags=project.redis_tags, check="compare")
        async with opened as keyspace:
            content: bytes | None = await keyspace.command("GET", keyspace.key(STATUS_KEY))
            return content

    content = asyncio.run(read())
    try:
        return msgspec.json.decode(content, type=DriftStatus) if content else None
    except msgspec.DecodeError as error:
        raise RiskstreamError(f"the drift agent's status cannot be read: {error}") from None
