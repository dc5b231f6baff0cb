"""Submit jobs to Celery, and resubmit those lost to a dead worker or a Redis restart.

Celery may lose a job or deliver it twice. So the client tracks its unanswered jobs, and resubmits
any that is neither in a queue nor under a worker's lease.
"""

import itertools
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aot.errors import BuildError
from aot.fleet import broker, messages
from aot.fleet.broker import HEARTBEAT_SECONDS, OUTAGE, Broker
from aot.fleet.messages import Answer, Ticket
from aot.jobs.protocol import Job, R

_log = logging.getLogger(__name__)

# How many workers may die while running one job. After the first, it gets a worker to itself.
MAX_DEATHS = 3
# How often a job may be lost or returned for a reason that is not its own.
_MAX_RETRIES = 10
# A job is briefly neither queued nor leased while a worker takes it, and after Redis restarts.
_GRACE_SECONDS = 2 * HEARTBEAT_SECONDS + 1
# A worker reads a job before it takes the lease, and the link of a large library is many megabytes.
_READ_BYTES_A_SECOND = 1e6
_BROKER_OUTAGE_SECONDS = 180
_NO_WORKER_SECONDS = 90
_WAIT_SECONDS = 0.25


@dataclass(eq=False, slots=True)
class _Pending:
    """A job that has no final answer yet."""

    index: int
    job: Job[Any]
    queue: str
    lease: str = ""  # set when it is first sent
    seen: float = 0.0  # when it was last known to be queued or running
    size: int = 0  # of its message
    retries: int = 0
    died_on: list[str] = field(default_factory=list)


