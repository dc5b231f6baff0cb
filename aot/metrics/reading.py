"""Read totals and call patterns from Redis. Malformed records are skipped and counted."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from aot.base.digests import digest, is_digest
from aot.metrics.calls import Call, Pattern, call_from_json, natural, text, typed
from aot.metrics.connection import Connection
from aot.metrics.counters import CompileCounts
from aot.metrics.report import (
    LATENCY_BOUNDS,
    LIMITS,
    RETENTION,
    STEPS,
    Counts,
    Deployment,
    Latency,
)
from aot.model.labels import Label, spell_point

T = TypeVar("T")

_MAX_STEPS = 180
_COMPILE_FIELDS = "kernel", "count", "reason", "release", "compiler"
# What was stored with no compiler's name is this one's.
_FIRST_COMPILER = "cute"


@dataclass(frozen=True)
class MetricTotals:
    counts: Counts
    latency: Latency
    dropped: int  # records that were over a limit. `counts` still includes their calls
    drop_in: CompileCounts
    by_compiler: dict[str, CompileCounts]
    late_compiles: int
    failed_starts: int


@dataclass(frozen=True)
class TimeBucket:
    start: int  # seconds since the epoch
    seconds: int
    sums: MetricTotals


@dataclass(frozen=True)
class LiveDeployment:
    deployment: Deployment
    processes: int


@dataclass(frozen=True)
class Seen:
    key: str
    pattern: Pattern
    count: int  # since it was first seen
    last_seen: float
    partial: bool  # some of its calls were not recorded
    example: Call | None = None  # for a miss, its first


@dataclass(frozen=True)
class Launched:
    release: str
    kernel: str
    arch: str
    labels: dict[str, Label]
    launches: int
    last_seen: float


@dataclass(frozen=True)
class AskedCompile:
    """The sum of equal `Request`s."""

    key: str
    compiler: str
    kernel: str
    count: int  # how often it was asked for, which is usually once in a process
    reason: str  # why it missed. Empty if it was served
    releases: list[str]  # those that were asked, the latest first
    last_seen: float


class MetricsReader:
    """Reads the metrics for one page or command. Its methods raise `MetricsError`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._malformed: set[object] = set()

    @property
    def malformed(self) -> int:
        """How many distinct records this reader has skipped so far."""
        return len(self._malformed)

    @cached_property
    def now(self) -> float:
        """The time on Redis's clock, which is the one that dates every record."""
        with self.connection.asking() as redis:
            seconds, microseconds = redis.time()
        return float(seconds + microseconds / 1e6)

    def totals(self) -> MetricTotals:
        """Sums that only grow, for as long as Redis keeps its data."""
        return self._sums(["totals"])[0]

    def kernels(self) -> dict[str, Counts]:
        members = self._ask([("SMEMBERS", "kernels")])[0]
        names = sorted(name for item in members if (name := self._parse(item, bytes.decode, item)))
        sums = self._sums([f"kernel:{name}" for name in names])
        return {name: one.counts for name, one in zip(names, sums, strict=True)}

    def series(self, seconds: float) -> list[TimeBucket]:
        """The last `seconds` in equal steps, oldest first, with empty ones and the current one."""
        step, starts = self._steps(seconds)
        sums = self._sums([f"series:{step}:{start}" for start in starts])
        return [TimeBucket(start, step, one) for start, one in zip(starts, sums, strict=True)]

    def costs(self) -> dict[tuple[str, str], CompileCounts]:
        """The drop-in cache's sums by compiler and kernel, since Redis first saw each."""
        members = self._ask([("ZRANGE", "jit-kernels", 0, -1)])[0]
        names = sorted(name for item in members if (name := self._parse(item, bytes.decode, item)))
        hashes = self._ask(("HGETALL", f"jit-kernel:{name}") for name in names)
        return self._costs(
            (b"%s:%s" % (field, name.encode()), value)
            for name, record in zip(names, hashes, strict=True)
            for field, value in dict(record).items()
        )

    def recent_costs(self, seconds: float) -> dict[tuple[str, str], CompileCounts]:
        """The same sums over the steps of `series`."""
        step, starts = self._steps(seconds)
        hashes = self._ask(("HGETALL", f"jit-series:{step}:{start}") for start in starts)
        return self._costs(item for record in hashes for item in dict(record).items())

    def deployments(self, seconds: float = math.inf) -> list[Deployment]:
        """Each way in which a release was open in the last `seconds`, the latest first."""
        return [one for one, seen in self._deployments.values() if seen >= self.now - seconds]

    def running(self) -> list[LiveDeployment]:
        """The deployments that have live processes, the largest first."""
        known = {key: one for key, (one, _) in self._deployments.items()}
        counts = self._ask(("ZCOUNT", f"processes:{key}", self.now, "+inf") for key in known)
        found = [LiveDeployment(d, n) for d, n in zip(known.values(), counts, strict=True) if n]
        return sorted(found, key=lambda running: -running.processes)

    def launched(self, release: str | None = None, seconds: float = RETENTION) -> list[Launched]:
        """The variants that were launched in the last `seconds`, the busiest first."""
        found: dict[object, Launched] = {}
        for seen in self.patterns("hits", seconds):
            pattern, labels = seen.pattern, seen.pattern.variant or {}
            if release in (None, pattern.release):
                place = pattern.release, pattern.kernel, str(pattern.arch)
                key = *place, spell_point(labels)
                before = found.get(key) or Launched(*place, labels, 0, seen.last_seen)
                found[key] = Launched(
                    *place, labels, before.launches + seen.count, before.last_seen
                )
        return sorted(found.values(), key=lambda launched: -launched.launches)

    def patterns(self, kind: str, seconds: float = RETENTION) -> list[Seen]:
        """The "hits" or "misses" of the last `seconds`, the latest first."""
        keys, times = self._recent(kind, seconds)
        hashes = self._ask(("HGETALL", f"pattern:{key}") for key in keys)

        def parse(key: str, time: bytes, record: dict[bytes, bytes]) -> Seen:
            pattern = _pattern(record[b"pattern"])
            if pattern.is_miss != (kind == "misses") or not float(time) < 2**37:
                raise ValueError("it is misfiled")
            count = natural(int(record[b"count"]))
            example = _call(record[b"example"]) if b"example" in record else None
            return Seen(key, pattern, count, float(time), b"partial" in record, example)

        records = zip(keys, times, hashes, strict=True)
        return [s for item in records if (s := self._parse(f"pattern:{item[0]}", parse, *item))]

    def calls(self, patterns: Sequence[Seen]) -> list[tuple[list[Call], bool]]:
        """Each pattern's recorded calls, and whether those are all that were made."""
        found = []
        replies = self._ask(("SMEMBERS", f"calls:{seen.key}") for seen in patterns)
        for seen, records in zip(patterns, replies, strict=True):
            parsed = [self._parse((seen.key, item), _call, item) for item in sorted(records)]
            calls = [call for call in parsed if call is not None]
            found.append((calls, not seen.partial and 0 < len(calls) == len(parsed)))
        return found

    def compiles(self, kind: str, seconds: float) -> list[AskedCompile]:
        """The "served", "late" or "missed" compiles of a period, the most frequent first."""
        keys, times = self._recent(f"compiles:{kind}", seconds)
        names = [f"compile:{kind}:{key}" for key in keys]
        hashes = self._ask(("HMGET", name, *_COMPILE_FIELDS) for name in names)
        records = zip(names, keys, times, hashes, strict=True)
        found = [one for name, *item in records if (one := self._parse(name, _compile, *item))]
        return sorted(found, key=lambda one: (-one.count, one.kernel, one.key))

    def late_record(self, key: str) -> bytes:
        """The record that came with a late compile, or nothing."""
        return self._ask([("HGET", f"compile:late:{key}", "record")])[0] or b""

    def evicted(self, kind: str) -> float:
        """When the most recent pattern that Redis evicted was last seen, or 0."""
        time = self._ask([("HGET", "evicted", kind)])[0]
        return self._parse(("evicted", kind), float, time or 0) or 0

    @cached_property
    def _deployments(self) -> dict[str, tuple[Deployment, float]]:
        (reply,) = self._ask([("ZREVRANGE", "deployments", 0, LIMITS.deployments, "WITHSCORES")])
        return {
            digest(record)[:24]: (deployment, float(seen))
            for record, seen in zip(reply[::2], reply[1::2], strict=True)
            if (deployment := self._parse(record, _deployment, record))
        }

    def _recent(self, key: str, seconds: float) -> tuple[list[str], list[bytes]]:
        """The members of a sorted set that were seen in the last `seconds`, and their times."""
        reply = self._ask([("ZREVRANGEBYSCORE", key, "+inf", self.now - seconds, "WITHSCORES")])[0]
        return [member.decode(errors="replace") for member in reply[::2]], reply[1::2]

    def _steps(self, seconds: float) -> tuple[int, list[int]]:
        """The length of a step for this period, and the start of each."""
        seconds = min(seconds, RETENTION)
        step = next((step for step in STEPS if seconds <= step * _MAX_STEPS), max(STEPS))
        last = int(self.now // step)
        return step, [i * step for i in range(last - math.ceil(seconds / step) + 1, last + 1)]

    def _costs(self, items: Iterable[tuple[bytes, bytes]]) -> dict[tuple[str, str], CompileCounts]:
        """Add up values that are named `SUM:COMPILER<tab>KERNEL`."""
        sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for name, value in items:
            what, _, whose = name.decode(errors="replace").partition(":")
            compiler, kernel = whose.split("\t", 1) if "\t" in whose else (_FIRST_COMPILER, whose)
            sums[compiler, kernel][what] += self._parse(name, _count, value) or 0
        names = CompileCounts._fields
        return {whose: CompileCounts(*(own[n] for n in names)) for whose, own in sums.items()}

    def _sums(self, keys: Sequence[str]) -> list[MetricTotals]:
        def sums(key: str, record: dict[bytes, bytes]) -> MetricTotals:
            def count(name: str) -> int:
                value = record.get(name.encode()) if record else None
                return (value is not None and self._parse((key, name), _count, value)) or 0

            buckets = tuple(count(f"latency:{i}") for i in range(len(LATENCY_BOUNDS) + 1))
            counts = Counts(*(count(field.name) for field in fields(Counts)))
            drop_in = CompileCounts(*(count(f"jit:{name}") for name in CompileCounts._fields))
            latency = Latency(buckets, count("microseconds") / 1e6)
            own = [(k[4:] + b"\t", v) for k, v in dict(record).items() if re.match(rb"jit:\w+:", k)]
            split = {name: one for (name, _), one in self._costs(own).items()}
            split.pop(_FIRST_COMPILER, None)
            if any(rest := drop_in.without(split.values())):
                split[_FIRST_COMPILER] = rest
            more = drop_in, split, count("jit:late_compiles"), count("jit:failed_starts")
            return MetricTotals(counts, latency, count("dropped"), *more)

        return list(map(sums, keys, self._ask(("HGETALL", key) for key in keys)))

    def _ask(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """The replies, in one round trip. A key of the wrong type reads as empty."""
        asked = list(commands)
        with self.connection.asking() as redis:
            pipeline = redis.pipeline(transaction=False)
            for command, key, *rest in asked:
                pipeline.execute_command(command, self.connection.prefix + key, *rest)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
            for position, reply in enumerate(replies):
                if isinstance(reply, Exception):
                    if "WRONGTYPE" not in str(reply):
                        raise reply
                    self._malformed.add(asked[position][1])
                    replies[position] = ()
        return replies

    def _parse(self, name: object, parse: Callable[..., T], *record: Any) -> T | None:
        try:
            return parse(*record)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            self._malformed.add(name)
            return None


def _count(record: bytes) -> int:
    return natural(int(record))


# The dashboard reads the same patterns and calls every few seconds.
@lru_cache(maxsize=LIMITS.hits + LIMITS.misses)
def _pattern(record: bytes) -> Pattern:
    return Pattern.from_json(json.loads(record))


@lru_cache(maxsize=16384)
def _call(record: bytes) -> Call:
    return call_from_json(json.loads(record))


def _compile(key: str, time: bytes, values: list[bytes | None]) -> AskedCompile:
    kernel, count, reason, asked, compiler = ((v or b"").decode(errors="replace") for v in values)
    if not (kernel and float(time) < 2**37):
        raise ValueError("it has no kernel or no time")
    facts = natural(int(count)), reason, list(filter(is_digest, asked.split())), float(time)
    return AskedCompile(key, compiler or _FIRST_COMPILER, kernel, *facts)


def _deployment(record: bytes) -> Deployment:
    data = json.loads(record)
    if not is_digest(data["release"]):
        raise ValueError("no release")
    chips = tuple(map(natural, typed(data["chips"], list)))
    return Deployment(data["release"], text(data["store"]), text(data["ref"]), chips)
