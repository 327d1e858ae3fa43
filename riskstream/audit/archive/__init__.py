"""The archive: audit records, backfilled events and labels, kept as sealed Parquet files.

Read `store.py` for the files and their columns, then `seals.py` and `chain.py` for what makes them
tamper-evident, and `packs.py` for how small files are kept together. This package imports nothing
from the rest of `audit`.
"""
