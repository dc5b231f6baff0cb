"""Turn what earlier versions stored into today's formats.

A release is named by its digest, so it cannot be rewritten. These functions run in memory, on data
whose digest or checksum has been checked.
"""

import re
from collections.abc import Iterable
from typing import Any

from aot.base.digests import canonical, compress
from aot.formats.keys import CUTE_1_SPELLING

Document = dict[str, Any]

_IDENTIFIERS = {phrase: name for name, phrase in CUTE_1_SPELLING.items()}
# Versions 0.3 and 0.4 kept the text of any value, which may be a secret. Of their arguments, one
# cannot tell which were run-time scalars.
_SAFE_INPUT = r"(attribute|global|option) \S+=(-?[0-9.]+(e[-+]\d+)?|True|False|None|'sm_\d+[af]?')"


def index(document: Document) -> Document:
    """Format 1 has one platform. Up to format 4, a kernel may say which format it needs."""
    platforms = document["platforms"] if document["format"] > 1 else [document]
    for one in platforms:
        # Version 0.2 recorded its own tvm-ffi and CUDA 12.0, in place of what its libraries need.
        for name, wrong, right in (("driver", "12.0", "12.8"), ("tvm_ffi", "0.1.16", "0.1.11")):
            if one["platform"][name] == wrong:
                one["platform"][name] = right
        for kernel in one["kernels"]:
            kernel.pop("format", None)
    return {"platforms": platforms}


def record(document: Document) -> Document:
    """Format 1 has only CuTe's compiles, with a field for each part of a unit."""

    def compile(one: Document) -> Document:
        module = dict(one["module"])
        unit, linked = {"ir": module.pop("ir")}, module.pop("linked")
        unit |= {f"linked-{place}{suffix}": text for place, (suffix, text) in enumerate(linked)}
        return {
            **_recorded(one),
            "platform": one["platform"],
            "unit": unit | {"compile.json": compress(canonical(module))},
            "toolchains": [_inputs(fields.items()) for fields in one["compilers"]],
        }

    return {
        "compiles": list(map(compile, document["compiles"])),
        "skipped": [{"kernel": kernel, "reason": why} for kernel, why in document["skipped"]],
        "compilers": ["cute"],
    }


def catalog(document: Document) -> Document:
    """Format 1 also has direct entries, which could be stale."""
    entries = [one | _recorded(one) for one in document["entries"]]
    return {"entries": entries, "compilers": ["cute"], "record": document["record"]}


def entry(header: Document, payload: bytes) -> tuple[Document, bytes]:
    """Upgrade an entry of the drop-in cache from version 1."""
    if "compiles" in header:
        found = ((one["traced_key"], one["inputs"].items()) for one in header["compiles"])
        return {"compiles": [{"key": key, "inputs": _inputs(pairs)} for key, pairs in found]}, b""
    if "entries" in header:
        return {"keys": []}, b""
    parts = [header["symbol"], header["extra_arguments"], *header["sizes"][:2]]
    return header, canonical(parts) + b"\n" + payload


def lowered(header: list[Any], parts: bytes) -> dict[str, bytes]:
    """Name the files of CuTe's code, which followed each other in a fixed order."""
    symbol, extra_arguments, first, second = header
    return {
        "symbol": symbol.encode(),
        "extra_arguments": extra_arguments.encode(),
        "object": parts[:first],
        "module": parts[first : first + second],
        "cubin": parts[first + second :],
    }


def _recorded(one: Document) -> Document:
    place = {name: one[name] for name in ("key", "kernel", "arch")}
    return {**place, "compiler": "cute", "inputs": _inputs(one["inputs"])}


def _inputs(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {
        _IDENTIFIERS.get(name) or name.replace("linked file ", "linked."): value
        for name, value in pairs
        if name in _IDENTIFIERS
        or name.startswith("linked file ")
        or re.fullmatch(_SAFE_INPUT, f"{name}={value}")
    }
