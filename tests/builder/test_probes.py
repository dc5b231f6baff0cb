"""Inputs that a compile looks for, or gets from the installation with no import of its own."""

import os
import shutil
import textwrap

import numpy as np
import pytest
from projects import Project, counts, python, run

import aot

HEAD = """\
import configparser, glob, importlib, os, pkgutil, sys
from importlib import metadata
from pathlib import Path

import cutlass.cute as cute

HERE = Path(__file__).parent


def load(name):
    try:
        return importlib.import_module(name).V
    except ImportError:
        return 0


"""
TAIL = """

@cute.jit
def k(y):
    y[0] = float(V)
"""


def add_kernel(project, name, code, more=""):
    """A kernel in a folder of its own, which writes the `V` that `code` defines."""
    project.write(f"{name}/k.py", HEAD + textwrap.dedent(code) + TAIL)
    args = "args: {y: {dtype: float32, shape: [n], out: true}}"
    project.write(f"{name}/k.yaml", f"kernel: {name}\nentry: k.py:k\narch: host\n{args}\n{more}")


def empty_project(root):
    project = Project(root)
    shutil.rmtree(project.folder)
    return project


def values(project, names):
    kernels, found = project.open(), {}
    for name in names:
        y = np.zeros(1, np.float32)
        kernels[name](y)
        found[name] = int(y[0])
    return found


def errors_of(project):
    with pytest.raises(aot.BuildError) as caught:
        project.build()
    return {item.kernel: item.error for item in caught.value.result.compiles if item.error}


# Each has code that gives 0 by its fallback, and a file that makes it give 7.
NEARBY = {
    "exists": ('p = HERE / "t.txt"\nV = int(p.read_text()) if p.exists() else 0', "t.txt", "7"),
    "swallowed": (
        'c = configparser.ConfigParser()\nc.read("t.ini")\nV = c.getint("a", "v", fallback=0)',
        *("t.ini", "[a]\nv = 7"),
    ),
    "access": ('V = 7 * os.access(HERE / "sub/flag", os.R_OK)', "sub/flag", ""),
    "folder": ('V = 7 * os.path.isdir("sub")', "sub/any", ""),
    "above": ('V = 7 * (HERE.parent.parent / "flag").is_file()', "../../flag", ""),
    "globbed": ('V = sum(map(os.path.getsize, glob.glob("sub/*.bin")))', "sub/a.bin", "7 bytes"),
    "walked": ('V = 7 * len(list(HERE.rglob("*.cfg")))', "a/b/c.cfg", "x"),
    "hidden": ('V = 7 * os.path.exists(".env")', ".env", "SECRET=1"),
    "optional": ('V = load("tuned" + "_host")', "tuned_host.py", "V = 7"),
    "namespace": ('V = load("tuned" + ".host")', "tuned/host.py", "V = 7"),
    "plugins": (
        'V = sum(load("plug." + one.name) for one in pkgutil.iter_modules([str(HERE / "plug")]))',
        *("plug/first.py", "from .deep.more import V"),
    ),
    "shadow": ('sys.path.insert(0, str(HERE / "lib"))\nfrom conf import V', "lib/conf.py", "V = 7"),
}


@pytest.fixture(scope="module")
def nearby(tmp_path_factory):
    """The project, and what its kernels gave before their files appeared."""
    project = empty_project(tmp_path_factory.mktemp("nearby"))
    for name, (code, _, _) in NEARBY.items():
        add_kernel(project, name, code)
    project.write("shadow/conf.py", "V = 0")
    project.write("plugins/plug/deep/more.py", "V = 7")
    project.build()
    before = values(project, NEARBY)
    for name, (_, file, text) in NEARBY.items():
        project.write(f"{name}/{file}", text)
    return project, before, project.build()


@pytest.mark.parametrize("name", NEARBY)
def test_a_file_that_appears_after_the_first_build_is_found(nearby, name):
    project, before, _ = nearby
    assert (before[name], values(project, [name])[name]) == (0, 7)


def test_what_was_found_is_cached_in_any_folder_and_counts_by_content(nearby, tmp_path):
    first, _, result = nearby
    project = empty_project(tmp_path)
    shutil.copytree(first.root, project.root, dirs_exist_ok=True)
    project.write("exists/unrelated.txt", "")
    again = project.build()
    assert (counts(again), again.release) == ((0, len(NEARBY)), result.release)
    assert any("Add `sources: [t.txt]`" in warning for warning in again.warnings)
    assert not any(b"SECRET" in p.read_bytes() for p in project.store.rglob("*") if p.is_file())

    project.write("exists/t.txt", "8")
    (project.folder / "optional/tuned_host.py").unlink()
    assert counts(project.build()) == (1, len(NEARBY) - 1)
    assert values(project, ["exists", "optional"]) == {"exists": 8, "optional": 0}


def test_a_release_with_found_files_rebuilds_from_the_store_alone(nearby):
    assert nearby[0].json("audit", "latest", "--rebuild")["problems"] == []


