"""A process's part in a deployment: its record, its release, and its reports of late compiles."""

import importlib.util
import os
import platform
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from aot.compiler.driver import dsl
from aot.compiler.driver.dsl import hooks, lowering
from aot.compiler.driver.dsl.hooks import names
from aot.compiler.fingerprint import fingerprint
from aot.compiler.library_caches import OTHER_CACHES_OFF
from aot.errors import AotError
from aot.jit.background import WRITES, Task
from aot.jit.entries import Trace
from aot.jit.log import logger, tolerating
from aot.jit.release import ServedRelease
from aot.jit.settings import Settings
from aot.jit.statistics import Note
from aot.model.arch import HOST
from aot.model.record import Record, RecordedCompile
from aot.store import record_files


class Deployment:
    def __init__(self, settings: Settings) -> None:
        self._path = settings.record
        self._toolchain = Task(_toolchain_reader())
        self.release = ServedRelease(settings, _platform_name()) if settings.release else None
        if settings.record:
            # A process that no launcher started has imported the DSL with its file cache on.
            os.environ.update(OTHER_CACHES_OFF)
            names.CuTeDSL._get_dsl().envar.disable_file_caching = True

    def release_inputs(self, traced: dict[str, str]) -> dict[str, str]:
        """Turn the inputs of a traced key into those of a release key."""
        return traced | self._toolchain.result()

    def describe(
        self,
        call: hooks.Call,
        job: hooks.Job,
        key: str,
        compiler: dict[str, str],
        inputs: dict[str, str],
        direct: tuple[str, Trace] | None,
    ) -> Record:
        """Return the record of one traced job, before it is compiled."""
        try:
            module = lowering.take(call, job)
        except ValueError as error:
            return Record(skipped=[[call.kernel, str(error)]])
        chip = re.search(r"cubin-chip='?(sm_\w+)", module.pipeline)
        arch = chip[1] if chip and call.dsl.num_kernels else HOST
        # A trace's duration would make two records of the same compiles differ.
        traces = [{"key": direct[0], **vars(replace(direct[1], seconds=0.0))}] if direct else []
        place, named = (call.kernel, arch, _platform_name()), list(map(list, inputs.items()))
        return Record([RecordedCompile(key, *place, module, [compiler], named, traces)])

    def record(self, record: Record) -> None:
        """Add to the record file, if any. Each omission is logged, as it will compile late."""
        if not self._path:
            return
        for kernel, reason in record.skipped:
            logger.warning("aot.jit: %s cannot be recorded: %s", kernel, reason)
        try:
            record_files.add(self._path, record)
        except AotError as error:
            logger.error("aot.jit: the record is incomplete: %s", error)

    def record_bypasses(self, notes: Iterable[Note]) -> None:
        for note in notes:
            self.record(Record(skipped=[[note.kernel, note.reason]]))

    def report(self, key: str, kernel: str, why_late: str, record: Record | None) -> None:
        """Tell the metrics, in the background, what the release was asked for."""
        if url := os.environ.get("AOT_METRICS_URL"):
            late, release = record if why_late else None, self.release and self.release.digest
            WRITES.add(partial(_report, url, key, kernel, why_late, late, release or ""))


def _report(
    url: str, key: str, kernel: str, why_late: str, record: Record | None, release: str
) -> None:
    with tolerating("report a compile to the metrics"):
        from aot.metrics import compiles

        compiles.report(url, key, kernel, why_late, record, release)


def _platform_name() -> str:
    """The host and the CUDA flavour that the DSL loaded, as in `x86_64-cu13`."""
    flavour = re.search(r"cu(\d+)\.", os.path.basename(dsl.loaded_library()))
    return f"{platform.machine()}-cu{flavour[1] if flavour else ''}"


def _toolchain_reader() -> Callable[[], dict[str, str]]:
    """Return a function that fingerprints the compiler alike for every version of Python.

    One release of the DSL has another native library for each Python, from the same sources. So
    this leaves those out, and has the version, the flavour and the content of the Python files.
    """
    specs = {name: importlib.util.find_spec(name) for name in ("cutlass", "tvm_ffi")}

    def python_files(name: str) -> str:
        spec = specs[name]
        folders = (spec and spec.submodule_search_locations) or ()
        # Digests are remembered by the list of paths, which must differ from the traced key's.
        paths = [os.path.join(top, one) for top in folders for one in sorted(os.listdir(top))]
        return f"#{fingerprint([path for path in paths if not _is_other(path)], _is_other)}"

    return lambda: {
        "the DSL's version": dsl.VERSION,
        "the platform": _platform_name(),
        "the toolchain's DSL": python_files("cutlass"),
        "the toolchain's tvm-ffi": python_files("tvm_ffi"),
    }


def _is_other(path: str) -> bool:
    name = os.path.basename(path)
    # Each installed flavour, loaded or not, adds a file that holds only its version.
    is_unread = name.startswith(("__pycache__", "_cutlass_ir_version_"))
    return is_unread or ("." in name and not name.endswith(".py"))
