"""The stores and libraries that the measurements launch. Each is built once, with no GPU."""

import shutil
import subprocess
from pathlib import Path

import yaml

from aot.loader import cuda
from aot.model.arch import HOST
from benchmarks.peers.machine import PROGRAMS, ROOT, Machine, Skipped
from benchmarks.workload import write_workload

_DTYPES, _LENGTHS = ["bfloat16", "float16", "float32"], [512, 1024, 2048, 4096, 8192, 16384]
LIBRARY_MATRICES = {
    "quack_rmsnorm": {"dtype": _DTYPES, "hidden": _LENGTHS},
    "quack_softmax": {"dtype": _DTYPES, "columns": _LENGTHS},
    "quack_cross_entropy": {"dtype": _DTYPES, "classes": [4096, 8192, 32000, 65536]},
    "flash_attention": {
        "dtype": _DTYPES[:2],
        "head_size": [64, 128],
        "ratio": [1, 4],
        "causal": [False, True],
    },
}
# The first three are compiled in, and the dynamic variant serves the others.
ROW_LENGTHS = (128, 4096, 16384, 256, 5120, 28672)
_STREAMING = ("swiglu", "bias_gelu", "quantise_fp8", "dequantise_fp8")
_STREAMING += ("quantise_mxfp4", "quantise_nvfp4")


def scale(machine: Machine, count: int) -> Path:
    """The store of a small kernel with `count` variants."""
    folder = machine.folder / f"scale-{count}"
    write_workload(folder, count, machine.arch)
    return _built(machine, folder, machine.python)


def raw_export(machine: Machine) -> dict[str, str]:
    """Make raw.so, the same kernel exported by hand. Returns the environment that loading needs."""
    runtimes = [] if machine.arch == HOST else cuda.runtime_files(13) or cuda.runtime_files(12)
    if not (machine.folder / "raw.so").exists():
        from aot.compilers.toolchain import find_installation

        machine.need_compiler()
        folder, found = machine.folder / "raw", find_installation()
        write_workload(folder, 1)
        machine.run(machine.python, PROGRAMS / "export.py", folder, machine.arch, 1024)
        inputs = [folder / "1024.o", found.archive, *runtimes[:1]]
        flags = ["-shared", "-s", "-Wl,--gc-sections,--exclude-libs,ALL"]
        subprocess.run([*found.cc, *flags, *inputs, "-o", machine.folder / "raw.so"], check=True)
    return {"CUDART": runtimes[0] if runtimes else ""}


def libraries(machine: Machine) -> Path:
    if machine.arch != "sm_90a":
        raise Skipped("no Hopper GPU")
    folder = _copy(machine, ROOT / "examples" / "libraries", LIBRARY_MATRICES)
    return _built(machine, folder, machine.torch_python)


def streaming(machine: Machine) -> Path:
    matrices = {name: {} for name in _STREAMING} | {"quantise_fp8": {"n": [*ROW_LENGTHS[:3], "n"]}}
    return _built(machine, _copy(machine, ROOT / "manifests", matrices), machine.python)


def _copy(machine: Machine, examples: Path, matrices: dict[str, dict]) -> Path:
    """Some example manifests, for this machine's architecture and with other matrices."""
    folder = machine.folder / examples.name
    folder.mkdir(exist_ok=True)
    for path in examples.glob("*.py"):
        shutil.copy(path, folder)
    for name, matrix in matrices.items():
        manifest = yaml.safe_load((examples / f"{name}.yaml").read_text())
        manifest |= {"arch": machine.arch} | ({"matrix": matrix} if matrix else {})
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    return folder


def _built(machine: Machine, folder: Path, python: str) -> Path:
    store = folder / "store"
    if not (store / "tags").exists():
        machine.need_compiler()
        machine.run(python, "-m", "aot", "build", *folder.glob("*.yaml"), "--store", store)
    return store
