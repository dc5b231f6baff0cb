"""Add up builds over time. Prefix sums make the total for any period two binary searches."""

import re
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from operator import add, sub
from typing import NamedTuple

from aot.dashboard.builds import ENDED, SLOWEST, STATES, Build, CompileRow

_VALUES = re.compile(r" from .* to .*", re.S)


class BuildSums(NamedTuple):
    """Totals over the builds that have ended and got as far as the cache lookup."""

    builds: int = 0
    variants: int = 0
    cached: int = 0
    compiled: int = 0
    failed: int = 0
    compile_seconds: float = 0.0
    saved_seconds: float = 0.0
    unmeasured: int = 0  # builds that used the cache, and whose record has no saved time

    @classmethod
    def of(cls, build: Build) -> "BuildSums":
        if build.state not in ENDED or build.cached is None:
            return cls()
        counts = build.variants, build.cached, build.compiled, build.failed
        unmeasured = build.saved_seconds is None and build.cached > 0
        return cls(1, *counts, build.compile_seconds, build.saved_seconds or 0.0, int(unmeasured))

    def plus(self, other: "BuildSums") -> "BuildSums":
        return BuildSums(*map(add, self, other))

    def minus(self, other: "BuildSums") -> "BuildSums":
        return BuildSums(*(round(value, 3) for value in map(sub, self, other)))


class BuildTotals:
    def __init__(self, builds: Iterable[Build]) -> None:
        oldest_first = sorted(builds, key=lambda build: (build.started, build.id))
        self.builds = oldest_first[::-1]
        self.by_state: dict[str, list[Build]] = {state: [] for state in STATES}
        for build in self.builds:
            self.by_state[build.state].append(build)
        self._by_tag: dict[str, BuildTotals] = {}
        self._starts = [build.started for build in oldest_first]
        self._before = list(
            accumulate(map(BuildSums.of, oldest_first), BuildSums.plus, initial=BuildSums())
        )

    @property
    def total(self) -> BuildSums:
        return self._before[-1].minus(BuildSums())

    def with_tag(self, tag: str) -> "BuildTotals":
        found = self._by_tag.get(tag) or BuildTotals(one for one in self.builds if one.tag == tag)
        # Only tags that have builds are kept, so that addresses cannot fill the memory.
        return self._by_tag.setdefault(tag, found) if found.builds else found

    def sums(self, start: float, end: float) -> BuildSums:
        first, last = (bisect_left(self._starts, at) for at in (start, end))
        return self._before[last].minus(self._before[first])

    def since(self, start: float) -> list[Build]:
        """Return the builds that started at or after `start`, newest first."""
        return self.builds[: len(self.builds) - bisect_left(self._starts, start)]


def slowest(builds: Iterable[Build]) -> list[tuple[CompileRow, Build]]:
    """Return the slowest variants, each at its latest compile. `builds` must be newest first."""
    latest: dict[tuple[str, str, str], tuple[CompileRow, Build]] = {}
    for build in builds:
        for item in build.slowest:
            latest.setdefault((item.kernel, item.arch, item.labels), (item, build))
    return sorted(latest.values(), key=lambda pair: -pair[0].seconds)[:SLOWEST]


def reasons(builds: Iterable[Build]) -> list[tuple[str, int]]:
    """Return the most common reasons for compiling. All changes to one setting count as one."""
    exact: Counter[str] = Counter()
    for build in builds:
        for reason, count in build.reasons:
            exact[reason] += count
    merged: Counter[str] = Counter()
    for reason, count in exact.items():
        merged[_VALUES.sub("", reason)] += count
    return merged.most_common(SLOWEST)


class BuildCounters:
    """Count the builds that ended since this process started. `gc` never lowers these counts."""

    def __init__(self) -> None:
        self._began, self._counted = time.time(), set[str]()
        self.states = dict.fromkeys(ENDED, 0)
        self.sums = BuildSums()

    def note(self, builds: Iterable[Build]) -> None:
        for build in builds:
            recent = build.state in ENDED and build.started + build.seconds >= self._began
            if recent and build.id not in self._counted:
                self._counted.add(build.id)
                self.states[build.state] += 1
                self.sums = self.sums.plus(BuildSums.of(build))
