"""Work that runs beside the program, and what becomes of it at a fork and at the exit."""

import atexit
import contextlib
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from aot.base.logs import tolerating

T = TypeVar("T")

# Hits come in bursts, and writes at the same time would take the interpreter from them.
_DELAY_SECONDS = 0.5
_DEFERRAL_SECONDS = 60
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"


def _excuse_own_threads() -> None:
    """From 3.12, Python warns of a fork beside other threads. Ours can be left behind."""
    others = {one.name[:3] for one in threading.enumerate() if one != threading.current_thread()}
    filters: Any = warnings.filters
    filters[:] = [one for one in filters if getattr(one[1], "pattern", "") != _FORK_WARNING]
    if others == {"aot"}:
        warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)


if sys.version_info >= (3, 12):
    os.register_at_fork(before=_excuse_own_threads)


def _start(work: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work, name="aot", daemon=True).start()
    except RuntimeError:  # Python 3.12 starts no thread once it has begun to exit.
        work()


def later(seconds: float, work: Callable[[], None]) -> None:
    """Call `work` in a thread after `seconds`, unless the process has ended by then."""
    timer = threading.Timer(seconds, work)
    timer.name, timer.daemon = "aot", True
    with contextlib.suppress(RuntimeError):
        timer.start()


class Task(Generic[T]):
    """A call in a thread of its own, which a caller may stop waiting for."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._begin()

    def _begin(self) -> None:
        self._process, self._done = os.getpid(), threading.Event()
        self._error: BaseException | None = None
        _start(self._run)

    def _run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self._done.set()

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether the call has ended."""
        if self._process != os.getpid() and not self._done.is_set():
            self._begin()  # A fork leaves the thread behind.
        return self._done.wait(timeout)

    def result(self, timeout: float | None = None) -> T:
        if not self.wait(timeout):
            raise TimeoutError(f"it gave no answer in {timeout:g} s")
        if self._error:
            raise self._error
        return self._value


class WriteQueue:
    """Run writes in order, in one thread."""

    def __init__(self) -> None:
        self._clear()
        os.register_at_fork(after_in_child=self._clear)

    def _clear(self) -> None:
        self._pending: deque[Callable[[], object]] = deque()
        self._idle, self._running = threading.Condition(), False
        self._awaited = threading.Event()
        self._deferred: set[Callable[[], None]] = set()

    def add(self, write: Callable[[], object]) -> None:
        self._pending.append(write)
        with self._idle:
            was_running, self._running = self._running, True
        if not was_running:
            _start(self._drain)

    def defer(self, write: Callable[[], None]) -> None:
        """Queue a write once, in a minute or at `flush`, however often this is called till then."""
        if write not in self._deferred:
            self._deferred.add(write)
            later(_DEFERRAL_SECONDS, self._add_deferred)

    def flush(self, timeout: float) -> bool:
        """Wait for all writes, the deferred ones too, and return whether they are done."""
        self._awaited.set()
        self._add_deferred()
        return self.wait(timeout)

    def wait(self, timeout: float) -> bool:
        self._awaited.set()
        with self._idle:
            is_done = self._idle.wait_for(lambda: not self._running, timeout)
        self._awaited.clear()
        return is_done

    def _add_deferred(self) -> None:
        deferred, self._deferred = self._deferred, set()
        for write in deferred:
            self.add(write)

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
_exit_hooks: list[Callable[[], object]] = []


def is_worker() -> bool:
    """Whether this process was forked or started by multiprocessing, and so may end abruptly."""
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != _loaded_in or bool(multiprocessing and multiprocessing.parent_process())


def at_exit(hook: Callable[[], object]) -> None:
    """Call `hook` when this process or a fork of it exits. It may be called twice."""
    if not _exit_hooks:
        atexit.register(_leave)
        _hook_multiprocessing()
        os.register_at_fork(after_in_child=_hook_multiprocessing)
    if hook not in _exit_hooks:
        _exit_hooks.append(hook)


def _leave() -> None:
    for hook in _exit_hooks:
        hook()


def _hook_multiprocessing() -> None:
    """Its children end in `os._exit`, so they run its finalizers and not `atexit`'s."""
    if util := sys.modules.get("multiprocessing.util"):

        def register(_: object = None) -> None:
            util.Finalize(None, _leave, exitpriority=-100)

        if sys.modules["multiprocessing"].parent_process():
            register()
        # A new child first forgets its finalizers, and then calls these.
        util.register_after_fork(_leave, register)
