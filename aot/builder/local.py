"""Run a build's jobs on this machine."""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from aot.builder.executor import BuildExecutor
from aot.compiler.forkserver import CompileLimits
from aot.compiler.handler import Compiler
from aot.compiler.jobs import CompileJob
from aot.compiler.servers import server_key
from aot.compiler.toolchain import Installation, find_installation
from aot.jobs.cores import threads_for
from aot.jobs.local import LocalExecutor
from aot.store import Store

# The most fork servers to start at once. Each uses a few hundred megabytes.
_MAX_STARTING = 4
# A fork takes a tenth as long as a small compile, and a server does one at a time. So a long batch
# gets a copy of its server for every few cores.
_CORES_PER_SERVER, _JOBS_PER_SERVER = 4, 64


def local_build_executor(store: Store, cores: int, limits: CompileLimits) -> BuildExecutor:
    """An executor that uses the installed compiler, and runs `cores` compiles at once."""
    installation = find_installation()
    return BuildExecutor(_CompilePool(installation, store, cores), installation.toolchain, limits)


class _CompilePool(LocalExecutor):
    """Groups compiles by fork server, and starts each server before its jobs are due."""

    def __init__(self, installation: Installation, store: Store, cores: int) -> None:
        self._ahead, slots = min(cores, _MAX_STARTING), threading.Semaphore(cores)
        self._compiler = Compiler(installation, store, warm=self._ahead + 1, one_build=True)
        self._copies = math.ceil(cores / _CORES_PER_SERVER)
        super().__init__(self._compiler, threads_for(cores), lambda: slots)

    def _order(self, jobs: Sequence[Any]) -> Iterator[int]:
        by_server: dict[bytes, list[int]] = {}
        for index, job in enumerate(jobs):
            if isinstance(job, CompileJob):
                by_server.setdefault(server_key(job.recipe), []).append(index)
            else:
                yield index
        batches = list(by_server.values())
        for position, batch in enumerate(batches):
            # Waiting for one server to start leaves cores idle, so start the next ones too.
            end = position + self._ahead
            for upcoming in batches[end - 1 if position else 0 : end]:
                copies = min(self._copies, math.ceil(len(upcoming) / _JOBS_PER_SERVER))
                self._threads.submit(self._compiler.prepare, jobs[upcoming[0]].recipe, copies)
            yield from batch
