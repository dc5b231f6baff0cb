"""Time a release's tuning candidates against each other, and choose the fastest.

A release of candidates is an ordinary one, in which each axis of `tune` is a selector.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from aot.base.digests import digest_json
from aot.errors import StoreError, UsageError
from aot.fleet.runners import run_jobs
from aot.formats import checksummed
from aot.formats.check import TUNE_PREFIX
from aot.measure.jobs import MeasureExecutor, MeasureJob, MeasureResult, MeasureSettings
from aot.measure.results import NO_REFERENCE, VERIFIED, Verdict, read_records, results_prefix
from aot.model.labels import Label
from aot.releases.verify import select
from aot.store import Store
from aot.store.contents import Contents, Part
from aot.store.provenance import Built

# A combination that is this much slower never wins, however noisy the timings are.
_MAX_MARGIN = 0.2


@dataclass
class CandidateGroup:
    """One variant's candidates, in the manifest's order."""

    part: Part
    labels: dict[str, Label]
    positions: tuple[int, ...]
    measured: MeasureResult | None = None
    reason: str | None = None  # why it is not measured

    @property
    def candidates(self) -> list[Built]:
        return [self.part.variants[position] for position in self.positions]


def combination_of(labels: dict[str, Label]) -> dict[str, Label]:
    return {k.removeprefix(TUNE_PREFIX): v for k, v in labels.items() if k.startswith(TUNE_PREFIX)}


def variant_of(labels: dict[str, Label]) -> dict[str, Label]:
    return {axis: label for axis, label in labels.items() if not axis.startswith(TUNE_PREFIX)}


def choose(verdicts: Sequence[Verdict], noise: float, threshold: float) -> int | None:
    """The earliest verified candidate that is not clearly slower than the fastest.

    Otherwise noise would pick among equals, and every tuning run would change the release.
    """
    times = {
        index: one.microseconds
        for index, one in enumerate(verdicts)
        if one.state == VERIFIED and one.microseconds is not None
    }
    if not times:
        return None
    margin = max(threshold, min(2 * noise, _MAX_MARGIN))
    return next(i for i, time in times.items() if time <= min(times.values()) * (1 + margin))


def time_candidates(
    store: Store,
    release: str,
    executor: MeasureExecutor,
    settings: MeasureSettings,
    archs: Sequence[str],
    kernels: Sequence[str] | None,
    progress: bool,
) -> tuple[list[CandidateGroup], list[str]]:
    """Time the candidates that `executor` can run, and use recorded times for the others.

    Returns a group for each variant, and warnings.
    """
    contents = Contents(store, release)
    machine = contents.indexes[0].platform.machine
    parts = [p for p in select(contents, (), archs) if kernels is None or p.kernel.name in kernels]
    groups, jobs = [group for part in parts for group in _candidate_groups(part)], {}
    for group in groups:
        part, first = group.part, group.candidates[0]
        if not first.check.covers(first.recipe.variant):
            group.reason = NO_REFERENCE
        elif reason := executor.why_unavailable(machine, part.arch):
            group.measured = _recorded(store, release, group)
            group.reason = None if group.measured else reason
        else:
            place = release, machine, part.kernel.name, part.arch
            jobs[MeasureJob("tune", *place, group.positions, settings)] = group

    warnings = []
    for job, measured in run_jobs(executor, list(jobs), "tuning", progress):
        group = jobs[job]
        group.measured = measured
        key = _prefix(release, group) + digest_json(measured.verdicts[0].device)[:16]
        try:
            checksummed.write(store, key, {"measured": asdict(measured), "time": time.time()})
        except (StoreError, UsageError) as error:
            warnings = [f"the times were not recorded in the store: {error}"]
    return groups, warnings


def _candidate_groups(part: Part) -> Iterator[CandidateGroup]:
    by_variant: dict[str, list[int]] = {}
    for position, built in enumerate(part.variants):
        if combination_of(built.labels):
            by_variant.setdefault(repr(variant_of(built.labels)), []).append(position)
    for positions in by_variant.values():
        yield CandidateGroup(part, variant_of(part.variants[positions[0]].labels), tuple(positions))


def _prefix(release: str, group: CandidateGroup) -> str:
    return f"{results_prefix(release, group.part.library, 'tune')}{group.positions[0]}/"


def _recorded(store: Store, release: str, group: CandidateGroup) -> MeasureResult | None:
    found: list[tuple[float, Any]] = []
    for header in read_records(store, _prefix(release, group)):
        with suppress(ValueError, TypeError, LookupError):
            measured = MeasureResult.from_json({**header["measured"], "cached": True})
            if len(measured.verdicts) == len(group.positions):
                found.append((float(header["time"]), measured))
    return max(found, key=lambda pair: pair[0])[1] if found else None
