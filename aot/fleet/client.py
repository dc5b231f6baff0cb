"""Find workers for a build or a measurement. This machine needs no compiler and no GPU."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from aot.builder.executor import BuildExecutor
from aot.compiler.forkserver import CompileLimits
from aot.compiler.toolchain import Toolchain
from aot.errors import BuildError, UsageError
from aot.fleet.broker import (
    HEARTBEAT_SECONDS,
    OUTAGE,
    Broker,
    CompileWorker,
    MeasureWorker,
    measure_queue,
    queue_name,
)
from aot.fleet.messages import FORMAT
from aot.fleet.scheduler import CeleryExecutor
from aot.jobs.protocol import Job, R
from aot.model.arch import HOST
from aot.store.build_records import new_build_id

T = TypeVar("T")
# After Redis restarts, it lists no workers until their next heartbeat.
_ANNOUNCE_SECONDS = 1.5 * HEARTBEAT_SECONDS


def fleet_build_executors(
    url: str, toolchains: Sequence[str], build: str, limits: CompileLimits
) -> list[BuildExecutor]:
    """Return an executor for each of `toolchains`, which are digests or names of platforms.

    With none, the fleet must have only one. Raises `UsageError` if a choice is not unique.
    """
    broker = Broker(url)
    workers = find_workers(broker)
    found = (_choose_toolchain(workers, wanted) for wanted in toolchains or [""])
    chosen = sorted({one.digest: one for one in found}.values(), key=lambda one: one.platform.name)
    for one, other in itertools.pairwise(chosen):
        if one.platform.name == other.platform.name:
            raise UsageError(
                f"the toolchains {one.digest[:12]} and {other.digest[:12]} are both for "
                f"{one.platform.name}, and a release has one for each platform. Keep one."
            )
    # They share one scheduler, because the answers to a build arrive in one list.
    shared = CeleryExecutor(broker, build, lambda _: queue_name(chosen[0]))
    return [BuildExecutor(_QueueExecutor(shared, queue_name(one)), one, limits) for one in chosen]


@dataclass(frozen=True)
class _QueueExecutor:
    """Sends every job to one queue."""

    scheduler: CeleryExecutor
    queue: str

    def run(self, jobs: Sequence[Job[R]]) -> Iterator[tuple[int, R]]:
        return self.scheduler.run(jobs, self.queue)

    def close(self) -> None:
        self.scheduler.close()


class FleetMeasureExecutor(CeleryExecutor):
    """Sends each measure job to the workers that have a device for its architecture."""

    def __init__(self, url: str) -> None:
        super().__init__(
            Broker(url), new_build_id(), lambda job: measure_queue(job.machine, job.arch)
        )
        self._workers: list[MeasureWorker] = []
        self._deadline = time.monotonic() + _ANNOUNCE_SECONDS

    def why_unavailable(self, machine: str | None, arch: str) -> str | None:
        def served() -> bool:
            return any(measure_queue(machine or w.machine, arch) in w.queues for w in self._workers)

        def look_again() -> bool:
            if not self._workers or time.monotonic() <= self._deadline:
                self._workers = self._broker.measure_workers()
            return served()

        if served() or _poll(self._broker, look_again, self._deadline):
            return None
        where = "of this version" if arch == HOST else "on a machine with such a GPU"
        return f"no worker on {self._broker.shown} runs {arch}. Start an `aot-worker` {where}"


def find_workers(broker: Broker) -> list[CompileWorker]:
    """The workers that can compile this client's jobs. Raises `BuildError` if there are none."""
    workers = _poll(broker, broker.workers, time.monotonic() + _ANNOUNCE_SECONDS)
    if current := [worker for worker in workers if worker.format >= FORMAT]:
        return current
    if workers:
        raise BuildError(
            f"the workers on {broker.shown} run an older cute-aot than this client: "
            f"{'; '.join(describe_toolchains(workers))}. Upgrade them. They will still serve "
            "older clients."
        )
    raise BuildError(
        f"no worker is listening on {broker.shown}. "
        "Start `aot-worker` with the same AOT_BROKER, or build without a broker."
    )


def _poll(broker: Broker, read: Callable[[], T], deadline: float) -> T:
    """Call `read` until it finds something or `deadline` passes, and return its last result."""
    while True:
        try:
            if (found := read()) or time.monotonic() > deadline:
                return found
        except OUTAGE as error:
            broker.raise_if_lasting(error)
            if time.monotonic() > deadline:
                raise broker.failure(error) from None
        time.sleep(0.2)


def describe_toolchains(workers: Sequence[CompileWorker]) -> list[str]:
    """A line for each toolchain, with the names of the workers that have it."""
    names: dict[str, list[str]] = {}
    for worker in sorted(workers, key=lambda worker: worker.name):
        label = f"{worker.toolchain.digest[:12]} ({worker.toolchain})"
        names.setdefault(label, []).append(worker.name)
    return [
        f"{label} on {', '.join(group[:5])}{f' and {len(group) - 5} more' * (len(group) > 5)}"
        for label, group in names.items()
    ]


def _choose_toolchain(workers: Sequence[CompileWorker], wanted: str) -> Toolchain:
    toolchains = {worker.toolchain.digest: worker.toolchain for worker in workers}
    matching = [found for found in toolchains.values() if found.matches(wanted)]
    if len(matching) == 1:
        return matching[0]
    several = "the fleet has several toolchains" + (wanted and f" that match {wanted}")
    problem = several if matching else f"no worker has toolchain {wanted}"
    choices = "".join(f"\n  {line}" for line in describe_toolchains(workers))
    raise UsageError(f"{problem}. Choose one with --toolchain:{choices}")
