"""What the `models` commands show: a flow's versions, their rollout stages and their history."""

import time
from collections.abc import Sequence

from msgspec import Struct

from riskstream.cli.output import print_table
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import Check, ModelEvent
from riskstream.core.runtime.telemetry import printable, warn
from riskstream.core.times import SECOND, now_us, parse_moment
from riskstream.drift.estimates import WeekEstimate
from riskstream.inference.registry.model import Manifest
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.challenger_stats import ChallengerStatus
from riskstream.models.lifecycle.status import (
    CURRENT_S,
    DriftStatus,
    FlowStatus,
    current_trial,
    read_status,
    why_unknown,
)


class VersionRow(Struct):
    """One version in `models list`, with its training set's size and its held-out metrics."""

    model: str
    version: int
    stage: str
    created_at: str
    events: int
    bad: int
    metrics: dict[str, float]


class FlowVersions(Struct):
    """A flow's versions, which are in use, and the drift agent's latest status of it."""

    champion: str | None
    challenger: str | None
    frozen: bool
    policy: str | None
    versions: list[VersionRow]
    monitor: FlowStatus | None
    alerts_unknown: str | None
    """Why the flow may have alerts that `monitor` does not list."""


class DriftAgentState(Struct):
    """Whether the drift agent has reported lately. `text` ends the sentence "The drift agent"."""

    alive: bool
    last_seen: str | None
    text: str


class ModelsOverview(Struct):
    """The result of `models list`."""

    flows: dict[str, FlowVersions]
    drift_agent: DriftAgentState


class VersionDetails(Struct):
    """The result of `models show`. `trial` is how it has done so far, if it is the challenger."""

    model: str
    stage: str
    manifest: Manifest
    trial: ChallengerStatus | None
    history: list[ModelEvent]


def overview(project: Project, flows: Sequence[Flow]) -> ModelsOverview:
    agent, status = _agent(project)
    found = {}
    for flow in flows:
        registry = ModelRegistry(project, flow)
        rollout, events = registry.journal.state(), registry.journal.events()
        rows = []
        for version in registry.versions():
            try:
                manifest = registry.manifest(version)
            except InputError as error:
                warn(str(error))
                continue
            name = f"{flow.name}/{version}"
            training = manifest.training
            stage = _stage(rollout, version, [event for event in events if event.model == name])
            facts = (manifest.created_at, training.events, training.bad, manifest.metrics)
            rows.append(VersionRow(name, version, stage, *facts))
        in_use = (rollout.champion, rollout.challenger and rollout.challenger.version)
        champion, challenger = (f"{flow.name}/{n}" if n else None for n in in_use)
        if monitor := status.flows.get(flow.name) if status else None:
            monitor.challenger = current_trial(status, flow.name, rollout, time.time())
        unknown = why_unknown(status, flow.name, time.time())
        found[flow.name] = FlowVersions(
            champion, challenger, rollout.frozen, rollout.policy, rows, monitor, unknown
        )
    return ModelsOverview(found, agent)


def details(project: Project, flow: Flow, version: int | None) -> VersionDetails:
    registry = ModelRegistry(project, flow)
    version = _or_champion(registry, flow, version)
    manifest = registry.manifest(version)
    name = f"{flow.name}/{version}"
    history = [event for event in registry.journal.events() if event.model == name]
    rollout = registry.journal.state()
    stage = _stage(rollout, version, history)
    trial = None
    if stage in ("shadow", "canary"):
        trial = current_trial(_agent(project)[1], flow.name, rollout, time.time())
    return VersionDetails(name, stage, manifest, trial, history)


def warn_if_unknown(project: Project, flow: Flow) -> None:
    """Warns whoever has promoted a model, if a data_quality alert could have been missed."""
    if unknown := why_unknown(_agent(project)[1], flow.name, time.time()):
        warn(f"whether the data of {flow.name} is sound is unknown, {unknown}")


def print_card(project: Project, flow: Flow, version: int | None) -> None:
    from riskstream.models.card.text import card_of

    registry = ModelRegistry(project, flow)
    print(card_of(registry, flow, _or_champion(registry, flow, version)), end="")


def _or_champion(registry: ModelRegistry, flow: Flow, version: int | None) -> int:
    if version is None:
        version = registry.journal.state().champion
    if version is None:
        raise InputError(f"{flow.name} has no model; run: riskstream train {flow.name} FILE")
    return version


def _stage(rollout: RolloutState, version: int, history: Sequence[ModelEvent]) -> str:
    """Where the version is in the rollout or, if it is out of use, how it left."""
    if version == rollout.champion:
        return "champion"
    if rollout.challenger and version == rollout.challenger.version:
        return rollout.challenger.stage
    ends = {"champion": "retired", "refused": "refused", "rolled_back": "rolled_back"}
    return next((ends[event.kind] for event in reversed(history) if event.kind in ends), "unused")


