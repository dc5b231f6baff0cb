"""Read a library's launch counters and the calls that `dispatch.c` has recorded.

A sampler is made before the first launch, so it imports the rest only when it is read.
"""

import ctypes
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from aot.metrics.calls import Argument, Call, Pattern
    from aot.metrics.report import Activity
    from aot.model.description import Description
    from aot.model.labels import Label
    from aot.model.spec import Signature

_VERSION, _CALLS, _BOOLEAN = 1, 128, 64


class LoadedLibrary(Protocol):
    """What the sampler needs of a library that the loader has loaded."""

    @property
    def description(self) -> "Description": ...

    def recorder_version(self) -> int: ...


class Placement(NamedTuple):
    """The fields of `Pattern` that all of a sampler's variants share."""

    release: str
    kernel: str
    chip: int
    asked: dict[str, "Label"]
    arch: str


class _Seen(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int64), ("slots", ctypes.c_size_t * 256))


class Sent:
    """The calls of one variant that Redis already has."""

    def __init__(self, pattern: "Pattern") -> None:
        self.pattern, self.forgotten = pattern, False
        self.calls: set[int] = set()  # by address
        self._mark: bytes | None = None

    def acknowledge(self, mark: bytes) -> None:
        if self._mark not in (None, mark):
            self.calls.clear()
            self.forgotten = True
        self._mark = mark


class CallSampler:
    """Reads one library on one device."""

    def __init__(
        self, place: Placement, native: LoadedLibrary, launches: ctypes.Array[ctypes.c_uint64]
    ) -> None:
        self._place, self._native, self._launches = place, native, launches
        self._seen = (ctypes.c_size_t * len(launches))()
        records = native.recorder_version() == _VERSION
        self.bind_arguments = (ctypes.addressof(self._seen),) if records else ()
        self.is_unbound = False  # nothing can launch through it any more
        self.start_over()

    def start_over(self) -> None:
        self._counted = bytes(self._launches)
        self._sent: dict[int, Sent] = {}

    def drain(self) -> Iterator[tuple["Activity", Sent]]:
        """Each variant's launches and new calls since the last time."""
        from aot.metrics.calls import Pattern
        from aot.metrics.report import Activity

        before, self._counted = self._counted, bytes(self._launches)
        counts = {position: 0 for position, sent in self._sent.items() if sent.forgotten}
        if before != self._counted:
            pairs = zip(*(memoryview(b).cast("Q") for b in (before, self._counted)), strict=True)
            counts |= {at: new - old for at, (old, new) in enumerate(pairs) if new != old}
        for position, count in counts.items():
            member = self._native.description.members[position]
            if position not in self._sent:
                shared = (getattr(self._place, name) for name in Placement._fields)
                self._sent[position] = Sent(Pattern(*shared, member.labels, member.signature))  # type: ignore[call-arg]
            sent, calls, partial = self._sent[position], [], True
            if address := self._seen[position]:
                seen = _Seen.from_address(address)
                fresh = set(seen.slots[:]) - {0} - sent.calls
                calls = [_expand(member.signature, words) for words in fresh]
                sent.calls |= fresh
                partial = seen.count > _CALLS
            sent.forgotten = False
            yield Activity(sent.pattern, count, calls, partial), sent

    def free(self) -> None:
        """Free what `dispatch.c` has allocated, after the last `drain` of an unbound sampler."""
        free = ctypes.CDLL(None).free
        for address in filter(None, self._seen):
            for block in (*filter(None, _Seen.from_address(address).slots), address):
                free(ctypes.c_void_p(block))


def _expand(signature: "Signature", address: int) -> "Call":
    """The inverse of `summarise` in record.h."""
    from dataclasses import replace

    from aot.model.matching import TensorInfo
    from aot.model.spec import Absent, Tensor

    words = (ctypes.c_int64.from_address(at).value for at in itertools.count(address + 8, 8))
    call: list[Argument] = []
    for arg in signature.call:
        if not isinstance(arg, Tensor):
            bits = next(words)
            if arg.name in signature.tied:
                call.append((bool if bits == _BOOLEAN else int)(next(words)))
            elif isinstance(arg, Absent):
                call.append(None)
            else:
                edge = -(1 << -bits) if bits < 0 else (1 << min(bits, 64)) - 1
                call.append(True if bits == _BOOLEAN else edge if bits else 0.0)
            continue
        shape = tuple(itertools.islice(words, len(arg.shape)))
        strides = tuple(itertools.islice(words, len(shape) if arg.order is None else 0))
        given = TensorInfo(arg.dtype, shape, strides, next(words))
        call.append(given if arg.order is None else replace(given, strides=given.dense(arg.order)))
    return tuple(call)
