"""Link a kernel's objects and the dispatcher into a library."""

import re
import shutil
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

from aot.compiler import table
from aot.compiler.c_compiler import run_cc
from aot.compiler.toolchain import Installation
from aot.errors import BuildError
from aot.model.arch import HOST
from aot.model.description import Description
from aot.model.digests import canonical
from aot.model.release import least_cuda
from aot.runtime import cuda

_EXPORTS = (
    *(f"__tvm_ffi_{name}" for name in ("launch", "select", "bind", "recorder", "describe")),
    *("aot_bridge1_end", "aot_bridge1_wrap", "aot_bridge2_wrap"),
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
_compiled: dict[tuple[str, bool], list[bytes]] = {}


def fixed_objects(
    installation: Installation, arch: str, scratch: Path | None = None
) -> list[bytes]:
    """Compile the C files that every library has, once. That takes longer than most links."""
    key = installation.toolchain.digest, arch == HOST
    with _lock:
        if key not in _compiled:
            with tempfile.TemporaryDirectory(prefix="aot-link-", dir=scratch) as folder:
                sources = [f"{name}.c" for name in _FIXED]
                for name in (*sources, *(header.name for header in _NATIVE.glob("*.h"))):
                    shutil.copyfile(_NATIVE / name, Path(folder, name))
                gpu = [] if arch == HOST else ["-DAOT_CUDA"]
                run_cc(installation.cc, *_compiling(installation), *gpu, "-c", *sources, cwd=folder)
                _compiled[key] = [Path(folder, f"{name}.o").read_bytes() for name in _FIXED]
        return _compiled[key]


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
    with tempfile.TemporaryDirectory(prefix="aot-link-") as temporary:
        folder = Path(temporary)
        names = []
        for position, data in enumerate([*fixed_objects(installation, description.arch), *objects]):
            names.append(f"{position}.o")
            (folder / names[-1]).write_bytes(data)
        (folder / "objects").write_text("\n".join(names))
        shutil.copyfile(_NATIVE / "dispatch.h", folder / "dispatch.h")
        (folder / "table.c").write_text(table.generate(description))
        (folder / table.DESCRIPTION_FILE).write_bytes(canonical(description.to_json()))
        exports = "".join(f"{name}; " for name in _EXPORTS)
        (folder / "exports").write_text(f"{{ global: {exports}local: *; }};")
        run_cc(
            installation.cc,
            *(*_compiling(installation), *_LINK, "table.c", "@objects", *gpu),
            *(f"-L{installation.tvm_ffi / 'lib'}", "-ltvm_ffi", "-lm", "-o", "library.so"),
            cwd=temporary,
        )
        return (folder / "library.so").read_bytes()


def least_glibc(library: bytes) -> str:
    """Return the oldest glibc that has every symbol version which a library needs."""
    versions = re.findall(rb"\0GLIBC_(\d+)\.(\d+)(?:\.\d+)?(?=\0)", library)
    return "{}.{}".format(*max(((int(a), int(b)) for a, b in versions), default=(2, 17)))
