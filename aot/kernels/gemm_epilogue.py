"""Take a warpgroup's accumulator to c: sum it over a cluster, add the bias, and store it.

In wgmma's accumulator, a warp has 16 rows, and each 8 columns give a thread four registers. They
hold two adjacent columns, from `2 * (lane % 4)`, of the rows `lane // 4` and `lane // 4 + 8`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Float32, Int32, Int64
from cutlass._mlir.dialects import llvm
from cutlass.cute.nvgpu import cpasync

from aot.kernels.gemm_layouts import ROWS, WARP, WARPGROUP, Place, boxes, by_rows, register_copy
from aot.kernels.gemm_schedule import rank

Epilogue = Callable[[cute.TensorSSA], cute.TensorSSA]

# Store four floats in another block's shared memory, and count their bytes on its barrier.
_SEND = """{
.reg .b32 target, counter;
mapa.shared::cluster.u32 target, $0, $2;
mapa.shared::cluster.u32 counter, $1, $2;
st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [target], {$3, $4, $5, $6}, [counter];
}"""


@dataclass(frozen=True)
class Target:
    """The tensors and the shared memory that turn an accumulator into a tile of c."""

    sC: cute.Tensor
    tmaC: cpasync.TmaInfo
    mC: cute.Tensor
    regular: Boolean  # whether TMA can write c
    bias: cute.Tensor | None
    sums: cute.Pointer  # the memory of sC, which first receives the other blocks' partial sums
    arrived: cute.Pointer  # the barrier that counts their bytes, or None if k is not split


def _partials(memory: cute.Pointer, acc: cute.Tensor, senders: int) -> cute.Tensor:
    """View this thread's share of the partial sums as (register, group of four, sender)."""
    fours = cute.size(acc) // 4
    layout = cute.make_layout((4, WARPGROUP, fours, senders))
    whole = cute.make_tensor(cute.recast_ptr(memory, dtype=Float32), layout)
    return whole[None, cute.arch.thread_idx()[0] % WARPGROUP, None, None]


