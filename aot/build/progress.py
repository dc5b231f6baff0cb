"""A build's progress on standard error: a bar on a terminal, and plain lines in a log."""

import sys
import time

from aot.build.result import Compile

_LOG_EVERY_SECONDS = 5.0


class Progress:
    def __init__(self, total: int, enabled: bool) -> None:
        self._total, self._enabled = total, enabled and total > 0
        self._done = self._failed = 0
        self._bar = None
        self._logged = time.monotonic()
        if self._enabled and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, desc="compiling", unit="variant", leave=False)
        elif self._enabled:
            print(f"compiling {total} variant{'s' * (total != 1)}", file=sys.stderr, flush=True)

    def advance(self, item: Compile | None) -> None:
        """One variant is finished; None if another build had compiled it."""
        self._done += 1
        self._failed += bool(item and item.error)
        failures = f"{self._failed} failed" if self._failed else ""
        if self._bar is not None:
            self._bar.set_postfix_str(failures, refresh=False)
            self._bar.update()
        elif self._enabled and time.monotonic() > self._logged + _LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            print(f"{self._done}/{self._total} {failures}".rstrip(), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
