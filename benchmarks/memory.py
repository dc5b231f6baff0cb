"""Measure the memory that opening a release and launching adds to a bare Python process.

    python benchmarks/memory.py

It builds the wheel, and installs it with no extras outside the checkout.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEAK = "print(next(l.split()[1] for l in open('/proc/self/status') if l.startswith('VmHWM')))"
LAUNCH = f"""
import array, sys, aot
sys.path.append({str(ROOT / "tests")!r})
from stand_ins import FakeTensor
x = array.array("f", [1, 2, 3, 4])
tensor = FakeTensor("float32", (4,), (1,), x.buffer_info()[0])
aot.open()["scale"](tensor, tensor, 2.0)
assert x.tolist() == [2, 4, 6, 8]
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: object) -> str:
            words = [str(word) for word in command]
            return subprocess.run(
                words, cwd=folder, check=True, capture_output=True, text=True
            ).stdout

        run(sys.executable, "-m", "aot", "init")
        run(sys.executable, "-m", "aot", "build", ".", "--arch", "host")
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        venv.create(Path(folder, "server"), with_pip=True)
        python = Path(folder, "server/bin/python")
        run(python, "-m", "pip", "install", *Path(folder, "dist").glob("*.whl"))
        programs = {
            "bare Python": "",
            "import tvm_ffi": "import tvm_ffi",
            "open and launch": LAUNCH,
        }
        peaks = {
            name: int(run(python, "-I", "-c", f"{code}\n{PEAK}")) for name, code in programs.items()
        }
    for name, kibibytes in peaks.items():
        added = (kibibytes - peaks["bare Python"]) * 1024 / 1e6
        print(f"{name:18}{kibibytes * 1024 / 1e6:6.1f} MB peak, {added:5.1f} MB added")


if __name__ == "__main__":
    main()
