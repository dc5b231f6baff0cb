"""The loader's checks under `AOT_TRUSTED_KEYS`. Nothing imports this without that setting.

Signatures are kept in the disk cache, and checked each time they are read, as all its files are.
"""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress

from aot.errors import IntegrityError, UnreachableError
from aot.store import Store, tags
from aot.store.disk_cache import DiskCache, tag_file
from aot.store.keys import TRUSTED_KEYS, read_trusted
from aot.store.signing import Verifier


class Trust:
    def __init__(self, keys_file: str, url: str, cache: DiskCache) -> None:
        self._verifier = Verifier(read_trusted(keys_file), keys_file)
        self._url, self._cache, self._place = url, cache, f"the cache at {cache.folder}"

    def read_tag(self, store: Store, name: str) -> tags.Move | None:
        """Return a tag's signed move, or None if it has none. Raises `IntegrityError`."""
        # This is read first, or a newer value that another process has just seen would refuse ours.
        seen = self._newest_seen(name)
        record = store.get(tags.current_key(name))
        if record is None:
            return None
        move = self._verifier.check_tag(name, record, self._url)
        if seen and move.time < seen.time:
            raise IntegrityError(
                f"the tag {name!r} in {self._url} was set back to an older signed value: "
                f"{_describe(move)}. This host has seen {_describe(seen)}. It is a replay, a "
                "stale copy or a restored backup. To go back on purpose, sign a new move: "
                f"`aot tag {name} DIGEST --sign KEYFILE`."
            )
        self._remember(name, move, record)
        return move

    def _remember(self, name: str, move: tags.Move, record: bytes) -> None:
        file = tag_file(self._url, name, "seen")
        if self._cache.read_unverified(file) == record:
            return
        self._cache.write(tag_file(self._url, name, f"{move.release}.sig"), record)
        with self._cache.turn(file, f"noting the tag {name!r}"):
            seen = self._newest_seen(name)
            if (not seen or seen.time <= move.time) and not self._cache.write(file, record):
                message = (
                    f"a replay of the tag {name!r} would go unnoticed, because {self._place} "
                    f"cannot be written: {self._cache.write_failure}. Set AOT_CACHE_DIR."
                )
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _newest_seen(self, name: str) -> tags.Move | None:
        # A value counts only while its key is trusted, so removing a stolen key undoes its work.
        with suppress(IntegrityError):
            return self._cached_move(name, "seen")
        return None

    def _cached_move(self, name: str, kind: str) -> tags.Move | None:
        record = self._cache.read_unverified(tag_file(self._url, name, kind))
        try:
            if record is not None:
                tags.decode_move(tags.current_key(name), record)
        except IntegrityError as error:
            raise IntegrityError(f"in {self._place}, the copy of {error}") from None
        return None if record is None else self._verifier.check_tag(name, record, self._place)

    def check_last_known(self, ref: str, release: str) -> None:
        """Raise `IntegrityError` unless `release` is the newest signed value seen of `ref`."""
        seen = self._cached_move(ref, "seen")
        if seen is None and len(ref) >= 8 and release.startswith(ref):
            return  # It is the start of a digest, which the release's own signature covers.
        if seen is None or seen.release != release:
            raise IntegrityError(
                f"{self._place} says that the tag {ref!r} names release {release[:12]}, which is "
                f"not the signed value that it holds ({_describe(seen) if seen else 'none'}). "
                f"Run `aot fetch {ref}` with {TRUSTED_KEYS} set."
            )

    def has_named(self, name: str, release: str) -> bool:
        """Return whether the cache holds a signed value by which the tag once named `release`."""
        with suppress(IntegrityError):
            move = self._cached_move(name, f"{release}.sig")
            return bool(move and move.release == release)
        return False

    def check_release(self, release: str, index: bytes, ask: Callable[[], bytes | None]) -> None:
        """Raise `IntegrityError` unless the release is signed. `ask` reads the store's file."""
        file, refusal = f"{release}.sig", None
        if (cached := self._cache.read_unverified(file)) is not None:
            try:
                return self._verifier.check_release(release, index, cached, self._place)
            except IntegrityError as error:
                refusal = error  # The store may have the signature of a newer key.
        try:
            stored = ask() or b""
        except UnreachableError as error:
            raise refusal or error from None
        self._verifier.check_release(release, index, stored, self._url)
        self._cache.write(file, stored)
        return None


def _describe(move: tags.Move) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(move.time))
    return f"release {move.release[:12]}, from {when}"
