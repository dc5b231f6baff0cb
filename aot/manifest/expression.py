"""Read `expr`, both as a whole kernel and as a function that is a compile-time value."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from aot.errors import suggest
from aot.expr import program
from aot.expr.graph import CASTS, check_names
from aot.expr.promotion import SUPPORTED
from aot.expr.syntax import (
    KEYWORDS,
    Call,
    ExpressionError,
    Literal,
    Name,
    Tree,
    parse,
    render,
    walk,
)
from aot.manifest.nodes import Invalid, Node, Problems, Reported, identifier
from aot.model.dtypes import find_dtype
from aot.model.spec import Scalar, Signature, Tensor
from aot.model.variant import Import

KERNEL = Import("aot.kernels.pointwise", "Pointwise")
FUNCTION = Import("aot.kernels.pointwise_function", "Function")
MAX_ENTRIES = 1000

Entries = dict[str, tuple[Node, Tree]]


def as_operand(value: Node) -> str:
    """A scalar's text for `$axis` in an expression, in brackets if it is more than one token."""
    text = _text(value)
    try:
        return f"({text})" if isinstance(parse(text), Call) else text
    except ExpressionError:
        return text


def is_function(node: Node) -> bool:
    """Whether this is `{expr, args}` of a function, and not a whole kernel's `expr` and `args`."""
    keys = node.value if isinstance(node.value, dict) else {}
    return "expr" in keys and "args" in keys and not isinstance(keys["args"].value, dict)


def read_function(node: Node, field: str, problems: Problems) -> dict[str, Any]:
    """`{expr: …, args: […]}`. Its dtypes are known only when a kernel calls it."""
    problems.check_keys(node.value, field, ("expr", "args"))
    if "args" not in node.value:
        raise Invalid(node.line, field, "a function needs its parameters. Add `args: [x]`.")
    names = []
    for item in node.value["args"].items():
        name = _name(item.string(f"{field}.args", "a name"), item.line, f"{field}.args")
        if name in names:
            raise Invalid(item.line, f"{field}.args", f"{name} is listed twice. Keep one.")
        names.append(name)
    tree = _parse(node.value["expr"], f"{field}.expr")
    with _pointing(node.value["expr"], f"{field}.expr"):
        check_names(tree, names)
    return {"args": names, "expr": render(_inline(tree, {}, {}))}


def read_entries(node: Node, problems: Problems) -> Entries:
    expected = "a mapping from each output's name to its expression, such as {y: 2 * x}"
    items = node.mapping("expr", expected)
    if not items:
        raise node.wrong("expr", expected)
    if len(items) > MAX_ENTRIES:
        raise Invalid(node.line, "expr", f"over the limit of {MAX_ENTRIES} entries. Split it.")
    entries = {}
    for name, item in items.items():
        with problems.catching():
            field = f"expr.{name}"
            if item.value is None and not name.isidentifier():
                message = "a comma ends an entry inside {...}. Put the expression in quotes."
                raise Invalid(item.key_line, "expr", message)
            entries[_name(name, item.key_line, field)] = item, _parse(item, field)
    if len(entries) < len(items):
        raise Reported
    return entries


def kernel_values(
    entries: Entries, signature: Signature, args: Node, known: Mapping[str, Any]
) -> dict[str, Any]:
    """An `expr` variant's values. `args` is as written, and `known` are its axes and params."""
    _check_outputs(entries, signature, args)
    taken = {*entries, *(arg.name for arg in signature.args)}
    constants = {name: value for name, value in known.items() if name not in taken}
    trees = {name: _inline(tree, constants, known) for name, (_, tree) in entries.items()}
    try:
        checked = program.check(trees, signature)
    except ExpressionError as error:
        node = entries[error.entry][0]
        raise Invalid(node.line, f"expr.{error.entry}", error.show(_text(node))) from None

    texts = {name: render(tree) for name, tree in trees.items()}
    for name, text in texts.items():
        # The compile parses this text, which constants and chains make longer than the original.
        _parse(Node(text, entries[name][0].line, text), f"expr.{name}")
    used = {t.name for _, tree in entries.values() for t in walk(tree) if isinstance(t, Name)}
    touched = [t for t in signature.tensors if t.name in (*checked.inputs, *checked.outputs)]
    # The rest may be the kernel's own settings. Text is not, and would put spacing in the key.
    rest = {n: v for n, v in known.items() if n not in used and not isinstance(v, str | dict)}
    return {
        **rest,
        "expr": {"map": [list(pair) for pair in texts.items()]},
        "broadcast": {"map": [list(pair) for pair in _broadcast(touched, args).items()]},
    }


def _text(node: Node) -> str:
    """A scalar as an expression would write it: YAML's `.inf` and `yes` are `inf` and `true`."""
    return node.text.strip() if isinstance(node.value, str) else str(node.value).lower()


def _name(text: str, line: int, field: str) -> str:
    if text in KEYWORDS:
        raise Invalid(line, field, f"{text!r} has its own meaning in an expression. Rename it.")
    return identifier(text, line, field)


