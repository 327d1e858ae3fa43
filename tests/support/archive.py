"""Rows for tests that write an archive themselves."""

from riskstream.audit.archive.rows import audit_table
from riskstream.audit.parsed import ParsedAudits


def audit_row(record, partition, offset):
    """The row of one audit record, as `ChainWriter.append` takes it."""
    table = audit_table(ParsedAudits([record]), [partition], [offset])
    (row,) = table.drop_columns("tags").to_pylist()
    return tuple(row.values())
