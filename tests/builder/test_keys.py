"""Change one input at a time, and count what is compiled."""

import json
import os
import shutil
import sys

import pytest
from projects import Project, counts, damage, python

import aot
from aot.inputs import fingerprint


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built"))
    assert counts(project.build()) == (2, 0)
    return project


@pytest.fixture
def project(project, built):
    """Another folder, with a copy of the store."""
    shutil.copytree(built.store, project.store)
    return project


def reasons(result):
    return {reason for item in result.compiles for reason in item.why}


def libraries(project, result):
    return os.listdir(project.store / "releases" / result.release / "libraries")


def test_one_key_in_any_process_folder_hash_seed_and_environment(project, built):
    project.write("kernels/unrelated.py", "raise SystemExit")
    for seed in (1, 2):
        report = project.json("build", "src", PYTHONHASHSEED=seed, CUTE_DSL_ARCH="sm_100a")
        assert (report["compiled"], report["cached"]) == (0, 2)
        assert report["release"] == built.open().digest
    assert len(list((project.store / "tags/latest/history").iterdir())) == 1


def test_a_cached_build_never_imports_the_dsl_or_starts_a_compile(project):
    code = """
        import sys, aot
        started = []
        sys.addaudithook(lambda name, args: name == "subprocess.Popen" and started.append(args[0]))
        result = aot.build.build(sys.argv[1], store=sys.argv[2])
        print(result.cached, "cutlass" in sys.modules, sys.executable in started)
    """
    assert python(code, project.folder, project.store) == "2 False False"


def test_spellings_and_the_order_of_keys_share_cache_entries(project):
    project.write(
        "shift.yaml",
        """
        args:
          x: {shape: n, dtype: $dtype, layout: t, align: 0x10}
          y: {out: yes, dtype: $dtype, shape: [n], layout: [0]}
        params: {step: 1}
        matrix: {dtype: [double, torch.Float32]}
        arch: [HOST]
        entry: ./kernels/shift.py:shift
        kernel: shift
        """,
    )
    assert counts(project.build()) == (0, 2)


def test_a_new_value_compiles_only_its_variant(project):
    project.edit("shift.yaml", "float64]", "float64, int32]")
    result = project.build()
    assert (counts(result), reasons(result)) == ((1, 2), {"the variant is new"})
    project.edit("shift.yaml", "float64, ", "")
    assert counts(project.build()) == (0, 2)


@pytest.mark.parametrize(
    ("file", "old", "new", "reason", "answer"),
    [
        ("shift.yaml", "step: 1", "step: 5", "value step changed from 1 to 5", 25),
        ("shift.yaml", "step: 1", "step: 1.0", "value step changed from 1 to 1.0", 21),
        ("shift.yaml", "[n]}", "[n], align: 8}", "args.x.align changed from 16 to 8", 21),
        ("shift.yaml", "args:", "require: n % 2 == 0\nargs:", "require was added", 21),
        ("kernels/shift.py", "+ step", "- step", "source kernels/shift.py changed", 19),
        ("kernels/constants.py", "2", "3", "source kernels/constants.py changed", 31),
    ],
)
def test_a_changed_input_recompiles_and_is_named(project, file, old, new, reason, answer):
    before = (project.folder / file).stat()
    project.edit(file, old, new)
    os.utime(project.folder / file, ns=(before.st_atime_ns, before.st_mtime_ns))
    result = project.build()
    assert (counts(result), reasons(result)) == ((2, 0), {reason})
    assert project.shifted() == answer


def test_a_comment_recompiles_to_the_same_library(project):
    before = project.build()
    project.edit("kernels/shift.py", "@cute.jit", "# Two more\n# lines.\n@cute.jit")
    after = project.build()
    assert counts(after) == (2, 0)
    assert libraries(project, after) == libraries(project, before)


