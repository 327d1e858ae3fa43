"""Moving a project's keys to other hash tags, on a real cluster and on a single server."""

import asyncio
import json
import uuid
from contextlib import closing
from hashlib import blake2b
from itertools import count

import numpy as np
import pytest
import redis

from riskstream.agents.worker.card_key import CardKeyCheck
from riskstream.cli.doctor.redis import check_redis
from riskstream.core.errors import ServiceError
from riskstream.core.redis import resharding, session
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import Keyspace, open_keyspace
from riskstream.core.redis.layout_record import LayoutError
from riskstream.core.redis.lease import Lease
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.decisions.ledger.store import Ledger
from riskstream.decisions.monitoring.meter import Meter
from riskstream.decisions.monitoring.processes import ProcessList
from riskstream.feature_store.online import OnlineWindows
from tests.feature_store import reference
from tests.support.payments import PROJECT
from tests.support.program import riskstream, write_project
from tests.support.redis_servers import redis_cluster

pytestmark = pytest.mark.services
DIGESTS = [blake2b(b"%d" % n, digest_size=16).digest() for n in range(300)]
PURPOSES = ("revisions-1:transactions", "graph1:loans:uses")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster")) as address:
        yield address


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(session, "CHECK_LAYOUT_EVERY_S", 0.05)


class Shop:
    """A project of its own on a Redis."""

    def __init__(self, folder, address):
        self.folder, self.address, self.name = folder, address, f"t{uuid.uuid4().hex}"
        self.configure(16)

    def configure(self, tags):
        self.tags = tags
        head = f"name: {self.name}\nredis_tags: {tags}\n"
        self.project = write_project(self.folder, head + PROJECT)

    def do(self, work, **options):
        async def run():
            async with open_keyspace(
                self.address, self.name, **{"tags": self.tags} | options
            ) as own:
                return await work(own)

        return asyncio.run(run())

    def reshard(self, tags, *flags, status=0):
        self.configure(tags)
        result = riskstream(self.folder, "reshard", "--json", *flags, status=status)
        return result.err if status else json.loads(result.out)

    def fill(self):
        async def fill(keyspace):
            detector = DataLossDetector(keyspace)
            await detector.begin()
            await detector.advance(await detector.inspect(), {0: 7})
            await Ledger(keyspace, "transactions", 10**9).claim(DIGESTS, [d[:12] for d in DIGESTS])
            await keyspace.command("SET", keyspace.key("drift"), "state")
            for purpose in PURPOSES:
                for key, digest in zip(keyspace.keys(purpose, DIGESTS[:20]), DIGESTS, strict=False):
                    await keyspace.command("SET", key, digest)

        self.do(fill)

    def state(self):
        async def read(keyspace):
            spread = (
                key for own in ("d:transactions", *PURPOSES) for key in keyspace.keys(own, DIGESTS)
            )
            keys = [keyspace.key("drift"), *spread]
            found = await keyspace.exchange(
                [(c, key) for key in keys for c in ("GET", "PEXPIRETIME")]
            )
            return found, {(own.state, *own.offsets.items()) for own in await markers(keyspace)}

        return self.do(read)


async def markers(keyspace):
    return await DataLossDetector(keyspace).inspect()


@pytest.fixture
def shop(tmp_path, cluster, monkeypatch):
    monkeypatch.setenv("RISKSTREAM_REDIS", cluster)
    return Shop(tmp_path, cluster)


@pytest.fixture
def single(tmp_path, own_redis, monkeypatch):
    monkeypatch.setenv("RISKSTREAM_REDIS", own_redis.address)
    return Shop(tmp_path, own_redis.address)


def test_windows_and_the_ledger_go_on_across_moves_as_if_there_were_none(shop, cluster):
    flow = write_project(shop.folder, reference.project_text()).flow("transactions")
    events = reference.traffic(3, 1000, 2)
    unmoved = Shop(shop.folder, cluster)
    shop.fill()
    before = shop.state()
    assert before[1] == {("whole", (0, 7))}
    for start, tags in ((0, 1024), (700, 16), (800, 64), (900, 64)):
        # The first few were counted before the move.
        batch = reference.as_columns(events[max(start - 20, 0) : max(start + 100, 700)])
        found, expected = (
            own.do(lambda keyspace, batch=batch: OnlineWindows(keyspace, flow).update(batch))
            for own in (shop, unmoved)
        )
        np.testing.assert_equal(found, expected)
        assert not shop.reshard(tags, "--yes")["will_rebuild"]
        assert shop.state() == before
        assert shop.do(lambda keyspace: DataLossDetector(keyspace).is_whole())
        assert tags != 16 or shop.do(lambda keyspace: Lease(keyspace).hold())
    with closing(redis.RedisCluster.from_url(cluster)) as client:
        keys = list(client.scan_iter(f"rs1:{shop.name}:*", 5000))
    assert any(key.endswith(b":tree") for key in keys)
    assert sum(b":d:transactions:" in key for key in keys) == len(DIGESTS)
    (finding,) = (own for own in check_redis(shop.project) if own.check == "hash tags")
    assert finding.text == "each of 3 shards has 21 to 22 of the project's 64 hash tags"


def interrupt(monkeypatch, step):
    """Makes the mover's step of that number its last."""
    steps = count()

    def failing(real):
        async def call(*arguments):
            result = await real(*arguments)
            if next(steps) == step:
                raise ServiceError("Redis", "here", "interrupted")
            return result

        return call

    for name in ("copy_keys", "delete_keys"):
        monkeypatch.setattr(resharding, name, failing(getattr(resharding, name)))
    monkeypatch.setattr(resharding.Resharding, "_record", failing(resharding.Resharding._record))
    return steps


