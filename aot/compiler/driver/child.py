"""Compile one variant, in the process that the fork server forked for it."""

import ctypes
import faulthandler
import importlib
import json
import os
import re
import resource
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

from aot.compiler.driver import dsl
from aot.compiler.driver.binding import Refusal
from aot.compiler.driver.dsl.options import relative_locations
from aot.compiler.driver.export import compile_recipe
from aot.compiler.driver.input_guard import InputGuard
from aot.compiler.driver.probes import STAGED, distribution_name
from aot.compilers.interface import compiler_named
from aot.formats import artifact
from aot.formats.record import unpack_unit
from aot.jobs.staging import is_failed_write
from aot.model.recipe import Recipe

_PR_SET_PDEATHSIG = 1
# Each import takes six frames, and the DSL several for each level of an expression.
_MAX_FRAMES = 20_000
_LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 1 << 30, resource.RLIMIT_STACK: 64 << 20}
_libc = ctypes.CDLL(None)


def run(folder: Path, guard: InputGuard, server: int) -> NoReturn:
    """Compile the recipe or the recorded module in `folder`, and write result.json beside it."""
    status = 1
    try:
        _isolate(folder, server)
        work = _lower if (folder / "unit.json").exists() else _compile
        result = work(folder, guard) | {"probes": guard.report()}
        (folder / "result.json").write_text(json.dumps(result))
        status = 0
    except BaseException as error:
        if is_failed_write(error):
            status = os.EX_IOERR  # There may be no room for a message.
        else:
            traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _isolate(folder: Path, server: int) -> None:
    os.setpgid(0, 0)
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server:
        os._exit(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # A crash, or the abort that ends a hang, then says which line was running.
    faulthandler.enable(os.open(folder / "stack", os.O_WRONLY | os.O_CREAT), all_threads=False)
    for limit, value in _LIMITS.items():
        with suppress(ValueError):
            resource.setrlimit(limit, (value, value))
    sys.setrecursionlimit(_MAX_FRAMES)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Give each variant its own home, so that files left there cannot affect the next.
    for name in ("HOME", "TMPDIR"):
        if os.environ[name] == str(folder.parent):
            os.environ[name] = str(folder)
    tempfile.tempdir = None


def _lower(folder: Path, guard: InputGuard) -> dict[str, Any]:
    try:
        name, unit = json.loads((folder / "unit.json").read_bytes())
        os.chdir(folder)
        files = compiler_named(name).build(unpack_unit(unit))
        (folder / "lowered").write_bytes(artifact.join(files))
    except Exception as error:
        if is_failed_write(error):
            raise
        return {"error": f"{type(error).__name__}: {str(error).strip()}"}
    faults = guard.audit()
    return {"error": "\n".join(faults)} if faults else {"warnings": []}


def _compile(folder: Path, guard: InputGuard) -> dict[str, Any]:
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
