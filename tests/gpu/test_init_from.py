"""A library's recorded compiles, launched by the loader. This needs the compiler and QuACK."""

import importlib.util
import sys

import pytest
from projects import Project, run

PROGRAM = """
import torch
from cutlass import cute
from quack.rmsnorm import rmsnorm_fwd

@cute.kernel
def add_one(x):
    x[cute.arch.thread_idx()[0]] += 1

@cute.jit
def no_stream(x):
    add_one(x).launch(grid=(1, 1, 1), block=(32, 1, 1))

x, w = (torch.randn(*shape, device="cuda").bfloat16() for shape in ((33, 3072), (1024,)))
torch.save((x, w, rmsnorm_fwd(x[:, 1024:2048], w, eps=1e-6)[0]), "result")
cute.compile(no_stream, cute.runtime.from_dlpack(torch.zeros(32, device="cuda")))
"""


def test_manifests_from_a_record_give_the_librarys_bytes_on_the_current_stream(torch, tmp_path):
    if not all(map(importlib.util.find_spec, ("cutlass", "quack"))):
        pytest.skip("this GPU test needs the compiler and QuACK")
    project = Project(tmp_path)
    project.folder = tmp_path / "recorded"
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "aot", "run", "--record", "a.record", "--", sys.executable]
    done = run([*command, "program.py"], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    project.json("init", "--from", "a.record", project.folder)
    project.json("build", project.folder)

    kernels, (x, w, expected) = project.open(), torch.load(tmp_path / "result")
    y, counts = torch.zeros_like(expected), torch.zeros(32, device="cuda")
    # A launch on any other stream would not be in the graph.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernels["RMSNorm"](x[:, 1024:2048], w, y, 1e-6)
        kernels["no_stream"](counts)
    for _ in range(2):
        graph.replay()
    assert torch.equal(y, expected)
    assert counts.tolist() == [2] * 32
