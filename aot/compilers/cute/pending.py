"""A traced module on its way through the DSL's compiler, which stored code can take over."""

import copy
import ctypes
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from aot.base.digests import canonical, digest
from aot.base.logs import tolerating, warn_once
from aot.compilers.cute import internals, unit
from aot.compilers.cute.call import Invocation, back_end_patch
from aot.compilers.cute.internals import ir
from aot.compilers.cute.lowering import EXTRA_ARGUMENTS, export_module
from aot.compilers.interface import Kind, without_folders
from aot.formats.artifact import Files
from aot.model.arch import HOST


class PendingModule:
    """The `Pending` of a call. The hooks use `read`, `make_engine` and `make_function` in turn."""

    compiler = "cute"

    def __init__(self, call: Invocation, module: Any) -> None:
        self._call, self._dsl, self.module = call, call.dsl, module
        self.kernel = call.kernel
        self.kind: Kind = "internal" if call.is_probe else "compile"
        self.describe = call.describe
        self._uses_ffi = bool(call.options.enable_tvm_ffi)
        self._has_compiled = False
        self._files: Files | None = None

    def read(self, pipeline: str, run_passes: Callable[[], object]) -> None:
        """Take what decides the code. Raises `ValueError` if not all of it can be known."""
        if patched := back_end_patch():
            raise ValueError(f"{patched} is patched, which could change the code unseen")
        self._run_passes, call = run_passes, self._call
        text = self.module.operation.get_asm(
            binary=True,
            print_generic_op_form=True,
            assume_verified=True,
            enable_debug_info=bool(call.options.generate_line_info),
        )
        self._ir = without_folders(text) if call.options.generate_line_info else text
        # The content of the files that the pipeline names is compiled in.
        words = re.split(r"""[\s=,{}()'"]+""", pipeline)
        named = [word for word in words if "." in word or "/" in word]
        paths = dict.fromkeys([*call.option_values()["LinkLibraries"].split(","), *named])
        self._linked = {path: Path(path).read_bytes() for path in paths if os.path.isfile(path)}
        pipeline = re.sub(r"(dump-(?:cubin|ptx)-path)='[^']*'", r"\1", pipeline)
        for place, path in enumerate(self._linked):
            pipeline = pipeline.replace(path, f"<file {place}>")
        self._pipeline, self._signature = pipeline, self._ffi_signature()
        chip = re.search(r"cubin-chip='?(sm_\w+)", pipeline)
        self.arch = chip[1] if chip and self._dsl.num_kernels else HOST
        self.fields: Mapping[str, str] = {
            "ir": f"#{digest(call.key_text(self._ir))}",
            "pipeline": unit.key_field(pipeline),
            **({"signature": unit.key_field(self._signature)} if self._signature else {}),
            **{f"linked.{n}": f"#{digest(one)}" for n, one in enumerate(self._linked.values(), 1)},
        }
        if self._ir != text:  # Version 0.4 keyed line information with its paths.
            self.alias = copy.copy(self)
            self.alias.fields = {**self.fields, "ir": f"#{digest(call.key_text(text))}"}

    def _ffi_signature(self) -> tuple[Any, ...] | None:
        # This hook adds the TVM-FFI entry, with its checks, after the passes.
        if not (hook := self._dsl.compiler_provider._post_compile_hook):
            return None
        cells = dict(zip(hook.__code__.co_freevars, hook.__closure__, strict=True))
        return (
            cells["tvm_ffi_spec_params"].cell_contents,
            cells["original_function_name"].cell_contents,
            getattr(self._call.options, "debug_launch_check", False),
            self._dsl.num_kernels > 0,
        )

    def unit(self) -> Files:
        rest = {"symbol": self._call.symbol, "pipeline": self._pipeline}
        rest["signature"] = unit.signature_to_json(self._signature, {})
        linked = enumerate(self._linked.items())
        files = {f"linked-{place}{Path(path).suffix}": data for place, (path, data) in linked}
        return {"ir": self._ir, "compile.json": canonical(rest), **files}

    def compile(self) -> Files | None:
        self._run_passes()
        self._has_compiled = True
        # This process then runs the same object as any other.
        with tolerating("export a compile"):
            kept = {name: path.read_bytes() for name, path in self._kept() if path.exists()}
            self._files = export_module(self.module, self._call.symbol, self._uses_ffi, kept)
        return self._files

    def load(self, files: Files) -> None:
        for name, path in self._kept():
            if files.get(name):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(files[name])
        # The next process would look for this call's symbol in what the DSL's file cache keeps.
        if files["symbol"].decode() != self._call.symbol:
            self._dsl.envar.disable_file_caching = True  # until the call ends
        self._files = files

    def _kept(self) -> list[tuple[str, Path]]:
        """The files that the program asked the compiler to keep."""
        options = self._call.options
        paths = {"cubin": options.full_cubin_path, "ptx": options.full_ptx_path}
        return [(name, Path(path)) for name, path in paths.items() if path]

    def contradicts(self, stored: Files, fresh: Files) -> bool:
        # Line information has the paths of the machine that compiled it.
        is_alike = stored["symbol"] == fresh["symbol"] and not self._call.options.generate_line_info
        return is_alike and stored["object"] != fresh["object"]

    def make_engine(self, libraries: list[str], jit: Callable[[Any], Any]) -> Any:
        if not self._files:
            return jit(self.module)
        try:
            return Engine(self._files, libraries, self._uses_ffi)
        except Exception as error:
            warn_once("link", f"cannot load an object, so the DSL generates it again: {error}")
        engine = jit(ir.Module.parse(self._files["module"]))
        if hasattr(engine, "raw_lookup"):
            # The DSL will ask for this call's name, and the module may have another.
            entry = engine.lookup(self._files["symbol"].decode())
            engine.lookup = lambda name: entry
        return engine

    def make_function(self, make: Any, module: Any, engine: Any, *args: Any, **more: Any) -> Any:
        if self._has_compiled or not self._files:
            return make(module, engine, *args, **more)
        files, (entry, parameters, _, *rest) = self._files, args
        renamed = entry, parameters, files["symbol"].decode(), *rest
        if engine is not None and not isinstance(engine, Engine):
            return make(ir.Module.parse(files["module"]), engine, *renamed, **more)
        # Only an export needs the whole module, so `parse_module` waits for one.
        module = ir.Module.create()
        if extra := files["extra_arguments"].decode():
            module.operation.attributes[EXTRA_ARGUMENTS] = ir.Attribute.parse(extra)
        compiled = make(module, engine, *renamed, **more)
        del compiled.ir_module
        compiled._aot_module = files["module"]
        return compiled


def parse_module(compiled: Any) -> Any:
    """Return the `ir_module` of a callable that was made from stored code."""
    return ir.Module.parse(compiled._aot_module, internals.new_context())


class Engine:
    """Answer for the DSL's execution engine, from an object file."""

    def __init__(self, files: Files, libraries: list[str], uses_ffi: bool) -> None:
        self.binary = internals.BinaryExecutionEngine(files["object"], libraries, True)
        symbol = ("__tvm_ffi_" if uses_ffi else "_mlir__mlir_ciface_") + files["symbol"].decode()
        self._entry = self.binary.lookup(symbol)
        if not self._entry:
            raise LookupError(f"the object lacks {symbol}")

    def lookup(self, name: str) -> Any:
        """Return the entry. With TVM-FFI, DSLs before 4.9 ask for it and never call it."""
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._entry)

    def raw_lookup(self, name: str) -> int | None:
        try:
            return self.binary.lookup(f"_mlir_{name}") or None
        except RuntimeError:
            return None
