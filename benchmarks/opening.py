"""Time opening a 10,000-variant release from a warm cache, and watch memory over many launches.

    python benchmarks/opening.py

One host variant is compiled. The cache is then filled with copies of its object under the other
variants' symbols, so the libraries have real code and real sizes, with no hour of compiling.
"""

import compileall
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workload import KERNEL

import aot
from aot.builder.plan import plan
from aot.compilers.toolchain import find_installation
from aot.formats import checksummed
from aot.formats.recipe import Recipe
from aot.manifest import load
from aot.store import open_store

ROUNDS = 25
MANIFEST = """\
kernel: k{number}
entry: scale.py:Scale
arch: host
matrix: {{size: {sizes}}}
params: {{threads: 256}}
args:
  x: {{dtype: float32, shape: [{shape}]}}
  y: {{dtype: float32, shape: [{shape}], out: true}}
  factor: float32
"""
PROLOGUE = """
import sys, time, numpy
sys.modules["ml_dtypes"] = None  # tvm-ffi would import it, which would flatter the ratio
x = numpy.ones(1, "float32")
started = time.perf_counter()
"""
EPILOGUE = "\nprint(time.perf_counter() - started); assert x[0] == 2"
BARE = "import tvm_ffi; tvm_ffi.load_module(sys.argv[1])['launch'](x, x, 2.0)"
OURS = "import aot; aot.open(store=sys.argv[1], cache_dir=sys.argv[2])['k0'](x, x, 2.0)"
MEMORY = """
import aot
kernels, y = aot.open(store=sys.argv[1], cache_dir=sys.argv[2]), x.copy()
for count in (10_000, 1_000_000):
    for _ in range(count):
        kernels["k0"](x, y, 2.0)
    print(int(open("/proc/self/statm").read().split()[1]) * 4, "KiB after", count, "more launches")
"""


def write(folder: Path, kernels: int, sizes: list[int], shape: str) -> None:
    folder.mkdir()
    (folder / "scale.py").write_bytes(KERNEL.read_bytes())
    for number in range(kernels):
        text = MANIFEST.format(number=number, sizes=sizes, shape=shape)
        (folder / f"k{number}.yaml").write_text(text)


def recipes(folder: Path) -> list[Recipe]:
    from aot.inputs.packages import resolve

    def packages(imports: tuple[str, ...]) -> dict[str, str]:
        return {name: package.digest for name, package in resolve(imports).items()}

    libraries = plan(load([folder]), find_installation().toolchain, packages)
    return [planned.recipe for library in libraries for planned in library.variants]


def python(code: str, *args: object) -> str:
    return subprocess.check_output(
        [sys.executable, "-c", PROLOGUE + code, *map(str, args)], text=True
    )


def main(root: Path) -> None:
    # An installed package has bytecode, as tvm-ffi does, and a checkout may not.
    compileall.compile_dir(Path(aot.__file__).parent, quiet=1)
    write(root / "one", 1, [1], "n")
    release = aot.build.build(root / "one", store=root / "one" / "store").release
    (library,) = (root / "one" / "store").glob(f"releases/{release}/libraries/*")
    (model,) = recipes(root / "one")
    record = checksummed.read_cached(open_store(root / "one" / "store"), model.key)
    assert record is not None

    sides: dict[str, tuple[object, ...]] = {"bare tvm-ffi, one variant": (BARE, library)}
    for kernels in (100, 1):
        folder = root / str(kernels)
        write(folder, kernels, list(range(1, 10_000 // kernels + 1)), "$size")
        store = open_store(folder / "store", create=True)
        for recipe in recipes(folder):
            copy = record.payload.replace(model.symbol.encode(), recipe.symbol.encode())
            checksummed.write(store, recipe.key, record.header, copy)
        assert aot.build.build(folder, store=store.url).cached == 10_000
        sides[f"{kernels} x {10_000 // kernels} variants"] = OURS, store.url, root / "cache"

    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS + 1):
        for name, (code, *args) in sides.items():
            times[name].append(float(python(f"{code}{EPILOGUE}", *args)))
    medians = {name: statistics.median(values[1:]) for name, values in times.items()}
    for name, median in medians.items():
        print(f"{name:28}{median * 1e3:7.1f} ms {median / next(iter(medians.values())):5.2f} x")
    print(python(MEMORY, root / "100" / "store", root / "cache"), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
