"""Encode and decode a release's index, which lists its kernels and their libraries.

Its parts are named tuples, as importing `dataclasses` would add a quarter to a loader's start.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, get_origin

from aot.base.codec import check_format, decoding
from aot.base.digests import canonical, digest, is_digest
from aot.errors import IntegrityError, NotFoundError
from aot.model.arch import find_arch
from aot.model.kernel import Kernel, Library

FORMAT = 5
# Every tvm-ffi function that a library calls is in this version.
LEAST_TVM_FFI = "0.1.11"


class Platform(NamedTuple):
    """The host and CUDA flavour that libraries were built for, and what they need there."""

    machine: str
    # The rest is CuTe's, and is empty if the platform has only other compilers' recorded kernels.
    cuda: int = 0
    driver: str = ""  # the least CUDA version of the driver, and of libcudart
    tvm_ffi: str = ""  # the least version
    dsl: str = ""

    @property
    def name(self) -> str:
        """The host and flavour, as in `x86_64-cu13`."""
        return f"{self.machine}-cu{self.cuda}" if self.cuda else self.machine

    def serves(self, name: str) -> bool:
        """Return whether what was recorded for the platform `name` belongs to this one."""
        return name in (self.name, self.machine)


# A quoted name here would make `typing` start Python's compiler, which costs a loader 1.5 ms.
T = TypeVar("T", Library, Kernel, Platform)


def least_cuda(flavour: int) -> str:
    """Return the oldest CUDA driver and runtime that a flavour's libraries work with.

    The DSL's launch code calls `cudaLibraryLoadData` and others that are new in 12.8. Cubins need
    no PTX compiler, so they add no limit within their major version.

    >>> least_cuda(12), least_cuda(13)
    ('12.8', '13.0')
    """
    return "12.8" if flavour == 12 else f"{flavour}.0"


class Index(NamedTuple):
    """The kernels of a release for one platform."""

    platform: Platform
    kernels: dict[str, Kernel]
    recorded: str | None = None  # the digest of the catalog of its recorded kernels

    def encode(self) -> bytes:
        """Return the index file of a release that has only this platform."""
        return encode_indexes([self])

    def to_json(self) -> dict[str, Any]:
        kernels = [
            {
                **{k: v for k, v in kernel._asdict().items() if v != Kernel._field_defaults.get(k)},
                # Canonical JSON sorts keys, and the order of axes matters to people.
                "axes": list(kernel.axes.items()),
                "libraries": {arch: one._asdict() for arch, one in kernel.libraries.items()},
            }
            for _, kernel in sorted(self.kernels.items())
        ]
        recorded = {"recorded": self.recorded} if self.recorded else {}
        return {"platform": self.platform._asdict(), "kernels": kernels, **recorded}


def encode_indexes(indexes: Sequence[Index]) -> bytes:
    """Return the index file of a release. The order of `indexes` does not change it."""
    items = [index.to_json() for index in sorted(indexes, key=lambda one: one.platform.name)]
    return canonical({"format": FORMAT, "platforms": items})


def decode_indexes(data: bytes, release: str) -> list[Index]:
    """Return the index of each platform of a release. All of them have the same kernels.

    Raises `IntegrityError` if `data` is damaged, and `CompatibilityError` for a newer format.
    """
    what = f"the index of release {release[:12]}"
    verify(data, release, what)
    with decoding(what, "Build it again."):
        document = json.loads(data)
        check_format(document["format"], FORMAT, what)
        if document["format"] < FORMAT:
            from aot.formats import upgrade

            document = upgrade.index(document)
        indexes = [
            Index(
                _typed(Platform(**item["platform"])),
                {kernel["name"]: _kernel(kernel) for kernel in item["kernels"]},
                item.get("recorded"),
            )
            for item in document["platforms"]
        ]
        kernels, names = indexes[0].kernels.keys(), {index.platform.name for index in indexes}
        if len(names) < len(indexes) or any(one.kernels.keys() != kernels for one in indexes):
            raise ValueError("its platforms repeat, or differ in their kernels")
        if not all(one.recorded is None or is_digest(one.recorded) for one in indexes):
            raise ValueError("its catalog has no digest")
        return indexes


def find_index(indexes: Sequence[Index], platform: str | None) -> Index:
    """Return the index of the named platform, or the first for None. Raises `NotFoundError`."""
    for index in indexes:
        if platform in (None, index.platform.name):
            return index
    names = ", ".join(index.platform.name for index in indexes)
    raise NotFoundError(f"the release has no platform {platform!r}. Choose from: {names}.")


def _kernel(item: dict[str, Any]) -> Kernel:
    libraries = {arch: _typed(Library(**library)) for arch, library in item["libraries"].items()}
    kernel = _typed(Kernel(**{**item, "axes": dict(item["axes"]), "libraries": libraries}))
    names = (*kernel.args, *kernel.axes, *kernel.origins.values())
    if not (
        all(find_arch(arch) == arch for arch in libraries)
        and all(is_digest(lib.digest) and is_digest(lib.recipes) for lib in libraries.values())
        and is_digest(kernel.signatures)
        and all(0 < lib.variants < 2**31 for lib in libraries.values())
        and all(isinstance(name, str) for name in names)
        and all(isinstance(labels, list) and labels for labels in kernel.axes.values())
        and {dict, list}.isdisjoint(type(one) for labels in kernel.axes.values() for one in labels)
        and {*kernel.selectors, *kernel.origins.values()} <= set(kernel.axes)
        and {*kernel.outputs, *kernel.optional} <= set(kernel.args)
    ):
        raise ValueError(f"the parts of {kernel.name!r} disagree")
    return kernel


def _typed(record: T) -> T:
    for name, kind in type(record).__annotations__.items():
        expected: Any = get_origin(kind) or kind
        if not isinstance(getattr(record, name), expected):
            raise TypeError(f"{name} has the wrong type")
    return record


def verify(data: bytes, expected: str, what: str) -> bytes:
    actual = digest(data)
    if actual != expected:
        raise IntegrityError(
            f"{what} is damaged: its digest is {actual[:12]}, and should be {expected[:12]}. "
            "Run the build that made it again, which rewrites it, or restore it from a backup."
        )
    return data
