"""An environment with stock vLLM, and the torch, Triton and DSL that it pins. It takes 9 GB."""

import fcntl
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# vLLM leaves transformers open, so that is pinned too.
REQUIREMENTS = "vllm==0.36.0", "transformers==5.27.1"


def vllm_python():
    home = ROOT / ".venv-versions" / f"vllm-py{sys.version_info[1]}"
    python, stamp, origin = home / "bin" / "python", home / "origin", " ".join(REQUIREMENTS)
    home.parent.mkdir(exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != origin:
            venv.create(home, symlinks=True, clear=True)
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-cache"]
            subprocess.run([*install, "--python", python, *REQUIREMENTS], check=True)
            stamp.write_text(origin)
    return python
