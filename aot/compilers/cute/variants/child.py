"""Compile one variant, in the process that the fork server forked for it."""

import importlib
import json
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aot.compilers.cute import dsl
from aot.compilers.cute.options import relative_locations
from aot.compilers.cute.variants.binding import Refusal
from aot.compilers.cute.variants.export import compile_recipe
from aot.formats.recipe import Recipe
from aot.inputs.guard import InputGuard
from aot.inputs.probes import STAGED, distribution_name
from aot.jobs.staging import is_failed_write


def compile_staged(folder: Path, guard: InputGuard) -> dict[str, Any]:
    """Compile the recipe in `folder` to object.o, and return its warnings or its error."""
    recipe = Recipe.from_json(json.loads((folder / "recipe.json").read_bytes()))
    sources, staged = recipe.context.sources, folder / STAGED
    os.chdir(staged / sources.base)
    guard.enter(str(staged), sources.files, recipe.context.listed)
    guard.roots = [os.path.normpath(staged / root) for root in sources.roots]
    sys.path[:0] = guard.roots
    importlib.invalidate_caches()
    try:
        with relative_locations(str(staged)):
            warnings = compile_recipe(recipe, folder / "object.o")
    except Refusal as refusal:
        return {"error": str(refusal)}
    except BaseException as error:
        result = _describe(error, guard)
        if "IR verification failed" in result["error"]:
            result = _with_lines(recipe, folder, guard) or result
        if recipe.variant.arch == "host" and "LAUNCH_INVALID_STREAM" in result["error"]:
            result["error"] = (
                "this launches a GPU kernel, so it cannot run on host. Remove that arch."
            )
        return result
    # The server imported these before the kernel could put a copy of its own on sys.path.
    preloaded = {module.partition(".")[0] for module in sources.preload}
    for name in preloaded.intersection(recipe.context.packages):
        guard.look_for_module(name, sys.path, any_folder=False)
    faults = guard.audit()
    return {"error": "\n".join(faults)} if faults else {"warnings": warnings}


def _with_lines(recipe: Recipe, folder: Path, guard: InputGuard) -> dict[str, Any] | None:
    """Compile again with line info, to locate the error. It is normally off: it changes objects."""
    try:
        dsl.enable_line_info()
        compile_recipe(recipe, folder / "object.o")
    except Exception as error:
        result = _describe(error, guard)
        if place := re.search(r"\s*--> (.+):(\d+):\d+", result["error"]):
            # The compiler writes bytes outside ASCII as \XX.
            path = unquote(place[1].replace("%", "%25").replace("\\", "%"))
            return {
                "error": result["error"].replace(place[0], ""),
                "frames": [(path, int(place[2]))],
            }
    return None


def _describe(error: BaseException, guard: InputGuard) -> dict[str, Any]:
    """An exception as JSON, with the frames and the missing input of its first cause."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    result: dict[str, Any] = {"error": f"{type(error).__name__}: {str(error).strip()}"}
    for link in chain:
        frames = traceback.walk_tb(link.__traceback__)
        result.setdefault("frames", []).extend((f.f_code.co_filename, n) for f, n in frames)
        if isinstance(link, Refusal):
            return {"error": str(link)}
        if is_failed_write(link):
            raise link
        if isinstance(link, RecursionError):
            result["error"] = (
                "the kernel's imports, calls or expressions are nested too deeply for Python. "
                "Look for a function that calls itself, or shorten the chain."
            )
        if isinstance(link, SyntaxError) and link.filename:
            result["frames"].append((link.filename, link.lineno or 1))
        elif type(link).__name__ == "PackageNotFoundError" and link.args:
            result["distribution"] = distribution_name(str(link.args[0]))
        elif isinstance(link, ModuleNotFoundError) and link.name:
            result["module"], result["found_at"] = link.name, guard.hidden.get(link.name)
        elif isinstance(link, FileNotFoundError) and isinstance(link.filename, str | Path):
            result["file"] = os.path.abspath(link.filename)
    return result
