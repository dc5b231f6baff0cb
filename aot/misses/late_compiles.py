"""Find the compiles that releases lacked in production, and check a release against them."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial

from aot.errors import AotError, IntegrityError
from aot.formats.record import Note, Record, merge
from aot.metrics.reading import AskedCompile, MetricsReader
from aot.misses.history import UNKNOWN, History, Standing, Successors
from aot.store import Store, record_files, releases
from aot.store.contents import read_catalog


@dataclass(frozen=True)
class LateCompile(AskedCompile):
    # See `history.Standing`.
    served_by: list[str] | None
    lacking: list[str]
    fixed: bool
    command: str  # what serves it. Empty once it is fixed


def asked(
    reader: MetricsReader, kind: str, seconds: float, kernels: Collection[str] = ()
) -> list[AskedCompile]:
    """The "served" or "late" compiles of the last `seconds`, the most frequent first."""
    found = reader.compiles(kind, seconds)
    return [one for one in found if not kernels or one.kernel in kernels]


def spell_age(seconds: float) -> str:
    """Write a period as `--since` takes it."""
    units = ("d", 86400), ("h", 3600), ("m", 60)
    whole = (f"{seconds // size:.0f}{unit}" for unit, size in units if seconds % size == 0)
    return next(whole, f"{math.ceil(seconds)}s")


@lru_cache(maxsize=32)
def recorded_keys(store: Store, release: str) -> frozenset[str]:
    """The keys of the compiles that a release holds, on any platform."""
    catalogs = (read_catalog(store, release, one) for one in releases.read_indexes(store, release))
    return frozenset(entry.key for catalog in catalogs if catalog for entry in catalog.entries)


def judge(
    reader: MetricsReader,
    store: Store,
    history: History | None,
    seconds: float,
    kernels: Collection[str] = (),
) -> list[LateCompile]:
    """Judge the late compiles, and put those that are fixed last."""
    late = asked(reader, "late", seconds, kernels)
    build = f"aot misses --since {spell_age(seconds)} --record late.record && aot build late.record"
    unplaced = f"{build} YOUR.record --tag next"
    if not (late and history):
        return [LateCompile(**vars(one), **UNKNOWN._asdict(), command=unplaced) for one in late]
    successors = Successors(history, reader, seconds)
    failures: dict[str, AotError] = {}  # by release, so that each is asked for only once

    def held(release: str) -> frozenset[str]:
        if release in failures:
            raise failures[release]
        try:
            return recorded_keys(store, release)
        except AotError as error:
            failures[release] = error
            raise

    def holds(one: AskedCompile, release: str) -> bool:
        # The release that lacked it may list it, if its code could not be fetched or loaded.
        return release not in one.releases and one.key in held(release)

    @cache
    def command(served_by: tuple[str, ...], lacking: tuple[str, ...]) -> str:
        if served_by and lacking:
            return successors.promotion(Standing([*served_by], [*lacking], False), held)
        if served_by:
            return f"aot run --release {served_by[0]} -- COMMAND"
        return (
            f"{build} --tag {lacking[0]}{successors.options(lacking[0], True)}"
            if lacking
            else unplaced
        )

    judged = []
    for one in late:
        found = successors.standing(one.releases, partial(holds, one))
        fix = "" if found.fixed else command(tuple(found.served_by or ()), tuple(found.lacking))
        judged.append(LateCompile(**vars(one), **found._asdict(), command=fix))
    return sorted(judged, key=lambda one: one.fixed)


def write_record(reader: MetricsReader, late: Iterable[AskedCompile], path: str) -> Record:
    """Add these late compiles to the record at `path`, and return what was added."""

    def read(one: AskedCompile) -> Record:
        try:
            return Record.decode(reader.late_record(one.key), f"the record of {one.kernel}")
        except IntegrityError:
            reason = "its record was too large for Redis, or is damaged. Record it with `aot run`"
            return Record(skipped=[Note(one.kernel, reason)])

    record = merge(map(read, late))
    record_files.add(path, record)
    return record
