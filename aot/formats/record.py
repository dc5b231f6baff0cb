"""The record: a file of the compiles that a program asked for, with all that building them takes.

It is one JSON document. Several in a row, as `cat` joins them, read as their merger, so a process
adds a compile by appending one.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from aot.base.codec import MALFORMED, check_format, decoding, from_json, to_json
from aot.base.digests import canonical, compress, decompress, digest_json, is_digest
from aot.formats import upgrade
from aot.formats.artifact import Files

T = TypeVar("T")

FORMAT = 2
SUFFIX = ".record"
# The key that holds a record's format. It comes first in the file, and so identifies it.
MARK = "aot-record"
# A document starts like this, and goes on with a 0. A writer changes the file's first one to 1
# while it appends, which needs no room on the disk. So a 1 that is left says that a write was lost.
START = f'{{"{MARK}":{FORMAT},"lost":'.encode()
_UNIT_MIB, _UNIT_RATIO = 128, 100


class Note(NamedTuple):
    kernel: str
    reason: str


LOST = Note("a compile", "a write to the record failed, or its process was killed during one")


@dataclass(frozen=True)
class RecordedCompile:
    key: str  # the release key, which has the toolchain's portable fields
    compiler: str
    kernel: str
    arch: str
    platform: str  # as in `x86_64-cu13`
    unit: dict[str, str]  # the compiler's whole input, as compressed files by name
    toolchains: list[dict[str, str]]  # the exact fields of each toolchain that recorded it
    inputs: dict[str, str]  # what explains a miss

    def merged(self, other: "RecordedCompile") -> "RecordedCompile":
        """Return one compile with the toolchains of both. Their order does not matter."""
        first = min(self, other, key=lambda one: canonical([one.kernel, one.inputs, one.unit]))
        return replace(first, toolchains=_distinct([*self.toolchains, *other.toolchains]))


def pack_unit(files: Files) -> dict[str, str]:
    return {name: compress(data) for name, data in files.items()}


def unpack_unit(unit: dict[str, str]) -> Files:
    """Raises `IntegrityError` if a file is damaged, or if they expand as no real ones do."""
    files, room = {}, max(_UNIT_MIB << 20, _UNIT_RATIO * sum(map(len, set(unit.values()))))
    limit = f"They may expand to {_UNIT_MIB} MiB, or to {_UNIT_RATIO} times their stored size."
    with decoding("one of a recorded compile's files", f"{limit} Record again."):
        for name, text in unit.items():
            files[name] = decompress(text, room)
            room -= len(files[name])
    return files


@dataclass(frozen=True)
class Record:
    compiles: list[RecordedCompile] = field(default_factory=list)
    skipped: list[Note] = field(default_factory=list)  # the compiles that it lacks
    compilers: list[str] = field(default_factory=list)  # those that were watched

    def encode(self) -> bytes:
        body = to_json(self)
        # Units may share files, so each is stored once and named by its place.
        places: dict[str, int] = {}
        for one in body["compiles"]:
            files = sorted(one["unit"].items())
            one["unit"] = {name: places.setdefault(text, len(places)) for name, text in files}
        body["files"] = list(places)
        return START + b"0," + canonical({"checksum": digest_json(body), **body})[1:] + b"\n"

    @classmethod
    def decode(cls, data: bytes, what: str) -> "Record":
        """Raises `IntegrityError` if `data` is damaged, and `CompatibilityError` if it is newer."""
        records: list[Record] = []
        advice = "It is damaged, or is not a record. Make one with `aot run --record`."
        with decoding(what, advice):
            text, place, is_torn = data.decode("utf-8-sig").strip(), 0, False
            while place < len(text) or not records:
                try:
                    document, place = _DECODER.raw_decode(text, place)
                    is_torn |= bool(document.pop("lost", 0))
                    records.append(_read(document, what))
                except MALFORMED:
                    if not is_torn:
                        raise
                    place = max(0, text.find(START.decode(), place + 1)) or len(text)
                while text[place : place + 1].isspace():
                    place += 1
            return merge([*records, Record(skipped=[LOST] * is_torn)])


_DECODER = json.JSONDecoder()


def _read(document: dict[str, Any], what: str) -> Record:
    version = document.pop(MARK)
    check_format(version, FORMAT, what)
    if document.pop("checksum") != digest_json(document):
        raise ValueError("it does not match its checksum")
    if version == 1:
        document = upgrade.record(document)
    else:
        files = document.pop("files")
        for one in document["compiles"]:
            one["unit"] = {name: files[place] for name, place in one["unit"].items()}
    record = from_json(Record, document)
    if not all(is_digest(one.key) and one.toolchains for one in record.compiles):
        raise ValueError("a compile lacks its key or its toolchain")
    return record


def merge(records: Iterable[Record]) -> Record:
    """Return each distinct compile once. The result is the same for any order of `records`."""
    compiles: dict[str, RecordedCompile] = {}
    skipped, compilers = set[Note](), set[str]()
    for record in records:
        skipped.update(record.skipped)
        compilers.update(record.compilers)
        for one in record.compiles:
            compiles[one.key] = one.merged(compiles[one.key]) if one.key in compiles else one
    ordered = sorted(compiles.values(), key=lambda one: (one.kernel, one.arch, one.key))
    return Record(ordered, sorted(skipped), sorted(compilers))


def _distinct(items: list[T]) -> list[T]:
    by_text = {canonical(item): item for item in items}
    return [by_text[text] for text in sorted(by_text)]
