"""A model: its files, and the manifest that describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from riskstream.columns import Columns
from riskstream.errors import InputError
from riskstream.project.model import Flow
from riskstream.records import Outcome

Matrix = NDArray[np.float32]
ONNX_FILE, BOOSTER_FILE = "model.onnx", "booster.ubj"
STATELESS_PREFIX = "stateless-"
REFERENCE_FILE, STAND_INS_FILE = "reference.bin", "stand-ins.parquet"
PASSED_LOSS = "passed_log_loss"
"""The metric that drift is watched on: the loss on the events that would not be declined."""


class MisfitError(InputError):
    """The project file no longer provides an input as the model learned it."""


class Input(Struct, omit_defaults=True):
    name: str
    definition: str
    categories: dict[str, float] | None = None
    """For text: each common value's smoothed share of bad events in training."""
    other: float | None = None
    """What a rare or unseen value counts as."""
    direction: int = 0
    """1 if the risk can only rise with it, and -1 if it can only fall."""
    is_truth: bool = False
    median: float | None = None
    least: float = 0
    """Its contribution to the log-odds of the applicants whom it favours most."""


class Cut(Struct, frozen=True):
    """One condition of a fitted pricing rule. A missing value never meets it."""

    column: int | None
    """The place of the input, or None for the trees' own log-odds."""
    is_above: bool
    at: float
    """A float32. The value must be strictly beyond it."""


class Adjustment(Struct):
    """A fitted pricing rule. The ONNX file applies it after the trees."""

    name: str
    reason: str
    text: str = ""
    cuts: list[Cut] = []
    log_odds: float = 0


class Training(Struct):
    source: str
    first_event: str | None
    last_event: str | None
    events: int
    bad: int
    held_out: int
    trees: int
    label_days: int = 0
    """Nine in ten bad labels had come by this age."""
    onset: str | None = None
    """When the drift began that it was trained for."""


class Stateless(Struct):
    """A second model, on the inputs that need no Redis."""

    inputs: list[Input]
    metrics: dict[str, float]
    thresholds: dict[Outcome, float]


class Manifest(Struct, kw_only=True):
    format: Literal[1] = 1
    flow: str
    version: int
    kind: str
    created_at: str
    inputs: list[Input]
    training: Training
    metrics: dict[str, float]
    thresholds: dict[Outcome, float]
    stateless: Stateless | None = None
    adjustments: list[Adjustment] = []
    pricing_verdict: str | None = None
    """Whether the flow's pricing rules were adopted, and why."""
    pricing_metrics: dict[str, float] = {}
    sha256: dict[str, str]
    attachments: dict[str, str] = {}
    """The hashes of the files that scoring does not need."""


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    files: dict[str, bytes]

    @property
    def name(self) -> str:
        return f"{self.manifest.flow}/{self.manifest.version}"

    def stateless(self) -> "Model | None":
        """What decides under this model's name at the tier `stateless`."""
        if not self.manifest.stateless:
            return None
        files = {name: self.files[STATELESS_PREFIX + name] for name in (ONNX_FILE, BOOSTER_FILE)}
        own = asdict(self.manifest.stateless) | {"stateless": None, "sha256": file_hashes(files)}
        own |= {"adjustments": [], "pricing_verdict": None, "pricing_metrics": {}}
        return Model(replace(self.manifest, **own), files)

    def with_training(self, **facts: object) -> "Model":
        training = replace(self.manifest.training, **facts)
        return Model(replace(self.manifest, training=training), self.files)


def encode_inputs(inputs: list[Input], columns: Columns, size: int) -> Matrix:
    rows = np.empty((len(inputs), size))
    for place, item in enumerate(inputs):
        column = columns[item.name]
        if item.categories is None:
            rows[place] = column
        else:
            share = item.categories.get
            rows[place] = [np.nan if v is None else share(v, item.other) for v in column]
    return np.ascontiguousarray(rows.clip(-1e38, 1e38, out=rows).T, np.float32)


def misfit(manifest: Manifest, flow: Flow) -> str | None:
    """The first input that the flow no longer provides as the model learned it."""
    for item in manifest.inputs:
        if item.name not in flow.terms:
            return f"'{item.name}', which is gone from the project file"
        if flow.terms[item.name].definition != item.definition:
            return f"'{item.name}', which has a new definition"
    return None


def file_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: sha256(content).hexdigest() for name, content in files.items()}
