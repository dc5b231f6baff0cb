"""Retry requests to a remote store, with a deadline that holds even if a request hangs."""

import random
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from aot.base.background import Task
from aot.base.logs import INFO, log
from aot.base.redaction import redact
from aot.errors import UnreachableError

T = TypeVar("T")

# A transfer slower than this is abandoned, even if data is still arriving.
_LEAST_BYTES_PER_SECOND = 64 * 1024


class Timeouts(NamedTuple):
    """How long to keep trying, in seconds."""

    request: float  # for one request, plus an allowance for its size
    connect: float  # in total, if the store has never answered, as its address may be wrong
    outage: float  # in total, if the store has answered before


# A reader can fall back on its disk cache. A writer would lose work, so it waits longer.
READ_TIMEOUTS = Timeouts(request=3, connect=3, outage=15)
WRITE_TIMEOUTS = Timeouts(request=6, connect=15, outage=180)


class Transient(Exception):
    """A failure that is worth retrying."""


class Attempt:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def allow_for(self, size: int) -> None:
        self.deadline += size / _LEAST_BYTES_PER_SECOND

    def read(
        self, read: Callable[[int], bytes], length: int | None, check: Callable[[int], None]
    ) -> bytes:
        """Read a reply. `check` gets its size: the `length` that it states, or what has come."""
        blocks, size = [], 0
        while block := read(_LEAST_BYTES_PER_SECOND):
            check(max(size := size + len(block), length or 0))
            if time.monotonic() > self.deadline:
                raise Transient("the reply was too slow")
            self.allow_for(len(block))
            blocks.append(block)
        return b"".join(blocks)


class Retrier:
    def __init__(self, timeouts: Timeouts, what: str, advice: str) -> None:
        self._timeouts, self._what, self._advice = timeouts, what, advice
        self._answered = False

    def __call__(self, request: Callable[[Attempt], T], *, timed: bool = True) -> T:
        """Repeat `request` while it raises `Transient`. Only a `timed` attempt is abandoned."""
        timeouts, started, pause = self._timeouts, time.monotonic(), 0.05
        while True:
            try:
                attempt = Attempt(timeouts.request)
                result = _run(request, attempt) if timed else request(attempt)
            except Transient as failure:
                spent = time.monotonic() - started
                if spent + pause > (timeouts.outage if self._answered else timeouts.connect):
                    message = f"cannot reach {self._what} after {spent:.0f} s: {failure}."
                    raise UnreachableError(redact(f"{message} {self._advice}")) from None
                log(__name__, INFO, "retrying a request to %s: %s", self._what, failure)
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, 2.0)
            else:
                self._answered = True
                return result


def _run(request: Callable[[Attempt], T], attempt: Attempt) -> T:
    """Run in a thread that can be abandoned. Socket timeouts miss slow DNS and slow headers."""
    task = Task(lambda: request(attempt))
    while not task.wait(max(0, attempt.deadline - time.monotonic())):
        if time.monotonic() >= attempt.deadline:
            raise Transient("the reply was too slow")
    return task.result()
