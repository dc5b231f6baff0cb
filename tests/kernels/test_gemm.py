"""The GEMM as far as it goes with no GPU: it compiles, and refuses what it cannot serve."""

import copy
import runpy

import numpy as np
import pytest
import yaml
from projects import ROOT

import aot
from aot import manifest
from aot.link.cubin import resources
from aot.model import conditions

EXAMPLE = ROOT / "manifests" / "gemm.yaml"
THIN = {"m": 16, "n": 64, "k": 128}
BIAS = {"dtype": "bfloat16", "shape": ["n"]}

# A change to the example's tn variant, by dotted key, and what the error must say.
FAULTS = {
    "few_stages_of_a": (
        {"storage.a.count": [3, 128, 64]},
        "storage.a has 49152 bytes aligned to 1024, and 4 stages of a 128x256x64 tile need 65536",
    ),
    "narrow_b": ({"storage.b.count": [4, 128, 64]}, "count: [4, 256, 64], align: 1024}"),
    "unaligned_c": ({"storage.c.align": 128}, "storage.c has 32768 bytes aligned to 128,"),
    "few_barriers": ({"storage.barriers.fields.empty.count": 3}, "barriers.empty has 24 bytes"),
    "one_barrier": ({"storage.barriers.fields.full": "int64"}, "barriers.full is no array"),
    "no_barriers": ({"storage.barriers": "int64"}, "Declare it as {dtype: int64, count: 4}"),
    "one_stage": ({"tune.stages": 1}, "stages is 1"),
    "odd_tile": ({"tune.tile": [{"m": 96, "n": 64, "k": 64}]}, "tile.m is 96. Choose from: 16,"),
    "wide_thin_tile": ({"tune.tile": [{**THIN, "n": 192}]}, "tile.n is 192. Choose from: 64, 128."),
    "large_split": ({"params": {"split_k": 9}}, "split_k is 9. Choose from: 1, 2,"),
    "no_room_for_sums": (
        {"params": {"split_k": 2}},
        "tile with split_k 2 need 65536 bytes aligned to 1024. Declare it as {dtype: uint8,",
    ),
    "no_barrier_for_sums": (
        {"tune.tile": [THIN], "params": {"split_k": 2}},
        "storage.barriers.sums is no array",
    ),
    "matrix_bias": ({"args.bias": {**BIAS, "shape": ["m", "n"]}}, "args.bias must be a vector"),
    "integer_bias": ({"args.bias": {**BIAS, "dtype": "int32"}}, "args.bias must be float16,"),
    "fixed_bias": ({"args.bias": {**BIAS, "shape": [64]}}, "args.bias does not match c"),
    "other_arch": ({"arch": "sm_90"}, "Write `arch: sm_90a`"),
    "text_epilogue": ({"params": {"epilogue": "acc * 2"}}, "{expr: 'acc * 2', args: [acc]}"),
    "no_require": ({"require": []}, "add `k % 8 == 0` to require"),
    "weak_require": ({"require": ["k % 4 == 0"]}, "add `k % 8 == 0` to require"),
    "row_b": ({"args.b.layout": "row"}, "add `n % 8 == 0` to require"),
    "column_a": ({"args.a.layout": [2, 0, 1]}, "add `m % 8 == 0` to require"),
    "strided_a": ({"args.a.layout": "strided"}, "Give it a row or column layout"),
    "batch_innermost": ({"args.b.layout": "column"}, "write `layout: [2, 0, 1]`"),
    "unaligned_b": ({"args.b.align": 8}, "args.b must be aligned to 16 bytes"),
    "mixed_dtypes": ({"args.b.dtype": "float16"}, "must both be float16, or both bfloat16"),
    "integer_c": ({"args.c.dtype": "int32"}, "args.c must be float16, bfloat16 or float32"),
    "vector_a": ({"args.a.shape": ["k"]}, "args.a must be a matrix or a batch"),
    "unbatched_c": ({"args.c.shape": ["m", "n"]}, "args.a is a batch, and c is not"),
    "fixed_n": ({"args.c.shape": ["l", "m", 64]}, "the shapes in args do not multiply"),
}


