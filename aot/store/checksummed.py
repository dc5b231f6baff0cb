"""Checksummed records, for keys that are not digests of their content.

A record has its SHA-256 on the first line, a JSON header on the second, and then any payload. The
header includes the key, so a record that was copied to another key is also detected.
"""

import json
from typing import Any, NamedTuple

from aot.base.codec import check_format
from aot.errors import CompatibilityError, IntegrityError
from aot.model.digests import canonical, digest
from aot.store.base import Store
from aot.store.logs import INFO, log

FORMAT = 1


class StoredRecord(NamedTuple):
    header: dict[str, Any]
    payload: bytes


def encode(key: str, header: dict[str, Any], payload: bytes = b"") -> bytes:
    body = canonical({**header, "format": FORMAT, "key": key}) + b"\n" + payload
    return digest(body).encode() + b"\n" + body


def decode(key: str, data: bytes) -> StoredRecord:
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
        raise IntegrityError(f"{key} is damaged: it holds the record of {written_as!r}.")
    return StoredRecord(header, payload)


def write(store: Store, key: str, header: dict[str, Any], payload: bytes = b"") -> None:
    store.put(key, encode(key, header, payload))


def read_cached(store: Store, key: str) -> StoredRecord | None:
    """Return the record at `key`, or None if it is absent, damaged or in a newer format."""
    data = store.get(key)
    try:
        return None if data is None else decode(key, data)
    except (IntegrityError, CompatibilityError) as error:
        log(__name__, INFO, "ignoring a record: %s", error)
        return None
