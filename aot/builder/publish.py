"""Write a release to the store: its content first, and then its index."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from aot.base.digests import canonical, digest
from aot.builder.inferred import check_inferred
from aot.builder.plan import Planned, PlannedLibrary
from aot.builder.recorded import pack_recorded
from aot.formats import checksummed
from aot.formats.index import Index, Platform, encode_indexes
from aot.formats.record import Record
from aot.manifest import Manifest, Point
from aot.model.kernel import Kernel, Library
from aot.model.spec import Signature
from aot.store import Store, claims
from aot.store.provenance import Built, encode_recipes
from aot.store.releases import blob_key, index_key, times_key


class Linked(NamedTuple):
    digest: str
    size: int
    glibc: str
    resources: dict[str, list[dict[str, Any]]]  # by object key
    seconds: float  # that its objects took to compile
    limits: dict[str, Any]  # by symbol: see `Signature.limited`


class PlatformBuild(NamedTuple):
    """The libraries of one platform. `linked` describes them, by the keys of their link jobs."""

    platform: Platform
    libraries: Sequence[PlannedLibrary]
    linked: dict[str, Linked]


def ensure(store: Store, key: str, data: bytes) -> None:
    """Write `data` unless the store already has exactly these bytes. This repairs damage too."""
    if store.get(key) != data:
        store.put(key, data)


def publish(
    store: Store,
    builds: Sequence[PlatformBuild],
    record: Record,
    code: Mapping[str, checksummed.Entry],
) -> str | None:
    """Write one release of these platforms, and return its digest.

    Returns None if a library has left the cache since it was linked.
    """
    blobs: dict[tuple[str, str], bytes] = {}
    indexes = {build.platform.name: _index(build, blobs) for build in builds}
    for one in record.compiles:
        if not any(index.platform.serves(one.platform) for index in indexes.values()):
            indexes[one.platform] = Index(Platform(one.platform), {})
    for platform, own in indexes.items():
        if compiles := [one for one in record.compiles if own.platform.serves(one.platform)]:
            part = replace(record, compiles=compiles, skipped=[])
            catalog, files = pack_recorded(part, [code[one.key].payload for one in compiles])
            indexes[platform] = own._replace(recorded=catalog)
            blobs |= {("recorded", name): data for name, data in files.items()}
    index = encode_indexes(list(indexes.values()))
    release = digest(index)
    digests = {key: one.digest for build in builds for key, one in build.linked.items()}
    keys = [library.job.key for build in builds for library in build.libraries]

    def copy(key: str) -> bool:
        entry = checksummed.read_cached(store, key)
        if entry is None or digest(entry.payload) != digests[key]:
            return False
        ensure(store, blob_key(release, "libraries", digests[key]), entry.payload)
        return True

    claims.claim(store, release)
    if not all(store.each(copy, keys)):
        return None
    store.each(lambda blob: ensure(store, blob_key(release, *blob), blobs[blob]), blobs)
    if code:
        seconds = {key: entry.header["seconds"] for key, entry in code.items()}
        checksummed.write(store, times_key(release), {"seconds": seconds})
    ensure(store, index_key(release), index)
    return release


def _index(build: PlatformBuild, blobs: dict[tuple[str, str], bytes]) -> Index:
    """Return a platform's index, and add its files other than the libraries to `blobs`."""
    platform, libraries, linked = build
    kernels: dict[str, Kernel] = {}
    by_kernel: dict[str, list[PlannedLibrary]] = {}
    for library in libraries:
        by_kernel.setdefault(library.manifest.kernel, []).append(library)
    for library in libraries:
        name, size, glibc, resources, _, limits = linked[library.job.key]
        built = (
            Built(
                *(v.point.labels, v.recipe, resources[v.recipe.key], v.check, _basis(v)),
                limits.get(v.recipe.symbol, []),
            )
            for v in library.variants
        )
        recipes = encode_recipes(built, library.manifest.summary)
        blobs["recipes", digest(recipes)] = recipes
        snapshots = (one for v in library.variants for one in (v.snapshot, v.check_snapshot) if one)
        for snapshot in {id(one): one for one in snapshots}.values():
            blobs |= {("sources", name): data for name, data in snapshot.contents.items()}
        kernel = library.manifest.kernel
        if kernel not in kernels:
            variants = [
                (v.point, _signature(v, linked[one.job.key]))
                for one in by_kernel[kernel]
                for v in one.variants
            ]
            if not variants[0][0].variant.signature.args:
                check_inferred(library.manifest, variants)
            signatures = _signatures(variants)
            blobs["signatures", digest(signatures)] = signatures
            kernels[kernel] = _kernel(
                library.manifest, [s for _, s in variants], digest(signatures)
            )
        kernels[kernel].libraries[library.arch] = Library(
            name, size, len(library.variants), digest(recipes), glibc
        )
    return Index(platform, kernels)


def _basis(planned: Planned) -> str | None:
    # A winner's fingerprint is left out, so that equal recipes give one release, tuned or not.
    return None if planned.point.winner else planned.basis


def _signature(planned: Planned, linked: Linked) -> Signature:
    """The manifest's signature, unless the compile found another. Limits alone are left out."""
    found = linked.limits.get(planned.recipe.symbol)
    return (
        Signature.from_json(found) if isinstance(found, dict) else planned.point.variant.signature
    )


def _signatures(variants: Sequence[tuple[Point, Signature]]) -> bytes:
    forms = (canonical([list(point.labels.items()), one.to_json()]) for point, one in variants)
    return b"[" + b",".join(dict.fromkeys(forms)) + b"]"


def _kernel(manifest: Manifest, variants: Sequence[Signature], signatures: str) -> Kernel:
    distinct = {id(one): one for one in variants}.values()
    args = [arg.name for arg in variants[0].call]
    absent = {arg.name for one in distinct for arg in one.absent}
    # With optional tensors, all variants have the same names.
    written = {
        t.name for one in (distinct if absent else variants[:1]) for t in one.tensors if t.out
    }
    return Kernel(
        name=manifest.kernel,
        manifest=manifest.path.name,
        args=args,
        outputs=[name for name in args if name in written],
        optional=tuple(name for name in args if name in absent),
        axes=manifest.axes,
        selectors=manifest.selectors,
        origins=manifest.origins,
        libraries={},
        signatures=signatures,
    )
