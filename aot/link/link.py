"""Link a kernel's objects and the dispatcher into a library."""

import io
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from aot.base.atomic import write_file
from aot.base.digests import canonical
from aot.compilers.c_compiler import run_cc
from aot.compilers.toolchain import Installation
from aot.errors import AotError, BuildError
from aot.formats import checksummed
from aot.formats.index import least_cuda
from aot.link import table
from aot.loader import cuda
from aot.model.arch import HOST
from aot.model.description import Description
from aot.store import cache_home

_EXPORTS = (
    *(f"__tvm_ffi_{name}" for name in ("launch", "select", "bind", "recorder", "describe")),
    *("aot_bridge1_end", "aot_bridge2_wrap"),
)
_NATIVE = Path(__file__).parent / "native"
# The C files that are the same in every library.
_FIXED = ("dispatch", "bridge", "libm", "cuda_errors")
_COMPILE = ("-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-ffunction-sections")
_LINK = (
    *("-shared", "-s"),
    # `defs` turns a missing symbol into an error here, instead of one in production.
    *("-Wl,-z,defs,-z,now,-z,nodelete,-z,noexecstack", "-Wl,--gc-sections,--as-needed"),
    # Only the dispatcher is visible, so two releases of a kernel cannot clash.
    "-Wl,--version-script=exports",
)

_lock = threading.Lock()
_compiled: dict[str, list[bytes]] = {}


def fixed_objects(
    installation: Installation, arch: str, scratch: Path | None = None
) -> list[bytes]:
    """Compile the C files that every library has. That takes longer than most links.

    The objects are kept in memory, and in the user's cache folder for later builds.
    """
    key = f"dispatchers/{installation.toolchain.digest}-{'host' if arch == HOST else 'gpu'}"
    with _lock:
        if key not in _compiled:
            _compiled[key] = _recall(key) or _remember(key, _compile(installation, arch, scratch))
        return _compiled[key]


def _compile(installation: Installation, arch: str, scratch: Path | None) -> list[bytes]:
    with tempfile.TemporaryDirectory(prefix="aot-link-", dir=scratch) as folder:
        sources = [f"{name}.c" for name in _FIXED]
        for name in (*sources, *(header.name for header in _NATIVE.glob("*.h"))):
            shutil.copyfile(_NATIVE / name, Path(folder, name))
        gpu = [] if arch == HOST else ["-DAOT_CUDA"]
        run_cc(installation.cc, *_compiling(installation), *gpu, "-c", *sources, cwd=folder)
        return [Path(folder, f"{name}.o").read_bytes() for name in _FIXED]


def _recall(key: str) -> list[bytes] | None:
    if home := cache_home():
        with suppress(OSError, AotError):
            header, data = checksummed.decode(key, Path(home, key).read_bytes())
            return list(map(io.BytesIO(data).read, header["sizes"]))
    return None


def _remember(key: str, objects: list[bytes]) -> list[bytes]:
    if home := cache_home():
        data = checksummed.encode(key, {"sizes": list(map(len, objects))}, b"".join(objects))
        with suppress(OSError):
            write_file(os.path.join(home, key), data, mode=0o600)
    return objects


def _compiling(installation: Installation) -> list[str]:
    return [*_COMPILE, f"-I{installation.tvm_ffi / 'include'}"]


def link(installation: Installation, description: Description, objects: Iterable[bytes]) -> bytes:
    """Return the shared library. Raises `BuildError` if libcudart is absent, or linking fails."""
    gpu = []
    if description.arch != HOST:
        major = installation.toolchain.platform.cuda
        runtimes = cuda.runtime_files(major)
        if not runtimes:
            raise BuildError(f"linking needs libcudart.so.{major}. {cuda.runtime_advice(major)}")
        if major == 12 and b"\0cudaLibraryLoadData\0" not in Path(runtimes[0]).read_bytes():
            raise BuildError(
                f"linking needs the runtime of CUDA {least_cuda(major)} or later, and "
                f"{runtimes[0]} is older. {cuda.runtime_advice(major)}"
            )
        gpu = ["-Wl,--wrap=cudaLaunchKernelExC", str(installation.archive), runtimes[0]]

    # Every input has a relative name, so no path of this machine gets into the bytes.
    with (
        tempfile.TemporaryDirectory(prefix="aot-link-") as scratch,
        ThreadPoolExecutor(1) as side,
    ):
        folder, cc = Path(scratch), partial(run_cc, installation.cc, cwd=scratch)
        shutil.copyfile(_NATIVE / "dispatch.h", folder / "dispatch.h")
        (folder / "table.c").write_text(table.generate(description))
        (folder / table.DESCRIPTION_FILE).write_bytes(canonical(description.to_json()))
        # `objects` may still be in the making, so the table compiles meanwhile.
        compiled = side.submit(cc, *_compiling(installation), "-pipe", "-c", "table.c")
        _write_objects(folder, chain(fixed_objects(installation, description.arch), objects))
        exports = "".join(f"{name}; " for name in _EXPORTS)
        (folder / "exports").write_text(f"{{ global: {exports}local: *; }};")
        compiled.result()
        libraries = f"-L{installation.tvm_ffi / 'lib'}", "-ltvm_ffi", "-lm"
        cc(*_LINK, "table.o", "@objects", *gpu, *libraries, "-o", "library.so")
        return (folder / "library.so").read_bytes()


def merge(installation: Installation, objects: Iterable[bytes]) -> bytes:
    """Return one object that holds all of these. Raises `BuildError` if linking fails."""
    with tempfile.TemporaryDirectory(prefix="aot-link-") as folder:
        _write_objects(Path(folder), objects)
        run_cc(installation.cc, "-r", "-nostdlib", "@objects", "-o", "part.o", cwd=folder)
        return Path(folder, "part.o").read_bytes()


def _write_objects(folder: Path, objects: Iterable[bytes]) -> None:
    with (folder / "objects").open("w") as listing:
        for position, data in enumerate(objects):
            (folder / f"{position}.o").write_bytes(data)
            listing.write(f"{position}.o\n")


def least_glibc(library: bytes) -> str:
    """Return the oldest glibc that has every symbol version which a library needs."""
    # A pattern that starts with a rare byte is searched for several times as quickly.
    versions = re.findall(rb"GLIBC_(?<=\0GLIBC_)(\d+)\.(\d+)(?:\.\d+)?(?=\0)", library)
    return "{}.{}".format(*max(((int(a), int(b)) for a, b in versions), default=(2, 17)))
