"""Start a whole program on nodes that each have their own caches, with and without cute-aot.

The ways that are compared run side by side, so each meets the same load.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.peers.machine import PROGRAMS, Machine, Skipped
from benchmarks.peers.running import Samples

# Every other cache is under a node's HOME.
_FOLDERS = "HOME", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
_FOLDERS += "CUTE_DSL_CACHE_DIR", "QUACK_CACHE_DIR", "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR"
_OFFLINE = {
    **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"), "1"),
    **dict.fromkeys(("FLASHINFER_NO_DOWNLOAD", "VLLM_HAS_FLASHINFER_CUBIN"), "1"),
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_BLOCKSCALE_FP8_GEMM_FLASHINFER": "0",
}


def vllm_dense(machine: Machine) -> Samples:
    return _starts(machine, "vllm", "vllm_start.py", "dense")


def vllm_hybrid(machine: Machine) -> Samples:
    return _starts(machine, "vllm", "vllm_start.py", "hybrid")


def vllm_hybrid_fp8(machine: Machine) -> Samples:
    return _starts(machine, "vllm", "vllm_start.py", "hybrid-fp8")


def linear_attention(machine: Machine) -> Samples:
    return _starts(machine, "fla", "triton_step.py", "linear-attention")


def torch_compile(machine: Machine) -> Samples:
    return _starts(machine, "torch", "triton_step.py", "torch-compile")


def _starts(machine: Machine, package: str, program: str, name: str) -> Samples:
    machine.need_gpu()
    if not find_spec(package):
        raise Skipped(f"no {package}")
    (top := machine.folder / name).mkdir(exist_ok=True)
    aot, record = (machine.python, "-m", "aot"), top / "start.record"
    cache, releases = ("--store", top / "store"), ("--store", machine.folder / "releases")

    def start(side: str, node: Path | None, *options: object) -> Callable[[], Any]:
        def run() -> Any:
            home = node or Path(tempfile.mkdtemp(dir=top, prefix="node-"))
            env = {variable: home / variable.lower() for variable in _FOLDERS}
            env["HOME"].mkdir(parents=True, exist_ok=True)
            report, started = home / "report.json", time.time()
            launcher = (*aot, "run", "--report", report, *options, "--") if options else ()
            command = *launcher, machine.python, PROGRAMS / program, name, home / "result.json"
            machine.run(*command, **env, **_OFFLINE)
            found = json.loads((home / "result.json").read_text())
            found["start"] = found.pop("ready_at") - started
            counts = json.loads(report.read_text())["by_compiler"] if options else ""
            print(f"  {name}, {side}: {found} {counts}", file=sys.stderr, flush=True)
            return found

        return run

    runs: dict[str, list[Any]] = {}

    def side_by_side(sides: dict[str, Callable[[], Any]]) -> None:
        with ThreadPoolExecutor() as pool:
            for side, found in zip(sides, pool.map(lambda run: run(), sides.values()), strict=True):
                runs.setdefault(side, []).append(found)

    if not (first := top / "first.json").exists():
        filling = start("filling", None, *cache, "--record", record)
        side_by_side({"cold": start("cold", top / "plain"), "filling": filling})
        first.write_text(json.dumps(runs))
    runs = json.loads(first.read_text())
    with ThreadPoolExecutor() as pool:
        # A first restart can still compile, because a cached graph leaves Triton another ptxas.
        warming = pool.submit(start("first restart", top / "plain"))
        machine.run(*aot, "build", record, *releases, "--tag", name, "--drop")
        warming.result()
    sides = {
        "restart": start("restart", top / "plain"),
        "store": start("store", None, *cache, "--on-miss", "error"),
        "release": start("release", None, *releases, "--release", name, "--on-miss=error"),
    }
    for _ in range(machine.start_rounds):
        side_by_side({side: run for side, run in sides.items() if side not in machine.without})
    # A plain run tunes for itself, and other winners may round differently. In FP8 the block
    # size of one of Inductor's RMSNorms changes the tokens, even between restarts of a node.
    compared = list(runs) if name in ("dense", "hybrid") else ["filling", "store", "release"]
    if len({run["digest"] for side in compared for run in runs.get(side, ())}) > 1:
        raise RuntimeError(f"the results of {name} differ between runs")
    return {
        f"{side}: {part}": [run[part] for run in found]
        for side, found in runs.items()
        for part in found[0].keys() - {"digest"}
    }
