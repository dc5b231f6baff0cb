"""Verifying and tuning through real workers, on host kernels."""

import os
import signal

import pytest
from fleets import Fleet
from measure.planted import REASONS, by_fault, plant
from projects import wait_for

from aot.fleet.broker import Broker
from aot.store import open_store, tags


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("measuring"), None)
    try:
        yield fleet.start(1)
    finally:
        fleet.close()


def tag_of(fleet):
    return tags.current(open_store(fleet.store), "latest")


def jobs(worker, kind):
    return [event for event in worker.events("job ended") if event["kind"] == kind]


def test_each_planted_fault_is_caught_and_stops_the_tag(shared):
    plant(shared, "none")
    good = shared.result(shared.submit("--verify"))
    assert (good["verification"]["workers"], tag_of(shared)) == ({"w0": 1}, good["release"])
    assert shared.result(shared.submit("--verify"))["verification"]["cached"] == 1
    for fault, reason in REASONS.items():
        plant(shared, fault, "none")
        report = shared.result(shared.submit("--verify", "--verify-timeout", 3), status=1)
        assert (report["release"], tag_of(shared)) == (None, good["release"])
        assert (report["verification"]["verified"], report["verification"]["failed"]) == (1, 1)
        assert reason in by_fault(report["verification"]["problems"])[fault]["reason"]
        assert reason in report["stderr"]


def test_a_slow_combination_loses_and_a_fast_wrong_one_cannot_win(shared):
    plant(shared, "slow", "lazy", "none", section="tune")
    first, again = (shared.json("tune", shared.folder, AOT_BROKER=shared.redis.url) for _ in "12")
    (result,) = first["results"]
    assert (result["winner"], result["worker"]) == ({"fault": "none"}, "w0")
    assert [one["state"] for one in result["candidates"]] == ["verified", "failed", "verified"]
    assert (first["cached"], again["cached"]) == (0, 1)
    assert shared.result(shared.submit())["compiled"] == 0
    (shared.folder / "double.tuning").unlink()


def test_an_architecture_with_no_worker_is_an_error_until_it_is_waived(shared):
    plant(shared, "none")
    args = "{x: {dtype: int8, shape: [n]}, y: {dtype: int8, shape: [n], out: true}}"
    path = shared.write("copy.yaml", f"kernel: copy\nexpr: {{y: x}}\narch: sm_121a\nargs: {args}")
    try:
        refused = shared.result(shared.submit("--verify"), status=1)
        waived = shared.result(shared.submit("--verify", "--waive", "sm_121a"))
    finally:
        path.unlink()
    assert "runs sm_121a. Start an `aot-worker` on a machine with such a GPU" in refused["stderr"]
    assert tag_of(shared) == waived["release"] == refused["verification"]["release"]


def test_a_worker_with_no_compiler_takes_over_a_killed_workers_job(shared):
    plant(shared, "none")
    flag = shared.flags / "held"
    hold = f"import os, time\nif not os.path.exists({str(flag)!r}):\n"
    shared.append("references.py", f"{hold}    open({str(flag)!r}, 'w')\n    time.sleep(600)\n")
    client = shared.submit("--verify")
    wait_for(flag.exists)
    spare = shared.add_worker("--measure-only", PATH=os.devnull)
    spare.wait_ready()
    broker = Broker(shared.redis.url)
    assert [worker.name for worker in broker.workers() if worker.toolchains] == ["w0"]
    assert sorted(worker.name for worker in broker.workers()) == ["w0", "w1"]
    shared.workers[0].stop()
    shared.expire_leases()
    assert shared.result(client)["verification"]["workers"] == {"w1": 1}

    assert shared.json("verify", "--broker", shared.redis.url)["cached"] == 1
    assert spare.stop(signal.SIGTERM) == 0
    assert [job["cached"] for job in jobs(spare, "verify")] == [False, True]
