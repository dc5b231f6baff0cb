"""A real nvcc under `aot run`, and on a worker."""

import json
import os
import shutil
import sys

import pytest
from cache.machines import Outcome
from fleets import Fleet
from projects import run

from aot.store import record_files

SOURCE = """\
#include <value.h>
#if __has_include(<more.h>)
#define MORE 10
#else
#define MORE 0
#endif
extern "C" __global__ void fill(int* y) { int unused; *y = VALUE + MORE + STEP; }
"""
PTX = "nvcc --ptx -I$PWD/first -I$PWD/second -DSTEP=0 -arch=sm_90a $PWD/src/k.cu -o k.ptx"
OBJECT = "nvcc -c -I$PWD/second -DSTEP=0 -MD -MP -MF k.d -arch=sm_90a $PWD/src/k.cu -o k.o"


class Folder:
    def __init__(self, root, toolkit, store=None):
        self.root, self.toolkit, self.store = root, toolkit, store or root.parent / "store"
        self.write("src/k.cu", SOURCE)
        self.write("second/value.h", "#define VALUE 1")
        (root / "first").mkdir(exist_ok=True)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def env(self):
        path = f"{self.toolkit}/bin:{os.environ['PATH']}"
        return {"PATH": path, "CUDA_HOME": self.toolkit, "AOT_CACHE_DIR": self.root / "disk"}

    def run(self, script, *options, status=0, **env):
        report = self.root / "report.json"
        command = [sys.executable, "-m", "aot", "run", "--store", self.store, "--report", report]
        done = run([*command, *options, "--", "sh", "-c", script], self.root, **self.env() | env)
        assert done.returncode == status, done.stderr
        return Outcome(done.stdout.strip(), done.stderr, json.loads(report.read_text()))

    def value(self, script=PTX, *options, **env):
        """The kernel's constant, the hits that needed no preprocessor, the others, and misses."""
        done = self.run(
            f"{script} 2> /dev/null && grep -oP 'mov.*, \\K[0-9]+' k.ptx", *options, **env
        )
        counts = (done.report[name] for name in ("direct_hits", "traced_hits", "compiles"))
        return int(done.printed), *counts


@pytest.fixture
def folder(tmp_path, toolkit):
    return Folder(tmp_path / "a", toolkit)


def test_every_change_to_what_it_reads_or_finds_gives_the_right_code(folder):
    assert folder.value() == (1, 0, 0, 1)
    assert folder.value(PTX.replace("nvcc", "$CUDA_HOME/bin/nvcc", 1)) == (1, 1, 0, 0)
    folder.write("second/unrelated.h", "")
    assert folder.value() == (1, 0, 1, 0)
    assert folder.value() == (1, 1, 0, 0)
    folder.write("second/value.h", "#define VALUE 2")
    assert folder.value() == (2, 0, 0, 1)
    folder.write("first/value.h", "#define VALUE 3")
    assert folder.value() == (3, 0, 0, 1)
    folder.write("second/more.h", "")
    assert folder.value() == (13, 0, 0, 1)
    assert folder.value(NVCC_APPEND_FLAGS="-DSTEP=100") == (113, 0, 0, 1)


def test_a_hit_elsewhere_has_nvccs_own_output_dependencies_and_messages(folder, tmp_path):
    folder.run(OBJECT)
    other = Folder(tmp_path / "b", folder.toolkit)
    plain = run(["sh", "-c", OBJECT], other.root, **other.env())
    dependencies = (other.root / "k.d").read_text()
    for name in ("k.o", "k.d"):
        (other.root / name).unlink()
    hit = other.run(OBJECT, "--on-miss", "error")
    assert hit.counts == (1, 0) and hit.report["by_compiler"]["nvcc"]["seconds_saved"] > 0
    assert "unused" in plain.stderr and hit.errors.startswith(
        plain.stderr + "aot.jit: nvcc: hits 1"
    )
    assert (other.root / "k.d").read_text() == dependencies
    assert (other.root / "k.o").read_bytes() == (folder.root / "k.o").read_bytes()
    assert folder.run(OBJECT, "--verify", 1).report["mismatches"] == 0
    assert other.run(OBJECT.replace("STEP=0", "STEP=1")).reasons() == ["macro STEP is 1, and was 0"]


