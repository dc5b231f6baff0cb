"""Quantise to FP8 and back, with one float32 scale for each row."""

import cutlass
import cutlass.cute as cute
from cuda.bindings.driver import CUstream
from cutlass import Float8E4M3FN, Float32, Int32, Int64, Uint32, Uint64

from aot.kernels import chunks, rows
from aot.kernels.chunks import CHUNK, FP8, WIDE
from aot.kernels.minifloat import E4M3, E5M2
from aot.kernels.rows import Team
from aot.model.arch import HOST
from aot.model.spec import Signature

# Chunks that a thread keeps in registers. More would lower occupancy, so only long rows use
# twice as many. Any part of a row that still does not fit is read twice.
_HELD = 4
_SHORT_ROW = CHUNK * _HELD * rows.MOST_LANES
# Fixed rows up to this length use half as many chunks per thread, which keeps loads coalesced.
_TINY_ROW = 128
_THREADS = 128
_STEPS = 2  # chunks that a thread dequantises
# The bits of 2**-100. With a smaller peak, the scale would be subnormal or its inverse infinite.
_LEAST_PEAK = (127 - 100) << 23


def _check(name: str, wide: cute.Tensor, q: cute.Tensor, scale: cute.Tensor) -> None:
    chunks.check_matrix(name, wide, WIDE, CHUNK)
    chunks.check_matrix("q", q, FP8, CHUNK)
    if scale.element_type is not Float32 or cute.rank(scale) != 1:
        raise ValueError("scale must be a float32 vector, with an element for each row.")
    for given, needed in zip((*q.shape, *scale.shape), wide.shape * 2, strict=False):
        fixed = cute.is_static(needed)
        if cute.is_static(given) != fixed or (fixed and given != needed):
            raise ValueError(f"the shapes must be {name}: [m, n], q: [m, n] and scale: [m].")


def _team(q: cute.Tensor, held: int) -> Team:
    most = CHUNK * held * rows.MOST_LANES
    lanes = (cutlass.min(q.shape[1], most) - 1) // (CHUNK * held) + 1
    return Team.of(lanes, _THREADS if held >= _HELD else rows.MOST_LANES)


def _held(length: int) -> int:
    return _HELD // 2 if length <= _TINY_ROW else _HELD if length <= _SHORT_ROW else 2 * _HELD


