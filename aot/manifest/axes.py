"""Read a manifest's axes, and substitute their values for `$axis` references."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from aot.errors import suggest
from aot.manifest.document import MAX_NODES, weight
from aot.manifest.expression import as_operand, is_function
from aot.manifest.nodes import UNRESOLVED, Invalid, Node, Problems, identifier
from aot.model.arch import find_arch
from aot.model.dtypes import find_dtype
from aot.model.groups import as_identifier, member_name
from aot.model.labels import Label, find_layout, spell

_PATH = r"[A-Za-z_]\w*(?:\.\w+)*"
REFERENCE = re.compile(rf"\$(?:\$|({_PATH})|\{{({_PATH})\}})", re.ASCII)

Path = tuple[str, ...]


@dataclass(frozen=True)
class Axis:
    name: str
    labels: list[Label]
    values: list[Node]

    def views(self, paths: Collection[Path]) -> dict[str, str]:
        """For each label's text, the parts of its value that `paths` refer to, as text."""
        own = [path[1:] for path in paths if path[0] == self.name]
        pairs = zip(self.labels, self.values, strict=True)
        return {spell(k): repr([part(v, path)[0].plain() for path in own]) for k, v in pairs}


class Reference(NamedTuple):
    path: Path  # the axis, then the parts of its value
    field: str
    line: int
    whole: bool  # it is all of its scalar, and not a piece of a longer text


def references(node: Node, field: str) -> Iterator[Reference]:
    if isinstance(node.value, dict):
        for key, item in node.value.items():
            yield from references(item, f"{field}.{key}" if field else key)
    elif isinstance(node.value, list):
        for index, item in enumerate(node.value):
            yield from references(item, f"{field}[{index}]")
    elif isinstance(node.value, str):
        for match in REFERENCE.finditer(node.value):
            if text := match[1] or match[2]:
                yield Reference(tuple(text.split(".")), field, node.line, match[0] == node.value)


def part(value: Node, path: Path) -> tuple[Node, Path]:
    """The deepest part of `value` on `path`, and the rest of the path."""
    for depth, key in enumerate(path):
        if isinstance(value.value, dict) and key in value.value:
            value = value.value[key]
        elif isinstance(value.value, list) and key.isdigit() and int(key) < len(value.value):
            value = value.value[int(key)]
        else:
            return value, path[depth:]
    return value, ()


def substitute(node: Node, field: str, point: Mapping[str, Node]) -> Node:
    """`node` with each `$axis` replaced by that axis's value at `point`."""
    budget = MAX_NODES

    def lookup(match: re.Match[str], line: int) -> tuple[Node, Path]:
        nonlocal budget
        axis, *path = (match[1] or match[2]).split(".")
        value, rest = part(point[axis], tuple(path))
        if rest and not value.is_scalar:
            keys = value.value if isinstance(value.value, dict) else []
            message = f"the value of {axis} on line {value.line} has no part {rest[0]!r}."
            raise Invalid(line, field, f"{message} {suggest(rest[0], keys)}")
        budget -= _weight(value)
        if budget < 0:
            message = f"over the limit of {MAX_NODES} values, with axes expanded. Split it."
            raise Invalid(line, field, message)
        return value, rest

    def as_text(match: re.Match[str], line: int, in_expr: bool) -> str:
        if match[0] == "$$":
            return "$"
        # After a scalar, `.py` in `$name.py` is text.
        value, rest = lookup(match, line)
        if in_expr and value.is_scalar and not rest:
            return as_operand(value)
        return ".".join((value.text if value.is_scalar else spell(value.plain()), *rest))

    def visit(node: Node, in_expr: bool) -> Node:
        if isinstance(node.value, dict):
            items = {
                key: visit(item, in_expr or (key == "expr" and is_function(node)))
                for key, item in node.value.items()
            }
            return Node(items, node.line, node.text, node.key)
        if isinstance(node.value, list):
            return Node(
                [visit(item, in_expr) for item in node.value], node.line, node.text, node.key
            )
        if not isinstance(node.value, str) or "$" not in node.value:
            return node
        if any(use.path[0] not in point for use in references(node, field)):
            return replace(node, value=UNRESOLVED, text="")
        if (whole := REFERENCE.fullmatch(node.value)) and whole[0] != "$$":
            value, rest = lookup(whole, node.line)
            if not rest:
                return replace(value, key=node.key)
        text = REFERENCE.sub(lambda match: as_text(match, node.line, in_expr), node.value)
        return replace(node, value=text, text=text)

    return visit(node, field == "expr")


