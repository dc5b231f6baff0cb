"""Find workers for a build or a measurement. This machine needs no compiler and no GPU."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from aot.builder.executor import BuildExecutor
from aot.compilers.toolchain import Toolchain
from aot.errors import BuildError, UsageError
from aot.fleet.broker import (
    HEARTBEAT_SECONDS,
    OUTAGE,
    Broker,
    Worker,
    measure_queue,
    queue_name,
)
from aot.fleet.messages import FORMAT
from aot.fleet.scheduler import CeleryExecutor
from aot.jobs.forkserver import CompileLimits
from aot.jobs.protocol import Job, R
from aot.model.arch import HOST
from aot.store.build_logs import new_build_id

T = TypeVar("T")
# After Redis restarts, it lists no workers until their next heartbeat.
_ANNOUNCE_SECONDS = 1.5 * HEARTBEAT_SECONDS


def fleet_build_executors(
    url: str,
    toolchains: Sequence[str],
    build: str,
    limits: CompileLimits,
    compilers: Collection[str] = ("cute",),
) -> list[BuildExecutor]:
    """Return an executor for each of `toolchains`, which are CuTe's by digest or by platform.

    With none, the fleet must have only one. Raises `UsageError` if a choice is not unique. Of the
    other `compilers`, each toolchain gets an executor, and a record says which it needs.
    """
    broker = Broker(url)
    workers = find_workers(broker, compilers)
    names = (toolchains or [""]) if "cute" in compilers else ()
    found = (_choose_toolchain(workers, wanted) for wanted in names)
    chosen = sorted({one.digest: one for one in found}.values(), key=lambda one: one.platform.name)
    for one, other in itertools.pairwise(chosen):
        if one.platform.name == other.platform.name:
            raise UsageError(
                f"the toolchains {one.digest[:12]} and {other.digest[:12]} are both for "
                f"{one.platform.name}, and a release has one for each platform. Keep one."
            )
    others = (one for worker in workers for one in worker.toolchains if one.compiler != "cute")
    chosen += {one.digest: one for one in others if one.compiler in compilers}.values()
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
        self._workers: list[Worker] = []
        self._deadline = time.monotonic() + _ANNOUNCE_SECONDS

    def why_unavailable(self, machine: str | None, arch: str) -> str | None:
        def served() -> bool:
            return any(measure_queue(machine or w.machine, arch) in w.queues for w in self._workers)

        def look_again() -> bool:
            if not self._workers or time.monotonic() <= self._deadline:
                self._workers = self._broker.workers()
            return served()

        if served() or _poll(self._broker, look_again, self._deadline):
            return None
        where = "of this version" if arch == HOST else "on a machine with such a GPU"
        return f"no worker on {self._broker.shown} runs {arch}. Start an `aot-worker` {where}"


def find_workers(broker: Broker, compilers: Collection[str] = ()) -> list[Worker]:
    """The workers that compile. Raises `BuildError` unless there are some for all `compilers`."""

    def lacking(workers: list[Worker]) -> list[str]:
        return sorted({*compilers} - {one.compiler for w in workers for one in w.toolchains})

    def look() -> list[Worker]:
        workers = [one for one in broker.workers() if one.toolchains and one.format == FORMAT]
        return [] if lacking(workers) else workers

    if workers := _poll(broker, look, time.monotonic() + _ANNOUNCE_SECONDS):
        return workers
    if others := _poll(broker, broker.other_versions, 0):
        raise BuildError(
            f"the workers on {broker.shown} run another version of cute-aot than this client: "
            f"{', '.join(others[:5])}. Give all the same."
        )
    present = _poll(broker, broker.workers, 0)
    having = f" that has {' and '.join(lacking(present))}" * bool(present and lacking(present))
    raise BuildError(
        f"no worker{having} is listening on {broker.shown}. "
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


def describe_toolchains(workers: Sequence[Worker], compiler: str | None = None) -> list[str]:
    """A line for each toolchain, with the names of the workers that have it."""
    names: dict[str, list[str]] = {}
    for worker in sorted(workers, key=lambda worker: worker.name):
        for toolchain in (one for one in worker.toolchains if compiler in (None, one.compiler)):
            names.setdefault(f"{toolchain.digest[:12]} ({toolchain})", []).append(worker.name)
    return [
        f"{label} on {', '.join(group[:5])}{f' and {len(group) - 5} more' * (len(group) > 5)}"
        for label, group in names.items()
    ]


def _choose_toolchain(workers: Sequence[Worker], wanted: str) -> Toolchain:
    toolchains = {
        one.digest: one for worker in workers for one in worker.toolchains if one.compiler == "cute"
    }
    matching = [found for found in toolchains.values() if found.matches(wanted)]
    if len(matching) == 1:
        return matching[0]
    several = "the fleet has several toolchains" + (wanted and f" that match {wanted}")
    problem = several if matching else f"no worker has toolchain {wanted}"
    choices = "".join(f"\n  {line}" for line in describe_toolchains(workers, "cute"))
    raise UsageError(f"{problem}. Choose one with --toolchain:{choices}")
