"""What earlier releases stored, made by their own code from this repository's history."""

import shutil
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from cache.machines import Site
from projects import ROOT, Project, python, run
from signing_keys import make_key
from versions import matrix

import aot.build
from aot.cli.main import main

RELEASES = {"0.1.0": "7b599de", "0.2.0": "6901df2", "0.4.0": "dcf1fa8"}
LAST = "0.4.0"
LAUNCH = """
    import sys, numpy as np, aot
    y = np.zeros(4, np.float32)
    aot.open("prod", store=sys.argv[1], cache_dir=sys.argv[2])["shift"](y + 10, y)
    print(aot.__version__, y[0])
"""


def environment_of(code, folder):
    """The Python of an environment that has today's dependencies, and `code` for this package.

    With only PYTHONPATH, an editable install would supply the modules that `code` lacks.
    """
    base = Path(matrix.newest_python()).parent.parent
    inherited = Path(sysconfig.get_path("purelib", vars={"base": base}))
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    # The .pth files in a folder that is named this way are not read.
    (packages / "code.pth").write_text(f"{code}\n{inherited}\n")
    for path in inherited.glob("nvidia*.pth"):
        shutil.copy(path, packages)
    return folder / "bin" / "python"


class OldProject(Project):
    """Runs the code of an earlier commit, with today's dependencies. It needs DSL 4.9."""

    def __init__(self, root, commit):
        super().__init__(root)
        self.code = self.root / "code"
        self.code.mkdir()
        done = run(["git", "archive", "--output", self.root / "code.tar", commit, "aot"], cwd=ROOT)
        assert done.returncode == 0, f"this test needs a clone with its history: {done.stderr}"
        shutil.unpack_archive(self.root / "code.tar", self.code)
        self.python = environment_of(self.code, self.root / "environment")
        self.edit("shift.yaml", ", float64]", "]")

    def command(self, *args):
        return [self.python, *super().command(*args)[1:]]

    def old(self, *args):
        return self.json(*args, PYTHONPATH="")

    def launch_with_old_loader(self):
        settings = {"executable": self.python, "PYTHONPATH": ""}
        return python(LAUNCH, self.store, self.cache, cwd=self.root, **settings)


@pytest.fixture(
    scope="module",
    params=[pytest.param(one, marks=[pytest.mark.full] * (one != LAST)) for one in RELEASES],
)
def stored(request, tmp_path_factory):
    """`prod` has named a release that adds 1, and now one that adds 5, which the cache holds."""
    project = OldProject(tmp_path_factory.mktemp("old"), RELEASES[request.param])
    project.old("build", project.folder, "--tag", "prod")
    project.edit("shift.yaml", "step: 1", "step: 5")
    project.old("build", project.folder, "--tag", "prod")
    assert project.launch_with_old_loader() == f"{request.param} 25.0"
    return project


@pytest.fixture
def project(stored, tmp_path):
    copy = Project(tmp_path)
    for name in ("store", "cache"):
        shutil.copytree(getattr(stored, name), getattr(copy, name))
    return copy


def test_a_store_launches_and_rolls_back(project):
    shutil.rmtree(project.cache)
    assert project.shifted("prod") == 25
    assert project.json("audit", "prod")["ok"]
    assert "shift" in project.run("show", "prod").stdout
    project.json("rollback", "prod")
    assert project.shifted("prod") == 21


def test_a_disk_cache_launches_with_no_library_in_the_store(project):
    for path in project.store.glob("releases/*/libraries/*"):
        path.unlink()
    assert project.shifted("prod") == 25


def test_a_new_build_goes_on_from_an_old_one(project):
    project.edit("shift.yaml", ", float64]\nparams: {step: 1}", "]\nparams: {step: 7}")
    (compiled,) = project.build(tag="prod").compiles
    assert "value step changed from 5 to 7" in str(compiled.why)
    assert project.shifted("prod") == 27


