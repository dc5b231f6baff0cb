"""The measurements of building. All sides compile the same kernels to the same kind of object."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.peers.machine import PROGRAMS, Machine, Skipped
from benchmarks.peers.running import Samples
from benchmarks.workload import write_workload

ARCH, VARIANTS, SAMPLED = "sm_90a", 1000, 24
# A cold build on one core takes minutes, so its time is extrapolated from builds of these sizes.
ONE_CORE_SIZES = 20, 360


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _build(
    machine: Machine, folder: Path, cores: list[int], compiled: int, keep_server: bool = False
) -> float:
    """Unless `keep_server`, the build uses no running compile server, and leaves none."""
    command = [machine.python, "-m", "aot", "build", folder / "scale.yaml", "--json"]
    env = {
        "XDG_CACHE_HOME": machine.folder / "cache-home",
        "AOT_COMPILE_SERVER_SECONDS": 60 if keep_server else 0,
    }
    started = time.perf_counter()
    report = json.loads(machine.run(*command, "--store", folder / "store", cores=cores, **env))
    seconds = time.perf_counter() - started
    assert report["compiled"] == compiled and report["release"], report
    return seconds


def _export(machine: Machine, folder: Path, cores: list[int], *sizes: int) -> None:
    command = [machine.python, PROGRAMS / "export.py", folder, ARCH, *sizes]
    machine.run(*command, cores=cores, CUTE_DSL_ARCH=ARCH, CUDA_VISIBLE_DEVICES="")
    for size in sizes:
        assert os.path.getsize(folder / f"{size}.o")


def _warm_up(machine: Machine, cores: list[int]) -> None:
    """So that no side is the first to read the compiler."""
    machine.need_compiler()
    with tempfile.TemporaryDirectory(dir=machine.folder) as temporary:
        folder = Path(temporary)
        _export(machine, folder, cores, *write_workload(folder, 1))
        _build(machine, folder, cores, 1)


def build(machine: Machine) -> Samples:
    cores = machine.cores[:2]
    if len(cores) < 2:
        raise Skipped("fewer than two cores")
    _warm_up(machine, cores)
    found: Samples = defaultdict(list)
    for _ in range(machine.build_rounds):
        with tempfile.TemporaryDirectory(dir=machine.folder) as temporary:
            folder = Path(temporary)
            sizes = write_workload(folder, VARIANTS)
            export = partial(_export, machine, folder, cores)
            found["cold"].append(_build(machine, folder, cores, VARIANTS, keep_server=True))
            for name, times in _edit_and_build(machine, folder, cores).items():
                found[name] += times
            sample = _timed(partial(_two_at_a_time, export, sizes[:SAMPLED]))
            found["process per variant"].append(sample * VARIANTS / SAMPLED)
            if "looping process" not in machine.without:
                found["looping process"].append(_timed(partial(export, *sizes)))
    return found


def _edit_and_build(machine: Machine, folder: Path, cores: list[int]) -> Samples:
    """Add one variant after another to a workload that has been built."""
    found: Samples = defaultdict(list)
    sides = ["one added"] * 9 + ["one added, no server"] * 3
    try:
        for added, name in enumerate(sides, 1):
            found["unchanged"].append(_build(machine, folder, cores, 0))
            write_workload(folder, VARIANTS + added)
            found[name].append(_build(machine, folder, cores, 1, name == "one added"))
    finally:
        # A compile server ends when its socket is gone.
        shutil.rmtree(machine.folder / "cache-home/cute-aot/servers", ignore_errors=True)
    return found


def _two_at_a_time(work: Callable[[int], None], sizes: list[int]) -> None:
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, sizes))


def scaling(machine: Machine) -> Samples:
    if len(machine.cores) < 16:
        raise Skipped("fewer than 16 cores")
    _warm_up(machine, machine.cores)

    def cold(cores: int, variants: int) -> float:
        print(f"  {variants} variants on {cores} of the cores", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=machine.folder) as temporary:
            write_workload(Path(temporary), variants)
            return _build(machine, Path(temporary), machine.cores[:cores], variants)

    few, many = ONE_CORE_SIZES
    parallel, short, long = [cold(16, VARIANTS) for _ in range(3)], cold(1, few), cold(1, many)
    return {
        "16 cores": parallel,
        f"one core, {few} variants": [short],
        f"one core, {many} variants": [long],
        "one core": [long + (long - short) / (many - few) * (VARIANTS - many)],
    }