def variant_size(parts: list[Node], axes: list[Axis], uses: list[Reference]) -> int:
    """How many values an average variant has, which is what reading it costs."""
    used = Counter(use.path[0] for use in uses if len(use.path) == 1)
    means = {axis.name: sum(map(_weight, axis.values)) // len(axis.values) for axis in axes}
    return sum(map(_weight, parts)) + sum(mean * (1 + used[name]) for name, mean in means.items())


def _weight(node: Node) -> int:
    if node.is_scalar:
        return weight(node.text)
    return 1 + sum(
        map(_weight, node.value if isinstance(node.value, list) else node.value.values())
    )


def read_arch(node: Node, targets: Collection[str], problems: Problems) -> Axis:
    found: dict[str, Node] = {}
    for item in node.items():
        with problems.catching():
            text = item.string("arch", "an architecture such as sm_90a or host")
            arch = find_arch(text)
            if arch is None or arch not in targets:
                message = f"the toolchain has no architecture {text!r}."
                raise Invalid(item.line, "arch", f"{message} Choose from: {', '.join(targets)}.")
            if arch in found:
                raise Invalid(item.line, "arch", f"{arch} is listed twice. Keep one.")
            found[arch] = replace(item, value=arch, text=arch)
    if not node.items():
        problems.add(node.line, "arch", "name at least one architecture, such as sm_90a or host.")
    return Axis("arch", list(found), list(found.values()))


def read_axis(name: str, node: Node, field: str, uses: list[Reference], problems: Problems) -> Axis:
    """One axis, with each value in its canonical spelling. `uses` are the references to it."""
    identifier(name, node.key_line, field)
    roles = {use.path[1:]: role for use in uses if use.whole and (role := _role(use.field))}
    labelled = isinstance(node.value, dict)
    items = list(node.value.values()) if labelled else node.items()
    if not items:
        raise Invalid(node.line, field, "an axis needs at least one value. Add one, or remove it.")
    for use in references(node, field):
        problems.add(use.line, field, "an axis cannot use another. Write the value, or $$ for $.")
    labels: dict[str, Label] = {}
    values = []
    for item in items:
        value = _respell(item, (), roles)
        label = _label(item.key if labelled and item.key else value)
        if spell(label) in labels:
            problems.add(item.line, field, f"{spell(label)} is listed twice. Keep one.")
            continue
        labels[spell(label)] = label
        values.append(value)
    return Axis(name, list(labels.values()), values)


def _label(node: Node) -> Label:
    finite = not isinstance(node.value, float) or node.value - node.value == 0
    label: Label = node.value if node.is_scalar and finite else spell(node.plain())
    return label


def _role(field: str) -> Callable[[str], str | None] | None:
    """How to read a value that stands at `field`, if that place has spellings of its own."""
    section, last = field.partition(".")[0], field.rpartition(".")[2]
    if section == "args" and last == "layout" and field.count(".") == 2:
        return find_layout
    is_scalar = field.count(".") == 1 and "[" not in field
    return find_dtype if section in ("args", "storage") and (last == "dtype" or is_scalar) else None


def _respell(node: Node, path: Path, roles: Mapping[Path, Callable[[str], str | None]]) -> Node:
    if isinstance(node.value, dict):
        items = node.value.items()
        return replace(node, value={k: _respell(item, (*path, k), roles) for k, item in items})
    if isinstance(node.value, list):
        pairs = enumerate(node.value)
        return replace(node, value=[_respell(item, (*path, str(i)), roles) for i, item in pairs])
    if not isinstance(node.value, str):
        return node
    text = roles[path](node.value) if path in roles else find_dtype(node.value, expected=False)
    return replace(node, value=text, text=text) if text else node


def with_optional_axes(root: Node) -> Node:
    """Return the manifest with `present: $has_NAME` on each such tensor, and that axis."""
    keys = root.value if isinstance(root.value, dict) else {}
    matrix = keys.get("matrix") or Node(None, root.line)
    if "args" not in keys or not isinstance(matrix.value, dict | None):
        return root
    added: dict[str, Node] = {}

    def visit(node: Node, name: str) -> Node:
        if isinstance(node.value, list):
            items = (visit(item, member_name(name, at)) for at, item in enumerate(node.value))
            return replace(node, value=list(items))
        if not isinstance(node.value, dict):
            return node
        optional = node.value.get("optional")
        if name and optional and optional.value is True and "present" not in node.value:
            axis, line = f"has_{as_identifier(name)}", optional.line
            added[axis] = Node([Node(True, line, "true"), Node(False, line, "false")], line)
            return replace(
                node, value={**node.value, "present": Node(f"${axis}", line, f"${axis}")}
            )
        members = {key: visit(item, member_name(name, key)) for key, item in node.value.items()}
        return replace(node, value=members)

    args = visit(keys["args"], "")
    if not added:
        return root
    axes = matrix.value or {}
    axes = axes | {axis: values for axis, values in added.items() if axis not in axes}
    return replace(root, value={**keys, "args": args, "matrix": replace(matrix, value=axes)})
