"""Captures with strides, pointers and groups, and captures whose `args` are left out."""

import shutil

import numpy as np
import pytest
import yaml
from projects import Project

import aot
from aot.metrics.calls import Pattern
from aot.misses.choice import Chooser
from aot.misses.manifest_patch import ManifestPatches
from aot.model.matching import TensorInfo
from aot.store import open_store

LIBRARY = """
from dataclasses import dataclass
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass.cute.runtime import from_dlpack, make_fake_stream, make_fake_tensor, make_ptr

F = cutlass.Float32


@cute.jit
def scale(x, bias, y, factor: F, offset: cutlass.Constexpr, stream):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            y[i, j] = x[i, j] * factor + offset
            if cutlass.const_expr(bias is not None):
                y[i, j] += bias[j]


def symbolic(width=4, has_bias=False, offset=0):
    shape = cute.sym_int(divisibility=2), width
    x, y = (make_fake_tensor(F, shape, (cute.sym_int64(divisibility=4), 1)) for _ in "xy")
    bias = make_fake_tensor(F, (width,), (1,)) if has_bias else None
    cute.compile(scale, x, bias, y, 0.0, offset, make_fake_stream())


def real():
    x, y = (from_dlpack(np.zeros((2, 4), np.float32)).mark_layout_dynamic(1) for _ in "xy")
    cute.compile(scale, x, None, y, 0.0, 0, make_fake_stream())


class Extras(NamedTuple):
    terms: list
    sign: cutlass.Constexpr[int]
    mask: cute.Tensor | None = None


@dataclass(frozen=True)
class Target:
    data: cute.Pointer
    count: cutlass.Int32


@cute.jit
def total(extras: Extras, target: Target):
    assert type(extras.terms) is list
    y = cute.make_tensor(target.data, cute.make_layout(target.count))
    for i in range(target.count):
        y[i] = extras.sign * (extras.terms[0][i] - extras.terms[1][i])


def grouped():
    size = cute.sym_int()
    terms = [make_fake_tensor(F, (size,), (1,)) for _ in "ab"]
    cute.compile(total, Extras(terms, -1), Target(make_ptr(F, 0), cute.sym_int(divisibility=2)))


def reference(x, bias, factor):
    return x * factor + (0 if bias is None else bias)
"""
ROWS = {"dtype": "float32", "shape": ["m", 4], "layout": "strided", "stride_multiple": 4}
VECTOR = {"dtype": "float32", "shape": ["n"], "align": 4}
SCALE = {"x": ROWS, "y": {**ROWS, "out": True}, "factor": "float32"}
TARGET = {
    "data": {**VECTOR, "pointer": True, "out": True},
    "count": {"dtype": "int32", "value": "n"},
}
TOTAL = {"extras": {"terms": [VECTOR, VECTOR]}, "target": TARGET}
OPTIONAL = {**SCALE, "bias": {"dtype": "float32", "shape": [4], "optional": True}}
CHECKED = {"outputs": "y", "reference": "references.py:reference"}

GOOD = {
    "inferred": ("symbolic", {"matrix": {"width": [4, 8], "has_bias": [False, True]}, **CHECKED}),
    "real": ("real", {"outputs": "y"}),
    "inferred_groups": ("grouped", {}),
    "groups": ("grouped", {"args": TOTAL, "require": "n % 2 == 0"}),
    "optional": ("symbolic", {"args": OPTIONAL, "require": "m % 2 == 0"}),
}
BAD = {
    "multiple": (
        (
            "symbolic",
            {"args": {**SCALE, "x": {**ROWS, "stride_multiple": 2}}, "require": "m % 2 == 0"},
        ),
        "needs stride 0 to be a multiple of 4. Give a strided tensor `stride_multiple: 4`",
    ),
    "absent": (
        ("real", {"args": {**SCALE, "x": {**ROWS, "present": False}}}),
        "args.x is absent, and scale was compiled with a tensor",
    ),
    "divisible": (("grouped", {"args": TOTAL}), "Add `n % 2 == 0` to require"),
    "pointer": (
        ("grouped", {"args": {**TOTAL, "target": {**TARGET, "data": VECTOR}}}),
        "args.target.data is a tensor, and total was compiled with a pointer",
    ),
    "member": (
        ("grouped", {"args": {**TOTAL, "extras": {"terms": [VECTOR]}}}),
        "takes 'extras.terms[1]' at run time, and args lacks it",
    ),
    "output": (("real", {"outputs": ["yy"]}), "no tensor of scale. Did you mean 'y'"),
}


