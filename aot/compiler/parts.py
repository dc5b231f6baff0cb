"""Link a large library from cached parts, so that a new variant does not link all others again.

A part is a run of objects that the linker has merged into one. The runs depend only on the
library's own objects, so its bytes do not depend on what was built before.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aot.compiler import cubin
from aot.compiler.jobs import LinkJob
from aot.compiler.link import least_glibc, link, merge
from aot.compiler.toolchain import Installation
from aot.jobs.cores import usable_cores
from aot.model.digests import digest_json
from aot.model.recipe import symbol_of
from aot.store import Store, checksummed

_MEAN_OBJECTS = 32  # in a part
_MAX_DIRECT = 128  # A library of up to this many objects links quickly without parts.

Header = dict[str, Any]


def link_library(installation: Installation, store: Store, job: LinkJob) -> list[str]:
    """Put the job's library in the store, or return the objects that are missing or damaged."""
    runs = {
        f"cache/libraries/{digest_json(['part', run, installation.toolchain.linker])}": run
        for run in (_split(job.objects) if len(job.objects) > _MAX_DIRECT else ())
    }
    parts = _read(store, list(runs))
    new = {key: run for key, run in runs.items() if key not in parts}
    wanted = [key for run in new.values() for key in run] if runs else job.objects
    objects = _read(store, wanted)
    if len(objects) < len(wanted):
        return [key for key in wanted if key not in objects]
    headers = {key: _describe(key, record) for key, record in objects.items()}
    header = _combine([*(part.header for part in parts.values()), *headers.values()])

    def part(key: str) -> bytes:
        if key in parts:
            return parts[key].payload
        merged = merge(installation, (objects[name].payload for name in new[key]))
        checksummed.write(store, key, _combine(headers[name] for name in new[key]), merged)
        return merged

    limits = {one.symbol: header["limits"].get(one.symbol) for one in job.description.members}
    with ThreadPoolExecutor(max(usable_cores(), store.parallelism)) as threads:
        inputs = threads.map(part, runs) if runs else (one.payload for one in objects.values())
        library = link(installation, job.description.limited(limits), inputs)
    checksummed.write(store, job.key, header | {"glibc": least_glibc(library)}, library)
    return []


def _split(objects: list[str]) -> Iterator[list[str]]:
    """End a run where an object's own digest says so. Adding an object then changes one run."""
    start = 0
    for end, key in enumerate(objects, 1):
        if end == len(objects) or int(key[-4:], 16) % _MEAN_OBJECTS == 0:
            yield objects[start:end]
            start = end


def _read(store: Store, keys: list[str]) -> dict[str, checksummed.StoredRecord]:
    records = store.each(lambda key: checksummed.read_cached(store, key), keys)
    return {key: record for key, record in zip(keys, records, strict=True) if record}


def _describe(key: str, record: checksummed.StoredRecord) -> Header:
    """Return what the header of a part or of a library says about one object."""
    limits = record.header.get("limits")
    return {
        "probes": {key.split("/")[-2]: record.header.get("probes", [])},  # by the context's digest
        "limits": {symbol_of(key): limits} if limits else {},
        "resources": {key: [vars(kernel) for kernel in cubin.resources(record.payload)]},
        "seconds": record.header["seconds"],
    }


def _combine(headers: Iterable[Header]) -> Header:
    probes: dict[str, set[tuple[str, ...]]] = {}
    limits, resources, seconds = {}, {}, 0.0
    for header in headers:
        for context, made in header["probes"].items():
            probes.setdefault(context, set()).update(map(tuple, made))
        limits.update(header["limits"])
        resources.update(header["resources"])
        seconds += header["seconds"]
    return {
        "probes": {context: sorted(made) for context, made in probes.items()},
        "limits": limits,
        "resources": resources,
        "seconds": round(seconds, 3),
    }
