"""How much each input moved a score."""

from functools import partial
from typing import Any

import numpy as np

from riskstream.columns import Numbers
from riskstream.errors import InputError
from riskstream.inference.adjustments import added_log_odds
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
        self._adjustments = model.manifest.adjustments

    def contributions(self, matrix: Matrix) -> Numbers:
        """In log-odds: each input's exact TreeSHAP value, each pricing rule, and the base value."""
        data = self._as_data(matrix)
        shares = np.asarray(self._booster.predict(data, pred_contribs=True), np.float64)
        if not self._adjustments:
            return shares
        # Not the sum of the shares, whose rounding could put a row across a cut-off.
        of_trees = self._booster.predict(data, output_margin=True)
        added = added_log_odds(self._adjustments, matrix, of_trees)
        return np.hstack([shares[:, :-1], added, shares[:, -1:]])