def write(project, name, function, keys):
    document = {"kernel": name, "capture": f"library:{function}", "arch": "host", **keys}
    return project.write(f"{name}.yaml", yaml.safe_dump(document, sort_keys=False))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A project whose release has the good cases, and the result of one build of all cases."""
    project = Project(tmp_path_factory.mktemp("groups"))
    shutil.rmtree(project.folder)
    library, _, reference = LIBRARY.partition("def reference")
    project.write("library.py", library)
    project.write("references.py", f"def reference{reference}")
    paths = [write(project, name, *case) for name, case in GOOD.items()]
    for name, (case, _) in BAD.items():
        write(project, name, *case)
    with pytest.raises(aot.BuildError) as caught:
        project.build()
    aot.build.build(paths, store=project.store)
    return project, caught.value.result


@pytest.fixture(scope="module")
def kernels(first):
    return first[0].open()


def numbers(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("width", [4, 8])
def test_without_args_a_kernel_takes_what_the_library_compiled(kernels, width):
    x, y, bias = numbers(2, 12)[:, 1 : 1 + width], numbers(2, width), numbers(width)
    kernels["inferred"](x, None, y, 2.0)
    assert y.tolist() == (x * 2).tolist()
    kernels["inferred"](x=x, y=y, bias=bias, factor=3.0)
    assert y.tolist() == (x * 3 + bias).tolist()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (numbers(2, 6)[:, :4], numbers(2, 4), "stride 0 to be a multiple of 4"),
        (numbers(3, 4), numbers(3, 4), "requires x_0 % 2 == 0"),
        (numbers(4, 4), numbers(2, 4), r"y.shape\[0\] is 2"),
        (numbers(2, 12), numbers(2, 12), r"x.shape\[1\] is 12"),
    ],
)
def test_without_args_a_kernel_takes_no_more(kernels, x, y, message):
    with pytest.raises(aot.NoVariantError, match=message):
        kernels["inferred"](x, None, y, 2.0)


def test_sizes_that_the_library_left_unchecked_are_warned_of(first):
    groups, real = sorted(first[1].warnings)
    assert "no rule for the size of target.data, so a launch accepts any" in groups
    assert "no rule for x.shape[0], x.shape[1], y.shape[0], y.shape[1]" in real


def test_the_release_records_the_signatures_that_were_found(first, kernels):
    released = Chooser(open_store(first[0].store), kernels.digest).kernel("real")
    assert (released.kernel.args, released.kernel.outputs) == (["x", "bias", "y", "factor"], ["y"])
    assert str(released.distinct[0].signature) == (
        "(x: float32[x_0, x_1] strided, bias: None, "
        "y: float32[y_0, y_1] strided out, factor: float32)"
    )


def test_without_args_a_kernel_with_outputs_is_verified(first):
    results = first[0].json("verify")["results"]
    assert [one["state"] for one in results if one["kernel"] == "inferred"] == ["verified"] * 4


@pytest.mark.parametrize(
    ("kernel", "width", "step", "advice"),
    [
        (
            "inferred",
            12,
            12,
            "Add a value to matrix for which the library takes another x.shape[1]",
        ),
        ("optional", 4, 6, "give x.stride_multiple an axis; add 2 to matrix.x_stride_multiple"),
    ],
)
def test_a_miss_gets_advice(first, kernels, kernel, width, step, advice):
    x, y = (TensorInfo("float32", (2, width), (row, 1), 256) for row in (step, 12))
    call = (x, None, y, 0.0) if kernel == "inferred" else (x, y, 0.0, None)
    patches = ManifestPatches(Chooser(open_store(first[0].store), kernels.digest))
    assert advice in patches.add(Pattern(kernels.digest, kernel, 0, {}), call)


def test_groups_keep_the_librarys_types_and_constants(kernels):
    terms, y = [numbers(2), numbers(2) * 10], np.zeros(2, np.float32)
    kernels["groups"]({"terms": terms}, [y])
    assert y.tolist() == [9, 18]
    kernels["inferred_groups"]([terms[::-1]], (y, 2))
    assert y.tolist() == [-9, -18]
    with pytest.raises(aot.NoVariantError, match=r"requires target.count % 2 == 0"):
        kernels["inferred_groups"]([terms], (y, 1))


def test_the_adapter_is_told_whether_an_optional_tensor_is_present(kernels):
    x, y, bias = numbers(2, 8)[:, 4:], numbers(2, 4), numbers(4)
    kernels["optional"](x, y, 2.0)
    assert y.tolist() == (x * 2).tolist()
    kernels["optional"](x, y, 2.0, bias)
    assert y.tolist() == (x * 2 + bias).tolist()


@pytest.mark.parametrize("name", BAD)
def test_a_manifest_cannot_promise_what_was_not_compiled(first, name):
    (failed,) = (item for item in first[1].compiles if item.kernel == name)
    assert BAD[name][1] in failed.error


def test_without_args_an_axis_that_no_call_shows_must_be_a_selector(first):
    project, keys = first[0], {"matrix": {"offset": [10, 20]}}
    path = write(project, "hidden", "symbolic", keys)
    with pytest.raises(
        aot.BuildError, match=r"cannot choose between them. Add `selectors: \[offset"
    ):
        aot.build.build(path, store=project.store, tag="hidden")
    write(project, "hidden", "symbolic", {**keys, "selectors": "offset"})
    assert aot.build.build(path, store=project.store, tag="hidden").compiled == 0
    y = numbers(2, 4)
    project.open("hidden").get("hidden", offset=20)(y, None, y, 0.0)
    assert y[0, 0] == 20
