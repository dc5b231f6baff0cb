"""The fleet's Redis: Celery's queues, and the short-lived keys beside them.

Every key expires unless its owner renews it, and a renewal rewrites the whole key. So a killed
process drops out by itself, and a Redis that restarts empty is filled again within seconds.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import redis
from msgspec import Struct, ValidationError, convert, to_builtins

from aot.base.codec import MALFORMED
from aot.compilers.toolchain import Toolchain
from aot.errors import BuildError
from aot.fleet.messages import FORMAT, Answer, Ticket
from aot.measure.jobs import Device
from aot.metrics.redis_address import RedisAddress
from aot.metrics.redis_client import FAILURES, describe, lasting_advice, open_client

T = TypeVar("T")

HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 10
_BUILD_SECONDS = 30
_KEEP_SECONDS = 3600
TIMEOUT_SECONDS = 5
_OLDEST_REDIS = (6, 2)  # the first whose LPOP takes a count

# Celery's priorities. Retries and urgent jobs go ahead of ordinary ones.
URGENT, ORDINARY = 0, 1
OUTAGE = FAILURES

_PREFIX = "aot:1"
_RELEASE = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end"


class Worker(Struct, frozen=True):
    """A worker's announcement."""

    name: str
    machine: str
    devices: list[Device]  # its CPU, and each GPU, for verifying and tuning
    slots: int = 0  # for compiles
    toolchains: list[Toolchain] = []
    format: int = FORMAT  # of the jobs that it reads

    @property
    def queues(self) -> list[str]:
        archs = dict.fromkeys(arch for device in self.devices for arch in device.archs)
        return [*map(queue_name, self.toolchains), *(measure_queue(self.machine, a) for a in archs)]


def measure_queue(machine: str, arch: str) -> str:
    # Every library holds host code too, so the CPU type matters as well as the GPU.
    return f"aot.measure.{machine}.{arch}"


def queue_name(toolchain: Toolchain) -> str:
    return f"aot.{toolchain.digest[:12]}"


def describe_worker(queue: str) -> str:
    """The kind of worker that serves a queue, for messages."""
    need = "that runs" if queue.startswith("aot.measure.") else "with toolchain"
    return f"worker {need} {queue.rpartition('.')[2]}"


def queue_lists(queue: str) -> list[str]:
    """The Redis lists that hold a queue's urgent and ordinary jobs."""
    return [queue, f"{queue}:{ORDINARY}"]


