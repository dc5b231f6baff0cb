"""Choose between a tag's last release and an earlier one, when only the disk cache can serve.

A tag is remembered as soon as it is read, and its libraries arrive later, or never. So the cache
also remembers the tag's earlier release of which it holds the most.
"""

import os
from typing import NamedTuple

from aot.errors import AotError
from aot.formats.index import decode_indexes
from aot.store.disk_cache import DiskCache, tag_file
from aot.store.tags import Move

# A kernel and an architecture. Recorded kernels count as one more, with no name.
_Part = tuple[str, str]


class _Holding(NamedTuple):
    listed: set[_Part]
    cached: set[_Part]

    def lacks(self, other: "_Holding") -> bool:
        """Return whether `other` can serve from the cache something that this has, but cannot."""
        absent = {name for name, _ in self.listed} - {name for name, _ in self.cached}
        return any(
            not self.cached or part[0] in absent or part in self.listed
            for part in other.cached - self.cached
        )


def is_warmer(cache: DiskCache, earlier: str, later: str) -> bool:
    """Return whether the cache serves all of `earlier` that it does of `later`, and more."""
    new = _holding(cache, later)
    if new.cached and new.cached == new.listed:
        return False
    old = _holding(cache, earlier)
    return new.lacks(old) and not old.lacks(new)


def keep_warmest(cache: DiskCache, store: str, tag: str, move: Move | None) -> None:
    """Remember the better of the two releases that are known, before `move` replaces the last."""
    # A release that was rolled back is not one to return to.
    undone = move.previous if move and move.rollback else None
    known = (cache.last_known(store, tag, kind) for kind in ("tag", "warm"))
    found = [release for release in known if release and release != undone]
    if not found:
        cache.remove(tag_file(store, tag, "warm"))
        return
    best = found[1] if found[1:] and is_warmer(cache, found[1], found[0]) else found[0]
    cache.write(tag_file(store, tag, "warm"), best.encode())


def _holding(cache: DiskCache, release: str) -> _Holding:
    files: list[tuple[_Part, list[str]]] = []
    try:
        for index in decode_indexes(cache.read(f"{release}.json", release) or b"", release):
            for kernel in index.kernels.values():
                for arch, library in kernel.libraries.items():
                    files.append(((kernel.name, arch), [f"{library.digest}.so"]))
            if index.recorded:
                files.append((("", ""), _recorded_files(cache, release, index.recorded)))
    except AotError:  # Its index is not cached, or is in a newer format.
        return _Holding(set(), set())
    cached = {
        part for part, names in files if all(os.path.exists(cache.path(n) or "") for n in names)
    }
    return _Holding({part for part, _ in files}, cached)


def _recorded_files(cache: DiskCache, release: str, catalog: str) -> list[str]:
    from aot.formats.catalog import Catalog

    data = cache.read(f"{catalog}.jit", catalog)
    packs = Catalog.decode(data, release).packs if data else []
    return [f"{name}.jit" for name in (catalog, *packs)]
