"""Strides, pointers, groups, optional tensors, keywords and tied scalars, really compiled."""

import dataclasses
import json
import re
import shutil
import sys
from collections import namedtuple

import jsonschema
import numpy as np
import pytest
import yaml
from projects import ROOT, Project, run

import aot
from aot import manifest
from aot.loader.interface import Interface, route_of

KERNELS = """
from typing import NamedTuple

import cutlass.cute as cute
from cutlass import const_expr


@cute.jit
def copy(x, y):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            y[i, j] = x[i, j]


@cute.jit
def assuming(x, y):
    stride = cute.assume(x.stride[0], divby=4), 1
    copy(cute.make_tensor(x.iterator, cute.make_layout(x.shape, stride=stride)), y)


@cute.jit
def affine(x, y, count, bias):
    for i in range(count):
        y[i] = x[i] * 2
        if const_expr(bias is not None):
            y[i] += bias[0]


class Cache(NamedTuple):
    k: cute.Tensor
    step: cute.Int32

    def scaled(self, i):
        return self.k[i] * self.step


@cute.jit
def grouped(pair, cache: Cache, outs):
    for i in range(outs.length):
        outs.y[i] = pair[0][i] - pair[1][i] + cache.scaled(i)


@cute.jit
def raw(a: cute.Pointer, y, problem):
    rows, columns, lda = problem
    copy(cute.make_tensor(a, cute.make_layout((rows, columns), stride=(lda, 1))), y)


@cute.jit
def halved(y, half):
    y[0] = half.to(cute.Float32)
"""
REFERENCES = """
def copy(x): return x
def affine(x, bias): return x * 2 + (0 if bias is None else bias[0])
def grouped(pair, cache): return pair[0] - pair[1] + cache.k * cache.step
def raw(a): return a
"""
V = "{dtype: float32, shape: [n], align: 4}"
OUT = "{dtype: float32, shape: [n], align: 4, out: true}"
M = "dtype: float32, shape: [m, n], align: 4"
MANIFESTS = {
    "sliced": f"""
        entry: kernels.py:copy
        reference: references.py:copy
        overlap: none
        matrix: {{step: [4]}}
        args:
          x: {{{M}, layout: strided, stride_multiple: $step}}
          y: {{{M}, strides: [1, _], stride_multiple: 3, out: true}}
    """,
    "alike": f"""
        entry: kernels.py:copy
        reference: references.py:copy
        args: {{x: {{{M}, strides: [ld, 1]}}, y: {{{M}, strides: [ld, 1], out: true}}}}
        require: [ld % 5 == 0, ld > n]
    """,
    "wide_rows": f"""
        entry: kernels.py:copy
        args: {{x: {{{M}, strides: [1048576, 1]}}, y: {{{M}, out: true}}}}
    """,
    "assuming": f"""
        entry: kernels.py:assuming
        args: {{x: {{{M}, layout: strided}}, y: {{{M}, out: true}}}}
    """,
    "affine": f"""
        entry: kernels.py:affine
        reference: references.py:affine
        args:
          x: {V}
          y: {OUT}
          count: int32
          bias: {{dtype: float32, shape: [b], align: 4, optional: true}}
        require: [count == n, b == 1]
    """,
    "grouped": f"""
        entry: kernels.py:grouped
        reference: references.py:grouped
        args:
          pair: [{V}, {V}]
          cache: {{k: {V}, step: int32}}
          outs: {{length: {{dtype: int32, value: n}}, y: {OUT}}}
    """,
    "raw": f"""
        entry: kernels.py:raw
        reference: references.py:raw
        args:
          a: {{{M}, strides: [ld, 1], pointer: true}}
          y: {{{M}, out: true}}
          problem:
            - {{dtype: int32, value: m}}
            - {{dtype: int32, value: n}}
            - {{dtype: int32, value: ld}}
    """,
    "halved": f"""
        entry: kernels.py:halved
        args: {{y: {OUT}, half: {{dtype: int8, value: (1 - n) // 2}}}}
    """,
    "doubled": f"""
        expr: {{y: x * 2}}
        args: {{x: {{{M}, layout: strided, stride_multiple: 4}}, y: {{{M}, out: true}}}}
    """,
}


