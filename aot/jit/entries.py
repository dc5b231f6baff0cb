"""The stored formats of the drop-in cache, as checksummed records under `cache/jit/`.

    code/KEY       the object and the lowered module of one traced key
    direct/KEY     for one direct key, what recent traces read and the IR that each gave
    kernels/NAME   for one kernel, the inputs of recent compiles, which explain a miss
    bundles/KEY    copies of the code and direct entries that one process needed, from KEY on
    refuted/KEY    present if that direct entry is wrong, so that no bundle's copy is used

Each record's header is JSON. The format's version is in the path, so that releases of this
package with different formats share a store without overwriting each other's entries.
"""

import io
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from aot.errors import IntegrityError
from aot.model.lowered import Lowered
from aot.store import checksummed

FORMAT = 1
_PREFIX = f"cache/jit/{FORMAT}"
REFUTED = f"{_PREFIX}/refuted/"


class Input(NamedTuple):
    """Something outside its arguments that a trace read. `inputs.Reader` lists the kinds."""

    kind: str
    owner: str
    name: str


@dataclass(frozen=True)
class Code:
    """What the compiler made of one traced key, and how long it took."""

    lowered: Lowered
    seconds: float

    @staticmethod
    def key(digest: str) -> str:
        return f"{_PREFIX}/code/{digest}"

    def encode(self, key: str) -> bytes:
        parts = (self.lowered.object, self.lowered.module, self.lowered.cubin)
        header = {
            "symbol": self.lowered.symbol,
            "extra_arguments": self.lowered.extra_arguments,
            "sizes": list(map(len, parts)),
            "seconds": self.seconds,
        }
        return checksummed.encode(key, header, b"".join(parts))

    @classmethod
    def decode(cls, key: str, data: bytes) -> "Code":
        header, payload = checksummed.decode(key, data)
        first, second, third = header["sizes"]
        if first + second + third != len(payload):
            raise IntegrityError(f"{key} is damaged: its parts do not add up.")
        parts = payload[:first], payload[first : first + second], payload[first + second :]
        lowered = Lowered(header["symbol"], header["extra_arguments"], *parts)
        return cls(lowered, float(header["seconds"]))

    def merged(self, older: "Code") -> "Code":
        return self


@dataclass(frozen=True)
class Trace:
    """One trace: what it read, and all that is needed to go on without repeating it."""

    inputs: list[tuple[Input, str]]  # with their fingerprints, in the order of reading
    ir: str  # the digest of the IR
    state: dict[str, Any]  # what the trace left in the DSL
    symbols: dict[str, str]  # of the GPU kernels, by their function's place in the fingerprint
    written: list[str]  # the attributes that the trace set on the kernel object
    seconds: float
    refuted: bool = False  # the same inputs were seen to give other IR

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Trace":
        return replace(cls(**data), inputs=[(Input(*what), text) for what, text in data["inputs"]])


@dataclass(frozen=True)
class Traces:
    """The recent traces of one direct key, newest first."""

    traces: list[Trace]
    LIMIT: ClassVar[int] = 8

    @staticmethod
    def key(digest: str) -> str:
        return f"{_PREFIX}/direct/{digest}"

    def encode(self, key: str) -> bytes:
        return checksummed.encode(key, {"traces": [vars(trace) for trace in self.traces]})

    @classmethod
    def decode(cls, key: str, data: bytes) -> "Traces":
        return cls(list(map(Trace.from_json, checksummed.decode(key, data).header["traces"])))

    def merged(self, older: "Traces") -> "Traces":
        kept: dict[tuple[tuple[Input, str], ...], Trace] = {}
        for trace in [*self.traces, *older.traces]:
            first = kept.setdefault(tuple(trace.inputs), trace)
            if trace.refuted or trace.ir != first.ir:
                kept[tuple(trace.inputs)] = replace(first, refuted=True)
        return Traces(list(kept.values())[: self.LIMIT])


@dataclass(frozen=True)
class Compile:
    traced_key: str
    inputs: dict[str, str]  # fingerprints, by the names that a message gives them


@dataclass(frozen=True)
class History:
    """The recent compiles of one kernel, newest first."""

    compiles: list[Compile]
    LIMIT: ClassVar[int] = 32

    @staticmethod
    def key(digest: str) -> str:
        return f"{_PREFIX}/kernels/{digest}"

    def encode(self, key: str) -> bytes:
        return checksummed.encode(key, {"compiles": [vars(one) for one in self.compiles]})

    @classmethod
    def decode(cls, key: str, data: bytes) -> "History":
        return cls([Compile(**one) for one in checksummed.decode(key, data).header["compiles"]])

    def merged(self, older: "History") -> "History":
        known = {one.traced_key for one in self.compiles}
        rest = [one for one in older.compiles if one.traced_key not in known]
        return History([*self.compiles, *rest][: self.LIMIT])


@dataclass(frozen=True)
class Bundle:
    """Encoded entries by their keys, in the order in which a process asked for them."""

    entries: dict[str, bytes]

    @staticmethod
    def key(first: str) -> str:
        return f"{_PREFIX}/bundles/{first.rpartition('/')[2]}"

    def encode(self, key: str) -> bytes:
        sizes = [[name, len(data)] for name, data in self.entries.items()]
        return checksummed.encode(key, {"entries": sizes}, b"".join(self.entries.values()))

    @classmethod
    def decode(cls, key: str, data: bytes) -> "Bundle":
        header, payload = checksummed.decode(key, data)
        parts = io.BytesIO(payload)
        return cls({str(name): parts.read(size) for name, size in header["entries"]})
