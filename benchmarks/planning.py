"""Time planning, from the manifest to every key, and publishing, with their peak memory.

python benchmarks/planning.py

Nothing is compiled or linked. Each library is a placeholder with the header of a real one.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workload import write_workload

from aot.builder.executor import local_build_executors
from aot.builder.make import make_release
from aot.builder.plan import plan
from aot.builder.result import BuildResult
from aot.formats import checksummed
from aot.formats.record import Record
from aot.jobs.forkserver import CompileLimits
from aot.link.cubin import Resources
from aot.manifest import load
from aot.store import open_store

# The variants of a release, and its kernels.
SIZES = (10_000, 1), (100_000, 1), (100_000, 1000)


def measure(folder: str, count: int) -> None:
    store = open_store(f"{folder}/store", create=True)
    (executor,) = local_build_executors(store, 1, CompileLimits())
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    libraries = list(plan(load([f"{folder}/src"]), executor.toolchain, executor.packages))
    planning = time.process_time() - started
    assert sum(len(library.job.objects) for library in libraries) == count

    resources = [vars(Resources("kernel_" * 20, 32, 0, 0, 0, 0))]
    for library in libraries:
        header = {"glibc": "2.17", "seconds": 0, "limits": {}}
        header["resources"] = dict.fromkeys(library.job.objects, resources)
        checksummed.write(store, library.job.key, header, library.job.key.encode())
    result, started = BuildResult("", store.url, "latest", "", 0, count), time.process_time()
    assert make_release(store, [(executor, libraries)], result, False, Record())
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    print(planning, time.process_time() - started, memory)


def main() -> None:
    for count, kernels in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # Every variant has a signature of its own, which is the costliest case.
            write_workload(Path(folder, "src"), count // kernels)
            text = Path(folder, "src/scale.yaml").read_text()
            for number in range(1, kernels):
                renamed = text.replace("kernel: scale", f"kernel: scale{number}")
                Path(folder, f"src/scale{number}.yaml").write_text(renamed)
            output = subprocess.check_output([sys.executable, __file__, folder, str(count)])
        planning, publishing, memory = (float(word) / count for word in output.split())
        print(
            f"{count:7} variants in {kernels:4} kernels. For each: planning {planning * 1e6:.0f} "
            f"µs, publishing {publishing * 1e6:.0f} µs, {memory / 1e3:.1f} kB"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        main()
