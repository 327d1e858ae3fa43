"""GraphSAGE's stored versions, in `<models>/<flow>/graph/<version>/`, and which is in use.

Earlier releases serve the newest version that has a `manifest.json`. So a version's manifest is
called `candidate.json` until it is promoted.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

import msgspec
import onnxruntime

from riskstream.core.columns import Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import SAGE_SCORE, GraphSettings
from riskstream.core.runtime.storage import Storage
from riskstream.inference.registry.model import Matrix
from riskstream.inference.registry.rollout import pretty_json, read_json
from riskstream.inference.scorer import INPUT, OUTPUT

_MANIFEST, _CANDIDATE, _PROMOTED = "manifest.json", "candidate.json", "promoted.json"


class SageStage(NamedTuple):
    """A network that has learnt only what was known before `from_us`."""

    from_us: int
    applications: int
    bad: int
    onnx: bytes


class _StageEntry(msgspec.Struct):
    """A stage as the manifest lists it, with the hash of its ONNX file."""

    from_us: int
    applications: int
    bad: int
    sha256: str


class _SageManifest(msgspec.Struct):
    """A version's `manifest.json`. `meaning` is that of the graph settings it was trained with."""

    format: Literal[1]
    meaning: str
    stages: list[_StageEntry]


class _Promoted(msgspec.Struct):
    """`promoted.json`: the version in use, after those that a rollback would go back to."""

    format: Literal[1]
    versions: list[int]


class SageScorer:
    """Runs one stage's ONNX file in this process, on one thread."""

    def __init__(self, onnx: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])

    def run(self, rows: Matrix) -> Numbers:
        scores: Numbers = self._session.run([OUTPUT], {INPUT: rows})[0][:, 0].astype(float)
        return scores


class SageStore:
    """Saves and loads a flow's versions of GraphSAGE. Files are checked by hash when read."""

    def __init__(self, project: Project, flow: Flow, settings: GraphSettings) -> None:
        self._storage = Storage(project.models, "the model store", f"{flow.name}/graph")
        self._settings = settings
        self._remedy = f"run: riskstream graph train {flow.name} FILE"

    def save(self, stages: Sequence[SageStage]) -> int:
        """Stores the stages as the next version, and returns its number. A first is in use."""
        listed = [_StageEntry(*stage[:3], sha256(stage.onnx).hexdigest()) for stage in stages]
        with self._storage.lock("versions", 60):
            version = max(self._numbers(), default=0) + 1
            for n, stage in enumerate(stages):
                self._storage.write(f"{version}/stage-{n}.onnx", stage.onnx)
            # The manifest last: without it, what a crash leaves behind is no version.
            manifest = _SageManifest(1, self._settings.meaning, listed)
            name = _CANDIDATE if self.promoted() else _MANIFEST
            self._storage.write(f"{version}/{name}", msgspec.json.encode(manifest))
        return version

    def load(self) -> tuple[int, list[SageStage]]:
        """Returns the pinned or else the promoted version and its stages: 0 and none if
        untrained.
        """
        version = self._settings.sage_version or self.in_use()
        return version, self.stages(version) if version else []

    def versions(self) -> list[int]:
        return [n for n in sorted(self._numbers()) if self._manifest(n)]

    def promoted(self) -> list[int]:
        """The versions that were promoted and not rolled back, in that order."""
        title = f"the list of GraphSAGE's versions, {self._storage.root}/{_PROMOTED},"
        if listed := read_json(self._storage, _PROMOTED, _Promoted, title):
            return listed.versions
        return [n for n in sorted(self._numbers()) if self._storage.has(f"{n}/{_MANIFEST}")]

    def in_use(self) -> int:
        """The version that is used unless the project pins one, or 0."""
        return [0, *self.promoted()][-1]

    def set_promoted(self, versions: list[int]) -> None:
        """Puts the last of these in use. The caller holds the journal's lock."""
        self._storage.write(_PROMOTED, pretty_json(_Promoted(1, versions)))
        path = f"{versions[-1]}/{_MANIFEST}"
        if not self._storage.has(path) and (content := self._manifest(versions[-1])):
            self._storage.write(path, content)

    @property
    def untrained(self) -> str:
        """The message for a flow that has no version yet."""
        return f"{SAGE_SCORE} is missing until GraphSAGE is trained; {self._remedy}"

    def stages(self, version: int) -> list[SageStage]:
        """Reads a version. Raises if it is absent or damaged, or no longer fits the graph."""
        if not (content := self._manifest(version)):
            raise InputError(f"the model store has no version {version} of GraphSAGE")
        damaged = InputError(f"version {version} of GraphSAGE is damaged; {self._remedy}")
        try:
            manifest = msgspec.json.decode(content, type=_SageManifest)
        except msgspec.DecodeError:
            raise damaged from None
        if manifest.meaning != self._settings.meaning:
            problem = f"version {version} of GraphSAGE learnt from a graph with other settings"
            raise InputError(f"{problem}; {self._remedy}")
        stages = []
        for n, own in enumerate(manifest.stages):
            onnx = self._storage.read(f"{version}/stage-{n}.onnx") or b""
            if sha256(onnx).hexdigest() != own.sha256:
                raise damaged
            stages.append(SageStage(own.from_us, own.applications, own.bad, onnx))
        return stages

    def _manifest(self, version: int) -> bytes | None:
        read = self._storage.read
        return read(f"{version}/{_MANIFEST}") or read(f"{version}/{_CANDIDATE}")

    def _numbers(self) -> list[int]:
        return [int(e.base_name) for e in self._storage.entries() if e.base_name.isdecimal()]
