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


def decompress(text: str) -> bytes:
    import base64
    import bz2

    return bz2.decompress(base64.b64decode(text))
