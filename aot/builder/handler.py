"""Run a build's jobs on this machine's compiler, for a local build or for a worker."""

import json
import logging
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from aot.base.digests import canonical, digest, is_digest
from aot.builder.jobs import CompileJob, PackagesJob, PathsJob, UnitJob
from aot.builder.servers import ServerPool
from aot.compilers.toolchain import Installation
from aot.compilers.units import ARTIFACT_FILE, UNIT_FILE
from aot.errors import BuildError
from aot.formats import checksummed
from aot.formats.explain import differences, label
from aot.formats.recipe import Context, Recipe, source_key
from aot.inputs import packages
from aot.inputs.probes import STAGED
from aot.jobs.forkserver import CompileLimits, ServerLost
from aot.jobs.outcome import CompileResult, read_outcome
from aot.jobs.protocol import Slot
from aot.jobs.staging import check_paths, scratch_errors, stage_sources
from aot.link.link import fixed_objects
from aot.link.parts import LinkJob, link_job, link_library
from aot.store import Store

_log = logging.getLogger(__name__)

T = TypeVar("T")

_ATTEMPTS = 3
_KILLED = (signal.SIGKILL, signal.SIGTERM)


# What chooses a compile's server, what fills its folder, and what reads its result there.
_Steps = tuple[
    Recipe | str, Callable[[Path], object], Callable[[Path, CompileResult], checksummed.Entry]
]


class _SourceLost(BuildError):
    """A source file is missing from the store, or damaged there."""


