"""The drop-in cache: what its hits saved, what its compiles cost, and why they missed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from aot.dashboard.backends import View
from aot.dashboard.query import Query
from aot.metrics.counters import CompileCounts
from aot.metrics.reading import TimeBucket
from aot.misses.late_compiles import LateCompile

_PAGE, _LATE_PAGE, _COMMANDS = 20, 10, 3


def jit(view: View, query: Query) -> dict[str, Any]:
    seconds = query.span.seconds
    buckets = view.metrics(lambda reader: reader.series(seconds))
    costs = view.metrics(lambda reader: reader.recent_costs(seconds))
    missed = view.metrics(lambda reader: reader.compiles("missed", seconds))
    late = view.late_compiles(seconds)
    if buckets is None or costs is None or missed is None or late is None:
        return dict.fromkeys(("starts", "late", "late_compiles", "missed", "kernels", "unlisted"))
    kernels = [
        _row([one], compiler=compiler, kernel=kernel)
        for (compiler, kernel), one in costs.items()
        if query.finds(compiler, kernel)
    ]
    kernels.sort(key=lambda row: (-row["seconds_spent"], -row["seconds_saved"], row["kernel"]))
    rest = CompileCounts.total(one.sums.drop_in for one in buckets).without(costs.values())
    chosen = [one for one in late if query.finds(one.compiler, one.kernel, one.reason)]
    missed = [one for one in missed if query.finds(one.compiler, one.kernel, one.reason)]
    return {
        "starts": starts(buckets, query),
        "late": open_late(view, query, late),
        "late_compiles": query.paged(chosen, _LATE_PAGE, query.late_page),
        "missed": query.paged(missed, _LATE_PAGE, query.missed_page),
        "kernels": query.paged(kernels, _PAGE),
        "unlisted": _row([rest]),
    }


def starts(buckets: Sequence[TimeBucket], query: Query) -> dict[str, Any]:
    """What became of the compiles that programs asked for: in all, by compiler and over time."""
    step, sums = query.span.step, [bucket.sums for bucket in buckets]
    steps = groupby(buckets, lambda bucket: bucket.start // step * step)
    return {
        **_row(one.drop_in for one in sums),
        "failed_starts": sum(one.failed_starts for one in sums),
        "by_compiler": {
            name: _row(one.by_compiler.get(name, CompileCounts()) for one in sums)
            for name in sorted({name for one in sums for name in one.by_compiler})
        },
        "steps": [_row((one.sums.drop_in for one in own), start=start) for start, own in steps],
    }


def open_late(view: View, query: Query, late: Sequence[LateCompile]) -> dict[str, Any]:
    """Count the late compiles that are open, by the command that serves them."""
    commands = Counter(one.command for one in late if not one.fixed)
    seconds = query.span.seconds
    return {
        "open": commands.total(),
        "fixed": len(late) - commands.total(),
        "commands": [
            {"command": text, "compiles": n} for text, n in commands.most_common(_COMMANDS)
        ],
        "incomplete": view.metrics(lambda r: r.evicted("late compiles") > r.now - seconds),
    }


def _row(parts: Iterable[CompileCounts], **names: object) -> dict[str, Any]:
    one = CompileCounts.total(parts)
    requests = one.hits + one.compiles + one.bypasses + one.refusals
    rate = one.hits / requests if requests else None
    return {**names, **one.shown(), "requests": requests, "rate": rate, "active": any(one)}
