"""Vectors of one dtype in the compiler's IR, and the conversions between dtypes.

The DSL's own operators promote by other rules than torch's, and leave the meaning of signed `%`
open, so expressions are built from the IR's operations. A narrow float is held as its bits.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cutlass import Float32, Uint32
from cutlass._mlir import ir
from cutlass._mlir.dialects import arith, llvm, vector

from aot.arch import HOST, split_arch
from aot.dtypes import DTYPES
from aot.expr.promotion import FLOATS, NARROW, limits
from aot.expr.syntax import Number
from aot.kernels import conversions, minifloat

_FORMATS = {
    "float16": minifloat.Format(5, 10, 0x7BFF, infinite=True),
    "bfloat16": minifloat.BF16,
    "float8_e4m3fn": minifloat.E4M3,
    "float8_e5m2": minifloat.E5M2,
}
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def chip() -> int:
    """The target's compute capability, as 90 for sm_90a, or 0 for the host."""
    return split_arch(os.environ.get("AOT_ARCH", HOST))[0]


def element_type(dtype: str) -> Any:
    if dtype in ("float32", "float64"):
        return ir.F32Type.get() if dtype == "float32" else ir.F64Type.get()
    return ir.IntegerType.get_signless(1 if dtype == "bool" else DTYPES[dtype].bits)


def _arithmetic(on_floats: Any, on_integers: Any) -> Callable[["Lanes", "Operand"], "Lanes"]:
    def method(self: "Lanes", other: "Operand") -> "Lanes":
        return self.apply(on_floats if self.is_float else on_integers, other)

    return method


@dataclass(frozen=True, eq=False)
class Lanes:
    value: Any
    dtype: str
    count: int

    @classmethod
    def of(cls, elements: Sequence[Any], dtype: str) -> "Lanes":
        type = ir.VectorType.get([len(elements)], element_type(dtype))
        return cls(vector.from_elements(type, list(elements)), dtype, len(elements))

    @classmethod
    def splat(cls, element: Any, dtype: str, count: int) -> "Lanes":
        type = ir.VectorType.get([count], element_type(dtype))
        return cls(vector.broadcast(type, element), dtype, count)

    @classmethod
    def constant(cls, number: Number, dtype: str, count: int) -> "Lanes":
        element = element_type(dtype)
        if dtype in ("float32", "float64"):
            attribute = ir.FloatAttr.get(element, float(number))
        else:
            half = 1 << element.width - 1
            attribute = ir.IntegerAttr.get(element, (int(number) + half) % (2 * half) - half)
        return cls.splat(arith.ConstantOp(element, attribute).result, dtype, count)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    @property
    def elements(self) -> list[Any]:
        return [vector.extract(self.value, [], [index]) for index in range(self.count)]

    def like(self, other: "Operand") -> "Lanes":
        return other if isinstance(other, Lanes) else Lanes.constant(other, self.dtype, self.count)

    def apply(self, operation: Any, *others: "Operand") -> "Lanes":
        values = [self.like(other).value for other in others]
        return Lanes(operation(self.value, *values), self.dtype, self.count)

    def cast(self, operation: Any, dtype: str) -> "Lanes":
        type = ir.VectorType.get([self.count], element_type(dtype))
        value = self.value if type == self.value.type else operation(type, self.value)
        return Lanes(value, dtype, self.count)

    def ptx(self, text: str, *others: "Operand") -> "Lanes":
        """A float32 instruction on each lane."""
        rows = zip(self.elements, *(self.like(other).elements for other in others), strict=True)
        registers = "=f,f" + ",f" * len(others)
        results = [llvm.inline_asm(ir.F32Type.get(), list(row), text, registers) for row in rows]
        return Lanes.of(results, "float32")

    def compare(self, operator: str, other: "Operand") -> "Lanes":
        name, operands = _PREDICATES[operator], (self.value, self.like(other).value)
        if self.is_float:
            name = ("u" if name == "ne" else "o") + name
            value = arith.cmpf(getattr(arith.CmpFPredicate, name.upper()), *operands)
        else:
            name = name if name in ("eq", "ne") else "us"[self.is_signed] + name
            value = arith.cmpi(getattr(arith.CmpIPredicate, name), *operands)
        return Lanes(value, "bool", self.count)

    def unless(self, condition: "Lanes", other: "Operand") -> "Lanes":
        """These values, with `other` where `condition` holds."""
        return self.apply(lambda own, new: arith.select(condition.value, new, own), other)

    __add__ = _arithmetic(arith.addf, arith.addi)
    __sub__ = _arithmetic(arith.subf, arith.subi)
    __mul__ = _arithmetic(arith.mulf, arith.muli)
    __truediv__ = _arithmetic(arith.divf, None)
    __and__ = _arithmetic(None, arith.andi)
    __or__ = _arithmetic(None, arith.ori)
    __xor__ = _arithmetic(None, arith.xori)

    def __neg__(self) -> "Lanes":
        return self.apply(arith.negf) if self.is_float else self.like(0) - self

    def reinterpret(self, dtype: str) -> "Lanes":
        return self.cast(arith.bitcast, dtype)

    def to(self, dtype: str) -> "Lanes":
        """A narrow float converts to and from float32 only."""
        if self.dtype in NARROW:
            return _widen(self)
        if dtype in NARROW:
            return _narrow(self, dtype)
        if dtype == "bool":
            return self.compare("!=", 0)
        if dtype in FLOATS:
            if self.is_float:
                return self.cast(arith.extf if dtype == "float64" else arith.truncf, dtype)
            return self.cast(arith.sitofp if self.is_signed else arith.uitofp, dtype)
        if self.is_float:
            return _truncate(self, dtype)
        if element_type(dtype).width < element_type(self.dtype).width:
            return self.cast(arith.trunci, dtype)
        return self.cast(arith.extsi if self.is_signed else arith.extui, dtype)