class BuildHandler:
    """The handler of build jobs. `warm` and `one_build` are as for `ServerPool`."""

    def __init__(
        self,
        installations: Iterable[Installation],
        store: Store,
        warm: int,
        *,
        one_build: bool = False,
    ) -> None:
        self._installations = {one.toolchain.compiler: one for one in installations}
        self._store, self._warm = store, warm
        self._servers = ServerPool(self._installations, warm, one_build)
        self._lock, self._one_build = threading.Lock(), one_build
        self._sources: dict[str, dict[str, bytes]] = {}

    def _installation(self, compiler: str = "cute") -> Installation:
        if compiler not in self._installations:
            raise BuildError(f"this worker does not have the compiler {compiler}.")
        return self._installations[compiler]

    def run(
        self,
        job: CompileJob | UnitJob | LinkJob | PackagesJob | PathsJob,
        slot: Slot,
        *,
        check_cache: bool = True,
    ) -> CompileResult | list[str] | dict[str, str]:
        if isinstance(job, CompileJob | UnitJob):
            return self._compile(job, slot, check_cache)
        if isinstance(job, LinkJob):
            with slot(), scratch_errors(job.action):
                return self._link(job)
        if isinstance(job, PathsJob):
            return packages.path_states(job.names)
        return {name: package.digest for name, package in packages.resolve(job.imports).items()}

    def prepare(self, recipe: Recipe, copies: int) -> None:
        """Start the servers that `recipe` will need, and meanwhile get ready for its link."""
        # Errors are ignored here, because the compile itself reports them.
        with suppress(BuildError, OSError), self._servers.use(recipe, copies) as server:
            # The server removes its scratch folder even if the build is killed.
            fixed_objects(self._installation(), recipe.variant.arch, server.scratch)

    def dump(self, recipe: Recipe) -> tuple[CompileResult, dict[str, bytes]]:
        """Compile without the cache, and return the object, PTX and cubin by their suffixes."""

        def write(folder: Path) -> None:
            _stage(recipe, self._files(recipe.context), folder)
            (folder / "keep").touch()

        def read(folder: Path, _: CompileResult) -> dict[str, bytes]:
            paths = (path for end in ("ptx", "cubin", "o") for path in folder.glob(f"*.{end}"))
            return {path.suffix: path.read_bytes() for path in paths}

        result, files = self._compile_with_retries(recipe, write, read, CompileLimits())
        return result, files or {}

    def _compile(self, job: CompileJob | UnitJob, slot: Slot, check_cache: bool) -> CompileResult:
        """Put the job's code in the store, or return the reason why it does not compile.

        `slot` is not held while waiting for the store, so that another thread can compile.
        """
        try:
            if check_cache and checksummed.read_cached(self._store, job.key):
                return CompileResult(cached=True)
            steps = self._variant(job.recipe) if isinstance(job, CompileJob) else self._unit(job)
            with slot():
                result, entry = self._compile_with_retries(*steps, job.limits)
        except BuildError as error:
            return CompileResult(error=str(error), source_lost=isinstance(error, _SourceLost))
        if entry:
            checksummed.write(self._store, job.key, *entry)
            _log.debug("compiled %s in %.2f s", job.key, result.seconds)
        return result

    def _variant(self, recipe: Recipe) -> _Steps:
        if recipe.variant.arch not in self._installation().toolchain.targets:
            raise BuildError("the job names an architecture that the toolchain lacks.")
        check_paths(recipe.context.sources, recipe.context.listed, BuildError)
        return recipe, partial(_stage, recipe, self._files(recipe.context)), _read_object

    def _unit(self, job: UnitJob) -> _Steps:
        own = self._installation(job.compiler).toolchain
        # Without this check, a message could store this compiler's code under another one's key.
        if job.toolchain != own.parts:
            raise BuildError("the job was planned for another toolchain. Build again.")
        if own.exact not in job.recorders:
            names = map(label, differences(job.recorders[0], own.exact))
            raise BuildError(
                f"it was recorded with another compiler: {' and '.join(names)} had other files. "
                f"This one is {own}. Build with the same wheels, for the same version of Python, "
                "as the program had, or record again with these."
            )
        unit = canonical(job.unit)
        return job.compiler, lambda folder: (folder / UNIT_FILE).write_bytes(unit), _read_artifact

    def _compile_with_retries(
        self,
        recipe: Recipe | str,
        write: Callable[[Path], object],
        read: Callable[[Path, CompileResult], T],
        limits: CompileLimits,
    ) -> tuple[CompileResult, T | None]:
        """Retry if the process was killed from outside, which may not be the kernel's fault."""
        for left in reversed(range(_ATTEMPTS)):
            try:
                with (
                    scratch_errors("stage the compile"),
                    self._servers.use(recipe) as server,
                    server.folder(limits) as folder,
                ):
                    write(folder)
                    ended = server.run(folder, limits)
                    if left and not ended["exceeded"] and -ended["status"] in _KILLED:
                        _log.info("retrying a compile that was killed")
                        continue
                    outcome = read_outcome(folder, ended, limits)
                    return outcome, None if outcome.error else read(folder, outcome)
            except ServerLost:
                if not left:
                    raise
        raise AssertionError("the last attempt returns or raises")

    def _link(self, job: LinkJob) -> list[str]:
        # Without this check, a message could store any library under any key.
        linker = self._installation().toolchain.linker
        if not self._one_build and job.key != link_job(job.description, job.objects, linker).key:
            raise BuildError("the library's key does not match its content.")
        return link_library(self._installation(), self._store, job)

    def close(self) -> None:
        self._servers.close()

    def _files(self, context: Context) -> dict[str, bytes]:
        if (files := self._sources.get(context.digest)) is not None:
            return files

        def fetch(item: tuple[str, str]) -> tuple[str, bytes]:
            path, expected = item
            data = self._store.get(source_key(expected)) if is_digest(expected) else None
            if data is None or digest(data) != expected:
                state = "is missing" if data is None else "fails its digest"
                raise _SourceLost(f"the store's copy of the source {path!r} {state}. Build again.")
            return path, data

        files = dict(self._store.each(fetch, context.sources.files.items()))
        with self._lock:
            self._sources = dict([*self._sources.items(), (context.digest, files)][-self._warm :])
        return files


def _stage(recipe: Recipe, files: dict[str, bytes], folder: Path) -> None:
    """Write the recipe and its sources into a job's folder. The compile sees nothing else."""
    stage_sources(folder / STAGED, recipe.context.sources, files, recipe.context.listed)
    (folder / "recipe.json").write_text(json.dumps(recipe.to_json()))


def _read_object(folder: Path, outcome: CompileResult) -> checksummed.Entry:
    limits = json.loads((folder / "limits.json").read_bytes())
    header = {"seconds": round(outcome.seconds, 3), "limits": limits, "probes": outcome.probes}
    return checksummed.Entry(header, (folder / "object.o").read_bytes())


def _read_artifact(folder: Path, outcome: CompileResult) -> checksummed.Entry:
    header = {"seconds": round(outcome.seconds, 3)}
    return checksummed.Entry(header, (folder / ARTIFACT_FILE).read_bytes())
