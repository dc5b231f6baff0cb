"""Compile the recorded kernels that the cache lacks, and pack them for a release."""

from collections.abc import Sequence
from typing import NamedTuple

from aot.base.codec import decoding
from aot.base.digests import digest
from aot.builder.executor import BuildExecutor
from aot.builder.result import BuildResult, VariantCompile
from aot.compilers.interface import is_result, result_of
from aot.errors import UsageError
from aot.formats import artifact, checksummed, explain
from aot.formats.catalog import Catalog, CatalogEntry
from aot.formats.record import Record, RecordedCompile, unpack_unit
from aot.jobs.outcome import CompileResult
from aot.store import Store

# Large enough that a server's kernels take a few requests, and small enough to hold in memory.
_PACK_BYTES = 16 << 20


class RecordedBuild(NamedTuple):
    """One platform's recorded kernels: the digest of their catalog, and their files by digest."""

    catalog: str
    blobs: dict[str, bytes]


def to_compile(record: Record) -> list[RecordedCompile]:
    """Return the compiles that need a compiler. The record has the others' results."""
    return [one for one in record.compiles if not is_result(one.unit)]


def executor_for(one: RecordedCompile, executors: Sequence[BuildExecutor]) -> BuildExecutor:
    """Raises `UsageError` unless a toolchain is for the compile's compiler and platform."""
    own = [executor for executor in executors if executor.toolchain.compiler == one.compiler]
    if fitting := [
        executor for executor in own if executor.toolchain.platform.name == one.platform
    ]:
        return max(fitting, key=lambda executor: executor.toolchain.exact in one.toolchains)
    present = ", ".join(executor.toolchain.platform.name for executor in own)
    raise UsageError(
        f"{one.kernel} was recorded for {one.platform}, and this build is for {present}. Build "
        f"where the same compiler is installed, or on a fleet with --toolchain {one.platform}."
    )


def compile_recorded(
    store: Store,
    executors: Sequence[BuildExecutor],
    record: Record,
    result: BuildResult,
    progress: bool,
) -> dict[str, checksummed.Entry]:
    """Return the code of the compiles by their keys. What is not there has failed, or was lost."""
    compiles = to_compile(record)
    owners = [executor_for(one, executors) for one in compiles]
    found = {one.key: _result(one) for one in record.compiles if is_result(one.unit)}
    for executor in dict.fromkeys(owners):
        own = [one for one, owner in zip(compiles, owners, strict=True) if owner is executor]
        found |= _compile(store, executor, own, result, progress)
    return found


def _result(one: RecordedCompile) -> checksummed.Entry:
    files = result_of(unpack_unit(one.unit))
    with decoding(f"the recorded result of {one.kernel}"):
        seconds = float(files.get("seconds", 0))
    return checksummed.Entry({"seconds": seconds}, artifact.join(files))


def _compile(
    store: Store,
    executor: BuildExecutor,
    compiles: list[RecordedCompile],
    result: BuildResult,
    progress: bool,
) -> dict[str, checksummed.Entry]:
    jobs = {one.key: executor.unit_job(one) for one in compiles}

    def read(wanted: list[RecordedCompile]) -> dict[str, checksummed.Entry]:
        stored = store.each(lambda one: checksummed.read_cached(store, jobs[one.key].key), wanted)
        return {one.key: entry for one, entry in zip(wanted, stored, strict=True) if entry}

    found, made = read(compiles), dict[int, VariantCompile]()
    missing = [one for one in compiles if one.key not in found]
    result.saved_seconds += round(sum(entry.header["seconds"] for entry in found.values()), 3)
    apart = explain.tell_apart([(one.kernel, one.inputs) for one in compiles] if missing else [])
    labels = {one.key: own for one, own in zip(compiles, apart, strict=False)}

    def describe(index: int, outcome: CompileResult) -> str | None:
        if outcome.cached:
            return None
        one, why = missing[index], ["this recorded compile is not in the cache"]
        facts = round(outcome.seconds, 3), outcome.error, outcome.worker
        made[index] = VariantCompile(
            one.kernel, one.arch, {**labels[one.key], "key": one.key[:12]}, why, *facts
        )
        return made[index].failure

    try:
        if missing:
            executor.compile([jobs[one.key] for one in missing], describe, progress)
    finally:
        result.compiles += [made[index] for index in sorted(made)]
    return found | read(missing)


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
