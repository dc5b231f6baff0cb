"""nvcc's commands under `aot run --arch`."""

import json
import sys

from projects import run

from aot.store import record_files


def test_commands_are_recorded_and_gated_and_a_failure_is_named(toolkit, tmp_path):
    (tmp_path / "good.cu").write_text("__global__ void fill(int* x) { *x = VALUE; }\n")
    (tmp_path / "bad.cu").write_text('#include "absent.h"\n')

    def aot(*words, script=None):
        program = ["--arch", "h100", "--", "sh", "-c", script] if script else []
        command = [sys.executable, "-m", "aot", *words, "--store", tmp_path / "store", *program]
        return run(command, tmp_path, CUDA_HOME=toolkit, AOT_CACHE_DIR=tmp_path / "cache")

    def nvcc(source, value=1):
        return f"$CUDA_HOME/bin/nvcc -arch=sm_90a -DVALUE={value} -c {source} -o out.o"

    assert aot("run", "--record", "good.record", script=nvcc("good.cu")).returncode == 0
    (output := tmp_path / "out.o").unlink()
    assert aot("build", "good.record").returncode == 0
    gate = "run", "--release", "latest", "--on-miss", "error", "--report", "report.json"
    assert aot(*gate, script=nvcc("good.cu")).returncode == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["hits"], report["compiles"], output.exists()) == (1, 0, True)
    assert "macro VALUE is 2, and was 1" in aot(*gate, script=nvcc("good.cu", 2)).stderr

    aot("run", "--record", "bad.record", script=f"{nvcc('bad.cu')} || true")
    assert [kernel for kernel, _ in record_files.read(tmp_path / "bad.record").skipped] == [
        "bad.cu"
    ]
