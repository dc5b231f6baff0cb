"""Celery's Redis transport, changed to connect as the client does, and to survive a bad message.

kombu has no public hook for either, so this overrides two private methods. pyproject.toml bounds
kombu's version, and tests/fleet checks that the overrides work.
"""

import logging
from typing import Any

from kombu.transport import redis

from aot.fleet.broker import TIMEOUT_SECONDS
from aot.metrics.redis_client import connection_class, connection_settings
from aot_worker.logs import log


class Channel(redis.Channel):  # type: ignore[misc]
    # The client resubmits lost jobs, so kombu need not keep a copy of each, or put any back. Its
    # acknowledgements are writes, and each one that failed would idle a thread for good.
    ack_emulation = do_restore = False

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        address = self.connection.client.transport_options["address"]
        self.connection_class = connection_class(address.scheme)
        # kombu makes a subclass, which tells its event loop of a lost connection.
        subclass = super()._connparams(asynchronous)["connection_class"]
        settings = connection_settings(address, TIMEOUT_SECONDS)
        return {"db": 0, **settings, "connection_class": subclass}

    def _brpop_read(self, **options: Any) -> Any:
        try:
            return super()._brpop_read(**options)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            # The message has left the queue already. Celery would treat the error as fatal.
            log("job refused", logging.WARNING, reason=f"unreadable: {type(error).__name__}")
            return True


class Transport(redis.Transport):  # type: ignore[misc]
    Channel = Channel
