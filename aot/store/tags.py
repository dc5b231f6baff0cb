"""Tags: movable names for releases, each with an append-only history."""

import os
import re
import time

from aot.digests import is_digest
from aot.errors import CompatibilityError, IntegrityError, NotFoundError, UsageError, suggest
from aot.store import sealed
from aot.store.base import Store

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._+-]{0,127}")
_DIGEST_PREFIX = re.compile(r"[0-9a-f]{8,63}")


def check_tag(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or is_digest(name):
        raise UsageError(
            f"{name!r} cannot be a tag. Use up to 128 letters, digits and ._+- that start with "
            "a letter or digit and are not a release digest."
        )
    return name


def current(store: Store, name: str) -> str | None:
    """The digest of the release that a tag names, if the tag exists."""
    key = f"tags/{check_tag(name)}/current"
    data = store.get(key)
    if data is None:
        return None
    release = sealed.unseal(key, data).header.get("release")
    if not is_digest(release):
        raise IntegrityError(f"{key} is damaged: it names no release.")
    return str(release)


def move(store: Store, name: str, release: str) -> None:
    try:
        previous = current(store, name)
    except IntegrityError:
        previous = None
    if previous == release:
        return
    now = time.time_ns()
    entry = {"release": release, "previous": previous, "time": now / 1e9}
    # Each move has a key of its own, so racing moves lose no history.
    sealed.write(store, f"tags/{name}/history/{now:020d}-{os.urandom(4).hex()}", entry)
    sealed.write(store, f"tags/{name}/current", entry)


def names(store: Store) -> list[str]:
    """The tags, as far as the store can list them."""
    keys = (entry.key.split("/") for entry in (store.scan("tags/") if store.can_list else ()))
    return sorted(parts[1] for parts in keys if parts[2:] == ["current"])


def everything(store: Store) -> dict[str, str]:
    """Every readable tag, with its release."""

    def read(name: str) -> tuple[str, str | None]:
        try:
            return name, current(store, name)
        except (IntegrityError, CompatibilityError, UsageError):
            return name, None

    return {name: release for name, release in store.each(read, names(store)) if release}


def resolve(store: Store, ref: str) -> str:
    """The release that `ref` names: a digest, a tag, or the start of just one digest."""
    if is_digest(ref):
        return ref
    release = current(store, ref)
    if release:
        return release
    if not store.can_list:
        raise NotFoundError(f"{store.url} has no tag {ref!r}. Check the name and the address.")
    if _DIGEST_PREFIX.fullmatch(ref):
        keys = (entry.key.split("/") for entry in store.scan("releases/"))
        found = [key[1] for key in keys if key[2:] == ["index.json"] and key[1].startswith(ref)]
        if len(found) == 1:
            return found[0]
        raise NotFoundError(
            f"{store.url} has no tag {ref!r}, and {len(found)} releases start with it. "
            "Give a tag or a whole digest."
        )
    raise NotFoundError(f"{store.url} has no tag {ref!r}. {suggest(ref, names(store))}")
