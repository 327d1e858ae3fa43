"""An `onnxruntime` backend for the local Triton, written for Triton's Python backend.

NVIDIA ships the native one only in its container. With this in its place, a worker loads
a model in the same way on either server. It runs in Triton's Python, not in riskstream's.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._input = config["input"][0]["name"]
        self._output = config["output"][0]["name"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        file = Path(triton.get_model_dir(), "model.onnx")
        self._session = onnxruntime.InferenceSession(
            str(file), options, providers=["CPUExecutionProvider"]
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        """Scores the requests that the dynamic batcher gathered in a single run."""
        parts = [triton.get_input_tensor_by_name(r, self._input).as_numpy() for r in requests]
        if len(parts) == 1:
            (scores,) = self._session.run([self._output], {self._input: parts[0]})
            return [triton.InferenceResponse([triton.Tensor(self._output, scores)])]
        (scores,) = self._session.run([self._output], {self._input: np.concatenate(parts)})
        ends = np.cumsum([len(part) for part in parts])
        return [
            triton.InferenceResponse([triton.Tensor(self._output, part)])
            for part in np.split(scores, ends[:-1])
        ]
