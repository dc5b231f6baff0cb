"""Locate and fingerprint the installed DSL, whether or not it has been imported."""

import os
import platform
import re
import sys
from pathlib import Path

from aot.compilers.interface import Fields
from aot.errors import CompatibilityError
from aot.inputs.fingerprint import fingerprint as digest_files
from aot.inputs.packages import installed_version, locate, parse_version

INSTALL = "Install cute-aot with its `build` extra: pip install '.[build]'."
_LIBRARY = re.compile(r"_cutlass_ir\.cu(\d+)\..*")


def is_installed() -> bool:
    """Return whether any version of the DSL is installed, supported or not."""
    return any(Path(folder, "cute").is_dir() for folder in locate("cutlass"))


def native_library() -> tuple[int, Path]:
    """Return the CUDA flavour and the library that the DSL has loaded, or will load.

    That is the newest flavour that the driver, if there is one, can run.
    """
    if loaded := sys.modules.get("cutlass._mlir._mlir_libs._cutlass_ir"):
        paths, driver = [Path(str(loaded.__file__))], None
    else:
        from aot.loader.cuda import driver_version

        folders = (Path(folder, "_mlir", "_mlir_libs") for folder in locate("cutlass")[:1])
        paths = [path for folder in folders for path in folder.glob("_cutlass_ir.cu*.so")]
        driver = driver_version()
    found = [(int(match[1]), path) for path in paths if (match := _LIBRARY.match(path.name))]
    if usable := [one for one in found if driver is None or one[0] <= driver // 1000]:
        return max(usable)
    raise CompatibilityError(f"no CUDA flavour of the installed DSL suits this driver. {INSTALL}")


def fingerprint(portable: bool) -> Fields:
    check_version(version := installed_version("cutlass"))
    (flavour, library), machine = native_library(), platform.machine()
    dsl, tvm_ffi = [str(library.parents[2])], locate("tvm_ffi")
    if portable:
        # One release of the DSL has another native library for each Python, from the same sources.
        return {
            "dsl": _python_files(dsl),
            "tvm_ffi": _python_files(tvm_ffi),
            "machine": machine,
            "version": version,
            "platform": f"{machine}-cu{flavour}",
        }

    def is_unused(name: str) -> bool:
        return name.endswith(".pyi") or (bool(_LIBRARY.match(name)) and name != library.name)

    return {
        "dsl": f"#{digest_files(dsl, is_unused)}",
        "tvm_ffi": f"#{digest_files(tvm_ffi)}",
        "machine": machine,
    }


def _python_files(folders: tuple[str, ...] | list[str]) -> str:
    paths = [os.path.join(top, one) for top in folders for one in sorted(os.listdir(top))]
    return f"#{digest_files([path for path in paths if not _is_other(path)], _is_other)}"


def _is_other(path: str) -> bool:
    name = os.path.basename(path)
    # Each installed flavour, loaded or not, adds a file that holds only its version.
    is_unread = name.startswith(("__pycache__", "_cutlass_ir_version_"))
    return is_unread or ("." in name and not name.endswith(".py"))


OLDEST = (4, 6, 2)
NEWEST_SERIES = (4, 9)
SUPPORTED = "{}.{}.{} to {}.{}".format(*OLDEST, *NEWEST_SERIES)
# `HardwareInfo` compiles an empty kernel in this module, and reads its cubin back.
PROBE_MODULE = "cutlass.utils.hardware_info"


def check_version(version: str) -> None:
    """Raise `CompatibilityError` unless this version of the DSL is supported.

    >>> check_version("4.8.0")
    """
    if not (parse_version(version) >= OLDEST and parse_version(version)[:2] <= NEWEST_SERIES):
        raise unsupported(version)


def unsupported(version: str, reason: str = "") -> CompatibilityError:
    """Return the error for a DSL that cute-aot cannot use, with the `reason` if there is one."""
    major, minor = NEWEST_SERIES
    wanted = "nvidia-cutlass-dsl>={}.{}.{},<{}.{}".format(*OLDEST, major, minor + 1)
    return CompatibilityError(
        f"CuTe DSL {version} is not supported{reason and f' ({reason})'}. cute-aot works with "
        f"NVIDIA's releases {SUPPORTED}. Run `pip install '{wanted}'`, or upgrade cute-aot."
    )
