"""The kernel behind `expr`, for the GPU and the host.

Elements are numbered in the first output's memory order and taken a vector at a time. A vector
that would cross the end of a row, or of the whole, is taken an element at a time instead.
"""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cutlass.cute as cute
from cutlass import Int64
from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm

from aot.arch import HOST
from aot.dtypes import DTYPES
from aot.expr.program import check
from aot.expr.promotion import computed_in
from aot.expr.syntax import parse
from aot.kernels.pointwise_flow import Index, branch, divide, least, loop, reciprocal
from aot.kernels.pointwise_function import to_lanes
from aot.kernels.pointwise_lanes import Lanes, element_type
from aot.kernels.pointwise_math import run
from aot.kernels.pointwise_space import Factor, Product, Space
from aot.spec import Signature, Tensor

_VECTOR_BYTES = 16


class Pointwise:
    """`threads` is the size of a block, and `vectors` how many each thread takes."""

    def __init__(
        self,
        signature: Signature,
        expr: Mapping[str, str],
        broadcast: Mapping[str, Sequence[int | None]],
        arch: str,
        threads: int = 128,
        vectors: int = 1,
    ) -> None:
        if type(threads) is not int or threads not in range(32, 1025, 32):
            raise ValueError(f"threads is {threads!r}. Use a multiple of 32, up to 1024.")
        if type(vectors) is not int or not 1 <= vectors <= 8:
            raise ValueError(f"vectors is {vectors!r}. Use a whole number from 1 to 8.")
        self.signature, self.threads, self.vectors = signature, threads, vectors
        self.on_host = arch == HOST
        self.program = check({name: parse(text) for name, text in expr.items()}, signature)
        self.space = Space.of(signature, broadcast)
        self.tensors = {t.name: t for t in signature.tensors if t.name in broadcast}
        sizes = [
            DTYPES[t.dtype].size
            for n, t in self.tensors.items()
            if self.space.strides[n][0] is not None
        ]
        self.lanes = _VECTOR_BYTES // max(sizes)
        if len(self.space.sizes) > 1 and all(isinstance(f, int) for f in self.space.sizes[0]):
            row = math.prod(f for f in self.space.sizes[0] if isinstance(f, int))
            # In a short row, too many vectors would cross its end.
            self.lanes = math.gcd(self.lanes, row) if row < 32 * self.lanes else self.lanes

    @property
    def exported(self) -> Signature:
        """Half scalars arrive as float32, as the host's libgcc may have no way to round them."""
        args = (
            arg if isinstance(arg, Tensor) else replace(arg, dtype=computed_in(arg.dtype))
            for arg in self.signature.args
        )
        return replace(self.signature, args=tuple(args))

    def __call__(self, *args: Any) -> None:
        """Takes the signature's arguments, then the stream."""
        values: dict[Factor, Any] = {}
        for arg, value in zip(self.signature.args, args[:-1], strict=True):
            if isinstance(arg, Tensor) and arg.name in self.tensors:
                values[arg.name, _ADDRESS] = Int64(value.iterator.toint())
                for axis, size in enumerate(arg.shape):
                    if isinstance(size, str):
                        values[size] = Int64(value.shape[axis])
                    if arg.order is None:
                        values[arg.name, axis] = Int64(value.stride[axis])
            elif arg.name in self.program.inputs:
                values[arg.name, _ADDRESS] = value
        sizes = [_evaluate(size, values) for size in self.space.sizes]
        for axis, size in enumerate(sizes[:-1]):
            if not isinstance(size, int):
                values["", axis] = reciprocal(size)

        if self.on_host:
            walk = _Walk(self, values)
            loop(0, walk.total, self.lanes, walk.take)
            return
        per_block = self.threads * self.vectors * self.lanes
        blocks, _ = divide(functools.reduce(operator.mul, sizes) + (per_block - 1), per_block)
        self._keys = list(values)
        self.pointwise(list(values.values())).launch(
            grid=(blocks, 1, 1), block=(self.threads, 1, 1), stream=args[-1]
        )

    @cute.kernel(preprocess=False)
    def pointwise(self, values: list[Any]) -> None:
        walk = _Walk(self, dict(zip(self._keys, values, strict=True)))
        step = self.threads * self.lanes
        first = Int64(cute.arch.block_idx()[0]) * (step * self.vectors)
        first += Int64(cute.arch.thread_idx()[0] * self.lanes)
        if self.vectors == 1:
            walk.take(first)
        else:
            walk.take_several(first, step, self.vectors)


# In place of a dimension, in the key of a tensor's address or a scalar's value.
_ADDRESS = -1


def _evaluate(product: Product, values: Mapping[Factor, Any]) -> Index:
    factors = [factor if isinstance(factor, int) else values[factor] for factor in product]
    return functools.reduce(operator.mul, factors) if factors else 1


