"""What adverse-action reasons need to know about each input of a credit model."""

import numpy as np
import xgboost
from msgspec.structs import replace

from riskstream.expressions.values import Kind
from riskstream.project.model import Flow
from riskstream.registry.model import Input, encode_inputs
from riskstream.training.lesson import Lesson

_SAMPLE_ROWS = 300
_FAVOURED_SHARE = 0.05


def profiled(
    flow: Flow, lesson: Lesson, inputs: list[Input], booster: xgboost.Booster
) -> list[Input]:
    rows = np.sort(np.random.default_rng(0).permutation(len(lesson))[:_SAMPLE_ROWS])
    matrix = encode_inputs(inputs, lesson.events.take(rows).columns, len(rows))
    shares = booster.predict(xgboost.DMatrix(matrix, nthread=1), pred_contribs=True)
    return [
        replace(
            item,
            is_truth=flow.terms[item.name].kind is Kind.TRUTH,
            median=_median(item, lesson),
            least=round(float(least), 4),
        )
        for item, least in zip(inputs, np.quantile(shares, _FAVOURED_SHARE, axis=0), strict=False)
    ]


def _median(item: Input, lesson: Lesson) -> float | None:
    if item.categories is not None:
        return None
    values = np.asarray(lesson.events.columns[item.name], np.float64)
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) else None
