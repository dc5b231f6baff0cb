"""What packages run and look for while the compile server imports them."""

import os
import py_compile
import shutil
from pathlib import Path

import pytest
from projects import counts

import aot
from aot.inputs import probes

PYC = py_compile.PycInvalidationMode


@pytest.fixture
def site(project, monkeypatch):
    """A folder of installed packages. The kernel's one variant imports `tables` from it."""
    project.edit("shift.yaml", "[float32, float64]", "[float32]")
    project.write("kernels/constants.py", "from tables import FACTOR\n")
    (folder := project.root / "here/site-packages/tables").mkdir(parents=True)
    monkeypatch.syspath_prepend(folder.parent)
    return folder.parent


def outdate(path, old, new, mode=PYC.TIMESTAMP):
    """Leave `new` in the file, beside the bytecode of `old`, which Python would accept."""
    for text in (old, new):
        path.write_text(text)
        os.utime(path, (1e9, 1e9))
        if text == old:
            py_compile.compile(path, invalidation_mode=mode)


def test_only_the_source_runs_whatever_bytecode_is_beside_it_or_kept(project, site):
    init = """
        from importlib.util import module_from_spec, spec_from_file_location
        from . import timed, unchecked
        spec = spec_from_file_location("by_path", __path__[0] + "/by_path.py")
        spec.loader.exec_module(by_path := module_from_spec(spec))
        FACTOR = 100 * timed.V + 10 * unchecked.V + by_path.V
    """
    project.write(site / "tables/__init__.py", init)
    outdate(site / "tables/timed.py", "V = 1", "V = 2")
    outdate(site / "tables/unchecked.py", "V = 1", "V = 2", PYC.UNCHECKED_HASH)
    outdate(site / "tables/by_path.py", "V = 1", "V = 2")
    project.build()
    assert project.shifted() == 2221
    outdate(site / "tables/timed.py", "V = 2", "V = 3")
    project.build()
    assert project.shifted() == 3221


def test_a_reference_runs_and_is_keyed_by_the_source_of_all_that_it_imports(project, site):
    project.write("kernels/constants.py", "FACTOR = 2\n")
    project.write("check.py", "import tables\ndef shift(x):\n    return tables.V * x + 1\n")
    project.append("shift.yaml", "reference: check.py:shift\n")
    project.write(site / "tables/__init__.py", "from deeper import V")
    project.write(site / "tables-1.dist-info/METADATA", "Name: tables\nRequires-Dist: deeper")
    for name in ("tables", "deeper"):
        project.write(site / f"{name}-1.dist-info/top_level.txt", name)
    project.write(site / "deeper.py", "V = 2")
    project.build(verify=True)
    outdate(site / "deeper.py", "V = 2", "V = 3")
    with pytest.raises(aot.BuildError) as caught:
        project.build(verify=True)
    assert caught.value.result.verification


def test_quack_is_told_the_architecture_where_no_gpu_stands_in(project):
    project.edit("shift.yaml", "arch: host", "arch: sm_90a")
    project.append("kernels/constants.py", "import os\nassert os.environ['QUACK_ARCH'] == 'sm_90a'")
    assert counts(project.build()) == (2, 0)


def test_reading_what_a_packages_digest_leaves_out_fails(project, site):
    project.write(site / "tables/__pycache__/factor", "3")
    read = "FACTOR = int(open(__path__[0] + '/__pycache__/factor').read())"
    project.write(site / "tables/__init__.py", read)
    with pytest.raises(aot.BuildError) as caught:
        project.build()
    assert "which its cache key does not cover" in caught.value.result.compiles[0].error


def test_every_lookup_of_an_installed_package_is_checked_on_every_build(project, site):
    (opt := project.root / "opt/plugins").mkdir(parents=True)
    (opt.parent / "toolkit").symlink_to("v0")
    init = f"""
        import os
        FACTOR = 2 + len(os.listdir("{opt}")) + os.path.isdir(__path__[0] + "/empty")
        FACTOR += os.path.exists("{opt}.cfg") + int(os.readlink("{opt.parent}/toolkit")[1])
    """
    project.write(site / "tables/__init__.py", init)
    first = project.build()

    def relink():
        (opt.parent / "toolkit").unlink()
        (opt.parent / "toolkit").symlink_to("v1")

    changes = Path(f"{opt}.cfg").touch, (opt / "a").touch, (site / "tables/empty").mkdir, relink
    for count, change in enumerate(changes, 1):
        change()
        result = project.build()  # The last build's server is still waiting.
        assert project.shifted() == 21 + 10 * count
        assert result.compiles[0].why == ["a path that it looks for changed"]
    assert counts(project.build()) == (0, 1)
    assert first.release != result.release


def test_a_lookup_from_a_packages_file_follows_it_to_another_machine(project, site, monkeypatch):
    init = """
        from pathlib import Path
        beside = Path(__file__).parent.parent
        FACTOR = 1 + (beside / "one").exists() + (beside / "two").exists()
        (beside / "unused").exists()
    """
    project.write(site / "tables/__init__.py", init)
    (site / "one").touch()
    first = project.build()
    moved = project.root / "there/site-packages"
    shutil.move(site.parent, moved.parent)
    monkeypatch.syspath_prepend(moved)
    assert counts(project.build()) == (0, 1)
    (moved / "unused").touch()
    again = project.build()
    assert (counts(again), again.release) == ((1, 0), first.release)
    (moved / "two").touch()
    project.build()
    assert project.shifted() == 31


def test_a_path_that_keeps_changing_fails_the_build_and_spoils_no_later_one(project, site):
    log, stop = project.write("../log", ""), project.root / "stop"
    init = f"""
        import os
        os.system("test -e {stop} || echo >> {log}")
        FACTOR = os.path.getsize("{log}")
        os.system("test -e {stop} || echo >> {log}")
    """
    project.write(site / "tables/__init__.py", init)
    with pytest.raises(aot.BuildError, match="changes during the build or differs between workers"):
        project.build()
    stop.touch()
    log.write_text("12")  # The key for a size of 2 holds a compile that saw 3.
    project.build()
    assert project.shifted() == 21


def test_the_state_of_a_settings_file_is_its_content(tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "SETTINGS", (f"{tmp_path}/",), raising=False)
    states = set()
    for text in "12":
        (tmp_path / "conf").write_text(text)
        states.add(probes.state_of(f"{tmp_path}/conf"))
    assert len(states) == 2


def test_a_build_stores_no_value_of_the_shells_variables(project):
    secret = "s3cr3t-0f-the-shell"
    names = ("CUTE_TOKEN", "CUTE_DSL_KEEP_IR", "CUTE_DSL_COMPILER_OPT", "QUACK_X", "CCACHE_X")
    done = project.run("build", "src", "--json", **dict.fromkeys(names, secret), AOT_LOG="debug")
    assert done.returncode == 0 and secret not in done.stdout + done.stderr
    files = (path for path in project.store.rglob("*") if path.is_file())
    assert not any(secret.encode() in path.read_bytes() for path in files)
