"""Check whether this machine can load, launch and build, and name what it has."""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from aot import __version__
from aot.compilers import COMPILERS
from aot.errors import AotError, CompatibilityError
from aot.formats.index import LEAST_TVM_FFI
from aot.loader import compatibility, cuda
from aot.model.arch import chip_name
from aot.store import open_store, releases, store_url, tags, wheels
from aot.store.disk_cache import DiskCache
from aot.store.fetch import Fetcher, release_store_url

Status = Literal["ok", "absent", "failed"]

_CHECK_ADAPTER = """\
from functools import partial
from aot.compilers import COMPILERS
from aot.errors import AotError
try:
    import aot.compilers.cute.dsl
except AotError as error:
    raise SystemExit(error)
"""


class Check(NamedTuple):
    """One line of the report. `absent` is not a failure, as a builder needs no GPU, for example."""

    name: str
    status: Status
    detail: str


def examine(
    store: str | None = None, broker: str | None = None, ref: str | None = None
) -> list[Check]:
    """Run every check. With `ref`, also check that this machine can run that release."""
    checks: dict[str, Callable[[], tuple[Status, str]]] = {
        "loader": _loader,
        "gpu": _gpu,
        "cuda runtime": _runtime,
        "compiler": _compiler,
        **{name: partial(_other_compiler, name) for name in COMPILERS if name != "cute"},
        "store": lambda: _store(store),
        "disk cache": _cache,
        "fleet": lambda: _fleet(broker or os.environ.get("AOT_BROKER")),
        "metrics": _metrics,
    }
    if ref:
        checks["release"] = lambda: _release(store, ref)
    results = []
    for name, check in checks.items():
        try:
            results.append(Check(name, *check()))
        except AotError as error:
            results.append(Check(name, "failed", str(error)))
    return results


def _loader() -> tuple[Status, str]:
    from aot.loader.ffi import tvm_ffi

    try:
        version = tvm_ffi().__version__
    except (ImportError, OSError) as error:
        return "failed", f"tvm-ffi does not import ({error}). Run `pip install apache-tvm-ffi`."
    compatibility.check_tvm_ffi(version, LEAST_TVM_FFI, "the loader")
    python = "{}.{}".format(*sys.version_info)
    host = f"{os.uname().machine} with glibc {compatibility.glibc_version()}"
    return "ok", f"cute-aot {__version__}, tvm-ffi {version} (supported), Python {python}, {host}"


def _gpu() -> tuple[Status, str]:
    driver, count = cuda.driver_version(), cuda.device_count()
    if not driver or not count:
        return "absent", "none found, so only host kernels run here. Building needs no GPU."
    chips = ", ".join(f"cuda:{device} is sm_{cuda.chip_of(device)}" for device in range(count))
    found = f"{chips}; the driver is for CUDA {cuda.spell(driver)}"
    if driver < cuda.OLDEST:
        return "failed", f"{found}, and kernels need {cuda.spell(cuda.OLDEST)}. Upgrade it."
    return "ok", f"{found} (supported)"


def _runtime() -> tuple[Status, str]:
    found, too_old = [], []
    for major in (13, 12):
        try:
            version = cuda.spell(cuda.runtime_version(cuda.load_runtime(major)))
            found.append(f"libcudart.so.{major} is CUDA {version} (supported)")
        except CompatibilityError as error:
            too_old += [f"not supported: {error}"] * cuda.is_runtime_loaded(major)
    if found:
        return "ok", "; ".join(found + too_old)
    driver = cuda.driver_version() or 13000
    advice = f"GPU kernels need libcudart. {cuda.runtime_advice(13 if driver >= 13000 else 12)}"
    return "failed" if cuda.device_count() else "absent", too_old[0] if too_old else advice


