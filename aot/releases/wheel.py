"""Pack a release as wheels, one for each of its platforms."""

import base64
import hashlib
import json
import os
import re
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from aot.base.digests import is_digest
from aot.errors import UsageError
from aot.formats.index import Index
from aot.loader import cuda
from aot.model.arch import HOST
from aot.releases.packing import Staged, staged
from aot.releases.promote import KeyFiles
from aot.store import WHEEL_FILE, WHEEL_FOLDER, Store, releases, tags
from aot.store.wheels import Wheel

DEFAULT_NAME = "aot-kernels"

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?")
# The normal form of a version in PEP 440, which a wheel's file name must have.
_VERSION = re.compile(
    r"(N!)?N(\.N)*((a|b|rc)N)?(\.postN)?(\.devN)?(\+L(\.L)*)?".replace(
        "L", "(N|[0-9]*[a-z][a-z0-9]*)"
    ).replace("N", "(0|[1-9][0-9]*)")
)
# libcudart needs this much, and no older manylinux tag exists for aarch64.
_OLDEST_GLIBC = (2, 17)


def export_wheels(
    store: Store,
    ref: str,
    folder: str,
    name: str = DEFAULT_NAME,
    version: str | None = None,
    signers: KeyFiles = (),
) -> dict[str, Any]:
    """Write a wheel for each platform of a release into `folder`, which may hold other files.

    Wheel tags cannot tell CUDA flavours apart, so `name` gets a suffix such as `-cu12` if the
    release has several. Raises `UsageError` for a name or a version that pip would not accept.
    """
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a wheel. Use up to 100 letters, digits and ._- that start and "
            "end with a letter or digit."
        )
    name = re.sub(r"[._-]+", "-", name).lower()
    if name == "cute-aot":
        raise UsageError("a wheel named cute-aot would replace this package. Choose another name.")
    if version is not None and not (len(version) <= 64 and _VERSION.fullmatch(version)):
        raise UsageError(
            f"{version!r} is not a version in pip's normal form. Write one such as 1.4, 2.0rc1 or "
            "2027.1.5+abc123, with no v and no leading zeros."
        )
    move = None if is_digest(ref) else tags.read_move(store, f"tags/{tags.check_tag(ref)}/current")
    with staged(store, ref, folder, signers) as release:
        if move and move.release != release.release:
            raise UsageError(f"the tag {ref!r} moved during the export. Run it again.")
        version = version or (_version_at(move.time) if move else f"0+g{release.release[:12]}")
        indexes = release.contents.indexes
        has_flavours = len({index.platform.cuda for index in indexes}) > 1
        planned = {}
        for index in indexes:
            full_name = name + f"-cu{index.platform.cuda}" * has_flavours
            wheel = Wheel(full_name, version, release.release, index.platform.name, release.tags)
            path = os.path.join(os.path.abspath(folder), f"{_stem(wheel)}-{_tag(index)}.whl")
            _check_not_taken(folder, wheel)
            planned[path] = wheel, index
        for path, (wheel, index) in planned.items():
            partial = os.path.join(release.scratch, "wheel")
            _write_archive(partial, _members(wheel, index, release), f"{_stem(wheel)}.dist-info")
            os.replace(partial, path)
    wheels = [
        {"path": path, "name": wheel.name, "platform": wheel.platform}
        for path, (wheel, _) in planned.items()
    ]
    return {
        "release": release.release,
        "tags": release.tags,
        "version": version,
        "wheels": wheels,
        "warnings": release.warnings,
    }


def _version_at(seconds: float) -> str:
    """Return a version that grows with each move of a tag, a rollback included.

    >>> _version_at(1798206674.73525)
    '20261225.135114.735250'
    """
    whole, microseconds = divmod(round(seconds * 10**6), 10**6)
    day, clock = time.strftime("%Y%m%d %H%M%S", time.gmtime(whole)).split()
    return f"{day}.{int(clock)}.{microseconds}"


def _stem(wheel: Wheel) -> str:
    return f"{wheel.name.replace('-', '_')}-{wheel.version}"


def _store_folder(wheel: Wheel) -> str:
    return f"{WHEEL_FOLDER}/{wheel.name.replace('-', '_')}"