@contextmanager
def _pointing(node: Node, field: str) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        raise Invalid(node.line, field, error.show(_text(node))) from None


def _parse(node: Node, field: str) -> Tree:
    node.string(field, "an expression such as 2 * x")
    with _pointing(node, field):
        return parse(_text(node))


def _inline(tree: Tree, constants: Mapping[str, Any], dtypes: Mapping[str, Any]) -> Tree:
    """`tree` with the values that it names written out, and each dtype in its one spelling."""
    if isinstance(tree, Name):
        match constants.get(tree.name):
            case int(number) | float(number):
                return Literal(number, tree.column)
            case {"float": text}:
                return Literal(float(text), tree.column)
    if not isinstance(tree, Call):
        return tree
    operands = [_inline(operand, constants, dtypes) for operand in tree.operands]
    if tree.name in CASTS and len(operands) == 2 and isinstance(named := tree.operands[1], Name):
        value = dtypes.get(named.name)
        text = value.get("dtype", "") if isinstance(value, dict) else str(value or named.name)
        operands[1] = replace(named, name=find_dtype(text) or named.name)
    return replace(tree, operands=tuple(operands))


def _line(args: Node, name: str) -> int:
    written = args.value.get(name, args) if isinstance(args.value, dict) else args
    return written.key_line


def _check_kinds(signature: Signature, args: Node) -> None:
    for arg in signature.declared:
        is_plain = (
            not (arg.strides or arg.pointer) if isinstance(arg, Tensor) else isinstance(arg, Scalar)
        )
        if not (is_plain and arg.name.isidentifier()):
            message = (
                "an `expr` kernel takes no group, optional tensor, pointer, `strides` or `value`. "
                "Make this a plain tensor or scalar."
            )
            raise Invalid(_line(args, arg.name), f"args.{arg.name}", message)


def _check_outputs(entries: Entries, signature: Signature, args: Node) -> None:
    _check_kinds(signature, args)
    for arg in signature.args:
        line, field = _line(args, arg.name), f"args.{arg.name}"
        _name(arg.name, line, field)
        if not (isinstance(arg, Tensor) and arg.out):
            if arg.name in entries:
                fix = "Give it `out: true`" if isinstance(arg, Tensor) else "Make it a tensor"
                message = f"{arg.name} is an input. {fix}, or give this entry another name."
                raise Invalid(entries[arg.name][0].key_line, f"expr.{arg.name}", message)
        elif arg.name not in entries:
            hint = suggest(arg.name, entries)
            hint = f"Add `{arg.name}: ...` to expr." if hint.startswith("Choose") else hint
            raise Invalid(line, field, f"expr has no entry for the output {arg.name}. {hint}")
        elif arg.dtype not in SUPPORTED:
            message = f"expressions do not support {arg.dtype}. Pass it as uint8."
            raise Invalid(line, field, message)
    if not any(tensor.out for tensor in signature.tensors):
        message = "an `expr` kernel needs an output. Add a tensor with `out: true`."
        raise Invalid(args.key_line, "args", message)


def _broadcast(tensors: list[Tensor], args: Node) -> dict[str, list[int | None]]:
    """For each dimension of each tensor, the first output's dimension that it runs along."""
    first = next(tensor for tensor in tensors if tensor.out)
    found = {}
    for tensor in tensors:
        line, field = _line(args, tensor.name), f"args.{tensor.name}.shape"
        along = found[tensor.name] = _match(tensor, first, args)
        for size, axis in zip(tensor.shape, along, strict=True):
            if axis is None and size != 1:
                raise Invalid(
                    line,
                    field,
                    f"no dimension of the output `{first}` is left to match {size}. "
                    "Tensors broadcast by name, so use the output's names and sizes, or 1.",
                )
        missing = Counter(first.shape) - Counter(tensor.shape)
        if tensor.out and (lacking := [size for size in missing if size != 1]):
            message = f"this output lacks the dimension {lacking[0]} of `{first}`."
            raise Invalid(line, field, f"{message} Give all outputs the same dimensions.")
    return found


def _match(tensor: Tensor, output: Tensor, args: Node) -> list[int | None]:
    """Equal sizes match from the right, and first those that are written alike, as `$rows`."""
    own, other = _written(tensor, args), _written(output, args)
    along: list[int | None] = [None] * len(own)
    for by_text in (True, False):
        for index in reversed(range(len(own))):
            free = [
                axis
                for axis, size in enumerate(output.shape)
                if size == tensor.shape[index] != 1
                and axis not in along
                and (not by_text or own[index] == other[axis])
            ]
            if along[index] is None and free:
                along[index] = free[-1]
    return along


def _written(tensor: Tensor, args: Node) -> list[str]:
    node: Node | None = args
    for key in (tensor.name, "shape"):
        node = node.value.get(key) if node and isinstance(node.value, dict) else None
    if node is None or len(node.items()) != len(tensor.shape):
        return [str(size) for size in tensor.shape]
    return [item.text.replace("{", "").replace("}", "") for item in node.items()]
