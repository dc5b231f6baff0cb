"""Run a build's jobs on this machine's compiler, for a local build or for a worker."""

import json
import logging
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TypeVar

from aot.compiler import cubin, packages
from aot.compiler.forkserver import CompileLimits, ForkServer, ServerLost, stage
from aot.compiler.jobs import CompileJob, LinkJob, LowerJob, PackagesJob, link_job
from aot.compiler.link import fixed_objects, least_glibc, link
from aot.compiler.outcome import CompileResult, read_outcome
from aot.compiler.toolchain import Installation, drop_in_fingerprint, find_installation
from aot.errors import BuildError
from aot.jobs.protocol import Slot
from aot.jobs.staging import check_paths, scratch_errors
from aot.model.arch import HOST
from aot.model.digests import canonical, digest, is_digest
from aot.model.recipe import Context, Recipe, source_key, symbol_of
from aot.store import Store, checksummed

_log = logging.getLogger(__name__)

T = TypeVar("T")

_ATTEMPTS = 3
_KILLED = (signal.SIGKILL, signal.SIGTERM)


class _SourceLost(BuildError):
    """A source file is missing from the store, or damaged there."""


def server_key(recipe: Recipe) -> bytes:
    """Recipes with equal keys can be forked from one server."""
    variant, context = recipe.variant, recipe.context
    installed = context.toolchain, context.packages, context.sources.preload
    return canonical([variant.arch, variant.env, variant.kind == "capture", *installed])


class Compiler:
    """The handler of build jobs. It keeps up to `warm` idle fork servers for later compiles."""

    def __init__(self, installation: Installation, store: Store, warm: int) -> None:
        self.installation, self._store, self._warm = installation, store, warm
        self._lock = threading.Lock()
        self._servers: dict[bytes, ForkServer] = {}  # the least recently used first
        self._busy: Counter[ForkServer] = Counter()
        self._sources: dict[str, dict[str, bytes]] = {}
        self._closed = False

    def run(
        self,
        job: CompileJob | LowerJob | LinkJob | PackagesJob,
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
        return {name: package.digest for name, package in packages.resolve(job.imports).items()}

    def prepare(self, recipe: Recipe) -> None:
        """Start the server that `recipe` will need, and meanwhile get ready for its link."""
        # Errors are ignored here, because the compile itself reports them.
        with suppress(BuildError, OSError), self._server(recipe) as server:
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
            (folder / "module.json").write_bytes(canonical(vars(job.module)))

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
                    self._server(recipe) as server,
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
        if (
            job.key
            != link_job(job.description, job.objects, self.installation.toolchain.linker).key
        ):
            raise BuildError("the library's key does not match its content.")
        records = self._store.each(
            lambda key: checksummed.read_cached(self._store, key), job.objects
        )
        found = [record for record in records if record]
        if len(found) < len(records):
            return [key for key, record in zip(job.objects, records, strict=True) if not record]
        pairs = list(zip(job.objects, found, strict=True))
        limits = {symbol_of(key): record.header.get("limits") for key, record in pairs}
        description = job.description.limited(limits)
        library = link(self.installation, description, (record.payload for record in found))
        probes: dict[str, set[tuple[str, ...]]] = {}  # by the context's digest
        for key, record in pairs:
            made = map(tuple, record.header.get("probes", ()))
            probes.setdefault(key.split("/")[-2], set()).update(made)
        header = {
            "probes": {context: sorted(made) for context, made in probes.items()},
            "limits": {symbol: terms for symbol, terms in limits.items() if terms},
            "glibc": least_glibc(library),
            "resources": {
                key: [asdict(kernel) for kernel in cubin.resources(record.payload)]
                for key, record in pairs
            },
            "seconds": round(sum(record.header["seconds"] for record in found), 3),
        }
        checksummed.write(self._store, job.key, header, library)
        return []

    def close(self) -> None:
        with self._lock:
            self._closed = True
            servers = {*self._servers.values(), *self._busy}
            self._servers.clear()
        for server in servers:
            server.close()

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

    @contextmanager
    def _server(self, recipe: Recipe | None) -> Iterator[ForkServer]:
        """Recorded modules have no recipe. One server does for all, as each names its chip."""
        key = server_key(recipe) if recipe else b""
        with self._lock:
            if self._closed:
                raise BuildError("the build was stopped.")
            server = self._servers.pop(key, None)
            if server and not server.alive:
                server.close()
            if not server or not server.alive:
                server = self._start(recipe) if recipe else self._start_bare()
            self._servers[key] = server
            self._busy[server] += 1
            idle = [other for other, held in self._servers.items() if not self._busy[held]]
            for other in idle[: max(0, len(self._servers) - self._warm)]:
                self._servers.pop(other).close()
        try:
            yield server
        finally:
            with self._lock:
                self._busy -= Counter([server])

    def _start_bare(self) -> ForkServer:
        installation = find_installation()
        if installation.toolchain.parts != self.installation.toolchain.parts:
            raise BuildError("the toolchain changed after the build was planned. Build again.")
        return ForkServer(installation, HOST, {}, [], [])

    def _start(self, recipe: Recipe) -> ForkServer:
        variant, context = recipe.variant, recipe.context
        # Look again, because the DSL may have been upgraded under a long-running worker.
        installation = find_installation()
        if installation.toolchain.parts != context.toolchain:
            raise BuildError("the toolchain changed after the build was planned. Build again.")
        found = packages.resolve(context.sources.imports)
        for name in sorted({*found, *context.packages}):
            if name not in found or found[name].digest != context.packages.get(name):
                state = "differs from the build's" if name in found else "is not installed"
                raise BuildError(
                    f"the kernel imports the package {name!r}, which {state} where it compiles. "
                    "Install the same packages there, and build again."
                )
        _log.info("starting a compile server for %s", variant.arch)
        keyed = list(found.values())
        preload, is_capture = context.sources.preload, variant.kind == "capture"
        return ForkServer(installation, variant.arch, variant.env, keyed, preload, is_capture)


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
    own = drop_in_fingerprint(installation)
    if own not in job.compilers:
        names = (name for name in own if own[name] != job.compilers[0].get(name))
        raise BuildError(
            f"it was recorded with another compiler: {' and '.join(names)} had other files. "
            f"This one is {installation.toolchain}. Build with the same wheels, for the same "
            "version of Python, as the program had, or record again with these."
        )
