"""Finding the labelled events that are nearest to an event, with Faiss.

The search is exhaustive, distances are whole numbers, and all events that tie with the last
neighbour count too. So a score depends on neither the batch, the machine nor Faiss's version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.core.errors import InputError
from riskstream.inference.neighbours.stored import Space, StoredNeighbours
from riskstream.inference.registry.model import NEIGHBOURS_FILE, Matrix, Model

_ROWS_AT_ONCE = 256


class Neighbour(NamedTuple):
    """A labelled event, and how alike it is to another, from 0 to 1."""

    event_id: str
    amount: float | None
    is_bad: bool
    likeness: float


def require_faiss() -> ModuleType:
    """The library. Raises InputError, which names the extra to install, unless it loads."""
    try:
        return import_module("faiss")
    except ImportError as error:
        raise InputError(
            f"the neighbours tier needs Faiss, which did not load ({error}); install "
            "riskstream[neighbours], the extra, wherever this flow is trained, served or replayed"
        ) from None


def packed_index(points: Matrix) -> bytes:
    """An index of these points, as `StoredNeighbours` holds it."""
    faiss = require_faiss()
    index = faiss.IndexFlatL2(points.shape[1])
    index.add(points)
    return bytes(faiss.serialize_index(index).tobytes())


class NeighbourIndex:
    """Scores an event by the bad share among its neighbours, and names them."""

    def __init__(self, stored: StoredNeighbours) -> None:
        self.stored = stored
        self._faiss = require_faiss()
        try:
            self._index = self._faiss.deserialize_index(np.frombuffer(stored.index, np.uint8))
        except RuntimeError as error:
            raise InputError(f"Faiss cannot read the index in {NEIGHBOURS_FILE}: {error}") from None
        self._space = Space(stored.axes)
        self._weights = np.array(stored.weights, np.int64)
        self._bad_weights = self._weights * stored.is_bad
        self.bad_share = float(self._bad_weights.sum() / self._weights.sum())

    @classmethod
    def of(cls, tier: Model) -> "NeighbourIndex":
        """The index of a model that `load_neighbours` gave."""
        return cls(StoredNeighbours.from_bytes(tier.files[NEIGHBOURS_FILE]))

    @property
    def highest_score(self) -> float:
        """The score of an event whose neighbours are all bad."""
        return self.stored.trust + (1 - self.stored.trust) * self.bad_share

    def run(self, matrix: Matrix) -> Numbers:
        """The rows' scores."""
        trust = self.stored.trust
        return trust * self.bad_shares(matrix) + (1 - trust) * self.bad_share

    def bad_shares(self, matrix: Matrix) -> Numbers:
        return np.array([self._bad_share_of(places) for places, _ in self._search(matrix)])

    def explain(self, matrix: Matrix) -> Iterator[tuple[float, Iterator[Neighbour]]]:
        """For each row, its neighbours' bad share, and those with an id from the nearest on."""
        for places, distances in self._search(matrix):
            yield self._bad_share_of(places), self._named(places, distances)

    def _bad_share_of(self, places: Integers) -> float:
        return float(self._bad_weights[places].sum() / self._weights[places].sum())

    def _named(self, places: Integers, distances: Numbers) -> Iterator[Neighbour]:
        stored = self.stored
        for n in np.lexsort((places, distances)).tolist():
            if event_id := stored.ids[place := places[n]]:
                likeness = max(1 - float(distances[n]) ** 0.5 / self._space.diameter, 0)
                yield Neighbour(event_id, stored.amounts[place], stored.is_bad[place], likeness)

    def _search(self, matrix: Matrix) -> Iterator[tuple[Integers, Numbers]]:
        """For each row, its neighbours' places and their squared distances."""
        count = self.stored.count
        wanted = min(count * 3 // 2, len(self._weights))
        for start in range(0, len(matrix), _ROWS_AT_ONCE):
            points = self._space.points(matrix[start : start + _ROWS_AT_ONCE])
            with self._one_thread():
                all_distances, all_places = self._index.search(points, wanted)
            for point, distances, places in zip(points, all_distances, all_places, strict=True):
                radius = distances[count - 1]
                if (within := distances.searchsorted(radius, "right")) < wanted:
                    yield places[:within], distances[:within]
                else:  # More may tie than were asked for.
                    yield self._within(point, float(radius))

    def _within(self, point: Matrix, radius: float) -> tuple[Integers, Numbers]:
        with self._one_thread():
            _, distances, places = self._index.range_search(point[None], radius + 0.5)
        return places, distances

    @contextmanager
    def _one_thread(self) -> Iterator[None]:
        """Keeps a search to its own core. Other libraries may share OpenMP's setting."""
        before = self._faiss.omp_get_max_threads()
        self._faiss.omp_set_num_threads(1)
        try:
            yield
        finally:
            self._faiss.omp_set_num_threads(before)
