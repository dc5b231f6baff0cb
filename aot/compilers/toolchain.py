"""Locate and fingerprint the installed compiler, without importing it."""

import platform
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from aot.base.digests import digest_json
from aot.compilers import cute
from aot.compilers.c_compiler import describe_cc, find_cc
from aot.compilers.cute.installation import INSTALL, check_version, native_library
from aot.compilers.interface import compiler_named
from aot.errors import BuildError, CompatibilityError
from aot.formats.index import LEAST_TVM_FFI, Platform, least_cuda
from aot.formats.keys import LIBRARY_VERSION, OBJECT_VERSION
from aot.inputs.fingerprint import fingerprint
from aot.inputs.packages import (
    OWN_FOLDER,
    dsl_dependencies,
    installed_version,
    locate,
)
from aot.loader import compatibility
from aot.model.arch import HOST, split_arch

# The CUDA 12 compiler lacks these chips. It would silently compile sm_110 as sm_101.
_CUDA_13_CHIPS = (107, 110)


@dataclass(frozen=True)
class Toolchain:
    """The identity of a compiler installation, which may be on another machine."""

    compiler: str
    exact: dict[str, str]  # the compiler's own fields, which a record has too
    parts: dict[str, str]  # those, and the further inputs that decide an object's bytes
    platform: Platform
    # Only CuTe's toolchain builds manifests.
    linker: dict[str, str] = field(default_factory=dict)  # what decides a library's bytes
    targets: list[str] = field(default_factory=list)

    @property
    def digest(self) -> str:
        return digest_json([self.compiler, self.parts, self.linker])

    def matches(self, wanted: str) -> bool:
        """Return whether `wanted` is its platform's name, or the start of its digest."""
        return wanted == self.platform.name or self.digest.startswith(wanted)

    def __str__(self) -> str:
        built = self.platform
        if self.compiler != "cute":
            return f"{self.compiler} {self.parts['version']}, {built.name}"
        tvm_ffi = self.linker.get("tvm_ffi", built.tvm_ffi)
        return (
            f"DSL {built.dsl} for CUDA {built.cuda}, tvm-ffi {tvm_ffi}, "
            f"Python {self.parts['python']}, {built.name}, {self.linker['version']}"
        )


@dataclass(frozen=True)
class Installation:
    """A toolchain on this machine, with the paths of its files."""

    toolchain: Toolchain
    checked_at: int  # a file that changed after this is not what the fingerprint says
    env: dict[str, str]  # for building units
    dsl_library: Path = Path()  # the flavour that loads
    archive: Path = Path()
    tvm_ffi: Path = Path()
    cc: list[str] = field(default_factory=list)


def installed_targets() -> list[str] | None:
    """Return the architectures that the installed DSL names, or None if there is no DSL."""
    for folder in locate("cutlass"):
        # The enumeration moved from arch.py to enums.py in 4.7.
        paths = (Path(folder, "base_dsl", name) for name in ("enums.py", "arch.py"))
        text = "".join(path.read_text("utf-8") for path in paths if path.is_file())
        if names := re.findall(r"^ +(sm_\d+[af]?) = \(", text, re.M):
            return [HOST, *(name for name in names if not name.startswith("sm_101"))]
    return None


def find_installation(name: str = "cute") -> Installation:
    """Find a compiler on this machine. Raises `BuildError` if it is absent or not supported."""
    checked_at, compiler = time.time_ns(), compiler_named(name)
    try:
        if name == "cute":
            return _find_cute(checked_at)
        if not compiler.is_installed():
            raise BuildError(f"the record needs {name}, which is not installed here. Install it.")
        exact = compiler.fingerprint(portable=False)
        version = compiler.fingerprint(portable=True)["version"]
    except CompatibilityError as error:
        raise BuildError(str(error)) from None
    parts = exact | {"version": version, "key": str(compiler.KEY_VERSION)}
    toolchain = Toolchain(name, exact, parts, Platform(platform.machine()))
    return Installation(toolchain, checked_at, compiler.build_variables())


def _find_cute(checked_at: int) -> Installation:
    version, ffi_version = installed_version("cutlass"), installed_version("tvm_ffi", "_version.py")
    targets, ffi_folders = installed_targets(), locate("tvm_ffi")
    if cute.is_installed():
        check_version(version)
    if ffi_folders:
        compatibility.check_tvm_ffi(ffi_version, LEAST_TVM_FFI, "building")
    if not targets or not ffi_folders:
        raise BuildError(f"the CuTe DSL compiler is not installed here. {INSTALL}")
    dsl, tvm_ffi = Path(locate("cutlass")[0]), Path(ffi_folders[0])
    flavour, library = native_library()
    if flavour < 13:
        targets = [arch for arch in targets if split_arch(arch)[0] not in _CUDA_13_CHIPS]
    archive = dsl.parent.parent / f"cu{flavour}" / "lib" / "libcuda_dialect_runtime_static.a"
    if not archive.is_file():
        raise BuildError(f"the DSL's installation lacks {archive}. {INSTALL}")

    built_for = Platform(
        machine=platform.machine(),
        cuda=flavour,
        driver=least_cuda(flavour),
        tvm_ffi=LEAST_TVM_FFI,
        dsl=version,
    )
    exact = cute.fingerprint(portable=False)
    parts = {
        **exact,
        "dependencies": fingerprint([path for name in dsl_dependencies() for path in locate(name)]),
        "python": "{}.{}".format(*sys.version_info),
        "key": f"{OBJECT_VERSION}.{cute.KEY_VERSION}",
    }
    cc, native = find_cc(), str(OWN_FOLDER / "link" / "native")
    linker = {"dispatch": fingerprint([native, str(archive)]), "key": str(LIBRARY_VERSION)}
    linker |= describe_cc(cc) | {"tvm_ffi": ffi_version}
    toolchain = Toolchain("cute", exact, parts, built_for, linker, targets)
    return Installation(
        toolchain, checked_at, cute.build_variables(), library, archive, tvm_ffi, cc
    )
