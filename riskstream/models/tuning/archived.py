"""A bounded `TuningSample` of a flow's archived decisions, with the features on record."""

from dataclasses import replace

import numpy as np

from riskstream.audit.columns import LoggedDecisions, label_versions
from riskstream.audit.queries.sampler import DecisionSampler
from riskstream.core.columns import Mask
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.times import format_duration, parse_moment
from riskstream.feature_store.enricher import Enricher
from riskstream.inference.registry.model import Model
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.backtest.holdout import BacktestData, BacktestOptions, ScoredTestSet
from riskstream.models.tuning.sample import TuningSample


def archived_sample(project: Project, flow: Flow, needs_scores: bool) -> TuningSample:
    """The decisions that retraining would sample, less those that the champion has seen.

    The champion scores them again, as an earlier model may have decided some. None is trained.
    """
    flow = replace(flow, experiment=None)
    champion = ModelRegistry(project, flow).champion()
    if needs_scores and not champion:
        raise InputError(f"{flow.name} has no model, so it has no scores to cut; train one first")
    sampler = DecisionSampler(project, flow)
    from_us = sampler.now_us - flow.retraining.history_us
    logged, weights, labels = sampler.labelled(np.isfinite, from_us, np.inf)
    if not len(logged):
        period = format_duration(flow.retraining.history_us)
        raise InputError(f"the archive has no decisions of {flow.name} from the last {period}")
    row_of = {event_id: row for row, event_id in enumerate(logged.events.ids)}
    labelled = (row_of[label.event_id] for label in labels)
    versions = label_versions(flow, labels, labelled, logged.times_us, logged.stopped)
    events = Enricher(project, flow, {}).after_windows(logged.events, {})  # These can read lists.
    if "time" in flow.fields:
        events = events.with_columns({"time": logged.times_us})
    history = LabelledHistory(events, versions, True, logged.stopped, is_archive=True)
    data = BacktestData(project, flow, BacktestOptions("archive"), history)
    if not champion:
        return TuningSample(data, np.arange(len(logged)), weights, None)
    rows = np.flatnonzero(_is_unseen(project, champion, logged))
    if not len(rows):
        raise InputError(
            f"{champion.name} may have learned from every archived decision, which would flatter "
            "it; try again when it has decided some of its own"
        )
    tested = ScoredTestSet(data, rows, champion)
    return TuningSample(data, rows, weights[rows], tested, list(tested.warnings))


def _is_unseen(project: Project, model: Model, logged: LoggedDecisions) -> Mask:
    if last := model.manifest.training.last_event:
        return logged.times_us > parse_moment(last, project.zone)
    return np.asarray(logged.models == model.name)
