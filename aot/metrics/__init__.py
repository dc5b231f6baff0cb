"""What serving processes report to Redis, and what is read back from it.

Only `flush` is public.
"""

import sys

__all__ = ["flush"]


def flush(timeout: float = 1.0) -> bool:
    """Report now, as before `os._exit`. False if Redis has not taken it all within `timeout`."""
    reporter = sys.modules.get("aot.metrics.reporter")
    return reporter is None or bool(reporter.flush(timeout))
