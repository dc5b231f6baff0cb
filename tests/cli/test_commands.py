"""The commands, run as a user runs them."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios

import pytest
from projects import ROOT, Project, dsl_version, run


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("my kérnels"))
    project.output = project.run("build", "src", "--tag", "v1.0", "--explain").stdout
    return project


def test_build_explains_and_show_lists(built):
    release = built.open("v1.0").digest
    assert built.output.splitlines()[0] == "shift host dtype=float32: the kernel is new"
    assert built.output.splitlines()[-1] == f"v1.0 -> {release}"
    shown = built.json("show", release[:10])
    assert (shown["release"], shown["tags"], shown["variants"]) == (release, ["v1.0"], 2)
    assert "dtype=float64  (x: float64[n], y: float64[n] out)" in built.run("show", "v1.0").stdout


def test_check_lists_variants_and_runs_no_kernel_code(project):
    project.append("kernels/shift.py", "open('ran', 'w')\nraise SystemExit(9)\n")
    assert project.json("check", "src")["variants"] == 2
    assert "host     dtype=float64" in project.run("check", "src/shift.yaml").stdout
    assert [path.name for path in project.root.iterdir()] == ["src"]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["check", "nowhere"], 2, "nowhere: No such file or directory"),
        (["build", "src/kernels"], 2, "no manifest (.yaml or .yml) is under this folder"),
        (["build", "src", "--tag", "../up"], 2, "cannot be a tag"),
        (["build", "src", "--arch", "sm_90a"], 2, "no manifest lists the architecture 'sm_90a'"),
        (["build", "src", "--jobs", "0"], 2, "must be at least 1"),
        (["show"], 1, "has no tag 'latest'"),
        (["init", "src/shift.yaml"], 1, "Name another folder"),
    ],
)
def test_an_expected_error_has_a_status_a_message_and_no_traceback(built, args, status, message):
    done = built.run(*args, "--json")
    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert message in json.loads(done.stdout)["error"]


def test_a_missing_c_compiler_is_named_by_build_and_doctor(built):
    assert built.json("doctor")["ok"]
    for args in (["build", "src"], ["doctor"]):
        done = built.run(*args, CC="no-such-cc")
        assert done.returncode == 1
        assert "the C compiler 'no-such-cc' was not found" in done.stdout + done.stderr


def test_init_overwrites_nothing(project):
    project.write("kernels/scale.py", "mine")
    done = project.run("init", "src")
    assert (done.returncode, "already exists" in done.stderr) == (1, True)
    assert (project.folder / "kernels/scale.py").read_text() == "mine"
    assert not (project.folder / "scale.yaml").exists()


def test_a_terminal_gets_a_progress_bar_on_standard_error(project):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    done = subprocess.run(
        project.command("build", project.folder, "--json"), stdout=subprocess.PIPE, stderr=terminal
    )
    assert json.loads(done.stdout)["compiled"] == 2
    assert "/2 [" in os.read(screen, 65536).decode()
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["rmsnorm.yaml", "softmax.yaml", "transpose.yaml"], id="three"),
        pytest.param(["."], id="all", marks=pytest.mark.full),
    ],
)
def test_the_demo_builds_the_examples_and_checks_a_launch(project, names):
    paths = [ROOT / "manifests" / name for name in names]
    first, second = (project.json("build", *paths) for _ in range(2))
    # The tuning files were measured with DSL 4.9, and are stale with any other.
    assert all("are stale" in one and dsl_version() != (4, 9) for one in first["warnings"])
    assert first["compiled"] == first["variants"]
    assert (second["cached"], second["release"]) == (first["variants"], first["release"])
    archs = {
        kernel["name"]: {library["arch"]: library["variants"] for library in kernel["libraries"]}
        for kernel in project.json("show")["kernels"]
    }
    tile = archs["transpose"]["sm_90a"][0]
    (used,) = tile["resources"]
    assert (tile["storage"], used["spill_stores"], used["registers"] > 0) == (32 * 33 * 2, 0, True)
    assert f"storage 2112 bytes\n      {used['registers']} registers" in project.run("show").stdout
    assert sorted(archs["rmsnorm"]) == sorted(archs["transpose"]) == ["sm_100a", "sm_80", "sm_90a"]
    done = run([sys.executable, ROOT / "examples/launch.py", project.store])
    assert (done.returncode, "and matches NumPy" in done.stdout) == (0, True), done.stderr


def test_a_write_that_fails_is_one_line(built):
    with open("/dev/full", "w") as full:
        done = subprocess.run(built.command("show", "v1.0"), stdout=full, stderr=subprocess.PIPE)
    message = b"error: the command ran, and its output was lost: No space left on device.\n"
    assert (done.returncode, done.stderr) == (1, message)
    for option in ("--report", "--record"):
        done = run([sys.executable, "-m", "aot", "run", option, "/dev/null/file", "--", "true"])
        assert done.returncode and len(done.stderr.splitlines()) == 1, done.stderr
        assert "/dev/null/file" in done.stderr
