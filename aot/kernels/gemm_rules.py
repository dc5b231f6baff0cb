"""Validate a GEMM's manifest at compile time, so that no launch can hang or fault."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import cutlass.cute as cute
from cuda.bindings.driver import CUresult
from cutlass import BFloat16, Boolean, Float16, Float32, Int32, Int64
from cutlass._mlir.dialects import cuda

from aot.kernels.gemm_layouts import ROWS, TMA_BYTES, is_one, piece_width
from aot.model.dtypes import DTYPES

# The 128-byte swizzle repeats every eight rows, and is computed from the address.
_SWIZZLE_BYTES = 1024
_SIZES = {"m": (16, 32, 64, 128), "n": tuple(range(16, 257, 16)), "k": (64, 128, 256)}
_SPLITS = tuple(range(1, 9))  # Every Hopper GPU can run a cluster of 8 blocks.


class Tile(NamedTuple):
    m: int
    n: int
    k: int

    @property
    def swapped(self) -> bool:
        """Whether m is too small for wgmma's rows, so that the transpose of c is computed."""
        return self.m < ROWS

    def oriented(self) -> "Tile":
        """Return the tile as wgmma sees it."""
        return Tile(self.n, self.m, self.k) if self.swapped else self


def read_tile(tile: object) -> Tile:
    if not isinstance(tile, Mapping) or not _SIZES.keys() <= tile.keys():
        raise ValueError(f"tile is {tile!r}. Write one such as {{m: 128, n: 256, k: 64}}.")
    for name, sizes in _SIZES.items():
        _check_choice(f"tile.{name}", tile[name], sizes)
    found = Tile(tile["m"], tile["n"], tile["k"])
    if found.swapped:
        _check_choice(f"tile.m is under {ROWS}, and tile.n", found.n, (64, 128))
    return found


def _check_choice(name: str, value: object, choices: tuple[int, ...]) -> None:
    if type(value) is not int or value not in choices:
        raise ValueError(f"{name} is {value!r}. Choose from: {', '.join(map(str, choices))}.")


def partial_bytes(tile: Tile, split: int) -> int:
    """Return the size of the float32 sums that a block receives from the others that split k."""
    return (split - 1) * ROWS * tile.oriented().n * 4


def check_settings(arch: str, stages: object, split: object, epilogue: object) -> None:
    if arch != "sm_90a":
        raise ValueError(f"Gemm uses wgmma, which {arch} lacks. Write `arch: sm_90a`.")
    if type(stages) is not int or stages < 2:
        raise ValueError(
            f"stages is {stages!r}. A stage is freed only once the next is in use, "
            "so give 2 or more."
        )
    _check_choice("split_k", split, _SPLITS)
    if epilogue is not None and not callable(epilogue):
        raise ValueError(
            f"epilogue is {epilogue!r}. Write one such as {{expr: 'acc * 2', args: [acc]}}."
        )


def check_storage(storage: Any, tile: Tile, stages: int, split: int, dtype: Any) -> None:
    rows, columns, _ = tile.oriented()
    pieces = 2 * rows * piece_width(columns, dtype) * dtype.width // 8
    barriers = 8 * stages, 8, f"{{dtype: int64, count: {stages}}}"
    needs = {
        "a": _buffer("float16", stages, tile.m, tile.k),
        "b": _buffer("float16", stages, tile.n, tile.k),
        "c": _buffer("uint8", max(pieces, partial_bytes(tile, split))),
        "barriers.full": barriers,
        "barriers.empty": barriers,
    }
    if split > 1:
        needs["barriers.sums"] = 8, 8, "{dtype: int64, count: 1}"
    name = f"{tile.m}x{tile.n}x{tile.k} tile" + (f" with split_k {split}" if split > 1 else "")
    for path, (size, align, example) in needs.items():
        found = _array(storage, path)
        if found is None or found[0] < size or found[1] < align:
            has = "is no array" if found is None else "has {} bytes aligned to {}".format(*found)
            raise ValueError(
                f"storage.{path} {has}, and {stages} stages of a {name} "
                f"need {size} bytes aligned to {align}. Declare it as {example}."
            )


