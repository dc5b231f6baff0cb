"""Logs as one JSON object a line, with credentials removed."""

import json
import logging
import sys
from datetime import datetime, timezone
from typing import Any

from aot.base.redaction import redact

_logger = logging.getLogger("aot_worker")
_MAX_TEXT = 4000


class _Formatter(logging.Formatter):
    def __init__(self, worker: str) -> None:
        super().__init__()
        self._worker = worker

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(),
            "level": record.levelname.lower(),
            "worker": self._worker,
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and _is_outage(record.exc_info[1]):
            entry["reason"] = str(record.exc_info[1])
        elif record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(
            {k: redact(v)[-_MAX_TEXT:] if isinstance(v, str) else v for k, v in entry.items()}
        )


def _is_outage(error: BaseException | None) -> bool:
    """Celery logs a traceback with each lost connection, which is expected and no crash."""
    return type(error).__module__ in ("redis.exceptions", "billiard.exceptions")


def configure(worker: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(worker))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
    # With AOT_LOG, the package's own lines must be JSON too.
    package = logging.getLogger("aot")
    package.handlers, package.propagate = [], True


def log(event: str, level: int = logging.INFO, *, trace: bool = False, **fields: Any) -> None:
    _logger.log(level, event, exc_info=trace, extra={"fields": fields})
