"""The file that holds a version's labelled events, and the space in which they lie."""

from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct

from riskstream.core.errors import InputError
from riskstream.core.records import Outcome
from riskstream.inference.registry.model import NEIGHBOURS_FILE, Matrix, ModelInput

MAX_INPUTS, MAX_SPAN = 16, 255
"""With these, a squared distance is a whole number that float32 holds exactly."""


class Axis(Struct):
    """How one input becomes a coordinate: its rank among the stored events, from 0 to `span`."""

    quantiles: list[float]
    span: int
    """Longer for an input that says more about the label."""
    has_gaps: bool
    """Whether a second coordinate says that the value is missing."""


class StoredNeighbours(Struct, kw_only=True):
    """`neighbours.msgpack`. Its lists of events are in the order of the index."""

    format: Literal[1] = 1
    inputs: list[ModelInput]
    axes: list[Axis]
    index: bytes
    """The events' points, as Faiss writes a flat index."""
    ids: list[str]
    """Empty for a retained example."""
    amounts: list[float | None]
    is_bad: list[bool]
    weights: list[int]
    """In proportion to how many events each stands for. Whole, so that sums are exact."""
    count: int
    """How many neighbours a score takes, before those that tie with the last."""
    trust: float = 1
    """How far a score follows the neighbours' bad share, and not that of all events."""
    thresholds: dict[Outcome, float] = {}
    metrics: dict[str, float] = {}

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredNeighbours":
        try:
            if msgspec.msgpack.decode(content, type=_Header).format > 1:
                raise InputError(f"{NEIGHBOURS_FILE} is from a later release; upgrade riskstream")
            return msgspec.msgpack.decode(content, type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"{NEIGHBOURS_FILE} cannot be read: {error}") from None


class _Header(Struct):
    format: int


class Space:
    """Turns a model's inputs into points. Their coordinates are whole numbers."""

    def __init__(self, axes: list[Axis]) -> None:
        self._axes = [(axis, np.array(axis.quantiles)) for axis in axes]
        self.diameter = float(np.linalg.norm([axis.span for axis in axes]))

    def points(self, matrix: Matrix) -> Matrix:
        coordinates = []
        for (axis, quantiles), values in zip(self._axes, matrix.T, strict=True):
            is_missing = np.isnan(values)
            twice_rank = quantiles.searchsorted(values) + quantiles.searchsorted(values, "right")
            places = twice_rank * axis.span // max(2 * len(quantiles), 1)
            coordinates.append(np.where(is_missing, axis.span // 2, places))
            if axis.has_gaps:
                coordinates.append(is_missing * axis.span)
        return np.ascontiguousarray(np.transpose(coordinates), np.float32)
