"""Time a cold and a cached build beside the two ways to compile without cute-aot.

    python benchmarks/build.py [VARIANTS]

All sides compile the same kernels to the same kind of object, and may use every core.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workload import write_workload

# The documented way to export. It hides what the DSL would import only because it is installed.
BY_HAND = """
import sys
sys.modules.update(dict.fromkeys(["torch", "numpy", "ml_dtypes", "jax"]))
import cutlass, cutlass.cute as cute
from scale import Scale
for size in sys.argv[1:]:
    x, y = (
        cute.runtime.make_fake_compact_tensor(cutlass.Float32, (int(size),), assumed_align=16)
        for _ in range(2)
    )
    stream = cute.runtime.make_fake_stream(use_tvm_ffi_env_stream=True)
    options = "--enable-tvm-ffi --gpu-arch sm_90a"
    compiled = cute.compile(Scale("sm_90a", 256), x, y, cutlass.Float32(0), stream, options=options)
    compiled.export_to_c(f"{size}.o", function_name=f"scale{size}", host_cpu="x86-64")
"""

# Any import of the DSL, or any process besides the C compiler's probes, ends the build.
WITHOUT_DSL = """
import sys
def watch(event, args):
    imports_dsl = event == "import" and args[0].startswith("cutlass")
    if imports_dsl or (event == "subprocess.Popen" and args[0] == sys.executable):
        sys.exit("the cached build started the DSL")
sys.addaudithook(watch)
from aot.cli import main
sys.exit(main())
"""


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(count: int) -> None:
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        sizes = [str(size) for size in write_workload(Path(folder), count)]

        def python(*args: str) -> str:
            env = {**os.environ, "CUTE_DSL_ARCH": "sm_90a"}
            done = subprocess.run(
                [sys.executable, *args], cwd=folder, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        def build(*how: str, compiled: int) -> None:
            report = json.loads(python(*how, "build", "scale.yaml", "--store", "store", "--json"))
            assert (report["compiled"], report["cached"]) == (compiled, count - compiled)

        def process_per_variant() -> None:
            with ThreadPoolExecutor(cores) as pool:
                list(pool.map(lambda size: python("-c", BY_HAND, size), sizes))

        python("-c", BY_HAND, sizes[0])  # so that no side is the first to read the compiler
        seconds = {
            "cold": timed(lambda: build("-m", "aot", compiled=count)),
            "cached": timed(lambda: build("-c", WITHOUT_DSL, compiled=0)),
            "one looping process": timed(lambda: python("-c", BY_HAND, *sizes)),
            "a process per variant": timed(process_per_variant),
        }
    print(f"{count} variants on {cores} cores")
    for name, value in seconds.items():
        print(f"{name:24}{value:8.2f} s {value / seconds['cold']:7.2f} x cold")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 128)
