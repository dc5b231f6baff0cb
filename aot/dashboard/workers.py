"""Read the fleet's workers and queues from its broker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from aot.fleet.broker import OUTAGE, Broker, describe_worker

_MAX_QUEUES = 100


@dataclass
class WorkerStatus:
    name: str
    slots: int = 0  # for compiles; none on a GPU node that has no compiler
    toolchain: str | None = None
    gpus: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Queue:
    name: str
    jobs: int  # waiting
    workers: int


@dataclass(frozen=True)
class WaitingBuild:
    """A running build that has jobs in a queue which no worker listens to."""

    build: str
    queue: str
    jobs: int
    needs: str  # the kind of worker, in words


@dataclass(frozen=True)
class FleetStatus:
    workers: list[WorkerStatus]
    queues: list[Queue]
    waiting_builds: list[WaitingBuild]


def read_fleet(broker: Broker, builds: Sequence[str]) -> FleetStatus:
    """`builds` has the ids of the builds that are running."""
    try:
        announced, jobs, unserved = broker.workers(), _waiting(broker), broker.unserved(builds)
    except OUTAGE as error:
        raise broker.failure(error) from None
    workers = [
        WorkerStatus(
            one.name,
            one.slots,
            "; ".join(map(str, one.toolchains)) or None,
            [device.model for device in one.devices if device.chip],
        )
        for one in announced
    ]
    listeners = Counter(queue for one in announced for queue in one.queues)
    # If there are too many queues, keep the busiest.
    names = sorted({*jobs, *listeners}, key=lambda name: (-jobs[name], name))[:_MAX_QUEUES]
    queues = [Queue(name, jobs[name], listeners[name]) for name in sorted(names)]
    waiting = [
        WaitingBuild(build, queue, count, describe_worker(queue))
        for build, own in unserved.items()
        for queue, count in own.items()
    ]
    return FleetStatus(sorted(workers, key=lambda worker: worker.name), queues, waiting)


def _waiting(broker: Broker) -> Counter[str]:
    """Queues are found by name, so that one shows even when its last worker has gone."""
    lists = list(set(broker.redis.scan_iter("aot.*", count=10_000, _type="list")))
    batch = broker.redis.pipeline(transaction=False)
    for key in lists:
        batch.llen(key)
    jobs: Counter[str] = Counter()
    for key, length in zip(lists, batch.execute(), strict=True):
        # Each priority has a list of its own.
        jobs[key.decode(errors="replace").partition(":")[0]] += length
    return jobs