def write(folder, name, changes):
    text = yaml.safe_load(EXAMPLE.read_text())
    text["matrix"] = {"dtype": "bfloat16", "layout": {"tn": text["matrix"]["layout"]["tn"]}}
    text["matrix"]["size"] = {"large": True}
    # What is left is a manifest from before split_k, which must keep working.
    text["tune"]["tile"] = [{"m": 128, "n": 256, "k": 64}]
    del text["reference"], text["samples"], text["exclude"], text["params"]
    del text["storage"]["barriers"]["fields"]["sums"]
    for key, value in {"kernel": name, **changes}.items():
        *parents, last = key.split(".")
        node = text
        for parent in parents:
            node = node[parent]
        node[last] = copy.deepcopy(value)
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(text, sort_keys=False))


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    for name, (changes, _) in FAULTS.items():
        write(folder, name, changes)
    with pytest.raises(aot.BuildError) as caught:
        aot.build.build(folder, store=tmp_path_factory.mktemp("store"), jobs=1)
    return {item.kernel: item.error for item in caught.value.result.compiles}


@pytest.mark.parametrize("name", FAULTS)
def test_a_manifest_that_does_not_fit_is_refused_at_compile(errors, name):
    assert FAULTS[name][1] in (errors[name] or "it compiled")


def test_each_way_through_the_kernel_compiles_without_spills(tmp_path):
    silu = {"epilogue": {"expr": "acc * sigmoid(acc)", "args": ["acc"]}}
    write(tmp_path, "tn", {"params": silu})
    nt = {"a": [2, 0, 1], "b": "row", "a_inner": "m", "b_inner": "n"}
    write(tmp_path, "nt", {"matrix.layout": {"nt": nt}, "args.c.layout": [2, 0, 1]})
    small = {"tune.tile": [{"m": 64, "n": 192, "k": 128}], "tune.stages": 2}
    write(tmp_path, "small", {**small, "args.c.dtype": "float32", "args.c.layout": "strided"})
    result = aot.build.build(tmp_path, store=tmp_path / "store", jobs=1)
    assert (result.compiled, result.warnings) == (3, [])
    libraries = (tmp_path / "store" / "releases").rglob("*.so")
    used = [kernel for library in libraries for kernel in resources(library.read_bytes())]
    assert [(kernel.spill_stores, kernel.stack) for kernel in used] == [(0, 0)] * 3


def test_the_example_requires_whole_strides_of_a_and_b_and_nothing_else():
    points = manifest.load([EXAMPLE])[0].points
    assert {point.labels["layout"] for point in points} == {"tt", "tn", "nt", "nn"}
    for point in points:
        signature = point.variant.signature
        contiguous = {tensor.shape[tensor.order.index(0)] for tensor in signature.tensors[:2]}
        letters = point.labels["layout"]
        assert contiguous == {"mk"[letters[0] == "t"], "kn"[letters[1] == "t"]}
        for name in "lmnk":
            sizes = {"l": 8, "m": 8, "n": 8, "k": 1024}
            sizes[name] += 4
            accepted = all(conditions.evaluate(term, sizes) for term in signature.require)
            assert accepted == (name not in contiguous)


def test_the_linear_layer_has_a_tile_for_every_size_and_a_size_for_every_tile():
    points = manifest.load([EXAMPLE.with_name("linear.yaml")])[0].points

    def tile(m, n):
        sizes = {"m": m, "n": n, "k": 8}
        for point in points:
            if all(conditions.evaluate(term, sizes) for term in point.variant.signature.require):
                return point.labels["tile"]
        return None

    tokens = [1, 17, 33, *range(64, 1025, 64), 8191, 2**31 - 1]
    chosen = {tile(m, n) for m in tokens for n in (1, 4096, 6144, 28672, 128256)}
    assert chosen == {point.labels["tile"] for point in points}
    expected = ["16x64", "64x32", "64x64", "128x128", "128x256"]
    assert [tile(m, 4096) for m in (16, 64, 128, 512, 8192)] == expected


def test_the_references_sum_in_float32():
    references = runpy.run_path(str(EXAMPLE.with_name("gemm_references.py")))
    # In float16, 2048 + 1 is 2048.
    a = np.array([[2048, 1, -2048], [-1000, 0, 0]], np.float16)
    b = np.ones((3, 1), np.float16)
    assert references["gemm"](a[None], b[None]).tolist() == [[[1], [-1000]]]
    np.testing.assert_allclose(references["gemm_silu"](a, b), [[0.731], [0]], atol=1e-3)
    assert references["linear"](a, b, np.float16([2])).tolist() == [[3], [-998]]
