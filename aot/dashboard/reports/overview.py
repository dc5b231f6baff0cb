"""The overview of start-up time, late compiles, builds and launches, and the list of misses."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from aot.dashboard.backends import View
from aot.dashboard.build_totals import BuildTotals
from aot.dashboard.query import Query
from aot.dashboard.reports.jit import open_late, starts
from aot.dashboard.reports.releases import running
from aot.metrics.reading import TimeBucket
from aot.metrics.report import LATENCY_BOUNDS, Latency

_MISSES, _BUILDS, _PAGE = 3, 5, 25


@dataclass(frozen=True)
class Rate:
    start: float
    hits: int
    misses: int
    rate: float | None  # None if there were no hits and no misses

    @classmethod
    def of(cls, start: float, hits: int, misses: int) -> "Rate":
        return cls(start, hits, misses, hits / (hits + misses) if hits + misses else None)


@dataclass(frozen=True)
class Saving:
    start: float
    builds: int
    seconds: float


@dataclass(frozen=True)
class Fetches:
    start: float
    count: int
    mean_seconds: float | None
    p95_within_seconds: float | None  # a histogram bucket's upper bound, or None if above all

    @classmethod
    def of(cls, start: float, latencies: Sequence[Latency]) -> "Fetches":
        buckets = zip(*(latency.counts for latency in latencies), strict=True)
        *within, count = accumulate(map(sum, buckets))
        if not count:
            return cls(start, 0, None, None)
        bounds = (b for b, n in zip(LATENCY_BOUNDS, within, strict=True) if n >= 0.95 * count)
        seconds = sum(latency.seconds for latency in latencies)
        return cls(start, count, seconds / count, next(bounds, None))


def overview(view: View, query: Query) -> dict[str, Any]:
    steps = view.metrics(lambda reader: reader.series(query.span.seconds))
    serving = _serving(steps) if steps else dict.fromkeys(("disk_cache", "dispatch", "fetches"))
    ranking, fleet = view.ranking(query.span.seconds), view.fleet()
    late, deployed = view.late_compiles(query.span.seconds), running(view)
    building = dict.fromkeys(("builds", "build_cache", "saved", "latest_builds", "damaged_builds"))
    if view.totals:
        building = _building(view.totals, view.now, query)
        building |= {"latest_builds": view.totals.builds[:_BUILDS]}
        building |= {"damaged_builds": view.damaged_builds}
    return {
        "starts": steps and starts(steps, query),
        "late": None if late is None else open_late(view, query, late),
        "late_compiles": late and [one for one in late if not one.fixed][:_MISSES],
        **building,
        **serving,
        "misses": ranking and [miss for miss in ranking.misses if not miss.fixed][:_MISSES],
        "fixed_misses": ranking and sum(miss.fixed for miss in ranking.misses),
        "failed_tags": view.failed_tags(),
        "rolled_back": deployed and [one for one in deployed if one.rolled_back],
        "unserved_queues": fleet and [queue for queue in fleet.queues if not queue.workers],
        "waiting_builds": fleet and fleet.waiting_builds,
    }


def misses(view: View, query: Query) -> dict[str, Any]:
    if (ranking := view.ranking(query.span.seconds)) is None:
        return dict.fromkeys(("misses", "patches", "totals"))
    chosen = [miss for miss in ranking.misses if query.kernel in (None, miss.kernel)]
    page = query.paged(chosen, _PAGE)
    kernels = {miss.kernel for miss in page.rows}
    return {
        "misses": page,
        "patches": [patch for patch in ranking.patches if patch.kernel in kernels],
        "totals": {
            "calls": sum(miss.count for miss in chosen),
            "fixed": sum(miss.fixed for miss in chosen),
        },
    }


def _building(totals: BuildTotals, now: float, query: Query) -> dict[str, Any]:
    times = query.span.starts(now)
    # A builder's clock may be ahead of this one, and its builds belong to the latest step.
    ends = [*times[1:], float("inf")]
    sums = {start: totals.sums(start, end) for start, end in zip(times, ends, strict=True)}
    whole = totals.sums(times[0], ends[-1])
    rates = [Rate.of(start, one.cached, one.variants - one.cached) for start, one in sums.items()]
    return {
        "builds": whole._asdict(),
        "build_cache": _rates(rates),
        "saved": [Saving(start, one.builds, one.saved_seconds) for start, one in sums.items()],
    }


def _serving(steps: list[TimeBucket]) -> dict[str, Any]:
    counts = {step.start: step.sums.counts for step in steps}
    fetches = Fetches.of(steps[0].start, [step.sums.latency for step in steps])
    return {
        "disk_cache": _rates([Rate.of(at, c.cache_hits, c.downloads) for at, c in counts.items()]),
        "dispatch": _rates([Rate.of(at, c.launches, c.misses) for at, c in counts.items()]),
        "fetches": {
            **vars(fetches),
            "steps": [Fetches.of(s.start, [s.sums.latency]) for s in steps],
        },
    }


def _rates(steps: list[Rate]) -> dict[str, Any]:
    whole = Rate.of(steps[0].start, sum(s.hits for s in steps), sum(s.misses for s in steps))
    return {**vars(whole), "steps": steps}
