"""Triton, torch.compile and nvcc, from a record to a new node."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from projects import run

PROGRAM = Path(__file__).parent / "programs" / "three_compilers.py"
AOT = sys.executable, "-m", "aot"


def test_a_new_node_compiles_and_tunes_nothing(torch, tmp_path):
    pytest.importorskip("triton")
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")

    def start(node, *options):
        folders = "XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
        env = {name: tmp_path / node / name for name in folders} | {"TMPDIR": tmp_path}
        command = [*AOT, "run", "--store", "store", "--report", "report.json", *options]
        done = run([*command, "--", sys.executable, PROGRAM], tmp_path, **env)
        assert (done.returncode, done.stdout.strip()) == (0, "[12.0]"), done.stderr
        return json.loads((tmp_path / "report.json").read_text())

    first = start("first", "--record", "a.record")
    assert first["by_compiler"]["nvcc"]["compiles"] == 1 <= first["tunings"]
    built = run([*AOT, "build", "a.record", "--store", "store"], tmp_path)
    assert built.returncode == 0, built.stderr
    cached = start("cached", "--on-miss", "error")
    released = start("released", "--release", "latest", "--on-miss", "error")
    for report in (cached, released):
        assert (report["compiles"], report["tunings"], report["unused_caches"]) == (0, 0, [])
        assert report["by_compiler"]["nvcc"]["hits"] == 1 <= report["tuning_hits"]
    # The graph comes from torch's own cache, with its kernels inside.
    assert 2 <= released["hits"] < cached["hits"]
    assert not list(tmp_path.glob(".aot-record-*"))
