"""Write the summary of a manifest that its release stores. See `model.manifest_summary`.

The summary is part of the release's digest, so each way to spell a thing must give the same text.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aot.formats import manifest_summary
from aot.manifest import arithmetic
from aot.manifest.axes import REFERENCE, Axis, part, references
from aot.manifest.grid import Grid
from aot.manifest.nodes import Invalid, Node, Problems
from aot.manifest.signature import conjuncts
from aot.manifest.values import read_value
from aot.model import conditions
from aot.model.arch import split_arch
from aot.model.conditions import Term
from aot.model.groups import Group, nest
from aot.model.labels import parse_label, spell
from aot.model.spec import Absent, Derived, Scalar, Signature, Tensor
from aot.model.variant import Variant

_OPERATOR = re.compile(r"\s*(\*\*|//|[<>=!]=|[-+*%<>])\s*")


def summarise(root: Node, grid: Grid, variants: Sequence[Variant], folder: Path) -> dict[str, Any]:
    """The summary, as JSON, of a manifest that has no errors."""
    args, require = (root.value.get(key, Node(None, 0)) for key in ("args", "require"))
    # A layout is ambiguous at rank 1, and an alignment is raised to the size of a wider dtype.
    signature = max(
        (variant.signature for variant in variants),
        key=lambda one: (len(one.args), [(len(t.shape), -t.align) for t in one.tensors]),
    )
    writer = _Normaliser(grid.axes, signature)
    matrix = {}
    for axis in grid.axes[1 : grid.fixed]:
        if variants[0].kind != "expr" or not _hides_text(axis):
            encoded = (read_value(value, "", folder, Problems("")) for value in axis.values)
            matrix[axis.name] = list(zip(axis.labels, encoded, strict=True))
    return {
        "format": manifest_summary.FORMAT,
        "arch": sorted(map(str, grid.axes[0].labels), key=split_arch),
        "matrix": matrix,
        "exclude": sorted(grid.rules, key=repr),
        "args": writer.merge(
            args, _ungrouped(nest((a.name, _literal(a)) for a in signature.declared))
        ),
        "require": list(dict.fromkeys(t for item in require.items() for t in writer.texts(item))),
        "terms": writer.terms,
    }


class _Normaliser:
    def __init__(self, axes: Sequence[Axis], signature: Signature) -> None:
        self._axes, self._dimensions = (
            {axis.name: axis for axis in axes},
            [*signature.variables, *signature.stride_names],
        )
        self.terms: dict[str, Term] = {}

    def merge(self, node: Node | None, literal: Any) -> Any:
        """`literal`, which is in normal form, with the references of `node` put back."""
        if node is None or not any(references(node, "")):
            return node.plain() if node and literal is None else literal
        if isinstance(node.value, dict):
            # `literal` is of one variant, which may lack a tensor or have a key at its default.
            kept = (
                key
                for key, item in node.value.items()
                if not literal or key == "optional" or any(references(item, ""))
            )
            merged = dict.fromkeys([*(literal or ()), *kept]) | (literal or {})
            return {key: self.merge(node.value.get(key), item) for key, item in merged.items()}
        if isinstance(node.value, list):
            own = literal if isinstance(literal, list) else [None] * len(node.value)
            return list(map(self.merge, node.value, own))
        return " and ".join(self.texts(node))

    def texts(self, node: Node) -> list[str]:
        """The expression in `node`, split at each outer `and`. Its terms are added to `terms`."""
        uses = list(references(node, ""))
        names = {f"_{i}_": "$" + ".".join(use.path) for i, use in enumerate(uses)}
        placeholders = iter(names)
        text = REFERENCE.sub(lambda _: next(placeholders, "$"), node.text)
        try:
            term = arithmetic.parse(Node(text, 0, text), "", lambda word: self._name(word, names))
        except Invalid:
            whole = uses and uses[0].whole
            return [names["_0_"] if whole else _OPERATOR.sub(r" \1 ", " ".join(node.text.split()))]
        terms = {conditions.render(one): one for one in conjuncts(term)}
        self.terms |= terms
        return list(terms)

    def _name(self, word: str, references: dict[str, str]) -> Term:
        if word in self._dimensions:
            return word
        name = references.get(word, f"${word}")
        axis, *keys = manifest_summary.axis_path(name)
        values = self._axes[axis].values if axis in self._axes else []
        # A value such as `a + b` is pasted as text, so it cannot stand for one name in a term.
        if not values or any(_has_text(part(value, tuple(keys))[0]) for value in values):
            raise Invalid(0, "", "")
        return name


def _literal(arg: Tensor | Scalar | Absent | Derived) -> str | dict[str, Any] | None:
    if isinstance(arg, Absent):
        return None
    if isinstance(arg, Scalar):
        return arg.dtype
    if isinstance(arg, Derived):
        return {"dtype": arg.dtype, "value": conditions.render(arg.value)}
    keys = {"dtype": arg.dtype, "shape": list(arg.shape), "layout": parse_label(arg.layout)}
    rare = {
        "strides": list(arg.strides),
        "stride_multiple": arg.multiples and arg.stride_multiple,
        "pointer": arg.pointer,
    }
    return {**keys, "align": arg.align, "out": arg.out, **{k: v for k, v in rare.items() if v}}


def _ungrouped(members: dict[Any, Any]) -> Any:
    """Turn the result of `nest` into lists and mappings."""
    plain = {k: _ungrouped(v) if isinstance(v, Group) else v for k, v in members.items()}
    return list(plain.values()) if 0 in plain else plain


def _hides_text(axis: Axis) -> bool:
    """Whether a value holds free text, such as an expression, that its label does not show."""
    pairs = zip(axis.labels, axis.values, strict=True)
    return any(_has_text(value) and spell(label) != spell(value.plain()) for label, value in pairs)


def _has_text(node: Node) -> bool:
    if node.is_scalar:
        return isinstance(node.value, str) and not node.value.isidentifier()
    return any(map(_has_text, node.value.values() if isinstance(node.value, dict) else node.value))
