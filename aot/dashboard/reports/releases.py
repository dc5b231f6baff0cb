"""The tags, the releases that are running, and the variants of one release."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from aot.base.digests import is_digest
from aot.dashboard.backends import View
from aot.dashboard.query import Query
from aot.dashboard.release_cache import VariantRow
from aot.errors import AotError
from aot.formats.index import find_index
from aot.measure.results import FAILED, UNVERIFIED, VERIFIED
from aot.metrics.reading import LiveDeployment, MetricsReader
from aot.metrics.report import RETENTION
from aot.misses.history import History
from aot.model.arch import TARGETS, chip_name
from aot.model.labels import spell_point
from aot.store import Store, signers, tags
from aot.store.releases import index_key, read_times, times_key

_PAGE, _CHOICES = 25, 200


@dataclass(frozen=True)
class Outdated:
    """Processes that serve a release which their tag no longer names."""

    tag: str
    release: str  # the one that it names now
    processes: int
    rolled_back: bool


@dataclass(frozen=True)
class RunningRelease:
    release: str
    processes: int
    tags: list[str] | None  # the tags that point to it now, or None if that is not known
    opened_as: list[str]
    chips: list[str]
    outdated: list[Outdated] | None

    @property
    def rolled_back(self) -> int:
        return sum(one.processes for one in self.outdated or () if one.rolled_back)


@dataclass(frozen=True, slots=True)
class Row:
    variant: VariantRow
    launches: int | None  # None without metrics


def releases(view: View, query: Query) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(
        ("tags", "signatures", "damaged_tags", "history", "deleted", "damaged_moves")
    )
    if history := view.history:
        found["tags"] = page = query.paged(history.tags, _PAGE, query.tags_page)
        found["signatures"] = _ask_each(view, signers.of_release, (m.release for m in page.rows))
        found["damaged_tags"] = view.damaged_tags
    if history and view.backends.store.can_list:
        moves = [move for move in history.moves if query.tag in (None, move.tag)]
        found["history"] = page = query.paged(moves, _PAGE)
        named = (one for move in page.rows for one in (move.release, move.previous) if one)
        gone = _ask_each(view, lambda store, one: store.get(index_key(one)) is None, named)
        found["deleted"] = sorted(one for one in gone if gone[one])
        found["damaged_moves"] = view.damaged_moves
    more = {"failed_tags": view.failed_tags(), "choices": choices(view)}
    return {"running": running(view), **found, **more}


def _ask_each(view: View, ask: Callable[[Store, str], Any], every: Iterable[str]) -> dict[str, Any]:
    """The answer for each release, or None where the store gives none."""
    store, distinct = view.backends.store, set(every)

    def answer(release: str) -> Any:
        with suppress(AotError):
            return ask(store, release)
        return None

    return dict(zip(distinct, store.each(answer, distinct), strict=True))


def choices(view: View) -> list[str]:
    """The latest tags, and the releases that have lost theirs, to choose a comparison from."""
    if not (history := view.history):
        return []
    untagged = dict.fromkeys(m.release for m in history.moves if not history.names(m.release))
    return [*(move.tag for move in history.tags[:_CHOICES]), *list(untagged)[:_CHOICES]]


def running(view: View) -> list[RunningRelease] | None:
    deployments = view.metrics(MetricsReader.running)
    if deployments is None:
        return None
    processes: Counter[str] = Counter()
    for one in deployments:
        processes[one.deployment.release] += one.processes
    found = []
    # Ties are broken by name, or the rows would swap with each report.
    for digest, count in sorted(processes.items(), key=lambda item: (-item[1], item[0])):
        own = [one for one in deployments if one.deployment.release == digest]
        refs = sorted({one.deployment.ref for one in own})
        chips = map(chip_name, sorted({chip for one in own for chip in one.deployment.chips}))
        outdated = _outdated(view.history, digest, own) if view.history else None
        found.append(RunningRelease(digest, count, view.tags_of(digest), refs, [*chips], outdated))
    return found


def _outdated(history: History, release: str, live: list[LiveDeployment]) -> list[Outdated]:
    undone, processes = history.rolled_back(release), Counter[str]()
    for one in live:
        # A process that was given a digest has no tag, but a rollback still concerns it.
        ref = one.deployment.ref
        processes[undone[0] if undone and is_digest(ref) else ref] += one.processes
    return [
        Outdated(tag, move.release, count, tag in undone)
        for tag, count in sorted(processes.items())
        if (move := history.current.get(tag)) and move.release != release
    ]


def release(view: View, query: Query, name: str) -> dict[str, Any]:
    store = view.store()
    digest = tags.resolve(store, name)
    found = view.backends.releases.release(digest)
    index = find_index(found.contents.indexes, query.platform)
    failed = Counter(v.platform for v in found.variants if v.verdicts[0].state == FAILED)
    launched = view.metrics(lambda reader: reader.launched(digest))
    counts = {
        (one.kernel, one.arch, spell_point(one.labels)): one.launches for one in launched or ()
    }
    rows = [
        Row(v, None if launched is None else counts.get((v.kernel, v.arch, v.labels), 0))
        for v in found.variants
        if v.platform == index.platform.name
    ]
    rows.sort(key=lambda row: (row.variant.verdicts[0].state != FAILED, -(row.launches or 0)))
    by_library: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        by_library.setdefault((row.variant.kernel, row.variant.arch), []).append(row)

    def sums(rows: list[Row]) -> dict[str, int | None]:
        launches = [row.launches or 0 for row in rows]
        used = {"launches": sum(launches), "unlaunched": launches.count(0)}
        states = Counter(row.variant.verdicts[0].state for row in rows)
        verdicts = {state: states[state] for state in (VERIFIED, UNVERIFIED, FAILED)}
        known = verdicts if store.can_list else dict.fromkeys(verdicts)
        return {**known, **(dict.fromkeys(used) if launched is None else used)}

    grid = {
        kernel.name: {
            arch: {"variants": lib.variants, "bytes": lib.size}
            | sums(by_library.get((kernel.name, arch), []))
            for arch, lib in kernel.libraries.items()
        }
        for kernel in index.kernels.values()
    }
    archs = {arch for cells in grid.values() for arch in cells}
    libraries = (lib for kernel in index.kernels.values() for lib in kernel.libraries.values())
    fleet, names = running(view), view.tags_of(digest, name)
    seconds = read_times(digest, store.get(times_key(digest)))
    recorded = [
        one | {"seconds": seconds.get(one["key"])}
        for one in found.recorded.get(index.platform.name, ())
    ]
    current = view.history.current if view.history else {}
    return {
        "release": digest,
        "signatures": signers.of_release(store, digest),
        "tags": names,
        "tag_signatures": {tag: current[tag].signatures for tag in names or () if tag in current},
        "choices": choices(view),
        "platform": index.platform._asdict(),
        "platforms": [
            {
                "name": one.platform.name,
                "failed": failed[one.platform.name] if store.can_list else None,
            }
            for one in found.contents.indexes
        ],
        "processes": None
        if fleet is None
        else sum(one.processes for one in fleet if one.release == digest),
        "rolled_back": fleet
        and [one for one in fleet if one.release == digest and one.rolled_back],
        "totals": {"variants": sum(lib.variants for lib in libraries), **sums(rows)},
        "launches_incomplete": view.metrics(lambda r: r.evicted("hits") > r.now - RETENTION),
        "archs": [arch for arch in TARGETS if arch in archs],
        "grid": query.paged(
            [{"kernel": k, "archs": v} for k, v in grid.items()], _PAGE, query.grid_page
        ),
        "variants": query.paged([row for row in rows if _wanted(row, query)], _PAGE),
        "compilers": _by_compiler(recorded),
        "recorded": query.paged(
            [one for one in recorded if _is_found(one, query)], _PAGE, query.recorded_page
        ),
        "damage": found.damage,
    }


def _by_compiler(recorded: list[dict[str, Any]]) -> dict[str, dict[str, float | None]]:
    found = {}
    for name, group in groupby(recorded, lambda one: one["compiler"]):
        times = [one["seconds"] for one in group]
        found[name] = {"kernels": len(times), "seconds": sum(filter(None, times)) or None}
    return found


def _is_found(one: dict[str, Any], query: Query) -> bool:
    texts = one["compiler"], one["kernel"], one["arch"], one["key"][:12]
    return not query.find or query.finds(*texts, spell_point(one["labels"]))


def _wanted(row: Row, query: Query) -> bool:
    shown = {None: True, "launched": bool(row.launches), "unlaunched": row.launches == 0}
    return (
        query.kernel in (None, row.variant.kernel)
        and query.arch in (None, row.variant.arch)
        and shown.get(query.show, query.show == row.variant.verdicts[0].state)
    )
