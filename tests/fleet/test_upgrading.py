"""Today's workers serve earlier clients, and today's client names earlier workers."""

import platform
import shutil
import signal
import sys
from contextlib import closing

import pytest
from projects import ROOT, run
from versions.matrix import newest_python

from aot.errors import BuildError
from aot.fleet.client import FleetMeasureExecutor
from aot.measure.jobs import MeasureJob, Settings

COMMITS = ("6901df2", "eca9a79")


def code_of(fleet, commit):
    """The environment that runs the code of an earlier commit."""
    folder, archive = fleet.root / commit, fleet.root / f"{commit}.tar"
    done = run(["git", "archive", "--output", archive, commit, "aot", "worker"], cwd=ROOT)
    assert done.returncode == 0, f"this test needs a clone with its history: {done.stderr}"
    shutil.unpack_archive(archive, folder)
    return {"PYTHONPATH": f"{folder}:{folder}/worker"}


def test_a_fleet_is_upgraded_workers_first(fleet, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(newest_python()))  # The first needs DSL 4.9.
    earlier = [code_of(fleet, commit) for commit in COMMITS]
    fleet.start(1, **earlier[0])
    with pytest.raises(BuildError, match=r"run an older cute-aot than this client: .* on w0"):
        fleet.build(broker=fleet.redis.url)
    job = MeasureJob("verify", "0" * 64, platform.machine(), "shift", "host", (0,), Settings())
    with closing(FleetMeasureExecutor(fleet.redis.url)) as executor:
        ((_, refused),) = executor.run([job])
    assert "Use one version of cute-aot" in str(refused)

    fleet.add_worker().wait_ready()
    assert {item.worker for item in fleet.build(broker=fleet.redis.url).compiles} == {"w1"}
    assert fleet.workers[0].stop(signal.SIGTERM) == 0
    for step, env in enumerate(earlier, 2):
        fleet.edit("shift.yaml", f"step: {step - 1}", f"step: {step}")
        assert fleet.json("build", fleet.folder, AOT_BROKER=fleet.redis.url, **env)["compiled"] == 2
        assert fleet.shifted() == 20 + step
