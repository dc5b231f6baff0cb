"""Submit a build's jobs for one toolchain to an executor."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from aot.builder.handler import BuildHandler
from aot.builder.jobs import CompileJob, PackagesJob, PathsJob, UnitJob
from aot.builder.servers import server_key
from aot.compilers.toolchain import Installation, Toolchain, find_installation
from aot.formats.recipe import Recipe
from aot.formats.record import RecordedCompile
from aot.jobs.forkserver import CompileLimits
from aot.jobs.local import LocalExecutor, threads_for
from aot.jobs.outcome import CompileResult
from aot.jobs.progress import Progress
from aot.jobs.protocol import Executor
from aot.link.parts import LinkJob
from aot.store import Store


class BuildExecutor:
    """Objects and libraries go to the store. Results come in the order in which jobs finish."""

    def __init__(self, executor: Executor, toolchain: Toolchain, limits: CompileLimits) -> None:
        self._executor, self.toolchain, self._limits = executor, toolchain, limits
        self._packages: dict[tuple[str, ...], dict[str, str]] = {}
        self._states: dict[tuple[str, ...], dict[str, str]] = {(): {}}

    def packages(self, imports: tuple[str, ...]) -> dict[str, str]:
        """The digest of each package that these imports reach, where the compiles run."""
        if imports not in self._packages:
            ((_, self._packages[imports]),) = self._executor.run([PackagesJob(imports)])
        return self._packages[imports]

    def states(self, names: tuple[str, ...]) -> dict[str, str]:
        """The state of each of these probed paths, where the compiles run."""
        if names not in self._states:
            ((_, self._states[names]),) = self._executor.run([PathsJob(names)])
        return self._states[names]

    def compile_job(self, recipe: Recipe) -> CompileJob:
        return CompileJob(recipe, self._limits)

    def unit_job(self, one: RecordedCompile) -> UnitJob:
        unit = one.compiler, one.kernel, one.unit, one.toolchains
        return UnitJob(*unit, self.toolchain.parts, self._limits)

    def compile(
        self,
        jobs: Sequence[CompileJob | UnitJob],
        describe: Callable[[int, CompileResult], str | None] = lambda index, outcome: None,
        show_progress: bool = False,
    ) -> list[CompileResult]:
        """Run the jobs. `describe` gets each result as it comes, and returns any text to show."""
        outcomes = {}
        with closing(Progress("compiling", len(jobs), show_progress, bar=True)) as progress:
            for index, outcomes[index] in self._executor.run(jobs):
                progress.advance(describe(index, outcomes[index]))
        return [outcomes[index] for index in range(len(jobs))]

    def link(self, jobs: Sequence[LinkJob]) -> set[str]:
        """Link the libraries, and return the keys of the objects that were missing or damaged."""
        return {key for _, damaged in self._executor.run(jobs) for key in damaged}

    def close(self) -> None:
        self._executor.close()


# The most fork servers to start at once. Each uses a few hundred megabytes.
_MAX_STARTING = 4
# A fork takes a tenth as long as a small compile, and a server does one at a time. So a long batch
# gets a copy of its server for every few cores.
_CORES_PER_SERVER, _JOBS_PER_SERVER = 4, 64


def local_build_executors(
    store: Store, cores: int, limits: CompileLimits, compilers: Sequence[str] = ("cute",)
) -> list[BuildExecutor]:
    """An executor for each of these installed compilers. Together they run `cores` compiles."""
    installations = list(map(find_installation, compilers))
    pool = _CompilePool(installations, store, cores)
    return [BuildExecutor(pool, one.toolchain, limits) for one in installations]


class _CompilePool(LocalExecutor):
    """Groups compiles by fork server, and starts each server before its jobs are due."""

    def __init__(self, installations: list[Installation], store: Store, cores: int) -> None:
        self._ahead, slots = min(cores, _MAX_STARTING), threading.Semaphore(cores)
        self._compiler = BuildHandler(installations, store, warm=self._ahead + 1, one_build=True)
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