Operand = Lanes | Number


def _truncate(x: Lanes, dtype: str) -> Lanes:
    """The IR leaves a float that does not fit undefined, so each such case is chosen here."""
    wide = dtype if DTYPES[dtype].bits >= 32 else "int32"
    least, greatest = limits(wide)
    whole = x.cast(arith.fptosi if least else arith.fptoui, wide)
    whole = whole.unless(x.compare("<=", least), least)
    whole = whole.unless(x.compare(">=", greatest + 1), greatest)
    return whole.unless(x.compare("!=", x), 0).to(dtype)


def _words(codes: Lanes) -> list[Uint32]:
    """Bytes, four to a word."""
    padded = Lanes.of(codes.elements + codes.elements[:1] * (-codes.count % 4), "uint8")
    type = ir.VectorType.get([padded.count // 4], element_type("uint32"))
    words = Lanes(vector.bitcast(type, padded.value), "uint32", padded.count // 4)
    return [Uint32(word) for word in words.elements]


def _unpack(words: Sequence[Uint32], dtype: str, count: int) -> Lanes:
    total = len(words) * 4 // DTYPES[dtype].size
    packed = Lanes.of([word.ir_value() for word in words], "uint32")
    type = ir.VectorType.get([total], element_type(dtype))
    codes = Lanes(vector.bitcast(type, packed.value), dtype, total)
    return codes if total == count else Lanes.of(codes.elements[:count], dtype)


def _widen(x: Lanes) -> Lanes:
    if x.dtype == "bfloat16":
        return x.cast(arith.extui, "uint32").apply(arith.shli, 16).reinterpret("float32")
    if x.dtype == "float16" and chip():
        halves = arith.bitcast(ir.VectorType.get([x.count], ir.F16Type.get()), x.value)
        return Lanes(halves, x.dtype, x.count).cast(arith.extf, "float32")
    if chip() >= 89:
        is_e4m3 = x.dtype == "float8_e4m3fn"
        widen = conversions.e4m3x4_to_bf16x4 if is_e4m3 else conversions.e5m2x4_to_bf16x4
        return _widen(_unpack([w for word in _words(x) for w in widen(word)], "bfloat16", x.count))
    codes = x.cast(arith.extui, "uint32").elements
    values = [minifloat.decode(Uint32(code), _FORMATS[x.dtype]) for code in codes]
    return Lanes.of([value.ir_value() for value in values], "float32")


def _narrow(x: Lanes, dtype: str) -> Lanes:
    if chip() and DTYPES[dtype].bits == 16:
        half = ir.F16Type.get() if dtype == "float16" else ir.BF16Type.get()
        halves = arith.truncf(ir.VectorType.get([x.count], half), x.value)
        return Lanes(halves, dtype, x.count).reinterpret(dtype)
    if chip() < 89:
        codes = [minifloat.encode(Float32(value), _FORMATS[dtype]) for value in x.elements]
        return Lanes.of([code.ir_value() for code in codes], "uint32").cast(arith.trunci, dtype)

    # The instruction saturates and torch does not. In both formats overflow is the next code.
    is_e4m3 = dtype == "float8_e4m3fn"
    narrow = conversions.f32x4_to_e4m3x4 if is_e4m3 else conversions.f32x4_to_e5m2x4
    values = [Float32(value) for value in x.elements]
    values += values[:1] * (-x.count % 4)
    words = [narrow(values[start : start + 4]) for start in range(0, len(values), 4)]
    # Half a step past the largest value. A tie goes to the even code.
    operator, edge = (">", 464) if is_e4m3 else (">=", 61440)
    size = (x.reinterpret("int32") & 0x7FFFFFFF).reinterpret("float32")
    overflow = size.compare(operator, edge).to("uint8")
    return (_unpack(words, "uint8", x.count) + overflow).reinterpret(dtype)
