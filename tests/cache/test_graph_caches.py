"""torch.compile's own cache, from a record to a machine that has never run the model."""

import json
import sys

import pytest
from gpu.prebuilt import library_python
from projects import run

pytestmark = pytest.mark.full

PROGRAM = """\
import os
if "VENDORED" in os.environ:
    import setuptools  # It adds a folder of other distributions to the path.
import torch
from torch._dynamo.utils import counters
result = torch.compile(lambda x: (x.sin() + 1).sum())(torch.zeros(8))
print(result.item(), counters["inductor"]["fxgraph_cache_hit"])
"""


def test_a_release_puts_the_graphs_back_only_under_the_same_pin(tmp_path):
    (tmp_path / "model.py").write_text(PROGRAM)

    def start(node, *options, **env):
        aot = [sys.executable, "-m", "aot", "run", "--report", "report.json", *options]
        env |= {"TORCHINDUCTOR_CACHE_DIR": tmp_path / node, "AOT_CACHE_DIR": tmp_path / "disk"}
        done = run([*aot, "--", library_python(), "model.py"], tmp_path, **env)
        assert done.returncode == 0, done.stderr
        report = json.loads((tmp_path / "report.json").read_text())
        return done.stdout.strip(), [one["reason"] for one in report["unused_caches"]]

    assert start("first", "--record", "a.record") == ("8.0 0", [])
    built = run([sys.executable, "-m", "aot", "build", "a.record", "--store", "store"], tmp_path)
    assert built.returncode == 0, built.stderr
    served = "--store", "store", "--release", "latest", "--on-miss", "error"
    assert start("second", *served) == ("8.0 1", [])
    assert start("spawned", *served, VENDORED=1) == ("8.0 1", [])

    (own := next((tmp_path / "second").glob("*/*.py"))).write_text(text := own.read_text() + "#")
    next((tmp_path / "second").glob(".aot-*")).unlink()
    assert start("second", *served) == ("8.0 1", [])
    assert own.read_text() == text

    printed, (reason,) = start("third", *served, TRITON_DEFAULT_FP_FUSION=0)
    assert printed == "8.0 0" and "settings" in reason
