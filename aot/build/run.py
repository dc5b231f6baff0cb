"""A build from start to end."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from aot.arch import TARGETS
from aot.build.executor import Executor
from aot.build.local import LocalPool
from aot.build.make import Maker
from aot.build.plan import plan, restrict
from aot.build.record import heartbeat, write_record
from aot.build.result import BuildResult
from aot.compiler.cores import usable_cores
from aot.compiler.forkserver import Limits
from aot.compiler.toolchain import installed_targets
from aot.errors import AotError, BuildError, StoreError, UsageError
from aot.manifest import load
from aot.records import new_build_id
from aot.store import Store, open_store, tags

Location = str | os.PathLike[str]


def build(
    paths: Location | Iterable[Location],
    *,
    store: Location | None = None,
    tag: str = "latest",
    arch: str | Sequence[str] | None = None,
    jobs: int | None = None,
    broker: str | None = None,
    toolchain: str | None = None,
    timeout: float = Limits.seconds,
    memory_limit: float = Limits.memory_gib,
    progress: bool = False,
) -> BuildResult:
    """Build the manifests at `paths`, with the options of `aot build`.

    `broker` defaults to `AOT_BROKER`, and an empty one means this machine.

    Raises `ManifestError` for faulty manifests. If any variant fails, raises `BuildError` with
    the report as its `result`: nothing is published, and the other variants stay cached.
    """
    started = time.time()
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise UsageError("name at least one manifest, or a folder of them.")
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs is {jobs}, and must be at least 1.")
    tags.check_tag(tag)
    limits = Limits(timeout, memory_limit)
    broker = os.environ.get("AOT_BROKER") if broker is None else broker
    manifests = load(paths, (not broker and installed_targets()) or TARGETS)
    manifests = restrict(manifests, [arch] if isinstance(arch, str) else arch or ())

    target, name = open_store(store, create=True), new_build_id()
    executor = (
        _fleet(broker, toolchain, name, limits)
        if broker
        else LocalPool(target, jobs or usable_cores(), limits)
    )
    with closing(executor):
        found = executor.toolchain
        if not found.digest.startswith(toolchain or ""):
            raise UsageError(f"this machine's toolchain is {found.digest[:12]}, not {toolchain}.")
        if any(arch not in found.targets for manifest in manifests for arch in manifest.archs):
            load(paths, found.targets)  # raises, with the line
        variants = sum(len(manifest.points) for manifest in manifests)
        result = BuildResult(name, target.url, tag, found.digest, started, variants)
        write_record(target, result, "running")
        try:
            with heartbeat(target, result):
                libraries = list(plan(manifests, found, executor.packages))
                result.release = Maker(target, executor, result, progress).make(libraries)
                if result.release:
                    tags.move(target, tag, result.release)
        except (AotError, KeyboardInterrupt) as error:
            _record_stop(target, result, error)
            raise
    result.seconds = round(time.time() - started, 3)
    write_record(target, result, "failed" if result.failed else "succeeded")
    if result.failed:
        raise BuildError(result.describe_failures(), result)
    return result


def _fleet(broker: str, toolchain: str | None, build: str, limits: Limits) -> Executor:
    try:
        from aot.fleet.client import Fleet
    except ModuleNotFoundError as missing:
        raise BuildError(
            f"building with a broker needs {missing.name}. "
            "Install cute-aot with its `client` extra: pip install '.[client]'."
        ) from None
    return Fleet(broker, toolchain, build, limits)


def _record_stop(store: Store, result: BuildResult, error: BaseException) -> None:
    if isinstance(error, StoreError):
        return
    result.seconds = round(time.time() - result.started, 3)
    state = "failed" if isinstance(error, AotError) else "interrupted"
    with suppress(StoreError):
        write_record(store, result, state, str(error) or None)
