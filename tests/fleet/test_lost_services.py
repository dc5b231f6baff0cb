"""Redis and S3 fail in the middle of a build, and it still ends with the right release."""

import itertools
import signal
import time

import pytest
import redis
from faulty_proxy import FaultyProxy
from projects import wait_for

from aot.fleet.broker import LEASE_SECONDS


@pytest.mark.parametrize("aof", [True, False])
def test_redis_restarts(fleet, aof):
    fleet.stage(10, hold=range(10))
    client = fleet.start(aof=aof).submit()
    wait_for(lambda: len(fleet.runs()) == 2)
    fleet.redis.stop()
    time.sleep(2)
    fleet.redis.start()
    fleet.let_go()
    wait_for(lambda: client.poll() is not None, seconds=200)
    assert len(fleet.runs()) == 10
    fleet.assert_right_release(client)


def test_the_s3_server_stops_for_a_while(fleet):
    fleet.stage(6, hold=range(6))
    client = fleet.start().submit()
    wait_for(lambda: len(fleet.runs()) == 2)
    fleet.s3.stop(signal.SIGKILL)
    try:
        fleet.let_go()
        time.sleep(5)
    finally:
        fleet.s3.start()
    assert fleet.assert_right_release(client)["compiled"] == 6


def test_replies_are_cut_dripping_or_503(fleet):
    fleet.stage(6)
    rare = itertools.chain([None] * 24, ["drip"], [None] * 9, ["drip-head"], itertools.repeat(None))
    common = itertools.cycle([None, "503", None, None, "cut"])
    with FaultyProxy(fleet.s3.port, lambda *_: next(rare) or next(common)) as proxy:
        env = fleet.s3.env(port=proxy.port)
        assert fleet.assert_right_release(fleet.start(**env).submit(**env))["compiled"] == 6
    assert all(proxy.spoiled[fault] for fault in ("503", "cut", "drip", "drip-head"))


def test_a_job_outlasts_the_visibility_timeout_and_its_lease(fleet):
    fleet.stage(2, hold=[0])
    client = fleet.start(2, "--visibility-timeout", 1).submit()
    fleet.running(0)
    held = time.monotonic()
    # Celery looks for overdue messages rarely, but a worker does so as it starts.
    server = redis.Redis.from_url(fleet.redis.url)
    time.sleep(LEASE_SECONDS)
    assert server.hlen("unacked") == 1
    server.delete("unacked_mutex")
    fleet.add_worker("--visibility-timeout", 1)
    wait_for(lambda: not server.hlen("unacked") and time.monotonic() > held + 1.8 * LEASE_SECONDS)
    assert len(fleet.runs(0)) == 1
    fleet.let_go()
    assert fleet.assert_right_release(client)["compiled"] == 2