def write(project, name, text):
    document = {"kernel": name, "arch": "host", **yaml.safe_load(text)}
    return project.write(f"{name}.yaml", yaml.safe_dump(document, sort_keys=False))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("arguments"))
    project.edit("shift.yaml", ", float64]", "]")
    project.write("kernels.py", KERNELS)
    project.write("references.py", REFERENCES)
    for name, text in MANIFESTS.items():
        write(project, name, text)
    assert project.build().warnings == []
    return project


@pytest.fixture(params=["bridge", "tvm-ffi"])
def kernels(built, request, monkeypatch):
    if request.param == "tvm-ffi":
        monkeypatch.setattr("aot.loader.bridge.takes", lambda args: False)
    return built.open()


def numbers(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def refuses(kernels, name, message, *args, **keywords):
    before = kernels.stats()
    with pytest.raises(aot.NoVariantError, match=message):
        kernels[name](*args, **keywords)
    after = kernels.stats()
    assert (after["launches"], after["misses"]) == (before["launches"], before["misses"] + 1)


def test_a_slice_is_served_if_its_strides_are_multiples(kernels):
    x, y = numbers(3, 12)[:, 4:6], zeros(2, 6).T[:3]
    kernels["sliced"](x, y)
    assert y.tolist() == x.tolist()
    advice = "stride 0 to be a multiple of 4\n  to build it, add 2 to matrix.step"
    refuses(kernels, "sliced", advice, numbers(3, 6)[:, :2], y)
    refuses(kernels, "sliced", "stride 1 to be a multiple of 3", x, zeros(2, 4).T[:3])
    refuses(kernels, "sliced", r"y.strides is \[2, 1\], .* needs \[1, _\]", x, zeros(3, 2))


def test_the_stride_of_a_single_row_is_not_checked(kernels):
    x, y = numbers(1, 5)[:, :3], zeros(3, 3).T[:1]
    kernels["sliced"](x, y)
    assert y.tolist() == [[1, 2, 3]]


def test_an_output_with_custom_strides_may_not_overlap(kernels):
    memory = zeros(48)
    refuses(
        kernels,
        "sliced",
        "shares memory",
        memory.reshape(-1, 4)[:3, :2],
        memory.reshape(-1, 3)[:2].T,
    )
    y = np.lib.stride_tricks.as_strided(memory, (6, 2), (4, 12))
    refuses(kernels, "sliced", "may overlap itself", numbers(6, 4)[:, :2], y)


def test_strides_with_one_name_must_be_equal(kernels):
    x, y = numbers(2, 5)[:, :3], zeros(2, 5)[:, :3]
    kernels["alike"](x, y)
    assert y.tolist() == x.tolist()
    refuses(kernels, "alike", r"y.strides\[0\] is 10, .* ld, which is 5", x, zeros(2, 10)[:, :3])
    refuses(kernels, "alike", "multiple of 5", numbers(2, 3), zeros(2, 3))
    refuses(kernels, "alike", "requires ld > n, and ld is 5", numbers(2, 5), zeros(2, 5))


def test_a_stride_that_the_kernel_assumes_is_checked_unasked(kernels):
    x, y = numbers(2, 8)[:, :3], zeros(2, 3)
    kernels["assuming"](x, y)
    assert y.tolist() == x.tolist()
    refuses(kernels, "assuming", "multiple of 4", numbers(2, 6)[:, :3], y)


def test_an_expression_takes_a_stride_multiple(kernels):
    x, y = numbers(3, 8)[:, 1:4], zeros(3, 3)
    kernels["doubled"](x, y)
    assert y.tolist() == (x * 2).tolist()
    refuses(kernels, "doubled", "multiple of 4", numbers(3, 3), y)


@pytest.mark.parametrize("name", ["wide_rows", "raw"])
def test_offsets_past_32_bits_are_refused(kernels, name):
    x = np.lib.stride_tricks.as_strided(zeros(4), (2049, 2), (4 * 2**20, 4))
    refuses(kernels, name, "computes offsets in 32 bits", x, zeros(2049, 2))
    kernels[name](x[:1], zeros(1, 2))


def test_an_optional_tensor_is_given_left_out_or_none(kernels):
    affine, x, y, bias = kernels["affine"], numbers(2), zeros(2), numbers(1)
    for _ in "12":  # the first call of each kind takes another path
        for rest, keywords, first in [
            ((2,), {}, 2),
            ((2, bias), {}, 3),
            ((2, None), {}, 2),
            ((), {"bias": bias, "count": 2}, 3),
            ((), {"count": 2}, 2),
        ]:
            affine(x, y, *rest, **keywords)
            assert y.tolist() == [first, first + 2]
    refuses(kernels, "affine", "bias.dtype is float64", x, y, 2, np.ones(1))
    refuses(kernels, "affine", "requires b == 1", x, y, 2, x)
    refuses(kernels, "affine", "x is None, and this variant needs a tensor", None, y, 2, bias)
    refuses(kernels, "affine", "the call lacks count", x, y)
    with pytest.raises(aot.NoVariantError, match="bias is a tensor, and this variant needs None"):
        kernels.get("affine", has_bias=False)(x, y, 2, bias)


def test_an_integer_is_tied_to_a_size(kernels):
    message = "requires count == n, and count is 3, n is 2"
    refuses(kernels, "affine", message, numbers(2), zeros(2), 3)


def test_keywords_may_come_in_any_order(kernels):
    shift, x = kernels["shift"], np.full(4, 10, np.float32)
    made = "".join(["y"] * 2)[:1]
    for args, names in [((), "yx"), ((x,), "y"), ((), "xy"), ((x,), [made])] * 2:
        values = {"x": x, "y": zeros(4)}
        shift(*args, **{name: values[name] for name in names})
        assert (x[0], values["y"][0]) == (10, 21)
    refuses(kernels, "shift", "no argument 'yy'. Did you mean 'y'", x, yy=x)
    refuses(kernels, "shift", "gives x both by position and by name", x, x=x)
    refuses(kernels, "shift", "the call lacks x", y=x)
    refuses(kernels, "shift", "y.dtype is int32", y=x.view(np.int32), x=x)


def test_keywords_stay_in_c_after_the_first_call(built, monkeypatch):
    kernels, x = built.open(), numbers(4)
    kernels["shift"](x, y=x), kernels["affine"](x, x, 4)
    monkeypatch.setattr("aot.loader.arguments.Parameters.flatten", None)
    kernels["shift"](y=x, x=x), kernels["affine"](x, x, 4), kernels["affine"](x, x, count=4)
    assert kernels.stats()["launches"] == 5


def test_keywords_are_refused_if_variants_name_their_arguments_differently(built, tmp_path):
    forms = {
        "a": {"x": {"dtype": "float32", "shape": ["n"]}, "y": {"dtype": "float32", "shape": ["n"]}},
        "b": {"y": {"dtype": "float64", "shape": ["n"]}, "x": {"dtype": "float64", "shape": ["n"]}},
    }
    project = Project(tmp_path)
    project.edit("shift.yaml", "  dtype: [float32, float64]", f"  form: {json.dumps(forms)}")
    text = (project.folder / "shift.yaml").read_text()
    project.write("shift.yaml", text.partition("args:")[0] + "args: $form\n")
    project.build()
    shift, x, y = project.open()["shift"], np.ones(2), np.zeros(2)
    for _ in "12":
        with pytest.raises(aot.UsageError, match="takes x, y, and another y, x"):
            shift(x=x, y=y)
        assert not y.any()
        shift(np.zeros(2), x)


def test_groups_are_read_by_position_or_by_name(kernels):
    a, b, k = numbers(2) * 100, numbers(2) * 10, numbers(2)
    reordered = namedtuple("Reordered", "step k unused")
    record = dataclasses.make_dataclass("Record", ["step", "k"])
    swapped = namedtuple("Swapped", "step k")(3, k)
    for cache in (k, 3), [k, 3], {"step": 3, "k": k}, swapped, reordered(3, k, None), record(3, k):
        y = zeros(2)
        kernels["grouped"]([a, b], cache, outs=[y])
        assert y.tolist() == [93, 186]


def test_tuples_lists_and_named_tuples_stay_in_c_and_leak_nothing(built, monkeypatch):
    grouped, x, y = built.open()["grouped"], numbers(2), zeros(2)
    grouped([x, x], (x, 1), [y])
    monkeypatch.setattr("aot.loader.arguments.Parameters.flatten", None)
    pair, cache = [x * 5, x], namedtuple("Cache", "k step")(x, 3)
    counts = [sys.getrefcount(one) for one in (x, y, pair, cache)]
    grouped(pair, outs=(y,), cache=cache)
    assert y.tolist() == [7, 14]
    assert [sys.getrefcount(one) for one in (x, y, pair, cache)] == counts


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"pair": numbers(2)}, "pair is a ndarray, and the kernel needs a tuple of 2"),
        ({"pair": [numbers(2)]}, r"the call lacks pair\[1\]"),
        ({"pair": [numbers(2)] * 3}, "pair has 3 members, and the kernel takes 2"),
        ({"pair": [numbers(2), numbers(3)]}, r"pair\[1\].shape\[0\] is 3"),
        ({"cache": {"k": numbers(2), "step": 1, "v": numbers(2)}}, "no member 'v' in cache"),
        ({"cache": (1, numbers(2))}, "cache.k is 1, and this variant needs a tensor"),
    ],
)
def test_a_wrong_group_is_refused(kernels, changed, message):
    x = numbers(2)
    kernels["grouped"]((x, x), (x, 1), [zeros(2)])
    refuses(
        kernels, "grouped", message, **{"pair": (x, x), "cache": (x, 1), "outs": [x], **changed}
    )


