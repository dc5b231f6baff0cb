"""Give each tensor with `optional: true` the axis that says whether it is present."""

from dataclasses import replace

from aot.manifest.nodes import Node
from aot.model.groups import as_identifier, member_name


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
