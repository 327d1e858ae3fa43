"""What scores a batch, and the scorer that needs no server."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import onnxruntime

from riskstream.core.columns import Integers, Numbers
from riskstream.core.errors import InputError
from riskstream.inference.blender import Blender
from riskstream.inference.neighbours.index import NeighbourIndex
from riskstream.inference.registry.model import ONNX_FILE, SMALL, Matrix, Model

INPUT, OUTPUT, LOG_ODDS = "inputs", "score", "log_odds"
_ROWS_AT_ONCE = 512
"""A network widens each row to some thousands of bytes, which should stay in the cache."""


class Scorer(Protocol):
    """Anything that turns a batch of inputs into probabilities. `tier` goes into each decision."""

    tier: str
    cause: str | None
    """Why this is not Triton."""

    async def score(self, matrix: Matrix) -> Numbers: ...


class OnnxSession:
    """One ONNX file, in this process."""

    def __init__(self, model: Model, output: str = OUTPUT) -> None:
        options = onnxruntime.SessionOptions()
        self._output = output
        # More threads would add the trees in another order, and change the last digit.
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(
                model.files[ONNX_FILE], options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise InputError(f"model {model.name}: {ONNX_FILE} does not load: {error}") from None

    def run(self, matrix: Matrix) -> Numbers:
        found = np.empty(len(matrix))
        for start in range(0, len(matrix), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            found[rows] = self._session.run([self._output], {INPUT: matrix[rows]})[0][:, 0]
        return found


class LocalScorer:
    """Scores with any model in this process, through ONNX Runtime or an index of neighbours."""

    def __init__(self, model: Model, cause: str | None = None, tier: str = "local") -> None:
        self.tier, self.cause = tier, cause
        self.blender = Blender(model.manifest.ensemble) if model.manifest.ensemble else None
        parts = model.members() or {"": model}
        self._sessions = {name: _session_of(part) for name, part in parts.items()}

    def run(self, matrix: Matrix, answered: Integers | None = None) -> Numbers:
        """The rows' scores. `answered` picks an ensemble's members for each row, if not its usual
        ones.
        """
        if not self.blender:
            return self._sessions[""].run(matrix)
        answered = self.members_for(matrix) if answered is None else answered
        scores = {name: np.full(len(matrix), np.nan) for name in self._sessions}
        for name, bit in self.blender.bits.items():
            rows = answered & bit > 0
            scores[name][rows] = self._sessions[name].run(matrix[rows])
        return self.blender.blend(matrix, answered, scores)

    def members_for(self, matrix: Matrix) -> Integers:
        """The set of members that the ensemble's cascade and routes choose for each row."""
        assert self.blender
        small = None if self.blender.cascade is None else self._sessions[SMALL].run(matrix)
        return self.blender.asked(matrix, small)

    def set_of(self, members: Sequence[str], rows: int) -> Integers | None:
        """The members that an audit record names, as `answered`."""
        if not self.blender or not members:
            return None
        if unknown := set(members) - self.blender.bits.keys():
            raise InputError(f"a record names '{min(unknown)}', which is no member of its model")
        return np.full(rows, self.blender.set_of(members))

    async def score(self, matrix: Matrix) -> Numbers:
        return self.run(matrix)


def _session_of(part: Model) -> OnnxSession | NeighbourIndex:
    return NeighbourIndex.of(part) if part.is_neighbours else OnnxSession(part)
