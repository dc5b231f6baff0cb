"""Read `args` and `require`."""

import keyword
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from aot.errors import suggest
from aot.manifest import arithmetic, tensors
from aot.manifest.nodes import Invalid, Node, Problems, Reported, identifier
from aot.manifest.tensors import read_dtype, read_tensor
from aot.model import conditions
from aot.model.conditions import Term
from aot.model.dtypes import DTYPES, find_dtype
from aot.model.groups import member_name
from aot.model.spec import MAX_ARGS, MAX_NAMES, Absent, Derived, Scalar, Signature, Tensor

RESERVED = ("arch", "storage", "stream")

_Argument = Tensor | Scalar | Absent | Derived


def read_args(node: Node, problems: Problems) -> Signature:
    items = node.mapping("args", "a mapping from each argument's name to its type")
    members: dict[str, Node] = {}
    is_whole = True
    for name, item in items.items():
        found = problems.attempt(_parameter, name, item)
        members |= found or {}
        is_whole &= found is not None
    if len(members) > MAX_ARGS:
        raise Invalid(node.line, "args", f"over the limit of {MAX_ARGS} arguments. Remove some.")
    args = [problems.attempt(_argument, name, item, problems) for name, item in members.items()]
    if None in args or not is_whole:
        raise Reported
    signature = Signature.of([arg for arg in args if arg])
    if not signature.tensors:
        message = "a kernel needs a tensor, whose device picks the architecture. Add one."
        raise Invalid(node.line, "args", message)
    if signature.derived or any(tensor.strides for tensor in signature.tensors):
        _check_names(signature, members)
    check_name_count(signature, node, "args")
    return signature


def _check_names(signature: Signature, members: Mapping[str, Node]) -> None:
    strides, integers = signature.stride_names, integer_names(signature)
    known = [*signature.dimensions, *strides, *integers]
    for arg in signature.derived:
        for word in (word for word in conditions.names(arg.value) if word not in known):
            message = (
                f"{word!r} is no size, stride or integer of this variant. {suggest(word, known)}"
            )
            raise Invalid(members[arg.name].line, f"args.{arg.name}.value", message)
    if shared := [name for name in strides if name in integers]:
        message = f"{shared[0]!r} names a stride too. Rename one, or give it `value: {shared[0]}`."
        raise Invalid(members[shared[0]].line, f"args.{shared[0]}", message)


def check_name_count(signature: Signature, node: Node, field: str) -> None:
    if len(signature.variables) + len(signature.stride_names) > MAX_NAMES:
        message = f"over the limit of {MAX_NAMES} dimension names. Fix or share some."
        raise Invalid(node.line, field, message)


def integer_names(signature: Signature) -> list[str]:
    """The arguments that a condition may name."""
    scalars = (arg for arg in signature.args if isinstance(arg, Scalar))
    return [arg.name for arg in scalars if DTYPES[arg.dtype].is_integer and arg.name.isidentifier()]


def _parameter(name: str, node: Node) -> dict[str, Node]:
    identifier(name, node.key_line, f"args.{name}")
    if name in RESERVED:
        message = f"the build supplies {name!r} by itself. Remove it from args, or rename it."
        raise Invalid(node.key_line, f"args.{name}", message)
    return dict(_members(name, node))


def _members(name: str, node: Node) -> Iterator[tuple[str, Node]]:
    """Yield the flat name and the node of each member of a group, or else of the argument."""
    field = f"args.{name}"
    if isinstance(node.value, list):
        if not node.value:
            raise node.wrong(field, "a list of one or more tensors or scalars")
        for index, item in enumerate(node.value):
            yield from _members(member_name(name, index), item)
    elif _is_named_tuple(node):
        for key, item in node.value.items():
            if identifier(key, item.key_line, f"{field}.{key}")[0] == "_" or keyword.iskeyword(key):
                message = f"a named tuple cannot have a field {key!r}. Rename it."
                raise Invalid(item.key_line, f"{field}.{key}", message)
            yield from _members(member_name(name, key), item)
    else:
        yield name, node


def _is_named_tuple(node: Node) -> bool:
    """A tensor with misspelt keys should not pass for one, so a member must look right."""
    if not isinstance(node.value, dict) or node.value.keys() & {"dtype", "shape"}:
        return False
    return any(
        isinstance(item.value, dict)
        or (isinstance(item.value, list) and any(not one.is_scalar for one in item.value))
        or (key not in tensors.KEYS and all(find_dtype(one.text) for one in _items(node)))
        for key, item in node.value.items()
    )


def _items(mapping: Node) -> Iterator[Node]:
    return (one for item in mapping.value.values() for one in item.items())


