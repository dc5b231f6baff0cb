"""Run Triton's stages on IR, in a program or in a process that has only Triton.

Both compile the same text, which has no path in it, so they make the same bytes.
"""

import functools
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.backends.compiler import GPUTarget, Language
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler.compiler import make_backend

from aot.base.digests import canonical
from aot.formats.artifact import Files
from aot.inputs.fingerprint import file_digest
from aot.inputs.packages import search_path

FOLDER = Path(triton.__file__).parent
# The variables that change the code, and name no file. Triton's others are for debugging it.
_SETTING = re.compile(r"(?!.*(DUMP|DEBUG|TIMING|DIAGNOSTICS|PLUGIN|ASAN|USE_IR_LOC))[A-Z0-9_]+")


def is_setting(name: str) -> bool:
    return bool(_SETTING.fullmatch(name))


def new_context(backend: Any) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    return context


def ptxas_path(arch: int) -> str:
    return str(get_ptxas(arch).path)


def other_default_ptxas(arch: int) -> str | None:
    """Return torch's ptxas if Triton's is in use, and Triton's if torch's is."""
    if not (torch := getattr(sys.modules.get("torch"), "__file__", None)):
        return None
    defaults = {FOLDER / "backends/nvidia/bin/ptxas", Path(torch).parent / "bin/ptxas"}
    others = {os.path.realpath(one) for one in defaults} - {os.path.realpath(ptxas_path(arch))}
    return others.pop() if len(others) == 1 and os.path.isfile(*others) else None


def run_stages(text: bytes, backend: Any, options: Any, language: Any, env: Any) -> Files:
    """Return the output of each stage by its name, with the metadata as `json`."""
    context = new_context(backend)
    with tempfile.NamedTemporaryFile(suffix=".mlir") as file:
        Path(file.name).write_bytes(text)
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    metadata = {"hash": "", "target": backend.target, **vars(options), **env}
    metadata["triton_version"] = triton.__version__
    files, stages = {"source": text}, dict[str, Any]()
    backend.add_stages(stages, options, language)
    for name, stage in stages.items():
        module = stage(module, metadata)
        files[name] = module if isinstance(module, bytes) else str(module).encode()
    # Each process puts its own paths here.
    metadata["extern_libs"] = None
    return files | {"json": canonical(json.loads(json.dumps(metadata, default=vars)))}


def build(unit: Files, ptxas_variables: tuple[str, ...]) -> Files:
    given = json.loads(unit["compile.json"])
    env = {name: value for name, value in given["environment"].items() if is_setting(name)}
    os.environ.update(env)
    if get_cache_invalidating_env_vars() != given["environment"]:
        raise ValueError("it was recorded with settings that this Triton does not have")
    if not (ptxas := ptxas_by_digest(ptxas_variables).get(given["ptxas"])):
        raise ValueError(
            "it was recorded with a ptxas that is not here. Name that file in TRITON_PTXAS_PATH"
        )
    os.environ.update(dict.fromkeys(ptxas_variables, ptxas))
    libraries = {}
    for place, (name, own) in enumerate(given["libraries"]):
        path = FOLDER / "backends/nvidia/lib" / Path(own).name
        if linked := unit.get(f"linked-{place}"):
            (path := Path(f"linked-{place}{path.suffix}")).write_bytes(linked)
        libraries[name] = str(path)
    backend = make_backend(GPUTarget(*given["target"]))
    asked = {name: _frozen(value) for name, value in given["options"].items()}
    options = backend.parse_options(asked | {"extern_libs": libraries})
    # Parsing fills in defaults and overrides some values, and these were parsed already.
    vars(options).update(asked)
    return run_stages(unit["ir"], backend, options, Language[given["language"]], env)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


@functools.cache
def ptxas_by_digest(variables: tuple[str, ...]) -> dict[str, str]:
    """Return each ptxas that is here. Inductor uses torch's own, where it has one."""
    named = [Path(os.environ[name]) for name in variables if name in os.environ]
    bundled = FOLDER.glob("backends/nvidia/bin/ptxas*")
    paths = *named, *bundled, *(Path(entry, "torch/bin/ptxas") for entry in search_path())
    return {file_digest(str(path)): str(path) for path in paths if path.is_file()}
