"""Wrap the private names of the CuTe DSL, and hide how they differ between its versions.

Importing this package, in any process, imports the DSL and checks it. It raises
`CompatibilityError` if the version is unknown, or if a name that is used here has changed.
"""

import inspect
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cutlass

from aot.compilers.cute.installation import PROBE_MODULE, check_version, unsupported

VERSION = str(getattr(cutlass, "__version__", "unknown"))
check_version(VERSION)

try:
    from cutlass._mlir import ir
    from cutlass._mlir._mlir_libs import _cutlass_ir
    from cutlass._mlir._mlir_libs._cutlass_ir import _aot_support
    from cutlass.base_dsl import compiler
    from cutlass.base_dsl.jit_executor import JitCompiledFunction
    from cutlass.base_dsl.utils import tree_utils
    from cutlass.cute import runtime
    from cutlass.cutlass_dsl import CuTeDSL
except ImportError as error:
    raise unsupported(VERSION, str(error)) from None

# The options of a compile: their text, or the objects that `cute.compile[...]` was given.
Options = str | tuple[Any, ...]

# The default is the builder's own instruction set, which a serving machine may lack.
BASELINE_CPU = "x86-64" if platform.machine() == "x86_64" else "generic"
# Keywords of `cute.compile` that say what to do with its result.
_RESULT_KEYWORDS = ("no_cache", "no_jit_engine", "compile_only")


def require(names: Mapping[tuple[Any, str], tuple[str, ...]]) -> None:
    """Raise `CompatibilityError` unless each (owner, attribute) exists.

    A function must also start with the parameters that are given for it.

    >>> require({(compiler.CompileCallable, "_compile"): ("self", "func")})
    """
    for (owner, name), parameters in names.items():
        found = getattr(owner, name, None)
        if found is None or (
            parameters
            and tuple(inspect.signature(found).parameters)[: len(parameters)] != parameters
        ):
            raise unsupported(VERSION, f"{owner.__name__}.{name} is missing or has changed")


require(
    {
        (compiler, "CompileCallable"): (),
        (compiler, "CompileOptions"): (),
        (compiler, "_parse_compile_options_from_str"): ("options",),
        (runtime, "_FakeTensor"): (),
        (tree_utils, "_node_types"): (),
        (CuTeDSL, "_get_dsl"): (),
        (JitCompiledFunction, "__init__"): ("self", "ir_module"),
        (_aot_support, "export_module_to_bytes"): (),
    }
)
require(
    {
        (compiler.CompileCallable, "_compile"): ("self", "func"),
        (compiler.CompileOptions, "gpu_arch"): (),
    }
)

# The class is `FakeStream` in 4.9, and `_FakeStream` before it.
FakeStream: Any = type(runtime.make_fake_stream())
# All that `HardwareInfo` reads of its compile, for a driver that loads nothing.
UNCOMPILED_PROBE = SimpleNamespace(artifacts=SimpleNamespace(CUBIN=b""))


def loaded_library() -> str:
    """Return the path of the compiler's shared library, whose name has the CUDA flavour."""
    return str(_cutlass_ir.__file__)


def enable_line_info() -> None:
    """Make later compiles in this process record source locations."""
    CuTeDSL._get_dsl().envar.lineinfo = True


def is_fake_tensor(value: object) -> bool:
    """Return whether `value` came from `make_fake_tensor` or `make_fake_compact_tensor`."""
    return isinstance(value, runtime._FakeTensor)


def assumed_alignment(tensor: Any) -> int:
    """Return the alignment in bytes that a compile assumes of a real or fake tensor."""
    return int(tensor._assumed_align or tensor.element_type.width // 8)


def is_probe(function: object) -> bool:
    """Return whether `function` is the empty kernel that `HardwareInfo` compiles for itself."""
    return getattr(function, "__module__", None) == PROBE_MODULE


def target_of(options: Options) -> str:
    """Return the GPU architecture that compile options name, or an empty string."""
    if isinstance(options, str):
        return str(compiler._parse_compile_options_from_str(options).gpu_arch)
    return str(compiler.CompileOptions(options).gpu_arch)


@contextmanager
def intercept_compiles(
    handler: Callable[[Any, tuple[Any, ...], dict[str, Any], Options], Any],
) -> Iterator[None]:
    """Answer each `cute.compile` with `handler(function, args, keywords, options)`."""

    def replacement(self: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
        options = keywords.pop("options", None)
        if not (options and isinstance(options, str)):
            options = tuple(self._compile_options.options.values())
        kept = {name: value for name, value in keywords.items() if name not in _RESULT_KEYWORDS}
        return handler(function, args, kept, options)

    # This patches the class, as a library may have kept `cute.compile` under a name of its own.
    original, compiler.CompileCallable._compile = compiler.CompileCallable._compile, replacement
    try:
        yield
    finally:
        compiler.CompileCallable._compile = original


def treat_as_dict(subclass: type) -> None:
    """Let a subclass of dict, which has no attributes, into a kernel's loops and branches."""
    tree_utils._node_types[subclass] = tree_utils._node_types[dict]


def traced_ir() -> str:
    """Return the module that is being traced, in MLIR's generic text form."""
    module = ir.InsertionPoint.current.block.owner.operation
    while module.parent:
        module = module.parent
    text = module.get_asm(print_generic_op_form=True, use_local_scope=True, assume_verified=True)
    return str(text)


def set_baseline_cpu(function: Any) -> None:
    function.attributes["target_cpu"] = ir.StringAttr.get(BASELINE_CPU)
    function.attributes["target_features"] = ir.Attribute.parse("#llvm.target_features<[]>")


def compile_object(
    compile_function: Callable[..., Any], function: Any, args: list[Any], symbol: str
) -> tuple[bytes, bool]:
    """Compile `function`, and return its object file and whether it launches a GPU kernel.

    `compile_function` is `cute.compile` with its options. The object's one visible function is
    `__tvm_ffi_<symbol>`. The DSL's own `export_to_c` copies the module through its text to give
    every function a prefix. That takes a sixth of a small compile, and hidden functions need none.
    """
    # Nothing runs here, so generating code for this process would be wasted time.
    compiled = compile_function(function, *args, no_jit_engine=True)
    module, entry = compiled.ir_module, f"__tvm_ffi_{compiled.function_name}"
    with module.context:
        hidden = ir.Attribute.parse("#llvm.linkage<internal>")
        for view in module.body.operations:
            defined = view.operation
            if defined.name != "llvm.func" or not len(defined.regions[0].blocks):
                continue
            attributes = defined.attributes
            set_baseline_cpu(defined)
            if attributes["sym_name"].value == entry:
                attributes["sym_name"] = ir.StringAttr.get(f"__tvm_ffi_{symbol}")
            else:
                attributes["linkage"] = hidden
    launches = bool(compiled.has_gpu_module)
    # A GPU kernel's host side only checks and packs arguments, so more effort buys nothing.
    level = 1 if launches else 3
    code = _aot_support.export_module_to_bytes(module, format="o", opt_level=level, enable_pic=True)
    return bytes(code), launches
