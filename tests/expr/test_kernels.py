"""What `aot check` says of expressions, and how host kernels walk their tensors."""

import numpy as np
import pytest
from expr import samples
from projects import ROOT

import aot
from aot.expr import reference
from aot.manifest import load

MANIFESTS = ROOT / "tests/gpu/manifests/expr"


def variant_of(folder, text):
    args = "{x: {dtype: f16, shape: [n]}, y: {dtype: f16, shape: [n], out: true}}"
    (folder / "k.yaml").write_text(f"kernel: k\narch: host\nexpr:\n  y: {text}\nargs: {args}\n")
    return load([folder / "k.yaml"])[0].points[0].variant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x * z", "column 5: unknown name 'z'"),
        ("1 + sigmod(x)", "column 5: unknown function 'sigmod'. Did you mean 'sigmoid'"),
        ("x & 1", "column 3: & needs integers"),
        ("reinterpret(x, int32)", "column 1: reinterpret needs equal widths"),
        ("x if x else 0", "column 3: .* Write where"),
        ("(x + 1", "column 7: expected '\\)'"),
    ],
)
def test_an_error_points_at_its_column(tmp_path, text, message):
    with pytest.raises(aot.ManifestError, match=f"k.yaml:4: expr.y: {message}"):
        variant_of(tmp_path, text)


def test_spelling_does_not_change_a_variant(tmp_path):
    plain = variant_of(tmp_path, "to(x, bfloat16) * 2 + 1")
    assert variant_of(tmp_path, "(to(x,bf16)*2)+1") == plain
    assert variant_of(tmp_path, "to(x, bfloat16) * (2 + 1)") != plain


def test_fast_erf_keeps_its_stated_error():
    x = np.linspace(-6, 6, 200_001)
    fast, exact = (reference._IN_DOUBLE[name](x) for name in ("fast_erf", "erf"))
    assert np.abs(fast - exact).max() < 1e-6
    assert (fast[0], fast[-1]) == (-1, 1)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    paths = [MANIFESTS / "layouts.yaml", MANIFESTS / "long.yaml"]
    aot.build.build(paths, store=store, arch="host", jobs=1)
    return aot.open(store=store)


def test_every_layout_matches_the_reference(kernels):
    rng, variant = np.random.default_rng(0), load([MANIFESTS / "layouts.yaml"])[0].points[0].variant
    for layout in ("row", "column", "strided", [1, 2, 0]):
        for output in ("row", "column", "strided"):
            for b, m, n in [(1, 1, 1), (2, 3, 5), (35, 17, 71)]:
                given = {
                    "x": samples.laid_out(samples.noise("int16", (b, m, n), rng), layout)[0],
                    "columns": samples.noise("int8", n, rng),
                    "rows": samples.noise("int16", (m, 1), rng),
                    "planes": samples.noise("uint8", (n, b), rng),
                    "step": 3,
                    "total": samples.laid_out(samples.noise("int16", (b, m, n), rng), output)[0],
                    "flipped": np.zeros((m, b, n), np.int16),
                }
                expected = reference.evaluate(variant, given)
                kernels["layouts"](*given.values())
                for name, array in expected.items():
                    np.testing.assert_array_equal(given[name], array)


def test_a_dimension_may_pass_two_to_the_31(kernels):
    memory = np.zeros(2**31 + 41, np.uint8)
    kernels["long"](memory[:-1])
    assert (memory[:-1].min(), memory[:-1].max(), memory[-1]) == (5, 5, 0)
