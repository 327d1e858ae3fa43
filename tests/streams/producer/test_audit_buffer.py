import asyncio

import pytest

from riskstream.streams.producer import audit_buffer
from riskstream.streams.producer.audit_buffer import AuditBuffer

FLUSH = object()


def gathered(steps, refuse=False):
    async def run():
        sent = []

        async def publish(outputs):
            sent.append(list(outputs))
            receipt = asyncio.get_running_loop().create_future()
            receipt.set_exception(ConnectionError()) if refuse else receipt.set_result(None)
            return receipt

        buffer, receipts = AuditBuffer(publish), []
        for outputs, at_once in steps:
            if outputs is FLUSH:
                buffer.flush()
            else:
                receipts.append(buffer.add(outputs, at_once))
            for _ in range(3):
                await asyncio.sleep(0)
        return sent, await asyncio.gather(*receipts, return_exceptions=True)

    return asyncio.run(run())


def test_records_wait_for_company_unless_they_are_many_or_urgent(monkeypatch):
    monkeypatch.setattr(audit_buffer, "LONGEST_WAIT_S", 3600)
    many = list(range(10, 3000))
    sent, _ = gathered([([1], False), ([2], False), ([3], True), ([4], False), (many, False)])
    assert sent == [[1, 2, 3], [4, *many]]


def test_a_flush_sends_the_waiting_records_and_does_not_hurry_later_ones(monkeypatch):
    monkeypatch.setattr(audit_buffer, "LONGEST_WAIT_S", 3600)
    sent, _ = gathered([(outputs, False) for outputs in (FLUSH, [1], [2], FLUSH, [3], FLUSH)])
    assert sent == [[1, 2], [3]]


@pytest.mark.parametrize("refuse", [False, True])
def test_lone_records_go_in_the_end_and_each_batch_hears_how_it_went(refuse):
    sent, results = gathered([([1], False), ([2], False)], refuse)
    assert [record for part in sent for record in part] == [1, 2]
    assert [isinstance(result, ConnectionError) for result in results] == [refuse, refuse]
