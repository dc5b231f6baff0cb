import fcntl
import shutil
import subprocess
import sys

import pytest
from projects import ROOT

PACKAGES = "nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm", "nvidia-cuda-runtime"


@pytest.fixture(scope="session")
def toolkit():
    """This machine's CUDA toolkit, or else one from PyPI."""
    from aot.compilers.nvcc.toolkit import find

    if nvcc := find():
        return ROOT.joinpath(nvcc).parents[1]
    folder = ROOT / ".venv-versions" / "nvcc"
    folder.parent.mkdir(exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", folder]
            wanted = [f"{name}==13.0.*" for name in (*PACKAGES, "nvidia-cuda-cccl")]
            subprocess.run([*install, "--python", sys.executable, *wanted], check=True)
            (folder / "ready").touch()
    return folder / "nvidia" / "cu13"
