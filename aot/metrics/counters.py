"""The one table of the drop-in cache's counters, for reports, Redis and the dashboard."""

from collections.abc import Iterable
from typing import NamedTuple

# This stands where a compiler's name would, for a start that failed before any compiler ran.
LAUNCHER = "aot run"


class CompileCounts(NamedTuple):
    direct_hits: int = 0  # hits whose front end was provably not needed
    traced_hits: int = 0  # all other hits
    compiles: int = 0
    unanswered: int = 0  # of the compiles, those for which a store or the disk could not be read
    refusals: int = 0  # compiles that `--on-miss error` forbade
    bypasses: int = 0  # compiles that cannot be cached
    probe_compiles: int = 0  # those that a compiler makes for itself
    tuning_hits: int = 0  # tuning results that were used. They are in no other count
    tunings: int = 0  # those that were measured
    mismatches: int = 0  # hits that `--verify` found to differ
    milliseconds_saved: int = 0
    milliseconds_spent: int = 0

    @classmethod
    def total(cls, counts: Iterable["CompileCounts"]) -> "CompileCounts":
        return cls(*map(sum, zip(*counts, strict=True)))

    def without(self, parts: Iterable["CompileCounts"]) -> "CompileCounts":
        pairs = zip(self, self.total(parts), strict=True)
        return CompileCounts(*(max(0, whole - part) for whole, part in pairs))

    @property
    def hits(self) -> int:
        return self.direct_hits + self.traced_hits

    def shown(self) -> dict[str, float]:
        """Return the counts as users see them, with seconds."""
        counts = self._asdict()
        for what in ("saved", "spent"):
            counts[f"seconds_{what}"] = counts.pop(f"milliseconds_{what}") / 1000
        return {"hits": self.hits, **counts}
