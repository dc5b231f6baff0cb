"""Change a program's environment: lead it to nvcc's wrapper, and to empty caches for a record."""

import atexit
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from aot.base.logs import warn_once
from aot.cache import PREPARED_VARIABLE, WRAPPED_VARIABLE, is_wrapped_here
from aot.cache.settings import Settings
from aot.compilers import COMPILERS, OTHER_CACHES_OFF, RECORD_FOLDER
from aot.compilers.interface import compiler_named
from aot.errors import UsageError
from aot.store import cache_home

if TYPE_CHECKING:
    from aot.formats.record import RecordedCompile

# These caches would hide a compile and cannot be turned off, so each gets an empty folder.
_CACHE_FOLDERS = (
    *("TORCHINDUCTOR_CACHE_DIR", "VLLM_CACHE_ROOT", "FLASHINFER_WORKSPACE_BASE"),
    *("FLASHINFER_CACHE_DIR", "DG_JIT_CACHE_DIR", "SGLANG_DG_CACHE_DIR", "SGLANG_CACHE_DIR"),
    *("TILELANG_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TVM_FFI_CACHE_DIR"),
    *("SGLANG_JIT_CACHE_DIR", "HUMMING_CACHE_DIR", "MINIMAX_KERNELS_CUTE_AOT_CACHE"),
)
RECORDING_VARIABLES = *OTHER_CACHES_OFF, *_CACHE_FOLDERS, "FLASHINFER_CUBIN_DIR"


def _wrap_in(program: Any, home: str | None) -> dict[str, str]:
    """A container may have no folder for caches, or a read-only one."""
    with suppress(OSError):
        if home:
            return dict(program.wrap(os.path.join(home, "toolkits")))
    return dict(program.wrap(tempfile.mkdtemp(prefix="aot-toolkits-")))


def _wrap(settings: Settings) -> dict[str, str]:
    # A launcher may have copied the environment from a host whose wrappers are not here.
    changed = json.loads(os.environ.get(WRAPPED_VARIABLE, "").partition(" ")[2] or "{}")
    for name, (old, new) in changed.items():
        if os.environ.get(name) == new and os.environ.pop(name) and old is not None:
            os.environ[name] = old
    found, home = dict[str, str](), settings.cache_dir or cache_home()
    for name in (one for one in settings.compilers if not COMPILERS[one][0]):
        program: Any = compiler_named(name)
        try:
            found |= _wrap_in(program, home)
        except OSError as error:
            message = f"cannot wrap {name}: {error}. Set AOT_CACHE_DIR, or use --compilers."
            if settings.record or settings.on_miss == "error":
                raise UsageError(message) from None
            warn_once(name, message)
    changed = {name: (os.environ.get(name), new) for name, new in found.items()}
    return found | {WRAPPED_VARIABLE: f"{os.uname().nodename} {json.dumps(changed)}"}


def prepare(settings: Settings) -> dict[str, str]:
    """Return the variables to set. Give them to `finish` when the program has ended."""
    found = {PREPARED_VARIABLE: "", **_wrap(settings)}
    if settings.record or settings.arch:
        folder = found[PREPARED_VARIABLE] = tempfile.mkdtemp(prefix=RECORD_FOLDER)
        base = os.environ.get("FLASHINFER_WORKSPACE_BASE") or os.path.expanduser("~")
        downloads = os.environ.get("FLASHINFER_CACHE_DIR") or f"{base}/.cache/flashinfer"
        found["FLASHINFER_CUBIN_DIR"] = os.environ.get(
            "FLASHINFER_CUBIN_DIR", f"{downloads}/cubins"
        )
        found |= OTHER_CACHES_OFF | {name: f"{folder}/{name}" for name in _CACHE_FOLDERS}
    return found


def finish(prepared: Mapping[str, str]) -> list["RecordedCompile"]:
    """Remove a record's folders, and return the graph caches that were in them."""
    if not (folder := prepared[PREPARED_VARIABLE]):
        return []
    from aot.cache import graph_caches

    try:
        return list(graph_caches.collect(folder))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def prepare_here() -> None:
    """Do both for this process and its children, where no `aot run` does."""
    with suppress(UsageError):  # A compiler's import reports a wrong setting.
        settings, process = Settings.read(), os.getpid()
        known = os.environ.get(PREPARED_VARIABLE)
        if known or (known is not None and not (settings.record or settings.arch)):
            os.environ.update({} if is_wrapped_here() else _wrap(settings))
            return
        os.environ.update(prepared := prepare(settings))

        def leave() -> None:
            graphs = finish(prepared) if os.getpid() == process else None
            if settings.record and graphs is not None:
                from aot.formats.record import Record
                from aot.store import record_files

                record_files.add(settings.record, Record(graphs))

        atexit.register(leave)
