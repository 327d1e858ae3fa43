"""How much each input moved a score."""

import numpy as np
import xgboost

from riskstream.columns import Numbers
from riskstream.registry import BOOSTER_FILE, Matrix, Model


class Explainer:
    def __init__(self, model: Model) -> None:
        self._booster = xgboost.Booster(model_file=bytearray(model.files[BOOSTER_FILE]))
        self._booster.set_param({"nthread": 1})

    def contributions(self, matrix: Matrix) -> Numbers:
        """Exact TreeSHAP values in log-odds: a column per input, then the base value."""
        data = xgboost.DMatrix(matrix, nthread=1)
        return np.asarray(self._booster.predict(data, pred_contribs=True), np.float64)
