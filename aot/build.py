"""Build manifests and records from Python, as `aot build` does.

Example:
    >>> result = aot.build.build("kernels", tag="next", arch="host")
    >>> result.compiled + result.cached
    2
"""

import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from aot.builder import advice
from aot.builder.build_log import heartbeat, write_log
from aot.builder.executor import BuildExecutor, local_build_executors
from aot.builder.make import make_release
from aot.builder.plan import named_archs, plan, restrict
from aot.builder.recorded import executor_for, to_compile
from aot.builder.result import BuildResult
from aot.compilers.toolchain import Toolchain, installed_targets
from aot.errors import AotError, BuildError, StoreError, UsageError
from aot.formats.record import Record, merge
from aot.jobs.forkserver import CompileLimits
from aot.jobs.local import usable_cores
from aot.manifest import Manifest, load
from aot.model.arch import TARGETS
from aot.releases.promote import KeyFiles, check_choice, move_tag, open_signer
from aot.store import Store, open_store, record_files, tags
from aot.store.build_logs import new_build_id

if TYPE_CHECKING:
    from aot.store.signing import Signer

__all__ = ["BuildResult", "build"]

_log = logging.getLogger(__name__)

Location = str | os.PathLike[str]
_GateCheck = Callable[[Store, str, BuildResult], str | None]


@dataclass
class BuildOptions:
    """The options that `aot build` and `aot tune` share. `build` describes each of them."""

    store: Location | None
    tag: str
    jobs: int | None
    broker: str | None
    toolchain: str | Sequence[str] | None
    progress: bool
    limits: CompileLimits = field(default_factory=CompileLimits)
    keep_rest: bool = False
    drop: bool = False
    signer: "Signer | None" = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"jobs is {self.jobs}, and must be at least 1.")
        check_choice(self.keep_rest, self.drop)
        self.tag = tags.check_tag(self.tag)
        self.broker = os.environ.get("AOT_BROKER") if self.broker is None else self.broker

    @property
    def toolchains(self) -> list[str]:
        return _words(self.toolchain)


def build(
    paths: Location | Iterable[Location],
    *,
    store: Location | None = None,
    tag: str = "latest",
    arch: str | Sequence[str] | None = None,
    jobs: int | None = None,
    broker: str | None = None,
    toolchain: str | Sequence[str] | None = None,
    timeout: float = CompileLimits.seconds,
    memory_limit: float = CompileLimits.memory_gib,
    progress: bool = False,
    verify: bool = False,
    waive: str | Sequence[str] | None = None,
    verify_timeout: float | None = None,
    keep_rest: bool = False,
    drop: bool = False,
    sign: KeyFiles = None,
    allow_incomplete: bool = False,
) -> BuildResult:
    """Compile the variants that the store lacks, publish a release and move a tag to it.

    Args:
        paths: Manifests, folders of manifests, or records from `aot run --record`.
        store: A folder or `s3://bucket/prefix`. The default is `$AOT_STORE`, or else
            `./.aot/store`.
        tag: The tag to move.
        arch: Build only these of the architectures that the manifests list. A record is built
            whole.
        jobs: How many compiles run at once. The default is the number of usable cores.
        broker: The Redis URL of a fleet. The default is `$AOT_BROKER`. An empty string builds
            on this machine.
        toolchain: The toolchain to build with: the start of its digest, or its platform, such as
            `x86_64-cu12`. On a fleet, several make one release for all their platforms.
        timeout: The time limit for each compile, in seconds.
        memory_limit: The memory limit for each compile, in GiB.
        progress: Print progress to standard error.
        verify: Move the tag only if every variant that has a reference matches it.
        waive: With `verify`, the architectures or platforms that need not be run.
        verify_timeout: With `verify`, the time limit for each launch, in seconds.
        keep_rest: Keep the kernels, architectures, platforms and recorded kernels that the tag
            serves and this build lacks.
        drop: Stop serving those. Without either option, only `latest` moves if there are any.
        sign: The file of an Ed25519 private key, or several, to sign the release and the tag with.
        allow_incomplete: Build a record even if it lacks some of its program's compiles.

    Raises:
        ManifestError: A manifest is invalid.
        BuildError: A variant failed to compile or to verify, or the tag would lose kernels, so it
            did not move. What was built stays stored, and the error's `result` is the report.
        IntegrityError: A record is damaged, or `sign` and `keep_rest` would keep unsigned code.
        StoreError: The store is unreachable or denies access.
        UsageError: An option is invalid, or `keep_rest` cannot join the two releases.

    Example:
        >>> result = aot.build.build("kernels", tag="next", arch="host")
        >>> result.variants, result.failed
        (2, 0)
        >>> aot.open("next").digest == result.release
        True
    """
    started = time.time()
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise UsageError("name at least one manifest, or a folder of them, or a record.")
    limits = CompileLimits(timeout, memory_limit)
    options = BuildOptions(store, tag, jobs, broker, toolchain, progress, limits, keep_rest, drop)
    options.signer = open_signer(sign)
    if not verify and (waive or verify_timeout is not None):
        raise UsageError("--waive and --verify-timeout go with --verify. Add it, or remove them.")
    records = [path for path in paths if record_files.is_record(path)]
    record, paths = merge(map(record_files.read, records)), [p for p in paths if p not in records]
    if record.skipped and not allow_incomplete:
        lacking = "".join(f"\n  {kernel}: {reason}." for kernel, reason in record.skipped[:20])
        raise BuildError(
            f"the record is incomplete, so its release would leave these to compile:{lacking}\n"
            "Remove the record and make it again, or build it with --allow-incomplete."
        )
    if not paths:
        _check_records_alone(record, bool(arch), verify)
    every = load(paths, (not options.broker and installed_targets()) or TARGETS)
    manifests, gate = restrict(every, _listed(arch)), None
    if verify:
        # Imported here, so that a fully cached build starts sooner.
        from aot.measure.jobs import MeasureSettings
        from aot.releases.gate import Gate, raise_check_errors

        raise_check_errors(manifests)
        limit = min(timeout, MeasureSettings.timeout) if verify_timeout is None else verify_timeout
        platforms = {word for word in _words(waive) if re.fullmatch(r"\w+-cu\d+", word)}
        waived = platforms | named_archs(every, [w for w in _words(waive) if w not in platforms])
        gate = Gate(MeasureSettings(timeout=limit), waived, options.broker, progress).check
    return build_manifests(manifests, options, gate, started, record)


