"""List, compare and rebuild recorded kernels, for `aot show`, `diff` and `audit`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from aot.formats import checksummed, explain
from aot.formats.catalog import Catalog, CatalogEntry
from aot.formats.record import Record, RecordedCompile
from aot.store import Store, releases
from aot.store.contents import read_code

if TYPE_CHECKING:
    from aot.builder.executor import BuildExecutor

T = TypeVar("T", RecordedCompile, CatalogEntry)


def list_record(record: Record) -> dict[str, Any]:
    """Describe a record file."""
    recorded = [item | {"platform": one.platform} for one, item in _listed(record.compiles)]
    return {"recorded": recorded, "skipped": [note._asdict() for note in record.skipped]}


def list_catalog(platform: str, catalog: Catalog) -> list[dict[str, Any]]:
    """Describe each recorded kernel of a release's platform."""
    listed = _listed(catalog.entries)
    return [item | {"platform": platform, "size": one.size} for one, item in listed]


def _listed(compiles: Sequence[T]) -> Iterator[tuple[T, dict[str, Any]]]:
    labels = explain.tell_apart([(one.kernel, one.inputs) for one in compiles])

    def order(pair: tuple[T, dict[str, str]]) -> tuple[object, ...]:
        # Shorter values come first, which puts numbers in their order.
        return pair[0].compiler, pair[0].kernel, [(len(text), text) for text in pair[1].values()]

    for one, own in sorted(zip(compiles, labels, strict=True), key=order):
        place = {"kernel": one.kernel, "compiler": one.compiler, "arch": one.arch}
        yield one, {**place, "key": one.key, "labels": own}


def compare(old: Mapping[str, Catalog], new: Mapping[str, Catalog]) -> Iterator[dict[str, Any]]:
    """Yield each recorded kernel that differs. An added one is compared with the nearest."""
    before, after = (
        {entry.key: entry for catalog in side.values() for entry in catalog.entries}
        for side in (old, new)
    )
    earlier: dict[str, list[dict[str, str]]] = {}
    for one in before.values():
        earlier.setdefault(one.kernel, []).append(one.inputs)
    for one, item in _listed([*{**before, **after}.values()]):
        if one.key not in after:
            yield item | {"change": "removed", "why": []}
        elif one.key not in before:
            same = earlier.get(one.kernel)
            why = [explain.difference(one.inputs, same)] if same else []
            yield item | {"change": "added", "why": why}
        elif one.code != before[one.key].code:
            yield item | {"change": "changed", "why": ["its code differs"]}


def rebuild(
    store: Store, release: str, catalog: Catalog, pools: list["BuildExecutor"], scratch: Store
) -> Iterator[str]:
    """Compile the catalog's record with `pools`, which write to `scratch`. Yield each problem."""
    data = releases.read_blob(store, release, "recorded", catalog.record)
    compiles = Record.decode(data, f"the record of release {release[:12]}").compiles
    from aot.builder.recorded import executor_for, to_compile

    compiles = to_compile(Record(compiles))
    jobs = [executor_for(one, pools).unit_job(one) for one in compiles]
    held = read_code(store, release, catalog)
    for one, job, outcome in zip(compiles, jobs, pools[0].compile(jobs), strict=True):
        stored = checksummed.read_cached(scratch, job.key)
        what = f"{one.kernel} for {one.arch} ({one.key[:12]})"
        if outcome.error:
            yield f"{what} does not compile here:\n{outcome.error}"
        elif stored is None or stored.payload != held.get(one.key):
            yield f"{what} compiles to other bytes than the release holds."