def send_sums(acc: cute.Tensor, target: Target, split: int, owner: Int32) -> None:
    """Write the accumulator to the shared memory of the block that finishes these rows."""
    own = rank(split)
    mine = _partials(target.sums, acc, split - 1)[None, None, own - Int32(own > owner)]
    for four in range(cute.size(acc) // 4):
        addresses = mine[None, four].iterator.toint(), target.arrived.toint(), owner
        operands = [*map(Int32, addresses), *(acc[4 * four + i] for i in range(4))]
        values = [operand.ir_value() for operand in operands]
        llvm.inline_asm(None, values, _SEND, "r,r,r,f,f,f,f", has_side_effects=True)


def add_sums(acc: cute.Tensor, target: Target, split: int) -> None:
    """Add the other blocks' sums in the order of their ranks, so that the result never varies."""
    partials = _partials(target.sums, acc, split - 1)
    fours = cute.make_tensor(acc.iterator, cute.make_layout((4, cute.size(acc) // 4)))
    cute.arch.mbarrier_wait(target.arrived, 0)
    for sender in range(split - 1):
        for four in range(cute.size(acc) // 4):
            own = fours[None, four]
            own.store(own.load() + partials[None, four, sender].load())


def load_bias(
    bias: cute.Tensor | None, place: Place, columns: int, swapped: bool
) -> list[cutlass.Numeric]:
    """Start to read a tile's bias: this thread's two rows, or every 32nd column."""
    if bias is None:
        return []
    thread = cute.arch.thread_idx()[0] % WARPGROUP
    if swapped:
        first, offsets = place[0] + thread // WARP * 16 + thread % WARP // 4, range(0, 16, 8)
    else:
        first, offsets = place[1] + thread % WARP, range(0, columns, WARP)
    # What lies outside c is never stored, so any element serves. The index wraps only out there.
    last = cutlass.Uint32(bias.shape[0] - 1)
    return [bias[Int64(cutlass.min(cutlass.Uint32(first + at), last))] for at in offsets]


def _add_bias(
    sums: cute.Tensor, first: int, loaded: list[cutlass.Numeric], swapped: bool
) -> cute.TensorSSA:
    """Return a piece of the accumulator, which starts at column `first`, plus its bias."""
    terms = cute.make_rmem_tensor(cute.size(sums), Float32)
    for i in range(cute.size(sums)):
        if swapped:
            terms[i] = loaded[i // 2 % 2].to(Float32)
        elif i % 4 < 2:
            held, lane = divmod(first + i // 4 * 8 + i % 2, WARP)
            holder = lane + cute.arch.lane_idx() % 4 * 2
            terms[i] = terms[i + 2] = cute.arch.shuffle_sync(loaded[held].to(Float32), holder)
    return sums.load() + terms.load()


@cute.jit
def store(
    acc: cute.Tensor,
    bias: list[cutlass.Numeric],
    swapped: cutlass.Constexpr[bool],
    epilogue: cutlass.Constexpr[Epilogue],
    target: cutlass.Constexpr[Target],
    place: Place,
    group: Int32,
) -> None:
    """Write a warpgroup's results to c, alternating between its two shared buffers."""
    sC, tmaC, mC, regular = target.sC, target.tmaC, target.mC, target.regular
    thread, width = cute.arch.thread_idx()[0] % WARPGROUP, cute.size(sC, mode=[1])
    leads = cute.arch.make_warp_uniform(thread // WARP) == 0
    to_shared, rC = register_copy(mC, width)
    pieces = cute.size(acc) // cute.size(rC)
    tCrC = to_shared.retile(rC)
    tCsC = to_shared.get_slice(thread).partition_D(sC)
    tSsC, tSgC = boxes(tmaC, sC, place)
    rAcc = cute.make_tensor(acc.iterator, cute.make_layout((cute.size(rC), pieces)))
    rFlat = cute.make_tensor(rC.iterator, cute.make_layout(cute.size(rC)))
    for piece in cutlass.range_constexpr(pieces):
        buffer = 2 * group + piece % 2
        if cutlass.const_expr(len(bias)):
            sums = _add_bias(rAcc[None, piece], piece * width, bias, swapped)
        else:
            sums = rAcc[None, piece].load()
        rFlat.store(epilogue(sums).to(mC.element_type))
        if leads:
            # The last tile may have ended in either buffer, so the first piece waits for both.
            cute.arch.cp_async_bulk_wait_group(min(piece, 1), read=True)
        cute.arch.barrier(barrier_id=1 + group, number_of_threads=WARPGROUP)
        cute.copy(to_shared, tCrC, tCsC[None, None, None, buffer])
        cute.arch.fence_view_async_shared()
        cute.arch.barrier(barrier_id=1 + group, number_of_threads=WARPGROUP)
        if not regular:
            corner = place[0], place[1] + piece * width, place[2]
            _store_by_element(sC[None, None, buffer], mC, corner, thread)
        elif leads:
            cute.copy(tmaC.atom, tSsC[None, buffer], tSgC[None, piece])
            cute.arch.cp_async_bulk_commit_group()


@cute.jit
def _store_by_element(sPiece: cute.Tensor, mC: cute.Tensor, place: Place, thread: Int32) -> None:
    """Write a piece of c with ordinary stores, for strides that TMA does not support."""
    width = cute.size(sPiece, mode=[1])
    for turn in cutlass.range(ROWS * width // WARPGROUP, unroll=4):
        at = turn * WARPGROUP + thread
        i, j = at // width, at % width
        if cutlass.const_expr(not by_rows(mC)):
            i, j = at % ROWS, at // ROWS
        row, column = Int64(place[0]) + i, Int64(place[1]) + j
        if (row < mC.shape[0]) & (column < mC.shape[1]):
            mC[row, column, Int64(place[2])] = sPiece[i, j]
