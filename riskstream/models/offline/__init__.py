"""Work on files of past events, with no service: features, training, decisions and drift.

Start with `run.py`, which the commands and the Python API both call. `history.py` loads a file or
the archive, `models.py` trains on it and decides it, and `file_drift.py` compares two files.
`spilled/` computes the features of a file that is too large for memory.
"""
