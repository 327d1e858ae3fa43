"""Keeping a long-running process small, and its threads few."""

import os
import sys
from importlib.abc import MetaPathFinder

_UNUSED = ("pandas", "sklearn")
"""XGBoost and Arrow import these if they can, which takes 100 MB and stalls the first batch."""


class _Refusing(MetaPathFinder):
    def find_spec(self, name: str, *_where: object) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"a worker does without {name}", name=name)


def keep_lean(is_deciding: bool) -> None:
    """It must run before numpy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if is_deciding:
        sys.meta_path.insert(0, _Refusing())
