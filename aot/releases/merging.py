"""Join a new release with what an older one has beyond it, for `--keep-rest`. Nothing compiles."""

import json
from typing import Any

from aot.base.digests import canonical, digest
from aot.builder.publish import ensure
from aot.builder.recorded import pack_recorded
from aot.errors import UsageError
from aot.formats import checksummed
from aot.formats.index import Index, Platform, encode_indexes
from aot.formats.record import Record, merge
from aot.measure.results import results_prefix
from aot.model.kernel import Kernel
from aot.model.labels import spell
from aot.store import Store, claims, releases
from aot.store.contents import Contents, Part, part_blobs, read_code
from aot.store.provenance import differences

_Blob = tuple[str, str]
# What callers rely on, which all of a kernel's libraries must share. An axis may differ in values.
_INTERFACE = [
    name
    for name in Kernel._fields
    if name not in ("manifest", "origins", "libraries", "signatures")
]


def merge_releases(store: Store, new: str, old: str) -> tuple[str, list[str]]:
    """Publish `new` with the libraries and recorded kernels that only `old` has.

    Returns its digest, and warnings. Raises `UsageError` if the two cannot be one release.
    """
    claims.claim(store, old)
    merger = _Merger(store, new, old)
    indexes = merger.indexes()
    index = encode_indexes(indexes)
    release = digest(index)
    if release != new:
        claims.claim(store, release)
        merger.write(release, indexes)
        ensure(store, releases.index_key(release), index)
    return release, list(dict.fromkeys(merger.warnings))


class _Merger:
    def __init__(self, store: Store, new: str, old: str) -> None:
        self._store, self._new, self._old = store, new, old
        self._contents = {release: Contents(store, release) for release in (old, new)}
        # Each library with the release that it comes from, by platform, kernel and architecture.
        self._parts = {
            (part.platform.name, part.kernel.name, part.arch): (release, part)
            for release, contents in self._contents.items()
            for part in contents.parts
        }
        self._made: dict[_Blob, bytes] = {}
        self.warnings: list[str] = []

    def indexes(self) -> list[Index]:
        before, after = (
            {index.platform.name: index for index in self._contents[release].indexes}
            for release in (self._old, self._new)
        )
        merged = []
        for name, index in (before | after).items():
            if not index.platform.cuda and any(
                one.startswith(f"{name}-") for one in before | after
            ):
                continue  # Its recorded kernels go to that host's other platforms.
            was = before.get(name, index)
            kernels = {
                kernel: self._kernel(name, was.kernels.get(kernel, one), one)
                for kernel, one in (was.kernels | index.kernels).items()
            }
            platform = index.platform
            if kernels != index.kernels:
                platform = _strictest(platform, was.platform)
            merged.append(Index(platform, kernels, self._recorded(platform)))
        _check_platforms(merged)
        self._note_older_code()
        return merged

    def _kernel(self, platform: str, was: Kernel, now: Kernel) -> Kernel:
        kept = [arch for arch in was.libraries if arch not in now.libraries]
        if not kept:
            return now
        for part in _INTERFACE:
            old, new = getattr(was, part), getattr(now, part)
            if old != new and not (part == "axes" and list(old) == list(new)):
                raise UsageError(
                    f"--keep-rest cannot keep {now.name} for {', '.join(kept)}, because of a "
                    f"change to its {part}. Build it for every architecture. The tag did not move."
                )
        libraries = was.libraries | now.libraries
        if libraries == was.libraries:
            return was
        variants = [v for arch in kept for v in self._parts[platform, now.name, arch][1].variants]
        labels = {canonical(list(built.labels.items())) for built in variants}
        forms = self._signatures(self._new, now)
        forms += [one for one in self._signatures(self._old, was) if canonical(one[0]) in labels]
        signatures = b"[" + b",".join(dict.fromkeys(map(canonical, forms))) + b"]"
        self._made["signatures", digest(signatures)] = signatures
        axes = {}
        for axis, own in now.axes.items():
            used = (built.labels[axis] for built in variants)
            axes[axis] = list({spell(label): label for label in (*own, *used)}.values())
        return now._replace(libraries=libraries, axes=axes, signatures=digest(signatures))

    def _signatures(self, release: str, kernel: Kernel) -> list[Any]:
        """Return each distinct pair of labels and signature."""
        data = releases.read_blob(self._store, release, "signatures", kernel.signatures)
        return list(json.loads(data))

    def _recorded(self, platform: Platform) -> str | None:
        """Pack both releases' recorded kernels, as a build of both records would."""
        records = []
        code: dict[str, bytes] = {}
        for release, contents in self._contents.items():
            catalogs = (one for name, one in contents.catalogs.items() if platform.serves(name))
            if not (catalog := next(catalogs, None)):
                continue
            code |= read_code(self._store, release, catalog)
            data = releases.read_blob(self._store, release, "recorded", catalog.record)
            records.append(Record.decode(data, f"the record of {release[:12]}"))
        if not records:
            return None
        record = merge(records)
        packed = pack_recorded(record, [code[one.key] for one in record.compiles])
        self._made |= {("recorded", name): data for name, data in packed.blobs.items()}
        return packed.catalog

    def _note_older_code(self) -> None:
        """Warn where one kernel would now run code from two versions of its source."""
        changed = {
            part.kernel.name
            for part in self._contents[self._old].parts
            if _is_edited(part, self._parts[part.platform.name, part.kernel.name, part.arch][1])
        }
        for (platform, kernel, arch), (release, _) in self._parts.items():
            if release == self._old and kernel in changed:
                self.warnings.append(
                    f"{kernel} has changed, and keeps its earlier code for {arch} on {platform}."
                )

    def write(self, release: str, indexes: list[Index]) -> None:
        """Write every file of the merged release but its index."""
        store = self._store
        origins = {blob: owner for owner, part in self._parts.values() for blob in part_blobs(part)}

        def write_blob(blob: _Blob) -> None:
            data = self._made.get(blob) or releases.read_blob(store, origins[blob], *blob)
            ensure(store, releases.blob_key(release, *blob), data)

        def copy_results(item: tuple[str, Part]) -> None:
            owner, part = item
            for entry in store.scan(results_prefix(owner, part.library, "verify")):
                key = entry.key.replace(owner, release, 1)
                if store.get(key) is None and (found := checksummed.read_cached(store, entry.key)):
                    checksummed.write(store, key, *found)

        # A kernel whose libraries come from both releases has a new list of signatures.
        used = {kernel.signatures for index in indexes for kernel in index.kernels.values()}
        blobs = {*origins, *self._made}
        store.each(write_blob, [one for one in blobs if one[0] != "signatures" or one[1] in used])
        store.each(copy_results, self._parts.values())
        seconds: dict[str, float] = {}
        for one in self._contents:
            seconds |= releases.read_times(one, store.get(releases.times_key(one)))
        if seconds:
            checksummed.write(store, releases.times_key(release), {"seconds": seconds})


