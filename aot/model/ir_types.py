"""Read the parameters of a recorded entry function from the text of their MLIR types."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from aot.model.dtypes import DTYPES

_DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "i1": "bool",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "f8E8M0FNU": "float8_e8m0fnu",
    **{f"{u}i{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
_MEMORY = re.compile(
    r"!cute\.(memref|ptr)<(\w+), (?:gmem|generic)(?:, align<(\d+)>)?"
    r'(?:, "\(?([^()]*)\)?:\(?([^()]*)\)?")?>'
)


class Dynamic(NamedTuple):
    """A size or a stride that is known only at run time."""

    bits: int
    multiple: int


@dataclass(frozen=True)
class IrType:
    kind: str  # "tensor", "pointer", "scalar" or "stream"
    dtype: str = ""  # MLIR's integers have no sign, so `int8` may also be `uint8` or `bool`
    align: int = 0
    shape: tuple[int | Dynamic, ...] = ()
    strides: tuple[int | Dynamic, ...] = ()


def parse_type(text: str) -> IrType:
    """Raises `ValueError` for a type that no argument of a manifest has.

    >>> parse_type('!cute.memref<bf16, gmem, align<16>, "(?,8):(?{i64 div=8},1)">').strides
    (Dynamic(bits=64, multiple=8), 1)
    """
    if text == "!cuda.stream":
        return IrType("stream")
    if text in _DTYPES:
        return IrType("scalar", _DTYPES[text])
    match = _MEMORY.fullmatch(text)
    if not match or match[2] not in _DTYPES:
        raise ValueError(f"it takes a {text}, which a manifest cannot describe")
    dtype = _DTYPES[match[2]]
    align = int(match[3] or DTYPES[dtype].size)
    if match[1] == "ptr":
        return IrType("pointer", dtype, align)
    return IrType("tensor", dtype, align, _leaves(match[4]), _leaves(match[5]))


def _leaves(text: str) -> tuple[int | Dynamic, ...]:
    def leaf(item: str) -> int | Dynamic:
        if not item.startswith("?"):
            return int(item)
        multiple = re.search(r"div=(\d+)", item)
        return Dynamic(64 if "i64" in item else 32, int(multiple[1]) if multiple else 1)

    return tuple(map(leaf, text.split(",")))


def entry_types(ir: str, symbol: str) -> list[IrType]:
    """The parameters of the function `symbol`, in a module that is in MLIR's generic form."""
    head = re.search(rf'sym_name = "{re.escape(symbol)}".*\n *(?:\^bb0\((.*)\):)?', ir)
    if head is None:
        raise ValueError("its entry function is missing")
    aliases = dict(re.findall(r"^(!\w+) = (.*)$", ir, re.M))
    texts = (re.sub(r" loc\(.*", "", one) for one in re.split(r"(?:, )?%\w+: ", head[1] or "")[1:])
    return [parse_type(aliases.get(text, text)) for text in texts]
