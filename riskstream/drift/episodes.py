"""Drift episodes: one alert when drift begins, one when it worsens, and one when it ends."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from riskstream.core.records import DriftAlert, DriftKind, Movement, Severity
from riskstream.core.times import format_time, now_us

_NAMED = 3
_LISTED = 50
_HEADINGS: dict[DriftKind, tuple[str, str]] = {
    "data_quality": ("Data looks broken", "Data looks sound again"),
    "population": ("Traffic has changed", "Traffic is back to normal"),
    "performance": ("The model is doing worse", "The model's loss is back to normal"),
}


class DriftEvidence(Struct, frozen=True):
    """One input's movement, with a phrase for the alert's summary and its estimated onset."""

    movement: Movement
    phrase: str
    onset_us: float | None


class StreamPosition(NamedTuple):
    """A point in the stream: the number of events so far, and the event time there."""

    row: int
    time_us: float | None


class Episode(Struct):
    """One stretch of drift of one kind, whose alerts share an id."""

    alert_id: str
    kind: DriftKind
    severity: Severity
    """The worst severity that it has had."""
    began_us: float | None
    critical_since_us: float | None = None
    """The event time since which it has been critical without a break."""
    summary: str = ""
    sequence: int = 0
    features: list[Movement] = []
    fields: set[str] = set()
    """The raw fields that have broken in it."""
    broken_row: int = 0
    """The last row at which one of them was broken."""
    calm_from: StreamPosition | None = None
    """Since when nothing has moved."""
    reference: str | None = None
    """The fingerprint of the reference against which its first field broke."""
    usual_decline_rate: float | None = None
    """Of the live events before it began. None if too few of them were seen."""
    segment: str | None = None


class EpisodeTracker:
    """Keeps the open episodes, at most one of each kind, and writes their alerts."""

    def __init__(self, flow: str | None, model: str | None) -> None:
        self._flow = flow
        self._model = model
        self.open: dict[DriftKind, Episode] = {}
        self.opened = 0

    def report(
        self,
        kind: DriftKind,
        severity: Severity,
        evidence: Sequence[DriftEvidence],
        at: StreamPosition,
        decline_rate: float | None,
        earlier_rate: float | None = None,
        segment: str | None = None,
    ) -> DriftAlert:
        """Opens an episode, or worsens the open one. The weightiest evidence comes first.

        `earlier_rate` is the decline rate before the onset, and `segment` is where the first
        piece of evidence is strongest.
        """
        onset_us = evidence[0].onset_us
        if not (episode := self.open.get(kind)):
            self.opened += 1
            identity = repr((self._flow, self._model, kind, self.opened, at.row, onset_us))
            alert_id = blake2b(identity.encode(), digest_size=12).hexdigest()
            # While another episode is open, the events before this one were not usual either.
            usual = next((own.usual_decline_rate for own in self.open.values()), earlier_rate)
            episode = Episode(alert_id, kind, severity, onset_us, usual_decline_rate=usual)
            self.open[kind] = episode
        episode.severity = severity
        episode.calm_from = None
        episode.features = [each.movement for each in evidence[:_LISTED]]
        phrases = [each.phrase for each in evidence[:_NAMED]]
        episode.segment = segment
        if segment and not evidence[0].movement.segment:
            phrases[0] += f", most of all for {segment}"
        if more := len(evidence) - len(phrases):
            phrases.append(f"{more} more moved")
        episode.summary = _sentence(episode, _HEADINGS[kind][0], phrases, decline_rate)
        return self._alert(episode, at, decline_rate)

    def set_critical(self, kind: DriftKind, is_critical: bool, at: StreamPosition) -> None:
        """Starts or stops the clock of how long an open episode has been critical."""
        episode = self.open[kind]
        if not is_critical or episode.severity != "critical":
            episode.critical_since_us = None
        elif episode.critical_since_us is None:
            episode.critical_since_us = at.time_us

    def resolve(
        self,
        kind: DriftKind,
        at: StreamPosition,
        decline_rate: float | None,
        why: str | None = None,
    ) -> DriftAlert:
        """Closes an episode. `why` gives the reason, if it is not that the drift has ended."""
        episode = self.open.pop(kind)
        names = list(dict.fromkeys(movement.name for movement in episode.features))
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        about = f"the alert on {', '.join(names[:_NAMED])}{more} is over"
        heading = f"Closed because {why}" if why else _HEADINGS[kind][1]
        episode.summary = _sentence(episode, heading, [about], decline_rate)
        return self._alert(episode, at, decline_rate)

    def _alert(
        self, episode: Episode, at: StreamPosition, decline_rate: float | None
    ) -> DriftAlert:
        episode.sequence += 1
        return DriftAlert(
            alert_id=episode.alert_id,
            sequence=episode.sequence,
            flow=self._flow,
            model=self._model,
            state="open" if episode.kind in self.open else "resolved",
            severity=episode.severity,
            kind=episode.kind,
            detected_at=format_time(now_us()),
            summary=episode.summary,
            features=episode.features,
            action="check_upstream" if episode.kind == "data_quality" else "none",
            event_time=None if at.time_us is None else format_time(at.time_us),
            began_at=None if episode.began_us is None else format_time(episode.began_us),
            row=at.row,
            decline_rate_before=episode.usual_decline_rate,
            decline_rate_after=decline_rate,
            segment=episode.segment,
        )


def _sentence(
    episode: Episode, heading: str, phrases: list[str], decline_rate: float | None
) -> str:
    if decline_rate is not None:
        usual = episode.usual_decline_rate
        usually = "" if usual is None else f" (usually {percent(usual)})"
        phrases = [*phrases, f"the decline rate is {percent(decline_rate)}{usually}"]
    return f"{heading}: {'; '.join(phrases)}."


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 or share == 0 else f"{100 * share:.2g}%"