def _argument(name: str, node: Node, problems: Problems) -> _Argument:
    field = f"args.{name}"
    if node.value is None and not name.isidentifier():
        return Absent(name, 0)
    if node.is_scalar:
        scalar = read_dtype(node, field)
        if not DTYPES[scalar].is_scalar:
            raise Invalid(node.line, field, f"a scalar cannot be {scalar}. Pass a float32.")
        return Scalar(name, scalar)
    keys = node.value
    if "value" not in keys or "shape" in keys:
        return read_tensor(name, node, problems)
    problems.check_keys(keys, field, ("dtype", "value"))
    dtype = read_dtype(keys.get("dtype") or Node(None, node.line), f"{field}.dtype")
    if not DTYPES[dtype].is_integer or dtype == "bool":
        message = f"a `value` is an integer, and cannot be {dtype}. Use int32 or int64."
        raise Invalid(node.line, f"{field}.dtype", message)
    return Derived(name, 0, dtype, arithmetic.parse(keys["value"], f"{field}.value", str))


def read_choice(node: Node, field: str, choices: tuple[str, ...]) -> str | None:
    """The value of a key that takes one of a few words. None if the manifest leaves it out."""
    if node.value is None and not node.text:
        return None
    word = node.string(field, " or ".join(choices)).strip().lower().replace("-", "_")
    if word not in choices:
        raise Invalid(node.line, field, f"unknown value {word!r}. {suggest(word, choices)}")
    return word


def with_overlap(
    signature: Signature, overlap: str, loops: Mapping[str, list[int | None]] | None = None
) -> Signature:
    """`loops` has the tensors that an expression touches, each with its `broadcast`."""

    def guarded(arg: Tensor | Scalar) -> Tensor | Scalar:
        if isinstance(arg, Scalar) or (loops is not None and arg.name not in loops):
            return arg
        along = (-1 if axis is None else axis for axis in (loops[arg.name] if loops else ()))
        return replace(arg, overlap=overlap, loops=tuple(along))

    if overlap == "any":
        return signature
    return replace(signature, args=tuple(map(guarded, signature.args)))


def read_require(
    node: Node,
    dimensions: list[str] | None,
    point: Mapping[str, Node],
    problems: Problems,
    others: Collection[str] = (),
    absent: Collection[str] = (),
) -> tuple[Term, ...]:
    """The conditions that remain to check at launch. `dimensions` is None if `args` is faulty.

    They may also name the `others`, which are strides and integers. `absent` are the names that
    absent tensors have.
    """
    terms: list[Term] = []
    for item in node.items():

        def name(word: str, line: int = item.line) -> Term:
            if dimensions is None or word in dimensions:
                return word
            if word in point and isinstance(point[word].value, int):
                return int(point[word].value)
            if word in others or word in absent:
                return word
            message = (
                f"{word!r} is no dimension name or integer in args, nor an axis of whole numbers."
            )
            raise Invalid(line, "require", f"{message} {suggest(word, [*dimensions, *others])}")

        with problems.catching():
            term = arithmetic.parse(item, "require", name)
            if term == 0:
                message = f"{item.text!r} is never true for some variants. Put those in `exclude`."
                raise Invalid(item.line, "require", message)
            terms += conjuncts(term)
    lacking = {*absent}.difference(dimensions or (), others)
    return tuple(
        term for term in dict.fromkeys(terms) if lacking.isdisjoint(conditions.names(term))
    )


def with_require(
    signature: Signature, node: Node, point: Mapping[str, Node], problems: Problems
) -> Signature:
    if not node.items():
        return signature
    absent = [name for arg in signature.absent for name in arg.dimensions]
    strides = signature.stride_names
    others = [*strides, *integer_names(signature)]
    terms = read_require(node, signature.dimensions, point, problems, others, absent)
    # `ld % 8 == 0` is another way to write `stride_multiple`.
    steps = {name: n for name, n in conditions.divisibility(terms).items() if name in strides}
    if steps:
        args = (_with_multiples(arg, steps) for arg in signature.args)
        signature = replace(signature, args=tuple(args))
        terms = tuple(t for t in terms if steps.keys().isdisjoint(conditions.divisibility([t])))
    if terms:
        signature = replace(signature, require=terms)
        check_name_count(signature, node, "require")
    return signature


def _with_multiples(arg: Tensor | Scalar, steps: Mapping[str, int]) -> Tensor | Scalar:
    if isinstance(arg, Scalar) or not arg.strides:
        return arg
    multiples = [math.lcm(own, steps.get(str(rule), 1)) for rule, own in arg.stride_rules]
    return arg.with_strides(arg.strides, multiples)


def conjuncts(term: Term) -> list[Term]:
    if isinstance(term, tuple) and term[0] == "and":
        return conjuncts(term[1]) + conjuncts(term[2])
    return [] if isinstance(term, int) and term else [term]
