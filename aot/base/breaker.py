"""Leave a service alone while it is failing, so that its timeouts delay no caller."""

import os
import time
from collections.abc import Callable

from aot.base.background import later
from aot.errors import AotError

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0


class Breaker:
    """Remember a failure until some time has passed, or until a background check succeeds."""

    def __init__(self) -> None:
        self._cause, self._until = "", 0.0
        self._check: Callable[[], object] | None = None
        self._checking_in: int | None = None  # the process, as a fork leaves the thread behind
        # It never shrinks, so a store that takes reads and fails writes is not hammered.
        self._pause = _FIRST_PAUSE_SECONDS

    @property
    def failure(self) -> str:
        """The cause, while the service is not to be asked."""
        if time.monotonic() >= self._until:
            return ""
        self._keep_checking()
        return self._cause

    def trip(self, cause: str, seconds: float, check: Callable[[], object] | None = None) -> None:
        """Note a failure. `check` is repeated with growing pauses, until it raises nothing."""
        self._cause, self._until, self._check = cause, time.monotonic() + seconds, check
        self._keep_checking()

    def reset(self) -> None:
        self._until = 0.0

    def _keep_checking(self) -> None:
        if self._check and self._checking_in != os.getpid():
            self._checking_in = os.getpid()
            later(self._pause, self._run_check)

    def _run_check(self) -> None:
        assert self._check is not None
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        try:
            self._check()
        except (AotError, OSError):
            later(self._pause, self._run_check)
        else:
            self._until, self._checking_in = 0.0, None
