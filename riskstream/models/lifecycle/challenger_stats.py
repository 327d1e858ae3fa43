"""How a challenger fares in shadow or as the canary, and the guardrails on that."""

import math
from collections.abc import Sequence
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Struct

from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.labels.index import BadEvent
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import customers_of
from riskstream.core.records import Check
from riskstream.inference.registry.rollout import Challenger
from riskstream.models.lifecycle.offline_decider import (
    OfflineDecider,
    decline_bounds,
    decline_ceiling,
)
from riskstream.models.lifecycle.opinions import declines_of

_GROUPS = 256
_STANDARD_ERRORS = 3
_RECENT_EVENTS, _LEAST_EVENTS = 500, 50
_CLEARLY_WORSE, _PROBABLY_WORSE, _MARGIN = 0.99, 0.9, 1.1


class ChallengerStatus(Struct, kw_only=True):
    """A challenger's figures at its present stage, and whether it may go on to the next."""

    model: str
    stage: str
    events: int
    days: float
    decline_rate: float | None
    champion_decline_rate: float | None
    """On the same events."""
    chance_better: float | None
    """Of a canary: the posterior chance that it approves fewer bad customers."""
    checks: list[Check]
    """A failed one is a breach."""
    is_ready: bool
    hold: str | None = None
    """Why it cannot be ready, whatever its figures say."""

    def held(self, why: str | None) -> "ChallengerStatus":
        """This status, and not ready if there is a reason."""
        return msgspec.structs.replace(self, is_ready=False, hold=why) if why else self


class ChallengerStats(Struct):
    """Running counts of a challenger's and the champion's decisions during one stage."""

    challenger: Challenger
    began_us: float | None = None
    events: int = 0
    champion_events: int = 0
    declines: int = 0
    champion_declines: int = 0
    differences: list[int] = msgspec.field(default_factory=lambda: [0] * _GROUPS)
    """The challenger's declines less the champion's, by group of customers. It gives the noise."""
    is_announced: bool = False
    recent_rate: float = 0
    """Its decline rate over about the last 500 events, which a long trial would hide."""
    is_tainted: bool = False
    """Whether it has counted broken data. The stage starts afresh once that is mended."""

    def observe(
        self,
        flow: Flow,
        logged: LoggedDecisions,
        before_us: float | None,
        champion: OfflineDecider,
        challenger: OfflineDecider,
    ) -> None:
        """Counts new decisions. In shadow the challenger decides them all again, in this process.

        `before_us` is the watermark before them, so that a late event does not backdate the stage.
        """
        is_canary = self.challenger.stage == "canary"
        is_own = (logged.models == challenger.model.name) | (not is_canary)
        if self.began_us is None and is_own.any():
            self.began_us = max(float(logged.times_us[is_own][0]), before_us or 0)
        if self.began_us is None:
            return
        self.champion_events += int((~is_own & (logged.times_us >= self.began_us)).sum())
        own = logged.take(np.flatnonzero(is_own))
        new = own.declined if is_canary else declines_of(challenger, own.events)
        old = declines_of(champion, own.events)
        self.events += len(own)
        self.declines += int(new.sum())
        self.champion_declines += int(old.sum())
        if len(own):
            weight = 1 - math.exp(-len(own) / _RECENT_EVENTS)
            self.recent_rate += weight * (float(new.mean()) - self.recent_rate)
        customers = customers_of(flow, own.events)
        for row in np.flatnonzero(new != old).tolist():
            self.differences[crc32(customers[row].encode()) % _GROUPS] += 1 if new[row] else -1

    def declines_too_many(self, flow: Flow, trained_rate: float | None) -> bool:
        """Whether its decline rate is over the absolute limit, in the whole stage or lately."""
        rate = self.declines / max(self.events, _LEAST_EVENTS)
        return max(rate, self.recent_rate) > decline_ceiling(flow, trained_rate)

    def assess(
        self, flow: Flow, now_us: float, trained_rate: float | None, bad: Sequence[BadEvent]
    ) -> ChallengerStatus:
        """Checks the guardrails: the decline rate, and for a canary the bad customers approved."""
        rollout = flow.rollout
        stage = self.challenger.stage
        size = max(self.events, 1)
        name = f"{flow.name}/{self.challenger.version}"
        rate, champion_rate = self.declines / size, self.champion_declines / size
        low, high = decline_bounds(flow, champion_rate, trained_rate)
        noise = _STANDARD_ERRORS * float(np.std(self.differences)) * _GROUPS**0.5 / size
        text = (
            f"it {'declines' if stage == 'canary' else 'would decline'} {rate:.2%} of "
            f"{self.events:,} events against the champion's {champion_rate:.2%}, where "
            f"{low:.2%} to {high:.2%} is allowed"
        )
        checks = [Check("decline_rate", low - noise <= rate <= high + noise, text)]
        span_us = 0 if self.began_us is None else max(now_us - self.began_us, 0)
        is_ready = self.events >= rollout.min_events and rate <= high
        is_ready &= span_us >= (rollout.canary_us if stage == "canary" else rollout.shadow_us)
        chance_better = None
        if stage == "canary" and self.began_us is not None and self.champion_events:
            missed = [e for e in bad if e.time_us >= self.began_us and e.outcome == "approve"]
            own, other = (len({e.owner for e in missed if (e.model == name) == n}) for n in (1, 0))
            counts = (own, self.events, other, self.champion_events)
            chance_better = 1 - chance_worse(*counts)
            text = (
                f"it approved {own:,} bad customers in {self.events:,} events against the "
                f"champion's {other:,} in {self.champion_events:,}, so the chance that it is "
                f"better is {chance_better:.0%}"
            )
            checks.append(Check("missed", chance_worse(*counts, _MARGIN) < _CLEARLY_WORSE, text))
            is_ready &= 1 - chance_better < _PROBABLY_WORSE
        return ChallengerStatus(
            model=name,
            stage=stage,
            events=0 if self.is_tainted else self.events,
            days=0 if self.is_tainted else round(span_us / 86_400e6, 2),
            decline_rate=rate if self.events else None,
            champion_decline_rate=champion_rate if self.events else None,
            chance_better=chance_better,
            checks=checks,
            is_ready=is_ready and not self.is_tainted,
        )


def chance_worse(own: int, events: int, other: int, other_events: int, by: float = 1) -> float:
    """The posterior chance that the first rate is over `by` times the second.

    Counts are Poisson. Both rates have the same gamma prior, worth one case at the pooled rate.
    """
    prior_events = (events + other_events) / (own + other + 1)
    exposure, other_exposure = by * (events + prior_events), other_events + prior_events
    from scipy.special import betainc  # Large, and only a trial needs it.

    return float(1 - betainc(own + 1, other + 1, exposure / (exposure + other_exposure)))
