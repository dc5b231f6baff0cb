"""Processes are killed in the middle of a build, and it still ends with the right release."""

import os
import signal

from projects import wait_for

from aot.fleet.scheduler import MAX_DEATHS


def test_a_compile_child_is_killed(fleet):
    fleet.stage(6, hold=[1])
    client = fleet.start(1).submit()
    os.kill(fleet.running(1)[1], signal.SIGKILL)
    fleet.running(1, times=2)
    fleet.let_go()
    assert fleet.assert_right_release(client)["compiled"] == 6


def test_a_whole_worker_is_killed(fleet):
    fleet.stage(6, hold=[1])
    client = fleet.start().submit()
    _, _, worker = fleet.running(1)
    os.kill(worker, signal.SIGKILL)
    assert fleet.running(1, times=2)[2] != worker
    fleet.let_go()
    fleet.assert_right_release(client)


def test_the_client_is_killed_and_run_again(fleet):
    fleet.stage(14, hold=[3])
    client = fleet.start().submit()
    fleet.running(3)
    client.kill()
    again = fleet.submit()
    wait_for(lambda: len(fleet.records()) == 2 and len(fleet.runs()) > 8)
    fleet.let_go()
    assert fleet.result(again)["release"]
    assert sorted(step for step, _, _ in fleet.runs()) == fleet.steps
    fleet.assert_right_release(fleet.submit())


def test_a_variant_that_kills_every_worker_fails_alone(fleet):
    fleet.stage(6)
    (fleet.flags / "poison-1").touch()
    client = fleet.start(MAX_DEATHS, "--jobs", 2).submit()
    for deaths in range(1, MAX_DEATHS + 1):
        fleet.running(1, times=deaths)
        wait_for(lambda n=deaths: sum(w.process.poll() is not None for w in fleet.workers) >= n)
        fleet.expire_leases()
    report = fleet.result(client, status=1)
    assert len(fleet.runs(1)) == MAX_DEATHS
    assert (report["failed"], report["compiled"] + report["cached"], report["release"]) == (
        1,
        5,
        None,
    )
    assert f"step=1\n  each of {MAX_DEATHS} workers died while it ran this job" in report["stderr"]
