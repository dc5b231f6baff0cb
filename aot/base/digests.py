"""Canonical JSON and the one hash function that names everything."""

import hashlib
import json
from typing import Any

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_json(value: Any) -> str:
    return digest(canonical(value))


def is_digest(text: object) -> bool:
    return isinstance(text, str) and len(text) == 64 and not text.strip("0123456789abcdef")


def compress(data: bytes) -> str:
    """Return `data` as text. Unlike zlib, bzip2 has one implementation, so machines agree on it."""
    import base64
    import bz2

    return base64.b64encode(bz2.compress(data)).decode()


def decompress(text: str, most: int) -> bytes:
    """Raises `ValueError` if `text` is damaged, or holds more than `most` bytes."""
    import base64
    import bz2

    try:
        data = (reader := bz2.BZ2Decompressor()).decompress(base64.b64decode(text), most + 1)
    except OSError as error:
        raise ValueError(error) from None
    if len(data) > most or not reader.eof or reader.unused_data:
        raise ValueError("it expands too far" if len(data) > most else "it is not one stream")
    return data
