"""Reads CSV, JSON Lines, .xlsx and Parquet files as documents, as people and programs save them.

Start with `chunks.py`, which tells the formats apart. `text.py` decompresses and decodes,
`tabular.py` finds the table, and `conventions.py` fits it to a flow. `spill.py` keeps the rows of a
large file on disk.
"""
