"""Read `storage`, the struct in shared memory."""

import math

from aot.manifest import arithmetic
from aot.manifest.nodes import Invalid, Node, Problems, Reported, identifier
from aot.manifest.tensors import read_dtype
from aot.model.arch import HOST, shared_memory_limit
from aot.model.dtypes import DTYPES
from aot.model.structs import Struct, StructField

FIELD_KEYS = ("dtype", "count", "align", "fields")


def read_storage(node: Node, arch: str, problems: Problems) -> Struct | None:
    if node.value is None:
        return None
    struct = _struct(node, "storage", problems)
    limit = shared_memory_limit(arch)
    if arch != HOST and limit and struct.size > limit:
        raise Invalid(
            node.key_line,
            "storage",
            f"this needs {struct.size} bytes of shared memory, and {arch} allows {limit}. "
            "Make it smaller, or exclude these variants on that architecture.",
        )
    return struct


def _struct(node: Node, field: str, problems: Problems) -> Struct:
    expected = "a mapping from field names to {dtype, count, align}"
    items = node.mapping(field, expected)
    if not items:
        raise node.wrong(field, expected)
    fields = [
        problems.attempt(_field, name, item, f"{field}.{name}", problems)
        for name, item in items.items()
    ]
    if None in fields:
        raise Reported
    return Struct(tuple(item for item in fields if item))


def _field(name: str, node: Node, field: str, problems: Problems) -> StructField:
    identifier(name, node.key_line, field)
    if name == "base" or name.startswith("__"):
        raise Invalid(node.key_line, field, f"the DSL's structs reserve {name!r}. Rename it.")
    keys = {"dtype": node} if node.is_scalar else node.mapping(field, "{dtype, count, align}")
    problems.check_keys(keys, field, FIELD_KEYS)
    if ("dtype" in keys) == ("fields" in keys) or ("fields" in keys and "count" in keys):
        message = "give dtype (with count for an array), or else fields for a nested struct."
        raise Invalid(node.line, field, message)

    member: str | Struct
    if "fields" in keys:
        member = _struct(keys["fields"], f"{field}.fields", problems)
        align = member.align
    else:
        member = read_dtype(keys["dtype"], f"{field}.dtype")
        align = DTYPES[member].size
    if "align" in keys:
        align = max(align, arithmetic.alignment(keys["align"], f"{field}.align"))
    if "count" not in keys:
        return StructField(name, member, None, align)
    if not (factors := keys["count"].items()):
        raise keys["count"].wrong(f"{field}.count", "a number, or a list of numbers to multiply")
    count = math.prod(arithmetic.integer(item, f"{field}.count") for item in factors)
    return StructField(name, member, count, align)
