"""Configure and run the Celery worker that feeds messages to a `WorkerService`."""

import logging
import time
import warnings
from typing import Any

from celery import Celery, bootsteps, signals
from celery.exceptions import CPendingDeprecationWarning
from celery.worker import consumer, state
from kombu import Queue

from aot.errors import BuildError
from aot.fleet import messages
from aot.fleet.broker import ORDINARY, OUTAGE, URGENT, Broker
from aot.jobs.local import threads_for
from aot_worker.logs import log
from aot_worker.worker import WorkerService

_TICK_SECONDS = 0.05
_RETRY_SECONDS = 0.5


class _Tick(bootsteps.StartStopStep):  # type: ignore[misc]
    """Wakes Celery's loop, which would take up to a second to see that a thread is free."""

    _timer: Any = None

    def start(self, consumer: Any) -> None:
        self._timer = consumer.timer.call_repeatedly(_TICK_SECONDS, lambda: None)

    def stop(self, consumer: Any) -> None:
        if self._timer is not None:
            self._timer.cancel()


def _wait_for(broker: Broker, worker: WorkerService) -> None:
    """Return when the broker can give out jobs. Celery would ask a replica without a pause."""
    logged = None
    while True:
        state.maybe_shutdown()
        try:
            return broker.check_serving()
        except OUTAGE as error:
            # A worker that has been ready waits out anything, because the mistake is not its own.
            if not worker.listening:
                broker.raise_if_lasting(error)
            if (reason := str(broker.failure(error))) != logged:
                log("waiting for the broker", logging.WARNING, reason=reason)
            logged = reason
        time.sleep(_RETRY_SECONDS)


def serve(worker: WorkerService, broker: Broker) -> int:
    """Take jobs until a signal arrives, and return the exit status.

    Raises `BuildError` if the broker cannot be used.
    """
    refusals: list[BuildError] = []

    class Consumer(consumer.Consumer):  # type: ignore[misc]
        def connect(self) -> Any:
            try:
                _wait_for(broker, worker)
            except BuildError as refusal:
                refusals.append(refusal)
                raise SystemExit(1) from None  # Celery logs any other exception as a crash
            return super().connect()

    # This only names the broker in Celery's logs, and shuts out a CELERY_BROKER_URL.
    label = "redis://" + ("" if broker.address.scheme == "unix" else broker.address.place)
    own = worker.announcement
    app = Celery("aot", set_as_current=False)
    app.conf.update(
        broker_read_url=label,
        broker_write_url=label,
        broker_transport="aot_worker.transport:Transport",
        broker_transport_options={
            "address": broker.address,
            "priority_steps": [URGENT, ORDINARY],
            "sep": ":",
        },
        # Clients write to the lists directly, so Redis needs no table of routes.
        task_queues=[Queue(name, no_declare=True) for name in own.queues],
        accept_content=["json"],
        task_ignore_result=True,
        # Prefetch only what the threads can start, so that every job taken has a lease.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
    )
    # At each lost connection, Celery would warn of a setting that is chosen above.
    warnings.simplefilter("ignore", CPendingDeprecationWarning)
    app.steps["consumer"].add(_Tick)

    def job(*args: Any, **_: Any) -> None:
        worker.handle(args[0] if args else None)

    def ready(**_: Any) -> None:
        worker.listening = True
        worker.beat()
        facts: dict[str, Any] = {"devices": [one.model for one in own.devices]}
        if own.toolchains:
            facts |= {"queue": own.queues[0], "toolchain": "; ".join(map(str, own.toolchains))}
        log("ready", queues=own.queues, slots=worker.slots.count, **facts)

    def drain(**_: Any) -> None:
        worker.slots.draining = True

    app.task(name=messages.TASK)(job)
    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(drain, weak=False)
    # With a receiver here, Celery leaves logging as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    logging.getLogger("celery.app.trace").setLevel(logging.ERROR)

    gpus = sum(bool(device.chip) for device in own.devices)
    # Use threads: compiles already run in child processes, and threads can share fork servers.
    running = app.Worker(
        hostname=worker.name,
        pool_cls="threads",
        consumer_cls=Consumer,
        concurrency=threads_for(own.slots or 1) + gpus,
        queues=own.queues,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        redirect_stdouts=False,
        quiet=True,
    )
    running.start()
    if refusals:
        raise refusals[0]
    return int(running.exitcode or 0)
