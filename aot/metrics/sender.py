"""Gather a process's counts into reports, and send each one until Redis has it."""

import math
import os
import time
from collections.abc import Collection

from aot.base.redaction import redact
from aot.metrics.connection import Address, Connection
from aot.metrics.observer import PendingCounts, ReleaseObserver
from aot.metrics.report import (
    Activity,
    Counts,
    Deployment,
    Latency,
    ProcessReport,
    Request,
    write,
)
from aot.metrics.sampler import Sent


class Sender:
    """One process's reports to one Redis. Only the reporter's thread uses it."""

    def __init__(self, url: str, pending: PendingCounts) -> None:
        self.address, self._pending = Address.parse(url), pending
        self._lease = max(30, 3 * self.address.interval)
        self._process, self._sequence = os.urandom(12).hex(), 0
        self._last_used: dict[ReleaseObserver, float] = {}
        self._running: list[Deployment] = []
        self._connection: Connection | None = None
        self.unsent: tuple[ProcessReport, list[Sent]] | None = None

    def send(self) -> bool:
        """Send what was gathered, and return whether Redis has forgotten calls."""
        if not self.unsent:
            return False
        assert self._connection is not None
        report, variants = self.unsent
        marks = write(self._connection, report)
        self.unsent = None
        for sent, mark in zip(variants, marks, strict=False):
            sent.acknowledge(mark)
        return any(sent.forgotten for sent in variants)

    def gather(
        self, observers: list[ReleaseObserver], current: Collection[ReleaseObserver], last: bool
    ) -> None:
        """Make the next report, if there is anything to say, and import all that sending needs."""
        pending, now = self._pending, time.monotonic()
        with pending.lock:
            kernels, downloads, dropped = pending.kernels, pending.downloads, pending.dropped
            misses = list(pending.misses.values())
            costs, requests = pending.costs, pending.requests
            pending.clear()
        hits, running, stopped = [], list[Deployment](), list[Deployment]()
        for one in observers:
            drained = _drain(one)
            hits += drained
            if drained or one.used:
                one.used, self._last_used[one] = False, now
            idle = now - self._last_used.get(one, -math.inf)
            if idle < self._lease or (one in self._last_used and one in current):
                # A process that ends before its first report still says what it had opened.
                (stopped if last else running).append(_deployment(one))
        for activity, _ in hits:
            kernels[activity.pattern.kernel]["launches"] += activity.count
        stopped += [one for one in self._running if one not in running + stopped]
        self._running = running
        if not (kernels or misses or costs or requests or dropped or running or stopped):
            return
        self._sequence += 1
        report = ProcessReport(
            self._process,
            self._sequence,
            {name: Counts(**counts) for name, counts in kernels.items()},
            Latency().plus(*downloads),
            [*(activity for activity, _ in hits), *misses],
            running,
            stopped,
            dropped,
            self._lease,
            costs,
            [Request(*fields) for fields in requests],
        )
        self.unsent = report, [sent for _, sent in hits]
        if not self._connection:
            self._connection = Connection(self.address)
            "".encode("idna")  # which connecting would import


def _drain(observer: ReleaseObserver) -> list[tuple[Activity, Sent]]:
    """Read all of a release's samplers, and drop those whose kernels have been freed."""
    found: list[tuple[Activity, Sent]] = []
    for sampler in list(observer.samplers):
        is_final = sampler.is_unbound
        found += sampler.drain()
        if is_final:
            observer.samplers.remove(sampler)
            sampler.free()
    return found


def _deployment(one: ReleaseObserver) -> Deployment:
    return Deployment(one.release, redact(one.store), one.ref, tuple(sorted(one.chips)))
