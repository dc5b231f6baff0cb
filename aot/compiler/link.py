"""Linking a kernel's objects and the dispatcher into a library."""

import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from aot import cuda
from aot.arch import HOST
from aot.compiler import table
from aot.compiler.toolchain import Installation, run_cc
from aot.description import Description
from aot.digests import canonical
from aot.errors import BuildError

_EXPORTS = ("launch", "select", "bind", "recorder", "describe")
_FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-shared", "-s"),
    # `defs` turns a missing symbol into an error here, instead of one in production.
    *("-Wl,-z,defs,-z,now,-z,nodelete,-z,noexecstack", "-Wl,--gc-sections,--as-needed"),
    # Only the dispatcher is visible, so two releases of a kernel cannot clash.
    "-Wl,--version-script=exports",
)


def link(installation: Installation, description: Description, objects: Iterable[bytes]) -> bytes:
    gpu = []
    if description.arch != HOST:
        major = installation.toolchain.platform.cuda
        runtimes = cuda.runtime_files(major)
        if not runtimes:
            raise BuildError(f"linking needs libcudart.so.{major}. {cuda.runtime_advice(major)}")
        gpu = ["-DAOT_CUDA", str(installation.archive), runtimes[0]]

    # Every input has a relative name, so no path of this machine gets into the bytes.
    with tempfile.TemporaryDirectory(prefix="aot-link-") as temporary:
        folder = Path(temporary)
        names = []
        for position, data in enumerate(objects):
            names.append(f"{position}.o")
            (folder / names[-1]).write_bytes(data)
        (folder / "objects").write_text("\n".join(names))
        for name in ("dispatch.c", "dispatch.h"):
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
        (folder / "table.c").write_text(table.generate(description))
        (folder / table.DESCRIPTION_FILE).write_bytes(canonical(description.to_json()))
        exports = "".join(f"__tvm_ffi_{name}; " for name in _EXPORTS)
        (folder / "exports").write_text(f"{{ global: {exports}local: *; }};")
        run_cc(
            installation.cc,
            *_FLAGS,
            f"-I{installation.tvm_ffi / 'include'}",
            *("dispatch.c", "table.c", "@objects", *gpu),
            *(f"-L{installation.tvm_ffi / 'lib'}", "-ltvm_ffi", "-lm", "-o", "library.so"),
            cwd=temporary,
        )
        return (folder / "library.so").read_bytes()


def least_glibc(library: bytes) -> str:
    """The newest version of glibc's symbols that a library asks for."""
    versions = re.findall(rb"\0GLIBC_(\d+)\.(\d+)(?:\.\d+)?(?=\0)", library)
    return "{}.{}".format(*max(((int(a), int(b)) for a, b in versions), default=(2, 17)))
