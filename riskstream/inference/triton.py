"""Scoring on Triton over gRPC."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import numpy as np
from tritonclient.grpc import InferInput
from tritonclient.grpc.aio import InferenceServerClient
from tritonclient.utils import InferenceServerException

from riskstream.columns import Numbers
from riskstream.errors import ServiceError
from riskstream.inference.channel import new_client
from riskstream.inference.scorer import INPUT, OUTPUT
from riskstream.registry.model import ONNX_FILE, Matrix, Model

MAX_BATCH = 4096
_TIMEOUT_S = 5
_LOAD_TIMEOUT_S = 120


class RefusalError(ServiceError):
    """Triton answered, and would not load or run the model."""


def served_name(project: str, model: Model) -> str:
    """One Triton model per version, named by its content, so a name never changes meaning."""
    manifest = model.manifest
    return f"{project}-{manifest.flow}-{manifest.version}-{manifest.sha256[ONNX_FILE][:12]}"


def model_config(model: Model) -> dict[str, Any]:
    width = len(model.manifest.inputs)
    return {
        "backend": "onnxruntime",
        "max_batch_size": MAX_BATCH,
        "input": [{"name": INPUT, "data_type": "TYPE_FP32", "dims": [width]}],
        "output": [{"name": OUTPUT, "data_type": "TYPE_FP32", "dims": [1]}],
        "dynamic_batching": {},
        "instance_group": [{"count": 1}],  # On each GPU if there is one, else on the CPU.
    }


@contextmanager
def _triton_errors(address: str) -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        if error.status() in ("StatusCode.UNAVAILABLE", "StatusCode.DEADLINE_EXCEEDED"):
            raise ServiceError("Triton", address, "no answer") from None
        raise RefusalError("Triton", address, error.message()) from None


class Triton:
    def __init__(self, client: InferenceServerClient, address: str, project: str) -> None:
        self.client, self.address, self.project = client, address, project

    async def loaded(self, flow: str) -> dict[str, int]:
        """The names of the flow's models that are in memory, with their versions."""
        with _triton_errors(self.address):  # Its repository's index leaves out uploaded models.
            found = await self.client.get_inference_statistics(client_timeout=_TIMEOUT_S)
        pattern = re.escape(f"{self.project}-{flow}-") + r"([0-9]+)-[0-9a-f]{12}"
        ready = (re.fullmatch(pattern, m.name) for m in found.model_stats)
        return {match[0]: int(match[1]) for match in ready if match}

    async def unload(self, name: str) -> None:
        with _triton_errors(self.address):
            await self.client.unload_model(name, client_timeout=_LOAD_TIMEOUT_S)


@asynccontextmanager
async def open_triton(address: str, project: str, check: bool = True) -> AsyncIterator[Triton]:
    client = new_client(address)
    try:
        if check:
            with _triton_errors(address):
                await client.is_server_live(client_timeout=_TIMEOUT_S)
        yield Triton(client, address, project)
    finally:
        await client.close()


class TritonScorer:
    tier = "triton"
    cause: str | None = None

    def __init__(self, triton: Triton, model: Model) -> None:
        self._client, self._address = triton.client, triton.address
        self._model, self._name = model, served_name(triton.project, model)

    async def load(self) -> None:
        """Uploads the model unless Triton has it, so the two need share no disk."""
        with _triton_errors(self._address):
            if not await self._client.is_model_ready(self._name, "1", client_timeout=_TIMEOUT_S):
                await self._client.load_model(
                    self._name,
                    config=json.dumps(model_config(self._model)),
                    files={f"file:1/{ONNX_FILE}": self._model.files[ONNX_FILE]},
                    client_timeout=_LOAD_TIMEOUT_S,
                )
        await self.infer(np.zeros((1, len(self._model.manifest.inputs)), np.float32))

    async def score(self, matrix: Matrix) -> Numbers:
        try:
            return await self.infer(matrix)
        except ServiceError:
            await self.load()  # A Triton that has restarted has forgotten the model.
            return await self.infer(matrix)

    async def infer(self, matrix: Matrix) -> Numbers:
        tensor = InferInput(INPUT, list(matrix.shape), "FP32").set_data_from_numpy(matrix)
        with _triton_errors(self._address):
            reply = await self._client.infer(self._name, [tensor], "1", client_timeout=_TIMEOUT_S)
        try:
            scores: Numbers = reply.as_numpy(OUTPUT).reshape(len(matrix)).astype(np.float64)
        except (ValueError, AttributeError):
            scores = np.array([np.nan])
        if not ((scores >= 0) & (scores <= 1)).all():
            raise RefusalError("Triton", self._address, f"{self._name} returned no probabilities")
        return scores
