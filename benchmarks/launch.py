"""Time a launch through the dispatcher beside the same object exported with no dispatcher.

python benchmarks/launch.py prepare FOLDER    where the compiler is
python benchmarks/launch.py measure FOLDER    where the GPU and torch are
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from workload import write_workload

import aot

VARIANTS, ROUNDS, CALLS = 32, 301, 500


def prepare(folder: Path) -> None:
    from aot import cuda
    from aot.compiler.toolchain import find_installation
    from aot.provenance import read_recipes
    from aot.store import open_store, releases, sealed

    write_workload(folder, VARIANTS)
    release = aot.build.build(folder / "scale.yaml", store=folder / "store").release
    assert release is not None
    store = open_store(folder / "store")
    library = releases.read_index(store, release).kernels["scale"].libraries["sm_90a"]
    recipe = read_recipes(store, release, library)[-1].recipe
    record = sealed.read_cached(store, recipe.key)
    assert record is not None
    (folder / "raw.o").write_bytes(record.payload)
    (folder / "raw.symbol").write_text(recipe.symbol)
    installation = find_installation()
    runtime = cuda.runtime_files(installation.toolchain.platform.cuda)[0]
    inputs = ["raw.o", str(installation.archive), runtime, "-Wl,--gc-sections,--exclude-libs,ALL"]
    subprocess.run([*installation.cc, "-shared", *inputs, "-o", "raw.so"], cwd=folder, check=True)


def measure(folder: Path) -> None:
    import torch
    import tvm_ffi

    x = torch.randn(1024 * VARIANTS, device="cuda")
    y = torch.empty_like(x)
    ours = aot.open(store=folder / "store")["scale"]
    ours(x, y, 2.0)  # loads libcudart for the raw library too
    raw = tvm_ffi.load_module(folder / "raw.so")[(folder / "raw.symbol").read_text()]
    sides: dict[str, Callable[..., None]] = {"raw export": raw, "dispatcher": ours}
    for function in sides.values():
        y.zero_()
        function(x, y, 3.0)
        assert torch.equal(y, x * 3)

    times: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(ROUNDS):
        for name, function in list(sides.items())[:: 1 if turn % 2 else -1]:
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                function(x, y, 2.0)
            times[name].append((time.perf_counter() - start) / CALLS * 1e6)
    medians = {name: statistics.median(values) for name, values in times.items()}
    ratios = [a / b for a, b in zip(times["dispatcher"], times["raw export"], strict=True)]
    report = {
        "gpu": torch.cuda.get_device_name(),
        "microseconds": {name: round(value, 3) for name, value in medians.items()},
        "quartiles": {n: [round(q, 3) for q in statistics.quantiles(t)] for n, t in times.items()},
        "ratio of medians": round(medians["dispatcher"] / medians["raw export"], 3),
        # Neighbouring rounds share the machine's drift, so this one is the steadier.
        "median of ratios": round(statistics.median(ratios), 3),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("prepare", "measure"):
        sys.exit(__doc__)
    {"prepare": prepare, "measure": measure}[sys.argv[1]](Path(sys.argv[2]).resolve())