class Broker:
    def __init__(self, url: str, timeout: float = TIMEOUT_SECONDS) -> None:
        self.address = RedisAddress.parse(url, "the broker's address is not a Redis URL")
        self.shown = str(self.address)
        self.redis: Any = open_client(self.address, timeout, _OLDEST_REDIS)
        # A blocking read that outlasted the socket's timeout would lose what it took.
        self._longest_wait = max(0.01, self.address.settings.get("socket_timeout", timeout) / 2)

    def failure(self, error: Exception) -> BuildError:
        if isinstance(error, redis.AuthenticationError):
            return BuildError(f"the broker {self.shown} refused the password. Check AOT_BROKER.")
        advice = lasting_advice(error)
        verb = "use" if advice or isinstance(error, redis.ResponseError) else "reach"
        advice = advice or "Check AOT_BROKER, and that Redis is running"
        return BuildError(f"cannot {verb} the broker {self.shown}: {describe(error)}. {advice}.")

    def raise_if_lasting(self, error: Exception) -> None:
        """Raise `BuildError` for a failure that waiting will not end."""
        if lasting_advice(error):
            raise self.failure(error) from None

    # ---- Workers ----

    def check_serving(self) -> None:
        """Fail as taking a job would, by taking one from a queue that is always empty."""
        self.redis.brpop(["aot.none"], 0.01)

    def announce(self, worker: str, announcement: Worker) -> None:
        batch = self.redis.pipeline(transaction=False)
        data = json.dumps(to_builtins(announcement))
        batch.set(f"{_PREFIX}:worker:{worker}", data, ex=LEASE_SECONDS)
        batch.sadd(f"{_PREFIX}:workers", worker).execute()

    def withdraw(self, worker: str) -> None:
        self.redis.delete(f"{_PREFIX}:worker:{worker}")

    def workers(self) -> list[Worker]:
        return _parse_all(self._announced(), lambda data: convert(data, Worker))

    def other_versions(self) -> list[str]:
        """The names of the workers that read another format of jobs."""
        found = _parse_all(self._announced(), lambda data: (data["name"], data.get("format")))
        return sorted(str(name) for name, version in found if version != FORMAT)

    def slots(self) -> Counter[str]:
        """How many jobs of each queue the live workers can run at once."""
        slots: Counter[str] = Counter()
        for worker in self.workers():
            slots.update({queue_name(toolchain): worker.slots for toolchain in worker.toolchains})
            slots.update(measure_queue(worker.machine, a) for d in worker.devices for a in d.archs)
        return slots

    def _announced(self) -> list[bytes]:
        listing = f"{_PREFIX}:workers"
        names = [name.decode(errors="replace") for name in self.redis.smembers(listing)]
        values = self._values(f"worker:{name}" for name in names)
        if gone := [name for name, value in zip(names, values, strict=True) if not value]:
            with suppress(redis.RedisError):  # the dashboard may only read
                self.redis.srem(listing, *gone)
        return [value for value in values if value]

    # ---- Leases: who is running what ----

    def claim(self, lease: str, ticket: Ticket) -> tuple[bytes | None, bool]:
        """Take a lease. Return the ticket of the job that holds it already, if one does, and
        whether a job under this lease ended recently, in any build."""
        key = f"{_PREFIX}:lease:{lease}"
        batch = self.redis.pipeline().set(key, str(ticket), nx=True, ex=LEASE_SECONDS).get(key)
        taken, holder, answered = batch.exists(f"{_PREFIX}:answered:{lease}").execute()
        return None if taken else bytes(holder), bool(answered)

    def renew(self, leases: Mapping[str, Ticket]) -> None:
        batch = self.redis.pipeline(transaction=False)
        for lease, ticket in leases.items():
            batch.set(f"{_PREFIX}:lease:{lease}", str(ticket), ex=LEASE_SECONDS)
        batch.execute()

    def holders(self, leases: Iterable[str]) -> list[str | None]:
        held = self._values(f"lease:{lease}" for lease in leases)
        return [ticket.decode(errors="replace") if ticket else None for ticket in held]

    def mark_started(self, ticket: Ticket, worker: str) -> None:
        self.redis.set(f"{_PREFIX}:started:{ticket}", worker, ex=24 * _KEEP_SECONDS)

    def started_on(self, ticket: Ticket) -> str | None:
        worker = self.redis.get(f"{_PREFIX}:started:{ticket}")
        return worker.decode(errors="replace") if worker else None

    # ---- Builds and their answers ----

    def keep_build(self, build: str, unanswered: Mapping[str, int]) -> None:
        """Say that a build is wanted, and how many jobs it has left for each queue."""
        self.redis.set(f"{_PREFIX}:build:{build}", json.dumps(unanswered), ex=_BUILD_SECONDS)

    def unserved(self, builds: Iterable[str]) -> dict[str, dict[str, int]]:
        """The unanswered jobs of these builds, by queue, that no live worker listens for."""
        names, slots, found = list(builds), self.slots(), {}
        for name, text in zip(names, self._values(f"build:{n}" for n in names), strict=True):
            for jobs in _parse_all([text or b""], lambda data: convert(data, dict[str, int])):
                if waiting := {queue: count for queue, count in jobs.items() if not slots[queue]}:
                    found[name] = waiting
        return found

    def end_build(self, build: str) -> None:
        self.redis.delete(f"{_PREFIX}:build:{build}", f"{_PREFIX}:answers:{build}")

    def is_wanted(self, build: str) -> bool:
        return bool(self.redis.exists(f"{_PREFIX}:build:{build}"))

    def answer(self, ticket: Ticket, answer: Answer, lease: str | None) -> None:
        """Answer a job, and release its lease in the same transaction."""
        answers = f"{_PREFIX}:answers:{ticket.build}"
        batch = self.redis.pipeline()
        batch.rpush(answers, json.dumps({**to_builtins(answer), "number": ticket.number}))
        batch.expire(answers, _KEEP_SECONDS).delete(f"{_PREFIX}:started:{ticket}")
        if lease:
            batch.set(f"{_PREFIX}:answered:{lease}", 1, ex=_KEEP_SECONDS)
            batch.eval(_RELEASE, 1, f"{_PREFIX}:lease:{lease}", str(ticket))
        batch.execute()

    def answers(self, build: str, wait: float) -> list[Answer]:
        """Take the answers that have arrived, waiting up to `wait` seconds for the first."""
        key = f"{_PREFIX}:answers:{build}"
        batch = self.redis.pipeline(transaction=False)
        first, rest = batch.blpop([key], min(wait, self._longest_wait)).lpop(key, 1000).execute()
        texts = (*(first or ())[1:], *(rest or ()))
        return _parse_all(texts, lambda data: convert(data, Answer))

    def send(self, messages: Mapping[str, Sequence[str]]) -> None:
        """Add messages to the lists that `queue_lists` names."""
        batch = self.redis.pipeline(transaction=False)
        for name, texts in messages.items():
            batch.lpush(name, *texts)
        batch.execute()

    def queued(self, lists: Sequence[str]) -> set[str]:
        """The tickets of the jobs that wait in these lists."""
        texts = (text for name in lists for text in self.redis.lrange(name, 0, -1))
        return set(_parse_all(texts, lambda data: str(data["headers"]["id"])))

    def _values(self, names: Iterable[str]) -> list[bytes | None]:
        keys = [f"{_PREFIX}:{name}" for name in names]
        return list(self.redis.mget(keys)) if keys else []


def _parse_all(texts: Iterable[bytes], parse: Callable[[Any], T]) -> list[T]:
    """Parse JSON values, and skip malformed ones: any client can write to Redis."""
    found = []
    for text in texts:
        with suppress(ValidationError, *MALFORMED):
            found.append(parse(json.loads(text)))
    return found
