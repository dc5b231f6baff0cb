"""What the packed conversions must give. The host's tests and the GPU's both inherit these."""

import ml_dtypes
import numpy as np
import pytest

TYPES = {
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
# The columns of the `convert` kernel's output.
NARROWED = {"bf16": slice(0, 4), "e4m3": slice(4, 6), "e5m2": slice(6, 8), "e2m1": slice(8, 9)}
WIDENED = {"bf16": slice(9, 11), "e4m3": slice(11, 13), "e5m2": slice(13, 15)}
NAN = {"bf16": 0x7FFF, "e4m3": 0x7F, "e5m2": 0x7F, "e2m1": 0x7}
EVERY_16_BITS = np.arange(1 << 16, dtype=np.uint16)


def floats():
    """Every bfloat16 and float16, each float32 next to one, bfloat16's ties, and random bits."""
    bf16 = EVERY_16_BITS.astype(np.uint32) << 16
    with np.errstate(invalid="ignore"):
        fp16 = EVERY_16_BITS.view(np.float16).astype(np.float32).view(np.uint32)
    exact = np.concatenate([bf16, fp16, bf16 + 0x8000])
    random = np.random.default_rng(0).integers(0, 1 << 32, 1 << 18, dtype=np.uint32)
    return np.concatenate([exact, exact - 1, exact + 1, random]).view(np.float32)


def codes_of(values, name):
    with np.errstate(invalid="ignore", over="ignore"):
        return values.astype(TYPES[name]).view(np.uint16 if name == "bf16" else np.uint8)


def narrow(convert, values, name):
    """The code that the kernel gives each value, in the order of its bits from the lowest."""
    x = np.resize(values, (-(-len(values) // 8), 8)).astype(np.float32, copy=False)
    y = convert(x, np.zeros(len(x), np.int32))[:, NARROWED[name]].copy()
    codes = y.view(np.uint16 if name == "bf16" else np.uint8).ravel()
    if name == "e2m1":
        codes = np.stack([codes & 15, codes >> 4], axis=1).ravel()
    return codes[: len(values)]


def widen(convert, codes, name):
    words = codes.view(np.int32)
    y = convert(np.zeros((len(words), 8), np.float32), words)[:, WIDENED[name]].copy()
    return y.view(np.uint32 if name == "bf16" else np.uint16).ravel()


class ConversionRules:
    """Needs a fixture `launch(kernel, *arrays)`, which changes the arrays in place."""

    @pytest.fixture
    def convert(self, launch):
        def convert(x, words):
            y = np.zeros((len(x), 15), np.int32)
            launch("convert", x, words, y)
            return y

        return convert

    @pytest.mark.parametrize("name", NARROWED)
    def test_narrowing_matches_ml_dtypes_in_every_position(self, convert, name):
        values = floats()
        limit = np.inf if name == "bf16" else float(ml_dtypes.finfo(TYPES[name]).max)
        values = values[np.abs(values) <= limit]
        for turn in range(8):
            turned = np.roll(values, turn)
            np.testing.assert_array_equal(narrow(convert, turned, name), codes_of(turned, name))

    @pytest.mark.parametrize("name", ["e4m3", "e5m2", "e2m1"])
    def test_what_is_too_large_saturates_to_finite(self, convert, name):
        values, limit = floats(), np.float32(ml_dtypes.finfo(TYPES[name]).max)
        values = values[np.abs(values) > limit]
        assert np.inf in values and -np.inf in values
        expected = codes_of(np.copysign(limit, values), name)
        np.testing.assert_array_equal(narrow(convert, values, name), expected)

    @pytest.mark.parametrize("name", NARROWED)
    def test_every_nan_narrows_to_one_code(self, convert, name):
        values = floats()
        assert set(narrow(convert, values[np.isnan(values)], name)) == {NAN[name]}

    @pytest.mark.parametrize("name", ["e4m3", "e5m2"])
    def test_every_fp8_code_widens_as_in_ml_dtypes_in_every_position(self, convert, name):
        codes = np.concatenate([np.roll(np.arange(256, dtype=np.uint8), i) for i in range(4)])
        values = codes.view(TYPES[name]).astype(np.float32)
        expected = np.where(np.isnan(values), NAN["bf16"], codes_of(values, "bf16"))
        np.testing.assert_array_equal(widen(convert, codes, name), expected)

    def test_every_bfloat16_widens_as_in_ml_dtypes_in_both_positions(self, convert):
        codes = np.concatenate([EVERY_16_BITS, np.roll(EVERY_16_BITS, 1)])
        expected = codes.view(TYPES["bf16"]).astype(np.float32).view(np.uint32)
        np.testing.assert_array_equal(widen(convert, codes, "bf16"), expected)
