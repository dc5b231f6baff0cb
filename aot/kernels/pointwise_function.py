"""Turn an expression into a function that a kernel can call, such as a score mod or epilogue."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import cutlass
import cutlass.cute as cute
from cutlass._mlir import ir
from cutlass._mlir.dialects import arith

from aot.base.digests import digest_json
from aot.expr.graph import Graph, check_names
from aot.expr.program import uses
from aot.expr.promotion import SUPPORTED, Type, Weight
from aot.expr.syntax import ExpressionError, parse
from aot.kernels.pointwise_lanes import Lanes, element_type
from aot.kernels.pointwise_math import run
from aot.model.dtypes import DTYPES

_DTYPES = {getattr(cutlass, DTYPES[name].dsl): name for name in SUPPORTED}


class Function:
    """Takes the DSL's scalars, `TensorSSA` values and Python numbers, by position or by name.

    The result is a `TensorSSA` if any argument is one, and has the dtype that torch would give.
    """

    def __init__(self, args: Sequence[str], text: str) -> None:
        self.args, self.text, self._tree = tuple(args), text, parse(text)
        check_names(self._tree, self.args)

    def __repr__(self) -> str:
        # The DSL puts this in the symbol of a kernel that takes the function as an argument.
        return f"expr_{digest_json([self.args, self.text])[:16]}"

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        given = dict(zip(self.args, positional, strict=False), **named)
        if len(positional) + len(named) != len(self.args) or given.keys() != set(self.args):
            passed = ", ".join([f"{len(positional)} by position", *named])
            raise TypeError(
                f"{self.text!r} has the args {', '.join(self.args)}, and the call gives {passed}."
            )
        used = {use.name for use in uses(self._tree)}
        shape = _shape([value for value in given.values() if isinstance(value, cute.TensorSSA)])
        count = 1 if shape is None else cute.size(shape)

        graph, inputs, values = Graph(), {}, {}
        for name, value in given.items():
            if isinstance(value, bool | int | float):
                values[name] = graph.literal(value)
            elif name in used:
                if isinstance(value, cute.TensorSSA) and value.shape != shape:
                    value = value.broadcast_to(shape)
                inputs[name] = to_lanes(value, count)
                # Promote scalars like tensors, so that scalar and vector calls agree.
                values[name] = graph.input(name, Type(inputs[name].dtype, Weight.TENSOR))
        try:
            result = graph.expression(self._tree, values.__getitem__)
        except ExpressionError as error:
            raise TypeError(error.show(self.text)) from None
        dtype, weight = result.type
        if (dtype, weight) == ("float64", Weight.LITERAL):
            dtype = "float32"
        step = graph.convert(result, dtype).step
        lanes = run(graph.needed([step]), inputs, count)[step]

        type = getattr(cutlass, DTYPES[dtype].dsl)
        if shape is None:
            return type(_bitcast(lanes.elements[0], type.mlir_type))
        vector = _bitcast(lanes.value, ir.VectorType.get([count], type.mlir_type))
        return cute.TensorSSA(vector, shape, type)


def to_lanes(value: Any, count: int) -> Lanes:
    """A `TensorSSA` of `count` elements, or a scalar in every lane."""
    is_vector = isinstance(value, cute.TensorSSA)
    if not is_vector and not isinstance(value, cutlass.Numeric | ir.Value):
        raise TypeError(f"an expression takes scalars and TensorSSA values, and not {value!r}.")
    value = value if is_vector else cutlass.as_numeric(value)
    if (dtype := _DTYPES.get(value.dtype)) is None:
        raise TypeError(f"expressions do not support {value.dtype}. Convert it to Float32.")
    if is_vector:
        return Lanes(_bitcast(value, ir.VectorType.get([count], element_type(dtype))), dtype, count)
    return Lanes.splat(_bitcast(value.ir_value(), element_type(dtype)), dtype, count)


def _bitcast(value: Any, type: Any) -> Any:
    return value if value.type == type else arith.bitcast(type, value)


def _shape(vectors: Sequence[Any]) -> Any:
    """The shape that the DSL's own operators would broadcast to. None if there is no vector."""
    shapes = [vector.shape for vector in vectors]
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0] if shapes else None
    return functools.reduce(
        operator.add, (cute.zeros_like(v, cutlass.Int32) for v in vectors)
    ).shape
