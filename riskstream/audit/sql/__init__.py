"""SQL over the archive, with DuckDB. It needs the extra `sql`.

`views.sql` resolves repeats, labels and verdicts as `AuditLog` and the business report do, in plain
SQL, so that a BI tool needs none of our code. `views.py` fills it in for a project, and
`database.py` runs it. `results.py` gives a result types that can be written.
"""
