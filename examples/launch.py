"""Load the example release and check a launch against NumPy: on the GPU if there is one.

python examples/launch.py [STORE]
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import aot

sys.path.insert(0, str(Path(__file__).parent.parent / "manifests"))
import references


def gpu_name() -> str | None:
    try:
        from cuda.bindings import runtime

        status, properties = runtime.cudaGetDeviceProperties(0)
    except (ImportError, RuntimeError):
        return None
    return None if status else properties.name.decode().rstrip("\0")


def run_on_gpu(kernel: Callable[..., None], *args: np.ndarray | float) -> None:
    """Copy arrays to the GPU and back. A real program passes torch or CuPy tensors instead."""
    from gpu_array import GpuArray

    on_gpu = [GpuArray(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    kernel(*on_gpu)
    for arg in on_gpu:
        if isinstance(arg, GpuArray):
            arg.copy_back()


def main() -> None:
    kernels = aot.open("latest", store=sys.argv[1] if len(sys.argv) > 1 else None)
    random = np.random.default_rng(0)
    x = random.standard_normal((8, 4096), dtype=np.float32)
    y = np.empty_like(x)

    gpu, checked = gpu_name(), False
    if gpu:
        w = random.standard_normal(4096, dtype=np.float32)
        try:
            run_on_gpu(kernels["rmsnorm"], x, w, y, 1e-6)
        except (aot.NoVariantError, aot.CompatibilityError) as error:
            print(f"The examples do not run on this GPU ({gpu}): {error}")
        else:
            np.testing.assert_allclose(y, references.rmsnorm(x, w, 1e-6), rtol=1e-4, atol=1e-5)
            print(f"rmsnorm ran on the GPU ({gpu}), and matches NumPy.")
            checked = True
    if not checked:
        kernels.get("softmax", log=False)(x, y)
        np.testing.assert_allclose(y, references.softmax(x, log=False), rtol=1e-4)
        print("No usable GPU, so the host kernel softmax ran on the CPU, and matches NumPy.")
    print({name: value for name, value in kernels.stats().items() if name != "kernels"})


if __name__ == "__main__":
    main()
