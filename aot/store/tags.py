"""Tags: movable names for releases, each with an append-only history."""

import os
import re
import time
from contextlib import suppress
from typing import NamedTuple, Protocol

from aot.base.digests import is_digest
from aot.base.logs import INFO, log
from aot.errors import CompatibilityError, IntegrityError, NotFoundError, UsageError, suggest
from aot.formats import checksummed
from aot.store.base import Store

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._+-]{0,127}")
_DIGEST_PREFIX = r"[0-9a-f]{8,63}"
_MICROSECOND = 1e-6


class Move(NamedTuple):
    release: str
    previous: str | None
    time: float
    rollback: bool


class TagSigner(Protocol):
    def believes_time(self, name: str, record: bytes) -> bool: ...
    def sign_tag(self, name: str, record: bytes) -> bytes: ...


def check_tag(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or is_digest(name):
        raise UsageError(
            f"{name!r:.200} cannot be a tag. Use up to 128 letters, digits and ._+- that start "
            "with a letter or digit and are not a release digest."
        )
    return name


def read_move(store: Store, key: str) -> Move | None:
    data = store.get(key)
    return None if data is None else decode_move(key, data)


def decode_move(key: str, data: bytes) -> Move:
    match checksummed.decode(key, data).header:
        case {"release": new, "previous": old, "time": float(at), "rollback": bool(back)} if (
            is_digest(new) and (old is None or is_digest(old)) and 0 <= at < 2**36
        ):
            return Move(new, old, at, back)
    raise IntegrityError(f"{key} is damaged: it is not a valid tag record.")


def current_key(name: str) -> str:
    return f"tags/{check_tag(name)}/current"


def current(store: Store, name: str) -> str | None:
    """Return the digest of the release that a tag names, or None if there is no such tag."""
    last = read_move(store, current_key(name))
    return last and last.release


def is_signed(name: str, record: bytes) -> bool:
    """Return whether a tag's record has signatures. They are not checked."""
    return bool(checksummed.decode(current_key(name), record).payload)


def move(
    store: Store,
    name: str,
    release: str,
    *,
    rollback: bool = False,
    signer: TagSigner | None = None,
) -> Move:
    key, last, earliest = current_key(name), None, 0.0
    if record := store.get(key):
        with suppress(IntegrityError):
            last = decode_move(key, record)
            # Sort after the previous move, even if this machine's clock is behind.
            if signer is None or signer.believes_time(name, record):
                earliest = round(last.time, 6) + _MICROSECOND  # as its key has it
    is_same = last is not None and last.release == release
    if last and is_same and signer is None:
        return last
    now = max(time.time(), earliest)
    made = Move(release, last and last.release, now, rollback)
    # Each move has a key of its own, so racing moves lose no history. The second write may fail,
    # so an entry alone does not prove that the move took effect: see `lineage`.
    if not is_same:
        checksummed.write(
            store, f"tags/{name}/history/{now:018.6f}-{os.urandom(4).hex()}", made._asdict()
        )
    # A signed value is renewed even for the same release, as hosts may have seen a later one.
    record = checksummed.encode(key, made._asdict())
    store.put(key, signer.sign_tag(name, record) if signer else record)
    log(__name__, INFO, "moved the tag %s from %s to %s", name, made.previous, release)
    return made


def history(store: Store, name: str) -> list[Move]:
    """Return every move of a tag, oldest first, including those that failed or lost a race."""
    keys = sorted(entry.key for entry in store.scan(f"tags/{check_tag(name)}/history/"))
    return [found for found in store.each(lambda key: read_move(store, key), keys) if found]


def lineage(store: Store, name: str) -> list[Move]:
    """Return the moves that took effect and led to a tag's current release, oldest first.

    A move records the release that it found in `current`, so they are traced back from there.
    For example, `lineage(store, "prod")[-1].release` is what `prod` names now. A damaged entry
    raises `IntegrityError`.
    """
    last = read_move(store, current_key(name))
    return trace_back(last, history(store, name)) if last else []


def trace_back(last: Move, entries: list[Move]) -> list[Move]:
    """Return the `entries` of a history that led to `last`, and then `last`, oldest first."""
    moves = [last]
    for earlier in reversed(entries):
        if earlier.release == moves[-1].previous and earlier.time < moves[-1].time:
            moves.append(earlier)
    return moves[::-1]


def names(store: Store) -> list[str]:
    """Return the names of all tags, or nothing if the store cannot be listed."""
    keys = (entry.key.split("/") for entry in (store.scan("tags/") if store.can_list else ()))
    return sorted(parts[1] for parts in keys if parts[2:] == ["current"])


def read_all(store: Store) -> dict[str, str]:
    """Return the release of every tag that can be read."""

    def read(name: str) -> tuple[str, str | None]:
        try:
            return name, current(store, name)
        except (IntegrityError, CompatibilityError, UsageError):
            return name, None

    return {name: release for name, release in store.each(read, names(store)) if release}


def resolve(store: Store, ref: str) -> str:
    """Return the release that `ref` names. It is a digest, a tag or a unique digest prefix."""
    if is_digest(ref):
        return ref
    return current(store, ref) or resolve_prefix(store, ref)


def resolve_prefix(store: Store, ref: str) -> str:
    """Return the one release whose digest starts with `ref`, which is known to be no tag."""
    if not store.can_list:
        raise NotFoundError(f"{store.url} has no tag {ref!r}. Check the name and the address.")
    if re.fullmatch(_DIGEST_PREFIX, ref):
        keys = (entry.key.split("/") for entry in store.scan("releases/"))
        found = [key[1] for key in keys if key[2:] == ["index.json"] and key[1].startswith(ref)]
        if len(found) == 1:
            return found[0]
        raise NotFoundError(
            f"{store.url} has no tag {ref!r}, and {len(found)} releases start with it. "
            "Give a tag or a whole digest."
        )
    raise NotFoundError(f"{store.url} has no tag {ref!r}. {suggest(ref, names(store))}")
