"""Retained examples: labelled events that take the place of declined ones in retraining.

A model declines the fraud that it knows, so that fraud gets no labels, and a successor trained on
the rest would forget it. Each model therefore keeps the labelled events that it scores highly. They
stand in for its unlabelled declines when it is replaced.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from riskstream.core.columns import Column, Numbers, texts
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import Events
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.training.training_set import TrainingSet

_MAX_ROWS, _MAX_WEIGHT, _BANDS = 20_000, 20, 5
_LEAST_COUNT = 0.2
_BAD, _WEIGHT, _CUSTOMER = "<bad>", "<weight>", "<customer>"


def pack_retained_examples(flow: Flow, decider: OfflineDecider, examples: TrainingSet) -> bytes:
    """The events that the model scores highly, as Parquet: inputs and labels, with no id.

    They have all of the flow's inputs, as a successor may use some that this model does not.
    The manifest's format version covers the layout.
    """
    least = min([*decider.model.manifest.thresholds.values(), *decider.policy.thresholds.values()])
    rows = np.flatnonzero(decider.scores(examples.events) >= least)
    kept = examples.take(np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_ROWS]))
    columns = {
        name: pa.array(
            kept.events.columns[name],
            pa.string() if flow.variables[name].kind.is_text else pa.float64(),
        )
        for name in (*flow.model_inputs, *(item.name for item in decider.model.manifest.inputs))
    }
    customers = np.unique(kept.customers, return_inverse=True)[1]
    table = pa.table(columns | {_BAD: kept.is_bad, _WEIGHT: kept.weights, _CUSTOMER: customers})
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    return bytes(buffer.getvalue().to_pybytes())


def retained_inputs(packed: bytes) -> list[str]:
    """The names of the columns of packed examples."""
    return list(pq.read_schema(pa.BufferReader(packed)).names)


def replace_declines(
    packed: bytes, decider: OfflineDecider, times_us: Numbers, scores: Numbers, counts: Numbers
) -> tuple[TrainingSet, Numbers]:
    """Retained examples weighted to make up some declines, with times drawn from theirs.

    A decline that scored 0.3 counts as 0.3 of a bad example and 0.7 of a good one, of about its
    score. The examples' own share of bad ones is far too high, as the model was fitted to them.
    """
    table = pq.read_table(pa.BufferReader(packed))
    columns: dict[str, Column] = {
        name: texts(column.to_pylist()) if column.type == pa.string() else column.to_numpy()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    notes = [columns.pop(name) for name in (_BAD, _WEIGHT, _CUSTOMER)]
    examples = TrainingSet(Events([""] * len(table), columns), *notes)
    threshold = decider.policy.thresholds["decline"]
    own_scores = decider.scores(examples.events)
    rows = np.flatnonzero(own_scores >= threshold)
    examples, own_scores, weights = examples.take(rows), own_scores[rows], np.zeros(len(rows))
    for side, shares in ((examples.is_bad, scores), (~examples.is_bad, 1 - scores)):
        if side.any():
            own = own_scores[side], examples.weights[side]
            weights[side] = _matched_weights(*own, scores, shares * counts)
    # One time for each customer, so that no burst is split between training and the gate.
    drawn_us = np.random.default_rng(0).choice(times_us, examples.customers.max(initial=0) + 1)
    return replace(examples, weights=weights), drawn_us[examples.customers]


def _matched_weights(
    own_scores: Numbers, own_weights: Numbers, scores: Numbers, counts: Numbers
) -> Numbers:
    """The examples' weights, scaled in each band of scores to the declines' count there."""
    edges = np.unique(np.quantile(own_scores, np.arange(_BANDS) / _BANDS, method="lower"))[1:]
    own_bands, bands = np.digitize(own_scores, edges), np.digitize(scores, edges)
    # Never zero, or a band that happens to have no decline would be forgotten for good.
    wanted = np.maximum(np.bincount(bands, counts, len(edges) + 1), _LEAST_COUNT)
    factors = wanted / np.bincount(own_bands, own_weights)
    return np.asarray(np.minimum(own_weights * factors[own_bands], _MAX_WEIGHT))
