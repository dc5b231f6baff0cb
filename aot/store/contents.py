"""List every file of a release, including the sources that its recipes name."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from aot.errors import IntegrityError
from aot.formats import artifact
from aot.formats.catalog import Catalog
from aot.formats.index import Index, Platform
from aot.model.kernel import Kernel, Library
from aot.store import Store, releases
from aot.store.provenance import Built, read_recipes


class Part(NamedTuple):
    """One library, with what it was built from."""

    kernel: Kernel
    arch: str
    library: Library
    variants: list[Built]
    platform: Platform


class Contents:
    def __init__(
        self, store: Store, release: str, damaged: Callable[[IntegrityError], None] | None = None
    ) -> None:
        """With `damaged`, lists that cannot be read are reported to it and skipped."""
        self.indexes: list[Index] = releases.read_indexes(store, release)

        def read(part: Part) -> Part:
            try:
                return part._replace(variants=read_recipes(store, release, part.library))
            except IntegrityError as error:
                if damaged is None:
                    raise
                damaged(error)
                return part

        bare = [
            Part(kernel, arch, library, [], index.platform)
            for index in self.indexes
            for kernel in index.kernels.values()
            for arch, library in kernel.libraries.items()
        ]
        self.parts = store.each(read, bare)
        self.catalogs: dict[str, Catalog] = {}  # of recorded kernels, by platform
        for index in self.indexes:
            try:
                if catalog := read_catalog(store, release, index):
                    self.catalogs[index.platform.name] = catalog
            except IntegrityError as error:
                if damaged is None:
                    raise
                damaged(error)

    def platform_of(self, part: Part) -> str | None:
        """Return the name of a library's platform, or None if the release has only one."""
        return part.platform.name if self.indexes[1:] else None

    def blobs(self) -> list[tuple[str, str]]:
        """Return the kind and digest of each file other than the index."""
        blobs = [blob for part in self.parts for blob in part_blobs(part)]
        recorded = [index.recorded for index in self.indexes if index.recorded]
        recorded += [name for one in self.catalogs.values() for name in (one.record, *one.packs)]
        return list(dict.fromkeys([*blobs, *(("recorded", name) for name in recorded)]))


def read_catalog(store: Store, release: str, index: Index) -> Catalog | None:
    """Return the catalog of a platform's recorded kernels, or None if it has none."""
    if index.recorded is None:
        return None
    return Catalog.decode(releases.read_blob(store, release, "recorded", index.recorded), release)


def read_code(store: Store, release: str, catalog: Catalog) -> dict[str, bytes]:
    """Return the joined files of each recorded kernel, in today's format, by its key."""
    packs = {name: releases.read_blob(store, release, "recorded", name) for name in catalog.packs}
    cut = ((one.key, one.cut(packs[one.pack])) for one in catalog.entries)
    return {key: artifact.join(artifact.split(data)) for key, data in cut}


def part_blobs(part: Part) -> Iterator[tuple[str, str]]:
    """Yield the kind and digest of each file that one library needs."""
    yield "libraries", part.library.digest
    yield "signatures", part.kernel.signatures
    yield "recipes", part.library.recipes
    trees = (
        one for v in part.variants for one in (v.recipe.context.sources, v.check.sources) if one
    )
    for sources in {id(one): one for one in trees}.values():
        yield from (("sources", name) for name in sources.files.values())
