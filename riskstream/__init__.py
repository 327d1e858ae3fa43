"""Fraud and credit decisions on Kafka streams.

    import riskstream

    flow = riskstream.open("project").flow("transactions")
    flow.register(estimator, history="payments.csv", champion=True)

The public interface is the command line, the project file, the records on the topics, the HTTP
routes, and what this module exports. The twelve packages below it are internal. CONTRIBUTING.md has
their map; the main path is `decisions/pipeline/live.py`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riskstream.core.errors import InputError, RiskstreamError, ServiceError
    from riskstream.core.project.plugins import function, trainer
    from riskstream.models.importing.training_data import TrainingData
    from riskstream.models.notebook.flow import RiskFlow, RiskProject, open  # noqa: A004
    from riskstream.models.notebook.results import Backtest, ModelVersion
    from riskstream.web.client import Client, DecisionRecord, RequestRefusedError

# Before XGBoost is loaded. Its threads would spin while they wait, and on a busy machine that
# makes training many times slower and starves everything else.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Before ONNX Runtime is loaded. It would start a thread that reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "Backtest",
    "Client",
    "DecisionRecord",
    "InputError",
    "ModelVersion",
    "RequestRefusedError",
    "RiskFlow",
    "RiskProject",
    "RiskstreamError",
    "ServiceError",
    "TrainingData",
    "__version__",
    "function",
    "open",
    "trainer",
]
_MODULES = {
    "models.notebook.flow": ("open", "RiskProject", "RiskFlow"),
    "models.notebook.results": ("ModelVersion", "Backtest"),
    "models.importing.training_data": ("TrainingData",),
    "core.project.plugins": ("function", "trainer"),
    "web.client": ("Client", "DecisionRecord", "RequestRefusedError"),
    "core.errors": ("RiskstreamError", "InputError", "ServiceError"),
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        """Imports a name when it is first used, so that `import riskstream` loads nothing heavy."""
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"riskstream.{module}"), name)
        raise AttributeError(f"module 'riskstream' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)
