"""Run jobs on this machine, in a thread pool that fits its cores."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from aot.jobs.protocol import Handler, Job, R, Slot


class LocalExecutor:
    """Threads are enough, because handlers do the heavy work in child processes."""

    def __init__(self, handler: Handler, threads: int, slot: Slot = nullcontext) -> None:
        self._handler, self._slot = handler, slot
        self._threads = ThreadPoolExecutor(threads)

    def run(self, jobs: Sequence[Job[R]]) -> Iterator[tuple[int, R]]:
        futures = {
            self._threads.submit(self._handler.run, jobs[index], self._slot): index
            for index in self._order(jobs)
        }
        return ((futures[future], future.result()) for future in as_completed(futures))

    def _order(self, jobs: Sequence[Any]) -> Iterable[int]:
        """The indexes of `jobs`, in the order in which to start them."""
        return range(len(jobs))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._handler.close()
        self._threads.shutdown()


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    # A container sees all of its node's cores, whatever its quota.
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return max(cores, 1)


def threads_for(slots: int) -> int:
    """A few more threads than slots, so that the cores stay busy while some wait for the store."""
    return slots + 1 + slots // 4
