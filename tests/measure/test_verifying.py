"""`aot verify` and `aot build --verify` on host kernels with planted faults."""

import functools
import itertools
import os
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from measure.planted import REASONS, by_fault, plant
from projects import ROOT, Project, counts, damage, python, wait_for

import aot
from aot.measure import device_runner, local
from aot.measure.jobs import Device, MeasureSettings
from aot.releases.verify import verify
from aot.store import open_store, tags
from aot.store.build_logs import read_log

FAULTS = ("none", "wrong", "ragged", "lazy", "meddling", "overrun", "crash", "hang", "last")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = plant(Project(tmp_path_factory.mktemp("planted")), *FAULTS)
    project.build(jobs=1)
    return project


@pytest.fixture
def project(built, tmp_path):
    """With every variant compiled already."""
    for name in ("src", "store"):
        shutil.copytree(built.root / name, tmp_path / name)
    return plant(Project(tmp_path), *FAULTS)


@pytest.fixture
def started(monkeypatch):
    """The measuring processes that this one starts."""
    processes, real = [], device_runner.DeviceProcess
    monkeypatch.setattr(
        device_runner, "DeviceProcess", lambda *args: processes.append(real(*args)) or processes[-1]
    )
    return processes


def test_each_planted_fault_fails_alone_and_says_where(project, cli, started):
    report = cli(project, "verify", "--timeout", 3)
    assert (report["status"], report["verified"], report["failed"]) == (1, 2, 7)
    found = by_fault(report["results"])
    assert [fault for fault in FAULTS if found[fault]["state"] == "verified"] == ["none", "last"]
    reasons = {
        **REASONS,
        "ragged": "at n=4099: y[4096] is 0, and should be",
        "lazy": "at n=1: y[0] was not written",
        "meddling": "it changed the input x[0]",
    }
    for fault, reason in reasons.items():
        assert reason in found[fault]["reason"]
    assert "off by 0.01, where the tolerance (rtol 0.0001, atol " in found["wrong"]["reason"]
    # One to begin with, and one after each variant that may have corrupted it.
    assert len(started) == 5
    assert not any(process.alive for process in started)

    shown = by_fault(cli(project, "show")["kernels"][0]["libraries"][0]["variants"])
    assert all(shown[fault]["reason"] == found[fault]["reason"] for fault in FAULTS)
    assert (shown["none"]["timed_at"], shown["none"]["microseconds"] > 0) == ({"n": 2000}, True)
    assert f"verified on {found['none']['device']}, " in cli(project, "show", text=True)["text"]

    # All but the crash and the hang, which may have been the machine's doing.
    again = cli(project, "verify", "--timeout", 0.5)
    assert (again["cached"], again["failed"]) == (7, 7)


def test_a_result_is_cached_under_all_that_decides_it(project, cli, monkeypatch):
    plant(project, "none")
    project.write("references.py", "from twice import TWO\n\ndouble = lambda x: TWO * x\n")
    project.write("twice.py", "TWO = 2\n")

    def verified(*options):
        assert counts(project.build()) == (0, 1)
        report = cli(project, "verify", *options)
        return report["verified"], report["cached"]

    assert [verified(), verified()] == [(1, 0), (1, 1)]
    assert [verified("--seed", 1), verified("--fresh")] == [(1, 0), (1, 0)]
    project.edit("double.yaml", "2000", "2001")
    assert verified() == (1, 0)
    before = project.build().release
    project.write("twice.py", "TWO = 2.01\n")
    assert verified() == (0, 0)
    (library,) = cli(project, "diff", before, "latest")["libraries"]
    assert library["same_bytes"]
    assert library["variants"][0]["why"] == ["reference source twice.py changed"]
    project.append("double.yaml", "tolerance: {rtol: 0.01}\n")
    assert verified() == (1, 0)
    monkeypatch.setattr(local, "find_cpu", lambda: Device("another model", 0))
    assert [verified(), verified()] == [(1, 0), (1, 1)]
    (variant,) = cli(project, "show")["kernels"][0]["libraries"][0]["variants"]
    assert len({verdict["device"] for verdict in variant["verdicts"]}) == 2


def test_an_exported_release_verifies_alone_with_no_compiler_credentials_or_metrics(project, cli):
    plant(project, "none")
    project.write("factor.txt", "2")
    project.write("tables/__init__.py", "TWO = int(open('factor.txt').read())\n")
    project.append("double.yaml", "sources: factor.txt\n")
    reference = """
        import os, sys
        from tables import TWO

        def double(x):
            print("{}")
            assert not [name for name in os.environ if name.startswith(("AOT_", "AWS_"))]
            assert not {"cutlass", "torch"} & set(sys.modules)
            return TWO * x
    """
    project.write("references.py", reference)
    project.build(verify=True)
    assert cli(project, "export", "latest", project.root / "exported")["status"] == 0
    shutil.rmtree(project.folder)
    project.store = project.root / "exported"
    assert cli(project, "show")["kernels"][0]["libraries"][0]["variants"][0]["state"] == "verified"
    secrets = {
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AOT_METRICS_URL": "unused",
        "AOT_BROKER": "unused",
    }
    report = project.json("verify", "--strict", **secrets)
    assert (report["verified"], report["cached"]) == (1, 0)

    (result,) = project.store.glob("releases/*/results/*/verify/*")
    damage(result)
    assert "is unreadable" in cli(project, "audit")["problems"][0]
    assert cli(project, "verify")["cached"] == 1
    assert cli(project, "audit")["status"] == 0
    (source,) = (
        p for p in project.store.glob("releases/*/sources/*") if b"TWO *" in p.read_bytes()
    )
    damage(source)
    assert cli(project, "audit")["status"] == 1
    assert "is damaged" in cli(project, "verify", "--fresh")["error"]


