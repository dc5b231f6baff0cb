"""Find the compiles that releases lacked in production, and check a release against them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from aot.errors import AotError, IntegrityError
from aot.formats.record import Note, Record, merge
from aot.metrics.reading import AskedCompile, MetricsReader
from aot.misses.history import UNKNOWN, History, Successors
from aot.store import Store, record_files, releases
from aot.store.contents import read_catalog


@dataclass(frozen=True)
class LateCompile(AskedCompile):
    # See `history.Standing`.
    served_by: list[str] | None
    lacking: list[str]
    fixed: bool


def asked(
    reader: MetricsReader, kind: str, seconds: float, kernels: Collection[str] = ()
) -> list[AskedCompile]:
    """The "served" or "late" compiles of the last `seconds`, the most frequent first."""
    found = reader.compiles(kind, seconds)
    return [one for one in found if not kernels or one.kernel in kernels]


@lru_cache(maxsize=32)
def recorded_keys(store: Store, release: str) -> frozenset[str]:
    """The keys of the compiles that a release holds, on any platform."""
    catalogs = (read_catalog(store, release, one) for one in releases.read_indexes(store, release))
    return frozenset(entry.key for catalog in catalogs if catalog for entry in catalog.entries)


def judge(
    reader: MetricsReader, late: Sequence[AskedCompile], store: Store, history: History | None
) -> list[LateCompile]:
    """Say which tags hold each late compile by now, and put those that are fixed last."""
    if not (late and history):
        return [LateCompile(**vars(one), **UNKNOWN._asdict()) for one in late]
    successors = Successors(history, reader)
    failures: dict[str, AotError] = {}  # by release, so that each is asked for only once

    def holds(one: AskedCompile, release: str) -> bool:
        if release in failures:
            raise failures[release]
        try:
            # The release that lacked it may list it, if its code could not be fetched or loaded.
            return release != one.release and one.key in recorded_keys(store, release)
        except AotError as error:
            failures[release] = error
            raise

    judged = []
    for one in late:
        standing = successors.standing([one.release] if one.release else [], partial(holds, one))
        judged.append(LateCompile(**vars(one), **standing._asdict()))
    return sorted(judged, key=lambda one: one.fixed)


def write_record(reader: MetricsReader, late: list[AskedCompile], path: str) -> Record:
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