def test_a_pointer_is_passed_as_a_tensor_with_derived_sizes(kernels):
    x, y = numbers(3, 7)[1:, 2:5], zeros(2, 3)
    kernels["raw"](x, y)
    assert y.tolist() == x.tolist()
    refuses(kernels, "raw", "a is 4096, and this variant needs a tensor", 4096, y)
    refuses(kernels, "raw", r"y.shape\[0\] is 2", numbers(1, 3), y)
    refuses(kernels, "raw", "ld >= 0", x[::-1], y)


def test_a_derived_scalar_rounds_down_and_must_fit(kernels):
    for size, half in (4, -2), (257, -128):
        kernels["halved"](y := zeros(size))
        assert y[0] == half
    refuses(kernels, "halved", r"half is \(1 - n\) // 2, which is -129, .* fit int8", zeros(258))
    refuses(kernels, "halved", "the call has 2 arguments", zeros(2), 1)


def test_every_kind_is_verified(built):
    report = built.json("verify")
    verified = {one["kernel"] for one in report["results"] if one["state"] == "verified"}
    assert verified == {"sliced", "alike", "affine", "grouped", "raw", "doubled"}


def test_a_framework_sees_the_present_arguments_flat(built):
    kernels = built.open()
    grouped = Interface(route_of(kernels["grouped"]))
    assert [one.name for one in grouped.parameters()] == [
        "pair_0",
        "pair_1",
        "cache_k",
        "cache_step",
        "outs_y",
    ]
    with pytest.raises(aot.UsageError, match="has_bias=True"):
        Interface(route_of(kernels["affine"])).parameters()
    Interface(route_of(kernels.get("affine", has_bias=False))).launcher(
        numbers(1), y := zeros(1), 1
    )
    assert y.tolist() == [2]


