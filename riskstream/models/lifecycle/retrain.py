"""One run of retraining: from the archive to a challenger in shadow, or to the reason why not."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC

import numpy as np

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.model_settings.kinds import DEFAULT_KIND, IMPORTED_KINDS
from riskstream.core.runtime.storage import BusyError
from riskstream.core.runtime.telemetry import warn
from riskstream.core.times import format_duration, format_time, parse_moment
from riskstream.decisions.checks.seen_values import VALUES_FILE, SeenValues
from riskstream.inference.registry.model import PASSED_LOSS, Manifest, Model
from riskstream.inference.registry.rollout import RolloutChange, RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.attachments import attachments, card_writer
from riskstream.models.lifecycle.early_labels import usable_delays
from riskstream.models.lifecycle.gate import failures, run_gate
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.training_data import LoggedTrainingData, TrainingDataLoader
from riskstream.models.screening.preparation import without_inputs
from riskstream.models.training.metrics import expected_loss
from riskstream.models.training.training_set import TrainingSet

_HELD_OUT_SHARE, _MIN_RECENT = 0.25, 5


def moment_us(text: str | None) -> float:
    """A manifest's RFC 3339 time, or minus infinity if it has none."""
    return parse_moment(text, UTC) if text else -np.inf


def onset_us(rollout: RolloutState, champion: Manifest) -> float:
    """When the present drift began, or else the drift that the champion was trained after."""
    if rollout.drifting_since_us is not None:
        return rollout.drifting_since_us
    return moment_us(champion.training.onset)


def waiting_summary(flow: Flow, champion: Manifest, bad: int, since_us: float) -> str:
    """The journal's sentence for a retraining that has too few labels."""
    since = f" since {format_time(since_us)[:16]}Z" if np.isfinite(since_us) else ""
    delays = usable_delays(flow, champion)
    owner = flow.partition_field or "event"
    must_mature = delays.maturity_us and not delays.days
    age = f" that are {format_duration(delays.maturity_us)} old" if must_mature else ""
    return (
        f"Waiting for labels: the events{since}{age} show {bad:,} bad {owner}s. Retraining needs "
        f"{flow.retraining.min_bad:,}, and {_MIN_RECENT} in the latest quarter."
    )


def abandon_dead_run(change: RolloutChange) -> None:
    """Records that an earlier run's process died. The caller must hold the training lock."""
    if change.state.is_training:
        change.state.is_training = False
        change.record("abandoned", None, "Retraining was abandoned: its process ended early.")


def retrain(project: Project, flow: Flow, triton: str | None, cause: str, by: str) -> None:
    """Trains a challenger on the archive, and puts it in shadow if it passes the gate.

    The result is in the journal: `waiting_for_labels`, `refused`, `abandoned` or `shadow`.
    """
    registry = ModelRegistry(project, flow)
    if not (model := registry.champion()):
        raise InputError(
            f"{flow.name} has no model to retrain; run: riskstream train {flow.name} FILE"
        )
    flow = without_inputs(flow, model.manifest.training.left_out)
    champion = OfflineDecider(project, flow, model)
    with _only_run(registry, by):
        # 1. Load the labelled decisions, and hold out the latest quarter of the recent ones.
        rollout = registry.journal.state()
        loader = TrainingDataLoader(project, flow, rollout)
        since_us = onset_us(rollout, model.manifest)
        logged = loader.load(champion)
        seen_us = moment_us(model.manifest.training.last_event)
        recent_from_us = since_us if np.isfinite(since_us) else seen_us
        since = logged.labelled_after(recent_from_us)
        cut_us = max(_latest_quarter_us(flow, since), seen_us)
        earlier, later = logged.take(logged.times_us <= cut_us), logged.labelled_after(cut_us)
        with registry.journal.change(by) as change:
            if since.bad < flow.retraining.min_bad or later.bad < _MIN_RECENT:
                summary = waiting_summary(flow, model.manifest, since.bad, recent_from_us)
                if since.bad >= flow.retraining.min_bad:
                    summary += f" The latest quarter has {later.bad:,}."
                if rollout.has_broken_data:
                    summary += " Events under the open data_quality alert do not count."
                change.record("waiting_for_labels", None, summary)
                return
            change.state.is_training = True
            change.record("retraining", None, f"Retraining has begun: {cause}.")
        # 2. Train and register the challenger.
        for text in logged.warnings:
            warn(text)
        trained = OfflineDecider(project, flow, _train(flow, model, earlier, since_us))
        traffic, per_hour = loader.traffic(recent_from_us)
        loss = _loss_to_expect(trained, later.examples)
        files = attachments(
            flow, trained, logged.examples, traffic.events, traffic.times_us, per_hour, loss
        )
        files[VALUES_FILE] = SeenValues.of(flow, traffic.events).to_bytes()
        card = card_writer(flow, trained, earlier.take(earlier.is_real).examples, files)
        challenger = OfflineDecider(
            project, flow, registry.register(trained.model, files, by=by, card=card)
        )
        # 3. Run the gate, and record its result.
        recent = traffic.events.take(np.flatnonzero(traffic.times_us > cut_us))
        held_out = logged.for_gate.held_out(cut_us, champion, challenger)
        checks = run_gate(project, flow, champion, challenger, held_out, recent, triton)
        name, version = challenger.model.name, challenger.model.manifest.version
        with registry.journal.change(by) as change:
            change.state.is_training = False
            if change.state.champion != model.manifest.version:
                change.record("abandoned", version, f"{name} is set aside: the champion changed.")
            elif change.state.frozen and not rollout.frozen:
                change.record("abandoned", version, f"{name} is set aside: the flow was frozen.")
            elif failed := failures(checks):
                change.record("refused", version, f"{name} is refused: {failed}.", checks)
            else:
                change.challenge(version, "shadow", "it passed the gate", checks)


