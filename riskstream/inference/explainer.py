"""How much each input moved a score."""

from functools import partial
from typing import Any

import numpy as np

from riskstream.columns import Numbers
from riskstream.errors import InputError
from riskstream.registry.model import BOOSTER_FILE, Matrix, Model


def load_booster(model: Model) -> Any:
    import xgboost  # Slow to import, and a process without a model never needs it.

    try:
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(model.files[BOOSTER_FILE]))
    except xgboost.core.XGBoostError:
        raise InputError(f"model {model.name}: {BOOSTER_FILE} does not load") from None


class Explainer:
    def __init__(self, model: Model) -> None:
        import xgboost

        self._as_data = partial(xgboost.DMatrix, nthread=1)
        self._booster = load_booster(model)

    def contributions(self, matrix: Matrix) -> Numbers:
        """Exact TreeSHAP values in log-odds: a column per input, then the base value."""
        data = self._as_data(matrix)
        return np.asarray(self._booster.predict(data, pred_contribs=True), np.float64)
