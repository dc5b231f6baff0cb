"""Remove credentials from messages, logs and records."""

import os
import re
from urllib.parse import unquote

_USER_INFO = re.compile(r"(?<=://)\S*@")
_QUERY = re.compile(r"(?i)((?:password|signature|credential|token|key)=)[^&\s\"']+")
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# Replacing anything shorter would garble ordinary words.
_SHORTEST = 8

_secrets: set[str] = set()


def note_secrets(url: str) -> None:
    """Make `redact` also hide this URL's password when it appears outside a URL."""
    if match := _USER_INFO.search(url):
        password = match[0][:-1].partition(":")[2]
        _secrets.update((password, unquote(password)))


def redact(text: str) -> str:
    text = _QUERY.sub(r"\1***", _USER_INFO.sub("***@", text))
    for secret in (*_secrets, *(os.environ.get(name, "") for name in _VARIABLES)):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text
