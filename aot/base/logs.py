"""Log through the standard `logging` module, with credentials redacted.

`AOT_LOG=debug` in the environment, or `-vv` on a command, sends the `aot` logger's messages to
standard error. A program can also configure that logger itself. Importing `logging` would slow the
loader's start, so the modules that the loader imports call `log` instead of holding a logger.
"""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of `logging`'s levels.
DEBUG, INFO, WARNING, ERROR = 10, 20, 30, 40
# The drop-in cache's logger, whose name also starts each of its messages.
JIT = "aot.jit"
_LEVELS = ("debug", "info", "warning", "error", "critical")

_warned: set[str] = set()


def log(name: str, level: int, message: str, *args: object) -> None:
    """Log `message % args` to the logger `name`. With no `logging`, none can want a detail."""
    if level >= WARNING or "logging" in sys.modules:
        import logging

        if (logger := logging.getLogger(name)).isEnabledFor(level):
            from aot.base.redaction import redact

            logger.log(level, redact(message % args), stacklevel=2)


def warn_once(topic: str, message: str) -> None:
    """Log a warning of the drop-in cache. Later ones on the same topic are only for debugging."""
    log(JIT, DEBUG if topic in _warned else WARNING, "%s: %s", JIT, message)
    _warned.add(topic)


@contextmanager
def tolerating(action: str) -> Iterator[None]:
    """Turn a failure inside the block into a warning. The code after it must do without."""
    try:
        yield
    except Exception as error:
        warn_once(action, f"cannot {action}: {type(error).__name__}: {error}")


def enable(level: str) -> None:
    """Write the package's messages of `level` and above to standard error."""
    import logging

    from aot.base.redaction import redact

    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return redact(super().format(record))

    handler, logger = logging.StreamHandler(), logging.getLogger("aot")
    handler.setFormatter(Redacting("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logger.setLevel(level.upper())
    # The program's own handlers would print each line again, and without redaction.
    logger.handlers, logger.propagate = [handler], False


# Every entry point imports the store, and so runs this. A misspelt level must not stop a server.
if (_level := os.environ.get("AOT_LOG", "")).lower() in _LEVELS:
    enable(_level)
elif _level:
    warnings.warn(f"ignoring AOT_LOG={_level!r}. Choose from: {', '.join(_LEVELS)}.", stacklevel=1)