class Quantise:
    """Quantise each row of `x` to FP8. Name this class as a manifest's `entry`.

    With `peak` the row's largest magnitude and `largest` the format's largest value, it writes
    `scale = peak / largest` and `q = x * (largest / peak)`.

    Args:
        arch: The target architecture, which the build supplies.
        software: Use the software conversions even if the target has instructions for them.
        signature: The variant's arguments, which the build supplies.

    Raises:
        ValueError: At compile time, if `args` has an unsupported dtype, shape, layout or alignment.

    Example:
        kernel: quantise_fp8
        entry: aot.kernels.fp8:Quantise
        arch: sm_90a
        args:
          x: {dtype: bfloat16, shape: [m, 4096]}
          q: {dtype: float8_e4m3fn, shape: [m, 4096], out: true}
          scale: {dtype: float32, shape: [m], out: true}
    """

    def __init__(
        self, arch: str, software: bool = False, signature: Signature | None = None
    ) -> None:
        chunks.check_dense(signature)
        self.host, self.software = arch == HOST, software

    @cute.jit
    def __call__(
        self, x: cute.Tensor, q: cute.Tensor, scale: cute.Tensor, stream: CUstream
    ) -> None:
        _check("x", x, q, scale)
        if cutlass.const_expr(self.host):
            count = Int32(x.shape[1] // CHUNK)
            for row in range(Int64(x.shape[0])):
                start = row * count
                scale[row], factor = self.scales(q, self.peak_of(x, start, 0, count, 1))
                for at in range(start, start + count):
                    self.write(x, q, at, chunks.load(x, at), factor)
        elif cutlass.const_expr(cute.is_static(q.shape[1])):
            self.launch(x, q, scale, _held(q.shape[1]), stream)
        elif q.shape[1] <= _SHORT_ROW:
            self.launch(x, q, scale, _HELD, stream)
        else:
            self.launch(x, q, scale, 2 * _HELD, stream)

    def launch(
        self, x: cute.Tensor, q: cute.Tensor, scale: cute.Tensor, held: int, stream: CUstream
    ) -> None:
        self.kernel(x, q, scale, held).launch(**_team(q, held).shape(q.shape[0]), stream=stream)

    @cute.kernel
    def kernel(
        self, mX: cute.Tensor, mQ: cute.Tensor, mScale: cute.Tensor, held: cutlass.Constexpr
    ) -> None:
        # The team is a constant if the row length is fixed. Otherwise it is the block's shape.
        fixed = cute.is_static(mQ.shape[1])
        team = _team(mQ, held) if cutlass.const_expr(fixed) else Team(*cute.arch.block_dim()[:2])
        has_rest = mQ.shape[1] > 2 * _SHORT_ROW if cutlass.const_expr(fixed) else held > _HELD
        (row, lane), lanes = team.place(), team.lanes
        # A thread with no row still takes part in the reduction, so it gets an empty one.
        length = Int32(mX.shape[1] // CHUNK)
        count = Int32(cutlass.select_(row < mX.shape[0], length, Int32(0)))
        start, rest = row * length, lane + held * lanes

        rX = cute.make_rmem_tensor((chunks.chunk_words(mX.element_type), held), Uint32)
        rX.fill(0)
        for step in cutlass.range_constexpr(held):
            if lane + step * lanes < count:
                rX[None, step].store(chunks.load(mX, start + lane + step * lanes))
        peak = chunks.peak([rX[None, step].load() for step in range(held)], mX.element_type)
        if cutlass.const_expr(has_rest):
            peak = cutlass.max(peak, self.peak_of(mX, start, rest, count, lanes))

        scale, factor = self.scales(mQ, rows.largest(peak, lanes))
        if lane == 0 and row < mX.shape[0]:
            mScale[row] = scale
        if cutlass.const_expr(has_rest):
            for at in cutlass.range(rest, count, lanes, unroll=1):
                self.write(mX, mQ, start + at, chunks.load(mX, start + at), factor)
        for step in cutlass.range_constexpr(held):
            if lane + step * lanes < count:
                self.write(mX, mQ, start + lane + step * lanes, rX[None, step].load(), factor)

    @cute.jit
    def peak_of(self, x: cute.Tensor, start: Int64, low: Int32, high: Int32, step: Int32) -> Uint32:
        # The DSL cannot compile a loop with 64-bit bounds and a dynamic step.
        peak = Uint32(0)
        for at in cutlass.range(low, high, step, unroll=1):
            peak = cutlass.max(peak, chunks.peak([chunks.load(x, start + at)], x.element_type))
        return peak

    def scales(self, q: cute.Tensor, peak: Uint32) -> tuple[Float32, Float32]:
        """Return the row's scale, and the factor to multiply its values by."""
        largest = Float32((E4M3 if q.element_type is Float8E4M3FN else E5M2).maximum)
        magnitude = cutlass.max(peak, Uint32(_LEAST_PEAK)).bitcast(Float32)
        return magnitude / largest, largest / magnitude

    def write(
        self, x: cute.Tensor, q: cute.Tensor, at: Int64, words: cute.TensorSSA, factor: Float32
    ) -> None:
        values = [value * factor for value in chunks.unpack(words, x.element_type, self.software)]
        chunks.store(q, at, chunks.pack(values, q.element_type, self.software))


class Dequantise:
    """Compute `y = q * scale` in float32. Name this class as a manifest's `entry`.

    Args:
        arch: The target architecture, which the build supplies.
        software: Use the software conversions even if the target has instructions for them.
        signature: The variant's arguments, which the build supplies.

    Raises:
        ValueError: At compile time, if `args` has an unsupported dtype, shape, layout or alignment.

    Example:
        kernel: dequantise_fp8
        entry: aot.kernels.fp8:Dequantise
        arch: sm_90a
        args:
          q: {dtype: float8_e4m3fn, shape: [m, 4096]}
          scale: {dtype: float32, shape: [m]}
          y: {dtype: bfloat16, shape: [m, 4096], out: true}
    """

    def __init__(
        self, arch: str, software: bool = False, signature: Signature | None = None
    ) -> None:
        chunks.check_dense(signature)
        self.host, self.software = arch == HOST, software

    @cute.jit
    def __call__(
        self, q: cute.Tensor, scale: cute.Tensor, y: cute.Tensor, stream: CUstream
    ) -> None:
        _check("y", y, q, scale)
        if cutlass.const_expr(self.host):
            count = Int64(q.shape[1] // CHUNK)
            for row in range(Int64(q.shape[0])):
                for at in range(row * count, (row + 1) * count):
                    self.write(q, y, at, chunks.load(q, at), scale[row])
        else:
            count = Int32(q.shape[1] // CHUNK)
            blocks = (Int64(q.shape[0]) * count - 1) // (_STEPS * _THREADS) + 1
            self.kernel(q, scale, y, count, _THREADS // count, _THREADS % count).launch(
                grid=(blocks, 1, 1), block=(_THREADS, 1, 1), stream=stream
            )

    @cute.kernel
    def kernel(
        self,
        mQ: cute.Tensor,
        mScale: cute.Tensor,
        mY: cute.Tensor,
        count: Int32,
        down: Int32,
        across: Int32,
    ) -> None:
        """Dequantise consecutive chunks in each block, regardless of row boundaries.

        A row has `count` chunks. A thread's next chunk is `down` rows and `across` chunks further.
        """
        first = Int64(cute.arch.block_idx()[0]) * (_STEPS * _THREADS) + cute.arch.thread_idx()[0]
        total, row = Int64(mQ.shape[0]) * count, Int64(Uint64(first) // Uint64(count))
        column = Int32(first - row * count)
        rQ = cute.make_rmem_tensor((chunks.chunk_words(mQ.element_type), _STEPS), Uint32)
        rScale = cute.make_rmem_tensor(_STEPS, Float32)
        # Issue all loads first, so that they overlap. A store may alias, and would delay them.
        for step in cutlass.range_constexpr(_STEPS):
            if first + step * _THREADS < total:
                rQ[None, step].store(chunks.load(mQ, first + step * _THREADS))
                rScale[step] = mScale[row]
            wraps = Int32(column + across >= count)
            row, column = row + (down + wraps), column + across - wraps * count
        for step in cutlass.range_constexpr(_STEPS):
            if first + step * _THREADS < total:
                self.write(mQ, mY, first + step * _THREADS, rQ[None, step].load(), rScale[step])

    def write(
        self, q: cute.Tensor, y: cute.Tensor, at: Int64, words: cute.TensorSSA, scale: Float32
    ) -> None:
        values = [value * scale for value in chunks.unpack(words, q.element_type, self.software)]
        chunks.store(y, at, chunks.pack(values, y.element_type, self.software))
