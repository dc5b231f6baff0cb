"""Gather what goes into the traced key and the direct key, by the names that messages use."""

import importlib.util
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

from aot.compiler.driver.dsl import hooks
from aot.compiler.driver.dsl.hooks import names
from aot.compiler.fingerprint import fingerprint
from aot.jit import patches
from aot.jit.values import Fingerprinter
from aot.model.digests import digest

# A direct key holds Python's bytecode, and means what this package's code makes it mean.
DIRECT_RULES = (
    sys.implementation.cache_tag,
    fingerprint([os.path.dirname(__file__), os.path.dirname(hooks.__file__)]),
)


def toolchain_reader() -> Callable[[], dict[str, str]]:
    """Return a function that fingerprints the compiler. It is safe to run during an import."""
    ffi = importlib.util.find_spec("tvm_ffi")
    ffi_files = list(ffi.submodule_search_locations or ()) if ffi else []
    return lambda: {
        "the toolchain's DSL": f"#{fingerprint(*names.compiler_files())}",
        "the toolchain's tvm-ffi": f"#{fingerprint(ffi_files)}",
        "the toolchain's machine": platform.machine(),
    }


def traced_inputs(job: hooks.Job, ir: str, toolchain: dict[str, str]) -> dict[str, str]:
    """Return all that decides a job's code. Raises `ValueError` if any of it has no fingerprint."""
    values = Fingerprinter()
    found = {label: values.describe(label, value) for label, value in job.inputs().items()}
    if values.obstacles:
        raise ValueError(values.obstacles[0])
    if patched := patches.foreign(names.BACKEND_MODULES):
        raise ValueError(f"{min(patched)} is patched, which could change the code unseen")
    for place, path in enumerate(job.linked_files(), 1):
        found[f"linked file {place}"] = f"#{digest(Path(path).read_bytes())}"
    return {**found, **toolchain, "the traced IR": f"#{ir}"}


def call_inputs(
    call: hooks.Call, patched: dict[str, object], values: Fingerprinter
) -> dict[str, str]:
    """Return all that is known of a call before its trace. `values` collects the obstacles."""
    # Anywhere else, a function of the probe's module is refused, because it could ask the device.
    function = call.kernel if call.is_probe else call.function
    found = {"the function": values.describe("the function", function)}
    for name, value, is_runtime in call.arguments():
        if name == "self" and value is call.kernel_object:
            found |= values.describe_attributes("the kernel's class", value)
        else:
            label = f"argument {name}"
            found[label] = values.describe(label, value, is_runtime=is_runtime)
    others = call.settings() | {f"the patch to {name}": one for name, one in patched.items()}
    return found | {label: values.describe(label, value) for label, value in others.items()}
