"""Builds on a healthy fleet, and the messages of one that is set up wrongly."""

import json
import os
import shutil
import signal
import sys
from collections import Counter

from projects import python, run, wait_for
from services import free_port

NO_COMPILER = """
    import importlib.machinery, json, sys, aot
    sys.path[:] = [entry for entry in sys.path if "dsl_packages" not in entry]
    from aot.compilers.toolchain import installed_targets
    assert not installed_targets()
    print(json.dumps(aot.build.build(sys.argv[1], store=sys.argv[2]).to_json()))
"""


def test_a_client_with_no_compiler_publishes_what_a_local_build_would(s3_fleet):
    fleet = s3_fleet
    fleet.start()
    assert fleet.run("init", "src").returncode == 0
    fleet.edit("scale.yaml", "sm_80, ", "")
    env = {"AOT_BROKER": fleet.redis.url, "CC": "no-such-cc"}
    first, second = (
        json.loads(python(NO_COMPILER, fleet.folder, fleet.store, **env)) for _ in "12"
    )
    assert (first["compiled"], second["cached"]) == (6, 6)
    assert first["release"] == second["release"] == fleet.build(store=fleet.root / "local").release
    assert fleet.shifted() == 21

    cold, warm = sorted(fleet.records(), key=lambda record: record["started"])
    counts = ("state", "variants", "compiled", "cached", "failed", "release")
    assert [cold[name] for name in counts] == ["succeeded", 6, 6, 0, 0, first["release"]]
    assert [warm[name] for name in counts] == ["succeeded", 6, 0, 6, 0, first["release"]]
    logged = Counter(
        event["worker"]
        for worker in fleet.workers
        for event in worker.events("job ended")
        if event["status"] == "compiled"
    )
    assert cold["workers"] == logged
    assert cold["seconds"] > 0
    assert "on w0, w1" in fleet.run("doctor", "--broker", fleet.redis.url).stdout


def test_a_failure_shows_the_compilers_output_and_no_credential_leaks(s3_fleet):
    fleet = s3_fleet
    fleet.start(1)
    fleet.append("kernels/constants.py", "import os\nprint('env:', os.environ)\n1 / 0\n")
    report = fleet.result(fleet.submit(), status=1)
    assert (report["failed"], report["release"]) == (2, None)
    for text in ("(on the worker w0)", "kernels/constants.py:4: 1 / 0", "compiler output:", "env:"):
        assert text in report["stderr"]
    assert [record["state"] for record in fleet.records()] == ["failed"]

    wrong = fleet.redis.url.replace(fleet.redis.password, "another-password")
    away = fleet.redis.url.replace(str(fleet.redis.port), str(free_port()))
    refused, unreached = (fleet.run("build", "src", "--broker", url) for url in (wrong, away))
    assert (refused.returncode, "refused the password" in refused.stderr) == (1, True)
    assert (unreached.returncode, "cannot reach the broker" in unreached.stderr) == (1, True)
    fleet.redis.stop()
    wait_for(lambda: "connect" in fleet.workers[0].log.read_text().lower())
    written = [
        report,
        fleet.records(),
        refused.stderr,
        unreached.stderr,
        fleet.workers[0].log.read_text(),
    ]
    for secret in (fleet.redis.password, "another-password", *fleet.s3.secrets.values()):
        assert secret not in str(written)
    assert all(json.loads(line)["worker"] == "w0" for line in written[-1].splitlines())


def test_no_worker_a_missing_package_and_another_store_are_named(fleet, monkeypatch):
    fleet.start(0)
    assert "no worker is listening" in fleet.result(fleet.submit(), status=1)["error"]

    fleet.add_worker().wait_ready()
    fleet.write("../lib/site/only_here.py", "FACTOR = 2\n")
    fleet.write("kernels/constants.py", "from only_here import FACTOR\n")
    path = os.pathsep.join([str(fleet.root / "lib" / "site"), *sys.path])
    errors = fleet.result(fleet.submit(PYTHONPATH=path), status=1)["stderr"]
    assert "(on the worker w0)" in errors
    assert "Install 'only_here' where the kernel is compiled" in errors

    fleet.store = fleet.root / "other"
    assert "every worker the same AOT_STORE" in fleet.result(fleet.submit(), status=1)["error"]

    fleet.workers[0].stop()
    assert "no worker" in fleet.result(fleet.submit(), status=1)["error"]


def test_several_toolchains_need_a_choice(fleet):
    import tvm_ffi

    fleet.start(1)
    shutil.copytree(tvm_ffi.__path__[0], fleet.root / "site" / "tvm_ffi")
    (fleet.root / "site" / "tvm_ffi" / "patched").touch()
    other = fleet.add_worker(PYTHONPATH=os.pathsep.join([str(fleet.root / "site"), *sys.path]))
    other.wait_ready()
    lines = fleet.result(fleet.submit(), status=2)["error"].splitlines()
    assert lines[0] == "the fleet has several toolchains. Choose one with --toolchain:"
    assert [line.split()[-1] for line in lines[1:]] == ["w0", "w1"]
    report = fleet.result(fleet.submit("--toolchain", lines[2].split()[0]))
    assert [item["worker"] for item in report["compiles"]] == ["w1", "w1"]


def test_two_clients_at_once_compile_each_variant_once(s3_fleet):
    fleet = s3_fleet
    fleet.stage(12, hold=[0])
    fleet.start()
    clients = [fleet.submit(), fleet.submit()]
    fleet.running(0)
    wait_for(lambda: len(fleet.records()) == 2 and len(fleet.runs()) > 4)
    fleet.let_go()
    first, second = (fleet.result(client) for client in clients)
    assert first["release"] == second["release"]
    assert len(fleet.runs()) == first["compiled"] + second["compiled"] == 12


def test_sigterm_finishes_the_running_job_and_hands_back_the_rest(fleet):
    fleet.stage(4, hold=range(4))
    (first,) = fleet.start(1).workers

    def health(*how):
        return run([*first.command, "--health", *how], **first.env).returncode

    assert health() == 0
    client = fleet.submit()
    wait_for(fleet.runs)
    first.process.send_signal(signal.SIGTERM)
    wait_for(lambda: health() == 1)
    assert health("alive") == 0
    fleet.add_worker()
    fleet.let_go()
    assert first.process.wait(60) == 0
    assert health("alive") == 1
    report = fleet.result(client)
    assert Counter(item["worker"] for item in report["compiles"]) == {"w0": 1, "w1": 3}
    assert len(fleet.runs()) == 4
    assert [path.name for path in first.log.parent.iterdir()] == ["log"]