def test_a_move_that_is_interrupted_at_any_step_is_finished_by_the_next(single, monkeypatch):
    single.fill()
    before = single.state()
    assert single.reshard(32)["keys"] == {"graph": 20, "ledger": 300, "other": 1, "revisions": 20}
    with monkeypatch.context() as patch:
        steps = interrupt(patch, None)
        single.reshard(32, "--yes")
    for step in range(next(steps)):
        tags = (16, 64, 32)[step % 3]
        with monkeypatch.context() as patch:
            interrupt(patch, step)
            assert "interrupted" in single.reshard(tags, "--yes", status=1)
        assert not single.reshard(tags, "--yes")["will_rebuild"]
        assert single.state() == before, step


@pytest.mark.parametrize("loss", ["restart", "emptied shard"])
def test_a_loss_during_the_move_is_left_for_a_rebuild(request, monkeypatch, loss):
    shop = request.getfixturevalue("single" if loss == "restart" else "shop")
    shop.fill()
    with monkeypatch.context() as patch:
        interrupt(patch, 4)
        shop.reshard(32, "--yes", status=1)
    with pytest.raises(LayoutError, match="being moved from 16 to 32"):
        shop.state()
    assert "finish it first" in shop.reshard(64, "--yes", status=2)
    if loss == "restart":
        server = request.getfixturevalue("own_redis")
        server.logged()
        server.kill()
        server.start()
    else:
        with closing(redis.RedisCluster.from_url(shop.address)) as client:
            client.flushall(target_nodes=client.get_node_from_key("{3}"))
    assert shop.reshard(32, "--yes")["will_rebuild"]
    assert shop.state()[1] == {("all",)}


def test_a_loss_that_was_not_restored_comes_along(single, own_redis):
    single.fill()
    own_redis.logged()
    own_redis.kill()
    own_redis.start()
    single.reshard(32, "--yes")
    assert single.state()[1] == {("tail", (0, 7))}


def test_a_process_with_other_tags_is_refused(shop):
    shop.fill()
    shop.configure(256)
    with pytest.raises(LayoutError, match=r"have 16 hash tags, but .* redis_tags: 256"):
        shop.state()
    assert [own.check for own in check_redis(shop.project) if own.status == "failed"] == [
        "hash tags"
    ]

    async def run_through_a_move(keyspace):
        await asyncio.to_thread(shop.reshard, 256, "--yes")
        await keyspace.command("GET", keyspace.key("drift"))

    with pytest.raises(ServiceError, match="have 256 hash tags"):
        shop.do(run_through_a_move, tags=16)


@pytest.mark.parametrize("is_new", [True, False])
def test_a_release_that_knows_no_layouts_cannot_count_or_lead_and_is_reported(shop, is_new):
    if not is_new:
        shop.fill()
        shop.reshard(32, "--yes")

    async def story(keyspace):
        async with open_keyspace(shop.address, shop.name, check="none") as earlier:
            with pytest.raises(ServiceError, match="WRONGTYPE"):
                await DataLossDetector(earlier).is_whole()
            assert not await Lease(earlier).hold()
            await ProcessList(keyspace).refresh()
            assert not IMPAIRMENTS.current()
            await Meter().report(earlier, "worker")
        await ProcessList(keyspace).refresh()
        assert [own.kind for own in IMPAIRMENTS.current()] == ["redis_tags_differ"]

    shop.do(story, tags=32)


def test_an_emptied_redis_gets_its_record_again(single, own_redis):
    async def story(keyspace):
        own_redis.client.flushall()
        async with asyncio.timeout(30):
            while not (record := await keyspace.layout_in_force()):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return record.tags

    assert single.do(story, tags=128) == 128


def test_nothing_is_moved_beside_a_process_another_move_or_an_unknown_key(single, own_redis):
    single.fill()
    before = single.state()
    meter = Meter()
    single.do(lambda keyspace: meter.report(keyspace, "api"))
    assert "these are running: api" in single.reshard(32, "--yes", status=2)
    single.do(lambda keyspace: meter.report_stopped(keyspace, "api"), tags=16)
    unknown = Keyspace(None, "", single.name).keys("later", [b"\x01\x01"])[0]
    for key, problem in (
        (unknown, "'later' keys"),
        (f"rs1:{single.name}:{{0}}:layout-lock", "another"),
    ):
        own_redis.client.set(key, 1)
        assert problem in single.reshard(32, "--yes", status=1)
        own_redis.client.delete(key)
    single.configure(16)
    assert single.state() == before


def test_a_project_that_has_only_been_backfilled_keeps_its_tags(single):
    single.do(lambda keyspace: CardKeyCheck(single.project, keyspace).require())
    single.configure(64)
    with pytest.raises(LayoutError, match="have 16 hash tags"):
        single.do(lambda keyspace: keyspace.connected())


def test_a_move_that_redis_would_not_allow_does_not_begin(single, own_redis):
    single.fill()
    with redis.Redis.from_url(f"redis://{own_redis.address.removeprefix('redis://')}") as client:
        client.execute_command("ACL", "SETUSER", "default", "-restore")
        try:
            assert "commands in Redis: restore" in single.reshard(64, "--yes", status=2)
        finally:
            client.execute_command("ACL", "SETUSER", "default", "+restore")
    single.configure(16)
    assert single.state()[0][0] == b"state"
