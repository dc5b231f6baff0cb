"""Read a store's address that is neither a plain path nor a plain URL, or refuse it."""

import os
import re
from urllib.parse import unquote

from aot.base.redaction import redact
from aot.errors import UsageError

# A URL that has lost a slash or its colon, or a host with a port and no scheme.
_MISTYPED = re.compile(r"(?i)(s3|https?|arn)(:|//)|[\w.@-]+:(/|\d+(/|$))|\[[0-9a-f:]+\]:")


def normalise(text: str) -> str:
    """Return the URL or the path that `text` means. A folder that exists is taken as typed.

    >>> normalise("S3://kernels/Main"), normalise("file:///srv/my%20store")
    ('s3://kernels/Main', '/srv/my store')
    """
    scheme, found, rest = text.partition("://")
    if not found and os.path.isdir(text):
        return text
    if text != text.strip() or "\0" in text or (found and not text.isprintable()):
        raise _refusal(text, "Remove its unprintable characters, and any space around it.")
    if text.lower().startswith("file:"):
        path = re.sub(r"(?i)^file:(//(localhost(?=/))?)?", "", text)
        if not path:
            raise _refusal(text, "Write file:///path.")
        return path if os.path.isdir(path) else normalise(unquote(path, errors="surrogateescape"))
    if found:
        return f"{scheme.lower()}://{rest}"
    if _MISTYPED.match(text):
        raise _refusal(
            text, "Write s3://bucket/prefix or http(s)://host/path, or start a folder with ./"
        )
    if os.path.expanduser(text).startswith("~"):
        raise _refusal(text, "There is no such home folder. Write the whole path.")
    return text


def _refusal(text: str, advice: str) -> UsageError:
    return UsageError(f"{redact(text)[:200]!r} cannot be a store. {advice}")
