"""What the quantising kernels must give. The host's tests and the GPU's both inherit these."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
from projects import ROOT

references = SimpleNamespace(**runpy.run_path(str(ROOT / "manifests" / "quantise_references.py")))


def matrix(dtype, columns, rows=45):
    """Rows of every magnitude, each with its peak somewhere else, after five hard ones."""
    rng, info = np.random.default_rng(columns), finfo(dtype)
    x = rng.standard_normal((rows, columns))
    x[np.arange(rows), np.linspace(0, columns - 1, rows).astype(int)] = rng.choice((-7, 7), rows)
    x *= np.geomspace(float(info.smallest_subnormal), float(info.max) / 8, rows)[:, None]
    hard = rng.standard_normal((5, columns))
    hard[0], hard[1], hard[2, -1], hard[3, 1], hard[4, 2] = 0.0, -0.0, np.nan, -np.inf, info.max
    return np.concatenate([hard, x, rng.standard_normal((9, columns))]).astype(dtype)


def blank(shape, dtype):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    return np.full(size, 0x55, np.uint8).view(dtype).reshape(shape)


def assert_same(actual, expected):
    """Equal to the bit, except that a NaN may be any NaN."""
    assert actual.dtype == expected.dtype
    nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), nan)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~nan], expected.view(bits)[~nan])


def fp4_values(q, scale):
    codes = np.stack([q & 15, q >> 4], axis=-1).view(float4_e2m1fn).astype(np.float64)
    return (codes.reshape(*scale.shape, -1) * scale.astype(float)[..., None]).reshape(len(q), -1)


# On a GPU these give a row 4, 8 or 16 lanes, 1, 2, 3, 4, 5 or 16 warps, the kernel for long
# rows, and more than that holds.
LENGTHS = (8, 24, 200, 512, 520, 2048, 2056, 4096, 5120, 16384, 20488, 32776)
FP8_CASES = [
    *((bfloat16, float8_e4m3fn, columns) for columns in LENGTHS),
    (np.float16, float8_e5m2, 1544),
    (np.float32, float8_e4m3fn, 136),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
class QuantiseRules:
    """Needs a fixture `launch(kernel, *arrays, packed=None)`, which changes the arrays in place.

    `packed` is the position of a uint8 array to pass as float4_e2m1fnx2.
    """

    def check_fp8(self, launch, wide, narrow, columns):
        x = matrix(wide, columns)
        q, scale, y = blank(x.shape, narrow), blank(len(x), np.float32), blank(x.shape, wide)
        launch("quantise_fp8", x, q, scale)
        for actual, expected in zip((q, scale), references.quantise_fp8(x, narrow), strict=True):
            assert_same(actual, expected)
        launch("dequantise_fp8", q, scale, y)
        assert_same(y, references.dequantise_fp8(q, scale, wide))

        assert not y[:2].any() and np.isnan(y[2:4].astype(np.float32)).all()
        # Half a step of fp8, and half a step of bfloat16.
        error = float(finfo(narrow).eps) / 2 + 2**-8
        np.testing.assert_allclose(y[-9:].astype(float), x[-9:].astype(float), error, 1e-4)

    @pytest.mark.parametrize(("wide", "narrow", "columns"), FP8_CASES)
    def test_fp8_matches_the_reference_and_comes_back(self, launch, wide, narrow, columns):
        self.check_fp8(launch, wide, narrow, columns)

    @pytest.mark.parametrize("columns", [32, 4128])
    @pytest.mark.parametrize("wide", [bfloat16, np.float32])
    def test_mxfp4_matches_the_reference(self, launch, wide, columns):
        x = matrix(wide, columns)
        q = blank((len(x), columns // 2), np.uint8)
        scale = blank((len(x), columns // 32), float8_e8m0fnu)
        launch("quantise_mxfp4", x, q, scale, packed=1 if wide is np.float32 else None)
        for actual, expected in zip((q, scale), references.quantise_mxfp4(x), strict=True):
            assert_same(actual, expected)
        error = fp4_values(q[-9:], scale[-9:]) - x[-9:].astype(float)
        assert np.sqrt(np.mean(error**2)) < 0.15

    @pytest.mark.parametrize(("columns", "tensor_scale"), [(16, 1.0), (4112, 0.37)])
    def test_nvfp4_matches_the_reference(self, launch, columns, tensor_scale):
        x = matrix(np.float16, columns)
        q = blank((len(x), columns // 2), np.uint8)
        scale = blank((len(x), columns // 16), float8_e4m3fn)
        launch("quantise_nvfp4", x, q, scale, tensor_scale)
        results = zip((q, scale), references.quantise_nvfp4(x, tensor_scale), strict=True)
        for actual, expected in results:
            assert_same(actual, expected)
        error = fp4_values(q[-9:], scale[-9:]) * tensor_scale - x[-9:].astype(float)
        assert np.sqrt(np.mean(error**2)) < 0.15
