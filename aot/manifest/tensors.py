"""Read one tensor of `args`."""

from dataclasses import replace

from aot.errors import suggest
from aot.manifest import arithmetic
from aot.manifest.nodes import Invalid, Node, Problems, Reported, identifier
from aot.model.dtypes import DTYPES, find_dtype
from aot.model.labels import find_layout
from aot.model.spec import ANY, MAX_RANK, Absent, Tensor, named_layouts

KEYS = (
    *("dtype", "shape", "layout", "strides", "stride_multiple", "align"),
    *("out", "optional", "present", "pointer"),
)


def read_dtype(node: Node, field: str) -> str:
    text = node.string(field, "a dtype such as float32")
    dtype = find_dtype(text)
    if dtype is None:
        raise Invalid(node.line, field, f"unknown dtype {text!r}. {suggest(text, DTYPES)}")
    return dtype


def read_tensor(name: str, node: Node, problems: Problems) -> Tensor | Absent:
    field = f"args.{name}"
    keys = node.mapping(field, "a dtype, or a tensor such as {dtype: float32, shape: [n]}")
    problems.check_keys(keys, field, KEYS)
    dtype = shape = None
    if "dtype" in keys:
        dtype = problems.attempt(read_dtype, keys["dtype"], f"{field}.dtype")
    else:
        problems.add(node.line, field, "a tensor needs a dtype. Add one, such as dtype: float32.")
    if "shape" in keys:
        shape = problems.attempt(_shape, keys["shape"], f"{field}.shape")
    else:
        message = f"a tensor needs a shape. Add one, or write `{name}: float32` for a scalar."
        problems.add(node.line, field, message)

    order: tuple[int, ...] | None = tuple(range(len(shape or ())))[::-1]
    align, flags = 16, {"out": False, "optional": False, "present": True, "pointer": False}
    if "layout" in keys:
        with problems.catching():
            order = _order(keys["layout"], f"{field}.layout", len(order or ()))
    if "align" in keys:
        with problems.catching():
            # No kernel can read an element that is not aligned to its own size.
            align = arithmetic.alignment(keys["align"], f"{field}.align")
            align = max(align, DTYPES[dtype].size if dtype else 1)
    for key in flags.keys() & keys:
        with problems.catching():
            flags[key] = keys[key].boolean(f"{field}.{key}")
    if flags["optional"] and "present" not in keys:
        message = "this cannot come from an axis. Write `present: $axis` instead."
        problems.add(keys["optional"].line, f"{field}.optional", message)
    if dtype is None or shape is None:
        raise Reported
    tensor = _with_strides(Tensor(name, dtype, shape, order, align, flags["out"]), keys, field)
    if flags["pointer"] and any(rule == ANY for rule, _ in tensor.stride_rules):
        message = (
            "a pointer carries no strides. Name each dynamic one, as in `strides: [ld, 1]`, and "
            "pass it as a scalar with `value: ld`."
        )
        raise Invalid(keys["pointer"].line, f"{field}.pointer", message)
    if not flags["present"]:
        names = (size for size in (*shape, *tensor.strides) if isinstance(size, str))
        return Absent(name, 0, tuple(dict.fromkeys(names)))
    return replace(tensor, pointer=True) if flags["pointer"] else tensor


def _shape(node: Node, field: str) -> tuple[int | str, ...]:
    if not 1 <= len(node.items()) <= MAX_RANK:
        raise node.wrong(field, f"1 to {MAX_RANK} dimensions, such as [m, 4096]")
    return tuple(_number_or_name(item, field, 1) for item in node.items())


def _number_or_name(item: Node, field: str, least: int) -> int | str:
    if item.is_scalar and item.text.isidentifier():
        return identifier(item.text, item.line, field)
    if isinstance(item.value, str) and not isinstance(arithmetic.parse(item, field, str), int):
        advice = "Give it a name, and relate the two in `require`."
        if field.endswith(".strides"):
            advice = "For a multiple, write `_` and add `stride_multiple`."
        raise Invalid(item.line, field, f"{item.text!r} is no number or name. {advice}")
    return arithmetic.integer(item, field, least=least)


def _order(node: Node, field: str, rank: int) -> tuple[int, ...] | None:
    rising = list(range(rank))
    if isinstance(node.value, list):
        order = tuple(arithmetic.integer(item, field) for item in node.value)
        if rank and sorted(order) != rising:
            raise node.wrong(field, f"each of {rising} once, with 0 for the innermost dimension")
        return order
    text = node.string(field, "row, column, strided or a list of stride ranks")
    layout = find_layout(text)
    if layout is None:
        hint = suggest(text, ("row", "column", "strided"))
        raise Invalid(node.line, field, f"unknown layout {text!r}. {hint}")
    return named_layouts(rank)[layout]


def _with_strides(tensor: Tensor, keys: dict[str, Node], field: str) -> Tensor:
    rank, strides = len(tensor.shape), []
    if node := keys.get("strides"):
        if "layout" in keys and tensor.order is not None:
            raise Invalid(
                node.key_line, f"{field}.strides", "a dense layout is given too. Keep one."
            )
        if len(node.items()) != rank:
            raise node.wrong(
                f"{field}.strides", f"a number, a name or _ for each of {rank} dimensions"
            )
        strides = [_number_or_name(item, f"{field}.strides", 0) for item in node.items()]
    multiple: int | list[int] = 1
    if node := keys.get("stride_multiple"):
        field = f"{field}.stride_multiple"
        if not ("layout" in keys or strides):
            message = "this is for a tensor that is not dense. Add `layout: strided`, or `strides`."
            raise Invalid(node.key_line, field, message)
        if not node.is_scalar and len(node.items()) != rank:
            raise node.wrong(field, f"a number, or one for each of {rank} dimensions")
        listed = [arithmetic.integer(item, field, least=1) for item in node.items() or [node]]
        if max(listed) >= 2**31:
            raise node.wrong(field, "a number below 2**31")
        multiple = listed[0] if node.is_scalar else listed
    # A dense layout ignores the multiple, so that one axis can have both `row` and `strided`.
    return tensor.with_strides(strides, multiple) if strides or tensor.order is None else tensor
