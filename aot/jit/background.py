"""Work that runs beside the program: a call with a deadline, retries, and a queue of writes."""

import atexit
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from aot.errors import AotError
from aot.jit.log import tolerating, warn_once

T = TypeVar("T")

_EXIT_SECONDS = 30
# Hits come in bursts, and writes at the same time would take the interpreter from them.
_DELAY_SECONDS = 0.5
_DEFERRAL_SECONDS = 60
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0


def _start(work: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work, name="aot-jit", daemon=True).start()
    except RuntimeError:  # Python 3.12 starts no thread once it has begun to exit.
        work()


def later(seconds: float, work: Callable[[], None]) -> None:
    """Call `work` in a thread after `seconds`, unless the process has ended by then."""
    timer = threading.Timer(seconds, work)
    timer.name, timer.daemon = "aot-jit", True
    with contextlib.suppress(RuntimeError):
        timer.start()


class Task(Generic[T]):
    """A call in a thread of its own, which a caller may stop waiting for."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._begin()

    def _begin(self) -> None:
        self._process, self._done = os.getpid(), threading.Event()
        self._error: Exception | None = None
        _start(self._run)

    def _run(self) -> None:
        try:
            self._value = self._work()
        except Exception as error:
            self._error = error
        self._done.set()

    def result(self, timeout: float | None = None) -> T:
        if self._process != os.getpid() and not self._done.is_set():
            self._begin()  # A fork leaves the thread behind.
        if not self._done.wait(timeout):
            raise TimeoutError(f"it gave no answer in {timeout:g} s")
        if self._error:
            raise self._error
        return self._value


class Retries:
    """Repeat an attempt in the background, with growing pauses, until it raises nothing."""

    def __init__(self) -> None:
        self._process: int | None = None  # that is retrying, as a fork leaves the thread behind
        # It never shrinks, so a store that takes reads and fails writes is not hammered.
        self._pause = _FIRST_PAUSE_SECONDS

    def start(self, attempt: Callable[[], object]) -> None:
        """Do nothing if an earlier attempt is still being repeated."""
        if self._process != os.getpid():
            self._process = os.getpid()
            later(self._pause, lambda: self._run(attempt))

    def _run(self, attempt: Callable[[], object]) -> None:
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        with tolerating("retry a request"):
            try:
                attempt()
            except (AotError, OSError):
                later(self._pause, lambda: self._run(attempt))
                return
        self._process = None


class WriteQueue:
    """Run writes in order, in one thread, and finish them before the process exits."""

    def __init__(self) -> None:
        self._clear()
        os.register_at_fork(after_in_child=self._clear)

    def _clear(self) -> None:
        self._pending: deque[Callable[[], None]] = deque()
        self._idle, self._running = threading.Condition(), False
        self._awaited = threading.Event()
        self._deferred: set[Callable[[], None]] = set()

    def add(self, write: Callable[[], None]) -> None:
        """Queue a write, which waits for `start`."""
        self._pending.append(write)

    def defer(self, write: Callable[[], None]) -> None:
        """Queue a write once, in a minute or at `flush`, however often this is called till then."""
        if write not in self._deferred:
            self._deferred.add(write)
            later(_DEFERRAL_SECONDS, self._start_deferred)

    def flush(self, timeout: float) -> bool:
        """Wait for all writes, the deferred ones too."""
        self._start_deferred()
        return self.wait(timeout)

    def _start_deferred(self) -> None:
        deferred, self._deferred = self._deferred, set()
        self._pending.extend(deferred)
        self.start()

    def start(self) -> None:
        with self._idle:
            if self._running or not self._pending:
                return
            self._running = True
        _start(self._drain)

    def wait(self, timeout: float) -> bool:
        self._awaited.set()
        self.start()
        with self._idle:
            is_done = self._idle.wait_for(lambda: not self._running, timeout)
        self._awaited.clear()
        return is_done

    def _drain(self) -> None:
        self._awaited.wait(_DELAY_SECONDS)
        while True:
            with self._idle:
                if not self._pending:
                    self._running = False
                    self._idle.notify_all()
                    return
                write = self._pending.popleft()
            with tolerating("save a cache entry"):
                write()


WRITES = WriteQueue()

_loaded_in = os.getpid()
_exit_hooks: dict[Callable[[], None], int] = {}


def is_worker() -> bool:
    """Whether this process was forked or started by multiprocessing, and so may end abruptly."""
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != _loaded_in or bool(multiprocessing and multiprocessing.parent_process())


def at_exit(hook: Callable[[], None]) -> None:
    """Call `hook` once when this process exits, as a child of multiprocessing too."""
    if _exit_hooks.get(hook) == os.getpid():
        return
    _exit_hooks[hook] = os.getpid()
    atexit.unregister(hook)
    util = sys.modules.get("multiprocessing.util")
    if util and sys.modules["multiprocessing"].parent_process():
        # Its children may end in `os._exit`, which skips `atexit`.
        util.Finalize(None, hook, exitpriority=0)
    else:
        atexit.register(hook)


def finish_writes() -> None:
    if not WRITES.flush(_EXIT_SECONDS):
        warn_once("exit", f"uploads did not finish in {_EXIT_SECONDS} s. A later run repeats them.")
