"""Memory and a clock, on the CPU or on a GPU."""

import ctypes
import mmap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from aot.expr.reference import Array

_MOAT = 64 * 2**20
_HOST_CACHE = 4 * 2**20


class Launch(NamedTuple):
    prepare: Callable[[], None]  # is not timed
    run: Callable[[], None]


class Backend(Protocol):
    device_type: int  # DLPack's

    def allocate(self, size: int) -> AbstractContextManager[int]:
        """The address of `size` bytes."""

    def write(self, address: int, data: Array) -> None: ...

    def read(self, address: int, size: int) -> Array: ...

    def wait(self) -> None:
        """Until the launches have finished. Raises their fault."""

    def time(self, launches: Sequence[Launch]) -> list[float]:
        """The microseconds of each, with nothing of its own in the L2 cache."""


class Host:
    device_type = 1

    def __init__(self) -> None:
        self._sweep = np.zeros(_HOST_CACHE // 8, np.int64)
        self._protect = ctypes.CDLL(None).mprotect
        self._protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    @contextmanager
    def allocate(self, size: int) -> Iterator[int]:
        # Between pages that fault, so that a stray write cannot reach the next variant's data.
        try:
            pages = mmap.mmap(-1, size + 2 * _MOAT, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise MemoryError from None
        with pages:
            start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
            end = start + _MOAT + size + -size % mmap.PAGESIZE
            self._protect(start, _MOAT, 0)
            self._protect(end, _MOAT - mmap.PAGESIZE, 0)
            yield start + _MOAT

    def write(self, address: int, data: Array) -> None:
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def read(self, address: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        ctypes.memmove(data.ctypes.data, address, size)
        return data

    def wait(self) -> None:
        """A host kernel has finished when it returns."""

    def time(self, launches: Sequence[Launch]) -> list[float]:
        times = []
        for launch in launches:
            launch.prepare()
            self._sweep += 1
            started = time.perf_counter_ns()
            launch.run()
            times.append((time.perf_counter_ns() - started) / 1e3)
        return times
