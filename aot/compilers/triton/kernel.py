"""One kernel's compile, from the end of Triton's front end."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler.compiler import CompiledKernel, filter_traceback, get_cache_manager

from aot.base.digests import canonical, digest
from aot.compilers.describe import Explanation
from aot.compilers.interface import Kind, foreign_patches, run_front_end, without_folders
from aot.compilers.triton import lowering
from aot.formats.artifact import Files
from aot.inputs.fingerprint import file_digest

_DEBUGGING = "override", "dump_ir", "always_compile", "use_ir_loc"


def why_uncacheable(backend: Any, options: Any, env: Mapping[str, str]) -> str | None:
    if backend.target.backend != "cuda":
        return f"it is for the {backend.target.backend} back end"
    settings = [name for name in _DEBUGGING if getattr(knobs.compilation, name)]
    settings += [name for name in env if not lowering.is_setting(name) and env[name] != "false"]
    settings += [
        name for name in ("ir_override", "instrumentation_mode") if vars(options).get(name)
    ]
    if getattr(knobs.runtime, "add_stages_inspection_hook", None):
        settings.append("add_stages_inspection_hook")
    if settings:
        return f"the setting {settings[0]} needs the compiler to run"
    if patched := next(foreign_patches([type(backend).__module__], "triton"), None):
        return f"{patched} is patched, which could change the code unseen"
    return None


def kernel_name(function: Any) -> str:
    """Inductor's modules are named after their content, so its kernels go by their own names."""
    module = function.__module__
    is_generated = module.startswith("torch._inductor.runtime.compile_tasks")
    return f"{'inductor' if is_generated else module}.{function.__name__}"


class PendingKernel:
    compiler = "triton"
    kind: Kind = "compile"

    def __init__(self, source: Any, backend: Any, options: Any, env: Mapping[str, str]) -> None:
        """Run the front end, whose errors pass through."""
        self._source, self._backend, self._options, self._env = source, backend, options, env
        self.kernel, target = kernel_name(source.fn), backend.target
        self.arch = f"sm_{target.arch}{'a' * (target.arch >= 90)}"
        self.is_hit, self._may_be_alias = True, False
        # Computing its own key is how Triton learns which globals to watch for changes.
        _ = source.fn.cache_key
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        try:
            context = lowering.new_context(backend)
            module = run_front_end(source.make_ir, target, options, functions, modules, context)
        except Exception as error:
            filter_traceback(error)
            raise
        # This also keeps ptxas from putting the time of a source file into the cubin.
        self._ir = without_folders(str(module).encode())
        self._libraries = dict(sorted(options.extern_libs))
        self._given = {
            "target": [target.backend, target.arch, target.warp_size],
            "language": source.language.name,
            "options": {name: one for name, one in vars(options).items() if name != "extern_libs"},
            "environment": dict(env),
            "libraries": [[name, Path(path).name] for name, path in self._libraries.items()],
            "ptxas": file_digest(lowering.ptxas_path(target.arch)),
        }
        switches = knobs.compilation.disable_line_info, knobs.nvidia.disable_ptxas_opt
        self.fields: Mapping[str, str] = {
            "ir": f"#{digest(self._ir)}",
            "target": self.arch,
            "ptxas": f"#{self._given['ptxas']}",
            "options": f"#{digest(canonical([self._given | {'ptxas': ''}, switches]))}",
            **{f"linked.{name}": f"#{file_digest(path)}" for name, path in self._libraries.items()},
        }

    @property
    def alias(self) -> "PendingKernel | None":
        """This compile with the other of the two default assemblers.

        Inductor moves a process from Triton's ptxas to torch's at its first compile. So which of
        them a later kernel gets depends only on whether a graph came from a cache.
        """
        if not (other := lowering.other_default_ptxas(self._backend.target.arch)):
            return None
        alias, self._may_be_alias = copy.copy(self), True
        alias.fields = {**self.fields, "ptxas": f"#{file_digest(other)}"}
        return alias

    def describe(self) -> Mapping[str, str]:
        source, found = self._source, Explanation(self._source.fn)
        names = source.fn.arg_names
        for name, kind in source.signature.items():
            found.add_text(f"argument {name}", str(kind))
        for (place, *inner), value in source.constants.items():
            found.add(f"argument {names[place]}{inner or ''}", value)
        for (place, *inner), hints in source.attrs.items():
            if hints and not inner and (place,) not in source.constants:
                kind = source.signature[names[place]]
                found.add_text(f"argument {names[place]}", f"{kind}, a multiple of {hints[0][1]}")
        for name, value in vars(self._options).items():
            if isinstance(value, int | None):
                found.add(f"option {name}", value)
        return found.inputs()

    def unit(self) -> Files:
        paths = map(Path, self._libraries.values())
        others = [(n, one) for n, one in enumerate(paths) if lowering.FOLDER not in one.parents]
        linked = {f"linked-{place}": path.read_bytes() for place, path in others}
        return {"ir": self._ir, "compile.json": canonical(self._given), **linked}

    def compile(self) -> Files:
        given = self._backend, self._options, self._source.language, self._env
        self._files, self.is_hit = lowering.run_stages(self._ir, *given), False
        return self._files

    def load(self, files: Files) -> None:
        self._files = files

    def contradicts(self, stored: Files, fresh: Files) -> bool:
        differs = any(stored[name] != fresh[name] for name in ("cubin", "json"))
        return differs and not self._may_be_alias

    def finish(self) -> Any:
        """Put the files in Triton's own folder, where Inductor looks, and return the kernel."""
        files, stem = dict(self._files), self._source.name[:150]
        name = digest(files["cubin"] + files["json"])
        own = {"hash": name, "extern_libs": self._options.extern_libs}
        files["json"] = json.dumps(json.loads(files["json"]) | own).encode()
        if knobs.compilation.store_binary_only:
            files = {kind: files[kind] for kind in ("source", "cubin", "json")}
        folder = get_cache_manager(name)
        present = folder.get_group(f"{stem}.json") or {}
        group = {}
        for kind, data in files.items():
            path = present.get(file := f"{stem}.{kind}")
            group[file] = path if path and _holds(path, data) else folder.put(data, file)
        if group != present:
            folder.put_group(f"{stem}.json", group)
        return CompiledKernel(self._source, group, name)


def _holds(path: str, data: bytes) -> bool:
    try:
        return Path(path).read_bytes() == data
    except OSError:
        return False
