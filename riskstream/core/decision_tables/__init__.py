"""Decision tables: rows of conditions that set thresholds, loan terms and outputs by segment.

Start with `table.py`, which finds each event's row. `cells.py` reads a condition, and `coverage.py`
looks for gaps and overlaps.
"""
