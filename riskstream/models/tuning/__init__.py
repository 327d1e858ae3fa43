"""Tuning a policy on labelled history: thresholds for a target, and suggested rules.

Both work on a `TuningSample` from `sample.py`, choose on its earlier events and measure on its
later ones. Start with `thresholds.find_thresholds` or `suggestions.suggest_rules`. Their results
are the structs of `report.py`, which `sections.py` turns into tables for the terminal and the
console alike.
"""
