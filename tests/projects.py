"""A folder with a small host kernel, for tests to change and build."""

import importlib.metadata
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import aot

ROOT = Path(__file__).resolve().parent.parent

MANIFEST = """\
kernel: shift
entry: kernels/shift.py:shift
arch: host
matrix:
  dtype: [float32, float64]
params: {step: 1}
args:
  x: {dtype: $dtype, shape: [n]}
  y: {dtype: $dtype, shape: [n], out: true}
"""

KERNEL = """\
import cutlass.cute as cute

from constants import FACTOR


@cute.jit
def shift(x, y, step):
    for i in range(x.shape[0]):
        y[i] = x[i] * FACTOR + step
"""


class Project:
    """`shift` computes y = 2 x + 1, in two variants."""

    def __init__(self, root):
        self.root = Path(root)
        self.folder, self.store, self.cache = (self.root / n for n in ("src", "store", "cache"))
        self.write("shift.yaml", MANIFEST)
        self.write("kernels/shift.py", KERNEL)
        self.write("kernels/constants.py", "FACTOR = 2\n")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def append(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(textwrap.dedent(text))

    def build(self, **options):
        return aot.build.build(self.folder, **{"store": self.store, **options})

    def open(self, ref="latest", **options):
        return aot.open(ref, **{"store": self.store, "cache_dir": self.cache, **options})

    def shifted(self, ref="latest", **labels):
        """What `shift` makes of 10."""
        x, y = np.full(4, 10, np.float32), np.zeros(4, np.float32)
        self.open(ref).get("shift", **labels)(x, y)
        return float(y[0])

    def command(self, *args):
        return [sys.executable, "-m", "aot", *map(str, args), "--store", str(self.store)]

    def run(self, *args, **env):
        # Without the working folder on sys.path, as under `aot`, projects share compile servers.
        return run(self.command(*args), cwd=self.root, PYTHONSAFEPATH=1, **env)

    def json(self, *args, **env):
        done = self.run(*args, "--json", **env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def dsl_version():
    return tuple(map(int, importlib.metadata.version("nvidia-cutlass-dsl").split(".")[:2]))


def counts(result):
    return result.compiled, result.cached


def run(command, cwd=None, **env):
    environment = {**os.environ, **{name: str(value) for name, value in env.items()}}
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=500,
    )


def python(code, *args, executable=sys.executable, cwd=None, **env):
    """What a fresh process prints."""
    done = run([executable, "-c", textwrap.dedent(code), *args], cwd=cwd, **env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    path.write_bytes(data)
