"""Stores hold releases, tags and the build cache: in a folder, in S3, or behind HTTP."""

import os

from aot.errors import UsageError
from aot.store.base import Store
from aot.store.directory import DirectoryStore

__all__ = ["Store", "cache_home", "open_store", "store_url"]

# A wheel of a release installs a store in this folder on `sys.path`, with this file at its top.
WHEEL_FOLDER, WHEEL_FILE = "cute_aot_releases", "wheel.json"


def store_url(location: str | os.PathLike[str] | None) -> str:
    """Return the absolute path or URL of `location`, which defaults to `AOT_STORE`."""
    url = location or os.environ.get("AOT_STORE") or ".aot/store"
    if not isinstance(url, str | bytes | os.PathLike):
        raise UsageError(f"{url!r} cannot be a store. Give a folder, s3:// or http(s)://.")
    url = os.fsdecode(url)
    is_plain = url.startswith(("s3://", "http://", "https://")) or not (":" in url or "//" in url)
    if not (is_plain and url.isprintable() and url == url.strip()) or url[0] == "~":
        from aot.store.addresses import normalise

        url = normalise(url)
    scheme, found, rest = url.partition("://")
    if found:
        return f"{scheme}://{rest.rstrip('/')}"
    try:
        return os.path.abspath(os.path.expanduser(url))
    except FileNotFoundError:
        raise UsageError(f"{url} is relative to a working folder that was deleted.") from None


def open_store(location: str | os.PathLike[str] | None, *, create: bool = False) -> Store:
    """Open a store. Writers pass `create`, which makes a missing folder and retries longer."""
    url = store_url(location)
    scheme, found, _ = url.partition("://")
    if not found:
        return DirectoryStore(url, create=create)
    if scheme in ("http", "https"):
        from aot.store.http import HttpStore

        return HttpStore(url)
    if scheme == "s3":
        from aot.base.retry import READ_TIMEOUTS, WRITE_TIMEOUTS
        from aot.store.s3 import S3Store

        store = S3Store(url, WRITE_TIMEOUTS if create else READ_TIMEOUTS)
        if create:
            # Some servers create a misspelt bucket on the first write, instead of refusing it.
            next(store.scan("tags/"), None)
        return store
    raise UsageError(f"{scheme}:// is not a supported store. Give a folder, s3:// or http(s)://.")


def cache_home() -> str | None:
    """Return the folder for this user's caches, or None if the user has no home folder."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    return os.path.join(base, "cute-aot") if os.path.isabs(base) else None