def _check_records_alone(record: Record, has_arch: bool, verify: bool) -> None:
    if not record.compiles:
        raise UsageError(
            "the record has no compile. Check that its program reached its kernels, and that "
            "no library answered from a cache of its own."
        )
    if has_arch or verify:
        raise UsageError("--arch and --verify apply to manifests, and there is none. Remove them.")


def build_manifests(
    manifests: list[Manifest],
    options: BuildOptions,
    gate: _GateCheck | None = None,
    started: float = 0,
    record: Record | None = None,
) -> BuildResult:
    """Build manifests that are already loaded. With `gate`, verify before moving the tag."""
    started, rejection = started or time.time(), None
    record = record or Record()
    target, name = open_store(options.store, create=True), new_build_id()
    with ExitStack() as stack:
        executors = _executors(target, options, name, bool(manifests), record)
        for executor in executors:
            stack.callback(executor.close)
        toolchains = [executor.toolchain for executor in executors]
        linking = [toolchain for toolchain in toolchains if toolchain.compiler == "cute"]
        _check_toolchains(linking, options.toolchains, manifests)
        variants = len(linking) * sum(len(manifest.points) for manifest in manifests)
        for one in to_compile(record):
            executor_for(one, executors)  # This raises before the build is logged.
        variants += len(to_compile(record))
        digests = ",".join(toolchain.digest for toolchain in toolchains)
        result = BuildResult(name, target.url, options.tag, digests, started, variants)
        result.warnings += advice.manifest_warnings(manifests)
        result.warnings += [f"{kernel} was not recorded: {why}." for kernel, why in record.skipped]
        if gate and record.compiles:
            result.warnings.append("recorded kernels are unverified: they have no reference.")
        write_log(target, result, "running")
        release = None
        _log.info("build %s has %d variants, and uses %s", name, variants, digests)
        try:
            with heartbeat(target, result):
                plans = [
                    (e, list(plan(manifests * (e.toolchain in linking), e.toolchain, e.packages)))
                    for e in executors
                ]
                stale = (text for _, one in plans for text in advice.stale_winners(one))
                result.warnings += dict.fromkeys(stale)
                release = make_release(target, plans, result, options.progress, record)
                if release and gate and (rejection := gate(target, release, result)):
                    release = None
                if release:
                    moved = move_tag(
                        target,
                        options.tag,
                        release,
                        keep_rest=options.keep_rest,
                        drop=options.drop,
                        signer=options.signer,
                    )
                    result.release = moved.release
                    result.warnings += moved.warnings
        except (AotError, KeyboardInterrupt) as error:
            _log_stop(target, result, error)
            if release and isinstance(error, BuildError):
                error.result = result
            raise
    result.seconds = round(time.time() - started, 3)
    write_log(target, result, "succeeded" if result.release else "failed", rejection)
    if not result.release:
        raise BuildError(rejection or result.describe_failures(), result)
    return result


def _executors(
    store: Store, options: BuildOptions, build: str, has_manifests: bool, record: Record
) -> list[BuildExecutor]:
    needed = {one.compiler for one in to_compile(record)} | ({"cute"} if has_manifests else set())
    if not options.broker:
        cores = options.jobs or usable_cores()
        return local_build_executors(store, cores, options.limits, sorted(needed))
    from aot.fleet.runners import needs_client_extra

    with needs_client_extra("building", BuildError):
        from aot.fleet.client import fleet_build_executors
    return fleet_build_executors(options.broker, options.toolchains, build, options.limits, needed)


def _check_toolchains(
    found: list[Toolchain], wanted: Sequence[str], manifests: list[Manifest]
) -> None:
    for name in wanted if found else ():
        if not any(toolchain.matches(name) for toolchain in found):
            raise UsageError(
                f"this machine's toolchain is {found[0].digest[:12]}, not {name}. It builds for "
                f"{found[0].platform.name}. For another toolchain, use a fleet, with --broker."
            )
    for toolchain in found:
        if any(arch not in toolchain.targets for one in manifests for arch in one.archs):
            # This raises, with the manifest's line.
            load([manifest.path for manifest in manifests], toolchain.targets)


def _words(names: str | Sequence[str] | None) -> list[str]:
    return [word.strip() for name in _listed(names) for word in name.split(",") if word.strip()]


def _listed(names: str | Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()


def _log_stop(store: Store, result: BuildResult, error: BaseException) -> None:
    if isinstance(error, StoreError):
        return
    result.seconds = round(time.time() - result.started, 3)
    state = "failed" if isinstance(error, AotError) else "interrupted"
    with suppress(StoreError):
        write_log(store, result, state, str(error) or None)
