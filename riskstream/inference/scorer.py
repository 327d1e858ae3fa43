"""What scores a batch, and the scorer that needs no server."""

from typing import Protocol

import numpy as np
import onnxruntime

from riskstream.columns import Numbers
from riskstream.errors import InputError
from riskstream.registry.model import ONNX_FILE, Matrix, Model

INPUT, OUTPUT = "inputs", "score"


class Scorer(Protocol):
    tier: str
    cause: str | None
    """Why this is not Triton."""

    async def score(self, matrix: Matrix) -> Numbers: ...


class LocalScorer:
    def __init__(self, model: Model, cause: str | None = None, tier: str = "local") -> None:
        self.tier, self.cause = tier, cause
        options = onnxruntime.SessionOptions()
        # More threads would add the trees in another order, and change the last digit.
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(
                model.files[ONNX_FILE], options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise InputError(f"model {model.name}: {ONNX_FILE} does not load: {error}") from None

    def run(self, matrix: Matrix) -> Numbers:
        return np.asarray(self._session.run([OUTPUT], {INPUT: matrix})[0][:, 0], np.float64)

    async def score(self, matrix: Matrix) -> Numbers:
        return self.run(matrix)
