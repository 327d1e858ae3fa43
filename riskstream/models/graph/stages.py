"""Trains GraphSAGE in stages, so that no past application is scored with hindsight.

The flow's model may learn from the same file. Were an application scored by a network that had seen
its label, or those of its ring, that model would trust the score too much.
"""

import numpy as np

from riskstream.core.columns import Mask
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import GraphSettings
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import BAD, UNKNOWN
from riskstream.evidence.graph.offline import neighbourhoods
from riskstream.evidence.graph.sage_input import WIDTH, sage_input
from riskstream.evidence.graph.sage_store import SageStage
from riskstream.models.training.extras import require_torch

_FEWEST = 20
_STAGE_QUANTILES = (0.2, 0.35, 0.5, 0.65, 0.8)


def train_stages(
    project: Project,
    flow: Flow,
    settings: GraphSettings,
    history: LabelledHistory,
    until_us: int | None = None,
) -> list[SageStage]:
    """Trains a network at each of several points in a history, on the labels known by then.

    The last stage is the one that is served. It has learnt from every label, or from those known
    before `until_us`.
    """
    require_torch("training GraphSAGE")
    from riskstream.models.graph.sage import fit

    rows = np.empty((len(history.events), WIDTH), np.float32)
    times_us = history.times_us
    for row, found in enumerate(neighbourhoods(project, settings, history)):
        rows[row] = sage_input(found)
    last_us = end_us(history) if until_us is None else until_us
    earlier_us = [int(t) for t in np.quantile(times_us, _STAGE_QUANTILES) if t < last_us]
    stages = []
    for from_us in sorted({*earlier_us, last_us}):
        usable, is_fraud = labels_before(flow, settings, history, from_us)
        size, bad = int(usable.sum()), int(is_fraud[usable].sum())
        if min(bad, size - bad) >= _FEWEST:
            stages.append(SageStage(from_us, size, bad, fit(rows[usable], is_fraud[usable])))
    if not stages:
        raise InputError(
            f"GraphSAGE needs {_FEWEST} applications with known fraud and {_FEWEST} without, "
            f"but there are {bad:,} and {size - bad:,}"
        )
    return stages


def end_us(history: LabelledHistory) -> int:
    """The first moment after all of a history's applications and labels."""
    return int(history.versions.known_us.max(initial=history.times_us[-1])) + 1


def can_learn(flow: Flow, settings: GraphSettings, history: LabelledHistory, at_us: int) -> bool:
    """Whether enough labels were known by a time to train a stage."""
    usable, is_fraud = labels_before(flow, settings, history, at_us)
    return bool(min((usable & is_fraud).sum(), (usable & ~is_fraud).sum()) >= _FEWEST)


def labels_before(
    flow: Flow, settings: GraphSettings, history: LabelledHistory, before_us: int
) -> tuple[Mask, Mask]:
    """Returns which applications could be learnt from before a time, and which were fraud."""
    times_us = history.times_us
    marks = history.versions.in_effect()
    marks = marks.take(np.flatnonzero(marks.known_us < before_us))
    delays_us = np.full(len(times_us), -np.inf)
    np.maximum.at(delays_us, marks.event, marks.known_us - times_us[marks.event])
    states = history.states(flow, before_us - 1)
    is_marked = np.isfinite(delays_us)
    is_fraud = states == BAD
    is_known = states != UNKNOWN
    wait_us = settings.fraud_within_us
    if wait_us is not None:
        # A loan that has run that long is no fraud. A declined application never ran.
        is_fraud = is_fraud & (delays_us <= wait_us)
        is_known = is_known | ~is_marked
    else:
        # Bad news comes first, so the youngest labelled applications are no fair sample.
        labelled = delays_us[is_marked & is_known]
        wait_us = int(np.quantile(labelled, 0.9)) if len(labelled) else 0
    return is_known & (times_us + wait_us < before_us), is_fraud