def test_the_last_releases_loader_says_to_upgrade(built, tmp_path):
    run(["git", "archive", "--output", tmp_path / "code.tar", "dcf1fa8", "aot"], cwd=ROOT)
    shutil.unpack_archive(tmp_path / "code.tar", tmp_path)
    code = f"import aot; aot.open(store={str(built.store)!r}, cache_dir='cache')"
    refusal = run([sys.executable, "-c", code], cwd=tmp_path).stderr
    assert re.search("CompatibilityError: .* has format 5.*Upgrade cute-aot", refusal)


def test_the_schema_takes_every_kind(built):
    schema = json.loads((ROOT / "aot/manifest/schema.json").read_text())
    for name in MANIFESTS:
        jsonschema.validate(yaml.safe_load((built.folder / f"{name}.yaml").read_text()), schema)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"args: {{x: {{{M}, stride_multiple: 8}}}}", "not dense. Add `layout: strided`"),
        (f"args: {{x: {{{M}, strides: [1]}}}}", "for each of 2 dimensions"),
        (f"args: {{x: {{{M}, strides: [8 * s, 1]}}}}", "add `stride_multiple`"),
        (f"args: {{x: {{{M}, strides: [_, 1], layout: row}}}}", "a dense layout is given too"),
        (f"args: {{x: {{{M}, strides: [_, 1], stride_multiple: 0}}}}", "at least 1"),
        (f"args: {{x: {{{M}, layout: strided, pointer: true}}}}", "a pointer carries no strides"),
        (f"args: {{x: {{{M}, strides: [ld, 1]}}, ld: int32}}", "'ld' names a stride too"),
        (f"args: {{x: {V}, k: {{dtype: int32, value: nn}}}}", "'nn' is no size.*Did you mean 'n'"),
        (f"args: {{x: {V}, k: {{dtype: float32, value: n}}}}", "cannot be float32"),
        (f"args: {{x: {V}, k: float32}}\nrequire: k == n", "'k' is no dimension name or integer"),
        (f"args: {{x: {V}, k: int32}}\nrequire: k < n\ninputs: {{k: 1}}", "Move it to `samples`"),
        (f"args: {{x: {V}, rest: []}}", "one or more tensors"),
        (f"args: {{x: {{_k: {V}}}}}", "cannot have a field '_k'"),
        ("args: {x: {dtpye: float32, shap: [n]}}", "Did you mean 'dtype'"),
        (f"args: {{x: {{{M}, optional: true}}}}", "a kernel needs a tensor"),
        (f"matrix: {{f: {{a: [{V}], b: [{V}, {V}]}}}}\nargs: {{x: $f}}", "all must have the same"),
        (f"args: {{x: [{V}], y: {OUT}}}\nexpr: {{y: 1}}", "an `expr` kernel takes no group"),
        (f"args: {{x: {V}}}\noutputs: [x]", "Give the tensors `out: true` instead"),
        ("capture: calls:call\nrequire: n > 1", "require: this needs `args`"),
    ],
)
def test_a_faulty_argument_is_refused_before_any_compile(tmp_path, text, message):
    project = Project(tmp_path)
    shutil.rmtree(project.folder)
    entry = "" if "expr" in text or "capture" in text else "\nentry: kernels:copy"
    with pytest.raises(aot.ManifestError, match=message):
        manifest.load([write(project, "faulty", text + entry)])


def test_an_axis_that_only_the_kernel_sees_is_a_selector(project):
    text = f"""
        entry: kernels:copy
        matrix: {{times: [1, 2]}}
        args: {{x: {V}, y: {{{M}, optional: true}}, k: {{dtype: int32, value: n * $times}}}}
    """
    (found,) = manifest.load([write(project, "chosen", text)])
    assert (list(found.axes), found.selectors) == (["times", "has_y"], ["times"])