def test_the_host_pass_and_the_host_compiler_are_inputs(folder):
    folder.write("src/k.cu", '#ifndef __CUDA_ARCH__\n#include "host.h"\n#endif')
    folder.write("other/g++", f'#!/bin/sh\nexec {shutil.which("g++")} -B$(dirname $0) "$@"')
    folder.write("other/as", f'#!/bin/sh\nexec {shutil.which("as")} "$@"')
    script = "chmod +x other/*; nvcc -c src/k.cu {} && strings k.o | grep word-"

    def word(value, options=""):
        folder.write("src/host.h", f'const char* word() {{ return "word-{value}"; }}')
        done = folder.run(script.format(options))
        return done.printed, *done.counts

    assert [word(1), word(2), word(1)] == [("word-1", 0, 1), ("word-2", 0, 1), ("word-1", 1, 0)]
    assert word(1, "-ccbin $PWD/other/g++") == ("word-1", 0, 1)


@pytest.mark.parametrize(
    "command",
    [
        "-ccbin=$(command -v g++) --cubin -O3 -lineinfo -arch=sm_90a -o $PWD/k $PWD/k.cu",
        "-MD -MF k.d -Xcompiler -fPIC -gencode=arch=compute_90a,code=sm_90a -c k.cu -o k",
    ],
    ids=["TileLang", "SGLang"],
)
def test_a_command_that_runs_in_a_new_temporary_folder_hits(folder, command):
    script = (
        "top=$PWD; cd $(mktemp -d -p .); cp $top/src/k.cu .; "
        f"$CUDA_HOME/bin/nvcc -I$top/second -I$CUDA_HOME/include -DSTEP=0 {command} && cksum k"
    )
    first, second = (folder.run(script) for _ in range(2))
    assert (first.counts, second.counts, first.printed) == ((0, 1), (1, 0), second.printed)


def test_a_source_that_names_its_own_path_gets_it(folder, tmp_path):
    script = "nvcc -c $PWD/src/k.cu && strings k.o | grep /src/k.cu"
    for one in (folder, Folder(tmp_path / "b", folder.toolkit)):
        one.write("src/k.cu", "const char* where() { return __FILE__; }")
        assert one.run(script).printed == f"{one.root}/src/k.cu"


def test_failures_and_other_commands_are_nvccs_own(folder):
    folder.write("src/bad.cu", "syntax error")
    folder.write("src/lost.cu", "#include <absent.h>")
    folder.write("src/time.cu", "const char* when = __TIME__;")
    script = "nvcc --ptx src/bad.cu; echo $?; nvcc --ptx src/lost.cu; echo $?; nvcc --version"
    plain, done = run(["sh", "-c", script], folder.root, **folder.env()), folder.run(script)
    assert (done.printed, done.counts) == (plain.stdout.strip(), (0, 0))
    assert done.errors.startswith(plain.stderr)
    done = folder.run("nvcc --ptx src/time.cu")
    assert done.reasons("bypassed") == ["time.cu uses the time, or embeds a file"]
    refused = folder.run("nvcc -dc src/time.cu", "--on-miss", "error", status=1)
    assert "the option -dc is not understood" in refused.errors


def test_an_nvcc_that_is_run_past_the_wrapper_fails_the_gate(folder):
    folder.write("src/slow.cu", "#include <map>\n#include <regex>\n__global__ void k() {}")
    script = f"{sys.executable} -c pass; {folder.toolkit}/bin/nvcc --ptx src/slow.cu"
    assert (
        "cicc ran a compiler without" in folder.run(script, "--on-miss", "error", status=1).errors
    )


