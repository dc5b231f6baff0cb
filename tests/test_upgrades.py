"""What earlier releases stored, made by their own code from this repository's history."""

import shutil

import pytest
from projects import ROOT, Project, python, run
from signing_keys import make_key
from versions import matrix

from aot.cli.main import main

RELEASES = {"0.1.0": "7b599de", "0.2.0": "6901df2"}
LAUNCH = """
    import sys, numpy as np, aot
    y = np.zeros(4, np.float32)
    aot.open("prod", store=sys.argv[1], cache_dir=sys.argv[2])["shift"](y + 10, y)
    print(aot.__version__, y[0])
"""


class OldProject(Project):
    """Runs the code of an earlier commit, with today's dependencies. It needs DSL 4.9."""

    def __init__(self, root, commit):
        super().__init__(root)
        self.code = self.root / "code"
        self.code.mkdir()
        done = run(["git", "archive", "--output", self.root / "code.tar", commit, "aot"], cwd=ROOT)
        assert done.returncode == 0, f"this test needs a clone with its history: {done.stderr}"
        shutil.unpack_archive(self.root / "code.tar", self.code)
        self.edit("shift.yaml", ", float64]", "]")

    def command(self, *args):
        return [matrix.newest_python(), *super().command(*args)[1:]]

    def old(self, *args):
        return self.json(*args, PYTHONPATH=self.code)

    def launch_with_old_loader(self, other=None):
        project, settings = (
            other or self,
            {"executable": matrix.newest_python(), "PYTHONPATH": self.code},
        )
        return python(LAUNCH, project.store, project.cache, cwd=project.root, **settings)


@pytest.fixture(scope="module", params=RELEASES)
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


def test_a_new_build_goes_on_from_an_old_one_and_the_old_loader_launches_it(stored, project):
    project.edit("shift.yaml", ", float64]\nparams: {step: 1}", "]\nparams: {step: 7}")
    (compiled,) = project.build(tag="prod").compiles
    assert "value step changed from 5 to 7" in str(compiled.why)
    assert project.shifted("prod") == 27
    assert stored.launch_with_old_loader(project).endswith(" 27.0")


def test_a_stored_release_is_signed_with_no_build_and_the_old_code_still_uses_it(
    stored, project, monkeypatch
):
    key = make_key(project.root / "key")
    for folder in (project.store / "cache", project.folder):
        shutil.rmtree(folder)
    assert main(["sign", "prod", "--key", str(key), "--store", str(project.store)]) == 0
    with monkeypatch.context() as patch:
        patch.setenv("AOT_TRUSTED_KEYS", f"{key}.pub")
        assert project.shifted("prod") == 25
    assert stored.launch_with_old_loader(project).endswith(" 25.0")
    assert project.json("audit", "prod", PYTHONPATH=stored.code)["ok"]


def test_a_tuning_file_stays_current(tmp_path):
    project = OldProject(tmp_path, RELEASES["0.2.0"])
    project.edit("shift.yaml", "params: {step: 1}", "tune: {step: [1]}\nreference: right.py:shift")
    project.append("shift.yaml", "samples: {n: 64}\n")
    project.write("right.py", "def shift(x):\n    return 2 * x + 1\n")
    project.old("tune", project.folder)
    assert "basis:" in (project.folder / "shift.tuning").read_text()
    assert project.json("build", project.folder)["warnings"] == []
