"""Parse a Redis URL. The broker, the worker and the metrics all connect with what this returns.

redis-py and kombu each have a parser of their own. They disagree, and both ignore mistakes, so
neither is ever given the URL.
"""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from aot.base.redaction import note_secrets
from aot.errors import UsageError

EXAMPLE = "redis://:password@host:6379/0"

_HOST = r"(?a)([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]+(%\w+)?"
_YES, _NO = ("true", "yes", "y", "t", "on", "1"), ("false", "no", "n", "f", "off", "0")


class _Mistake(Exception):
    """What is wrong with a URL, in words that quote no part of a password."""


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise _Mistake(f"a whole number from {least} to {most}")
        return int(text)

    return parse


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0 < float(text) <= 86400:
        raise _Mistake("a number of seconds, above 0 and up to 86400")
    return float(text)


def _flag(text: str) -> bool:
    if text.lower() not in (*_YES, *_NO):
        raise _Mistake("true or false")
    return text.lower() in _YES


def _path(text: str) -> str:
    if not os.access(text, os.R_OK):
        raise _Mistake("a path that exists on this machine, and that this user can read")
    return text


def _requirement(text: str) -> str:
    # Celery's manual spells these as CERT_REQUIRED and so on.
    if (word := text.lower().removeprefix("cert_")) not in ("required", "optional", "none"):
        raise _Mistake("required, optional or none")
    return word


def _name(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise _Mistake("ASCII, with no spaces")
    return text


_OPTIONS: dict[str, Callable[[str], Any]] = {
    "db": _whole(0),
    "username": str,
    "password": str,
    "client_name": _name,
    "protocol": _whole(2, 3),
    "socket_timeout": _seconds,
    "socket_connect_timeout": _seconds,
    "socket_keepalive": _flag,
    "socket_read_size": _whole(1),
    "retry_on_timeout": _flag,
    "health_check_interval": _whole(0),
    "max_connections": _whole(1),
    "ssl_ca_certs": _path,
    "ssl_ca_path": _path,
    "ssl_ca_data": str,
    "ssl_certfile": _path,
    "ssl_keyfile": _path,
    "ssl_password": str,
    "ssl_cert_reqs": _requirement,
    "ssl_check_hostname": _flag,
    "ssl_min_version": _whole(769, 772),  # the values of `ssl.TLSVersion`
    "ssl_ciphers": str,
}


@dataclass(frozen=True)
class RedisAddress:
    scheme: str  # redis, rediss or unix
    place: str  # for messages: it has no credentials
    settings: dict[str, Any] = field(repr=False)  # the arguments of a redis-py connection
    extra: dict[str, str]  # the values of the caller's own options

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}"

    @classmethod
    def parse(cls, url: str, refusal: str, extra: Collection[str] = ()) -> "RedisAddress":
        """`extra` names the caller's own options. A `UsageError` starts with `refusal`."""
        try:
            return _parse(url.strip(), extra)
        except _Mistake as mistake:
            raise UsageError(f"{refusal} that can be used: {mistake}.") from None
        except ValueError:
            raise UsageError(
                f"{refusal}. Write it as {EXAMPLE}, "
                "with any special characters of the password percent-encoded."
            ) from None


def _parse(url: str, extra: Collection[str]) -> RedisAddress:
    parts = urlsplit(url)
    if named := re.search("sentinel|cluster", parts.scheme):
        raise _Mistake(f"Redis {named[0].title()} is not supported. Name one server, as {EXAMPLE}")
    # An unescaped / ? or # in a password would make the rest of it a path or an option.
    stray = "#" in url or "@" in parts.query or not url.isprintable()
    if stray or not re.match(r"(?i)(rediss?|unix)://", url):
        raise ValueError
    pairs = parse_qsl(parts.query, keep_blank_values=True, errors="strict")
    settings = _server(parts)
    own = {name: text for name, text in pairs if name in extra}
    for name, text in pairs:
        if name not in _OPTIONS and name not in extra:
            # What follows a password among the options may be the rest of that password.
            shown = "one of its options" if "password=" in parts.query else f"the option {name!r}"
            raise _Mistake(f"{shown} is unknown. Choose from: {', '.join([*extra, *_OPTIONS])}")
        if name.startswith("ssl_") and parts.scheme != "rediss":
            raise _Mistake(f"{name} has no effect without TLS. Start the address with rediss://")
        try:
            value = text if name in extra else _OPTIONS[name](text)
        except _Mistake as expected:
            raise _Mistake(f"{name} must be {expected}") from None
        if (own if name in extra else settings).setdefault(name, value) != value:
            raise _Mistake(f"it gives two values for {name}. Keep one")
    for name in ("password", "ssl_password"):
        note_secrets(f"redis://:{quote(settings.get(name, ''), safe='')}@")
    if parts.scheme == "rediss":
        # Before version 6, redis-py accepts another host's certificate unless it is told not to.
        verifies = settings.setdefault("ssl_cert_reqs", "required") != "none"
        if settings.setdefault("ssl_check_hostname", verifies) and not verifies:
            raise _Mistake("ssl_check_hostname has no effect with ssl_cert_reqs=none. Remove one")
    if parts.scheme == "unix":
        return RedisAddress("unix", settings["path"], settings, own)
    host = f"[{settings['host']}]" if ":" in settings["host"] else settings["host"]
    place = f"{host}:{settings['port']}" + (f"/{settings['db']}" if "db" in settings else "")
    return RedisAddress(parts.scheme, place, settings, own)


def _server(parts: SplitResult) -> dict[str, Any]:
    """The settings that come before the options."""
    given = {"username": parts.username, "password": parts.password}
    settings = {name: unquote(text, errors="strict") for name, text in given.items() if text}
    if parts.scheme == "unix":
        if parts.netloc.rpartition("@")[2] or not parts.path.strip("/"):
            raise _Mistake("a socket needs its absolute path, as in unix:///run/redis.sock")
        return {**settings, "path": unquote(parts.path)}
    host, path = unquote(parts.hostname or ""), re.fullmatch(r"(?:/([0-9]{1,9})?)?", parts.path)
    if not re.fullmatch(_HOST, host) or not path or parts.port == 0:
        raise ValueError
    database = {"db": int(path[1])} if path[1] else {}
    return {**settings, "host": host, "port": parts.port or 6379, **database}
