"""Submit a build's jobs for one toolchain to an executor."""

from collections.abc import Iterator, Sequence

from aot.compiler.forkserver import CompileLimits
from aot.compiler.jobs import CompileJob, LinkJob, LowerJob, PackagesJob, PathsJob
from aot.compiler.outcome import CompileResult
from aot.compiler.toolchain import Toolchain
from aot.formats.record import RecordedCompile
from aot.jobs.protocol import Executor
from aot.model.recipe import Recipe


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

    def compile(self, recipes: Sequence[Recipe]) -> Iterator[tuple[Recipe, CompileResult]]:
        results = self._executor.run([CompileJob(recipe, self._limits) for recipe in recipes])
        return ((recipes[index], result) for index, result in results)

    def lower_job(self, one: RecordedCompile) -> LowerJob:
        return LowerJob(
            one.compiler, one.kernel, one.unit, one.toolchains, self.toolchain.parts, self._limits
        )

    def lower(self, jobs: Sequence[LowerJob]) -> Iterator[tuple[int, CompileResult]]:
        return self._executor.run(jobs)

    def link(self, jobs: Sequence[LinkJob]) -> set[str]:
        """Link the libraries, and return the keys of the objects that were missing or damaged."""
        return {key for _, damaged in self._executor.run(jobs) for key in damaged}

    def close(self) -> None:
        self._executor.close()