def test_only_the_declared_environment_reaches_the_compile(project, monkeypatch):
    monkeypatch.setenv("FACTOR", "9")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    project.write(
        "kernels/constants.py",
        """
        import os
        assert b"dummy" not in open("/proc/self/environ", "rb").read()
        FACTOR = len(os.environ.get("FACTOR", "..") + os.environ.get("AWS_SECRET_ACCESS_KEY", ""))
        """,
    )
    project.build()
    assert project.shifted() == 21
    project.append("shift.yaml", "env: {FACTOR: $arch-1.10}\n")
    result = project.build()
    assert (counts(result), reasons(result)) == ((2, 0), {"env.FACTOR was added"})
    assert project.shifted() == 10 * len("host-1.10") + 1


def test_the_target_comes_from_the_manifest_alone(project, monkeypatch):
    monkeypatch.setenv("CUTE_DSL_ARCH", "sm_80")
    shutil.rmtree(project.folder)
    assert project.run("init", "src").returncode == 0
    project.edit("scale.yaml", "[host, sm_80, sm_90a]", "[host, 10.0a]")
    project.append(
        "kernels/scale.py", "import os\nassert os.environ['CUTE_DSL_ARCH'] == 'sm_100a'\n"
    )
    result = project.build(arch="SM100A")
    (name,) = libraries(project, result)
    library = (project.store / "releases" / result.release / "libraries" / name).read_bytes()
    assert counts(result) == (2, 0)
    assert b"-arch sm_100a" in library
    assert b"sm_80" not in library


def test_a_file_that_the_key_misses_fails_the_build_with_the_line_to_add(project):
    project.write("data/factor é.txt", "4")
    project.write(
        "kernels/constants.py",
        """
        from pathlib import Path
        FACTOR = int((Path(__file__).parent.parent / "data" / "factor é.txt").read_text())
        """,
    )
    with pytest.raises(aot.BuildError, match=r"Add `sources: \[data/factor é.txt\]`"):
        project.build()
    project.append("shift.yaml", "sources: data/*.txt\n")
    project.build()
    project.write("data/factor é.txt", "5")
    result = project.build()
    assert (counts(result), reasons(result)) == ((2, 0), {"source data/factor é.txt changed"})
    assert project.shifted() == 51


def test_inputs_from_outside_the_staged_tree_never_make_an_object(project):
    outside = project.write("../elsewhere/outside.py", "FACTOR = 7\n").resolve()
    project.write("kernels/sibling.py", "FACTOR = 7\n")
    project.write(
        "kernels/shift.py",
        f"""
        import importlib.util, sys
        def shift(how):
            if how == "open":
                open({str(outside)!r}).read()
            elif how == "path":
                sys.path.append({str(outside.parent)!r})
                __import__("out" + "side")
            elif how == "loader":
                spec = importlib.util.spec_from_file_location("outside", {str(outside)!r})
                spec.loader.exec_module(importlib.util.module_from_spec(spec))
            else:
                __import__(how)
            return lambda x, y: None
        """,
    )
    project.edit("shift.yaml", "entry", "factory")
    project.edit(
        "shift.yaml",
        "[float32, float64]",
        "float32\n  how: [open, path, loader, sibling, yaml, absent]",
    )
    with pytest.raises(aot.BuildError) as caught:
        project.build()
    errors = {item.labels["how"]: item.error for item in caught.value.result.compiles}
    for how in ("open", "path", "loader"):
        assert "`sources: [../elsewhere/outside.py]`" in errors[how]
    assert "`sources: [kernels/sibling.py]`" in errors["sibling"]
    assert "`packages: [yaml]`" in errors["yaml"]
    assert "Install 'absent'" in errors["absent"]


