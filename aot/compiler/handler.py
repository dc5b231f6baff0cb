"""Run a build's jobs on this machine's compiler, for a local build or for a worker."""

import json
import logging
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from aot.compiler import packages
from aot.compiler.forkserver import CompileLimits, ServerLost, stage
from aot.compiler.jobs import CompileJob, LinkJob, LowerJob, PackagesJob, PathsJob, link_job
from aot.compiler.link import fixed_objects
from aot.compiler.outcome import CompileResult, read_outcome
from aot.compiler.parts import link_library
from aot.compiler.servers import ServerPool
from aot.compiler.toolchain import Installation
from aot.compilers.interface import compiler_named
from aot.errors import BuildError
from aot.formats.explain import label
from aot.jobs.protocol import Slot
from aot.jobs.staging import check_paths, scratch_errors
from aot.model.digests import canonical, digest, is_digest
from aot.model.recipe import Context, Recipe, source_key
from aot.store import Store, checksummed

_log = logging.getLogger(__name__)

T = TypeVar("T")

_ATTEMPTS = 3
_KILLED = (signal.SIGKILL, signal.SIGTERM)


class _SourceLost(BuildError):
    """A source file is missing from the store, or damaged there."""


class Compiler:
    """The handler of build jobs. `warm` and `one_build` are as for `ServerPool`."""

    def __init__(
        self, installation: Installation, store: Store, warm: int, *, one_build: bool = False
    ) -> None:
        self.installation, self._store, self._warm = installation, store, warm
        self._servers = ServerPool(installation, warm, one_build)
        self._lock, self._one_build = threading.Lock(), one_build
        self._sources: dict[str, dict[str, bytes]] = {}

    def run(
        self,
        job: CompileJob | LowerJob | LinkJob | PackagesJob | PathsJob,
        slot: Slot,
        *,
        check_cache: bool = True,
    ) -> CompileResult | list[str] | dict[str, str]:
        if isinstance(job, CompileJob):
            return self._compile(job, slot, check_cache)
        if isinstance(job, LowerJob):
            return self._lower(job, slot, check_cache)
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
            fixed_objects(self.installation, recipe.variant.arch, server.scratch)

    def dump(self, recipe: Recipe) -> tuple[CompileResult, dict[str, bytes]]:
        """Compile without the cache, and return the object, PTX and cubin by their suffixes."""

        def write(folder: Path) -> None:
            stage(folder, recipe, self._files(recipe.context))
            (folder / "keep").touch()

        def read(folder: Path, _: CompileResult) -> dict[str, bytes]:
            paths = (path for end in ("ptx", "cubin", "o") for path in folder.glob(f"*.{end}"))
            return {path.suffix: path.read_bytes() for path in paths}

        result, files = self._compile_with_retries(recipe, write, read, CompileLimits())
        return result, files or {}

    def _compile(self, job: CompileJob, slot: Slot, check_cache: bool) -> CompileResult:
        """Put the recipe's object in the store, or return the reason why it does not compile.

        `slot` is not held while waiting for the store, so that another thread can compile.
        """
        recipe, context = job.recipe, job.recipe.context
        try:
            if recipe.variant.arch not in self.installation.toolchain.targets:
                raise BuildError("the job names an architecture that the toolchain lacks.")
            check_paths(context.sources, context.listed, BuildError)
            if check_cache and checksummed.read_cached(self._store, recipe.key):
                return CompileResult(cached=True)
            write = partial(stage, recipe=recipe, files=self._files(context))
            with slot():
                result, record = self._compile_with_retries(recipe, write, _read_object, job.limits)
        except BuildError as error:
            return CompileResult(error=str(error), source_lost=isinstance(error, _SourceLost))
        if record:
            checksummed.write(self._store, recipe.key, *record)
            _log.debug("compiled %s in %.2f s", recipe.key, result.seconds)
        return result

    def _lower(self, job: LowerJob, slot: Slot, check_cache: bool) -> CompileResult:
        """Put a recorded module's code in the store, or return why it does not compile."""

        def write(folder: Path) -> None:
            (folder / "unit.json").write_bytes(canonical([job.compiler, job.unit]))

        try:
            if check_cache and checksummed.read_cached(self._store, job.key):
                return CompileResult(cached=True)
            _check_compiler(job, self.installation)
            with slot():
                result, record = self._compile_with_retries(None, write, _read_lowered, job.limits)
        except BuildError as error:
            return CompileResult(error=str(error))
        if record:
            checksummed.write(self._store, job.key, *record)
        return result

    def _compile_with_retries(
        self,
        recipe: Recipe | None,
        write: Callable[[Path], None],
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
        linker = self.installation.toolchain.linker
        if not self._one_build and job.key != link_job(job.description, job.objects, linker).key:
            raise BuildError("the library's key does not match its content.")
        return link_library(self.installation, self._store, job)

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


def _read_object(folder: Path, outcome: CompileResult) -> checksummed.StoredRecord:
    limits = json.loads((folder / "limits.json").read_bytes())
    header = {"seconds": round(outcome.seconds, 3), "limits": limits, "probes": outcome.probes}
    return checksummed.StoredRecord(header, (folder / "object.o").read_bytes())


def _read_lowered(folder: Path, outcome: CompileResult) -> checksummed.StoredRecord:
    header = {"seconds": round(outcome.seconds, 3)}
    return checksummed.StoredRecord(header, (folder / "lowered").read_bytes())


def _check_compiler(job: LowerJob, installation: Installation) -> None:
    # Without this check, a message could store this compiler's code under another one's key.
    if job.toolchain != installation.toolchain.parts:
        raise BuildError("the job was planned for another toolchain. Build again.")
    own = compiler_named(job.compiler).fingerprint(portable=False)
    if own not in job.recorders:
        names = (label(name) for name in own if own[name] != job.recorders[0].get(name))
        raise BuildError(
            f"it was recorded with another compiler: {' and '.join(names)} had other files. "
            f"This one is {installation.toolchain}. Build with the same wheels, for the same "
            "version of Python, as the program had, or record again with these."
        )
