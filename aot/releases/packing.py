"""Lay out an exported release so that its files are the same each time, for a wheel or an image."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aot.errors import StoreError, UsageError
from aot.formats import checksummed
from aot.measure.results import results_prefix
from aot.releases.copying import export
from aot.releases.promote import KeyFiles
from aot.store import Store, tags
from aot.store.contents import Contents
from aot.store.directory import DirectoryStore
from aot.store.releases import times_key


@dataclass(frozen=True)
class Staged:
    release: str
    tags: list[str]
    contents: Contents
    files: dict[str, Path]  # by store key, in sorted order
    scratch: str  # a temporary folder on the destination's file system
    warnings: list[str]


@contextlib.contextmanager
def staged(store: Store, ref: str, folder: str, signers: KeyFiles = ()) -> Iterator[Staged]:
    """Export a release to a temporary folder in `folder`, which is where its archives go.

    Tag histories, times and verification results are left out, as they change while the release
    does not.
    """
    if not folder or "://" in os.fspath(folder):
        raise UsageError(
            f"wheels and images are written to a folder, and {folder!r} is not one. "
            "Name a folder, and upload from there."
        )
    tags.resolve(store, ref)  # A mistyped tag should leave no folder behind.
    try:
        os.makedirs(folder, exist_ok=True)
        parent = os.path.abspath(folder)
        with tempfile.TemporaryDirectory(prefix=".aot-export-", dir=parent) as temporary:
            done = export(store, ref, temporary, signers)
            release, copy = done["release"], DirectoryStore(temporary)
            for name in done["tags"]:
                _clear_time(copy, name)
            left_out = results_prefix(release), *(f"tags/{name}/history/" for name in done["tags"])
            left_out += (times_key(release),)
            keys = (entry.key for top in os.listdir(temporary) for entry in copy.scan(f"{top}/"))
            files = {
                key: Path(temporary, key) for key in sorted(keys) if not key.startswith(left_out)
            }
            yield Staged(
                release, done["tags"], Contents(copy, release), files, temporary, done["warnings"]
            )
    except OSError as error:
        raise StoreError(
            f"cannot write to {folder}: {error.strerror}. "
            "Check that it is a folder with the right permissions and free space."
        ) from None


def _clear_time(copy: Store, name: str) -> None:
    key = f"tags/{name}/current"
    # A signature covers the time, which is then that of the tag's move in the source store.
    if (record := copy.get(key)) and not tags.is_signed(name, record):
        checksummed.write(copy, key, tags.decode_move(key, record)._replace(time=0.0)._asdict())
