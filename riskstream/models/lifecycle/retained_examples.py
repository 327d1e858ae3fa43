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

_MAX_ROWS, _MAX_WEIGHT = 20_000, 20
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


def declined_examples(packed: bytes, decider: OfflineDecider) -> TrainingSet:
    """Those of a model's retained examples that its score declines."""
    table = pq.read_table(pa.BufferReader(packed))
    columns: dict[str, Column] = {
        name: texts(column.to_pylist()) if column.type == pa.string() else column.to_numpy()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    notes = [columns.pop(name) for name in (_BAD, _WEIGHT, _CUSTOMER)]
    examples = TrainingSet(Events([""] * len(table), columns), *notes)
    threshold = decider.policy.thresholds.get("decline", np.inf)
    return examples.take(np.flatnonzero(decider.scores(examples.events) >= threshold))


def replace_declines(
    examples: TrainingSet, times_us: Numbers, count: float
) -> tuple[TrainingSet, Numbers]:
    """Retained examples weighted to make up `count` declines, with times drawn from theirs."""
    weights = np.minimum(examples.weights * count / max(examples.weights.sum(), 1e-9), _MAX_WEIGHT)
    # One time for each customer, so that no burst is split between fitting and measuring.
    drawn_us = np.random.default_rng(0).choice(times_us, examples.customers.max(initial=0) + 1)
    return replace(examples, weights=weights), drawn_us[examples.customers]
