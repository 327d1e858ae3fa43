"""A model: its files, and the manifest that describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from riskstream.core.columns import Column, Columns, Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow
from riskstream.core.project.model_settings.kinds import SCORECARD_KIND, VENDOR_KIND
from riskstream.core.records import Outcome

Matrix = NDArray[np.float32]
ONNX_FILE, BOOSTER_FILE = "model.onnx", "booster.ubj"
SCORECARD_FILE = "scorecard.csv"
BACKGROUND_FILE = "background.f32"
"""The rows of inputs that sampled reasons are measured from, as little-endian floats."""
STATELESS_PREFIX = "stateless-"
NEIGHBOURS_FILE = "neighbours.msgpack"
"""An attachment, so that a version whose index is damaged still serves."""
SMALL = "small"
"""The member that is distilled from an ensemble."""
REFERENCE_FILE, RETAINED_FILE = "reference.bin", "stand-ins.parquet"
PASSED_LOSS = "passed_log_loss"
"""The metric that drift is watched on: the loss on the events that would not be declined."""


class InputMismatchError(InputError):
    """The project file no longer provides an input as the model learned it."""


class ModelInput(Struct, omit_defaults=True):
    """One column of a model's matrix: the field or feature that it is, and how that is encoded."""

    name: str
    definition: str
    categories: dict[str, float] | None = None
    """For a category: the number for each known value, which is its smoothed share of bad events in
    training, or in a scorecard or an imported model its code. The keys are `category_texts`."""
    other: float | None = None
    """What a rare or unseen value counts as. With None it is missing."""
    direction: int = 0
    """1 if the risk can only rise with it, and -1 if it can only fall."""
    is_truth: bool = False
    median: float | None = None
    least: float = 0
    """Its contribution to the log-odds of the applicants whom it favours most."""
    span: tuple[float, float] | None = None
    """For a vendor's score, the values that are scores. Any other is taken for an error code."""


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


class TrainingInfo(Struct):
    """What a model was trained on, and how many trees came of it."""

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
    complete: list[str] | None = None
    """The fields behind its inputs that training hardly ever saw missing. If None, see
    `migration.py`."""
    closed: list[str] = []
    """The categories of which training had hardly any value but those that the model knows."""
    left_out: dict[str, str] = {}
    """The flow's inputs that it was not given, each with the reason."""
    notes: list[str] = []
    """How the events were chosen and weighted."""
    warnings: list[str] = []
    """Reasons to distrust it."""
    origin: str | None = None
    """Where it was imported from. The events are then only those that it was measured on."""
    label_delays: list[float] = []
    """The days within which 5%, 10% and so on to 95% of bad labels came. Empty if not known."""


class StatelessInfo(Struct):
    """A second model, on the inputs that need no Redis."""

    inputs: list[ModelInput]
    metrics: dict[str, float]
    thresholds: dict[Outcome, float]


class NetworkInfo(Struct):
    """A neural network's size, its training, and the precision that it is served in."""

    parameters: int
    epochs: int
    device: str
    precision: str = "fp32"
    tolerance: float = 1e-4
    """How far two devices' scores may differ."""
    variants: list[str] = []
    """What came of each lower precision that was tried."""


class MemberInfo(Struct):
    """One member of an ensemble.

    Its files begin with its name and a hyphen. All members take the same inputs.
    """

    name: str
    metrics: dict[str, float]
    trees: int = 0
    network: NetworkInfo | None = None


class Blend(Struct):
    """The score of some members together: a weighted sum of their log-odds, and a shift."""

    weights: dict[str, float]
    shift: float


class EnsembleRoute(Struct):
    """A segment of the events, and the members and weights that score it.

    It takes those whose input has one of the values, or lies in the range, and never a missing one.
    """

    name: str
    members: list[str]
    blends: list[Blend]
    """One for each set of its members that could answer."""
    column: int | None = None
    """None for the last route, which takes all other events."""
    values: list[float] = []
    least: float | None = None
    below: float | None = None


class EnsembleInfo(Struct):
    """An ensemble's members, and the routes by which their scores are blended."""

    members: list[MemberInfo]
    routes: list[EnsembleRoute]
    cascade: float | None = None
    """The small model answers alone where its score is under this."""


class Manifest(Struct, kw_only=True):
    """Everything about a model version but its files, as `manifest.json` stores it."""

    format: Literal[1] = 1
    flow: str
    version: int
    kind: str
    """How it was trained, and so how it is retrained. Serving does not depend on it."""
    created_at: str
    inputs: list[ModelInput]
    training: TrainingInfo
    metrics: dict[str, float]
    thresholds: dict[Outcome, float]
    stateless: StatelessInfo | None = None
    adjustments: list[Adjustment] = []
    pricing_verdict: str | None = None
    """Whether the flow's pricing rules were adopted, and why."""
    pricing_metrics: dict[str, float] = {}
    network: NetworkInfo | None = None
    ensemble: EnsembleInfo | None = None
    hardening: str | None = None
    """How the evasive samples that it learned from were made, if there were any."""
    sha256: dict[str, str]
    attachments: dict[str, str] = {}
    """The hashes of the files that scoring does not need."""

    @property
    def networks(self) -> list[NetworkInfo]:
        """Its own network, or those of its members."""
        members = self.ensemble.members if self.ensemble else []
        return list(filter(None, [self.network, *(member.network for member in members)]))

    @property
    def make_up(self) -> str:
        """What it is made of, such as "120 trees and a network of 80,000 weights (fp32)"."""
        if self.kind == SCORECARD_KIND:
            return f"a scorecard of {len(self.inputs)} characteristics"
        if self.kind == VENDOR_KIND:
            return f"the score that comes as {self.inputs[0].name}"
        parts = [f"{self.training.trees} trees"] if self.training.trees else []
        parts += [f"a network of {n.parameters:,} weights ({n.precision})" for n in self.networks]
        return " and ".join(parts) or f"a model of the kind {self.kind}"


