"""Run the tests that depend on the compiler, in an environment for each supported version.

    python tests/versions/matrix.py [CELL...]

A cell is a DSL and a CUDA flavour, such as 4.8.0-cu13. Environments are kept in `.venv-versions`.
"""

import fcntl
import importlib.metadata
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / ".venv-versions"
# Offsets are read from the text of the DSL's IR. Captures and the cache patch its private names.
TESTS = [
    "tests/versions/cell_checks.py",
    "tests/builder/test_offsets.py",
    "tests/builder/test_capture.py",
    "tests/cache/test_hits.py::test_every_way_to_compile_call_and_export_gives_the_jits_bytes",
    "tests/cache/test_records.py",
    "tests/cache/test_releases.py",
    "tests/cache/test_secrets.py",
]
# The oldest runtime and bindings of each flavour.
CUDA = {
    12: ["nvidia-cuda-runtime-cu12==12.8.57", "cuda-bindings==12.8.0"],
    13: ["nvidia-cuda-runtime==13.0.48", "cuda-bindings==13.0.1"],
}
TOOLS = (
    *("celery", "Flask", "jsonschema", "msgspec", "prometheus-client", "pyelftools", "pytest"),
    *("py-rattler", "PyYAML", "redis", "tqdm", "waitress"),
)
# Test programs write no bytecode, and compiling every installed file takes longer than the tests.
WRITE_BYTECODE = "import cutlass.cute, cutlass.utils, tvm_ffi, numpy.testing, numpy.random, yaml"


class Cell(NamedTuple):
    dsl: str
    cuda: int
    tvm_ffi: str

    @property
    def name(self):
        return f"{self.dsl}-cu{self.cuda}"

    @property
    def requirements(self):
        flavour = "[cu13]" if self.cuda == 13 else ""
        pins = [f"nvidia-cutlass-dsl{flavour}=={self.dsl}", f"apache-tvm-ffi=={self.tvm_ffi}"]
        tools = [f"{name}=={importlib.metadata.version(name)}" for name in TOOLS]
        return [*pins, *CUDA[self.cuda], "numpy", "ml_dtypes", *tools]


CELLS = [
    Cell("4.6.2", 12, "0.1.11"),
    Cell("4.6.2", 13, "0.1.16"),
    Cell("4.7.0", 12, "0.1.12"),
    Cell("4.7.0", 13, "0.1.11"),
    Cell("4.8.0", 12, "0.1.14.post1"),
    Cell("4.8.0", 13, "0.1.11"),
    Cell("4.9.0", 12, "0.1.16"),
    Cell("4.9.0", 13, "0.1.11"),
]
OLDEST, NEWEST = CELLS[0], Cell("4.9.0", 13, "0.1.16")


def environment(cell):
    """Return the Python of an environment with the cell's compiler and this checkout."""
    home = FOLDER / f"{cell.name}-{cell.tvm_ffi}"
    python, stamp = home / "bin" / "python", home / "origin"
    origin = "\n".join([sys.version, str(ROOT), *cell.requirements])
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{cell.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != origin:
            shutil.rmtree(home, ignore_errors=True)
            venv.create(home, symlinks=True)
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python]
            # A new link to a file of another environment would fail a build that is using it.
            subprocess.run([*install, "--link-mode", "copy", *cell.requirements], check=True)
            (packages,) = home.glob("lib/python*/site-packages")
            (packages / "checkout.pth").write_text(f"{ROOT}\n{ROOT / 'worker'}\n")
            subprocess.run([python, "-I", "-c", WRITE_BYTECODE], check=True)
            stamp.write_text(origin)
    return python


def newest_python():
    """Return a Python that has the newest DSL: this one, unless it has the lowest versions."""
    is_newest = importlib.metadata.version("nvidia-cutlass-dsl") == NEWEST.dsl
    return sys.executable if is_newest else environment(NEWEST)


def pytest_command(cell):
    """Return the command that runs a cell's tests. Run it from the repository's root."""
    return [environment(cell), "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS]


def main(names):
    known = {cell.name: cell for cell in CELLS}
    if unknown := set(names) - set(known):
        return f"There is no cell {', '.join(unknown)}. Choose from: {', '.join(known)}."
    failed = []
    for cell in (known[name] for name in names or known):
        print(f"DSL {cell.dsl}, CUDA {cell.cuda}, tvm-ffi {cell.tvm_ffi}", flush=True)
        if subprocess.run(pytest_command(cell), cwd=ROOT).returncode:
            failed.append(cell.name)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
