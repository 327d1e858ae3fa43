"""Fraud and credit decisions on Kafka streams.

The public interface is the command line, the project file and the records on the topics.
The modules of this package are internal; only `__version__` is for importing.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
