"""Features for a file that is too large to hold, worked out on disk a group of rows at a time.

Each step deals the rows into piles, and runs on each pile the code that a small file gets whole:
by id to find repeats and then by time (`history.py`), and by entity for windows (`windows.py`).
Start with `loading.py`, which chooses between memory and disk, and then `features.py`.
"""