def _is_edited(was: Part, now: Part) -> bool:
    before = {spell(built.labels): built.recipe for built in was.variants}
    pairs = ((before.get(spell(built.labels)), built.recipe) for built in now.variants)
    return was.library.digest != now.library.digest and any(
        old and differences(old, new) for old, new in pairs
    )


def _strictest(new: Platform, old: Platform) -> Platform:
    """Return a platform with the needs of both."""

    def later(*versions: str) -> str:
        return max(versions, key=lambda text: [int(n) for n in text.split(".") if n.isdigit()])

    if new == old:
        return new
    driver, tvm_ffi = later(new.driver, old.driver), later(new.tvm_ffi, old.tvm_ffi)
    return new._replace(driver=driver, tvm_ffi=tvm_ffi)


def _check_platforms(indexes: list[Index]) -> None:
    """Loaders and commands rely on each platform of a release having the same variants."""

    def outline(index: Index, name: str) -> object:
        if kernel := index.kernels.get(name):
            counts = {arch: library.variants for arch, library in kernel.libraries.items()}
            return kernel.args, kernel.outputs, kernel.selectors, kernel.axes, counts
        return None

    for name in {name: None for index in indexes for name in index.kernels}:
        if any(outline(index, name) != outline(indexes[0], name) for index in indexes):
            options = " ".join(f"--toolchain {index.platform.name}" for index in indexes)
            raise UsageError(
                f"--keep-rest would leave {name} with different variants on different platforms. "
                f"Build it for all of them, with {options}. The tag did not move."
            )
