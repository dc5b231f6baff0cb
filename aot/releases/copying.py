"""Copy a release out of its store, into the disk cache or into a new store."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aot.base.atomic import describe
from aot.errors import StoreError, UsageError
from aot.formats import checksummed
from aot.measure.results import results_prefix
from aot.model.arch import HOST, chip_name, find_arch, runnable, split_arch
from aot.releases.promote import KeyFiles, open_signer, resolve_record
from aot.store import Store, open_store, releases, tags
from aot.store.contents import Contents
from aot.store.directory import DirectoryStore
from aot.store.disk_cache import DiskCache
from aot.store.fetch import PARALLEL, Fetcher


def fetch(url: str, ref: str, cache_dir: str | None, archs: Sequence[str] = ()) -> dict[str, Any]:
    """Fill the disk cache with the libraries for `archs`, or all of them. This needs no GPU.

    Recorded kernels are fetched for every architecture.
    """
    cache = DiskCache(cache_dir)
    chips = []
    for text in archs:
        if (arch := find_arch(text)) is None:
            raise UsageError(f"{text!r} is not an architecture. Write one such as {chip_name(90)}.")
        chips.append(split_arch(arch)[0])
    fetcher = Fetcher(url, cache, offline=False, fall_back=False)
    release = fetcher.resolve(ref)
    indexes = fetcher.indexes(release)
    recorded = [index.recorded for index in indexes if index.recorded]
    if recorded:
        recorded += [p for one in fetcher.catalogs(release, with_packs=True) for p in one.packs]
    kernels = [kernel for index in indexes for kernel in index.kernels.values()]
    libraries = {
        library.digest: library
        for kernel in kernels
        for arch, library in kernel.libraries.items()
        if not chips or arch == HOST or any(runnable(chip, [arch]) for chip in chips)
    }
    # Libraries come last, because the loader takes a release that has them for a complete one.
    with ThreadPoolExecutor(PARALLEL) as pool:
        list(pool.map(lambda kernel: len(fetcher.signatures(release, kernel)), kernels))
        list(pool.map(lambda one: len(fetcher.library(release, one)[0]), libraries.values()))
    names = [
        *(f"{name}.json" for name in (release, *(kernel.signatures for kernel in kernels))),
        *(f"{one}.jit" for one in recorded),
        *(f"{digest}.so" for digest in libraries),
    ]
    if cache.write_failure or not all(os.path.exists(cache.path(name) or "") for name in names):
        cause = cache.write_failure or "some of its files were evicted"
        raise StoreError(
            f"the cache at {cache.folder} did not keep the release: {cause}. "
            "Check that it can be written, its disk's free space, and AOT_CACHE_SIZE."
        )
    counts = {"downloads": fetcher.downloads, "cache_hits": fetcher.cache_hits}
    return {"release": release, "cache_dir": os.path.dirname(cache.folder or ""), **counts}


def export(store: Store, ref: str, folder: str, signers: KeyFiles = ()) -> dict[str, Any]:
    """Write a store with just this release, tagged `latest`, and with `ref` if that is a tag.

    Signatures are copied. With `signers`, the files of private keys, everything is signed too.
    """
    signer = open_signer(signers)
    release, record = resolve_record(store, ref, signer)
    blobs = Contents(store, release).blobs()
    target = _open_target(folder, release)

    def copy(blob: tuple[str, str]) -> int:
        data = releases.read_blob(store, release, *blob)
        target.put(releases.blob_key(release, *blob), data)
        return len(data)

    size = sum(store.each(copy, blobs))
    for entry in store.scan(results_prefix(release)) if store.can_list else ():
        if data := store.get(entry.key):
            target.put(entry.key, data)
    if times := store.get(releases.times_key(release)):
        target.put(releases.times_key(release), times)
    target.put(releases.index_key(release), releases.read_index_bytes(store, release))
    if signatures := store.get(releases.signature_key(release)):
        target.put(releases.signature_key(release), signatures)
    if signer:
        signer.sign_release(target, release)
    signed = {ref: record} if record and tags.is_signed(ref, record) else {}
    # A signature covers a time. That of the tag's move is the same in every export.
    moved = tags.decode_move(tags.current_key(ref), record).time if record else 0.0
    names = list(dict.fromkeys(["latest", *([ref] if record else [])]))
    for name in names:
        key = tags.current_key(name)
        if signer:
            fresh = checksummed.encode(key, tags.Move(release, None, moved, False)._asdict())
            target.put(key, signer.sign_tag(name, signed.get(name, fresh)))
        elif name in signed:
            target.put(key, signed[name])
        else:
            tags.move(target, name, release)
    warnings = []
    if signatures and not signer and "latest" not in signed:
        warnings.append(
            "the export's tag 'latest' is not signed. With AOT_TRUSTED_KEYS, "
            f"open {next(iter(signed), release)!r}, or export with --sign KEYFILE."
        )
    done = {"release": release, "store": target.url, "tags": names, "bytes": size}
    return {**done, "warnings": warnings}


def _open_target(location: str, release: str) -> Store:
    """Open a store that holds nothing but `release`, so that no tag there loses its kernels."""
    if not location:
        raise UsageError("name a new or empty folder to export to.")
    target = open_store(location, create=True)
    others = {entry.key.split("/")[1] for entry in target.scan("releases/")} - {release}
    if isinstance(target, DirectoryStore):
        try:
            others |= set(os.listdir(target.url)) - {"releases", "tags", "lost+found"}
        except OSError as error:
            raise StoreError(f"cannot list {target.url}: {describe(error)}.") from None
    if others:
        raise UsageError(f"{location} contains other files. Name a new or empty folder.")
    return target
