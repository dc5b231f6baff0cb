"""Define a process's periodic report, and add it to the totals in Redis."""

import bisect
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from aot.base.digests import canonical, digest
from aot.metrics.calls import Call, Pattern, call_to_json
from aot.metrics.connection import Connection
from aot.metrics.counters import LAUNCHER, CompileCounts
from aot.metrics.script import SCRIPT

# Upper bounds, in seconds. One more bucket holds the rest.
LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
RETENTION = 30 * 86400
# The seconds in a step of the time series, and how long such steps are kept.
STEPS = {60: 4 * 3600, 900: 2 * 86400, 7200: RETENTION}


@dataclass(frozen=True)
class RedisLimits:
    """The most that one project keeps in Redis."""

    kernels: int = 1000
    drop_in_kernels: int = 1000
    hits: int = 5000  # patterns
    misses: int = 1000  # patterns
    calls: int = 128  # in one pattern
    call_bytes: int = 2048
    served_compiles: int = 20_000
    late_compiles: int = 1000
    missed_compiles: int = 1000  # kernels and reasons
    record_bytes: int = 1 << 20
    deployments: int = 200
    processes: int = 50_000


LIMITS = RedisLimits()


@dataclass(frozen=True)
class Counts:
    launches: int = 0
    misses: int = 0
    cache_hits: int = 0
    downloads: int = 0


@dataclass(frozen=True)
class Request:
    """A compile that a release served or lacked, or that missed for any other reason."""

    key: str  # the release key. Empty if no release answered
    kernel: str
    release: str
    reason: str = ""  # why it missed. Empty if it was served
    record: str = ""  # of a late one, unless it is too large
    compiler: str = ""

    @property
    def kind(self) -> str:
        return "missed" if not self.key else "late" if self.reason else "served"


@dataclass(frozen=True)
class Latency:
    """How long downloads took. `counts` has one entry for each bound, and one for the rest."""

    counts: tuple[int, ...] = (0,) * (len(LATENCY_BOUNDS) + 1)
    seconds: float = 0.0

    def plus(self, *durations: float) -> "Latency":
        counts = list(self.counts)
        for seconds in durations:
            counts[bisect.bisect_left(LATENCY_BOUNDS, seconds)] += 1
        return Latency(tuple(counts), self.seconds + sum(durations))


@dataclass(frozen=True)
class Deployment:
    """A release as processes opened it."""

    release: str
    store: str
    ref: str
    chips: tuple[int, ...] = ()  # those that calls were made on


@dataclass(frozen=True)
class Activity:
    pattern: Pattern
    count: int
    calls: Sequence[Call] = ()  # those not sent before
    partial: bool = False  # some of its calls were not recorded


@dataclass(frozen=True)
class ProcessReport:
    """What happened in a process since its last report."""

    process: str  # random
    sequence: int  # from 1. A report is sent unchanged until it is acknowledged
    kernels: Mapping[str, Counts] = field(default_factory=dict)
    latency: Latency = Latency()
    activity: Sequence[Activity] = ()
    running: Sequence[Deployment] = ()
    stopped: Sequence[Deployment] = ()
    dropped: int = 0  # misses that are counted, but in no pattern
    lease: float = 30  # seconds for which the process counts as running
    # By compiler and kernel.
    costs: Mapping[tuple[str, str], CompileCounts] = field(default_factory=dict)
    requests: Sequence[Request] = ()


def write(
    connection: Connection,
    report: ProcessReport,
    *,
    at: float | None = None,
    limits: RedisLimits = LIMITS,
) -> list[bytes]:
    """Add `report`, unless it was added before. `at` defaults to the time on Redis's clock.

    Returns a mark for each activity, which changes if Redis forgets that pattern's calls.
    """
    sums = Counter({f"latency:{i}": count for i, count in enumerate(report.latency.counts)})
    sums.update(microseconds=round(report.latency.seconds * 1e6), dropped=report.dropped)
    for counts in report.kernels.values():
        sums.update(vars(counts))
    for (compiler, _), costs in report.costs.items():
        for name, count in costs._asdict().items():
            sums.update({f"jit:{name}": count, f"jit:{name}:{compiler}": count})
    sums["jit:late_compiles"] = sum(one.kind == "late" for one in report.requests)
    sums["jit:failed_starts"] = sum(one.compiler == LAUNCHER for one in report.requests)
    document = {
        "prefix": connection.prefix,
        "at": at or False,
        "limits": vars(limits),
        "retention": RETENTION,
        "steps": list(STEPS.items()),
        "process": report.process,
        "sequence": report.sequence,
        "lease": report.lease,
        "sums": _increments(sums),
        "kernels": {name: _increments(vars(counts)) for name, counts in report.kernels.items()},
        "costs": {
            "\t".join(name): _increments(one._asdict()) for name, one in report.costs.items()
        },
        "requests": [_request(one, limits) for one in report.requests],
        "activity": [_activity(item, limits) for item in report.activity],
        "running": _deployments(report.running),
        "stopped": _deployments(report.stopped),
    }
    with connection.asking() as redis:
        return list(redis.register_script(SCRIPT)(args=[json.dumps(document)]))


def check_writable(connection: Connection) -> None:
    """Send an empty report, which raises MetricsError if a loader's report would."""
    write(connection, ProcessReport(f"check-{os.urandom(8).hex()}", 1))


def _increments(counts: Mapping[str, int]) -> dict[str, str]:
    # As text, because Lua's numbers are doubles.
    return {name: str(count) for name, count in counts.items() if count}


def _activity(item: Activity, limits: RedisLimits) -> dict[str, Any]:
    calls = [canonical(call_to_json(call)).decode() for call in item.calls]
    kept = [call for call in calls if len(call) <= limits.call_bytes]
    return {
        "kind": "misses" if item.pattern.is_miss else "hits",
        "key": item.pattern.key,
        "pattern": canonical(item.pattern.to_json()).decode(),
        "count": str(item.count),
        "calls": kept,
        "partial": item.partial or len(kept) < len(calls),
    }


def _request(one: Request, limits: RedisLimits) -> dict[str, str]:
    record = one.record if len(one.record) <= limits.record_bytes else ""
    key = one.key or digest(canonical([one.compiler, one.kernel, one.reason]))
    return vars(one) | {"kind": one.kind, "key": key, "record": record}


def _deployments(deployments: Iterable[Deployment]) -> list[tuple[str, str]]:
    records = (canonical(asdict(deployment)) for deployment in deployments)
    return [(digest(record)[:24], record.decode()) for record in records]