class CeleryExecutor:
    """Runs jobs on the fleet. `route` gives the name of the queue for a job."""

    def __init__(self, redis: Broker, build: str, route: Callable[[Any], str]) -> None:
        self._broker, self._build, self._route = redis, build, route
        self._numbers = itertools.count()
        self._window = 1  # the most jobs to have sent at once
        self._unsent: deque[_Pending] = deque()
        self._retry: deque[_Pending] = deque()
        self._suspect: deque[_Pending] = deque()  # likely to kill a worker, so sent last
        self._duplicate: list[_Pending] = []  # another build is running the same job
        self._sent: dict[int, _Pending] = {}
        self._ended: list[tuple[_Pending, Answer]] = []
        self._open: Counter[str] = Counter()  # unanswered jobs, by queue
        self._reconciled = 0.0
        self._worker_seen: dict[str, float] = {}
        # Short until a worker takes a job, because the workers that Redis lists may all be dead.
        self._worker_timeout = _GRACE_SECONDS
        # Short until Redis takes a write, because the address may be that of a replica.
        self._outage_timeout = _GRACE_SECONDS

    def run(self, jobs: Sequence[Job[R]], queue: str | None = None) -> Iterator[tuple[int, R]]:
        """Run the jobs on `queue`, or else on the queues that `route` gives.

        Raises `BuildError` if the broker or all workers stay away, or a job fails the run.
        """
        by_queue: dict[str, list[_Pending]] = {}
        for index, job in enumerate(jobs):
            name = queue or self._route(job)
            by_queue.setdefault(name, []).append(_Pending(index, job, name))
        # Only a few jobs are sent at once, so interleave the queues to keep all workers busy.
        turns = itertools.zip_longest(*by_queue.values())
        self._unsent = deque(item for turn in turns for item in turn if item)
        self._open = Counter(item.queue for item in self._unsent)
        self._reconciled, self._worker_seen, failing_since = 0.0, {}, None
        while self._open:
            try:
                if time.monotonic() > self._reconciled + HEARTBEAT_SECONDS:
                    self._reconcile()
                self._submit()
                self._receive(_WAIT_SECONDS)
                failing_since, self._outage_timeout = None, _BROKER_OUTAGE_SECONDS
            except OUTAGE as error:
                self._broker.raise_if_lasting(error)
                if failing_since is None:
                    failing_since, failure = time.monotonic(), self._broker.failure(error)
                    _log.warning("%s Waiting for up to %g s.", failure, self._outage_timeout)
                elif time.monotonic() > failing_since + self._outage_timeout:
                    raise self._broker.failure(error) from None
                time.sleep(_WAIT_SECONDS)
                # Restart the timeouts: nothing could be seen, and Redis may come back empty.
                self._reconciled, self._worker_seen = 0.0, {}
                for item in self._sent.values():
                    item.seen = time.monotonic()
            ended, self._ended = self._ended, []
            self._open -= Counter(item.queue for item, _ in ended)
            yield from ((item.index, _result(item.job, answer)) for item, answer in ended)

    def close(self) -> None:
        # Workers then drop this build's queued jobs. If Redis is down, the key expires anyway.
        with suppress(*OUTAGE):
            self._broker.end_build(self._build)
        self._broker.redis.close()

    def _submit(self) -> None:
        """Send a few jobs at a time, so that builds share the fleet and Redis holds little."""
        if self._duplicate and not self._unsent:
            holders = self._broker.holders(item.lease for item in self._duplicate)
            items = list(zip(self._duplicate, holders, strict=True))
            self._duplicate = [item for item, holder in items if holder]
            self._unsent.extend(item for item, holder in items if not holder)
        self._send(self._retry, len(self._retry), urgent=True)
        self._send(self._unsent, self._window - len(self._sent), urgent=False)
        if not (self._sent or self._unsent or self._duplicate):
            self._send(self._suspect, 1, urgent=True)

    def _send(self, waiting: deque[_Pending], most: int, *, urgent: bool) -> None:
        """Send the first jobs of `waiting`, in one round trip."""
        if not waiting or most <= 0:
            return
        tickets, texts = [], defaultdict[str, list[str]](list)
        for item in itertools.islice(waiting, most):
            tickets.append(ticket := Ticket(self._build, next(self._numbers)))
            priority = broker.URGENT if urgent or item.job.urgent else broker.ORDINARY
            again, alone = bool(item.lease), bool(item.died_on)
            message = messages.encode(item.job, ticket, again=again, alone=alone)
            text = messages.envelope(message, ticket, item.queue, priority)
            item.size = len(text)
            texts[broker.queue_lists(item.queue)[priority]].append(text)
        self._broker.send(texts)
        # Jobs leave `waiting` only once they are sent, so an outage cannot lose them.
        for ticket in tickets:
            item = self._sent[ticket.number] = waiting.popleft()
            item.lease, item.seen = messages.lease_name(item.job, ticket), time.monotonic()
            _log.debug("sent the %s job %s to the queue %s", item.job.kind, ticket, item.queue)

    def _receive(self, wait: float) -> None:
        for answer in self._broker.answers(self._build, wait):
            self._worker_timeout = _NO_WORKER_SECONDS
            if (item := self._sent.pop(answer.number, None)) is None:
                continue
            if answer.status == "busy":
                self._duplicate.append(item)
            elif answer.status == "returned":
                self._resubmit(item, answer.reason)
            else:
                self._ended.append((item, answer))

    def _resubmit(self, item: _Pending, reason: str) -> None:
        item.retries += 1
        if item.retries < _MAX_RETRIES:
            _log.info("resubmitting a %s job, because %s", item.job.kind, reason)
            self._retry.append(item)
        else:
            reason = f"this job was sent {item.retries} times. The last time, {reason}"
            self._ended.append((item, Answer("refused", reason)))

    def _reconcile(self) -> None:
        """Renew the build's key, count the workers, and find the jobs that were lost."""
        self._broker.keep_build(self._build, self._open)
        self._count_workers()
        lists = [name for queue in self._open for name in broker.queue_lists(queue)]
        queued = self._broker.queued(lists) if self._sent else set()
        holders = self._broker.holders(item.lease for item in self._sent.values())
        if any(holders):
            self._worker_timeout = _NO_WORKER_SECONDS
        now, missing = time.monotonic(), []
        for (number, item), holder in zip(self._sent.items(), holders, strict=True):
            ticket = Ticket(self._build, number)
            if holder == str(ticket) or str(ticket) in queued:
                item.seen = now
            elif now > item.seen + _GRACE_SECONDS + item.size / _READ_BYTES_A_SECOND:
                missing.append(number)
        if missing:
            # A job that has just been answered is also neither queued nor leased.
            self._receive(0.01)
        for number in missing:
            if number in self._sent:
                worker = self._broker.started_on(Ticket(self._build, number))
                self._handle_lost(self._sent.pop(number), worker)
        self._reconciled = now

    def _handle_lost(self, item: _Pending, worker: str | None) -> None:
        if worker is None:
            self._resubmit(item, "it was lost before a worker started it. Check Redis.")
            return
        _log.info("the worker %s died while it ran a %s job", worker, item.job.kind)
        item.died_on.append(worker)
        if len(item.died_on) < MAX_DEATHS:
            (self._retry if len(item.died_on) == 1 else self._suspect).append(item)
            return
        reason = (
            f"each of {MAX_DEATHS} workers died while it ran this job: {', '.join(item.died_on)}. "
            "Try it in a local build, and lower --memory-limit below the workers' own limit."
        )
        self._ended.append((item, Answer("refused", reason)))

    def _count_workers(self) -> None:
        slots, now = self._broker.slots(), time.monotonic()
        self._window = 3 * sum(slots[queue] for queue in self._open) + 4
        for queue in self._open:
            if slots[queue]:
                self._worker_seen[queue] = now
            elif now > self._worker_seen.setdefault(queue, now) + self._worker_timeout:
                raise BuildError(
                    f"the fleet has had no {broker.describe_worker(queue)} for "
                    f"{self._worker_timeout:g} s. Start one, and try again: "
                    "finished work is cached."
                )


def _result(job: Job[R], answer: Answer) -> Any:
    if answer.status == "done":
        return answer.result(job)
    if answer.status == "refused" and (failure := job.failure(answer.reason, answer.worker)):
        return failure
    who = f"the worker {answer.worker}" if answer.worker else "the fleet"
    raise BuildError(f"{who} could not {job.action}: {answer.reason}")