def _compiler() -> tuple[Status, str]:
    from aot.compilers.cute import is_installed
    from aot.compilers.toolchain import find_installation

    if not is_installed():
        return "absent", "to build here, install cute-aot with its `build` extra."
    toolchain = find_installation().toolchain
    try:
        importlib.metadata.version("PyYAML")
    except importlib.metadata.PackageNotFoundError:
        return "failed", "PyYAML is missing. Install cute-aot with its `build-existing` extra."
    # Only an import shows whether the DSL has the private names that the adapter needs.
    command = [sys.executable, "-c", _CHECK_ADAPTER]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        return "failed", done.stderr.strip().rpartition("\n")[2]
    detail = f"toolchain {toolchain.digest[:12]}: {toolchain} (supported)"
    if not cuda.runtime_files(major := toolchain.platform.cuda):
        detail += f". GPU kernels link with libcudart.so.{major}. {cuda.runtime_advice(major)}"
    return "ok", detail


def _other_compiler(name: str) -> tuple[Status, str]:
    from aot.compilers.interface import compiler_named
    from aot.compilers.toolchain import find_installation

    if not compiler_named(name).is_installed():
        return "absent", f"it is needed only to run or build programs that use {name}."
    toolchain = find_installation(name).toolchain
    return "ok", f"toolchain {toolchain.digest[:12]}: {toolchain} (supported)"


def _store(location: str | None) -> tuple[Status, str]:
    url = store_url(location)
    if "://" not in url and not os.path.lexists(url):
        return "absent", f"{url} does not exist yet. `aot build` creates it."
    store = open_store(url)
    names = (
        tags.names(store) if store.can_list else ["latest"] * bool(tags.current(store, "latest"))
    )
    store.each(lambda name: tags.current(store, name), names)
    return "ok", f"{store.url}, tags: {', '.join(names[:20]) or 'none'}"


def _release(location: str | None, ref: str) -> tuple[Status, str]:
    """Make the loader's checks of a release, downloading only its index."""
    store = open_store(release_store_url(location, ref))
    if os.environ.get("AOT_TRUSTED_KEYS"):
        fetcher = Fetcher(store.url, DiskCache(None), offline=False, fall_back=False)
        fetcher.indexes(ref := fetcher.resolve(ref))
    release = tags.resolve(store, ref)
    indexes = releases.read_indexes(store, release)
    index = compatibility.choose(wheels.held_indexes(store.url, indexes))
    chips, lacking = compatibility.chips_here(index), []
    for kernel in index.kernels.values():
        archs = compatibility.archs_for(kernel, chips)
        for arch in archs:
            compatibility.check(index.platform, arch, kernel.libraries[arch])
        if not archs:
            lacking.append(f"{kernel.name} ({', '.join(kernel.libraries)})")
    machine = ", ".join(map(chip_name, chips))
    if lacking:
        return "failed", f"this machine ({machine}) cannot run {', '.join(lacking)}."
    return (
        "ok",
        f"every kernel of {release[:12]} can run here ({machine}), as {index.platform.name}.",
    )


def _fleet(url: str | None) -> tuple[Status, str]:
    if not url:
        return "absent", "AOT_BROKER is not set, so builds run on this machine."
    try:
        from aot.fleet.broker import Broker
        from aot.fleet.client import describe_toolchains, find_workers
    except ModuleNotFoundError as missing:
        return "failed", f"{missing.name} is missing. Install cute-aot with its `client` extra."
    return "ok", "; ".join(describe_toolchains(find_workers(Broker(url))))


def _metrics() -> tuple[Status, str]:
    from aot.metrics.connection import VARIABLE, connect
    from aot.metrics.report import check_writable

    if not os.environ.get(VARIABLE):
        return "absent", f"{VARIABLE} is not set, so loaders report nothing."
    try:
        connection = connect()
    except ModuleNotFoundError as missing:
        return "failed", f"{missing.name} is missing. Install cute-aot with its `metrics` extra."
    check_writable(connection)
    address = connection.address
    return "ok", f"{address.place} takes reports for the project {address.project!r}"


def _cache() -> tuple[Status, str]:
    folder = DiskCache(None).folder
    existing = folder or ""
    while existing and not os.path.exists(existing):
        existing = os.path.dirname(existing)
    try:
        tempfile.TemporaryFile(dir=existing or os.devnull).close()
    except OSError:
        return (
            "absent",
            f"{folder} cannot be written, so each process downloads. Set AOT_CACHE_DIR.",
        )
    return "ok", str(folder)
