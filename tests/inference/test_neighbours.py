"""The index of neighbours, against a naive search, and its stored format."""

import msgspec
import numpy as np
import pytest

from riskstream.core.errors import InputError
from riskstream.inference.neighbours.index import NeighbourIndex, packed_index
from riskstream.inference.neighbours.stored import Axis, Space, StoredNeighbours
from riskstream.inference.registry.model import ModelInput


def rows(random, size, levels):
    matrix = random.integers(levels, size=(size, 3)).astype(np.float32)
    matrix[random.random(size) < 0.1, 0] = np.nan
    return matrix


def stored(matrix, levels, random):
    quantiles = np.linspace(0, levels, 255).tolist()
    axes = [Axis(quantiles, span, has_gaps=span == 255) for span in (255, 100, 8)]
    return StoredNeighbours(
        inputs=[ModelInput(name, "") for name in "abc"],
        axes=axes,
        index=packed_index(Space(axes).points(matrix)),
        ids=[f"e{n}" if n % 7 else "" for n in range(len(matrix))],
        amounts=[None] * len(matrix),
        is_bad=(random.random(len(matrix)) < 0.3).tolist(),
        weights=random.integers(1, 1000, len(matrix)).tolist(),
        count=20,
    )


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_a_search_equals_the_naive_one_with_all_ties_in_any_batch(levels):
    random = np.random.default_rng(levels)
    known, new = rows(random, 2000, levels), rows(random, 300, levels)
    own = StoredNeighbours.from_bytes(stored(known, levels, random).to_bytes())
    index, space, weights = NeighbourIndex(own), Space(own.axes), np.array(own.weights)
    distances = np.square(space.points(new)[:, None] - space.points(known)[None]).sum(axis=2)
    is_near = distances <= np.sort(distances)[:, [19]]
    expected = (is_near @ (weights * own.is_bad) / (is_near @ weights)).tolist()
    assert index.run(new).tolist() == expected
    assert [index.run(row[None])[0] for row in new[:30]] == expected[:30]
    ((_, named),) = index.explain(new[:1])
    nearest = [n for n in np.argsort(distances[0], kind="stable") if is_near[0, n] and n % 7]
    assert [one.event_id for one in named] == [f"e{n}" for n in nearest]


def test_a_value_beyond_all_known_ones_lies_with_the_highest_and_a_missing_one_apart():
    space = Space([Axis([1, 2, 3, 4], 200, has_gaps=True)])
    points = space.points(np.array([[-1e38], [2], [5], [1e38], [np.nan]], np.float32))
    assert points.tolist() == [[0, 0], [75, 0], [200, 0], [200, 0], [100, 200]]


@pytest.mark.parametrize(
    ("content", "words"),
    [(msgspec.msgpack.encode({"format": 2}), "a later release"), (b"\x80", "cannot be read")],
)
def test_a_file_of_another_format_is_refused(content, words):
    with pytest.raises(InputError, match=words):
        StoredNeighbours.from_bytes(content)
