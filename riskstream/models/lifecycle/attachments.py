"""Registering a model with its attachments: its drift reference, examples, index and card."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.label_delays import measure_delays
from riskstream.core.readers.labels import BAD
from riskstream.core.runtime.telemetry import note, warn
from riskstream.core.times import DAY
from riskstream.decisions.checks.seen_values import VALUES_FILE, SeenValues
from riskstream.drift.reference import SCORE, DriftReference
from riskstream.inference.neighbours.loading import NO_INPUT
from riskstream.inference.neighbours.stored import StoredNeighbours
from riskstream.inference.registry.model import (
    NEIGHBOURS_FILE,
    PASSED_LOSS,
    REFERENCE_FILE,
    RETAINED_FILE,
    Manifest,
    Model,
)
from riskstream.inference.registry.rollout import AUTOMATION
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.card.findings import card_findings
from riskstream.models.card.text import render_card
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.retained_examples import pack_retained_examples
from riskstream.models.offline.own_declines import with_own_declines
from riskstream.models.screening.preparation import PreparedTraining, prepare_training, refuse_leaks
from riskstream.models.training.training_set import TrainingSet

if TYPE_CHECKING:
    from riskstream.models.screening.reject_inference import RejectInference


def train_and_register(
    project: Project,
    flow: Flow,
    history: LabelledHistory,
    rows: Integers,
    source: str,
    as_champion: bool = False,
    by: str = AUTOMATION,
    as_of_us: float | None = None,
    infers_rejects: bool = False,
) -> Model:
    """Trains on these rows of a history that has its features, and registers the new version.

    Raises InputError if an input leaks the label.
    """
    prepared, leaks = prepare_training(flow, history, rows, source, as_of_us)
    refuse_leaks(flow, leaks)
    inference = None
    if infers_rejects:
        from riskstream.models.screening.reject_inference import RejectInference

        events = history.events.take(rows)
        inference = RejectInference(prepared.flow, events, history.was_declined[rows])
    model = _trained(prepared, source, inference)
    return register_with_attachments(project, prepared, history, rows, model, as_champion, by)


def register_with_attachments(
    project: Project,
    prepared: PreparedTraining,
    history: LabelledHistory,
    rows: Integers,
    model: Model,
    as_champion: bool,
    by: str,
) -> Model:
    """Registers a model that was trained or measured on these rows of a history."""
    flow = prepared.flow
    events = history.events.take(rows)
    model = _with_label_delays(project, flow, history, model)
    # Live, this model's declines will be in the windows that the drift monitor compares.
    decided = with_own_declines(project, flow, history, model)
    traffic = decided.events.take(_warm_rows(flow, history, rows))
    decider = OfflineDecider(project, flow, model)
    files = attachments(flow, decider, prepared.examples, traffic, traffic.columns.get("time"))
    files[VALUES_FILE] = SeenValues.of(flow, events).to_bytes()
    card = card_writer(flow, decider, prepared.examples, files)
    return ModelRegistry(project, flow).register(model, files, as_champion, by, card)


def _trained(prepared: PreparedTraining, source: str, inference: "RejectInference | None") -> Model:
    from riskstream.models.training.train import train_model, train_servable

    flow, loans = prepared.flow, prepared.examples
    model = train_servable(flow, inference.reweighted(loans) if inference else loans, source)
    if inference:
        prepared.notes += inference.report(loans, train_model(flow, loans, source), model)
    return prepared.noted_in(model)


def card_writer(
    flow: Flow, decider: OfflineDecider, training_set: TrainingSet, files: Mapping[str, bytes]
) -> Callable[[Manifest], str]:
    """A function that writes the model card, once the version has its number.

    The slow part is done now, as that function runs while the journal is locked.
    """
    findings = card_findings(flow, decider.model, decider.policy, training_set)
    if index := files.get(NEIGHBOURS_FILE):
        findings = replace(findings, neighbours=StoredNeighbours.from_bytes(index))
    return partial(render_card, flow, findings)


def attachments(
    flow: Flow,
    decider: OfflineDecider,
    training_set: TrainingSet,
    traffic: Events,
    times_us: Numbers | None,
    per_hour: Mapping[int, int] | None = None,
    loss: float | None = None,
) -> dict[str, bytes]:
    """The files to store beside a model. `traffic` is what it should expect, labelled or not.

    `loss` is the drift monitor's baseline. By default it is the model's held-out loss.
    """
    files = {RETAINED_FILE: pack_retained_examples(flow, decider, training_set)}
    if "neighbours" in flow.fallback:
        files |= _neighbours(flow, decider.model, training_set)
    entities = [name for name, field in flow.fields.items() if field.type in ("entity", "card")]
    inputs = (item.name for item in decider.model.manifest.inputs)
    names = (*inputs, *flow.drift.segments, *entities)
    scores = decider.scores(traffic)
    try:
        reference = DriftReference.build(
            {name: traffic.columns[name] for name in names} | {SCORE: scores},
            times_us,
            decider.declines(traffic, scores),
            presence_only=entities,
            per_hour=per_hour,
            loss=loss or decider.model.manifest.metrics.get(PASSED_LOSS),
        )
    except InputError as error:
        warn(f"this model cannot be watched for drift: {error}")
        return files
    return files | {REFERENCE_FILE: reference.to_bytes()}


def _neighbours(flow: Flow, model: Model, training_set: TrainingSet) -> dict[str, bytes]:
    from riskstream.models.training.neighbours import build_neighbours

    if not (stored := build_neighbours(flow, model, training_set)):
        warn(f"this model has no neighbours tier: {NO_INPUT}")
        return {}
    metrics = stored.metrics
    note(
        f"the neighbours tier has {len(stored.ids):,} events, a held-out AUC of "
        f"{metrics['auc']:.3f} and an average precision of {metrics['average_precision']:.3f}"
    )
    return {NEIGHBOURS_FILE: stored.to_bytes()}


def _with_label_delays(
    project: Project, flow: Flow, history: LabelledHistory, model: Model
) -> Model:
    """The model, with a record of how long the history's bad labels took to become known."""
    bad = history.versions.take(np.flatnonzero(history.versions.state == BAD))
    times_us = history.times_us[bad.event]
    days = math.ceil(np.quantile(bad.known_us - times_us, 0.9) / DAY)
    if history.is_archive:  # Its versions do not say which are verdicts, and those come at once.
        registry = ModelRegistry(project, flow)
        champion = registry.journal.state().champion
        delays = registry.manifest(champion).training.label_delays if champion else []
    else:
        delays = measure_delays(flow.labelling, times_us, bad.known_us, history.end_us)
    return model.with_training(label_days=days, label_delays=delays)


def _warm_rows(flow: Flow, history: LabelledHistory, rows: Integers) -> Integers:
    """The rows without those at the file's start, whose windows were still filling.

    Live windows are full, so those rows would look like drift. At most half the rows go.
    """
    cold = np.searchsorted(history.times_us[rows], history.times_us[0] + flow.reach_us)
    return rows[min(int(cold), len(rows) // 2) :]
