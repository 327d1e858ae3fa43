"""Fraud and credit decisions on Kafka streams.

The public interface is the command line, the project file and the records on the topics.
The modules of this package are internal; only `__version__` is for importing.
"""

import os

# Before XGBoost is loaded. Its threads would spin while they wait, and on a busy machine that
# makes training many times slower and starves everything else.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__version__ = "0.1.0"
__all__ = ["__version__"]
