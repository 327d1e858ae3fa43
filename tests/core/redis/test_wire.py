"""Bare connections: callers that share a write, give up, or find their connection gone."""

import asyncio
from contextlib import asynccontextmanager

import pytest
import trustme
import uvloop
from redis.asyncio import Redis
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import ResponseError

from riskstream.core.redis import wire
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.redis.wire import WirePool
from tests.support.services import free_ports

WHO = ("CLIENT", "ID")
NEVER = ("BLPOP", "test-wire-nothing", 30)


@asynccontextmanager
async def warm_pool(address):
    async with Redis.from_url(f"redis://{address}", protocol=2) as client:
        pool = WirePool(client)
        (first,) = await pool.round_trip([WHO])
        yield pool, client, first
        pool.close()


def test_a_call_that_may_wait_shares_the_next_write_and_each_gets_its_own_replies(services):
    async def story():
        async with warm_pool(services.redis) as (pool, _, first):
            large = b"x" * 3_000_000
            rider, carrier, third = await asyncio.gather(
                pool.round_trip([WHO, ("NONSENSE",)], may_wait=True),
                pool.round_trip([("ECHO", large), WHO, ("GET", "test-wire-nothing")]),
                pool.round_trip([WHO]),
            )
            assert rider[0] == first
            assert isinstance(rider[1], ResponseError)
            assert carrier == [large, first, None]
            assert third != [first]
            assert await pool.round_trip([("ECHO", "alone")], may_wait=True) == [b"alone"]

    asyncio.run(story())


def test_the_replies_of_a_call_that_gave_up_go_to_nobody_else(services, monkeypatch):
    async def story():
        async with warm_pool(services.redis) as (pool, _, first):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(pool.round_trip([("ECHO", "mine"), NEVER]), 0.02)
            (second,) = await pool.round_trip([WHO])
            with monkeypatch.context() as patch:
                patch.setattr(wire, "TIMEOUT_S", 0.02)
                with pytest.raises(TimeoutError):
                    await pool.round_trip([NEVER])
            (third,) = await pool.round_trip([WHO])
            assert first < second < third

    asyncio.run(story())


def test_a_connection_that_is_closed_fails_its_call_and_is_not_used_again(services):
    async def story():
        async with warm_pool(services.redis) as (pool, client, first):
            waiting = asyncio.create_task(pool.round_trip([NEVER]))
            await client.ping()
            await client.client_kill_filter(_id=first)
            with pytest.raises(RedisConnectionError):
                await waiting
            assert await pool.round_trip([WHO]) > [first]

    asyncio.run(story())


def test_a_message_that_the_server_pushes_is_not_taken_for_a_reply(services):
    async def story():
        key = "test-wire-tracked"
        async with open_keyspace(
            f"redis://{services.redis}?protocol=3", "shop", check="none"
        ) as own:
            watch = [("CLIENT", "TRACKING", "ON"), ("GET", key)]
            replies = await own.exchange([*watch, ("SET", key, 1, "PX", 1000), ("DEL", key)])
            assert replies == [b"OK", None, b"OK", 1]

    asyncio.run(story())


@pytest.mark.services
@pytest.mark.parametrize("new_loop", [asyncio.SelectorEventLoop, uvloop.new_event_loop])
def test_a_wire_keeps_its_tls_login_and_database_and_notices_a_hang_up(
    own_redis, tmp_path, new_loop
):
    authority = trustme.CA()
    ca_file, pem = tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    (port,) = free_ports(1)
    own_redis.client.execute_command(
        *("CONFIG", "SET", "tls-cert-file", str(pem), "tls-key-file", str(pem)),
        *("tls-auth-clients", "no", "tls-port", port, "requirepass", "secret"),
    )

    async def story():
        address = f"rediss://:secret@127.0.0.1:{port}/3?ssl_ca_certs={ca_file}"
        async with open_keyspace(address, "shop") as keyspace:
            for _ in range(2):
                large = b"x" * 1_000_000
                info, echo = await keyspace.exchange([("CLIENT", "INFO"), ("ECHO", large)])
                assert b" db=3 " in info
                assert echo == large
                await keyspace.command("CLIENT", "KILL", "TYPE", "normal")

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(story())
