"""Turning a compiled function into an object file.

The DSL's own `export_to_c` first copies the module through its text, to give every function a
prefix. That is a sixth of a small compile, and functions that are hidden need no prefix.
"""

import platform
from typing import Any

from cutlass._mlir import ir
from cutlass._mlir._mlir_libs._cutlass_ir import _aot_support

# The default is the builder's own instruction set, which a serving machine may lack.
_BASELINE_CPU = "x86-64" if platform.machine() == "x86_64" else "generic"


def to_object(compiled: Any, symbol: str) -> bytes:
    """Code whose one visible function is `__tvm_ffi_<symbol>`. This uses up `compiled`."""
    module, entry = compiled.ir_module, f"__tvm_ffi_{compiled.function_name}"
    with module.context:
        hidden = ir.Attribute.parse("#llvm.linkage<internal>")
        features = ir.Attribute.parse("#llvm.target_features<[]>")
        for view in module.body.operations:
            function = view.operation
            if function.name != "llvm.func" or not len(function.regions[0].blocks):
                continue
            attributes = function.attributes
            attributes["target_cpu"] = ir.StringAttr.get(_BASELINE_CPU)
            attributes["target_features"] = features
            if attributes["sym_name"].value == entry:
                attributes["sym_name"] = ir.StringAttr.get(f"__tvm_ffi_{symbol}")
            else:
                attributes["linkage"] = hidden
    # A GPU kernel's host side only checks and packs arguments, so more effort buys nothing.
    level = 1 if compiled.has_gpu_module else 3
    return bytes(
        _aot_support.export_module_to_bytes(module, format="o", opt_level=level, enable_pic=True)
    )
