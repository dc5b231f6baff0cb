"""Read a manifest's verification keys: `reference`, `tolerance`, `samples` and `inputs`."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aot.errors import suggest
from aot.manifest import arithmetic
from aot.manifest.axes import Axis
from aot.manifest.nodes import Invalid, Node
from aot.manifest.values import read_import
from aot.model import conditions
from aot.model.conditions import Term
from aot.model.dtypes import DTYPES, find_dtype
from aot.model.labels import find_label, spell
from aot.model.spec import Signature

MAX_SAMPLES = 256

_BOUNDS = ("rtol", "atol")
_TOLERANCE = "a number, {rtol: 1e-3, atol: 1e-5}, or those under an output's name or dtype"
_SAMPLES = "a list of sizes such as [{m: 8, n: 4096}]"
_INPUT = "a number, a range such as {min: 0, max: n - 1}, or file.py:name"


def read_tolerance(node: Node, signature: Signature) -> dict[str, dict[str, float]]:
    """Each output's bounds. Those under its name override its dtype's, and then the defaults."""
    outputs = {tensor.name: tensor.dtype for tensor in signature.tensors if tensor.out}
    shared, by_dtype, by_name = {}, {}, {}
    if not isinstance(node.value, dict):
        shared = {} if node.value is None else _bounds(node, "tolerance")
    for key, item in node.value.items() if isinstance(node.value, dict) else ():
        field = f"tolerance.{key}"
        if key in _BOUNDS:
            shared[key] = _bound(item, field)
        elif key in outputs:
            by_name[key] = _bounds(item, field)
        elif dtype := find_dtype(key):
            by_dtype[dtype] = _bounds(item, field)
        elif key not in (arg.name for arg in signature.absent):
            hint = suggest(key, [*_BOUNDS, *outputs])
            raise Invalid(item.key_line, field, f"{key!r} is no bound, output or dtype. {hint}")
    return {
        name: bounds
        for name, dtype in outputs.items()
        if (bounds := {**shared, **by_dtype.get(dtype, {}), **by_name.get(name, {})})
    }


def _bounds(node: Node, field: str) -> dict[str, float]:
    if not isinstance(node.value, dict):
        return dict.fromkeys(_BOUNDS, _bound(node, field))
    if not node.value.keys() <= set(_BOUNDS):
        raise node.wrong(field, _TOLERANCE)
    return {key: _bound(item, f"{field}.{key}") for key, item in node.value.items()}


def _bound(node: Node, field: str) -> float:
    if type(node.value) not in (int, float):
        raise node.wrong(field, _TOLERANCE)
    if not 0 <= node.value < math.inf:
        raise node.wrong(field, "a finite number of at least 0")
    return float(node.value)


class Samples:
    """Picks each variant's samples, and remembers which of them no variant had a use for."""

    def __init__(self, axes: list[Axis]) -> None:
        self._axes = {axis.name: axis for axis in axes}
        self._dimensions: dict[str, None] = {}
        self._names: dict[str, Node] = {}
        self._used: dict[tuple[int, str], bool] = {}

    def read(
        self, node: Node, point: Mapping[str, Node], signature: Signature
    ) -> list[dict[str, int]]:
        dimensions = signature.variables
        found: list[dict[str, int]] = []
        self._dimensions |= dict.fromkeys(dimensions)
        for item in node.items():
            entries = item.mapping("samples", _SAMPLES)
            self._names |= entries
            lists = [value.items() or [value] for value in entries.values()]
            if len(found) + math.prod(map(len, lists)) > MAX_SAMPLES:
                message = f"over the limit of {MAX_SAMPLES} samples. Remove some."
                raise Invalid(item.line, "samples", message)
            for values in itertools.product(*lists):
                given = dict(zip(entries, values, strict=True))
                sizes = {
                    name: arithmetic.integer(value, f"samples.{name}")
                    for name, value in given.items()
                    if name in dimensions
                }
                fits = _may_hold(signature, sizes) and all(
                    self._is_for(point, name, value)
                    for name, value in given.items()
                    if name not in sizes
                )
                place = item.line, spell({name: value.plain() for name, value in given.items()})
                self._used[place] = self._used.get(place, False) or fits
                if fits and sizes not in found:
                    found.append(sizes)
        return found

    def _is_for(self, point: Mapping[str, Node], name: str, value: Node) -> bool:
        """A sample that names an axis is for the variants with that value of it."""
        if name not in point:
            return True
        axis = self._axes[name]
        position = find_label(axis.labels, value.plain())
        return position is not None and axis.values[position] is point[name]

    def check(self) -> None:
        """Report a sample that no variant accepts. Call this after every variant has been read."""
        for name, node in self._names.items():
            if name not in self._dimensions and name not in self._axes:
                hint = suggest(name, self._dimensions)
                message = f"{name!r} is no dimension or axis. {hint} Scalars go in `inputs`."
                raise Invalid(node.key_line, f"samples.{name}", message)
        for (line, text), used in self._used.items():
            if not used:
                message = f"no variant accepts {text}. Make it fit `args` and `require`."
                raise Invalid(line, "samples", message)


def _may_hold(signature: Signature, sizes: Mapping[str, int]) -> bool:
    decided = (term for term in signature.require if set(conditions.names(term)) <= sizes.keys())
    return all(conditions.evaluate(term, sizes) for term in decided)


def read_inputs(node: Node, signature: Signature, folder: Path) -> dict[str, dict[str, Any]]:
    dtypes = {arg.name: arg.dtype for arg in signature.args}
    rules: dict[str, dict[str, Any]] = {}
    for name, item in node.mapping("inputs", "a mapping from arguments to their values").items():
        field = f"inputs.{name}"
        if name in (arg.name for arg in signature.absent):
            continue
        if name in signature.tied:
            message = (
                f"a condition names {name}, so it is chosen with the sizes. Move it to `samples`."
            )
            raise Invalid(item.key_line, field, message)
        if name not in dtypes:
            message = f"{name!r} is not in args. {suggest(name, dtypes)}"
            raise Invalid(item.key_line, field, message)
        if isinstance(item.value, str) and ":" in item.value:
            rules[name] = {"function": str(read_import(item, field, folder))}
            continue
        parts = {"value": item} if item.is_scalar else item.mapping(field, _INPUT)
        if not item.is_scalar and parts.keys() != {"min", "max"}:
            raise item.wrong(field, _INPUT)
        rule = rules[name] = {
            key: _number(part, field, dtypes[name], signature) for key, part in parts.items()
        }
        low, high = rule.get("min"), rule.get("max")
        if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
            raise Invalid(item.line, field, "min is greater than max. Swap them.")
    return rules


def _number(node: Node, field: str, dtype: str, signature: Signature) -> "float | Term":
    def name(word: str) -> Term:
        if word not in signature.dimensions:
            message = f"{word!r} is no dimension name in args."
            raise Invalid(node.line, field, f"{message} {suggest(word, signature.dimensions)}")
        return word

    value = arithmetic.parse(node, field, name) if isinstance(node.value, str) else node.value
    if isinstance(value, str | tuple):
        return value
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise node.wrong(field, _INPUT)
    least, greatest = DTYPES[dtype].bounds
    if DTYPES[dtype].is_integer and (isinstance(value, float) or not least <= value <= greatest):
        raise node.wrong(field, f"a whole number that fits {dtype}")
    return value
