"""Sizes, values and comparisons, with no kernel."""

import numpy as np
import pytest
from projects import ROOT

from aot.manifest import arithmetic, load
from aot.manifest.nodes import Node
from aot.measure.arrays import CheckError, convert, storage_dtype
from aot.measure.compare import compare, poison
from aot.model import conditions, sizes
from aot.model.dtypes import DTYPES
from aot.model.spec import Signature, Tensor


def tensor(dtype="float32", shape=("n",)):
    return Tensor("y", dtype, shape, None, 16, True)


def judge(dtype, got, expected, **bounds):
    got, expected = (np.array(one).astype(storage_dtype(dtype)) for one in (got, expected))
    return compare(tensor(dtype), got, expected, poison(tensor(dtype), got.shape, expected), bounds)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_unwritten_output_is_wrong_whatever_it_should_hold(dtype):
    every = np.arange(256 * DTYPES[dtype].size, dtype=np.int64).astype(np.uint8)
    expected = (every & 1 if dtype == "bool" else every).view(storage_dtype(dtype))
    if dtype.startswith(("float", "bfloat")) and dtype != "float4_e2m1fnx2":
        expected[0] = np.nan
    before = poison(tensor(dtype), expected.shape, expected)
    assert "256 of 256 elements" in compare(tensor(dtype), before, expected, before, {})
    assert compare(tensor(dtype), expected.copy(), expected, before, {}) is None


def test_nan_and_each_infinity_match_only_themselves():
    values = [np.nan, np.inf, -np.inf, 1.0]
    for i, got in enumerate(values):
        for j, expected in enumerate(values):
            assert (judge("float32", [got], [expected], rtol=9, atol=9) is None) == (i == j)
    assert judge("float32", [-np.nan, -0.0], [np.nan, 0.0], rtol=0, atol=0) is None


def test_the_worst_element_is_the_one_furthest_past_its_tolerance():
    message = judge("float32", [[1005, 1.5], [2.25, 4]], [[1000, 1], [2, 4]], rtol=0.01, atol=0)
    assert message == (
        "y[0, 1] is 1.5, and should be 1: off by 0.5, where the tolerance (rtol 0.01, atol 0) "
        "allows 0.01; 2 of 4 elements are wrong"
    )


def test_the_default_tolerance_follows_the_size_of_the_results():
    assert judge("bfloat16", [0.0] * 64, [1e-4] * 64)
    assert judge("bfloat16", [0.1] + [64.0] * 63, [0.0] + [64.0] * 63) is None


def test_narrow_types_are_compared_by_value():
    assert judge("float8_e4m3fn", [1.125], [1.0]) is None
    assert judge("float8_e4m3fn", [1.25], [1.0])
    assert judge("float8_e8m0fnu", [2.0], [1.0])
    # Of two values in a byte, 8 is minus zero and 7 is six.
    assert judge("float4_e2m1fnx2", [0x18], [0x10]) is None
    assert "is 6, and should be 4" in judge("float4_e2m1fnx2", [0x71], [0x61])


def test_a_reference_may_not_return_fractions_for_integers():
    assert convert([2.0], "int8", (1,), "y").tolist() == [2]
    with pytest.raises(CheckError, match="values that int8 cannot hold"):
        convert([2.5], "int8", (1,), "y")


@pytest.mark.parametrize(
    "require",
    [
        ["a % 8 == 0", "b % 48 == 0"],
        ["a == 4096 * b"],
        ["a == 2 * b", "b == 3 * c + 1"],
        ["a % b == 0", "b > 1"],
        ["a >= 100000", "b < 3"],
        ["a in (96, 192)", "c == a // 2"],
        ["b == (a + 127) // 128"],
        ["a * b == c"],
        ["a % 7 == 3", "a < b", "b < c"],
    ],
)
def test_edge_sizes_meet_require(require):
    terms = tuple(arithmetic.parse(Node(text, 1, text), "require", str) for text in require)
    signature = Signature((tensor(shape=("a", "b")), tensor(shape=("c",))), terms)
    samples = sizes.edge_samples(signature, host=False)
    assert len(samples) >= 3
    for sample in samples + sizes.timed_samples(signature, [], host=False):
        assert all(conditions.evaluate(term, sample.sizes) for term in terms)
        assert sizes.elements(signature, sample.sizes) < 2**25


def test_edge_sizes_have_the_least_the_ragged_and_the_long():
    found = sizes.edge_samples(Signature((tensor(shape=("m", "n")),)), host=False)
    pairs = {(sample.sizes["m"], sample.sizes["n"]) for sample in found}
    assert pairs == {(1, 1), (3, 5), (67, 131), (1, 131), (67, 1), (4099, 5), (3, 4099)}


def test_every_example_has_a_reference_and_sizes_to_run_at():
    for manifest in load([ROOT / "manifests", ROOT / "aot/scaffold"]):
        assert (manifest.check_errors, manifest.warnings) == ((), ())
        for point in manifest.points:
            assert point.check.covers(point.variant)
            assert sizes.edge_samples(point.variant.signature, host=False)
