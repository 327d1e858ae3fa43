"""Model versions: `models/<flow>/<version>/`, written once and checked by hash when read."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from filelock import FileLock
from msgspec import Struct
from numpy.typing import NDArray

from riskstream.columns import Columns
from riskstream.errors import InputError
from riskstream.project.model import Flow, private_folder
from riskstream.records import Outcome

Matrix = NDArray[np.float32]
ONNX_FILE, BOOSTER_FILE = "model.onnx", "booster.ubj"
_MANIFEST, _CHAMPION = "manifest.json", "champion.json"


class MisfitError(InputError):
    """The project file no longer provides an input as the model learned it."""


class Input(Struct, omit_defaults=True):
    name: str
    definition: str
    categories: dict[str, float] | None = None
    """For text: each common value's smoothed share of bad events in training."""
    other: float | None = None
    """What a rare or unseen value counts as."""


class Training(Struct):
    source: str
    first_event: str | None
    last_event: str | None
    events: int
    bad: int
    held_out: int
    trees: int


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
    sha256: dict[str, str]


class _Champion(Struct, kw_only=True):
    format: Literal[1] = 1
    version: int


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    files: dict[str, bytes]

    @property
    def name(self) -> str:
        return f"{self.manifest.flow}/{self.manifest.version}"


def encode_inputs(inputs: list[Input], columns: Columns, size: int) -> Matrix:
    matrix = np.empty((size, len(inputs)), np.float32)
    for place, item in enumerate(inputs):
        column = columns[item.name]
        if item.categories is None:
            matrix[:, place] = np.clip(column, -1e38, 1e38)
        else:
            share = item.categories.get
            matrix[:, place] = [np.nan if v is None else share(v, item.other) for v in column]
    return matrix


def misfit(manifest: Manifest, flow: Flow) -> str | None:
    """The first input that the flow no longer provides as the model learned it."""
    for item in manifest.inputs:
        if item.name not in flow.terms:
            return f"'{item.name}', which is gone from the project file"
        if flow.terms[item.name].definition != item.definition:
            return f"'{item.name}', which has a new definition"
    return None


def file_hashes(files: dict[str, bytes]) -> dict[str, str]:
    return {name: sha256(content).hexdigest() for name, content in files.items()}


class Registry:
    def __init__(self, project_folder: Path, flow: Flow) -> None:
        self._project_folder, self._flow = project_folder, flow
        self._folder = project_folder / "models" / flow.name

    def register(self, model: Model, as_champion: bool) -> Model:
        """Stores the model as the next version. A flow's first version becomes its champion."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(private_folder(self._project_folder) / "registry.lock"):
            taken = [int(path.name) for path in self._folder.iterdir() if path.name.isdigit()]
            manifest = msgspec.structs.replace(model.manifest, version=max(taken, default=0) + 1)
            draft = Path(tempfile.mkdtemp(dir=self._folder, prefix=".draft-"))
            try:
                for name, content in {**model.files, _MANIFEST: _readable(manifest)}.items():
                    _write(draft / name, content)
                draft.chmod(0o755)
                draft.rename(self._folder / str(manifest.version))
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            if as_champion or not (self._folder / _CHAMPION).exists():
                _write(self._folder / ".draft", _readable(_Champion(version=manifest.version)))
                (self._folder / ".draft").replace(self._folder / _CHAMPION)
        return Model(manifest, model.files)

    def champion_version(self) -> int | None:
        file = self._folder / _CHAMPION
        if not file.exists():
            return None
        try:
            return msgspec.json.decode(file.read_bytes(), type=_Champion).version
        except msgspec.DecodeError as error:
            raise InputError(f"{file} cannot be read: {error}") from None

    def champion(self) -> Model | None:
        version = self.champion_version()
        return None if version is None else self.load(version)

    def load(self, version: int) -> Model:
        folder, name = self._folder / str(version), f"{self._flow.name}/{version}"
        try:
            manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Manifest)
            files = {file: (folder / file).read_bytes() for file in manifest.sha256}
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"model {name} cannot be read: {error}") from None
        for file, found in file_hashes(files).items():
            if found != manifest.sha256[file]:
                raise InputError(f"model {name}: {folder / file} is not the file that was trained")
        if problem := misfit(manifest, self._flow):
            raise MisfitError(
                f"model {name} needs {problem}; "
                f"restore it, or run: riskstream train {self._flow.name} FILE --champion"
            )
        return Model(manifest, files)


def _readable(record: Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=2) + b"\n"


def _write(file: Path, content: bytes) -> None:
    with file.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
