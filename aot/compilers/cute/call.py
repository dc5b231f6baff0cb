"""One `cute.compile`, or one plain call of a `@cute.jit` function, as the DSL has prepared it."""

import enum
import re
from types import FunctionType
from typing import Any

from aot.compilers.cute import dsl, internals
from aot.compilers.describe import Explanation, attributes
from aot.compilers.interface import foreign_patches

# Options whose purpose is what the compiler writes on its way.
_COMPILER_OUTPUT = (
    *("KeepSASS", "FlattenLocsOutputJsonPath", "HostTarget"),
    *("RemarkFilter", "RemarkOutput", "WarningsFilter", "CollectCompilerDiagnostics"),
)
# These make the code after the trace, where the IR does not show a patch.
_BACK_END = (
    "cutlass.base_dsl.compiler",
    "cutlass.base_dsl.tvm_ffi_builder.tvm_ffi_builder",
    "cutlass.base_dsl.tvm_ffi_builder.mlir_builder",
    "cutlass.base_dsl.tvm_ffi_builder.call_provider",
    "cutlass.base_dsl.tvm_ffi_builder.spec",
    "cutlass.cutlass_dsl.tvm_ffi_provider",
)


class Invocation:
    """The arguments of the DSL's `generate_mlir`.

    The DSL names a function after the text of its arguments, which may be run-time values or
    secrets. Stored code leaves those out of its symbols. Version 1 of the key has some of them, so
    `key_text` puts them back.
    """

    def __init__(self, args: tuple[Any, ...], more: dict[str, Any], arguments_text: str) -> None:
        self.given, self._more = dict(zip(internals.CALL_PARAMETERS, args, strict=True)), more
        self.dsl = self.given["self"]
        self.options = self.dsl.compile_options
        self.function: FunctionType = self.given["funcBody"]
        self.compile_only: bool = self.given["compile_only"]
        self.is_probe = dsl.is_probe(self.function)
        is_method = next(iter(self.given["sig"].parameters), None) == "self"
        self._kernel_object = self.given["args"][0] if is_method else None
        self._attributes = attributes(self._kernel_object)  # before the trace changes them

        named, short = self.given["function_name"], f"cutlass_{self.function.__name__}"
        self.symbol: str = named.removesuffix(arguments_text)
        keyed = short if named.startswith(f"{short}_") else named
        self._in_key = {f'sym_name = "{self.symbol}"': f'sym_name = "{keyed}"'}

    @property
    def kernel(self) -> str:
        """The name that messages give this kernel."""
        if self._kernel_object is None:
            return f"{self.function.__module__}.{self.function.__qualname__}"
        kind, method = type(self._kernel_object), self.function.__name__
        return f"{kind.__module__}.{kind.__qualname__}.{method}".removesuffix(".__call__")

    def rename_kernel(self, stored: str, keyed: str) -> None:
        """Note the two spellings of the GPU kernel that is about to be traced."""
        self._in_key[f"{stored}_{self.dsl.num_kernels}"] = f"{keyed}_{self.dsl.num_kernels}"

    def key_text(self, text: bytes) -> bytes:
        for stored, keyed in self._in_key.items():
            if stored != keyed:
                pattern = re.escape(stored.encode()) + rb"(?![0-9])"
                text = re.sub(pattern, keyed.encode().replace(b"\\", b"\\\\"), text)
        return text

    def option_values(self) -> dict[str, Any]:
        return {kind.__name__: option.value for kind, option in self.options.options.items()}

    def why_uncacheable(self) -> str | None:
        options, envar = self.option_values(), self.dsl.envar
        for name in _COMPILER_OUTPUT:
            if options.get(name):
                return f"the option {name} needs the compiler to run"
        if envar.warnings_as_errors:
            return "warnings are errors, which needs the compiler to run"
        if self._more.get("compile_to_precompiled_mlir") or envar.dryrun:
            return "it stops before the code is generated"
        if getattr(envar, "compiler_backend", "legacy") != "legacy":
            return f"it uses the {envar.compiler_backend} back end"
        return None

    def describe(self) -> dict[str, str]:
        found = Explanation(self.function, type(self._kernel_object))
        for name, value in self.option_values().items():
            found.add(f"option {name}", value)
        for name, value in self._attributes.items():
            found.add(f"attribute {name}", value)
        parameters = self.given["sig"].parameters
        positional = zip(parameters, self.given["args"], strict=False)
        for place, (name, value) in enumerate([*positional, *self.given["kwonlyargs"].items()]):
            hint = parameters[name].annotation
            if value is self._kernel_object and name == "self":
                continue
            if internals.is_arg_annotation_constexpr(hint, name, place, self.function):
                found.add(f"argument {name}", value)
            else:
                found.add_text(f"argument {name}", _runtime_type(value))
        return found.inputs()


def _runtime_type(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_runtime_type, value))})"
    if hasattr(value, "element_type") or hasattr(value, "memspace"):
        return str(value.mlir_type)
    if hasattr(value, "__dlpack__"):
        return f"{value.dtype} of rank {len(value.shape)}"
    return type(value).__name__


def has_only_known_text(value: Any) -> bool:
    """Return whether `str(value)` holds only numbers and names from the source."""
    kind: Any = type(value)
    if isinstance(value, tuple | list):
        return all(map(has_only_known_text, value))
    return (
        isinstance(value, int | float | type | enum.Enum | FunctionType | None)
        or kind.__module__.startswith("cutlass.")
        or (kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__)
    )


def back_end_patch() -> str | None:
    """Return a function of the DSL's back end that another package has replaced, if any."""
    found = foreign_patches(_BACK_END, "cutlass", "tvm_ffi", "typing_extensions")
    # Servers wrap `CompileCallable` to watch compiles. What a wrapper changes shows in the IR.
    return next((name for name in found if not name.startswith("CompileCallable.")), None)
