"""Read the parts of a manifest that vary by axis, and find the axes that a call cannot reveal."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from aot.manifest.axes import Axis, references, substitute
from aot.manifest.grid import Combination
from aot.manifest.model import Point
from aot.manifest.nodes import Node, Problems
from aot.model.labels import Label, spell
from aot.model.spec import Scalar, Signature, Tensor

T = TypeVar("T")


class Section(Generic[T]):
    """A part of the manifest, read once for each combination of the axes that it uses."""

    def __init__(
        self,
        node: Node,
        field: str,
        read: Callable[..., T],
        axes: Sequence[Axis],
        problems: Problems,
        also: Iterable[str] = (),
    ) -> None:
        self._node, self._field, self._read, self._problems = node, field, read, problems
        self.uses = {use.path[0] for use in references(node, field)} | set(also)
        self._axes = [(index, axis) for index, axis in enumerate(axes) if axis.name in self.uses]
        self._known: dict[Combination, T | None] = {}

    def at(self, combination: Combination, *extra: Any) -> T | None:
        """Its value, or None if it is faulty. `extra` may depend only on the axes it uses."""
        key = tuple([combination[index] for index, _ in self._axes])
        if key not in self._known:
            point = {axis.name: axis.values[combination[index]] for index, axis in self._axes}
            self._known[key] = None
            with self._problems.catching():
                node = substitute(self._node, self._field, point)
                self._known[key] = self._read(node, point, *extra)
        return self._known[key]


def bare_names(require: Node) -> set[str]:
    """Words in `require`, where an axis may be written without its `$`."""
    return set(re.findall(r"(?<![$.{\w])[A-Za-z_]\w*", spell(require.plain())))


def find_selectors(
    axes: Sequence[Axis],
    args: Node,
    require: Node,
    points: Sequence[Point],
    declared: Mapping[str, str],
) -> list[str]:
    """The axes that the caller must name, because a call looks the same for two of their values.

    `declared` overrides that: it gives an axis's key, `selectors` or `interchangeable`.
    """
    hidden = kernel_only_fields(points[0].variant.signature)
    shown = [
        use.path
        for use in (*references(args, "args"), *references(require, "require"))
        if use.field not in hidden and not use.field.endswith(".out")
    ]
    shown += [(name,) for name in bare_names(require) - {*points[0].variant.signature.dimensions}]
    selectors = {name for name, key in declared.items() if key == "selectors"}
    for axis in axes:
        present = {spell(point.labels[axis.name]) for point in points}
        views = axis.views(shown)
        if len({views[label] for label in present}) < len(present) and axis.name not in declared:
            selectors.add(axis.name)
    # Axes can also hide each other, as `a` and `b` do in `n == $a * $b`.
    seen: dict[tuple[object, ...], dict[str, Label]] = {}
    named = sorted(selectors)
    for point in points:
        chosen = [spell(point.labels[name]) for name in named]
        view = point.variant.arch, _visible(point.variant.signature), *chosen
        first = seen.setdefault(view, point.labels)
        if first is not point.labels:
            undeclared = first.keys() - declared.keys()
            selectors.update(a for a in undeclared if spell(first[a]) != spell(point.labels[a]))
    return [axis.name for axis in axes if axis.name in selectors]


def kernel_only_fields(signature: Signature) -> set[str]:
    """The fields of `args` that change what the kernel gets, and that a call does not show."""
    fields = {arg.name for arg in signature.args if isinstance(arg, Scalar)}
    fields |= {f"{arg.name}.{key}" for arg in signature.derived for key in ("dtype", "value")}
    fields |= {f"{arg.name}.pointer" for arg in signature.call}
    return {f"args.{field}" for field in fields}


def _visible(signature: Signature) -> object:
    args = (
        (arg.dtype, arg.shape, arg.order, arg.align, arg.strides, arg.multiples)
        if isinstance(arg, Tensor)
        else type(arg)
        for arg in signature.call
    )
    return tuple(args), frozenset(signature.require)