class _Walk:
    """One call's loads and stores. A place is an element's number, then its coordinates."""

    def __init__(self, kernel: Pointwise, values: Mapping[Factor, Any]) -> None:
        self.kernel, self.space, self.values = kernel, kernel.space, values
        self.sizes = [_evaluate(size, values) for size in self.space.sizes]
        self.total = functools.reduce(operator.mul, self.sizes)
        self.whole_rows = self.space.is_multiple(self.space.sizes[0], kernel.lanes)

    def take(self, position: Index) -> None:
        place, lanes = self.place(position), self.kernel.lanes

        def singly() -> None:
            if not self.whole_rows:
                stop = least(position + lanes, self.total)
                loop(position, stop, 1, lambda one: self.compute([self.place(one)], 1))

        branch(self.fits(place), lambda: self.compute([place], lanes), singly)

    def take_several(self, first: Index, step: int, count: int) -> None:
        """All loads come before any arithmetic, so more of them are in flight."""
        places = [self.place(first + index * step) for index in range(count)]
        branch(
            functools.reduce(operator.and_, map(self.fits, places)),
            lambda: self.compute(places, self.kernel.lanes),
            lambda: loop(first, first + count * step, step, self.take),
        )

    def place(self, position: Index) -> list[Index]:
        place, rest = [position], position
        for axis, size in enumerate(self.sizes[:-1]):
            rest, coordinate = divide(rest, size, self.values.get(("", axis)))
            place.append(coordinate)
        return [*place, rest]

    def fits(self, place: Sequence[Index]) -> Any:
        inside = place[0] < self.total
        if self.whole_rows:
            return inside
        return inside & (place[1] + self.kernel.lanes <= self.sizes[0])

    def compute(self, places: Sequence[Sequence[Index]], count: int) -> None:
        kernel, program = self.kernel, self.kernel.program
        scalars = {}
        for arg in kernel.signature.args:
            if arg.name in program.inputs and arg.name not in kernel.tensors:
                value = to_lanes(self.values[arg.name, _ADDRESS], count)
                scalars[arg.name] = value if value.dtype == arg.dtype else value.to(arg.dtype)
        read = [tensor for name, tensor in kernel.tensors.items() if name in program.inputs]
        loaded = [{t.name: _Access(self, t, place, count).load() for t in read} for place in places]
        for place, inputs in zip(places, loaded, strict=True):
            results = run(program.steps, inputs | scalars, count)
            for name, step in program.outputs.items():
                _Access(self, kernel.tensors[name], place, count).store(results[step])


class _Access:
    """`count` elements of one tensor, from one place on."""

    def __init__(self, walk: _Walk, tensor: Tensor, place: Sequence[Index], count: int) -> None:
        space, size = walk.space, DTYPES[tensor.dtype].size
        strides = space.strides[tensor.name]
        self.dtype, self.count, self.size = tensor.dtype, count, size
        self.stored = "uint8" if tensor.dtype == "bool" else tensor.dtype
        self.pointer_type = llvm.PointerType.get(0 if walk.kernel.on_host else 1)
        self.step = 0 if strides[0] is None else _evaluate(strides[0], walk.values)
        if flat := space.is_flat(tensor.name):
            offset = place[0]
        else:
            pairs = zip(place[1:], strides, strict=True)
            offset = sum(at * _evaluate(s, walk.values) for at, s in pairs if s is not None)
        self.address = walk.values[tensor.name, _ADDRESS] + offset * size

        # Whether one instruction can move them all: known now, or an Int64 comparison.
        self.together: Any = strides[0] == () and count > 1
        self.align = size if walk.kernel.on_host else size * count
        if self.together and not walk.kernel.on_host:
            rows = all(s is None or space.is_multiple(s, count) for s in strides[1:])
            if tensor.align < self.align or not (flat or (rows and walk.whole_rows)):
                self.together = (self.address & (self.align - 1)) == 0

    def pointer(self, lane: int) -> Any:
        address = self.address + self.step * (lane * self.size) if lane else self.address
        return llvm.inttoptr(self.pointer_type, address.ir_value())

    def load(self) -> Lanes:
        element = element_type(self.stored)
        whole = ir.VectorType.get([self.count], element)
        # A GPU would move a vector of bytes one by one, so they go as wider integers.
        moved = _words(self.count * self.size)

        def apart() -> Any:
            if isinstance(self.step, int) and self.step == 0:
                one = llvm.load(element, self.pointer(0), alignment=self.size)
                return Lanes.splat(one, self.stored, self.count).value
            pointers = map(self.pointer, range(self.count))
            each = [llvm.load(element, pointer, alignment=self.size) for pointer in pointers]
            return Lanes.of(each, self.stored).value

        def together() -> Any:
            return llvm.bitcast(whole, llvm.load(moved, self.pointer(0), alignment=self.align))

        lanes = Lanes(branch(self.together, together, apart, [whole]), self.stored, self.count)
        return lanes.to("bool") if self.dtype == "bool" else lanes

    def store(self, lanes: Lanes) -> None:
        lanes = lanes.to("uint8") if self.dtype == "bool" else lanes

        def apart() -> None:
            for lane, value in enumerate(lanes.elements):
                llvm.store(value, self.pointer(lane), alignment=self.size)

        def together() -> None:
            words = llvm.bitcast(_words(self.count * self.size), lanes.value)
            llvm.store(words, self.pointer(0), alignment=self.align)

        branch(self.together, together, apart)


def _words(size: int) -> Any:
    if size <= 4:
        return ir.IntegerType.get_signless(8 * size)
    return ir.VectorType.get([size // 4], ir.IntegerType.get_signless(32))
