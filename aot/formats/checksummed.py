"""Checksummed entries, for keys that are not digests of their content.

An entry has its SHA-256 on the first line, a JSON header on the second, and then any payload. The
header includes the key, so an entry that was copied to another key is also detected.
"""

import json
from typing import Any, NamedTuple, Protocol

from aot.base.codec import check_format
from aot.base.digests import canonical, digest
from aot.base.logs import INFO, log
from aot.errors import CompatibilityError, IntegrityError

FORMAT = 1


class Store(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...


class Entry(NamedTuple):
    header: dict[str, Any]
    payload: bytes


def encode(key: str, header: dict[str, Any], payload: bytes = b"") -> bytes:
    body = canonical({**header, "format": FORMAT, "key": key}) + b"\n" + payload
    return digest(body).encode() + b"\n" + body


def decode(key: str, data: bytes) -> Entry:
    check, _, body = data.partition(b"\n")
    if check != digest(body).encode():
        raise IntegrityError(f"{key} is damaged: it does not match its checksum.")
    line, _, payload = body.partition(b"\n")
    try:
        header = json.loads(line)
        check_format(header["format"], FORMAT, key)
        written_as = header["key"]
    except (ValueError, TypeError, LookupError, RecursionError):
        raise IntegrityError(f"{key} is damaged: its header is malformed.") from None
    if written_as != key:
        raise IntegrityError(f"{key} is damaged: it holds the entry of {written_as!r}.")
    return Entry(header, payload)


def write(store: Store, key: str, header: dict[str, Any], payload: bytes = b"") -> None:
    store.put(key, encode(key, header, payload))


def read_cached(store: Store, key: str) -> Entry | None:
    """Return the entry at `key`, or None if it is absent, damaged or in a newer format."""
    data = store.get(key)
    try:
        return None if data is None else decode(key, data)
    except (IntegrityError, CompatibilityError) as error:
        log(__name__, INFO, "ignoring an entry: %s", error)
        return None
