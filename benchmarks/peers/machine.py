"""What this machine can run, and how a measured program is started on it."""

import json
import os
import runpy
import subprocess
import sys
import venv
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import aot
from aot.loader import cuda
from aot.model.arch import HOST

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"


class Skipped(Exception):
    """Says what the machine lacks."""


@dataclass
class Machine:
    folder: Path  # for stores and caches. What is already built there is used as it is.
    without: list[str]  # sides to leave out
    build_rounds: int
    start_rounds: int = 3

    @cached_property
    def arch(self) -> str:
        chip = cuda.chip_of(0) if cuda.device_count() else None
        return HOST if chip is None else f"sm_{chip}{'a' if chip >= 90 else ''}"

    @property
    def cores(self) -> list[int]:
        return sorted(os.sched_getaffinity(0))

    def need_gpu(self) -> None:
        if self.arch == HOST:
            raise Skipped("no GPU")

    def need_compiler(self) -> None:
        if not find_spec("cutlass"):
            raise Skipped("no CuTe DSL")

    @cached_property
    def python(self) -> str:
        """A Python that finds this one's packages, but runs none of their start-up hooks."""
        home = self.folder / "python"
        venv.create(home, symlinks=True, clear=True)
        (packages,) = home.glob("lib/python*/site-packages")
        paths = [Path(aot.__file__).parent.parent, *filter(os.path.isdir, sys.path)]
        (packages / "paths.pth").write_text("".join(f"{path}\n" for path in paths))
        return str(home / "bin" / "python")

    @cached_property
    def torch_python(self) -> str:
        """A Python with torch, Triton, QuACK and FlashAttention, installed if need be."""
        if find_spec("torch"):
            return self.python
        found: str = runpy.run_path(str(ROOT / "tests/gpu/prebuilt.py"))["library_python"]()
        return found

    def run(self, *command: object, cores: list[int] | None = None, **env: object) -> str:
        """The standard output of a command, which must succeed."""
        # Bytecode is written, as an installed package has it.
        unwanted = ("AOT_", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
        done = subprocess.run(
            [*pinned, *map(str, command)],
            cwd=self.folder,
            env=inherited | {name: str(value) for name, value in env.items()},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-1000:]}{done.stderr[-4000:]}")
        return done.stdout

    def measure(self, python: str, program: str, *args: object, **env: object) -> Any:
        """The JSON on the last line that a program prints."""
        return json.loads(self.run(python, PROGRAMS / program, *args, **env).splitlines()[-1])

    def describe(self, python: str) -> dict[str, str]:
        found: dict[str, str] = self.measure(python, "describe.py")
        return found
