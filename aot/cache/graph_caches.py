"""Carry libraries' own caches from a record to the machines that serve a release.

No worker can make them again, and each library keys its own. So they are used only under a pin,
which covers what those keys leave out. A new node then does what a restart of the recording node
would.
"""

import ctypes
import functools
import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from aot.base.atomic import write_file
from aot.base.digests import canonical, digest, digest_json
from aot.cache import PREPARED_VARIABLE
from aot.cache.release import ServedRelease
from aot.compilers.interface import as_result, compiler_named
from aot.errors import CompatibilityError
from aot.formats import explain
from aot.formats.artifact import Files
from aot.formats.record import RecordedCompile, pack_unit
from aot.model.arch import HOST
from aot.store.base import check_key


def _add_files(top: str, files: Files) -> None:
    for path, data in files.items():
        write_file(f"{top}/{check_key(path)}", data, if_absent=True)


def _add_folders(top: str, files: Files) -> None:
    """DeepGEMM fails on a kernel's folder that is not whole, so each appears in one step."""
    os.makedirs(f"{top}/cache", exist_ok=True)
    with tempfile.TemporaryDirectory(dir=top) as staged:
        _add_files(staged, files)
        for folder in Path(staged).glob("cache/*"):
            (folder / ".committed").touch()
            with suppress(OSError):  # It is there already.
                folder.rename(f"{top}/cache/{folder.name}")


def _deep_gemm(setting: str) -> str | None:
    return os.environ.get(f"DG_JIT_{setting}", os.environ.get(f"DJ_JIT_{setting}"))


def _nvcc_pin() -> dict[str, str]:
    nvcc: Any = compiler_named("nvcc")
    return dict(nvcc.pin(_deep_gemm("NVCC_COMPILER")))


class _Library(NamedTuple):
    variable: str  # that names its folder
    folder: Callable[[Any], str]  # from the module that `startup.GRAPH_CACHES` names
    kept: str  # a pattern of the paths in it that travel
    add: Callable[[str, Files], None] = _add_files
    own_pin: Callable[[], dict[str, str]] = dict


# Triton's folder, which may lie inside either, does not travel: its own key misses inputs.
_LIBRARIES = {
    # A graph's key has the graph, its inputs, torch's settings and torch's own source.
    "torch": _Library(
        "TORCHINDUCTOR_CACHE_DIR",
        lambda module: module.cache_dir(),
        r"(fxgraph|aotautograd)/.*|\w\w/\w+\.(py|best_config)",
    ),
    # vLLM's key has its configuration, its variables and the files that were traced. A model's
    # description is keyed by its module's content. The key's factors may hold secrets.
    "vllm": _Library(
        "VLLM_CACHE_ROOT",
        lambda module: module.VLLM_CACHE_ROOT,
        r"(torch_compile_cache|modelinfos)/(?!.*(triton(_cache)?/|locks/|cache_key_factors)).*",
    ),
    # A kernel's key has its source, its options and DeepGEMM's own headers. The record has these
    # compiles too, but DeepGEMM asks for hundreds in turn, and each hit would start a process.
    "DeepGEMM": _Library(
        "DG_JIT_CACHE_DIR",
        lambda module: (_deep_gemm("CACHE_DIR") or os.path.expanduser("~/.dj")).partition(":")[0],
        r"cache/[^/]+/kernel\.(cu|cubin)",
        _add_folders,
        _nvcc_pin,
    ),
}
# These reach the Triton kernels inside a graph, and are in neither library's key.
_SETTINGS = re.compile(r"(TRITON|FLA|PTXAS)_(?!.*(DIR|HOME|PATH|CACHE|PRINT))\w+")


def note_pin(name: str) -> None:
    """Leave this process's pin beside the library's folder, for `collect`."""
    if folder := os.environ.get(PREPARED_VARIABLE):
        with suppress(CompatibilityError):  # What has no pin does not travel.
            pin = _pin() | _LIBRARIES[name].own_pin()
            write_file(f"{folder}/{name}.pin", canonical(pin), if_absent=True)


def collect(folder: str) -> Iterator[RecordedCompile]:
    for name, library in _LIBRARIES.items():
        top, pin_file = Path(folder, library.variable), Path(folder, f"{name}.pin")
        paths = {str(path.relative_to(top)): path for path in top.rglob("*") if path.is_file()}
        files = {k: path.read_bytes() for k, path in paths.items() if re.fullmatch(library.kept, k)}
        files = {k: data for k, data in files.items() if "/." not in k}  # half-written ones
        if files and pin_file.exists():
            pin = json.loads(pin_file.read_bytes())
            key = digest_json([name, pin, {path: digest(data) for path, data in files.items()}])
            place = name, _kernel(name), HOST, platform.machine()
            yield RecordedCompile(key, *place, pack_unit(as_result(files)), [{}], pin)


def restore(name: str, module: Any, release: ServedRelease) -> str | None:
    """Add the release's files to the library's folder. If their pin differs, say how."""
    if not (entries := release.named(_kernel(name))):
        return None
    library = _LIBRARIES[name]
    top, pin = library.folder(module), _pin() | library.own_pin()
    if not (fitting := [one for one in entries if one.inputs == pin]):
        return explain.difference(pin, [one.inputs for one in entries])
    for entry in fitting:
        if not os.path.exists(done := f"{top}/.aot-{entry.key}"):
            library.add(top, release.files(entry))
            write_file(done, b"")
    return None


def _kernel(name: str) -> str:
    return f"{name}'s cache"


@functools.cache
def _pin() -> dict[str, str]:
    settings = {name: value for name, value in os.environ.items() if _SETTINGS.fullmatch(name)}
    packages = _packages()
    return {
        "packages": f"#{digest_json(packages)}",
        **{f"package {name}": f"#{one[:16]}" for name, one in packages.items()},
        "python": "{}.{}".format(*sys.version_info),
        "gpu": _gpu_models(),
        "settings": f"#{digest_json([settings, packages])}" if settings else "none",
    }


def _packages() -> dict[str, str]:
    """Digest each installed distribution, by its installer's list of its files' digests."""
    found: dict[str, str] = {}
    folders = {Path(entry): sorted(Path(entry).glob("*.dist-info")) for entry in sys.path}
    # Setuptools and Ray put their own copies of others on the path, in only some processes.
    installed = (
        infos
        for folder, infos in folders.items()
        if not ((folder.parent / "__init__.py").exists() and folders.get(folder.parent.parent))
    )
    for info in chain.from_iterable(installed):
        name, listed = info.name.partition("-")[0].lower(), b""
        with suppress(OSError):
            listed = (info / "RECORD").read_bytes()
        # Scripts, metadata and an editable install's hooks hold this machine's paths.
        lines = (line for line in listed.splitlines() if b",sha256=" in line)
        kept = [
            one
            for one in lines
            if not (one.startswith((b"..", b"bin/", b"__edit")) or b".dist-info/" in one)
        ]
        if name not in ("cute_aot", "pip") and not name.startswith("cute_aot_"):
            found.setdefault(name, digest(b"\n".join([info.name.encode(), *sorted(kept)])))
    return found


def _gpu_models() -> str:
    """Ask NVML, because a process that has started CUDA cannot fork."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "none"
    models, count, device = set(), ctypes.c_uint(), ctypes.c_void_p()
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for index in range(count.value):
            name = ctypes.create_string_buffer(96)
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)) == 0:
                nvml.nvmlDeviceGetName(device, name, len(name))
                models.add(name.value.decode())
        nvml.nvmlShutdown()
    return ", ".join(sorted(models)) or "none"