def test_a_package_counts_by_content_and_only_where_it_is_imported(project, monkeypatch):
    project.write("../site/tables/__init__.py", "from deeper import FACTOR\n")
    deeper = project.write("../site/deeper.py", "FACTOR = 4\n")
    monkeypatch.syspath_prepend(project.root / "site")
    project.write("other.yaml", (project.folder / "shift.yaml").read_text())
    project.edit("other.yaml", "kernel: shift\nentry: kernels/", "kernel: other\nentry: ")
    project.write("shift.py", (project.folder / "kernels/shift.py").read_text())
    project.edit("shift.py", "from constants", "from tables")
    assert counts(project.build()) == (2, 2)

    # The same size and second as the bytecode records, so Python itself would run the old code.
    python("import deeper", PYTHONPATH=project.root / "site", PYTHONDONTWRITEBYTECODE="")
    (bytecode,) = (project.root / "site/__pycache__").iterdir()
    second = int(deeper.stat().st_mtime) * 10**9
    deeper.write_text("FACTOR = 5\n")
    os.utime(bytecode, ns=(second, second))
    os.utime(deeper, ns=(second + 1000, second + 1000))
    result = project.build()
    assert (counts(result), reasons(result)) == ((2, 2), {"package deeper changed"})
    code = """
        import sys, numpy as np, aot
        x = np.ones(1, np.float32)
        aot.open(store=sys.argv[1])["other"](x, x)
        print(x[0])
    """
    assert python(code, project.store) == "6.0"


def test_relative_imports_and_folders_above_the_manifest_are_followed(project):
    project.write("../lib/pkg/__init__.py", "")
    project.write("../lib/pkg/sub/__init__.py", "")
    project.write("../lib/pkg/values.py", "FACTOR = 6\n")
    project.write("../lib/pkg/steps.py", "STEP = 2\n")
    project.write("../lib/pkg/sub/k.py", (project.folder / "kernels/shift.py").read_text())
    project.edit("../lib/pkg/sub/k.py", "from constants", "from ..values")
    project.edit("shift.yaml", "kernels/shift.py", "../lib/pkg/sub/k.py")
    project.edit("shift.yaml", "step: 1", "step: {import: pkg.steps:STEP}")
    project.build()
    assert project.shifted() == 62
    project.write("../lib/pkg/steps.py", "STEP = 3\n")
    assert reasons(project.build()) == {"source lib/pkg/steps.py changed"}
    assert project.shifted() == 63


def test_the_toolchain_counts_by_bytes_and_not_by_version(project):
    import tvm_ffi

    copy = project.root / "site" / "tvm_ffi"
    shutil.copytree(tvm_ffi.__path__[0], copy)
    path = os.pathsep.join([str(copy.parent), *sys.path])
    assert project.json("build", "src", PYTHONPATH=path)["compiled"] == 0
    with (copy / "error.py").open("a") as file:
        file.write("# The same version.\n")
    report = project.json("build", "src", PYTHONPATH=path)
    assert [item["why"] for item in report["compiles"]] == [["toolchain part tvm_ffi changed"]] * 2


def test_a_remembered_digest_is_dropped_when_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_SETTLED_NS", -(10**9))
    reads, read = [], fingerprint._read_digest
    monkeypatch.setattr(fingerprint, "_read_digest", lambda path: reads.append(path) or read(path))
    file = tmp_path / "library"
    file.write_text("one")
    first, status = fingerprint.fingerprint([str(file)]), file.stat()
    assert (fingerprint.fingerprint([str(file)]), len(reads)) == (first, 1)
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert fingerprint.fingerprint([str(file)]) != first


def test_a_damaged_or_swapped_cache_entry_is_a_miss(project):
    release = project.open().digest
    first, second = sorted(project.store.glob("cache/objects/*/*"))
    shutil.copyfile(second, first)
    for path in (*project.store.glob("cache/libraries/*"), *project.store.glob("cache/sources/*")):
        damage(path)
    result = project.build()
    assert (counts(result), result.release) == ((1, 1), release)
    assert reasons(result) == {"its cached object had expired or was damaged"}


def test_a_release_outlives_the_cache_and_a_rebuild_mends_it(project):
    release = project.open().digest
    shutil.rmtree(project.store / "cache")
    assert project.shifted() == 21
    files = {p: p.read_bytes() for p in (project.store / "releases").rglob("*") if p.is_file()}
    for path in files:
        damage(path)
    result = project.build()
    assert (counts(result), result.release) == ((2, 0), release)
    assert {path: path.read_bytes() for path in files} == files
    text = json.dumps([data.decode("latin-1") for data in files.values()])
    assert not any(path in text for path in (str(project.root), sys.prefix, "aot-compile-"))
