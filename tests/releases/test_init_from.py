"""`aot init --from`: a record's compiles become manifests, which the loader launches."""

import sys

import numpy as np
import pytest
from projects import Project, run

import aot

PROGRAM = """
import cutlass, numpy as np
from cutlass import cute
from cutlass.cute.runtime import from_dlpack, make_fake_tensor, make_ptr

class Add:
    def __init__(self, step):
        self.step = step

    @cute.jit
    def __call__(self, x, nothing, rest, times: cutlass.Constexpr):
        y, on = rest
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                y[i, j] = x[i, j] * times * on + self.step

def fake(rows):
    stride = cute.sym_int32(divisibility=2), 1
    return make_fake_tensor(cutlass.Float32, (rows, 3), stride, memspace=HOST, assumed_align=8)

HOST, FFI = cutlass.AddressSpace.generic, "--enable-tvm-ffi"
for step in (1, 5):
    rows = cute.sym_int32(divisibility=2)
    cute.compile(Add(step), fake(rows), None, (fake(rows), cutlass.Float32(0)), 2, options=FFI)

@cute.jit
def plain(x, y):
    cute.make_tensor(y, 1)[0] = x[1, 2]

cute.compile(plain, from_dlpack(np.zeros((2, 3), "f4")), make_ptr(cutlass.Float32, 0, HOST))

@cute.jit
def lonely(n: cutlass.Int32):
    pass

cute.compile(lonely, 1)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("from-record"))
    (project.root / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "aot", "run", "--record", "a.record", "--", sys.executable]
    done = run([*command, "program.py"], cwd=project.root, AOT_CACHE_DIR=project.root / "jit")
    assert done.returncode == 0, done.stderr
    project.folder = project.root / "my kernels"
    project.report = project.json("init", "--from", "a.record", project.folder)
    project.build()
    return project


def rows(count):
    """A slice of a wider array."""
    return np.arange(count * 6, dtype="f4").reshape(count, 6)[:, :3]


def test_each_compile_is_a_kernel_named_by_what_differs(project):
    kernels, x = project.open(), rows(4)
    assert sorted(kernels) == ["Add-step-1", "Add-step-5", "plain"]
    assert project.report["warnings"] == ["no manifest for __main__.lonely: it takes no tensor"]
    for step in (1, 5):
        y = np.zeros((4, 4), "f4")[:, :3]
        kernels[f"Add-step-{step}"](x, rest_0=y, rest_1=3.0)
        np.testing.assert_array_equal(y, x * 6 + step)
    found = np.zeros(1, "f4")
    kernels["plain"](rows(2).copy(), found)
    assert found[0] == 8


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (rows(3), rows(3), "% 2 == 0"),
        (rows(4), rows(2), "rest_0"),
        (rows(4).copy(), rows(4), "stride"),
        (np.lib.stride_tricks.as_strided(rows(2), strides=(2**33, 4)), rows(2), "2147483647"),
    ],
    ids=["size", "shared size", "stride", "32-bit stride"],
)
def test_what_the_recorded_code_assumes_is_checked_at_launch(project, x, y, message):
    with pytest.raises(aot.NoVariantError, match=message):
        project.open()["Add-step-1"](x, y, 1.0)


def test_a_manifest_may_accept_less_than_the_record_but_not_more(project, tmp_path):
    copy = Project(tmp_path)
    (copy.folder / "shift.yaml").unlink()
    original = (project.folder / "Add-step-1.yaml").read_text()
    (copy.folder / "one.record").write_bytes((project.folder / "Add-step-1.record").read_bytes())
    (copy.folder / "all.record").write_bytes((project.root / "a.record").read_bytes())

    def write(name, *edits):
        text = original.replace("Add-step-1.record", "one.record").replace("Add-step-1", name)
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        copy.write(f"{name}.yaml", text)

    fixed = ("[n0, 3]", "[4, 3]"), ("n0 % 2 == 0", "1 == 1"), ("align: 8", "align: 16")
    write("less", *fixed, ("[s1, 1], stride_multiple: [2, 1]", "[6, 1]"), ("rest_1:", "scale:"))
    copy.build()
    y = np.zeros((4, 4), "f4")[:, :3]
    copy.open()["less"](rows(4), y, scale=1.0)
    np.testing.assert_array_equal(y, rows(4) * 2 + 1)

    refused = {
        "a size 0 that may not be a multiple of 2": ("n0 % 2 == 0", "n0 > 0"),
        "a stride 0 that may not be a multiple of 2": (", stride_multiple: [2, 1]", ""),
        "an alignment of 4, and the code assumes 8": ("align: 8", "align: 4"),
        "another type than the recorded float32 scalar": ("rest_1: float32", "rest_1: int32"),
        "args has 2 items, and one.record takes 3": ("  rest_1: float32\n", ""),
        "has strides of 32 bits": ("[s1, 1]", "[_, 1]"),
        "was traced for host": ("arch: host", "arch: sm_80"),
        "all.record has 4 compiles": ("one.record", "all.record"),
    }
    for number, edit in enumerate(refused.values()):
        write(f"more{number}", edit)
    with pytest.raises(aot.BuildError) as caught:
        copy.build()
    errors = {one.kernel: one.error for one in caught.value.result.compiles}
    for number, message in enumerate(refused):
        assert message in errors[f"more{number}"]


def test_nothing_is_overwritten_and_other_files_are_refused(project):
    project.append("plain.yaml", "# edited\n")
    for source, message in (("a.record", "already exists"), ("program.py", "is not a record")):
        done = project.run("init", "--from", source, project.folder)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert (project.folder / "plain.yaml").read_text().endswith("# edited\n")
