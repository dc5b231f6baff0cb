"""Buffer a release's launch and miss counters between reports.

This runs before the first launch, so what only a miss needs is imported by the first miss.
"""

import ctypes
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from aot.metrics.sampler import CallSampler, LoadedLibrary, Placement

if TYPE_CHECKING:
    from aot.metrics.calls import Call, Pattern
    from aot.metrics.counters import CompileCounts
    from aot.metrics.report import Activity
    from aot.model.description import LibraryVariant
    from aot.model.kernel import Kernel
    from aot.model.labels import Label

MAX_PATTERNS = 256  # of misses that wait for a report


class PendingCounts:
    """The counts that this process's threads have made in Python since its last report."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.clear()

    def clear(self) -> None:
        self.kernels: dict[str, Counter[str]] = defaultdict(Counter)
        self.downloads: list[float] = []  # the seconds of each
        self.misses: dict[str, Activity] = {}
        self.dropped = 0
        self.costs: dict[tuple[str, str], CompileCounts] = {}  # by compiler and kernel
        self.requests: list[tuple[str, ...]] = []  # the fields of each `Request`
        self.has_late_compile = False

    def add_miss(self, pattern: "Pattern", call: "Call | None") -> None:
        from aot.metrics import misses

        key = pattern.key
        with self.lock:
            if key not in self.misses and len(self.misses) >= MAX_PATTERNS:
                self.dropped += 1
            else:
                self.misses[key] = misses.added(self.misses.get(key), pattern, call)

    def add_compile(self, compiler: str, kernel: str, counts: "CompileCounts") -> None:
        with self.lock:
            before = self.costs.get((compiler, kernel))
            self.costs[compiler, kernel] = counts.total([before, counts]) if before else counts


class _Binding(tuple[int, ...]):
    """A sampler's arguments for `bind`. A route keeps them for as long as it can launch."""

    sampler: CallSampler

    def __del__(self) -> None:
        self.sampler.is_unbound = True


class ReleaseObserver:
    """Receives the loader's events. They arrive on the callers' threads, so nothing here blocks."""

    def __init__(self, release: str, store: str, ref: str, pending: PendingCounts) -> None:
        self.release, self.store, self.ref, self._pending = release, store, ref, pending
        self.chips: set[int] = set()
        self.samplers: list[CallSampler] = []
        self.used = True  # since the last report

    def fetched(self, kernel: "Kernel", seconds: float | None) -> None:
        pending, self.used = self._pending, True
        with pending.lock:
            pending.kernels[kernel.name]["cache_hits" if seconds is None else "downloads"] += 1
            if seconds is not None:
                pending.downloads.append(seconds)

    def linked(
        self,
        kernel: "Kernel",
        asked: dict[str, "Label"],
        chip: int,
        arch: str,
        native: LoadedLibrary,
        launches: ctypes.Array[ctypes.c_uint64],
    ) -> tuple[int, ...]:
        """Start recording a library's calls. Returns the extra arguments for its `bind`.

        The caller must keep that very tuple for as long as the library can be called.
        """
        place = Placement(self.release, kernel.name, chip, asked, arch)
        sampler = CallSampler(place, native, launches)
        self.samplers.append(sampler)
        self.chips.add(chip)
        binding = _Binding(sampler.bind_arguments)
        binding.sampler = sampler
        return binding

    def missed(
        self,
        kernel: "Kernel",
        asked: dict[str, "Label"],
        chip: int | None,
        args: Sequence[Any] | None,
        nearest: "LibraryVariant | None",
    ) -> None:
        from aot.metrics import calls, misses

        self.used = True
        with self._pending.lock:
            self._pending.kernels[kernel.name]["misses"] += 1
        if chip is not None:
            self.chips.add(chip)
        pattern = calls.Pattern(self.release, kernel.name, chip, asked)
        self._pending.add_miss(*misses.of_call(pattern, kernel, args, nearest))

    def refused(self, name: object, kernel: "Kernel | None", given: Mapping[str, Any]) -> None:
        """Count a call of `get` that named an unknown kernel or unknown labels."""
        from aot.metrics import misses

        self._pending.add_miss(misses.of_lookup(self.release, name, kernel, given), None)
