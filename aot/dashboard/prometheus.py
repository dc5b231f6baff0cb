"""Export Prometheus metrics. Metrics from an unreachable store or Redis are left out."""

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from aot.compilers import COMPILERS
from aot.dashboard.backends import View
from aot.dashboard.build_totals import BuildSums
from aot.dashboard.reports.releases import running
from aot.metrics.counters import CompileCounts
from aot.metrics.reading import MetricsReader
from aot.metrics.report import LATENCY_BOUNDS, RETENTION

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MOST_REASONS, _LONGEST_REASON = 100, 200


@dataclass
class _Collector(Collector):
    view: View

    def collect(self) -> Iterator[Metric]:
        for part in (_builds, _serving, _drop_in, _fleet, _health):
            yield from part(self.view)


def exposition(view: View) -> bytes:
    return generate_latest(_Collector(view))


def _by(
    kind: type[Counter | Gauge], name: str, text: str, labels: str, values: Mapping[Any, float]
) -> Metric:
    """With several words in `labels`, each key of `values` is a tuple."""
    family = kind(name, text, labels=labels.split())
    for key, value in values.items():
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family


def _outcomes(sums: BuildSums) -> dict[str, int]:
    return {"cached": sums.cached, "compiled": sums.compiled, "failed": sums.failed}


def _builds(view: View) -> Iterator[Metric]:
    counters, since = view.backends.counters, "since the dashboard started."
    yield _by(Counter, "aot_builds", f"Builds that ended {since}", "state", counters.states)
    outcomes = _outcomes(counters.sums)
    yield _by(Counter, "aot_build_variants", f"Variants of builds {since}", "outcome", outcomes)
    yield Counter("aot_compile_seconds", f"Compile time {since}", counters.sums.compile_seconds)
    yield Counter("aot_compile_saved_seconds", f"Time saved {since}", counters.sums.saved_seconds)

    if (failed := view.failed_tags()) is not None:
        text, variants = (
            "Variants of a tag that failed verification.",
            {one.tag: one.variants for one in failed},
        )
        yield _by(Gauge, "aot_tag_failed_variants", text, "tag", variants)
    if view.totals is None or view.health["store"].loading:
        return
    # These are gauges, because they fall when gc removes old records.
    total, stored = view.totals.total, "in the store's build records."
    states = {state: len(builds) for state, builds in view.totals.by_state.items()}
    yield _by(Gauge, "aot_stored_builds", f"Builds {stored}", "state", states)
    yield _by(Gauge, "aot_stored_variants", f"Variants {stored}", "outcome", _outcomes(total))
    yield Gauge("aot_stored_saved_seconds", f"Compile time saved {stored}", total.saved_seconds)


def _serving(view: View) -> Iterator[Metric]:
    totals, kernels = view.metrics(MetricsReader.totals), view.metrics(MetricsReader.kernels)
    releases = running(view)
    missed = view.ranking(RETENTION)
    if totals is None or kernels is None or releases is None or missed is None:
        return
    counts = totals.counts
    yield Counter("aot_launches", "Calls that found a variant.", counts.launches)
    yield Counter("aot_misses", "Calls that found no variant.", counts.misses)
    yield Counter("aot_disk_cache_hits", "Libraries loaded from a disk cache.", counts.cache_hits)
    yield Counter("aot_downloads", "Libraries fetched from the store.", counts.downloads)
    yield Counter("aot_dropped_records", "Records dropped at a size limit.", totals.dropped)
    yield Gauge("aot_miss_kinds", "Distinct kinds of miss in the last 30 days.", len(missed.misses))
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    buckets = list(zip(bounds, accumulate(totals.latency.counts), strict=True))
    text = "How long a library took to fetch."
    yield HistogramMetricFamily("aot_fetch_seconds", text, buckets, totals.latency.seconds)
    for what in ("launches", "misses"):
        values = {kernel: getattr(one, what) for kernel, one in kernels.items()}
        yield _by(Counter, f"aot_kernel_{what}", f"Each kernel's {what}.", "kernel", values)
    processes = {one.release[:12]: one.processes for one in releases}
    yield _by(Gauge, "aot_processes", "Processes that have a release open.", "release", processes)
    if view.history:
        text = "Processes that serve a release which was rolled back."
        yield Gauge("aot_rolled_back_processes", text, sum(one.rolled_back for one in releases))


