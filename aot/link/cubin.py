"""Read each GPU kernel's registers, spills and memory from the cubin inside a compiled object.

A cubin is an ELF file. NVIDIA publishes no layout for its own sections, so the numbers below come
from comparing cubins with the output of `cuobjdump -elf` and `ptxas -v`.

Every link reads all of its objects here. pyelftools takes about 25 times as long for each, which
would add seconds to the link of a large library, so the two ELF tables are read with `struct`.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

# A 64-bit little-endian ELF header whose machine is EM_CUDA.
_CUBIN = re.compile(rb"\x7fELF\x02\x01.{12}\xbe\x00", re.DOTALL)
_SECTION = struct.Struct("<I20xQQ24x")  # name, offset, size
_SYMBOL = struct.Struct("<IxB18x")  # name, flags
_IS_KERNEL = 0x10

_SIZED = 4  # the form of an attribute that has a payload
_STACK, _REGISTERS, _ANNOTATIONS = 0x12, 0x2F, 0x55
_SPILL = 1  # the kind of annotation that marks a spill or a refill

_OPCODE, _STORE_LOCAL, _LOAD_LOCAL = 0x1FF, 0x187, 0x183
_ACCESS_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)  # by bits 73 to 75 of the instruction

# From sm_90 a kernel's shared section begins with memory that the driver keeps for itself.
_RESERVED_SYMBOL, _RESERVED_BYTES = ".nv.reservedSmem.offset0", 1024


@dataclass(frozen=True)
class Resources:
    """One GPU kernel's figures, as `ptxas -v` gives them. All but `registers` are bytes."""

    name: str
    registers: int  # of one thread
    # What the instructions that spill registers to local memory, and those that refill them,
    # move for one thread. Each instruction counts once, however often it runs.
    spill_stores: int
    spill_loads: int
    stack: int  # one thread's local memory: spill slots, and arrays that are indexed at run time
    static_shared: int  # of one block. `storage` is dynamic shared memory, and is not in this.


def resources(object_bytes: bytes) -> list[Resources]:
    """Return the figures of each GPU kernel in an object, or [] for host code or bad bytes."""
    found: list[Resources] = []
    for match in _CUBIN.finditer(object_bytes):
        try:
            found += _kernels(object_bytes[match.start() :])
        except (struct.error, LookupError, ValueError, OverflowError):
            return []
    return found


class _Section(NamedTuple):
    offset: int
    size: int


def _kernels(cubin: bytes) -> Iterator[Resources]:
    sections = _sections(cubin)

    def content(name: str) -> bytes:
        return _slice(cubin, *sections[name])

    names = content(".strtab")
    symbols = [(_text(names, at), flags) for at, flags in _SYMBOL.iter_unpack(content(".symtab"))]
    reserved = _RESERVED_BYTES if any(name == _RESERVED_SYMBOL for name, _ in symbols) else 0
    figures = {}
    for attribute, payload in _attributes(content(".nv.info")):
        if attribute in (_STACK, _REGISTERS):
            symbol, value = struct.unpack("<II", payload)
            figures[symbol, attribute] = value

    for index, (name, flags) in enumerate(symbols):
        if flags & _IS_KERNEL:
            stores, loads = _spills(content(f".nv.info.{name}"), content(f".text.{name}"))
            shared = sections.get(f".nv.shared.{name}", _Section(0, 0)).size
            yield Resources(
                name=name,
                registers=figures[index, _REGISTERS],
                spill_stores=stores,
                spill_loads=loads,
                stack=figures[index, _STACK],
                static_shared=max(shared - reserved, 0),
            )


def _sections(cubin: bytes) -> dict[str, _Section]:
    start, count, names_index = struct.unpack_from("<40xQ12xHH", cubin)
    headers = list(_SECTION.iter_unpack(_slice(cubin, start, count * _SECTION.size)))
    names = _slice(cubin, *headers[names_index][1:])
    return {_text(names, at): _Section(offset, size) for at, offset, size in headers}


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        at += 4
        if form == _SIZED:
            yield attribute, _slice(info, at, size)
            at += size


def _spills(info: bytes, code: bytes) -> tuple[int, int]:
    """Add up the instructions that are marked as spills or refills. The cubin has no totals."""
    moved = {_STORE_LOCAL: 0, _LOAD_LOCAL: 0}
    for attribute, payload in _attributes(info):
        if attribute != _ANNOTATIONS:
            continue
        for kind, at in struct.iter_unpack("<II", payload):
            if kind == _SPILL:
                low, high = struct.unpack_from("<QQ", code, at)
                if low & _OPCODE in moved:
                    moved[low & _OPCODE] += _ACCESS_BYTES[high >> 9 & 7]
    return moved[_STORE_LOCAL], moved[_LOAD_LOCAL]


def _slice(data: bytes, offset: int, size: int) -> bytes:
    if offset + size > len(data):
        raise ValueError("the cubin is cut short")
    return data[offset : offset + size]


def _text(table: bytes, at: int) -> str:
    return table[at : table.index(0, at)].decode()
