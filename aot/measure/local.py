"""Run measure jobs on this machine's devices, one job at a time on each."""

import platform
import threading
import time
from collections.abc import Sequence

from aot.errors import CompatibilityError
from aot.jobs.local import LocalExecutor
from aot.jobs.protocol import Slot
from aot.measure.device_runner import DeviceRunner
from aot.measure.devices import find_cpu, find_gpus
from aot.measure.jobs import Device, MeasureJob, MeasureResult
from aot.model.arch import chip_name
from aot.store import Store


class DevicePool:
    """The handler of measure jobs. It gives each job a free device that can run it."""

    def __init__(self, store: Store, devices: Sequence[Device] | None = None) -> None:
        self.devices = [find_cpu(), *find_gpus()] if devices is None else list(devices)
        self._runners = [DeviceRunner(store, device) for device in self.devices]
        self._free = list(self._runners)
        self._changed = threading.Condition()

    def why_unavailable(self, machine: str | None, arch: str) -> str | None:
        if machine not in (None, platform.machine()):
            return f"it was built for {machine} hosts, and this one is {platform.machine()}"
        if any(arch in device.archs for device in self.devices):
            return None
        gpus = dict.fromkeys(f"{d.model} is {chip_name(d.chip)}" for d in self.devices if d.chip)
        return f"no GPU here runs {arch}" + (f" ({', '.join(gpus)})" if gpus else "")

    def run(self, job: MeasureJob, slot: Slot, *, check_cache: bool = True) -> MeasureResult:
        """Wait for a device, and run the job inside `slot`. Only `job.settings` skips the cache.

        Call this from a long-lived thread: Linux kills the device's process when the thread that
        started it ends.
        """
        if reason := self.why_unavailable(job.machine, job.arch):
            raise CompatibilityError(f"{reason}.")
        with self._changed:
            runner = self._changed.wait_for(
                lambda: next((one for one in self._free if job.arch in one.device.archs), None)
            )
            assert runner is not None
            self._free.remove(runner)
        try:
            with slot():
                return runner.run(job)
        finally:
            self._put_back(runner)

    def release_idle(self, seconds: float) -> None:
        """End the processes that have had no job for `seconds`, which frees their GPUs."""
        with self._changed:
            idle = [one for one in self._free if time.monotonic() >= one.used_at + seconds]
            self._free = [one for one in self._free if one not in idle]
        for runner in idle:
            runner.release()
            self._put_back(runner)

    def _put_back(self, runner: DeviceRunner) -> None:
        with self._changed:
            self._free.append(runner)
            self._changed.notify_all()

    def close(self) -> None:
        for runner in self._runners:
            runner.stop()
        self.release_idle(0)


class LocalMeasureExecutor(LocalExecutor):
    def __init__(self, store: Store, devices: Sequence[Device] | None = None) -> None:
        self._pool = DevicePool(store, devices)
        self.why_unavailable = self._pool.why_unavailable
        super().__init__(self._pool, len(self._pool.devices))

    def close(self) -> None:
        super().close()
        # The devices that were still busy when the pool closed are free by now.
        self._pool.release_idle(0)
