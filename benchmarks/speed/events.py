"""The Handbook's rows as files, and as the messages that `riskstream send` makes of them."""

from collections.abc import Iterator
from datetime import timedelta

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import HANDBOOK
from riskstream.core.records import Label, record_key
from riskstream.streams.producer.publisher import BlockingPublisher

FLOW = "transactions"
_LABEL = "TX_FRAUD"
Message = tuple[bytes | None, bytes, bytes]
"""An event's key and value, and the key of its decision."""


def rows(first: int, count: int) -> pa.Table:
    table = pq.read_table(HANDBOOK).slice(first, count).replace_schema_metadata()
    return table.set_column(1, "TX_DATETIME", table["TX_DATETIME"].cast(pa.timestamp("us")))


def with_chargebacks_only(table: pa.Table) -> pa.Table:
    labels = pc.if_else(pc.equal(table[_LABEL], 1), table[_LABEL], None)
    return table.drop_columns(_LABEL).append_column(_LABEL, labels)


def labelled_good(table: pa.Table) -> pa.Table:
    return table.drop_columns(_LABEL).append_column(_LABEL, pa.repeat(0, len(table)))


def messages(table: pa.Table) -> Iterator[Message]:
    for batch in table.drop_columns(_LABEL).to_batches(10_000):
        for row in batch.to_pylist():
            answer = record_key(FLOW, str(row["TRANSACTION_ID"]))
            yield b"%d" % row["CUSTOMER_ID"], msgspec.json.encode(row), answer


def produce(kafka: str, topic: str, table: pa.Table) -> None:
    sender = BlockingPublisher(kafka)
    for key, value, _ in messages(table):
        sender.send(topic, key, value)
    sender.flush()


def produce_chargebacks(kafka: str, table: pa.Table) -> None:
    sender = BlockingPublisher(kafka)
    for row in table.filter(pc.equal(table[_LABEL], 1)).to_pylist():
        known = f"{(row['TX_DATETIME'] + timedelta(days=7)).isoformat()}Z"
        label = Label(flow=FLOW, event_id=str(row["TRANSACTION_ID"]), bad=True, time=known)
        sender.send("labels", record_key(FLOW, str(label.event_id)), msgspec.json.encode(label))
    sender.flush()
