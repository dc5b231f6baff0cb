"""Find which axes are passed to a kernel's code, without running it."""

import ast
from collections.abc import Sequence
from pathlib import Path

from aot.manifest.axes import Axis, Reference
from aot.manifest.matrix import bare_names, kernel_only_fields
from aot.manifest.model import Point
from aot.manifest.nodes import Node
from aot.model.variant import Import

# For each axis, by the spelling of each label: the parts of the value that the kernel gets.
Effects = dict[str, dict[str, str]]


def effects(
    axes: Sequence[Axis], uses: list[Reference], expr: Node, points: Sequence[Point], folder: Path
) -> Effects:
    """Those of `axes` whose values differ in what the kernel gets. `uses` are all the `$axis`.

    An axis that only says which calls a variant accepts, as in `align: $align`, is left out.
    """
    first, names = points[0].variant, {axis.name for axis in axes}
    if first.kind == "expr":
        pasted = {use.path[0] for use in uses if use.field.startswith("expr")}
        texts = [expr, *(value for axis in axes if axis.name in pasted for value in axis.values)]
        names &= {word for text in texts for word in bare_names(text)}
    elif first.kind == "entry" and names:
        taken = [_parameters(entry, folder) for entry in {point.variant.entry for point in points}]
        names = {name for name in names if any(one is None or name in one for one in taken)}
    passed = kernel_only_fields(first.signature)
    by_shape = first.kind == "expr" and _broadcasts_differ(points)
    paths = [(name,) for name in names] + [
        use.path
        for use in uses
        if not use.field.startswith(("args", "require", "overlap", "offsets"))
        or use.field in passed
        or (by_shape and ".shape" in use.field)
    ]
    found = {axis.name: axis.views(paths) for axis in axes}
    return {name: effect for name, effect in found.items() if len(set(effect.values())) > 1}


def _broadcasts_differ(points: Sequence[Point]) -> bool:
    """Whether an input's dimension runs along different dimensions of the output."""
    seen: dict[tuple[str, int, int], int] = {}
    return any(
        seen.setdefault((tensor, len(along), index), axis) != axis
        for point in points
        for tensor, along in point.variant.values["broadcast"]["map"]
        for index, axis in enumerate(along)
        if axis is not None
    )


def _parameters(entry: Import, folder: Path) -> set[str] | None:
    """The names that an entry takes. None unless one plain definition shows them all."""
    path = folder / entry.source
    if entry.source.startswith("aot.kernels."):
        path = Path(__file__).parents[2].joinpath(*entry.source.split(".")).with_suffix(".py")
    if not path.is_file() or path.suffix != ".py":
        return None
    try:
        tree = ast.parse(path.read_bytes())
    except (RecursionError, MemoryError):
        return None
    match _bindings(tree, entry.name):
        case [ast.ClassDef(bases=[], keywords=[], decorator_list=[]) as owner]:
            functions = [*_bindings(owner, "__init__"), *_bindings(owner, "__call__")]
        case functions:
            pass
    names: set[str] = set()
    for function in functions:
        if not isinstance(function, ast.FunctionDef) or any(
            "jit" not in ast.unparse(decorator) for decorator in function.decorator_list
        ):
            return None
        names.update(node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
    return names or None


def _bindings(tree: ast.AST, name: str) -> list[ast.AST]:
    """Each definition, import or assignment of `name` under `tree`."""
    return [
        node
        for node in ast.walk(tree)
        if name in (getattr(node, "name", None), getattr(node, "asname", None))
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
    ]
