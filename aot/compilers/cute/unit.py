"""Spell the parts of a unit that are not IR: linked files, and what the TVM-FFI entry is made from.

A signature is spelled as a field of the key, and as JSON. Two of its sizes must be equal if they
are one object, so both spellings keep that.
"""

import enum
import json
import re
from pathlib import Path
from typing import Any

from aot.base.digests import digest
from aot.formats.artifact import Files

_SPEC = "cutlass.base_dsl.tvm_ffi_builder.spec"


def write_linked(unit: Files) -> str:
    """Write a unit's linked files into the working folder, and return the pipeline that has them.

    The paths are relative, so that they cannot reach the result.
    """
    pipeline: str = json.loads(unit["compile.json"])["pipeline"]
    for name, data in unit.items():
        if place := re.fullmatch(r"linked-([0-9]+)[^/]*", name):
            Path(name).write_bytes(data)
            pipeline = pipeline.replace(f"<file {place[1]}>", name)
    return pipeline


def key_field(value: Any) -> str:
    """Return a pipeline or a signature as version 1 of the key has it. Raises `ValueError`."""
    text = _spell(value, {})
    if len(text) <= 120:
        return text
    return f"{text[:40]}#{digest(text.encode(errors='backslashreplace'))[:32]}"


def _spell(value: Any, seen: dict[int, str]) -> str:
    kind: type = type(value)
    if value is None or kind in (bool, int, float, str) or _is_dtype(kind):
        return repr(value)
    if isinstance(value, enum.Enum):
        return f"{kind.__module__}.{kind.__qualname__}({value.value!r})"
    if kind is tuple:
        return f"({', '.join(_spell(item, seen) for item in value)},)"
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = f"@the TVM-FFI signature:{len(seen)}"
    if kind is list:
        return f"list({', '.join(_spell(item, seen) for item in value)})"
    fields = (f" {name}={_spell(item, seen)};" for name, item in _fields(value))
    return f"{_SPEC}.{kind.__qualname__}({''.join(fields)})"


def signature_to_json(value: Any, seen: dict[int, int]) -> Any:
    kind: type = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind in (list, tuple):
        return [signature_to_json(item, seen) for item in value]
    if kind is float:
        return {"float": value.hex()}
    if _is_dtype(kind):
        return {"dtype": str(value)}
    if id(value) in seen:
        return {"same": seen[id(value)]}
    seen[id(value)] = len(seen)
    fields = [[name, signature_to_json(item, seen)] for name, item in _fields(value)]
    return {"class": kind.__name__, "fields": fields}


def signature_from_json(data: Any, seen: list[object]) -> Any:
    import tvm_ffi
    from cutlass.base_dsl.tvm_ffi_builder import spec

    if isinstance(data, list):
        return [signature_from_json(item, seen) for item in data]
    if not isinstance(data, dict):
        return data
    if "float" in data:
        return float.fromhex(data["float"])
    if "dtype" in data:
        return tvm_ffi.dtype(data["dtype"])
    if "same" in data:
        return seen[data["same"]]
    kinds = {kind.__name__: kind for kind in spec.Param.__subclasses__()}
    seen.append(value := object.__new__(kinds[data["class"]]))
    vars(value).update((name, signature_from_json(item, seen)) for name, item in data["fields"])
    return value


def _is_dtype(kind: type) -> bool:
    return kind.__name__ == "dtype" and kind.__module__.startswith("tvm_ffi")


def _fields(value: Any) -> list[tuple[str, Any]]:
    if type(value).__module__ != _SPEC:
        raise ValueError(f"its TVM-FFI signature holds a {type(value).__qualname__}")
    return list(vars(value).items())