def _drop_in(view: View) -> Iterator[Metric]:
    totals, costs = view.metrics(MetricsReader.totals), view.metrics(MetricsReader.costs)
    late = view.late_compiles(RETENTION)
    if totals is None or costs is None or late is None:
        return
    # Each series starts at zero, or `increase` would miss its first event.
    compilers = dict.fromkeys(COMPILERS, CompileCounts()) | totals.by_compiler
    kinds = "direct_hits", "traced_hits", "compiles", "bypasses", "refusals"
    outcomes = {
        (name, kind): getattr(one, kind) for name, one in compilers.items() for kind in kinds
    }
    text = "Compiles that programs asked for."
    yield _by(Counter, "aot_jit_requests", text, "compiler outcome", outcomes)
    for name, field, text in (
        ("saved_seconds", "seconds_saved", "Time that hits saved."),
        ("spent_seconds", "seconds_spent", "Time that programs spent compiling."),
        ("unanswered", "unanswered", "Compiles for which the cache could not be asked."),
        ("mismatches", "mismatches", "Hits that a new compile contradicted."),
    ):
        values = {compiler: one.shown()[field] for compiler, one in compilers.items()}
        yield _by(Counter, f"aot_jit_{name}", text, "compiler", values)
    shown = {whose: one.shown() for whose, one in costs.items()}
    for name, field, text in (
        ("compiles", "compiles", "Each kernel's compiles."),
        ("spent_seconds", "seconds_spent", "Time spent compiling each kernel."),
        ("saved_seconds", "seconds_saved", "Time saved on each kernel."),
    ):
        own = {whose: one[field] for whose, one in shown.items()}
        yield _by(Counter, f"aot_jit_kernel_{name}", text, "compiler kernel", own)

    yield Counter("aot_jit_failed_starts", "Programs that never began.", totals.failed_starts)
    yield Counter("aot_jit_late_compiles", "Compiles that a release lacked.", totals.late_compiles)
    reasons = collections.Counter[tuple[str, str, str]]()
    for one in (one for one in late if not one.fixed):
        reasons[one.compiler, one.kernel, one.reason[:_LONGEST_REASON]] += one.count
    text, most = (
        "Late compiles of the last 30 days that are open.",
        reasons.most_common(_MOST_REASONS),
    )
    yield _by(Gauge, "aot_jit_open_late_compiles", text, "compiler kernel reason", dict(most))


def _fleet(view: View) -> Iterator[Metric]:
    if (fleet := view.fleet()) is None:
        return
    workers, queues = fleet.workers, fleet.queues
    yield Gauge("aot_workers", "Live workers.", len(workers))
    yield Gauge("aot_worker_slots", "Compiles that can run at once.", sum(w.slots for w in workers))
    yield Gauge("aot_worker_gpus", "GPUs that take jobs.", sum(len(w.gpus) for w in workers))
    jobs, listeners = {q.name: q.jobs for q in queues}, {q.name: q.workers for q in queues}
    yield _by(Gauge, "aot_queue_jobs", "Jobs waiting in a queue.", "queue", jobs)
    yield _by(Gauge, "aot_queue_workers", "Workers serving a queue.", "queue", listeners)
    if view.totals:
        builds = {one.build for one in fleet.waiting_builds}
        yield Gauge("aot_waiting_builds", "Builds that wait for a worker to start.", len(builds))


def _health(view: View) -> Iterator[Metric]:
    backends = {name: health for name, health in view.health.items() if health.configured}
    up = {name: int(not health.problem) for name, health in backends.items()}
    skipped = {name: health.skipped for name, health in backends.items()}
    yield _by(Gauge, "aot_source_up", "Whether a source answers.", "source", up)
    yield _by(Gauge, "aot_skipped_records", "Records that cannot be read.", "source", skipped)
