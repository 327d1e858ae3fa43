"""The drift monitor: events and labels in, alerts out.

Traffic is judged at the end of every block of 64 events, counted from the stream's start, so the
alerts do not depend on how it is cut into batches.
"""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType

import numpy as np
from msgspec import Struct

from riskstream.core.codec import pack, unpack
from riskstream.core.columns import Columns, Mask, Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.sections.drift import DriftSettings
from riskstream.core.readers.label_delays import LabelDelays
from riskstream.core.records import DriftAlert, DriftKind, Severity
from riskstream.core.times import MINUTE
from riskstream.core.watermark import watermark_us
from riskstream.drift.episodes import DriftEvidence, Episode, EpisodeTracker, StreamPosition
from riskstream.drift.estimates import BadPayments, WeekEstimate, estimate_weeks
from riskstream.drift.histograms import InputHistogram
from riskstream.drift.loss import LOSS, LossDetector, LossState
from riskstream.drift.reference import SCORE, DriftReference
from riskstream.drift.traffic.bins import BLOCK
from riskstream.drift.traffic.causes import Causes, classify_causes
from riskstream.drift.traffic.detector import TrafficDetector, TrafficState, parts
from riskstream.drift.traffic.quality import WINDOW
from riskstream.drift.traffic.windows import CRITICAL
from riskstream.drift.volume import VOLUME, VolumeDetector, VolumeState

LEAST_EVENTS = WINDOW + 2 * BLOCK
"""Until it has seen so many events, a monitor's silence says nothing about the data."""
_FORMAT = 1
_LEAST_USUAL_EVENTS = 200
_CALM_WINDOWS = 4
_CALM_US = 15 * MINUTE
_CALM_EVENTS_AT_MOST = 1_000_000
"""Enough calm on its own, in case event time stands still."""


class _MonitorState(Struct):
    """What a monitor saves to go on after a restart, with its reference's fingerprint."""

    fingerprint: str
    model: str | None
    episodes: list[Episode]
    opened: int
    traffic: TrafficState
    volume: VolumeState
    loss: LossState


