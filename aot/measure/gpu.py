"""Allocate memory and time launches on the process's first GPU, on the default stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from aot.expr.reference import Array
from aot.measure.backends import Launch
from aot.measure.devices import call, driver

# Flushing L2 with this much also keeps the GPU busy, so Python's launch overhead is not timed.
_LEAST_SWEEP = 256 * 2**20


class Gpu:
    device_type = 2

    def __init__(self) -> None:
        call(driver.cuInit, 0)
        device = call(driver.cuDeviceGet, 0)
        call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, device))
        l2 = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
        self._sweep_size = max(_LEAST_SWEEP, 4 * call(driver.cuDeviceGetAttribute, l2, device))
        self._sweep = call(driver.cuMemAlloc, self._sweep_size)
        self._events: list[tuple[Any, Any]] = []

    @contextmanager
    def allocate(self, size: int) -> Iterator[int]:
        status, address = driver.cuMemAlloc(size)
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        call(lambda: (status,))
        try:
            yield int(address)
        finally:
            # After a fault this fails too, and must not hide it.
            driver.cuMemFree(address)

    def write(self, address: int, data: Array) -> None:
        call(driver.cuMemcpyHtoD, address, data.ctypes.data, data.nbytes)

    def read(self, address: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        call(driver.cuMemcpyDtoH, data.ctypes.data, address, size)
        return data

    def wait(self) -> None:
        call(driver.cuCtxSynchronize)

    def time(self, launches: Sequence[Launch]) -> list[float]:
        while len(self._events) < len(launches):
            self._events.append((call(driver.cuEventCreate, 0), call(driver.cuEventCreate, 0)))
        spans = self._events[: len(launches)]
        for launch, (start, end) in zip(launches, spans, strict=True):
            launch.prepare()
            call(driver.cuMemsetD32Async, self._sweep, 0, self._sweep_size // 4, 0)
            call(driver.cuEventRecord, start, 0)
            launch.run()
            call(driver.cuEventRecord, end, 0)
        self.wait()
        return [1e3 * call(driver.cuEventElapsedTime, start, end) for start, end in spans]
