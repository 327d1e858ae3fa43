"""The index of labelled events behind the `neighbours` tier. It needs the extra `neighbours`.

`stored.py` is the file's format, `index.py` searches it, and `loading.py` reads a version's.
"""
