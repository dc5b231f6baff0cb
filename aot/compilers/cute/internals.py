"""Import and check the DSL's private names that the drop-in cache uses.

A manifest's build needs fewer of them, and so does not import this.
"""

from typing import Any

from aot.compilers.cute.dsl import VERSION, require
from aot.compilers.cute.installation import unsupported

try:
    from cutlass._mlir import ir
    from cutlass._mlir._mlir_libs._cutlass_ir import _aot_support, _mlirExecutionEngine
    from cutlass._mlir._mlir_libs._cutlass_ir._execution_engine import BinaryExecutionEngine
    from cutlass.base_dsl.compiler import CompileCallable, Compiler
    from cutlass.base_dsl.dsl import BaseDSL
    from cutlass.base_dsl.jit_executor import JitCompiledFunction
    from cutlass.base_dsl.runtime.jit_arg_adapters import is_arg_annotation_constexpr
    from cutlass.cutlass_dsl.cutlass import CuTeDSL, CuteExperimentalDSL
except ImportError as error:
    raise unsupported(VERSION, str(error)) from None

__all__ = [
    "BaseDSL",
    "BinaryExecutionEngine",
    "CompileCallable",
    "Compiler",
    "CuTeDSL",
    "CuteExperimentalDSL",
    "JitCompiledFunction",
    "ir",
    "is_arg_annotation_constexpr",
]

CALL_PARAMETERS = (
    *("self", "funcBody", "function_name", "gpu_module_attrs", "args", "kwonlyargs", "sig"),
    *("pipeline", "no_cache", "no_jit_engine", "compile_only"),
)
_COMPILE_PARAMETERS = (
    *("self", "module", "module_hash", "function_name", "pipeline", "sig", "no_cache"),
    *("no_jit_engine", "func_type"),
)
require(
    {
        (BaseDSL, "mangle_name"): ("self", "function_name", "args"),
        (BaseDSL, "_func"): ("self", "funcBody"),
        (BaseDSL, "generate_mlir"): CALL_PARAMETERS,
        (BaseDSL, "compile_and_cache"): _COMPILE_PARAMETERS,
        (CuTeDSL, "_device_func"): ("self", "funcBody"),
        (Compiler, "compile"): ("self", "module", "pipeline"),
        (Compiler, "jit"): ("self", "module", "opt_level", "shared_libs"),
        (_mlirExecutionEngine, "dump_object_file_pic"): (),
    }
)
export_object = _aot_support.export_module_to_bytes
# Only this way of exporting adds the wrappers that take packed arguments.
export_packed_object = vars(_mlirExecutionEngine)["dump_object_file_pic"]


class Interruption(BaseException):
    """Leave a compile from one of its steps. The DSL would wrap an `Exception` as its own."""


def new_context() -> Any:
    context = ir.Context()
    context.enable_multithreading(False)  # Otherwise each context keeps a pool of threads.
    return context
