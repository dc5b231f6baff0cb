"""The oldest corner of the version matrix. `make test-versions` runs all of it."""

import json

import pytest
from projects import ROOT, python, run
from versions import matrix

from aot.base.digests import canonical, digest

pytestmark = pytest.mark.full

LAUNCH = """
    import sys, aot, numpy, tvm_ffi
    x = numpy.full(4, 10, "float32")
    aot.open(sys.argv[2], store=sys.argv[1])["shift"](x, x)
    print(tvm_ffi.__version__, x[0])
"""


def test_the_oldest_compiler_builds_loads_and_launches():
    done = run(matrix.pytest_command(matrix.OLDEST), cwd=ROOT)
    assert done.returncode == 0, done.stdout


def test_the_oldest_loader_runs_what_the_newest_builder_made(project):
    project.edit("shift.yaml", ", float64]", "]")
    folder = project.store / "releases" / project.build().release
    options = {"executable": matrix.environment(matrix.OLDEST)}
    assert python(LAUNCH, project.store, "latest", **options) == "0.1.11 21.0"

    # cute-aot 0.2 recorded its builder's tvm-ffi.
    (index,) = json.loads((folder / "index.json").read_bytes())["platforms"]
    index["format"] = 1
    index["platform"]["tvm_ffi"] = "0.1.16"
    (folder / "index.json").unlink()
    (folder / "index.json").write_bytes(canonical(index))
    old = folder.rename(folder.with_name(digest(canonical(index)))).name
    assert python(LAUNCH, project.store, old, **options) == "0.1.11 21.0"
