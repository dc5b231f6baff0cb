"""Link a large library from cached parts, so that a new variant does not link all others again.

A part is a run of objects that the linker has merged into one. The runs depend only on the
library's own objects, so its bytes do not depend on what was built before.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from aot.base.digests import digest_json
from aot.compilers.toolchain import Installation
from aot.formats import checksummed
from aot.formats.recipe import symbol_of
from aot.jobs.local import usable_cores
from aot.jobs.protocol import Job
from aot.link import cubin
from aot.link.link import least_glibc, link, merge
from aot.model.description import Description
from aot.store import Store

_MEAN_OBJECTS = 32  # in a part
_MAX_DIRECT = 128  # A library of up to this many objects links quickly without parts.

Header = dict[str, Any]


@dataclass(frozen=True)
class LinkJob(Job[list[str]]):
    """Link objects, and put the library in the store under `key`.

    The result lists the objects that are missing or damaged. It is empty on success.
    """

    description: Description
    objects: list[str]  # their keys in the store
    key: str

    kind, result_field, urgent = "link", "damaged", True

    @property
    def identity(self) -> str:
        return self.key

    @property
    def action(self) -> str:
        return f"link {self.description.kernel}"

    def log_fields(self, result: list[str] | None) -> dict[str, Any]:
        return {"kernel": self.description.kernel, "arch": self.description.arch}


def link_job(description: Description, objects: list[str], linker: dict[str, str]) -> LinkJob:
    """A link job whose key covers everything that decides the library's bytes."""
    key = digest_json([description.to_json(), objects, linker])
    return LinkJob(description, objects, f"cache/libraries/{key}")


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


def _read(store: Store, keys: list[str]) -> dict[str, checksummed.Entry]:
    records = store.each(lambda key: checksummed.read_cached(store, key), keys)
    return {key: record for key, record in zip(keys, records, strict=True) if record}


def _describe(key: str, record: checksummed.Entry) -> Header:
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
