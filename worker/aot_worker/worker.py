"""Run the job in each message, and send heartbeats that renew the worker's leases."""

import functools
import logging
import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aot.base.redaction import redact
from aot.builder.handler import BuildHandler
from aot.compilers.toolchain import Installation
from aot.errors import AotError, NotFoundError, StoreError, UnreachableError
from aot.fleet import messages
from aot.fleet.broker import (
    HEARTBEAT_SECONDS,
    OUTAGE,
    Broker,
    Worker,
)
from aot.fleet.messages import Answer, MalformedJob, Ticket
from aot.jobs.protocol import Job, Slot
from aot.measure.jobs import MeasureJob
from aot.measure.local import DevicePool
from aot.metrics.redis_client import lasting_advice
from aot.model.arch import HOST
from aot.store import Store
from aot.store.build_logs import log_key
from aot_worker import health
from aot_worker.logs import log
from aot_worker.slots import Draining, Slots

_WARM_SERVERS = 4
_ANSWER_SECONDS = 60
# A measuring process holds a CUDA context, which is worth keeping only between one build's jobs.
_IDLE_SECONDS = 30


class WorkerService:
    """The state of one `aot-worker` process. Celery's threads call `handle`."""

    def __init__(
        self,
        name: str,
        installations: list[Installation],
        devices: DevicePool,
        store: Store,
        broker: Broker,
        slots: int,
    ) -> None:
        self.name, self._id = name, f"{name}:{os.urandom(4).hex()}"
        self.slots = Slots(slots)
        self._devices = devices
        toolchains = [one.toolchain for one in installations]
        compiling = slots if toolchains else 0
        self.announcement = Worker(name, platform.machine(), devices.devices, compiling, toolchains)
        self._store, self._broker = store, broker
        self._compiler = BuildHandler(installations, store, _WARM_SERVERS)
        self._leases: dict[str, Ticket] = {}
        # Keeps a heartbeat from renewing a lease just after its job has released it.
        self._leases_lock = threading.Lock()
        self._check_store = functools.lru_cache(256)(self._find_log)
        self._stopped = threading.Event()
        self._heartbeat = threading.Thread(target=self._send_heartbeats, daemon=True)
        self.listening = False
        self._last_problem: str | None = None

    def start(self) -> None:
        self._heartbeat.start()

    def stop(self) -> None:
        self._stopped.set()
        self._heartbeat.join()
        with suppress(*OUTAGE):
            self._broker.withdraw(self._id)
        self._compiler.close()
        self._devices.close()
        health.clear(self.name)

    def _send_heartbeats(self) -> None:
        self.beat()
        while not self._stopped.wait(HEARTBEAT_SECONDS):
            self.beat()
            self._devices.release_idle(_IDLE_SECONDS)

    def beat(self) -> None:
        problem = "draining" if self.slots.draining else None if self.listening else "starting"
        try:
            with self._leases_lock:
                self._broker.renew(self._leases)
            if problem:
                self._broker.withdraw(self._id)
            else:
                self._broker.announce(self._id, self.announcement)
        except OUTAGE as error:
            problem = str(self._broker.failure(error))
            if problem != self._last_problem:
                log("heartbeat failed", logging.WARNING, reason=problem)
        self._last_problem = problem
        health.report(self.name, problem)

    def handle(self, message: Any) -> None:
        """Take the lease on the message's job, run the job, and answer the client."""
        ticket = None
        try:
            ticket = messages.decode_ticket(message)
            job = messages.decode_job(message)
            lease = messages.lease_name(job, ticket)
        except (MalformedJob, ValueError) as error:
            log("job refused", logging.WARNING, reason=str(error))
            if ticket:
                self._answer(ticket, Answer("refused", str(error)))
            return
        try:
            if not self._broker.is_wanted(ticket.build):
                return
            holder, answered = self._broker.claim(lease, ticket)
        except OUTAGE as error:
            # The client will find the job lost, and send it again.
            log("job dropped", logging.WARNING, reason=str(self._broker.failure(error)))
            return
        if holder is not None:
            # A message arrives twice if its sending was retried. The first delivery answers.
            if holder != str(ticket).encode():
                self._answer(ticket, Answer("busy"))
            return
        with self._leases_lock:
            self._leases[lease] = ticket
        started = time.monotonic()
        # The client has just listed the store, so look again only if the job may have run.
        check_cache = answered or bool(message.get("again"))
        answer = self._attempt(job, ticket, bool(message.get("alone")), check_cache)
        self._answer(ticket, answer, lease)
        fields: dict[str, Any] = {"status": answer.status, "reason": answer.reason or None}
        fields |= job.log_fields(answer.result(job))
        fields = {name: value for name, value in fields.items() if value is not None}
        seconds = round(time.monotonic() - started, 3)
        log("job ended", build=ticket.build, kind=job.kind, **fields, seconds=seconds)

    def _attempt(self, job: Job[Any], ticket: Ticket, alone: bool, check_cache: bool) -> Answer:
        @contextmanager
        def slot() -> Iterator[None]:
            with self.slots.take(_cores_for(job, alone, self.slots.count)):
                with suppress(*OUTAGE):
                    self._broker.mark_started(ticket, self.name)
                yield

        try:
            return Answer("done", **{job.result_field: self._run(job, ticket, slot, check_cache)})
        except Draining:
            return Answer("returned", "its worker was stopping.")
        except UnreachableError as error:
            return Answer("returned", str(error))
        except StoreError as error:
            # Every other job would fail in the same way, so the client stops at once.
            return Answer("unable", str(error))
        except AotError as error:
            return Answer("refused", str(error))
        except Exception as error:
            log("job crashed", logging.ERROR, trace=True)
            return Answer("refused", redact(f"the job is malformed: {error!r}"))

    def _run(self, job: Any, ticket: Ticket, slot: Slot, check_cache: bool) -> Any:
        if isinstance(job, MeasureJob):
            try:
                return self._devices.run(job, slot)
            except NotFoundError:
                raise self._other_store() from None
        self._check_store(ticket.build)
        return self._compiler.run(job, slot, check_cache=check_cache)

    def _find_log(self, build: str) -> None:
        if self._store.get(log_key(build)) is None:
            raise self._other_store()

    def _other_store(self) -> StoreError:
        return StoreError(
            f"its store, {self._store.url}, is not the build's. "
            "Give the client and every worker the same AOT_STORE."
        )

    def _answer(self, ticket: Ticket, answer: Answer, lease: str | None = None) -> None:
        answer.worker = self.name
        deadline = time.monotonic() + _ANSWER_SECONDS
        with self._leases_lock:
            self._leases.pop(lease or "", None)
        while True:
            try:
                return self._broker.answer(ticket, answer, lease)
            except OUTAGE as error:
                # The result is in the store, where the client's next attempt will find it.
                if self.slots.draining or lasting_advice(error) or time.monotonic() > deadline:
                    reason = str(self._broker.failure(error))
                    return log("answer dropped", logging.WARNING, reason=reason)
                time.sleep(0.5)


def _cores_for(job: Job[Any], alone: bool, count: int) -> int:
    if isinstance(job, MeasureJob):
        if job.arch != HOST:
            return 0
        # A compile running beside it would distort the times.
        alone = alone or job.kind == "tune"
    return count if alone else 1
