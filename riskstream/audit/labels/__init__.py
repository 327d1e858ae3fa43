"""What became known about events after they were decided: their labels.

`index.py` joins each new label to its event for the label joiner, and `finder.py` looks up given
events' labels for the console. `AuditLog` gives access to both.
"""