def _tag(index: Index) -> str:
    """Libraries use only Python's stable ABI, and find it at run time, so any Python will do."""
    machine = index.platform.machine
    if not re.fullmatch(r"[a-z0-9_]+", machine):
        raise UsageError(f"no wheel tag names the host {machine!r}. Export it to a folder.")
    needs = (one.glibc for kernel in index.kernels.values() for one in kernel.libraries.values())
    versions = [tuple(map(int, re.findall("[0-9]+", need)[:2])) for need in needs]
    major, minor = max([_OLDEST_GLIBC, *versions])
    return f"py3-none-manylinux_{major}_{minor}_{machine}"


def _check_not_taken(folder: str, wheel: Wheel) -> None:
    """pip would not upgrade from one release to another that has the same version."""
    for path in Path(folder).glob(f"{_stem(wheel._replace(version='*'))}-*.whl"):
        if _shortest(path.name.split("-")[1]) != _shortest(wheel.version):
            continue
        held = None
        with suppress(zipfile.BadZipFile, LookupError, ValueError), zipfile.ZipFile(path) as other:
            held = json.loads(other.read(f"{_store_folder(wheel)}/{WHEEL_FILE}"))["release"]
        if held != wheel.release:
            raise UsageError(
                f"{path} holds another release with this name and version. "
                "Give a new --version, or remove that file."
            )


def _shortest(version: str) -> str:
    """Return the one spelling of the versions that pip takes to be equal.

    >>> _shortest("0!1.0.0rc1+a.0"), _shortest("1.0.10")
    ('1rc1+a.0', '1.0.10')
    """
    return re.sub(r"^(?:0!)?([\d!.]+?)(\.0)*(?!\.?\d|!)", r"\1", version)


def _members(wheel: Wheel, index: Index, release: Staged) -> Iterator[tuple[str, bytes]]:
    others = {key for one in release.contents.indexes for key in _code(one, release)}
    others -= set(_code(index, release))
    for key, path in release.files.items():
        if key not in others:
            yield f"{_store_folder(wheel)}/{key}", path.read_bytes()
    yield f"{_store_folder(wheel)}/{WHEEL_FILE}", wheel.encode()
    yield f"{_stem(wheel)}.dist-info/METADATA", _lines(_metadata(wheel, index))
    header = "Wheel-Version: 1.0", "Generator: cute-aot", "Root-Is-Purelib: false"
    yield f"{_stem(wheel)}.dist-info/WHEEL", _lines([*header, f"Tag: {_tag(index)}"])


def _code(index: Index, release: Staged) -> Iterator[str]:
    """Yield the keys of the files that hold a platform's machine code."""
    for kernel in index.kernels.values():
        for library in kernel.libraries.values():
            yield releases.blob_key(release.release, "libraries", library.digest)
    if catalog := release.contents.catalogs.get(index.platform.name):
        yield from (releases.blob_key(release.release, "recorded", one) for one in catalog.packs)


def _metadata(wheel: Wheel, index: Index) -> Iterator[str]:
    platform = index.platform
    yield from ("Metadata-Version: 2.1", f"Name: {wheel.name}", f"Version: {wheel.version}")
    yield f"Summary: cute-aot release {wheel.release} for {wheel.platform}"
    yield "Requires-Python: >=3.10"
    if index.kernels and (least := re.match(r"[0-9]+\.[0-9]+\.[0-9]+", platform.tvm_ffi)):
        yield f"Requires-Dist: apache-tvm-ffi~={least[0]}"
    # An extra, because torch and JAX bring a libcudart of their own, and pin it.
    if any(arch != HOST for kernel in index.kernels.values() for arch in kernel.libraries):
        yield "Provides-Extra: cuda"
        yield f'Requires-Dist: {cuda.runtime_package(platform.cuda)}; extra == "cuda"'


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _write_archive(path: str, members: Iterable[tuple[str, bytes]], dist_info: str) -> None:
    """Write the members and their RECORD. Nothing is compressed: builds of zlib differ in that."""
    record = []
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED) as archive:

        def add(name: str, data: bytes) -> None:
            entry = zipfile.ZipInfo(name)  # dated 1980-01-01
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data)

        for name, data in members:
            add(name, data)
            checksum = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            record.append(f"{name},sha256={checksum.decode()},{len(data)}")
        add(f"{dist_info}/RECORD", _lines([*record, f"{dist_info}/RECORD,,"]))