def test_the_tag_moves_only_past_what_passed_or_was_waived(project, cli):
    before = tags.current(open_store(project.store), "latest")
    plant(project, "none", "wrong")
    with pytest.raises(aot.BuildError, match="failed: double host fault=wrong") as caught:
        project.build(verify=True)
    result = caught.value.result
    assert (result.release, result.verification["verified"]) == (None, 1)
    assert tags.current(open_store(project.store), "latest") == before
    record = read_log(open_store(project.store), f"builds/{result.id}.json")
    assert (record["state"], record["verification"]["failed"]) == ("failed", 1)
    assert "failed on" in cli(project, "show", result.verification["release"], text=True)["text"]

    project.write(
        "copy.yaml",
        "kernel: copy\nexpr: {y: x}\narch: sm_121a\nargs:\n"
        "  x: {dtype: int8, shape: [n]}\n  y: {dtype: int8, shape: [n], out: true}\n",
    )
    plant(project, "none")
    report = cli(project, "build", project.folder, "--verify")
    assert (report["status"], report["release"]) == (1, None)
    assert "no GPU here runs sm_121a" in report["stderr"]
    assert "add --waive sm_121a" in report["stderr"]
    report = cli(project, "build", project.folder, "--verify", "--waive", "SM121A")
    assert (report["status"], report["verification"]["unverified"]) == (0, 1)
    assert tags.current(open_store(project.store), "latest") == report["release"]
    assert [cli(project, "verify", *strict)["status"] for strict in ((), ("--strict",))] == [0, 1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("build", "src", "--waive", "host"), "go with --verify"),
        (("build", "src", "--verify", "--waive", "sm_80"), "choose from: host"),
        (("verify", "--timeout", "0"), "must be a number above 0"),
        (("verify", "--kernel", "duble"), "Did you mean 'double'?"),
        (("verify", "--arch", "sm_80"), "Choose from: host"),
        (("verify", "--broker"), "set AOT_BROKER"),
    ],
)
def test_a_wrong_option_is_refused_with_the_fix(project, cli, monkeypatch, args, message):
    monkeypatch.chdir(project.root)
    report = cli(project, *args)
    assert (report["status"], message in report["error"]) == (2, True)


def test_a_faulty_check_warns_a_build_and_never_passes(project, cli):
    plant(project, "none")
    (project.folder / "references.py").unlink()
    (warning,) = project.build(tag="faulty").warnings
    assert "double.yaml:9: reference: cannot read references.py" in warning
    (result,) = cli(project, "verify", "faulty")["results"]
    assert (result["state"], result["reason"][:14]) == ("failed", "double.yaml:9:")
    with pytest.raises(aot.ManifestError, match="cannot read references"):
        project.build(verify=True)


def test_a_release_from_before_references_is_unverified(cli, tmp_path):
    project = Project(tmp_path)
    shutil.copytree(ROOT / "tests" / "formats" / "1", project.store)
    report = cli(project, "verify", "prod")
    assert (report["status"], report["verified"], report["unverified"]) == (0, 0, 2)
    assert {result["reason"] for result in report["results"]} == {"its manifest names no reference"}


def test_reading_states_needs_neither_numpy_nor_cuda(built):
    code = """
        import sys
        from aot.measure.results import states
        from aot.store import open_store, tags

        store = open_store(sys.argv[1])
        found = states(store, tags.current(store, "latest"))
        print(len(found), {"numpy", "cuda"} & set(sys.modules))
    """
    assert python(code, built.store) == f"{len(FAULTS)} set()"


def test_killing_the_command_ends_a_kernel_that_hangs(project):
    plant(project, "hang")
    mark = project.root / "pid"
    project.append("references.py", f"import os\nos.symlink(str(os.getpid()), {str(mark)!r})\n")
    project.build()
    env = {**os.environ, "TMPDIR": str(project.root)}
    with subprocess.Popen(project.command("verify", "--timeout", 600), env=env) as command:
        try:
            wait_for(mark.is_symlink)
        finally:
            command.kill()
    status = Path("/proc", os.readlink(mark), "stat")

    def ended():
        try:
            return status.read_text().rpartition(")")[2].split()[0] == "Z"
        except OSError:
            return True

    wait_for(ended)


def test_two_users_of_one_device_take_turns(project, monkeypatch):
    plant(project, "none")
    log = project.root / "log"
    note = f"open({str(log)!r}, 'a').write(f'{{os.getpid()}} ')"
    code = f"import os, time\ndef double(x):\n    {note}\n    time.sleep(0.1)\n    return 2 * x\n"
    project.write("references.py", code)
    release, store = project.build().release, open_store(project.store)
    monkeypatch.setattr(tempfile, "tempdir", str(project.root))

    def run(seed):
        with closing(
            local.LocalMeasureExecutor(store, [Device("shared", 0, uuid="0123")])
        ) as executor:
            return verify(store, release, executor, MeasureSettings(seed)).summary["verified"]

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(run, (0, 1))) == [1, 1]
    assert len(list(itertools.groupby(log.read_text().split()))) == 2


def test_a_store_that_cannot_be_written_is_verified_with_a_warning(project, cli):
    plant(project, "none").build()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=project.store)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.store = f"http://127.0.0.1:{server.server_port}"
        try:
            report, shown = cli(project, "verify"), cli(project, "show", text=True)
        finally:
            server.shutdown()
    assert (report["status"], report["verified"]) == (0, 1)
    assert "the results were not recorded" in report["warnings"][0]
    assert "unverified: this store lists no results" in shown["text"]