def test_a_stored_release_is_signed_with_no_build(project, monkeypatch):
    key = make_key(project.root / "key")
    for folder in (project.store / "cache", project.folder):
        shutil.rmtree(folder)
    assert main(["sign", "prod", "--key", str(key), "--store", str(project.store)]) == 0
    with monkeypatch.context() as patch:
        patch.setenv("AOT_TRUSTED_KEYS", f"{key}.pub")
        assert project.shifted("prod") == 25
    assert project.json("audit", "prod")["ok"]


@pytest.mark.full
def test_a_tuning_file_stays_current(tmp_path):
    project = OldProject(tmp_path, RELEASES["0.2.0"])
    project.edit("shift.yaml", "params: {step: 1}", "tune: {step: [1]}\nreference: right.py:shift")
    project.append("shift.yaml", "samples: {n: 64}\n")
    project.write("right.py", "def shift(x):\n    return 2 * x + 1\n")
    project.old("tune", project.folder)
    assert "basis:" in (project.folder / "shift.tuning").read_text()
    assert project.json("build", project.folder)["warnings"] == []


@pytest.mark.full
def test_a_library_with_the_first_bridge_refuses_keywords(tmp_path):
    project = OldProject(tmp_path, RELEASES["0.2.0"])
    project.old("build", project.folder)
    shift, x = project.open()["shift"], np.ones(4, np.float32)
    with pytest.raises(aot.UsageError, match="by position, or build it again"):
        shift(x, y=x)
    shift(x, x)
    assert x[0] == 3


DROP_IN = """
    @cute.kernel
    def store(y: cute.Tensor, mode: cutlass.Constexpr):
        y[0] = float(len(mode))

    @cute.jit
    def on_gpu(y: cute.Tensor, pair, mode: cutlass.Constexpr):
        store(y, mode).launch(grid=(1, 1, 1), block=(1, 1, 1))

    from lib.fill import Fill
    size = cute.sym_int(divisibility=4)
    fake = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (size,))
    cute.compile(on_gpu, fake, (fake, 7), "gelu", options="--enable-tvm-ffi")
    y = np.zeros(4, np.float32)
    Fill(5)(from_dlpack(y))
    print(launch(Fill(1)), launch(Fill(2), ffi=False), y[0])
"""


def test_a_drop_in_cache_a_record_and_its_release_serve_with_no_compile(tmp_path):
    old, site = OldProject(tmp_path, RELEASES[LAST]), Site(tmp_path / "site")
    record, program = tmp_path / "old.record", [old.python, site.program(DROP_IN)]
    env = {**site.environment("old"), "PYTHONPATH": site.packages}
    todays = "import importlib.util; print(importlib.util.find_spec('aot.cache'))"
    assert python(todays, executable=old.python, cwd=tmp_path, AOT_JIT=1, **env) == "None"
    for words in (["run", "--record", record, "--", *program], ["build", record, "--tag", "old"]):
        done = run([old.python, "-m", "aot", "--store", site.store, *words], tmp_path, **env)
        assert done.returncode == 0, done.stderr
    assert record.read_bytes().startswith(b'{"aot-record":1')

    def today(*words):
        """Today's code runs with the old one's DSL, which is in every key."""
        done = run([matrix.newest_python(), "-m", "aot", *words], tmp_path, PYTHONPATH=ROOT)
        assert done.returncode == 0, done.stderr

    def serves(*options, **machine):
        machine |= {"python": matrix.newest_python(), "PYTHONPATH": site.packages}
        served = site.run(DROP_IN, options=("--on-miss", "error", *options), **machine)
        return (served.printed, served.counts) == ("1.0 2.0 5.0", (4, 0))

    # Each source is alone, so that no other can answer for it.
    assert serves(disk="old", store=tmp_path / "empty")
    assert serves()
    shutil.rmtree(site.store / "cache")
    assert serves("--release", "old")
    today("build", record, "--store", tmp_path / "rebuilt")
    shutil.rmtree(tmp_path / "rebuilt" / "cache")
    assert serves("--release", "latest", store=tmp_path / "rebuilt")
    today("audit", "old", "--rebuild", "--store", site.store)
