"""Triton programs that run with no GPU: a stub stands in for the driver, and nothing launches."""

import fcntl
import os
import subprocess
import sys

from cache.machines import Site
from projects import ROOT

# The one that vLLM pins, unless a run of the other versions names another.
VERSION = os.environ.get("AOT_TEST_TRITON", "3.8.0")

PROLOGUE = """\
import hashlib, json, os, sys, types, warnings
warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION is unset")  # Triton 3.9 says this.
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

launched, measured = [], []

def load_binary(name, cubin, *args):
    return 1, hashlib.sha256(cubin).hexdigest()[:12], 0, 0, 1024

def benchmark(call, **options):
    call()
    measured.append(launched[-1])
    return [float(len(measured) != int(os.environ.get("FASTEST", 1)))] * 3

triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_device_interface=lambda: types.SimpleNamespace(
        get_device_name=lambda: os.environ.get("GPU", "NVIDIA H100")
    ),
    launcher_cls=lambda *args: lambda *args: launched.append(args[4]),
    get_benchmarker=lambda: benchmark,
    utils=types.SimpleNamespace(
        load_binary=load_binary,
        unload_module=lambda module: None,
        get_device_properties=lambda device: {"max_shared_mem": 232448},
    ),
))
X = triton.runtime.jit.MockTensor(tl.float32)
"""


def triton_folder(version=VERSION):
    """A folder with only this version of Triton in it."""
    folder = ROOT / ".venv-versions" / f"triton-{version}-py{sys.version_info[1]}"
    folder.parent.mkdir(exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps"]
            options = ["--compile-bytecode", "--python", sys.executable, "--target", folder]
            subprocess.run([*install, *options, f"triton=={version}"], check=True)
            (folder / "ready").touch()
    return folder


class TritonSite(Site):
    header, library, prologue = "import os, triton\nimport triton.language as tl\n", "", PROLOGUE

    def environment(self, disk=None):
        env = super().environment(disk)
        env["PYTHONPATH"] += f":{triton_folder()}"
        return env | {"TRITON_CACHE_DIR": env["AOT_CACHE_DIR"] / "triton"}
