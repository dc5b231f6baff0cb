"""Send a process's reports from a background thread. Errors here never reach a caller.

This starts before the first launch, so the thread imports all that a report needs, and only later.
"""

import contextlib
import importlib
import os
import sys
import threading
import time
import warnings
from typing import TYPE_CHECKING

from aot.base.background import at_exit
from aot.base.digests import is_digest
from aot.metrics.observer import PendingCounts, ReleaseObserver

if TYPE_CHECKING:
    from aot.metrics.counters import CompileCounts
    from aot.metrics.sender import Sender

EXIT_SECONDS = 1.0
# A process that is refused a compile exits at once, and only its report says what to build.
_LATE_EXIT_SECONDS, _RETRY_SECONDS = 10.0, 0.25
_FIRST_REPORT_SECONDS = 1.0
_IMPORT_SECONDS = 10.0
_LONGEST_REASON = 1000

_reporters: dict[str, "Reporter"] = {}
# Held while a reporter imports or gathers. A fork then would leave its child the locks and the
# half-made modules of a thread that is gone, so a fork waits. Never held over the network.
_busy = threading.RLock()
_creating = threading.RLock()
_warned: set[str] = set()


def observe(url: str, release: str, store: str, ref: str) -> ReleaseObserver | None:
    return _reporter(url).observe(release, store, ref)


def count_compile(url: str, compiler: str, kernel: str, counts: "CompileCounts") -> None:
    _reporter(url).pending.add_compile(compiler, kernel, counts)


def count_request(url: str, *fields: str, is_late: bool = False) -> None:
    """Report a compile by the fields of a `Request`."""
    with (pending := _reporter(url).pending).lock:
        pending.requests.append(fields)
        pending.has_late_compile |= is_late


def count_reason(url: str, compiler: str, kernel: str, reason: str) -> None:
    """Report why a compile missed, where no release's answer says so."""
    from aot.base.redaction import redact

    count_request(url, "", kernel, "", redact(reason)[:_LONGEST_REASON], "", compiler)


def _reporter(url: str) -> "Reporter":
    with _creating:
        if url not in _reporters:
            if not _reporters:
                _install_hooks()
            _reporters[url] = Reporter(url)
        return _reporters[url]


def flush(timeout: float, *, last: bool = False) -> bool:
    sent = [one.flush(timeout, last=last) for one in list(_reporters.values())]
    return all(sent)


