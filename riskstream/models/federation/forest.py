"""Trees over binned inputs, as they are sent to the parties."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from riskstream.core.columns import Integers, Numbers

MOST_DEPTH, MOST_TREES = 8, 2000


class Node(Struct, array_like=True):
    """A leaf, or a split whose children are the nodes `left` and `left + 1`."""

    value: Annotated[float, Meta(ge=-10, le=10)] = 0
    cover: Annotated[float, Meta(ge=0, le=1e12)] = 0
    left: int = 0
    """0 for a leaf."""
    column: int = 0
    last_bin: Annotated[int, Meta(ge=0, le=1000)] = 0
    """The highest bin that goes left."""
    missing_left: bool = False


Tree = Annotated[list[Node], Meta(min_length=1, max_length=2 ** (MOST_DEPTH + 1))]


class Forest(Struct):
    """Boosted trees, whose leaves add up with `base` to the log-odds."""

    base: Annotated[float, Meta(ge=-30, le=30)]
    trees: Annotated[list[Tree], Meta(min_length=1, max_length=MOST_TREES)]


def is_tree(tree: Tree, width: int) -> bool:
    """Whether every node but the first has one earlier parent, every split a column, and no path
    more than `MOST_DEPTH` splits.
    """
    splits = [(place, node) for place, node in enumerate(tree) if node.left]
    children = sorted(node.left + side for _, node in splits for side in (0, 1))
    if children != list(range(1, len(tree))):
        return False
    depths = [0] * len(tree)
    for place, node in splits:
        if node.left <= place or not 0 <= node.column < width or depths[place] == MOST_DEPTH:
            return False
        depths[node.left] = depths[node.left + 1] = depths[place] + 1
    return True


def is_monotone(tree: Tree, directions: Sequence[int]) -> bool:
    """Whether, at each split of a monotone input, no leaf on the safer side is the riskier one."""
    lowest = [node.value for node in tree]
    highest = lowest.copy()
    for place, node in reversed(list(enumerate(tree))):
        if not node.left:
            continue
        direction = directions[node.column]
        safer, riskier = (node.left, node.left + 1)[:: direction or 1]
        if direction and highest[safer] > lowest[riskier]:
            return False
        lowest[place] = min(lowest[safer], lowest[riskier])
        highest[place] = max(highest[safer], highest[riskier])
    return True


def leaves_of(tree: Tree, bins: Integers, missing_bin: int) -> Integers:
    """The leaf that each row of bins ends in."""
    fields = [(node.left, node.column, node.last_bin, node.missing_left) for node in tree]
    left, column, last_bin, missing_left = np.array(fields, np.int64).T
    places = np.zeros(len(bins), np.int64)
    while len(rows := np.flatnonzero(left[places])):
        nodes = places[rows]
        found = bins[rows, column[nodes]]
        goes_left = np.where(found == missing_bin, missing_left[nodes], found <= last_bin[nodes])
        places[rows] = left[nodes] + 1 - goes_left
    return places


def values_of(tree: Tree, bins: Integers, missing_bin: int) -> Numbers:
    """What the tree adds to each row's log-odds."""
    return np.array([node.value for node in tree], np.float64)[leaves_of(tree, bins, missing_bin)]
