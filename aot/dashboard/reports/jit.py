"""The drop-in cache: its hits and compiles, what they saved and cost, and the late compiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from aot.dashboard.backends import View
from aot.dashboard.query import Query
from aot.metrics.counters import CompileCounts
from aot.metrics.reading import MetricTotals

_PAGE = 20


@dataclass(frozen=True)
class Requests:
    """What became of the compiles that programs asked for, in one period."""

    start: float
    direct_hits: int
    traced_hits: int
    compiles: int
    bypasses: int
    mismatches: int
    saved_seconds: float
    spent_seconds: float

    @classmethod
    def of(cls, start: float, sums: Sequence[MetricTotals]) -> "Requests":
        one = CompileCounts.total(part.drop_in for part in sums)
        counts = one.direct_hits, one.traced_hits, one.compiles, one.bypasses, one.mismatches
        return cls(start, *counts, one.milliseconds_saved / 1000, one.milliseconds_spent / 1000)

    @property
    def total(self) -> int:
        return self.direct_hits + self.traced_hits + self.compiles


@dataclass(frozen=True)
class KernelRow:
    kernel: str
    direct_hits: int
    traced_hits: int
    compiles: int
    saved_seconds: float
    spent_seconds: float


def jit(view: View, query: Query) -> dict[str, Any]:
    span = query.span
    buckets = view.metrics(lambda reader: reader.series(span.seconds))
    costs = view.metrics(lambda reader: reader.recent_costs(span.seconds))
    late = view.late_compiles(span.seconds)
    if buckets is None or costs is None or late is None:
        return dict.fromkeys(("totals", "steps", "kernels", "late_compiles"))
    steps = groupby(buckets, lambda bucket: bucket.start // span.step * span.step)
    kernels = [
        KernelRow(
            name,
            *(one.direct_hits, one.traced_hits, one.compiles),
            *(one.milliseconds_saved / 1000, one.milliseconds_spent / 1000),
        )
        for name, one in costs.items()
    ]
    kernels.sort(key=lambda row: (-row.spent_seconds, -row.saved_seconds, row.kernel))
    return {
        "totals": Requests.of(buckets[0].start, [bucket.sums for bucket in buckets]),
        "steps": [Requests.of(start, [one.sums for one in own]) for start, own in steps],
        "kernels": query.paged(kernels, _PAGE),
        "late_compiles": query.paged(late, _PAGE, query.late_page),
    }