def _buffer(dtype: str, *count: int) -> tuple[int, int, str]:
    example = f"{{dtype: {dtype}, count: {list(count)}, align: {_SWIZZLE_BYTES}}}"
    return DTYPES[dtype].size * math.prod(count), _SWIZZLE_BYTES, example


def _array(member: Any, path: str) -> tuple[int, int] | None:
    """Return the size and alignment in bytes of a struct's array, from the DSL's private fields."""
    align = 0
    for name in path.split("."):
        field = getattr(member, "_annotations", {}).get(name)
        if field is None:
            return None
        member, align = field.dtype, field.align
    is_array = isinstance(member, type) and issubclass(member, cute.struct.MemRange)
    return (member.size_in_bytes, align) if is_array else None


def check_tensors(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor) -> None:
    tensors = {"a": a, "b": b, "c": c}
    for name, tensor in tensors.items():
        if not isinstance(tensor, cute.Tensor) or not 2 <= cute.rank(tensor) <= 3:
            raise ValueError(f"args.{name} must be a matrix or a batch: give it 2 or 3 dimensions.")
        if cute.rank(tensor) > cute.rank(c):
            raise ValueError(f"args.{name} is a batch, and c is not. Give c its first dimension.")
        if tensor.iterator.alignment < TMA_BYTES:
            raise ValueError(f"args.{name} must be aligned to {TMA_BYTES} bytes. Raise its align.")
        if not any(map(is_one, tensor.stride[-2:])):
            raise ValueError(
                f"args.{name} has its batch innermost. For a batch of column-major matrices, "
                "write `layout: [2, 0, 1]`."
            )
    if a.element_type not in (Float16, BFloat16) or b.element_type is not a.element_type:
        raise ValueError("args.a and args.b must both be float16, or both bfloat16.")
    if c.element_type not in (Float16, BFloat16, Float32):
        raise ValueError("args.c must be float16, bfloat16 or float32.")
    _check_shapes(a.shape, b.shape, c.shape)
    _check_strides("a", a, "mk")
    _check_strides("b", b, "kn")


def check_bias(bias: object, c: cute.Tensor) -> None:
    if bias is None:
        return
    if not isinstance(bias, cute.Tensor) or cute.rank(bias) != 1:
        raise ValueError("args.bias must be a vector. Give it the shape [n].")
    if bias.element_type not in (Float16, BFloat16, Float32):
        raise ValueError("args.bias must be float16, bfloat16 or float32.")
    _check_equal([(bias.shape[0], c.shape[-1])], "args.bias does not match c. Write it as [n].")


def _check_shapes(a: tuple[Any, ...], b: tuple[Any, ...], c: tuple[Any, ...]) -> None:
    batches = [(shape[0], c[0]) for shape in (a, b) if len(shape) == 3]
    _check_equal(
        [(a[-2], c[-2]), (b[-1], c[-1]), (a[-1], b[-2]), *batches],
        "the shapes in args do not multiply. "
        "Write a as [l, m, k], b as [l, k, n] and c as [l, m, n].",
    )


def _check_equal(pairs: list[tuple[Any, Any]], message: str) -> None:
    differ = Boolean(False)
    for pair in pairs:
        if len({size if isinstance(size, int) else None for size in pair}) > 1:
            raise ValueError(message)
        differ |= Int64(pair[0]) != Int64(pair[1])
    # The compile cannot see dimension names, so `b` declared as [n, k] is caught only at launch.
    cuda.return_if_error([(Int32(differ) * int(CUresult.CUDA_ERROR_INVALID_VALUE)).ir_value()])


def _check_strides(name: str, tensor: cute.Tensor, dimensions: str) -> None:
    step = TMA_BYTES * 8 // tensor.element_type.width
    inner = -1 if is_one(tensor.stride[-1]) else -2
    others = list(tensor.stride)
    del others[inner]
    if any(cute.get_divisibility(stride) % step for stride in others):
        raise ValueError(
            f"the strides of {name} must be multiples of {TMA_BYTES} bytes. Give it a row or "
            f"column layout, and add `{dimensions[inner]} % {step} == 0` to require."
        )