def test_reading_what_the_key_only_names_fails_even_with_a_fallback(tmp_path):
    project, outside = empty_project(tmp_path), tmp_path / "elsewhere"
    fallback = "try:\n    V = int({})\nexcept Exception:\n    V = 0"
    reads = {
        "listed": 'sum(int(p.read_text()) for p in HERE.glob("*.txt"))',
        "hidden": 'open(".tiles").read()',
        "absolute": f"open('{outside}/t.txt').read()",
    }
    for name, code in reads.items():
        add_kernel(project, name, fallback.format(code))
    add_kernel(project, "path", f"sys.path.append('{outside}')\nV = load('tu' + 'ned')")
    add_kernel(project, "flag", f"V = 7 * os.path.exists('{outside}/t.txt')")
    project.build()
    for file in ("listed/t.txt", "hidden/.tiles", "../elsewhere/t.txt"):
        project.write(file, "7")
    project.write("../elsewhere/tuned.py", "V = 7")
    errors = errors_of(project)
    lines = {
        name: text.partition("`sources: [")[2].partition("]")[0] for name, text in errors.items()
    }
    assert lines == {
        "listed": "t.txt",
        "hidden": ".tiles",
        "absolute": "../../elsewhere/t.txt",
        "path": "../../elsewhere/tuned.py",
    }
    for name in ("absolute", "path"):
        shutil.rmtree(project.folder / name)
    project.append("listed/k.yaml", "sources: t.txt")
    project.append("hidden/k.yaml", "sources: .tiles")
    project.build()
    assert set(values(project, ["listed", "hidden", "flag"]).values()) == {7}


INSTALLED = {
    "namespace": "from nvidia.tiles import V",
    "undeclared": "from wrapper import V",
    "required": "from versioned import V",
    "version": 'V = int(metadata.version("My-Tables"))',
    "entry_point": 'V = sum(int(one.name) for one in metadata.entry_points(group="tiles"))',
    "started": 'V = load("ear" + "ly")',
    "hooked": "from hooked import V",
    "patched": 'V = getattr(os, "TILES", 0)',
    "vendored": 'sys.path.insert(0, str(HERE / "lib"))\nfrom early import V',
}
HOOK = """\
import importlib.util, os, sys, early
os.TILES = early.V
class Finder:
    def find_spec(self, name, path, target=None):
        if name == "hooked":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder())
"""


def install(project, version):
    """Write a site-packages folder, whose .pth file imports a module and adds an import hook."""
    site = project.root / "user/lib" / os.path.basename(os.path.dirname(os.__file__))
    site /= "site-packages"
    shutil.rmtree(site, ignore_errors=True)
    work = project.write("../work/elsewhere.py", f"V = {version}")
    files = {
        **dict.fromkeys(("nvidia/tiles.py", "backports/tiles.py", "early.py"), f"V = {version}"),
        "wrapper.py": "from backports.tiles import V",
        "versioned.py": "from importlib.metadata import version\nV = int(version('my_tables'))",
        "versioned-1.dist-info/METADATA": "Name: versioned\nVersion: 1\nRequires-Dist: my.tables",
        "versioned-1.dist-info/RECORD": "versioned.py,,",
        f"my_tables-{version}.dist-info/METADATA": f"Name: my-tables\nVersion: {version}",
        f"my_tables-{version}.dist-info/entry_points.txt": f"[tiles]\n{version} = early",
        "hook.py": HOOK.format(str(work)),
        "hook.pth": "import hook",
    }
    for name, text in files.items():
        project.write(site / name, text)
    return site


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """What each kernel gives with version 1 installed, and then with version 2."""
    project = empty_project(tmp_path_factory.mktemp("installed"))
    for name, code in INSTALLED.items():
        add_kernel(project, name, code)
    project.write("vendored/lib/early.py", "V = 7")
    # An environment of its own, so that every process of the build would run the .pth file.
    python("import sys, venv; venv.create(sys.argv[1])", project.root / "user")
    parent = python("import site; print(site.getsitepackages()[0])")
    seen = []
    for version in (1, 2):
        site = install(project, version)
        project.write(site / "a.pth", f"import site; site.addsitedir({parent!r})")
        if version == 2:
            # It is part of the toolchain, so a change to it would hide every other.
            project.write(site / "backports/tiles.py", "V = 1")
        command = [project.root / "user/bin/python", *project.command("build", project.folder)[1:]]
        done = run(command, cwd=project.root)
        assert done.returncode == 0, done.stderr
        seen.append(values(project, INSTALLED))
    project.write(site / "backports/tiles.py", "V = 2")
    command[command.index(str(project.folder))] = project.folder / "undeclared"
    assert run(command, cwd=project.root).returncode == 0
    seen[1] |= values(project, ["undeclared"])
    return seen


@pytest.mark.parametrize("name", INSTALLED)
def test_an_upgrade_reaches_the_kernel_or_never_could(upgraded, name):
    expected = {"patched": [0, 0], "vendored": [7, 7]}.get(name, [1, 2])
    assert [found[name] for found in upgraded] == expected


def test_a_library_sees_the_metadata_that_the_manifest_names(tmp_path, monkeypatch):
    project = empty_project(tmp_path)
    site = install(project, 3)
    shutil.rmtree(site / "versioned-1.dist-info")
    monkeypatch.syspath_prepend(site)
    add_kernel(project, "asks", "from versioned import V")
    assert "`packages: [my_tables]`" in errors_of(project)["asks"]
    project.append("asks/k.yaml", "packages: [my_tables]")
    project.build()
    assert values(project, ["asks"]) == {"asks": 3}
