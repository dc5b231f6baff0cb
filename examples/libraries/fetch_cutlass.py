"""Fetch the CUTLASS example that cutlass_gemm.yaml builds: python fetch_cutlass.py

NVIDIA publishes it in a wheel. Only this one file is needed, so the wheel is not installed.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

WHEEL = "nvidia-cutlass-operators==0.3.0"
MEMBER = "cutlass/operators/providers/cutedsl/gemm/implementations/sm80_tensorop_gemm_impl.py"
TARGET = Path(__file__).resolve().parent / "cutlass_examples" / "tensorop_gemm.py"

if not TARGET.exists():
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, WHEEL], check=True)
        (wheel,) = Path(folder).glob("*.whl")
        TARGET.parent.mkdir(exist_ok=True)
        TARGET.write_bytes(zipfile.Path(wheel, MEMBER).read_bytes())
