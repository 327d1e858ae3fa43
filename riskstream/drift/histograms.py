"""Histograms of each input in the reference and in the latest events, for the console to draw."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct

from riskstream.drift.inputs import DriftInput, Values

EVENTS = 2048
_BINS, _CATEGORIES = 20, 8
_SKEWED = 30
"""With its 99.5th percentile this many times its median, a value gets a logarithmic scale."""


class InputHistogram(Struct):
    """One input's share of events in each bin, in the reference and live."""

    name: str
    labels: list[str]
    """One for each bin. The last is for missing values."""
    reference: list[float]
    live: list[float]
    events: int
    """How many live events it rests on. None do while an input is not being judged."""
    level: int
    """The level of its worst finding, or 0 if it has none."""
    overflow: str | None = None
    """The median of the live numbers in the last bin, which has no upper end."""


class ReferenceHistograms:
    """The reference's bins and shares for each input."""

    def __init__(self, inputs: Sequence[DriftInput], reference: Iterable[Values]) -> None:
        self._names = [item.name for item in inputs]
        self._bins: list[tuple[Values, list[str]]] = []
        self._reference: list[list[float]] = []
        for place, (item, values) in enumerate(zip(inputs, reference, strict=True)):
            self._bins.append(_bins(item, values))
            self._reference.append(self._shares(place, values))

    def against(self, live: Values, levels: Mapping[str, int]) -> list[InputHistogram]:
        """Bins live values alike, and pairs them with the reference's shares."""
        histograms = []
        for place, (name, values) in enumerate(zip(self._names, live, strict=True)):
            judged = values[~np.isinf(values)]
            labels = [*self._bins[place][1], "missing"]
            shares = self._reference[place], self._shares(place, judged)
            level, overflow = levels.get(name, 0), self._overflow(place, judged)
            histograms.append(InputHistogram(name, labels, *shares, len(judged), level, overflow))
        return histograms

    def _overflow(self, place: int, values: Values) -> str | None:
        edges, labels = self._bins[place]
        if not len(edges) or len(edges) == len(labels):  # These are not numbers.
            return None
        beyond = values[values >= edges[-1]]
        return _short(float(np.median(beyond))) if len(beyond) else None

    def _shares(self, place: int, values: Values) -> list[float]:
        edges, labels = self._bins[place]
        bins = np.searchsorted(edges, values, "right") % len(labels)
        counts = np.bincount(np.where(np.isnan(values), len(labels), bins), None, len(labels) + 1)
        shares: list[float] = (counts / max(len(values), 1)).round(4).tolist()
        return shares


def _bins(item: DriftInput, values: Values) -> tuple[Values, list[str]]:
    """Returns the bins' edges and names. What is past the last bin joins the first."""
    if item.kind == "presence":
        return np.empty(0, np.float32), ["present"]
    if item.kind == "category":
        common = item.categories[: min(item.common, _CATEGORIES)]
        return np.arange(len(common) + 1, dtype=np.float32), ["others", *common]
    known = values[np.isfinite(values)].astype(np.float64)
    low, middle, high = np.quantile(known, [0.005, 0.5, 0.995]) if len(known) else (0, 0, 0)
    usual = np.unique(known[(known >= low) & (known <= high)])
    if len(usual) <= _BINS:
        edges = np.append(usual, np.nextafter(np.float32(high), np.float32(np.inf)))
        names = [*map(_short, usual), f"over {_short(high)}"]
    else:
        is_skewed = low > 0 and high > _SKEWED * middle
        edges = (np.geomspace if is_skewed else np.linspace)(low, high, _BINS - 1)
        if (usual % 1 == 0).all():  # Or some bins would hold one more whole number than others.
            edges = np.arange(low, high + 1, np.ceil((high - low) / (_BINS - 2)))
        names = [f"from {_short(edge)}" for edge in edges]
    return edges.astype(np.float32), [f"under {_short(low)}", *names]


def _short(value: float) -> str:
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 1e12 > abs(value) >= size:
            return f"{value / size:.3g}{unit}"
    return f"{value:.3g}"
