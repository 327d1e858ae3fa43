"""The business report: what really happened to a flow's events, from the archive.

Start with `report.py`. It counts the columns of `resolved.py`, in which repeats, verdicts and
labels have been settled. `facts.py` reads and caches what those need of each audit record.
`tables.py`, `charts.py` and `page.py` show a report, for the command and the console alike.
"""