class Reporter:
    def __init__(self, url: str) -> None:
        self._url, self.pending = url, PendingCounts()
        self._observers: dict[tuple[str, str, str], ReleaseObserver] = {}
        # A program that opens a tag again no longer runs the release that it had before.
        self._current: dict[tuple[str, str], ReleaseObserver] = {}
        self._broken = False
        self.start()

    def start(self) -> None:
        """Begin as a new process, with nothing counted. A forked child calls this again."""
        self.pending.lock = threading.RLock()
        self.pending.clear()
        for one in self._observers.values():
            one.used = False
            for sampler in one.samplers:
                sampler.start_over()
        self._sender: Sender | None = None
        self._wake, self._prepared = threading.Event(), threading.Event()
        self._waiting: list[tuple[threading.Event, list[bool]]] = []
        self._leaving = False
        try:
            if not self._broken:
                threading.Thread(target=self._run, name="aot-metrics", daemon=True).start()
        except RuntimeError as error:
            self._give_up(error)

    def observe(self, release: str, store: str, ref: str) -> ReleaseObserver | None:
        if self._broken:
            return None
        fresh = ReleaseObserver(release, store, ref, self.pending)
        found = self._observers.setdefault((release, store, ref), fresh)
        found.used = True
        self._current[store, "" if is_digest(ref) else ref] = found
        return found

    def flush(self, timeout: float, *, last: bool) -> bool:
        if self._leaving:
            return self._sender is not None and self._sender.unsent is None
        done, outcome = threading.Event(), list[bool]()
        self._leaving = last
        self._waiting.append((done, outcome))
        self._wake.set()
        if self._broken:
            return False
        # Importing redis is our own work, which a loaded machine must not cut short.
        self._prepared.wait(_IMPORT_SECONDS)
        return done.wait(timeout) and outcome[0]

    def owes_late_compile(self) -> bool:
        with _busy:
            unsent = self._sender and self._sender.unsent
            is_unsent = any(one.kind == "late" for one in unsent[0].requests) if unsent else False
            is_owed = is_unsent or self.pending.has_late_compile
        return is_owed and not (self._broken or self._leaving)

    def _run(self) -> None:
        while not self._broken:
            self._wake.wait(
                self._sender.address.interval if self._sender else _FIRST_REPORT_SECONDS
            )
            self._wake.clear()
            waiting = [self._waiting.pop() for _ in range(len(self._waiting))]
            try:
                sent = self._attempt(self._sender or self._make_sender())
            except Exception as error:
                sent = False
                self._give_up(error)
                waiting += self._waiting
            for done, outcome in waiting:
                outcome.append(sent)
                done.set()

    def _make_sender(self) -> "Sender":
        _import_thread_pool()
        with _busy:
            from aot.metrics.sender import Sender

            self._sender = Sender(self._url, self.pending)
        return self._sender

    def _attempt(self, sender: "Sender") -> bool:
        from aot.metrics.connection import MetricsError

        try:
            sender.send()
            # If Redis restarted and lost its data, a second round sends the recorded calls again.
            for _ in range(2):
                with _busy:
                    observers, current = list(self._observers.values()), self._current.copy()
                    sender.gather(observers, current.values(), self._leaving)
                self._prepared.set()
                if not sender.send():
                    break
        except MetricsError as error:
            _warn(f"{error} Counts are kept until it answers.", once_for=sender.address.place)
            return False
        return True

    def _give_up(self, error: Exception) -> None:
        missing = isinstance(error, ModuleNotFoundError)
        advice = ". Install cute-aot with its `metrics` extra, or unset AOT_METRICS_URL." * missing
        _warn(f"no metrics are sent: {error}{advice}")
        self._broken = True
        self._prepared.set()


def _warn(message: str, once_for: str | None = None) -> None:
    from aot.base.redaction import redact

    if (once_for or message) not in _warned:
        _warned.add(once_for or message)
        with contextlib.suppress(Exception):  # a filter may turn warnings into errors
            warnings.warn(redact(message), RuntimeWarning, stacklevel=4)


def _install_hooks() -> None:
    at_exit(_leave)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
    # Here it is cheap or a fork is likely, and one during this import would run half of its hooks.
    if "logging" in sys.modules or "multiprocessing" in sys.modules:
        _import_thread_pool()


def _import_thread_pool() -> None:
    """Import the modules of Redis's client that have hooks of their own for exits and forks."""
    # Python refuses a new exit hook once it has begun to exit, and the last report needs none.
    with _busy:
        register = vars(threading)["_register_atexit"]

        def register_if_allowed(*hook: object) -> None:
            with contextlib.suppress(RuntimeError):
                register(*hook)

        vars(threading)["_register_atexit"] = register_if_allowed
        try:
            importlib.import_module("concurrent.futures.thread")
        finally:
            vars(threading)["_register_atexit"] = register
    # A fork must take the lock of `logging` after ours, and runs the newest hook first.
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)


def _leave() -> None:
    deadline = time.monotonic() + _LATE_EXIT_SECONDS
    for one in list(_reporters.values()):
        while one.owes_late_compile() and time.monotonic() < deadline:
            if not one.flush(EXIT_SECONDS, last=False):
                time.sleep(_RETRY_SECONDS)
    flush(EXIT_SECONDS, last=True)


def _before_fork() -> None:
    _busy.acquire(timeout=_IMPORT_SECONDS)


def _after_fork() -> None:
    with contextlib.suppress(RuntimeError):
        _busy.release()


def _in_child() -> None:
    global _busy, _creating
    _busy, _creating = threading.RLock(), threading.RLock()
    for reporter in _reporters.values():
        reporter.start()
