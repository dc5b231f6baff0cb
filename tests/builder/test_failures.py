"""Variants that fail, and builds that are cut short or race."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from projects import counts, dsl_version, wait_for

import aot
from aot.formats import checksummed

TROUBLE = """\
import ctypes, os, time

import cutlass
import cutlass.cute as cute


@cute.jit
def shift(x, y, trouble):
    if cutlass.const_expr(trouble == "raises"):
        raise ValueError("\\x1b[31mno such tile\\x1b[0m")
    if cutlass.const_expr(trouble == "crashes"):
        ctypes.string_at(0)
    if cutlass.const_expr(trouble == "hangs"):
        time.sleep(600)
    if cutlass.const_expr(trouble == "eats"):
        hoard = bytes([1]) * (2 << 30), time.sleep(600)
    if cutlass.const_expr(trouble == "exits"):
        os._exit(3)
    if cutlass.const_expr(trouble == "mistypes"):
        y[0, 1, 2] = x[0]
    if cutlass.const_expr(trouble == "unbound"):
        y[0] = z
"""


def processes_in(folder):
    """Every compile server and child has its scratch folder as its working directory."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if os.readlink(link).startswith(str(folder)):
                found.append(int(link.parent.name))
        except OSError:
            continue
    return found


def test_a_bad_variant_fails_alone_with_the_users_line(project):
    troubles = ["raises", "crashes", "hangs", "eats", "exits", "mistypes", "unbound", "none"]
    project.write("kérnels/my shift.py", TROUBLE)
    project.edit("shift.yaml", "kernels/shift.py", "kérnels/my shift.py")
    project.edit(
        "shift.yaml", "[float32, float64]\nparams: {step: 1}", f"float32\n  trouble: {troubles}"
    )
    done = project.run("build", "src", "--json", "--timeout", 12, "--memory-limit", 0.75)
    report = json.loads(done.stdout)
    assert (done.returncode, report["release"]) == (1, None)
    assert [report[count] for count in ("variants", "compiled", "cached", "failed")] == [8, 1, 0, 7]
    assert not (project.store / "tags").exists()
    assert not (project.store / "releases").exists()
    assert "\x1b" not in done.stderr
    assert "Traceback" not in done.stderr

    errors = {item["labels"]["trouble"]: item["error"] for item in report["compiles"]}
    for trouble, line, message in [
        ("raises", 10, "no such tile"),
        ("crashes", 12, "crashed with SIGSEGV"),
        ("hangs", 14, "timed out after 12 s"),
        ("eats", 16, "over 0.75 GiB of memory"),
        # DSL 4.6 finds this only after the trace, when no line is known.
        *[("mistypes", 20, "y[0, 1, 2] = x[0]")] * (dsl_version() > (4, 6)),
        ("unbound", 22, "'z'"),
    ]:
        assert f"src/kérnels/my shift.py:{line}:" in errors[trouble]
        assert message in errors[trouble]
        assert message in done.stderr
    assert "exited with status 3" in errors["exits"]

    project.edit("shift.yaml", str(troubles), "none")
    assert counts(project.build()) == (0, 1)


def test_a_failed_build_leaves_the_tag_and_says_how_manifest_and_code_disagree(project):
    project.edit("shift.yaml", "{step: 1}", "{step: 1, treads: 64}")
    good = project.build()
    assert good.warnings == [
        f"{project.folder}/shift.yaml: shift has no parameter 'treads', so it has no effect. "
        "Is it misspelt?"
    ]
    assert project.run("init", "src").returncode == 0
    project.edit("scale.yaml", "[host, sm_80, sm_90a]", "host")
    project.edit("kernels/scale.py", 'arch == "host"', "False")
    project.write("other.yaml", (project.folder / "shift.yaml").read_text())
    project.edit("other.yaml", "kernel: shift", "kernel: other")
    project.edit("other.yaml", "  x:", "  input:")
    project.edit("shift.yaml", "step:", "steps:")
    with pytest.raises(aot.BuildError) as caught:
        project.build()
    assert "gives shift its parameter 'step'" in str(caught.value)
    assert "args has 'input', and shift has no such parameter" in str(caught.value)
    assert "launches a GPU kernel, so it cannot run on host" in str(caught.value)
    assert "sources: [" not in str(caught.value)
    assert project.open().digest == good.release


@pytest.mark.parametrize(
    ("number", "stored"), [(signal.SIGINT, 1), (signal.SIGKILL, 1), (signal.SIGKILL, 0)]
)
def test_a_killed_build_leaves_nothing_behind_and_the_next_resumes(project, number, stored):
    scratch, gate = project.root / "scratch", project.root / "gate"
    scratch.mkdir()
    project.append(
        "kernels/shift.py",
        f"""
        import os, subprocess
        def make(dtype):
            if dtype.width == 64 and not os.path.exists({str(gate)!r}):
                subprocess.run(["sleep", "600"])
            return shift
        """,
    )
    project.edit("shift.yaml", "entry: kernels/shift.py:shift", "factory: kernels/shift.py:make")
    build = subprocess.Popen(
        project.command("build", project.folder),
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test run in the background of a shell would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    # With nothing stored yet, the server is still importing the DSL.
    wait_for(lambda: len(list(project.store.glob("cache/objects/*/[!.]*"))) == stored)
    wait_for(lambda: len(processes_in(scratch)) >= (3 if stored else 1))
    wait_for(
        lambda: (
            stored
            or any("cutlass" in Path(f"/proc/{p}/maps").read_text() for p in processes_in(scratch))
        )
    )
    os.killpg(build.pid, number)
    _, errors = build.communicate(timeout=60)
    assert build.returncode == (130 if number == signal.SIGINT else -signal.SIGKILL)
    assert "Traceback" not in errors
    wait_for(lambda: not processes_in(scratch) and not list(scratch.iterdir()), seconds=20)

    assert {path.name for path in project.store.iterdir()} == {"cache", "builds"}
    for path in project.store.glob("cache/objects/*/*"):
        assert checksummed.decode(str(path.relative_to(project.store)), path.read_bytes()).payload
    gate.touch()
    assert counts(project.build()) == (2 - stored, stored)
    assert project.shifted() == 21


def test_a_killed_fork_server_costs_no_variant(project):
    marker = project.root / "killed"
    project.append(
        "kernels/constants.py",
        f"""
        import os
        if not os.path.exists({str(marker)!r}):
            os.mkdir({str(marker)!r})
            os.kill(os.getppid(), 9)
        """,
    )
    assert counts(project.build(jobs=1)) == (2, 0)
    assert marker.exists()


def test_two_builds_into_one_store_at_once_agree(project):
    project.edit("shift.yaml", "params: {step: 1}", "  step: [1, 2, 3]")
    command = project.command("build", project.folder, "--json", "--jobs", 1)
    builds = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(build.communicate(timeout=300)[0]) for build in builds)
    assert first["release"] == second["release"] == project.open().digest
    assert [project.shifted(step=step) for step in (1, 2, 3)] == [21, 22, 23]
    assert not list(project.store.rglob(".*"))
