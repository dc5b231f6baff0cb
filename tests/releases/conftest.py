import json
import shutil
import sys

import pytest
from projects import Project, run

from aot.cli.main import main

FILL = """
    import sys, cutlass, cutlass.cute as cute, numpy as np
    from cutlass.cute.runtime import from_dlpack

    @cute.jit
    def fill(y: cute.Tensor, value: cutlass.Constexpr):
        y[0] = cutlass.Float32(value)

    for value in (1, 2):
        y = np.zeros(1, np.float32)
        cute.compile(fill, from_dlpack(y), value)(from_dlpack(y))
        print(y[0])
"""


@pytest.fixture(scope="session")
def three_releases(own_environment, tmp_path_factory):
    """A store whose tag `prod` has made 21, then 31, then 35 of 10."""
    project = Project(tmp_path_factory.mktemp("three"))
    project.edit("shift.yaml", "[float32, float64]", "[float32]")
    digests = [project.build(tag="prod").release]
    project.write("kernels/constants.py", "FACTOR = 3\n")
    digests.append(project.build(tag="prod").release)
    project.edit(
        "shift.yaml", "[float32]\nparams: {step: 1}", "[float32, int32]\nparams: {step: 5}"
    )
    digests.append(project.build(tag="prod").release)
    return project, digests


@pytest.fixture
def project(project, three_releases):
    built, project.releases = three_releases
    shutil.copytree(built.store, project.store)
    shutil.copytree(built.folder, project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="session")
def recording(own_environment, tmp_path_factory):
    """A `program` that prints 1.0 and 2.0 from two compiles, and its `record`."""
    site = Project(tmp_path_factory.mktemp("recording"))
    site.program, site.record = site.write("fill.py", FILL), site.root / "fill.record"
    command = [sys.executable, "-m", "aot", "run", "--record", site.record, "--"]
    done = run([*command, sys.executable, site.program], AOT_CACHE_DIR=site.cache)
    assert done.stdout.split() == ["1.0", "2.0"], done.stderr
    return site


@pytest.fixture
def command(project, capsys):
    """Runs `aot` in this process. Returns its JSON, with its standard error as `stderr`."""

    def call(*words, status=0):
        capsys.readouterr()
        found = main(["--json", "--store", str(project.store), *map(str, words)])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out) | {"stderr": printed.err}

    return call
