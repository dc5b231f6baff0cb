"""Redis and S3 fail in the middle of a build, and it still ends with the right release."""

import itertools
import re
import signal
import time

import pytest
from faulty_proxy import FaultyProxy
from projects import wait_for
from services import Redis, free_port

from aot.fleet.broker import LEASE_SECONDS, Broker
from aot.metrics.connection import connect
from aot.metrics.report import check_writable


@pytest.mark.parametrize("aof", [True, False])
def test_redis_restarts(fleet, aof):
    fleet.stage(10, hold=range(10))
    client = fleet.start(redis=Redis(fleet.root / "redis", aof=aof)).submit()
    wait_for(lambda: len(fleet.runs()) == 2)
    fleet.redis.stop()
    time.sleep(2)
    fleet.redis.start()
    fleet.let_go()
    wait_for(lambda: client.poll() is not None, seconds=200)
    assert len(fleet.runs()) == 10
    assert "Traceback" not in fleet.workers[0].log.read_text()
    fleet.assert_right_release(client)


def test_a_failover_is_followed_by_the_worker_the_client_and_the_metrics(fleet):
    fleet.stage(6, hold=range(6))
    old = Redis(fleet.root / "old", "repl-diskless-sync-delay 0")
    (worker,), port, url = fleet.start(1, redis=old).workers, old.port, old.url
    # First the worker is idle, and the server comes back as it was.
    old.ask("REPLICAOF", "127.0.0.1", port)
    assert (
        "read-only replica"
        in wait_for(lambda: worker.events("waiting for the broker"))[0]["reason"]
    )
    old.ask("REPLICAOF", "NO", "ONE")

    new = Redis(fleet.root / "new", f"requirepass {old.password}", f"masterauth {old.password}")
    new.url = new.url.replace(new.password, old.password)
    fleet.others.append(new)
    new.start()
    new.ask("REPLICAOF", "127.0.0.1", port)
    client, metrics = fleet.submit(), connect(url)
    check_writable(metrics)
    wait_for(lambda: fleet.runs() and new.ask("INFO")["master_link_status"] == "up")
    # Then it is busy. The address moves, and the old server keeps the connections that it has.
    new.ask("REPLICAOF", "NO", "ONE")
    old.ask("REPLICAOF", "127.0.0.1", new.port)
    fleet.let_go()
    old.ask("CONFIG", "SET", "port", free_port())
    new.ask("CONFIG", "SET", "port", port)
    check_writable(metrics)
    wait_for(lambda: client.poll() is not None)
    assert (len(fleet.runs()), worker.process.poll()) == (6, None)
    fleet.assert_right_release(client)
    assert "Traceback" not in worker.log.read_text()


def test_the_s3_server_stops_for_a_while(s3_fleet):
    fleet = s3_fleet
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


def test_replies_are_cut_dripping_or_503(s3_fleet):
    fleet = s3_fleet
    fleet.stage(6)
    rare = itertools.chain([None] * 24, ["drip"], [None] * 9, ["drip-head"], itertools.repeat(None))
    common = itertools.cycle([None, "503", None, None, "cut"])
    with FaultyProxy(fleet.s3.port, lambda *_: next(rare) or next(common)) as proxy:
        env = fleet.s3.env(port=proxy.port)
        assert fleet.assert_right_release(fleet.start(**env).submit(**env))["compiled"] == 6
    assert all(proxy.spoiled[fault] for fault in ("503", "cut", "drip", "drip-head"))


def test_a_job_outlasts_its_lease_and_runs_once_though_it_is_delivered_twice(fleet):
    fleet.stage(1, hold=[0])
    redis = Broker(fleet.start(1).redis.url).redis
    with redis.monitor() as monitor:
        client = fleet.submit()
        commands = (seen["command"] for seen in monitor.listen())
        sent = next(one for one in commands if re.match(r"LPUSH aot\.\w+:1 ", one))
    fleet.running(0)
    redis.lpush(*sent.split(" ", 2)[1:])
    # By then the client would have missed a lease that was not renewed.
    time.sleep(1.8 * LEASE_SECONDS)
    assert not redis.keys("aot.*")
    fleet.let_go()
    assert fleet.result(client)["compiled"] == len(fleet.runs()) == 1
    assert fleet.shifted() == 20
    assert not fleet.workers[0].events("job refused")
