"""Compile the recorded kernels that the cache lacks, and pack them for a release."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from aot.builder.executor import BuildExecutor
from aot.builder.result import BuildResult, VariantCompile
from aot.compiler.jobs import LowerJob
from aot.errors import BuildError, UsageError
from aot.formats.catalog import Catalog, CatalogEntry
from aot.formats.record import Record, RecordedCompile
from aot.jobs.progress import Progress
from aot.model.digests import digest
from aot.store import Store, checksummed

_ATTEMPTS = 3
# Large enough that a server's kernels take a few requests, and small enough to hold in memory.
_PACK_BYTES = 16 << 20


class RecordedBuild(NamedTuple):
    """One platform's recorded kernels: the digest of their catalog, and their files by digest."""

    catalog: str
    blobs: dict[str, bytes]


def check_platforms(record: Record, executors: Sequence[BuildExecutor]) -> None:
    """Raise `UsageError` unless every compile has a toolchain for its host and CUDA flavour."""
    present = [executor.toolchain.platform.name for executor in executors]
    for one in record.compiles:
        if one.platform not in present:
            raise UsageError(
                f"{one.kernel} was recorded for {one.platform}, and this build is for "
                f"{', '.join(present)}. Build where the same DSL is installed, or on a fleet with "
                f"--toolchain {one.platform}."
            )


def build_recorded(
    store: Store,
    executors: Sequence[BuildExecutor],
    record: Record,
    result: BuildResult,
    progress: bool,
) -> dict[str, RecordedBuild]:
    """Return the recorded kernels of each platform that has any. Failures go to `result`."""
    builds = {}
    for executor in executors:
        platform = executor.toolchain.platform.name
        compiles = [one for one in record.compiles if one.platform == platform]
        if code := _compile(store, executor, compiles, result, progress):
            builds[platform] = pack_recorded(replace(record, compiles=compiles, skipped=[]), code)
    return builds


def _compile(
    store: Store,
    executor: BuildExecutor,
    compiles: list[RecordedCompile],
    result: BuildResult,
    show_progress: bool,
) -> list[bytes] | None:
    """Return the code of each compile, or None if one fails."""
    jobs = [executor.lower_job(one) for one in compiles]
    found: dict[int, checksummed.StoredRecord] = {}
    made: dict[int, VariantCompile] = {}

    def read(index: int) -> None:
        if index not in found and (stored := checksummed.read_cached(store, jobs[index].key)):
            found[index] = stored

    try:
        for _ in range(_ATTEMPTS):
            store.each(read, range(len(jobs)))
            if not (missing := [index for index in range(len(jobs)) if index not in found]):
                cached = (one for index, one in found.items() if index not in made)
                result.saved_seconds += round(sum(one.header["seconds"] for one in cached), 3)
                return [found[index].payload for index in range(len(jobs))]
            with closing(Progress("compiling", len(missing), show_progress, bar=True)) as progress:
                for place, item in _run(executor, [(compiles[i], jobs[i]) for i in missing]):
                    if item:
                        made[missing[place]] = item
                    failure = item and item.error and f"{item.headline}\n{item.error}"
                    progress.advance(failure or None)
            if any(item.error for item in made.values()):
                return None
        raise BuildError(f"{store.url} keeps losing or damaging what is written. Check it.")
    finally:
        result.compiles += [made[index] for index in sorted(made)]


def _run(
    executor: BuildExecutor, work: list[tuple[RecordedCompile, LowerJob]]
) -> Iterator[tuple[int, VariantCompile | None]]:
    for place, outcome in executor.lower([job for _, job in work]):
        one, why = work[place][0], ["this recorded compile is not in the cache"]
        facts = round(outcome.seconds, 3), outcome.error, outcome.worker
        item = VariantCompile(one.kernel, one.arch, {"key": one.key[:12]}, why, *facts)
        yield place, None if outcome.cached else item


def pack_recorded(record: Record, code: list[bytes]) -> RecordedBuild:
    groups: list[list[tuple[RecordedCompile, bytes]]] = []
    size, arch = 0, None
    # A process reads only its own chip's packs, so each architecture starts a new one.
    for one, data in sorted(zip(record.compiles, code, strict=True), key=lambda pair: pair[0].arch):
        if one.arch != arch or size + len(data) > _PACK_BYTES:
            groups.append([])
            size, arch = 0, one.arch
        groups[-1].append((one, data))
        size += len(data)

    entries, blobs = [], {}
    for group in groups:
        pack = b"".join(data for _, data in group)
        name, offset = digest(pack), 0
        blobs[name] = pack
        for one, data in group:
            place = digest(data), name, offset, len(data)
            entries.append(
                CatalogEntry(one.key, one.compiler, one.kernel, one.arch, one.inputs, *place)
            )
            offset += len(data)
    source = record.encode()
    catalog = Catalog(entries, record.compilers, digest(source)).encode()
    return RecordedBuild(digest(catalog), blobs | {digest(one): one for one in (source, catalog)})
