"""Our Fetch request and answer against aiokafka's own, in every version."""

from io import BytesIO

import pytest
from aiokafka.errors import IncompatibleBrokerVersion
from aiokafka.protocol import fetch

from riskstream.streams.consumer.fetch_request import PARTITION_BYTES, FetchRequest


def both(version):
    versions = {1: (0, version)}
    ours = FetchRequest("zahlungen-ü", {5: 2**40, 0: 7}, 250, 1).prepare(versions)
    wanted = [("zahlungen-ü", [(5, 2**40, PARTITION_BYTES), (0, 7, PARTITION_BYTES)])]
    return ours, fetch.FetchRequest(250, 1, 50 << 20, 1, wanted).prepare(versions)


@pytest.mark.parametrize("version", [*range(4, 12), 18])
def test_a_request_has_the_bytes_that_aiokafka_would_send(version):
    ours, theirs = (
        own.build_request_header(correlation_id=9, client_id="rs").encode() + own.encode()
        for own in both(version)
    )
    assert ours == theirs


@pytest.mark.parametrize("version", range(4, 12))
def test_an_answer_gives_each_partitions_stable_end_aborts_and_batches(version):
    def partition(number, error_code, aborted, batches):
        start, replica = [3] * (version >= 5), [-1] * (version >= 11)
        return number, error_code, 100, 90 + number, *start, aborted, *replica, batches

    ours, theirs = both(version)
    parts = [partition(5, 0, [(77, 80), (78, 85)], b"batches"), partition(0, 6, None, None)]
    session = [0, 0] * (version >= 7)
    answer = theirs.RESPONSE_TYPE(12, *session, [("zahlungen-ü", parts)]).encode()
    assert ours.decode(BytesIO(answer)) == [
        (5, 0, 95, [(77, 80), (78, 85)], b"batches"),
        (0, 6, 90, (), b""),
    ]


@pytest.mark.parametrize("versions", [{}, {1: (0, 3)}, {1: (12, 20)}])
def test_a_broker_with_none_of_these_versions_is_refused(versions):
    with pytest.raises(IncompatibleBrokerVersion, match="4 to 11"):
        FetchRequest("t", {0: 0}, 1, 1).prepare(versions)