def _latest_quarter_us(flow: Flow, logged: LoggedTrainingData) -> float:
    """When the latest quarter of the events begins. A young payment counts by its weight."""
    if not logged.bad:
        return 0
    weights = logged.examples.weights if flow.kind == "payments" else None
    share = 1 - _HELD_OUT_SHARE
    return float(np.quantile(logged.times_us, share, weights=weights, method="inverted_cdf"))


@contextmanager
def _only_run(registry: ModelRegistry, by: str) -> Iterator[None]:
    """Holds the project's training lock, and records a run that fails as abandoned."""
    try:
        with registry.training_lock(wait_s=2):
            with registry.journal.change(by) as change:
                abandon_dead_run(change)
            try:
                yield
            except BaseException as error:
                why = str(error) if isinstance(error, RiskstreamError) else f"{error!r} stopped it"
                with suppress(RiskstreamError), registry.journal.change(by) as change:
                    change.state.is_training = False
                    change.record("abandoned", None, f"Retraining was abandoned: {why}.")
                raise
    except BusyError:
        raise RiskstreamError("a retraining is already under way in this project") from None


def _train(flow: Flow, champion: Model, logged: LoggedTrainingData, since_us: float) -> Model:
    from riskstream.models.training.train import train_servable, with_kind

    kind = DEFAULT_KIND if champion.manifest.kind in IMPORTED_KINDS else champion.manifest.kind
    flow = with_kind(flow, flow.model_settings.kind or kind)
    model = train_servable(
        flow, _weighted_towards_recent(logged, since_us), "the archive", champion
    )
    first, last = map(format_time, logged.times_us[[0, -1]])
    onset = format_time(since_us) if np.isfinite(since_us) else None
    days = champion.manifest.training.label_days  # The archive's young events would understate it.
    left_out = champion.manifest.training.left_out
    return model.with_training(
        first_event=first,
        last_event=last,
        onset=onset,
        label_days=days,
        label_delays=list(logged.label_delays),
        left_out={name: why for name, why in left_out.items() if name not in flow.model_inputs},
        notes=list(logged.notes),
        warnings=[*logged.warnings, *model.manifest.training.warnings],
    )


def _loss_to_expect(trained: OfflineDecider, later: TrainingSet) -> float | None:
    """The model's held-out loss, raised to that on the gate's events, up to threefold.

    The first few labels of a drift may flatter a model, which would then raise an alert as soon as
    it is the champion. More than threefold is a further change, which should raise one.
    """
    scores, own = trained.scores(later.events), trained.model.manifest.metrics.get(PASSED_LOSS)
    weights = later.weights * (scores < trained.policy.thresholds.get("decline", np.inf))
    if not own or not weights.any():
        return own
    return float(np.clip(expected_loss(scores, later.is_bad, weights), own, 3 * own))


def _weighted_towards_recent(logged: LoggedTrainingData, since_us: float) -> TrainingSet:
    """The training set, with events from before the drift weighing at most half of those since."""
    examples, is_old = logged.examples, logged.times_us <= since_us
    old = examples.weights[is_old].sum()
    new = examples.weights[~is_old].sum()
    factor = min(new / 2 / old, 1) if old and new else 1
    return replace(examples, weights=examples.weights * np.where(is_old, factor, 1))
