"""What was decided, and the proof of it.

Every decision leaves an audit record on the audit topic, and the archivers move those records into
sealed Parquet files. Start with `log.py`: its `AuditLog` is the one reader of past decisions, their
labels and their verdicts, and nothing outside this package lists or decodes the archive's files.

`archive` has the file format and its writer. `integrity` verifies, holds, erases and prunes.
`labels` joins labels to events, and `reviews` has verdicts and casework. `queries` are the bounded
reads behind the console and retraining, `reports` are what the `audit` commands print, and
`business` is the `report` command's.
"""
