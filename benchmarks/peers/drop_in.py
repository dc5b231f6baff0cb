"""The measurements of the drop-in cache. Each returns the samples of its sides, by name."""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from aot.cache import launcher
from aot.cache.settings import Settings
from benchmarks.peers.machine import PROGRAMS, Machine, Skipped
from benchmarks.peers.running import Samples, interleave

_TIMES = ("imports", "step", "compile")
_THEIR_CACHES = ("QUACK", "FLASH_ATTENTION_CUTE_DSL")


def drop_in(machine: Machine) -> Samples:
    machine.need_gpu()
    machine.need_compiler()
    if machine.arch != "sm_90a":
        raise Skipped("no Hopper GPU")

    python = machine.torch_python

    def empty() -> str:
        return tempfile.mkdtemp(dir=machine.folder, prefix="drop-in-")

    def step(side: str, theirs: str | None = None, **env: object) -> Any:
        disk = theirs or empty()
        env |= {f"{name}_CACHE_ENABLED": int(bool(theirs)) for name in _THEIR_CACHES}
        env |= {f"{name}_CACHE_DIR": Path(disk, name) for name in (*_THEIR_CACHES, "CUTE_DSL")}
        run = machine.measure(python, "first_step.py", XDG_CACHE_HOME=disk, **env)
        print(f"  {side}:", *(f"{k} {run[k]:.3f} s" for k in _TIMES), file=sys.stderr)
        return run

    def cached(side: str, store: str, on_miss: str = "compile") -> Any:
        return step(side, **launcher.environment(Settings(store, on_miss=on_miss)))

    store, their_disk = empty(), empty()
    with ThreadPoolExecutor() as pool:
        filling = pool.submit(step, "filling their caches", their_disk)
        # The DSL alone compiles for their caches, so a run without the JIT still has its outputs.
        fills = [cached("filling the store", store), filling.result()]
    sides = {
        "JIT": lambda: step("JIT"),
        "cold": lambda: cached("cold", empty()),
        "warm store": lambda: cached("warm store", store, "error"),
        "their caches": lambda: step("their caches", their_disk),
    }
    rounds = 4 if {"JIT", "cold"} <= set(machine.without) else 3
    runs = interleave(machine, rounds, sides, warm_up=False)
    _check_outputs([run["outputs"] for side in (fills, *runs.values()) for run in side])
    return {
        f"{name}: {measure}": [sum(run[part] for part in measure.split(" and ")) for run in side]
        for name, side in runs.items()
        for measure in ("compile", "step", "imports and step")
    }


def _check_outputs(runs: list[dict[str, str]]) -> None:
    # Attention's dq is summed with atomics, so the JIT's own runs can differ in it.
    for name in runs[0].keys() - {"dq"}:
        if len({run[name] for run in runs}) > 1:
            raise RuntimeError(f"the output {name} differs between runs")
    print(f"dq had {len({run['dq'] for run in runs})} values in {len(runs)} runs", file=sys.stderr)


def drop_in_launch(machine: Machine) -> Samples:
    machine.need_gpu()
    machine.need_compiler()
    found: Samples = machine.measure(machine.torch_python, "cached_launch.py")
    return found


def _under_cache(machine: Machine, store: str, program: str, *args: object, **env: object) -> Any:
    """Run a program on a node whose disk is empty, and return the JSON that it prints last."""
    home = tempfile.mkdtemp(dir=machine.folder, prefix="node-")
    env |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TRITON_HOME"), home) | {
        "TRITON_CACHE_DIR": home
    }
    aot = machine.python, "-m", "aot", "run", "--store", store, "--"
    printed = machine.run(*aot, machine.python, PROGRAMS / program, *args, **env)
    return json.loads(printed.splitlines()[-1])


def many_triton_hits(machine: Machine) -> Samples:
    if not find_spec("triton"):
        raise Skipped("no Triton")
    run = partial(_under_cache, machine, tempfile.mkdtemp(dir=machine.folder), "many_triton.py")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda first: run(first, 5000, 4), range(4)))
    sides = {str(count): partial(run, 0, count, 1) for count in (500, 5000)}
    runs = interleave(machine, machine.start_rounds, sides, warm_up=False)
    if any(one["hits"] != int(count) for count, side in runs.items() for one in side):
        raise RuntimeError("a kernel was not a hit")
    return {count: [one["seconds"] for one in side] for count, side in runs.items()}


def nvcc_hit(machine: Machine) -> Samples:
    if not find_spec("flashinfer"):
        raise Skipped("no FlashInfer")
    store = tempfile.mkdtemp(dir=machine.folder)
    env = {"FLASHINFER_NO_DOWNLOAD": 1, "FLASHINFER_CUDA_ARCH_LIST": "9.0a"}
    (compiled, *_), (first, *later) = (
        _under_cache(machine, store, "nvcc_command.py", times, **env) for times in (1, 6)
    )
    return {"compile": [compiled], "first hit": [first], "hit": later}


def overhead(machine: Machine) -> Samples:
    launcher = machine.python, "-m", "aot", "run", "--"

    def seconds(code: str, *before: str) -> float:
        started = time.monotonic()
        code += "; import time; print(time.monotonic())"
        return float(machine.run(*before, machine.python, "-c", code)) - started

    found: Samples = {}
    for name, code, rounds in (("first line", "pass", 21), ("import torch", "import torch", 7)):
        if name == "first line" or find_spec("torch"):
            sides = {"plain": partial(seconds, code), "cached": partial(seconds, code, *launcher)}
            found |= {f"{k}: {name}": v for k, v in interleave(machine, rounds, sides).items()}
    return found