class DriftMonitor:
    """Watches one flow's traffic, volume and loss against a reference, and raises alerts."""

    def __init__(
        self,
        reference: DriftReference,
        settings: DriftSettings,
        *,
        flow: str | None = None,
        model: str | None = None,
        sources: Mapping[str, frozenset[str]] = MappingProxyType({}),
        state: bytes | None = None,
        delays: LabelDelays | None = None,
    ) -> None:
        """`sources` gives the raw fields behind each computed column. All other columns are raw."""
        if not {item.name for item in reference.inputs} - settings.ignore:
            raise InputError("every column is ignored, so there is nothing to watch for drift")
        # The reference itself is not kept, as its values are many megabytes.
        self._fingerprint = reference.fingerprint
        self._flat = {item.name for item in reference.inputs if reference.is_flat(item.name)}
        self._settings = settings
        self._model = model
        self._sources = sources
        self._traffic = TrafficDetector(reference, settings, {*sources, SCORE})
        self._episodes = EpisodeTracker(flow, model)
        volume_baseline = None if VOLUME in settings.ignore else reference.volume_baseline
        self._volume = VolumeDetector(volume_baseline, VolumeState()) if volume_baseline else None
        self._loss = LossDetector(reference.loss, LossState(), delays)
        self._reference_loss = reference.loss
        self._delays = delays
        self._last_causes: tuple[object, Causes] | None = None
        self.remarks = list(self._traffic.remarks)
        if reference.events_a_month is not None and reference.volume_baseline is None:
            self.remarks.append("the reference spans under two days, so volume is not watched")
        if state is not None:
            self._restore(unpack(state, _MonitorState, _FORMAT, "the drift monitor's state"))

    @property
    def episodes(self) -> list[Episode]:
        return list(self._episodes.open.values())

    @property
    def data_quality(self) -> Episode | None:
        """The open episode of broken data."""
        return self._open("data_quality")

    @property
    def unverifiable(self) -> set[str]:
        """The broken fields that this reference has no sound values of, so cannot see mended."""
        if not (episode := self.data_quality):
            return set()
        known = episode.fields.intersection(self._traffic.names)
        if episode.reference not in (None, self._fingerprint):
            # The new champion may have been trained on the broken data.
            known = known - self._flat
        return episode.fields - known - self._settings.ignore

    @property
    def watched(self) -> int:
        """The number of events so far."""
        return self._traffic.all.ring.end

    def histograms(self) -> list[InputHistogram]:
        """Returns each input's histogram in the reference and in the latest events."""
        return self._traffic.histograms()

    def update(
        self,
        columns: Columns,
        times_us: Numbers | None,
        declined: Mask | None,
        paused: Collection[str] = (),
    ) -> list[DriftAlert]:
        """Takes a batch of events, and returns the alerts that it raises.

        Columns that are paused or absent are not judged for these events.
        """
        given = (*columns.values(), times_us, declined)
        alerts = []
        for part in parts(next((len(each) for each in given if each is not None), 0)):
            for end in self._traffic.add(columns, part, times_us, declined, paused):
                if self._volume and len(block_us := self._block_times(end)):
                    self._volume.add(block_us, self._is_silenced(block_us[0], block_us[-1]))
                if self._traffic.findings or self._episodes.open or self._volume_moved:
                    alerts += self._judge(self._position(end))
        return alerts

    def add_decisions(self, times_us: Numbers, scores: Numbers) -> None:
        """Takes the times and scores of the model's events that were not declined."""
        self._loss.add(times_us, scores)

    def check_loss(self, bad_times_us: Numbers, bad_scores: Numbers) -> list[DriftAlert]:
        """Checks the loss. Each call takes all of the model's events that are known to be bad."""
        if LOSS in self._settings.ignore:
            if not self._open("performance"):
                return []
            return [self._resolve("performance", self._position(self.watched), "loss is ignored")]
        if not self._loss.check(bad_times_us, bad_scores):
            return []
        rise, evidence = self._loss.state.rise, self._loss.evidence
        at = StreamPosition(self.watched, self._loss.state.latest_us)
        episode = self._open("performance")
        if not rise or not evidence:
            return [self._resolve("performance", at)] if episode else []
        alerts = []
        if not episode or (rise.is_critical and episode.severity != "critical"):
            alerts.append(self._report("performance", rise.is_critical, [evidence], at))
        self._episodes.set_critical("performance", rise.is_critical, at)
        return alerts

    def estimates(self, bad: BadPayments) -> list[WeekEstimate]:
        """Returns how the latest weeks should end, once their labels are in."""
        if not self._delays or LOSS in self._settings.ignore:
            return []
        return estimate_weeks(self._loss.state, self._delays, self._reference_loss, bad)

    def idle(self, now_us: float) -> list[DriftAlert]:
        """Checks for a stop in traffic, given that no event has come until this event time."""
        block_us = self._block_times(self.watched)
        if not self._volume or not len(block_us) or self._open("data_quality"):
            return []
        ended = (s.until_us for s in self._settings.silences if s.from_us <= now_us)
        last_us = max([block_us[block_us <= now_us].max(initial=block_us[0]), *ended])
        if not (stop := self._volume.stop(float(last_us), float(now_us))):
            return []
        at = StreamPosition(self.watched, float(now_us))
        earlier = self._earlier_decline_rate(at, stop)
        return [self._episodes.report("data_quality", "warning", [stop], at, None, earlier)]

    def close(self, why: str) -> list[DriftAlert]:
        """Resolves the episodes that are about this model. Broken data is for the next to adopt."""
        at = self._position(self.watched)
        kinds = [kind for kind in self._episodes.open if kind != "data_quality"]
        return [self._resolve(kind, at, why) for kind in kinds]

    def adopt(self, episode: Episode) -> None:
        """Takes over another monitor's episode, which stays open until this one sees calm."""
        episode.calm_from = None
        episode.broken_row = self.watched
        self._episodes.open[episode.kind] = episode

    def loss_state(self) -> bytes:
        return pack(self._loss.state, _FORMAT)

    def resume_loss(self, state: bytes) -> None:
        """Goes on from what an earlier monitor of the same model had seen of its loss."""
        self._loss.state = unpack(state, LossState, _FORMAT, "the loss detector's state")

    def state(self) -> bytes:
        """Returns the bytes from which a new monitor goes on where this one is."""
        saved = _MonitorState(
            self._fingerprint,
            self._model,
            self.episodes,
            self._episodes.opened,
            self._traffic.save(),
            self._volume.state if self._volume else VolumeState(),
            self._loss.state,
        )
        return pack(saved, _FORMAT)

    def _restore(self, saved: _MonitorState) -> None:
        is_same = saved.fingerprint == self._fingerprint
        try:
            self._traffic.restore(saved.traffic, is_same)
        except ValueError as error:
            raise InputError(f"the drift monitor's state is damaged: {error}") from None
        self._episodes.open = {episode.kind: episode for episode in saved.episodes}
        self._episodes.opened = saved.opened
        if self._volume:
            self._volume.state = saved.volume
        if saved.model == self._model and (is_same or saved.model):
            self._loss.state = saved.loss

    def _judge(self, at: StreamPosition) -> list[DriftAlert]:
        causes = self._causes(at)
        return self._judge_data(causes, at) + self._judge_population(causes, at)

    def _judge_data(self, causes: Causes, at: StreamPosition) -> list[DriftAlert]:
        """Opens, worsens or resolves the episode of broken data."""
        alerts = []
        episode = self._open("data_quality")
        # A further field worsens the episode: whoever is fixing the first must hear of it.
        new = causes.fields - (episode.fields if episode else set())
        if new and (evidence := self._traffic.evidence(causes.data_quality, at.row)):
            alerts.append(self._report("data_quality", True, evidence, at))
            episode = self._episodes.open["data_quality"]
            episode.fields |= new
            episode.reference = episode.reference or self._fingerprint
        if causes.fields and (episode := self._open("data_quality")):
            episode.broken_row = at.row
        is_broken = bool(causes.data_quality or self.unverifiable)
        return alerts + self._follow("data_quality", is_broken, True, at)

    def _judge_population(self, causes: Causes, at: StreamPosition) -> list[DriftAlert]:
        """Opens, worsens or resolves the episode of changed traffic or volume."""
        alerts = []
        episode = self._open("population")
        volume = self._volume_moved
        is_silenced = at.time_us is not None and self._is_silenced(at.time_us, at.time_us)
        # A suspicion holds back news, but does not interrupt what has been announced.
        is_announced = episode and episode.critical_since_us is not None
        findings = causes.population + causes.undecided if is_announced else causes.population
        is_critical = any(each.level == CRITICAL for each in findings) and not is_silenced
        is_moved = bool(findings or volume)
        is_news = not episode or (is_critical and episode.severity != "critical")
        if is_moved and is_news and not is_silenced:
            evidence = self._traffic.evidence(causes.population, at.row)
            if volume:
                evidence.append(volume)
            if evidence:
                alerts.append(self._report("population", is_critical, evidence, at))
        elif episode and not is_moved:
            # A column that broken data now hides is not back to normal.
            hidden = {each.name for each in causes.data_quality + causes.undecided}
            is_moved = any(each.name in hidden for each in episode.features)
        return alerts + self._follow("population", is_moved, is_critical, at)

    def _causes(self, at: StreamPosition) -> Causes:
        """Classifies the current findings, or reuses the last answer if nothing has changed."""
        episode = self._open("data_quality")
        is_past = bool(episode and at.row - episode.broken_row > self._traffic.memory)
        facts = self._traffic.findings, frozenset(episode.fields if episode else ()), is_past
        if not self._last_causes or self._last_causes[0] != facts:
            self._last_causes = facts, classify_causes(*facts, self._sources)
        return self._last_causes[1]

    def _follow(
        self, kind: DriftKind, is_moved: bool, is_critical: bool, at: StreamPosition
    ) -> list[DriftAlert]:
        """Resolves an episode once it has been calm for long enough, in events and in time."""
        if not (episode := self._open(kind)):
            return []
        self._episodes.set_critical(kind, is_moved and is_critical, at)
        is_stop = kind == "data_quality" and episode.severity == "warning"
        if is_moved or (self._traffic.is_refilling(at.row) and not is_stop):
            episode.calm_from = None
            return []
        episode.calm_from = episode.calm_from or at
        row, time_us = episode.calm_from
        seen_in = max(each.window or 0 for each in episode.features)
        events = BLOCK if is_stop else max(_CALM_WINDOWS * min(self._settings.windows), seen_in)
        is_brief = bool(time_us and at.time_us and abs(at.time_us - time_us) < _CALM_US)
        if at.row - row < (_CALM_EVENTS_AT_MOST if is_brief else events):
            return []
        return [self._resolve(kind, at)]

    def _report(
        self,
        kind: DriftKind,
        is_critical: bool,
        evidence: Sequence[DriftEvidence],
        at: StreamPosition,
    ) -> DriftAlert:
        severity: Severity = "critical" if is_critical else "warning"
        rate = self._decline_rate(at, evidence[0].movement.window or 0)
        earlier = self._earlier_decline_rate(at, evidence[0])
        segment = self._traffic.segment_of(evidence[0].movement, at.row)
        return self._episodes.report(kind, severity, evidence, at, rate, earlier, segment)

    def _resolve(self, kind: DriftKind, at: StreamPosition, why: str | None = None) -> DriftAlert:
        return self._episodes.resolve(kind, at, self._decline_rate(at, 0), why)

    def _decline_rate(self, at: StreamPosition, window: int) -> float | None:
        windows = self._traffic.all
        events = min(window or min(self._settings.windows), windows.reach)
        declined = windows.ring.latest(at.row, events).declined
        known = declined[~np.isnan(declined)]
        return float(known.mean(dtype=float)) if len(known) else None

    def _earlier_decline_rate(self, at: StreamPosition, evidence: DriftEvidence) -> float | None:
        """The live decline rate before a movement began, as far back as events are kept.

        The reference's would not do: it is of other rules, and of the model's own training events.
        """
        windows = self._traffic.all
        events = windows.ring.latest(at.row, windows.reach)
        size = len(events.declined)
        # The onset is only an estimate, so the latest events are never taken to be before it.
        moved = min(self._settings.windows)
        if evidence.onset_us is not None:
            moved = max(moved, int((events.times_us > evidence.onset_us).sum()))
        else:
            moved = max(moved, evidence.movement.window or 0)
        declined = events.declined[: max(size - moved, 0)]
        known = declined[~np.isnan(declined)]
        return float(known.mean(dtype=float)) if len(known) >= _LEAST_USUAL_EVENTS else None

    def _open(self, kind: DriftKind) -> Episode | None:
        return self._episodes.open.get(kind)

    @property
    def _volume_moved(self) -> DriftEvidence | None:
        return self._volume.state.moved if self._volume else None

    def _block_times(self, end: int) -> Numbers:
        """Returns the known times of the block that ends at a position, in order."""
        times_us = np.sort(self._traffic.all.ring.times(end, BLOCK))
        return times_us[: times_us.searchsorted(np.inf)]

    def _position(self, end: int) -> StreamPosition:
        """Dates a position by its own event, or by the watermark if that event is out of line.

        That is, if it lies behind the watermark, or far from every other event of its block.
        """
        block_us = self._block_times(end)
        if not len(block_us):
            return StreamPosition(end, None)
        now_us = watermark_us(block_us)
        own_us = float(self._traffic.all.ring.times(end, 1)[0])
        neighbours = np.count_nonzero(np.abs(block_us - own_us) <= now_us - block_us[0]) - 1
        is_in_line = own_us >= now_us and neighbours > 0
        return StreamPosition(end, own_us if is_in_line else now_us)

    def _is_silenced(self, first_us: float, last_us: float) -> bool:
        return any(s.from_us <= last_us and first_us < s.until_us for s in self._settings.silences)
