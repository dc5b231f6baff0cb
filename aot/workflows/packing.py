"""Lay out an exported release so that its files are the same each time, for a wheel or an image."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aot.errors import StoreError
from aot.measure.results import results_prefix
from aot.store import Store, checksummed, tags
from aot.store.contents import Contents
from aot.store.directory import DirectoryStore
from aot.workflows.copying import export


@dataclass(frozen=True)
class Staged:
    release: str
    tags: list[str]
    contents: Contents
    files: dict[str, Path]  # by store key, in sorted order
    scratch: str  # a temporary folder on the destination's file system


@contextlib.contextmanager
def staged(store: Store, ref: str, folder: str) -> Iterator[Staged]:
    """Export a release to a temporary folder in `folder`, which is where its archives go.

    Tag histories and verification results are left out, as they change while the release does not.
    """
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".aot-export-", dir=folder) as temporary:
            done = export(store, ref, temporary)
            release, copy = done["release"], DirectoryStore(temporary)
            for name in done["tags"]:
                _clear_time(copy, name)
            left_out = results_prefix(release), *(f"tags/{name}/history/" for name in done["tags"])
            keys = (entry.key for top in os.listdir(temporary) for entry in copy.scan(f"{top}/"))
            files = {
                key: Path(temporary, key) for key in sorted(keys) if not key.startswith(left_out)
            }
            yield Staged(release, done["tags"], Contents(copy, release), files, temporary)
    except OSError as error:
        raise StoreError(
            f"cannot write to {folder}: {error.strerror}. "
            "Check that it is a folder with the right permissions and free space."
        ) from None


def _clear_time(copy: Store, name: str) -> None:
    key = f"tags/{name}/current"
    if move := tags.read_move(copy, key):
        checksummed.write(copy, key, move._replace(time=0.0)._asdict())
