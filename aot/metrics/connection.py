"""Parse the address of the metrics Redis, and connect to it with short timeouts."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aot.errors import AotError, UsageError
from aot.metrics.redis_address import EXAMPLE, RedisAddress

VARIABLE = "AOT_METRICS_URL"
FORMAT = 1

_PROJECT = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_OLDEST_REDIS = (5, 0)  # the first whose scripts may read the clock and then write


class MetricsError(AotError):
    """The metrics Redis could not be asked, or refused to answer."""


@dataclass(frozen=True)
class Address:
    server: RedisAddress
    project: str
    interval: float  # seconds between a process's reports

    @property
    def place(self) -> str:
        """For messages: it has no credentials."""
        return self.server.place

    @classmethod
    def parse(cls, url: str | None = None) -> "Address":
        """`url` defaults to AOT_METRICS_URL. No error quotes it, as it may hold a password."""
        text = (url or os.environ.get(VARIABLE) or "").strip()
        if not text:
            raise UsageError(f"{VARIABLE} is not set. Name the metrics Redis, as in {EXAMPLE}.")
        refusal = f"{VARIABLE} is not a Redis address"
        server = RedisAddress.parse(text, refusal, ("project", "interval"))
        project = server.extra.get("project", "default")
        interval = server.extra.get("interval", "5")
        if not _PROJECT.fullmatch(project):
            raise UsageError(f"the project in {VARIABLE} must be 1 to 64 letters, digits or _.-")
        if not re.fullmatch(r"[0-9]*\.?[0-9]+", interval) or not 0.01 <= float(interval) <= 3600:
            raise UsageError(f"the interval in {VARIABLE} must be from 0.01 to 3600 seconds.")
        return cls(server, project, float(interval))


class Connection:
    """Threads may share one. It connects when it is first used."""

    def __init__(self, address: Address, timeout: float = 5) -> None:
        from aot.metrics.redis_client import open_client

        self.address = address
        self.prefix = f"aot:metrics:{FORMAT}:{address.project}:"
        self.redis: Any = open_client(address.server, timeout, _OLDEST_REDIS)

    @contextlib.contextmanager
    def asking(self) -> Iterator[Any]:
        from aot.metrics.redis_client import FAILURES, describe, lasting_advice

        try:
            yield self.redis
        except FAILURES as error:
            advice = lasting_advice(error) or f"Check {VARIABLE} and the server"
            raise MetricsError(
                f"cannot use the metrics Redis at {self.address.place}: "
                f"{describe(error)}. {advice}."
            ) from None


def connect(url: str | None = None) -> Connection:
    return Connection(Address.parse(url))
