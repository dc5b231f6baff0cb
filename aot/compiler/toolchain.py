"""Locate and fingerprint the installed compiler, without importing it."""

import platform
import re
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from aot.compiler.c_compiler import describe_cc, find_cc
from aot.compiler.driver.versions import check_version
from aot.compiler.fingerprint import fingerprint
from aot.compiler.packages import (
    DRIVER,
    OWN_FOLDER,
    dsl_dependencies,
    installed_version,
    locate,
    own_files,
)
from aot.compilers.cute.installation import INSTALL, is_installed, native_library
from aot.errors import BuildError, CompatibilityError
from aot.model.arch import HOST, split_arch
from aot.model.digests import digest_json
from aot.model.release import LEAST_TVM_FFI, Platform, least_cuda
from aot.runtime import compatibility

# The CUDA 12 compiler lacks these chips. It would silently compile sm_110 as sm_101.
_CUDA_13_CHIPS = (107, 110)
_FLAVOUR = re.compile(r"_cutlass_ir(?:_version_|\.)cu(\d+)\.")


@dataclass(frozen=True)
class Toolchain:
    """The identity of a compiler installation, which may be on another machine."""

    parts: dict[str, str]  # the inputs that decide an object's bytes
    linker: dict[str, str]  # the further inputs that decide a library's bytes
    platform: Platform
    targets: list[str]

    @property
    def digest(self) -> str:
        return digest_json([self.parts, self.linker])

    def matches(self, wanted: str) -> bool:
        """Return whether `wanted` is its platform's name, or the start of its digest."""
        return wanted == self.platform.name or self.digest.startswith(wanted)

    def __str__(self) -> str:
        built = self.platform
        tvm_ffi = self.linker.get("tvm_ffi", built.tvm_ffi)
        return (
            f"DSL {built.dsl} for CUDA {built.cuda}, tvm-ffi {tvm_ffi}, "
            f"Python {self.parts['python']}, {built.name}, {self.linker['version']}"
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"platform": self.platform._asdict()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Toolchain":
        return cls(data["parts"], data["linker"], Platform(**data["platform"]), data["targets"])


@dataclass(frozen=True)
class Installation:
    """A toolchain on this machine, with the paths of its files."""

    toolchain: Toolchain
    dsl_library: Path  # the flavour that loads
    archive: Path
    tvm_ffi: Path
    cc: list[str]
    checked_at: int  # a file that changed after this is not what the fingerprint says


def installed_targets() -> list[str] | None:
    """Return the architectures that the installed DSL names, or None if there is no DSL."""
    for folder in locate("cutlass"):
        # The enumeration moved from arch.py to enums.py in 4.7.
        paths = (Path(folder, "base_dsl", name) for name in ("enums.py", "arch.py"))
        text = "".join(path.read_text("utf-8") for path in paths if path.is_file())
        if names := re.findall(r"^ +(sm_\d+[af]?) = \(", text, re.M):
            return [HOST, *(name for name in names if not name.startswith("sm_101"))]
    return None


def find_installation() -> Installation:
    """Find this machine's toolchain. Raises `BuildError` if it is absent or not supported."""
    checked_at = time.time_ns()
    version, ffi_version = installed_version("cutlass"), installed_version("tvm_ffi", "_version.py")
    targets, ffi_folders = installed_targets(), locate("tvm_ffi")
    try:
        if is_installed():
            check_version(version)
        if ffi_folders:
            compatibility.check_tvm_ffi(ffi_version, LEAST_TVM_FFI, "building")
    except CompatibilityError as error:
        raise BuildError(str(error)) from None
    if not targets or not ffi_folders:
        raise BuildError(f"the CuTe DSL compiler is not installed here. {INSTALL}")
    dsl, tvm_ffi = Path(locate("cutlass")[0]), Path(ffi_folders[0])
    flavour, library = native_library()
    if flavour < 13:
        targets = [arch for arch in targets if split_arch(arch)[0] not in _CUDA_13_CHIPS]
    archive = dsl.parent.parent / f"cu{flavour}" / "lib" / "libcuda_dialect_runtime_static.a"
    if not archive.is_file():
        raise BuildError(f"the DSL's installation lacks {archive}. {INSTALL}")

    def unused(name: str) -> bool:
        match = _FLAVOUR.match(name)
        return name.endswith(".pyi") or bool(match and int(match[1]) != flavour)

    built_for = Platform(
        machine=platform.machine(),
        cuda=flavour,
        driver=least_cuda(flavour),
        tvm_ffi=LEAST_TVM_FFI,
        dsl=version,
    )
    parts = {
        "dsl": fingerprint([str(dsl), str(archive)], unused),
        "cuda": str(flavour),
        "tvm_ffi": fingerprint([str(tvm_ffi)], unused),
        "dependencies": fingerprint([path for name in dsl_dependencies() for path in locate(name)]),
        "python": "{}.{}".format(*sys.version_info),
        "machine": built_for.machine,
        "driver": fingerprint([str(OWN_FOLDER / part) for part in DRIVER]),
    }
    cc = find_cc()
    toolchain = Toolchain(parts, _linker(cc) | {"tvm_ffi": ffi_version}, built_for, targets)
    return Installation(toolchain, library, archive, tvm_ffi, cc, checked_at)


def _linker(cc: list[str]) -> dict[str, str]:
    linking = own_files("compiler/handler.py", "compiler/**/*.[ch]", lazy=True)
    return describe_cc(cc) | {"dispatch": fingerprint([str(OWN_FOLDER / part) for part in linking])}
