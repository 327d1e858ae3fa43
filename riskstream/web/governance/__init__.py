"""Changes that people make to rules, lists and models: who may, and the record of who did.

Start with `approvals.py`, through which every change goes. A change is a record from `edits.py`,
planned by one of the `*_edits.py`, `saved_tests.py` or `model_moves.py`, and recorded in
`change_log.py`.
"""
