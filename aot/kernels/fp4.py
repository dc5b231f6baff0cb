"""Quantise to FP4, with one 8-bit scale for each block of a row."""

import cutlass
import cutlass.cute as cute
from cuda.bindings.driver import CUstream
from cutlass import Float8E4M3FN, Float8E8M0FNU, Float32, Int64, Uint8, Uint32

from aot.kernels import chunks
from aot.kernels.chunks import CHUNK, WIDE
from aot.kernels.conversions import (
    bf16x2_to_f32x2,
    e4m3x4_to_bf16x4,
    f32x4_to_e4m3x4,
    f32x8_to_e2m1x8,
)
from aot.kernels.minifloat import E2M1
from aot.model.arch import HOST
from aot.model.spec import Signature

_THREADS = 128
# Values that a thread loads before it stores any, to hide memory latency.
_HELD = 64
_NAN = 0x7FFFFFFF


class Quantise:
    """Quantise `x` to MXFP4 or NVFP4. Name this class as a manifest's `entry`.

    The dtype of `scale` selects the format: float8_e8m0fnu for MXFP4, or float8_e4m3fn for NVFP4.
    NVFP4 may also take a float32 argument `tensor_scale`.

    Args:
        arch: The target architecture, which the build supplies.
        block: How many values share a scale: 16 or 32.
        software: Use the software conversions even if the target has instructions for them.
        signature: The variant's arguments, which the build supplies.

    Raises:
        ValueError: At compile time, if `block` or one of `args` is unsupported.

    Example:
        kernel: quantise_mxfp4
        entry: aot.kernels.fp4:Quantise
        arch: sm_90a
        params: {block: 32}
        args:
          x: {dtype: bfloat16, shape: [m, 4096]}
          q: {dtype: uint8, shape: [m, 2048], out: true}
          scale: {dtype: float8_e8m0fnu, shape: [m, 128], out: true}
    """

    def __init__(
        self, arch: str, block: int, software: bool = False, signature: Signature | None = None
    ) -> None:
        chunks.check_dense(signature)
        if block not in (16, 32):
            raise ValueError(f"block is {block!r}. Make it 16 or 32.")
        self.host, self.block, self.software = arch == HOST, block, software

    @cute.jit
    def __call__(
        self,
        x: cute.Tensor,
        q: cute.Tensor,
        scale: cute.Tensor,
        stream: CUstream,
        tensor_scale: Float32 | None = None,
    ) -> None:
        self.check(x, q, scale, tensor_scale)
        outer = Float32(1 if cutlass.const_expr(tensor_scale is None) else tensor_scale)
        count = Int64(x.shape[0]) * (x.shape[1] // self.block)
        if cutlass.const_expr(self.host):
            for index in range(count):
                self.write(x, q, scale, outer, index, self.read(x, index))
        else:
            each = _HELD // self.block * _THREADS
            self.kernel(x, q, scale, outer, count).launch(
                grid=((count - 1) // each + 1, 1, 1), block=(_THREADS, 1, 1), stream=stream
            )

    def check(
        self, x: cute.Tensor, q: cute.Tensor, scale: cute.Tensor, tensor_scale: Float32 | None
    ) -> None:
        chunks.check_matrix("x", x, WIDE, self.block)
        chunks.check_matrix("q", q, (Uint8, cutlass.Float4E2M1FNx2), 1)
        chunks.check_matrix("scale", scale, (Float8E8M0FNU, Float8E4M3FN), 1)
        for name, tensor, each in (("q", q, 2), ("scale", scale, self.block)):
            for given, needed, step in zip(tensor.shape, x.shape, (1, each), strict=True):
                if cute.is_static((given, needed)) and given * step != needed:
                    raise ValueError(f"with x: [m, n], the shape of {name} is [m, n / {each}].")
        if scale.element_type is Float8E8M0FNU and tensor_scale is not None:
            raise ValueError("float8_e8m0fnu scales take no tensor_scale. Remove it.")

    @cute.kernel
    def kernel(
        self, mX: cute.Tensor, mQ: cute.Tensor, mScale: cute.Tensor, outer: Float32, count: Int64
    ) -> None:
        steps = _HELD // self.block
        first = Int64(cute.arch.block_idx()[0]) * (steps * _THREADS) + cute.arch.thread_idx()[0]
        indexes = [first + step * _THREADS for step in range(steps)]
        loaded = [self.read(mX, cutlass.min(index, count - 1)) for index in indexes]
        for step in cutlass.range_constexpr(steps):
            index, block = indexes[step], loaded[step]
            if index < count:
                self.write(mX, mQ, mScale, outer, index, block)

    def read(self, x: cute.Tensor, index: Int64) -> list[cute.TensorSSA]:
        count = self.block // CHUNK
        return [chunks.load(x, index * count + at) for at in range(count)]

    def write(
        self,
        x: cute.Tensor,
        q: cute.Tensor,
        scale: cute.Tensor,
        outer: Float32,
        index: Int64,
        loaded: list[cute.TensorSSA],
    ) -> None:
        groups = [chunks.unpack(words, x.element_type, self.software) for words in loaded]
        peak = chunks.peak(loaded, x.element_type)
        if scale.element_type is Float8E8M0FNU:
            code, factor = _power_of_two_scale(peak)
        else:
            code, factor = _e4m3_scale(peak, outer, self.software)
        scaled = [[value * factor for value in group] for group in groups]
        chunks.store(q, index, [f32x8_to_e2m1x8(group, software=self.software) for group in scaled])
        (cute.recast_ptr(scale.iterator, dtype=Uint8) + index).store(Uint8(code))


def _power_of_two_scale(peak: Uint32) -> tuple[Uint32, Float32]:
    """The code of 2 ** (floor(log2(peak)) - 2), which puts the peak in [4, 8), and its inverse."""
    exponent = peak >> 23
    code = cutlass.max(exponent, Uint32(2)) - 2
    finite = exponent < 255
    inverse = Uint32(cutlass.select_(finite, (254 - code) << 23, Uint32(_NAN)))
    return Uint32(cutlass.select_(finite, code, Uint32(255))), inverse.bitcast(Float32)


def _e4m3_scale(peak: Uint32, outer: Float32, software: bool) -> tuple[Uint32, Float32]:
    """Return the E4M3 code nearest to peak / (6 * outer), and 1 / (its value * outer)."""
    wanted = peak.bitcast(Float32) / (outer * E2M1.maximum)
    code = f32x4_to_e4m3x4((wanted, 0.0, 0.0, 0.0), software=software)
    value, _ = bf16x2_to_f32x2(e4m3x4_to_bf16x4(code, software=software)[0])
    inverse = Float32(1) / (value * outer)
    return code, Float32(cutlass.select_(code == 0, Float32(0), inverse))
