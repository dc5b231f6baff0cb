"""FP8 with one float32 scale for each row: the entries `Quantise` and `Dequantise`."""

import cutlass
import cutlass.cute as cute
from cuda.bindings.driver import CUstream
from cutlass import Float8E4M3FN, Float32, Int32, Int64, Uint32

from aot.arch import HOST
from aot.kernels import chunks, rows
from aot.kernels.chunks import CHUNK, FP8, WIDE
from aot.kernels.minifloat import E4M3, E5M2
from aot.kernels.rows import Team

# Chunks that a thread keeps in registers. A longer row's remainder is read twice.
_HELD = 4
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


def _team(q: cute.Tensor) -> Team:
    most = CHUNK * _HELD * rows.MOST_LANES
    return Team.of((cutlass.min(q.shape[1], most) - 1) // (CHUNK * _HELD) + 1)


def _own_team(q: cute.Tensor) -> Team:
    """In a kernel: constants if the length is fixed, and otherwise what the launch chose."""
    return _team(q) if cute.is_static(q.shape[1]) else Team(*cute.arch.block_dim()[:2])


class Quantise:
    """scale = peak / largest and q = x * (largest / peak), for each row's peak magnitude."""

    def __init__(self, arch: str, software: bool = False) -> None:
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
        else:
            self.kernel(x, q, scale).launch(**_team(q).shape(q.shape[0]), stream=stream)

    @cute.kernel
    def kernel(self, mX: cute.Tensor, mQ: cute.Tensor, mScale: cute.Tensor) -> None:
        team = _own_team(mQ)
        (row, lane), lanes = team.place(), team.lanes
        # A thread with no row still takes part in the reduction, so it gets an empty one.
        length = Int32(mX.shape[1] // CHUNK)
        count = Int32(cutlass.select_(row < mX.shape[0], length, Int32(0)))
        start, rest = row * length, lane + _HELD * lanes

        rX = cute.make_rmem_tensor((chunks.chunk_words(mX.element_type), _HELD), Uint32)
        rX.fill(0)
        for step in cutlass.range_constexpr(_HELD):
            if lane + step * lanes < count:
                rX[None, step].store(chunks.load(mX, start + lane + step * lanes))
        peak = Uint32(0)
        if cutlass.const_expr(self.has_rest(mX)):
            peak = self.peak_of(mX, start, rest, count, lanes)
        for step in cutlass.range_constexpr(_HELD):
            peak = chunks.peak(chunks.unpack(rX[None, step].load(), mX.element_type, False), peak)

        scale, factor = self.scales(mQ, rows.largest(peak, lanes))
        if lane == 0 and row < mX.shape[0]:
            mScale[row] = scale
        if cutlass.const_expr(self.has_rest(mX)):
            for at in cutlass.range(rest, count, lanes, unroll=1):
                self.write(mX, mQ, start + at, chunks.load(mX, start + at), factor)
        for step in cutlass.range_constexpr(_HELD):
            if lane + step * lanes < count:
                self.write(mX, mQ, start + lane + step * lanes, rX[None, step].load(), factor)

    def has_rest(self, x: cute.Tensor) -> bool:
        return not cute.is_static(x.shape[1]) or x.shape[1] > CHUNK * _HELD * rows.MOST_LANES

    @cute.jit
    def peak_of(self, x: cute.Tensor, start: Int64, low: Int32, high: Int32, step: Int32) -> Uint32:
        # The DSL cannot compile a loop with 64-bit bounds and a dynamic step.
        peak = Uint32(0)
        for at in cutlass.range(low, high, step, unroll=1):
            words = chunks.load(x, start + at)
            peak = chunks.peak(chunks.unpack(words, x.element_type, False), peak)
        return peak

    def scales(self, q: cute.Tensor, peak: Uint32) -> tuple[Float32, Float32]:
        """The row's scale, and the factor for its values."""
        largest = Float32((E4M3 if q.element_type is Float8E4M3FN else E5M2).maximum)
        magnitude = cutlass.max(peak, Uint32(_LEAST_PEAK)).bitcast(Float32)
        return magnitude / largest, largest / magnitude

    def write(
        self, x: cute.Tensor, q: cute.Tensor, at: Int64, words: cute.TensorSSA, factor: Float32
    ) -> None:
        values = [value * factor for value in chunks.unpack(words, x.element_type, self.software)]
        chunks.store(q, at, chunks.pack(values, q.element_type, self.software))


class Dequantise:
    """y = q * scale, computed in float32."""

    def __init__(self, arch: str, software: bool = False) -> None:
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
            self.kernel(q, scale, y).launch(**_team(q).shape(q.shape[0]), stream=stream)

    @cute.kernel
    def kernel(self, mQ: cute.Tensor, mScale: cute.Tensor, mY: cute.Tensor) -> None:
        team = _own_team(mQ)
        (row, lane), lanes = team.place(), team.lanes
        if row < mQ.shape[0]:
            count, scale = Int32(mQ.shape[1] // CHUNK), mScale[row]
            start = row * count
            rQ = cute.make_rmem_tensor((chunks.chunk_words(mQ.element_type), _HELD), Uint32)
            # Loads first, so that several are in flight: a store may alias, and holds them back.
            for first in cutlass.range(lane, count, _HELD * lanes, unroll=1):
                for step in cutlass.range_constexpr(_HELD):
                    at = first + step * lanes
                    if at < count:
                        rQ[None, step].store(chunks.load(mQ, start + at))
                for step in cutlass.range_constexpr(_HELD):
                    at = first + step * lanes
                    if at < count:
                        self.write(mQ, mY, start + at, rQ[None, step].load(), scale)

    def write(
        self, q: cute.Tensor, y: cute.Tensor, at: Int64, words: cute.TensorSSA, scale: Float32
    ) -> None:
        values = [value * scale for value in chunks.unpack(words, q.element_type, self.software)]
        chunks.store(y, at, chunks.pack(values, y.element_type, self.software))
