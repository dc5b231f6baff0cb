"""The cache of one process: hand each compile to a `Request`, and count what becomes of it."""

import contextlib
import os
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from aot.compiler.driver.dsl import hooks
from aot.jit import background, keys, patches, statistics
from aot.jit.log import tolerating
from aot.jit.request import Request
from aot.jit.settings import Settings
from aot.jit.statistics import Counts
from aot.jit.tiers import Tiers
from aot.runtime.locks import lock

if TYPE_CHECKING:
    from aot.jit.deployment import Deployment

# A pool kills its workers as soon as it has their results, so they give uploads a head start.
_WORKER_WAIT_SECONDS = 1.0
_SCAN_PAUSE_SECONDS, _SCAN_SECONDS = 0.25, 60

_cache: "Cache | None" = None


def start(settings: Settings) -> None:
    """Turn the cache on, or give it new settings."""
    global _cache
    if _cache:
        _cache.configure(settings)
    else:
        _cache = Cache(settings)


class Cache:
    def __init__(self, settings: Settings) -> None:
        self.configure(settings)
        read_toolchain = keys.toolchain_reader()
        hooks.install(self._serve, self._bypass)

        def prepare() -> dict[str, str]:
            toolchain = read_toolchain()
            patches.prepare()
            return toolchain

        # This takes a new machine half a second, while the program goes on with its own start.
        # A request waits for it before it looks at the DSL.
        self._toolchain = background.Task(prepare)
        self._has_served = False
        background.later(_SCAN_PAUSE_SECONDS, partial(self._scan_again, _SCAN_PAUSE_SECONDS))

    def _scan_again(self, age: float) -> None:
        """Keep up with what the program's imports load and patch, until its first compile."""
        with contextlib.suppress(Exception):  # A compile meets the same failure, and reports it.
            self._toolchain.result()
            with lock(__name__):
                if self._has_served or age > _SCAN_SECONDS:
                    return
                patches.prepare()
        background.later(_SCAN_PAUSE_SECONDS, partial(self._scan_again, age + _SCAN_PAUSE_SECONDS))

    def configure(self, settings: Settings) -> None:
        self._deployment: Deployment | None = None
        release = None
        if settings.record or settings.release:
            from aot.jit import deployment

            self._deployment = deployment.Deployment(settings)
            release = self._deployment.release
        self._tiers, self.settings = Tiers(settings, release), settings
        if settings.arch:
            background.at_exit(_leave)  # It also says when nothing was recorded.

    def _serve(self, call: hooks.Call) -> Any:
        request: Request | None = None
        started = time.perf_counter()
        with lock(__name__):
            self._has_served = True
        given = call, self.settings, self._tiers, self._toolchain, self._deployment
        if self.settings.arch:
            from aot.jit.collection import Collection

            request = Collection(*given)
        else:
            with tolerating("examine a compile"):
                request = Request(*given)
        if request is None:
            return call.run(None)
        try:
            return request.run()
        finally:
            self._count(call.kernel, request.counts, time.perf_counter() - started)

    def _bypass(self, kernel: str, reason: str) -> None:
        self._count(kernel, Counts.of_bypass(kernel, reason), 0)

    def _count(self, kernel: str, counts: Counts, seconds: float) -> None:
        background.WRITES.start()
        if counts != Counts():
            statistics.add(counts)
            if self._deployment:
                self._deployment.record_bypasses(counts.bypassed)
            if report := self.settings.report:
                with tolerating(f"add to the report {report}"):
                    statistics.add_to_report(report, counts)
            if url := os.environ.get("AOT_METRICS_URL"):
                with tolerating("send metrics"):
                    statistics.add_to_metrics(url, kernel, counts, seconds)
        background.at_exit(_leave)
        if counts.misses and background.is_worker():
            background.WRITES.wait(_WORKER_WAIT_SECONDS)


def _leave() -> None:
    background.finish_writes()
    if _cache and _cache.settings.arch:
        from aot.jit import dry_run

        dry_run.print_summary(_cache.settings.arch, str(_cache.settings.record))
    else:
        statistics.print_summary()
