"""Judging an experiment: its two arms side by side, and the guardrail that ends a harmful one.

`tally.py` reads the archive into sums by arm, which `sums.py` defines. `comparison.py` turns those
into figures, with the intervals of `intervals.py`, and `guardrail.py` holds them against the
limits. `catalog.py` lists, records and ends experiments, and `wording.py` words the figures for the
terminal and the console alike. The traffic is split in `decisions/pipeline/split.py`.
"""
