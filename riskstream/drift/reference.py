"""The drift reference: a sample of normal traffic, which is saved with the model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b

import numpy as np
from msgspec import Struct, field, msgpack, structs

from riskstream.core.codec import from_planes, pack, to_planes, unpack
from riskstream.core.columns import Columns, Integers, Mask, Numbers
from riskstream.core.errors import InputError
from riskstream.core.times import HOUR
from riskstream.drift.inputs import (
    DriftInput,
    InputEncoder,
    Values,
    describe,
    mark_transient_categories,
)
from riskstream.drift.volume_baseline import VolumeBaseline, events_a_month, hourly, learn_baseline
from riskstream.inference.registry.model import REFERENCE_FILE, Model
from riskstream.inference.registry.store import ModelRegistry

SCORE = "score"
LEAST_ROWS = 200
MOST_ROWS = 150_000
_RUN = 4096
_LEFT_OUT = 256
"""So many events between two rows show that they belong to different runs."""
_GOLDEN = 0.6180339887
_FORMAT = 1


class _StoredReference(Struct):
    """A reference as its file holds it, with the arrays in forms that MessagePack can write."""

    inputs: tuple[DriftInput, ...]
    values: bytes
    breaks: list[int]
    events_a_month: float | None
    volume_baseline: VolumeBaseline | None = field(name="rhythm")
    decline_rate: float | None
    loss: float | None
    remarks: list[str]


@dataclass(frozen=True, eq=False)
class DriftReference:
    """The encoded events, volume, decline rate and loss that a monitor takes as normal."""

    inputs: tuple[DriftInput, ...]
    values: Values
    """One row for each input, in time order."""
    breaks: Integers
    """The places at which a new run of consecutive events begins."""
    events_a_month: float | None
    volume_baseline: VolumeBaseline | None
    decline_rate: float | None
    loss: float | None
    remarks: list[str]

    def is_flat(self, name: str) -> bool:
        """Whether an input is constant or always missing here."""
        place = [item.name for item in self.inputs].index(name)
        return bool(_remarks(self.inputs[place : place + 1], self.values[place : place + 1]))

    @classmethod
    def build(
        cls,
        columns: Columns,
        times_us: Numbers | None,
        declined: Mask | None,
        *,
        presence_only: Collection[str] = (),
        per_hour: Mapping[int, int] | None = None,
        loss: float | None = None,
    ) -> "DriftReference":
        """Builds a reference from columns in time order, keeping at most `MOST_ROWS` events.

        Of those in `presence_only`, only missing-or-not is kept. `per_hour` is the true volume
        when the rows are runs out of heavier traffic. `loss` is the model's held-out log loss
        for each event that it would not decline.
        """
        if not columns:
            raise InputError("the drift reference has no column to watch")
        size = len(next(iter(columns.values())))
        if size < LEAST_ROWS:
            raise InputError(
                f"the drift reference has {size:,} row(s); "
                f"telling drift from chance takes at least {LEAST_ROWS}"
            )
        rows = _runs(size)
        kept = {name: column[rows] for name, column in columns.items()}
        inputs = tuple(describe(n, column, n in presence_only) for n, column in kept.items())
        values = InputEncoder(inputs).encode(kept, slice(0, len(rows)))
        remarks = _remarks(inputs, values)
        if len(remarks) == len(inputs):
            raise InputError(
                "every column of the drift reference is constant or empty, "
                "so it cannot show what normal traffic looks like"
            )
        for item, codes in zip(inputs, values, strict=True):
            if item.kind == "category":
                mark_transient_categories(item, codes)
        known_us = np.empty(0) if times_us is None else times_us[np.isfinite(times_us)]
        hours, counts = hourly(known_us, per_hour)
        places = rows.astype(float)
        is_sample = counts.sum() > 1.05 * size
        if is_sample and times_us is not None:
            edges = np.column_stack([hours, hours + 1]).ravel() * float(HOUR)
            totals = np.column_stack([counts.cumsum() - counts, counts.cumsum()]).ravel()
            places = np.interp(times_us[rows], edges, totals)
        return cls(
            inputs,
            values,
            np.flatnonzero(np.diff(places) > _LEFT_OUT) + 1,
            events_a_month(hours, counts, None if is_sample else known_us),
            learn_baseline(hours, counts, None if is_sample else known_us),
            None if declined is None else float(np.mean(declined)),
            None if loss is None or not np.isfinite(loss) else float(loss),
            remarks,
        )

    def to_bytes(self) -> bytes:
        fields = {name: getattr(self, name) for name in _StoredReference.__struct_fields__}
        fields.update(values=to_planes(self.values, "<f4"), breaks=self.breaks.tolist())
        return pack(_StoredReference(**fields), _FORMAT)

    @classmethod
    def from_bytes(cls, data: bytes) -> "DriftReference":
        stored = unpack(data, _StoredReference, _FORMAT, "the drift reference")
        try:
            values = from_planes(stored.values, "<f4").reshape(len(stored.inputs), -1)
        except ValueError:
            raise InputError("the drift reference is damaged: its columns are uneven") from None
        fields = structs.asdict(stored)
        fields.update(values=values, breaks=np.array(stored.breaks, np.int64))
        return cls(**fields)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the inputs and their values, which ties saved state to its reference."""
        digest = blake2b(msgpack.encode(self.inputs), digest_size=16)
        digest.update(np.ascontiguousarray(self.values).data)
        return digest.hexdigest()


def _runs(size: int) -> Integers:
    """Chooses the rows to keep: all, or runs of consecutive events spread over the period."""
    if size <= MOST_ROWS:
        return np.arange(size)
    order = np.arange(MOST_ROWS // _RUN)
    stretch = size // len(order)
    # Evenly spaced runs could all fall on the same hour of the day.
    starts = order * stretch + (order * _GOLDEN % 1 * (stretch - _RUN)).astype(np.int64)
    return (starts[:, None] + np.arange(_RUN)).ravel()


def _remarks(inputs: tuple[DriftInput, ...], values: Values) -> list[str]:
    """Returns a remark on each input that is constant or always missing."""
    remarks = []
    for item, column in zip(inputs, values, strict=True):
        if (missing := np.isnan(column)).all():
            remarks.append(
                f"{item.name} is always missing in the reference, "
                "so it is only watched for beginning to have values"
            )
        elif item.kind != "presence" and not missing.any() and column.min() == column.max():
            remarks.append(
                f"{item.name} is constant in the reference, "
                "so it is only watched for beginning to vary"
            )
    return remarks


def load_reference(registry: ModelRegistry, model: Model) -> DriftReference | None:
    """Returns the reference that was saved with a model, or None if it has none."""
    content = registry.attachment(model, REFERENCE_FILE)
    return None if content is None else DriftReference.from_bytes(content)
