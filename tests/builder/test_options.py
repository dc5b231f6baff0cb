"""Compiler options, and the files that `aot dump` keeps."""

import sys
import time

import pytest
from projects import Project, counts

import aot
from aot.builder.dump import dump
from aot.formats import checksummed
from aot.manifest import load

MANIFEST = """\
kernel: clear
entry: kernels/clear.py:clear
arch: sm_90a
matrix: {registers: [32, 40]}
interchangeable: [registers]
compiler_options: [--generate-line-info, --ptxas-options '--maxrregcount=$registers']
args: {y: {dtype: float32, shape: [n], out: true}}
"""
KERNEL = """\
import cutlass.cute as cute
from cutlass.cute.runtime import make_fake_compact_tensor, make_fake_stream


@cute.kernel
def kernel(y):
    y[cute.arch.thread_idx()[0]] = 0.0


@cute.jit
def clear(y, stream):
    kernel(y).launch(grid=(1, 1, 1), block=(1, 1, 1), stream=stream)


def library(style):
    y = make_fake_compact_tensor(cute.Float32, (cute.sym_int(),), assumed_align=16)
    if style == "text":
        options = "--generate-line-info --keep-ptx --dump-dir /absent --ptxas-options -O1"
        cute.compile(clear, y, make_fake_stream(), options=options)
    else:
        options = cute.GenerateLineInfo, cute.KeepPTX, cute.PtxasOptions("-O1")
        cute.compile[options](clear, y, make_fake_stream())
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write("shift.yaml", MANIFEST)
    project.write("kernels/clear.py", KERNEL)
    return project


def objects(project):
    paths = project.store.glob("cache/objects/*/*")
    keys = {path: str(path.relative_to(project.store)) for path in paths}
    return [checksummed.decode(key, path.read_bytes()).payload for path, key in keys.items()]


def test_options_are_in_the_key_and_a_dump_has_the_bytes_of_the_build(project, monkeypatch):
    monkeypatch.setenv("CUTE_DSL_KEEP", "all")
    project.append("shift.yaml", "env: {CUTE_DSL_KEEP: all, CUTE_DSL_DUMP_DIR: /absent/dump}\n")
    result = project.build()
    assert sum("run `aot dump`" in warning for warning in result.warnings) == 3
    built = objects(project)
    assert sorted(b"maxrregcount 32" in data for data in built) == [False, True]
    for data in built:
        assert b"clear.py" in data
        assert not any(path.encode() in data for path in (sys.prefix, "aot-compile", "/sources/"))

    out = project.root / "out"
    time.sleep(1)  # The bytes may not depend on when the sources were staged.
    dump([project.folder], out, [], ["registers=40"], False)
    stem = "clear-sm_90a-registers=40"
    assert sorted(path.name for path in out.iterdir()) == [
        f"{stem}.{e}" for e in ("cubin", "o", "ptx")
    ]
    assert (code := (out / f"{stem}.o").read_bytes()) in built
    assert (out / f"{stem}.cubin").read_bytes() in code
    assert '"kernels/clear.py"' in (out / f"{stem}.ptx").read_text()

    project.edit("shift.yaml", "[--generate-line-info, --ptxas-options '", "['--ptxas-options=")
    project.edit("shift.yaml", "registers']", "registers', generate-line-info]")
    assert counts(project.build()) == (0, 2)
    project.edit("shift.yaml", ", generate-line-info", "")
    reasons = [item.why for item in project.build().compiles]
    assert reasons == [["compiler option --generate-line-info was removed"]] * 2


def test_a_manifests_option_replaces_the_librarys_and_the_others_stay(project):
    project.edit("shift.yaml", "entry: kernels/clear.py:clear", "capture: kernels/clear.py:library")
    project.edit("shift.yaml", "[32, 40]", "[32], style: [text, objects]")
    project.edit("shift.yaml", "[--generate-line-info, ", "[")
    assert counts(project.build()) == (2, 0)
    for data in objects(project):
        assert b"maxrregcount 32" in data and b"clear.py" in data and b"-O 1" not in data


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpu-arch sm_80", "--gpu-arch would change the target"),
        ("cubin-chip=sm_80", "cubin-chip would change the target"),
        ("--ptxas-options '-O2 -arch=sm_80'", "-arch would change the target"),
        ("--rdc", "--rdc would change how the kernel is linked"),
        ("--ptxas-options -c", "-c would change how the kernel is linked"),
        ("--keep-ptx", "--keep-ptx writes files.*aot dump"),
        ("--link-libraries a.bc", "--link-libraries reads a file"),
        ("--gpu sm_80", "'--gpu' is no option"),
        ("cute{cubin-chip=sm_80}", "is no option"),
        ("--opt-levle 2", "Did you mean '--opt-level'"),
        ("--opt-level 7", "takes 0, 1, 2 or 3"),
        ("--enable-assertions=no", "takes no value"),
        ("--ptxas-options \"-O2' cubin-chip='sm_80\"", "takes options of ptxas"),
        ("--ptxas-options '-O2", "No closing quotation"),
    ],
)
def test_an_option_that_a_build_cannot_take_is_refused_by_name(project, options, message):
    project.edit("shift.yaml", MANIFEST.splitlines()[5], f"compiler_options: {options}")
    with pytest.raises(aot.ManifestError, match=f"shift.yaml:6: compiler_options: .*{message}"):
        load([project.folder])


@pytest.mark.parametrize(
    ("where", "message"), [("register=32", "mean 'registers'"), ("registers=9", "from: 32, 40")]
)
def test_a_dump_of_no_variant_names_those_that_there_are(project, where, message):
    with pytest.raises(aot.UsageError, match=message):
        dump([project.folder], project.root / "out", [], [where], False)


def test_an_argument_may_be_named_self(tmp_path):
    project = Project(tmp_path)
    project.edit("shift.yaml", "  x:", "  self:")
    project.edit("kernels/shift.py", "(x, y, step):", "(self, y, step):\n    x = self")
    project.build()
    assert project.shifted() == 21