def test_a_record_is_built_without_its_sources_and_serves_elsewhere(folder, tmp_path):
    record, store = tmp_path / "a.record", tmp_path / "releases"
    folder.write("second/more.h", "")
    assert folder.value(PTX, "--record", record) == (11, 0, 0, 1)
    folder.run(OBJECT.replace("$PWD/", ""), "--record", record)
    units = [one.unit for one in record_files.read(record).compiles if one.kernel == "k.cu"]
    assert [len(unit) for unit in units] == [4, 4]  # None of the toolkit's headers is there.
    env = folder.env()
    shutil.rmtree(folder.root)

    def aot(*words):
        done = run([sys.executable, "-m", "aot", *words, "--store", store, "--json"], **env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    release = aot("build", record)["release"]
    other = Folder(tmp_path / "b", folder.toolkit, store)
    other.write("second/more.h", "")
    assert other.value(PTX, "--release", "latest", "--on-miss", "error") == (11, 1, 0, 0)
    served = other.run(OBJECT.replace("$PWD/", ""), "--release", "latest", "--on-miss", "error")
    assert "src/k.cu(7): warning" in served.errors and served.report["seconds_saved"] > 0

    fleet = Fleet(tmp_path / "fleet", None)
    try:
        fleet.start(1, "--compilers", "nvcc", PATH=env["PATH"], CUDA_HOME=env["CUDA_HOME"])
        built = fleet.json("build", record, AOT_BROKER=fleet.redis.url)
    finally:
        fleet.close()
    assert (built["release"], built["compiled"]) == (release, 2)


# This keeps its kernels as DeepGEMM does, with a key that ignores the headers.
DEEP_GEMM = """\
import deep_gemm, os, pathlib, subprocess, tempfile
top = pathlib.Path(os.environ.get("DG_JIT_CACHE_DIR") or pathlib.Path.home() / ".dj")
if not (top / "cache/fill.1/.committed").exists():
    (top / "cache").mkdir(parents=True, exist_ok=True)
    own = pathlib.Path(tempfile.mkdtemp(dir=top))
    (own / "kernel.cu").write_text(pathlib.Path("src/k.cu").read_text())
    command = f"nvcc {own}/kernel.cu --ptx -w --output-file {own}/kernel.cubin"
    subprocess.run(command.split(), check=True)
    (own / ".committed").touch()
    own.rename(top / "cache/fill.1")
print((top / "cache/fill.1/kernel.cubin").read_text())
"""


def test_deepgemms_folder_travels_only_while_nvcc_would_read_the_same(folder):
    folder.write("program.py", DEEP_GEMM)
    folder.write("deep_gemm.py", "")

    def start(node, *options, step=0):
        env = {"CPATH": folder.root / "second", "NVCC_APPEND_FLAGS": f"-DSTEP={step}"}
        script = f"{sys.executable} program.py | grep -oP 'mov.*, \\K[0-9]+'"
        done = folder.run(script, *options, HOME=folder.root / node, **env)
        reasons = [one["reason"] for one in done.report["unused_caches"]]
        return int(done.printed), *done.counts, reasons

    assert start("a", "--record", "a.record") == (1, 0, 1, [])
    build = [sys.executable, "-m", "aot", "build", "a.record", "--store", folder.store]
    assert run(build, folder.root, **folder.env()).returncode == 0
    served = "--release", "latest"
    assert start("b", *served, "--on-miss", "error") == (1, 0, 0, [])
    next(folder.root.glob("b/.dj/.aot-*")).unlink()
    assert start("b", *served, "--on-miss", "error") == (1, 0, 0, [])
    assert start("c", *served, step=5) == (6, 0, 1, ["an option from nvcc's variables differs"])
    folder.write("second/value.h", "#define VALUE 2")
    assert start("d", *served) == (2, 0, 1, ["a header of the toolkit or the system differs"])
