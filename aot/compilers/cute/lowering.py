"""Turn a traced module into stored code, in a program or in a process that has only the DSL."""

import contextlib
import inspect
import io
import json
import platform
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from aot.compilers.cute import internals
from aot.compilers.cute import unit as units
from aot.compilers.cute.dsl import BASELINE_CPU, set_baseline_cpu
from aot.compilers.cute.internals import BaseDSL, CuTeDSL, Interruption, ir
from aot.formats.artifact import Files

EXTRA_ARGUMENTS = "lir.kernel_extra_args"


def build(unit: Files) -> Files:
    """Compile a unit. This spoils the process's DSL."""
    given = json.loads(unit["compile.json"])
    pipeline = re.sub(r"dump-(cubin|ptx)-path(?!=)", r"\g<0>='dumped'", units.write_linked(unit))
    with internals.new_context(), ir.Location.unknown():
        module = _parse(unit["ir"])
        _run_passes(module, given["symbol"], given["signature"], pipeline)
        kept = {path.suffix[1:]: path.read_bytes() for path in Path().glob("dumped*")}
        return export_module(module, given["symbol"], given["signature"] is not None, kept)


def export_module(module: Any, symbol: str, uses_ffi: bool, kept: Files) -> Files:
    """Return what is stored of a module that has been through the passes."""
    buffer, attributes = io.BytesIO(), module.operation.attributes
    module.operation.write_bytecode(buffer)
    # This attribute says what the compiler added to a call.
    extra = str(attributes[EXTRA_ARGUMENTS]) if EXTRA_ARGUMENTS in attributes else ""
    return {
        "symbol": symbol.encode(),
        "extra_arguments": extra.encode(),
        "object": _make_object(ir.Module.parse(buffer.getvalue()), symbol, uses_ffi),
        "module": buffer.getvalue(),
        "cubin": b"",
        **kept,
    }


def _make_object(module: Any, symbol: str, uses_ffi: bool) -> bytes:
    for view in module.body.operations:
        if view.operation.name == "llvm.func":
            set_baseline_cpu(view.operation)
    if uses_ffi:
        return bytes(internals.export_object(module, format="o", opt_level=3, enable_pic=True))
    if "gpu.container_module" in module.operation.attributes:
        del module.operation.attributes["gpu.container_module"]
    # With no triple, the DSL ignores the CPU and uses this machine's.
    host = {"host_triple": f"{platform.machine()}-unknown-linux-gnu", "host_cpu": BASELINE_CPU}
    with tempfile.NamedTemporaryFile() as file:
        internals.export_packed_object(module, file.name, symbol, **host)
        return Path(file.name).read_bytes()


def _parse(text: bytes) -> Any:
    module = ir.Module.parse(text)
    again = module.operation.get_asm(
        binary=True, print_generic_op_form=True, enable_debug_info=b"\n#loc" in text
    )
    if again != text:
        raise ValueError("the compiler reads the recorded IR as something other than what it wrote")
    return module


def _run_passes(module: Any, symbol: str, ffi_signature: Any, pipeline: str) -> None:
    dsl = CuTeDSL._get_dsl()
    if ffi_signature is None:
        dsl.compiler_provider.compile(module, pipeline)
        return

    # The DSL's own `compile_and_cache` sets up the hook that adds the TVM-FFI entry, whose steps
    # differ between versions. It gets the recorded signature, and is left after the passes.
    def run_passes(*args: object, **more: object) -> None:
        dsl.compiler_provider.compile(module, pipeline)
        raise Interruption

    parameters, name, checks_launches, has_kernels = units.signature_from_json(ffi_signature, [])
    dsl._tvm_ffi_args_spec_converter = lambda *args: (parameters, None, None)
    dsl.compile_options = SimpleNamespace(enable_tvm_ffi=True, debug_launch_check=checks_launches)
    dsl.num_kernels = int(has_kernels)
    dsl.get_shared_libs = lambda *args: []
    BaseDSL.compile_and_cache = run_passes
    with contextlib.suppress(Interruption):
        given = module, None, symbol, pipeline, inspect.Signature(), True, True
        dsl.compile_and_cache(*given, original_function_name=name)