@dataclass(frozen=True)
class Model:
    """One version of a flow's model: its manifest, and the files that scoring needs."""

    manifest: Manifest
    files: dict[str, bytes]

    @property
    def name(self) -> str:
        return f"{self.manifest.flow}/{self.manifest.version}"

    @property
    def has_trees(self) -> bool:
        """Whether it is XGBoost trees, which have exact reasons and can run on FIL.

        An ensemble is not, though its parts may be.
        """
        return BOOSTER_FILE in self.files

    @property
    def is_neighbours(self) -> bool:
        """Whether it is a version's `neighbours` tier, which has an index and no ONNX file."""
        return NEIGHBOURS_FILE in self.files

    @property
    def background(self) -> Matrix:
        """The rows of inputs that the reasons of a model with no trees are measured from."""
        rows = np.frombuffer(self.files[BACKGROUND_FILE], "<f4")
        return rows.reshape(-1, len(self.manifest.inputs))

    @property
    def tolerance(self) -> float:
        """How far a served score may be from the trained one, or from that of another device."""
        # A blend magnifies the rounding of a member that is nearly sure.
        least = 1e-3 if self.manifest.ensemble else 1e-5
        return max([least, *(network.tolerance for network in self.manifest.networks)])

    def rounded(self, scores: Numbers) -> Numbers:
        """Scores as they meet thresholds. A vendor's 0.7 must not come back as 0.69999999."""
        return np.round(scores, 6 if self.manifest.kind == VENDOR_KIND else 10)

    def stateless(self) -> "Model | None":
        """The second model, which decides under this one's name while Redis is down."""
        if not self.manifest.stateless:
            return None
        own = asdict(self.manifest.stateless) | {"hardening": None}
        return self._part(STATELESS_PREFIX, **own, kind="trees", network=None)

    def members(self) -> dict[str, "Model"]:
        """An ensemble's members, each as a model under this one's name. Empty for any other."""
        members = self.manifest.ensemble.members if self.manifest.ensemble else []
        return {
            m.name: self._part(f"{m.name}-", kind=m.name, network=m.network, metrics=m.metrics)
            for m in members
        }

    def parts(self) -> list["Model"]:
        """The models of one ONNX file each that are needed to serve this one."""
        return list(self.members().values()) or [self]

    def updated(self, files: Mapping[str, bytes] | None = None, **fields: object) -> "Model":
        """A copy with these files added or replaced, and these fields of the manifest changed."""
        files = {**self.files, **(files or {})}
        return Model(replace(self.manifest, sha256=file_hashes(files), **fields), files)

    def with_training(self, **facts: object) -> "Model":
        return self.updated(training=replace(self.manifest.training, **facts))

    def with_stateless(self, second: "Model") -> "Model":
        files = {STATELESS_PREFIX + name: file for name, file in second.files.items()}
        own = second.manifest
        return self.updated(files, stateless=StatelessInfo(own.inputs, own.metrics, own.thresholds))

    def _part(self, prefix: str, **own: object) -> "Model":
        """The model whose files have this prefix."""
        files = {n.removeprefix(prefix): f for n, f in self.files.items() if n.startswith(prefix)}
        hashes = {name: self.manifest.sha256[prefix + name] for name in files}
        own |= {"adjustments": [], "pricing_verdict": None, "pricing_metrics": {}}
        manifest = replace(self.manifest, **own, stateless=None, ensemble=None, sha256=hashes)
        return Model(manifest, files)


def encode_inputs(inputs: list[ModelInput], columns: Columns, size: int) -> Matrix:
    """The float32 matrix that a model takes: a row per event, with NaN for a missing value."""
    rows = np.empty((len(inputs), size))
    for place, item in enumerate(inputs):
        column = columns[item.name]
        if item.categories is None:
            rows[place] = column
        else:
            share = item.categories.get
            values = category_texts(column)
            rows[place] = [np.nan if v is None else share(v, item.other) for v in values]
    return np.ascontiguousarray(rows.clip(-1e38, 1e38, out=rows).T, np.float32)


def category_texts(column: Column) -> list[str | None]:
    """A column's values as categories. An imported model may take numbers for categories too."""
    values: list[Any] = column.tolist()
    return values if column.dtype == object else [f"{v:.15g}" if v == v else None for v in values]


def input_mismatch(manifest: Manifest, flow: Flow) -> str | None:
    """The first input that the flow no longer provides as the model learned it."""
    for item in manifest.inputs:
        if item.name not in flow.variables:
            return f"'{item.name}', which is gone from the project file"
        if flow.variables[item.name].definition != item.definition:
            return f"'{item.name}', which has a new definition"
    return None


def file_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: sha256(content).hexdigest() for name, content in files.items()}
