"""Connect to Redis: follow a failover, refuse an unsupported server, and explain failures."""

import functools
import math
import re
import socket
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from aot.base.redaction import redact
from aot.errors import UsageError
from aot.metrics.redis_address import RedisAddress

FAILURES = (redis.RedisError, OSError)

_DEMOTED = re.compile(r"read only replica|^UNBLOCKED|Link with MASTER is down")
# A server that vanishes closes no connection, and a worker would wait on it for ever.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}
_CLASSES = {
    "redis": redis.Connection,
    "rediss": redis.SSLConnection,
    "unix": redis.UnixDomainSocketConnection,
}


class _Unsupported(redis.RedisError):
    """The server is too old, or is not a single Redis server."""


@functools.cache
def connection_class(scheme: str) -> Any:
    """redis-py's class of connection for a scheme, changed to follow a failover."""

    class Connection(_CLASSES[scheme]):  # type: ignore[misc, valid-type]
        def on_connect(self) -> None:
            # redis-py 5 would check the health of a new connection before logging in, for ever.
            self.next_health_check = math.inf
            super().on_connect()

        def read_response(self, *args: Any, **options: Any) -> Any:
            try:
                return super().read_response(*args, **options)
            except redis.ResponseError as error:
                if not _DEMOTED.search(str(error)):
                    raise
            # A demoted server keeps its connections, and only a new one reaches its successor.
            self.disconnect()
            raise redis.ConnectionError("it is a read-only replica, as during a failover")

    return Connection


def connection_settings(address: RedisAddress, timeout: float) -> dict[str, Any]:
    """The arguments of `connection_class`. The address's own options come before the defaults."""
    settings = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "socket_keepalive": True,
        "socket_keepalive_options": _KEEPALIVE,
        "protocol": 2,
        **address.settings,
    }
    settings.pop("max_connections", None)  # the pool's
    if address.scheme == "unix":
        del settings["socket_keepalive"], settings["socket_keepalive_options"]
    return settings


def open_client(address: RedisAddress, timeout: float, oldest: tuple[int, int]) -> Any:
    """A client that connects when it is first used, to a server of version `oldest` or later."""
    settings = connection_settings(address, timeout)
    # One more try replaces a connection that a restart closed. Writes are idempotent.
    settings["retry"] = Retry(NoBackoff(), 1, (redis.ConnectionError,))
    settings["retry_on_error"] = [redis.ConnectionError]  # redis-py 5 needs both
    settings["redis_connect_func"] = functools.partial(_greet, settings["protocol"], oldest)
    kind = connection_class(address.scheme)
    try:
        kind(**settings)
    except TypeError as error:
        advice = "Remove that option, or upgrade the package `redis`."
        raise UsageError(f"cannot use {address}: {error}. {advice}") from None
    pool: Any
    if limit := address.settings.get("max_connections"):
        settings |= {"connection_class": kind, "max_connections": limit}
        pool = redis.BlockingConnectionPool(**settings)  # type: ignore[no-untyped-call]
    else:
        pool = redis.ConnectionPool(kind, max_connections=2**31, **settings)
    client = redis.Redis(connection_pool=pool)
    client.auto_close_connection_pool = True
    return client


def _greet(protocol: int, oldest: tuple[int, int], connection: Any) -> None:
    """Log in, and check the server. It may have been replaced since the last connection."""
    connection.on_connect()
    facts = _ask_about_server(connection, protocol)
    if (mode := facts.get("mode")) in ("cluster", "sentinel"):
        raise _Unsupported(f"it is a Redis {mode.title()}, which is not supported")
    version = tuple(map(int, re.findall(r"[0-9]+", facts.get("version", ""))))
    if version and version < oldest:
        raise _Unsupported(
            f"it is Redis {facts['version']}, and {oldest[0]}.{oldest[1]} or later is needed"
        )


def _ask_about_server(connection: Any, protocol: int) -> dict[str, str]:
    """HELLO needs no permission, but came with Redis 6. A proxy may answer neither command."""
    with suppress(redis.ResponseError):
        connection.send_command("HELLO", protocol, check_health=False)
        reply = connection.read_response()
        pairs = reply.items() if protocol == 3 else zip(reply[::2], reply[1::2], strict=True)
        return {name.decode(): text.decode() for name, text in pairs if isinstance(text, bytes)}
    with suppress(redis.ResponseError):
        connection.send_command("INFO", "server", check_health=False)
        return dict(re.findall(r"redis_(\w+):(\S+)", connection.read_response().decode()))
    return {}


def lasting_advice(error: Exception) -> str | None:
    """What to do about a failure that waiting will not end, or None for any other."""
    text = str(error)
    if isinstance(error, _Unsupported) or "cluster mode" in text:
        return "Use a single Redis server of a current version"
    if isinstance(error, redis.AuthenticationError):
        return "Check the user and the password"
    if isinstance(error, redis.exceptions.NoPermissionError) or "NOPERM" in text:
        return "Give its user the ACL rules in docs/guides/deploying.md"
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return "Use the host name in its certificate, and name a private CA with ?ssl_ca_certs=FILE"
    if "DB index is out of range" in text:
        return "Choose a database that it has"
    return None


def describe(error: Exception) -> str:
    """An error's text, less the command's arguments, which Redis and redis-py may quote."""
    text = re.sub(r"(?s)^Command # .* of pipeline caused error: |, with args .*", "", str(error))
    return redact(text).rstrip(". ")
