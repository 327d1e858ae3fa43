"""How much each input moved a score."""

from functools import partial

import numpy as np

from riskstream.columns import Numbers
from riskstream.registry import BOOSTER_FILE, Matrix, Model


class Explainer:
    def __init__(self, model: Model) -> None:
        import xgboost  # Slow to import, and a process without a model never needs it.

        self._as_data = partial(xgboost.DMatrix, nthread=1)
        self._booster = xgboost.Booster(model_file=bytearray(model.files[BOOSTER_FILE]))
        self._booster.set_param({"nthread": 1})

    def contributions(self, matrix: Matrix) -> Numbers:
        """Exact TreeSHAP values in log-odds: a column per input, then the base value."""
        data = self._as_data(matrix)
        return np.asarray(self._booster.predict(data, pred_contribs=True), np.float64)
