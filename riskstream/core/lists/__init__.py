"""Lists that have a type: cards, networks, e-mail addresses, names and the like.

Start with `typed_list.py`, which looks a batch's values up. `types.py` checks and normalises
entries. A managed list's changes are files in the model store (`store.py`), which each process
holds as an index (`index.py`) and follows (`managed.py`). `editing.py` makes the changes.
"""