def _agent(project: Project) -> tuple[DriftAgentState, DriftStatus | None]:
    """The drift agent's state, and its latest status."""
    try:
        status = read_status(project)
    except RiskstreamError as error:
        return DriftAgentState(False, None, f"cannot be asked: {error}"), None
    if not status:
        return DriftAgentState(
            False, None, "has never run; it is part of 'riskstream worker'"
        ), None
    for own in status.flows.values():
        own.spreads = []  # Only the console's charts need them.
    is_alive = now_us() - parse_moment(status.time, project.zone) <= CURRENT_S * SECOND
    if is_alive:
        text = "is alive, and catching up" if status.is_behind else "is alive"
    else:
        text = f"has been silent since {status.time[:19]}Z"
    return DriftAgentState(is_alive, status.time, text), status


def print_overview(found: ModelsOverview) -> None:
    rows = [
        [
            *(row.model, row.stage.replace("_", " "), _minute(row.created_at)),
            *(f"{row.events:,}", f"{row.bad:,}"),
            *(f"{row.metrics[name]:.3f}" for name in ("auc", "average_precision")),
        ]
        for flow in found.flows.values()
        for row in flow.versions
    ]
    if rows:
        print_table(["Model", "Stage", "Trained (UTC)", "Events", "Bad", "AUC", "AP"], rows, 3)
        print()
    _say(f"The drift agent {found.drift_agent.text}.")
    for name, flow in found.flows.items():
        status = flow.monitor
        facts = {"no model yet": not flow.versions, "frozen": flow.frozen}
        if status:
            facts[f"{status.events:,} events watched"] = True
            facts[f"up to {_minute(status.event_time or '')}"] = bool(status.event_time)
            facts["retraining"] = status.is_training
            facts["no open alert"] = not status.alerts and not flow.alerts_unknown
        facts[f"alerts unknown, {flow.alerts_unknown}"] = bool(flow.alerts_unknown)
        if any(facts.values()):
            _say(f"{name}: {', '.join(fact for fact, holds in facts.items() if holds)}")
        if status:
            for line in [*(f"{a.severity}: {a.summary}" for a in status.alerts), *status.remarks]:
                _say(f"  {line}")
            _print_estimate(status.estimates)
            _print_trial(status.challenger)


def _print_estimate(weeks: list[WeekEstimate]) -> None:
    """Prints the latest week that has enough labels for a forecast."""
    for week in weeks:
        if final := week.forecast:
            ratio = final.loss_ratio
            loss = f"; the loss is {ratio:.1f} times training's" if ratio else ""
            _say(
                f"  {_minute(week.start)} to {_minute(week.end)}: {week.bad:,} approved payments "
                f"are known to be bad. With {week.labels_in:.0%} of chargebacks in, expect "
                f"{final.bad:,} ({final.low:,} to {final.high:,}){loss}."
            )
            return


def print_details(found: VersionDetails) -> None:
    manifest, training = found.manifest, found.manifest.training
    _say(f"{found.model}: {found.stage.replace('_', ' ')}")
    if training.origin:
        _say(f"  imported    {training.origin}")
    data, figures = ("history", "measured") if training.origin else ("trained on", "held out")
    _say(f"  {data:<12}{training.events:,} events ({training.bad:,} bad) from {training.source}")
    if delays := training.label_delays:
        half, most = delays[len(delays) // 2], delays[-1]
        _say(f"  chargebacks half came within {half:.1f} days, and 95% within {most:.1f}")
    for text in training.warnings:
        _say(f"  warning     {text}")
    if training.first_event and training.last_event:
        _say(f"  period      {_minute(training.first_event)} to {_minute(training.last_event)} UTC")
    _say(f"  {figures:<12}{', '.join(f'{n} {v:.4g}' for n, v in manifest.metrics.items())}")
    _say(f"  thresholds  {', '.join(f'{n} from {v:g}' for n, v in manifest.thresholds.items())}")
    _say(f"  inputs      {', '.join(item.name for item in manifest.inputs)}")
    _print_trial(found.trial)
    print()
    for event in found.history:
        _say(f"{_minute(event.time)}  {event.summary} ({event.by})")
        _print_checks(event.checks)


def print_events(events: Sequence[ModelEvent]) -> None:
    for event in events:
        _say(event.summary if event.model else f"{event.flow}: {event.summary}")
        _print_checks(event.checks)
    if not events:
        print("Nothing needed to change.")


def _print_trial(trial: ChallengerStatus | None) -> None:
    if trial:
        ready = ", and ready for the next stage" * trial.is_ready
        _say(f"  {trial.model} has been at {trial.stage} for {trial.days:g} days of events{ready}")
        if trial.hold:
            _say(f"  It is held back: {trial.hold}.")
        _print_checks(trial.checks if trial.events else [])


def _print_checks(checks: Sequence[Check]) -> None:
    for check in checks:
        _say(f"    {'passed' if check.passed else 'FAILED'}  {check.name}: {check.text}")


def _minute(moment: str) -> str:
    return moment[:16].replace("T", " ")


def _say(line: str) -> None:
    print(printable(line))
