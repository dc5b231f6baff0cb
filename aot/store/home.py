"""Where this user's caches live."""

import os


def cache_home() -> str | None:
    """`cute-aot` under `XDG_CACHE_HOME`; None for a user who has no home."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    return os.path.join(base, "cute-aot") if os.path.isabs(base) else None
