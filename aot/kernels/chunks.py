"""Load and store chunks of eight consecutive floats, on a GPU or the host.

A chunk is held as 32-bit words, so that the host's compiler never sees bfloat16 or FP8.
"""

import functools
from collections.abc import Sequence

import cutlass
import cutlass.cute as cute
from cutlass import BFloat16, Float8E4M3FN, Float8E5M2, Float16, Float32, Int64, Uint16, Uint32

from aot.kernels import conversions as cvt
from aot.model.spec import Signature

CHUNK = 8
WIDE = (Float16, BFloat16, Float32)
FP8 = (Float8E4M3FN, Float8E5M2)


def words_at(start: cute.Pointer, index: Int64, count: int) -> cute.Tensor:
    """The `index`th group of `count` words after `start`."""
    pointer = cute.recast_ptr(start, dtype=Uint32) + index * count
    return cute.make_tensor(pointer.align(min(4 * count, 16)), cute.make_layout(count))


def chunk_words(dtype: type[cutlass.Numeric]) -> int:
    return int(CHUNK * dtype.width // 32)


def load(tensor: cute.Tensor, chunk: Int64) -> cute.TensorSSA:
    """The words of a dense tensor's `chunk`th chunk."""
    return words_at(tensor.iterator, chunk, chunk_words(tensor.element_type)).load()


def store(tensor: cute.Tensor, index: Int64, words: Sequence[Uint32]) -> None:
    """Write the `index`th group of `len(words)` words of a dense tensor."""
    registers = cute.make_rmem_tensor(len(words), Uint32)
    for at, word in enumerate(words):
        registers[at] = word
    words_at(tensor.iterator, index, len(words)).store(registers.load())


def unpack(chunk: cute.TensorSSA, dtype: type[cutlass.Numeric], software: bool) -> list[Float32]:
    words = [Uint32(chunk[at]) for at in range(chunk_words(dtype))]
    if dtype is Float32:
        return [word.bitcast(Float32) for word in words]
    if dtype is Float16:
        return [Float32(Uint16(word >> by).bitcast(Float16)) for word in words for by in (0, 16)]
    if dtype in FP8:
        widen = cvt.e4m3x4_to_bf16x4 if dtype is Float8E4M3FN else cvt.e5m2x4_to_bf16x4
        words = [pair for word in words for pair in widen(word, software=software)]
    return [value for word in words for value in cvt.bf16x2_to_f32x2(word)]


def pack(values: Sequence[Float32], dtype: type[cutlass.Numeric], software: bool) -> list[Uint32]:
    each = 32 // dtype.width
    groups = [values[at : at + each] for at in range(0, len(values), each)]
    if dtype is Float32:
        return [value.bitcast(Uint32) for value in values]
    if dtype is Float16:
        halves = [[Uint32(Float16(value).bitcast(Uint16)) for value in pair] for pair in groups]
        return [low | high << 16 for low, high in halves]
    narrow = {
        BFloat16: cvt.f32x2_to_bf16x2,
        Float8E4M3FN: cvt.f32x4_to_e4m3x4,
        Float8E5M2: cvt.f32x4_to_e5m2x4,
    }[dtype]
    return [narrow(group, software=software) for group in groups]


def peak(loaded: Sequence[cute.TensorSSA], dtype: type[cutlass.Numeric]) -> Uint32:
    """Return the float32 bits of the largest magnitude in the chunks. NaN counts as the largest.

    It compares the packed bits, which sort like the floats. If it unpacked the values, the compiler
    would keep them for their later use, which takes twice as many registers.
    """
    words = [Uint32(chunk[at]) for chunk in loaded for at in range(chunk_words(dtype))]
    # Shifting drops the sign. The lower half of a word cannot change the order of upper halves.
    largest = functools.reduce(cutlass.max, (word << 1 for word in words))
    if dtype is Float32:
        return largest >> 1
    largest = functools.reduce(cutlass.max, (word << 17 for word in words), largest) >> 17
    if dtype is Float16:
        return Float32(Uint16(largest).bitcast(Float16)).bitcast(Uint32)
    return largest << 16


def check_dense(signature: Signature | None) -> None:
    """A trace cannot always tell a padded tensor from a dense one, but the manifest can."""
    for tensor in signature.tensors if signature else ():
        if tensor.order is None and tensor.shape[1:]:
            raise ValueError(f"{tensor.name} must be dense and row-major. Remove its layout.")


def check_matrix(
    name: str, tensor: cute.Tensor, dtypes: Sequence[type[cutlass.Numeric]], multiple: int
) -> None:
    """Raise `ValueError` for a tensor that `load` and `store` cannot address correctly."""
    if tensor.element_type not in dtypes:
        names = ", ".join(dtype.__name__ for dtype in dtypes)
        raise ValueError(f"{name} is {tensor.element_type.__name__}. Make it one of: {names}.")
    if cute.rank(tensor) != 2:
        raise ValueError(f"{name} has {cute.rank(tensor)} dimensions. Give it two.")
    if cute.get_divisibility(tensor.shape[1]) % multiple:
        raise ValueError(
            f"the rows of {name} must be a multiple of {multiple} long. "
            f"For a dynamic length, add `n % {multiple} == 0` to require."
        )
    outer, inner = tensor.stride
    # A dense row's stride has the same known divisibility as its length. A strided row's has none.
    dense = cute.get_divisibility(outer) == cute.get_divisibility(tensor.shape[1])
    if not cute.is_static(inner) or inner != 1 or not dense:
        raise ValueError(f"{name} must be dense and row-major. Remove its layout.")
    if tensor.iterator.alignment < 16:
        raise ValueError(f"{name} must be aligned to 16 bytes. Remove its align.")
