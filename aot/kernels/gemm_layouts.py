"""The layouts of the GEMM's matrices in global memory, shared memory and registers."""

import math
from typing import Any

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Float32, Int32, Int64
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, warp, warpgroup

WARP, WARPGROUP = 32, 128
ROWS = 64  # The rows of one wgmma instruction.
# TMA takes only addresses and strides that are multiples of this.
TMA_BYTES = 16

Place = tuple[Int32, Int32, Int32]  # the row, column and batch of an element


def is_one(value: object) -> bool:
    """Whether a size or stride is known at compile time to be 1."""
    return isinstance(value, int) and value == 1


def batch_last(tensor: cute.Tensor, first: int, second: int) -> cute.Tensor:
    """Return a view with the dimensions (first, second, batch). A matrix has a batch of 1."""
    # Fixed sizes become run-time values too. The DSL would drop a dimension that it knows to be 1
    # from the TMA box, and the copy would then fault.
    shape = [Int32(tensor.shape[i]).ir_value() for i in (first, second)]
    stride = [Int64(tensor.stride[i]).ir_value() for i in (first, second)]
    inner = -1 if is_one(tensor.stride[-1]) else -2
    stride[(first, second).index(inner)] = 1
    single = cute.rank(tensor) == 2 or is_one(tensor.shape[0])
    shape.append(1 if single else Int32(tensor.shape[0]).ir_value())
    stride.append(0 if single else Int64(tensor.stride[0]).ir_value())
    return cute.make_tensor(tensor.iterator, cute.make_layout(tuple(shape), stride=tuple(stride)))


def by_rows(tensor: cute.Tensor) -> bool:
    """Whether the second mode is the contiguous one, and not the first."""
    return is_one(tensor.stride[1])


def describable(mC: cute.Tensor) -> tuple[Boolean, cute.Tensor]:
    """Return whether TMA can write c, and a view of c that gives a valid descriptor either way."""
    step, inner = TMA_BYTES * 8 // mC.element_type.width, int(by_rows(mC))
    regular = Boolean(True)
    for value in (mC.shape[inner], mC.stride[1 - inner], mC.stride[2]):
        regular &= (Int64(value) >= 0) & (Int64(value) & (step - 1) == 0)
    stride = tuple(1 if i == inner else Int64(s) * Int64(regular) for i, s in enumerate(mC.stride))
    return regular, cute.make_tensor(mC.iterator, cute.make_layout(mC.shape, stride=stride))


def piece_width(columns: int, dtype: Any) -> int:
    """Return how many of a tile's columns are written to c at a time."""
    return math.gcd(columns, 1024 // dtype.width)


def make_tma(op: Any, tensor: cute.Tensor, size: tuple[int, int], buffers: int) -> cpasync.TmaInfo:
    """Create a TMA copy between tiles of `tensor` and swizzled buffers of the same major mode."""
    major, order = ("K", (0, 1, 2)) if by_rows(tensor) else ("MN", (1, 0, 2))
    swizzle = math.gcd(size[by_rows(tensor)] * tensor.element_type.width // 8, 128)
    kind = warpgroup.SmemLayoutAtomKind[f"{major}_SW{swizzle}"]
    atom = warpgroup.make_smem_layout_atom(kind, tensor.element_type)
    layout = cute.tile_to_shape(atom, (*size, buffers), order)
    # A TMA descriptor cannot have an empty dimension, so use 1. Nothing is read when k is 0.
    shape = tuple(s if isinstance(s, int) else cutlass.max(s, 1) for s in tensor.shape)
    described = cute.make_tensor(tensor.iterator, cute.make_layout(shape, stride=tensor.stride))
    return cpasync.make_tiled_tma_atom(op, described, layout, size)


def view(field: Any, tma: cpasync.TmaInfo) -> cute.Tensor:
    """View a field of the storage struct as the shared memory buffers of a TMA copy."""
    return field.get_tensor(tma.smem_layout.outer, tma.smem_layout.inner, tma.atom.value_type)


def boxes(tma: cpasync.TmaInfo, buffers: cute.Tensor, place: Place) -> tuple[cute.Tensor, ...]:
    """Partition a TMA copy into shared (box, buffer) and global (box, column) sides.

    The global side is the row of boxes that starts at `place`. A single matrix serves every batch.
    """
    row, column, batch = place
    matrix = tma.tma_tensor[None, None, 0 if is_one(tma.tma_tensor.shape[2]) else batch]
    size = cute.size(buffers, mode=[0]), cute.size(buffers, mode=[1])
    divided = cute.flat_divide(cute.domain_offset((row, column), matrix), size)
    sides = cute.group_modes(buffers, 0, 2), cute.group_modes(divided[None, None, 0, None], 0, 2)
    return tuple(cpasync.tma_partition(tma.atom, 0, cute.make_layout(1), *sides))


def make_mma(dtype: Any, columns: int, a_by_rows: bool, b_by_rows: bool) -> cute.TiledMma:
    """Create one warpgroup's MMA, with both operands in shared memory."""
    a, b = (OperandMajorMode.K if k else OperandMajorMode.MN for k in (a_by_rows, b_by_rows))
    source = warpgroup.OperandSource.SMEM
    return cute.make_tiled_mma(
        warpgroup.MmaF16BF16Op(dtype, Float32, (ROWS, columns, 16), source, a, b)
    )


def register_copy(mC: cute.Tensor, width: int) -> tuple[cute.TiledCopy, cute.Tensor]:
    """The copy of a piece from wgmma's layout to shared memory, and the registers that it reads."""
    dtype = mC.element_type
    op = cute.nvgpu.CopyUniversalOp()
    if dtype.width == 16:
        op = warp.StMatrix8x8x16bOp(transpose=not by_rows(mC), num_matrices=4)
    # Each further 8 columns add 4 registers, so a piece is laid out as a narrower product's result.
    narrow = make_mma(cutlass.Float16, width, True, True)
    registers = cute.make_rmem_tensor(narrow.partition_shape_C((ROWS, width)), dtype)
    return cute.make_tiled_copy_C(cute.make_copy_atom(op, dtype), narrow), registers
