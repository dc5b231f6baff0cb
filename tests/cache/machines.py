"""Programs that call the DSL themselves, and machines that run them with a store in common."""

import json
import os
import re
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from projects import run

from aot.cache import launcher
from aot.cache.report import start_file
from aot.cache.settings import Settings

HEADER = """\
import cutlass
import cutlass.cute as cute
"""

# A package whose one kernel writes a constant, and a program that compiles and runs it.
LIBRARY = """
    class Fill:
        def __init__(self, value):
            self.value = value

        @cute.jit
        def __call__(self, y: cute.Tensor):
            y[0] = cutlass.Float32(self.value)
"""
PROLOGUE = """\
import gc, json, os, sys; gc.disable()  # Collecting would take a third of the time.
import numpy as np
import cutlass
import cutlass.cute as cute
from cutlass.cute.runtime import from_dlpack
gc.freeze(); gc.enable()
def launch(kernel, *args, ffi=True, options=""):
    y = np.zeros(4, np.float32)
    tensor = from_dlpack(y)
    compiled = cute.compile(kernel, tensor, *args, options="--enable-tvm-ffi " * ffi + options)
    compiled(y if ffi else tensor)
    return float(y[0])
"""
SUMMARY = r"aot\.jit: (\w+: hits|recorded \d)"
STARTUP_MODULES = (
    "aot aot.base aot.base.import_hook aot.cache aot.cache.startup aot.compilers aot.errors"
)
FILL = "from lib.fill import Fill\nprint(launch(Fill(int(sys.argv[1]))))"


@dataclass
class Outcome:
    printed: str
    errors: str
    report: dict

    @property
    def counts(self):
        return tuple(self.report[name] for name in ("hits", "compiles"))

    @property
    def warnings(self):
        return [line for line in self.errors.splitlines() if not re.match(SUMMARY, line)]

    def reasons(self, kind="misses"):
        return [note["reason"] for note in self.report[kind]]


class Site:
    """A folder with an installed package `lib`, a program, a store and the machines' disks."""

    header, library, prologue = HEADER, LIBRARY, PROLOGUE

    def __init__(self, root):
        self.root = Path(root)
        self.packages, self.store = self.root / "site-packages", self.root / "store"
        self.install("__init__", "")
        self.install("fill", self.library)

    def install(self, module, source):
        path = self.packages / "lib" / f"{module}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.header + textwrap.dedent(source))

    def program(self, source):
        (self.root / "program.py").write_text(self.prologue + textwrap.dedent(source))
        return self.root / "program.py"

    def environment(self, disk=None):
        """That of a machine with the disk named `disk`, or with an empty one."""
        folder = self.root / f"disk-{disk or os.urandom(4).hex()}"
        return {
            "AOT_CACHE_DIR": folder,
            "CUTE_DSL_CACHE_DIR": folder / "dsl",
            "CUTE_DSL_ARCH": "sm_90a",
            "PYTHONPATH": ":".join([str(self.packages), *sys.path[1:]]),
            # An edit within a second of the last would not replace the bytecode.
            "PYTHONDONTWRITEBYTECODE": 1,
        }

    def run(
        self,
        source,
        *args,
        options=(),
        store=None,
        disk=None,
        cached=True,
        succeeds=True,
        python=sys.executable,
        **env,
    ):
        """Run a program under `aot run`, or without the cache if not `cached`."""
        report, command = self.root / "report.json", [python, self.program(source), *args]
        env, store = {**self.environment(disk), **env}, store or self.store
        if options:
            options = ("--store", store, "--report", report, *options)
            command = [sys.executable, "-m", "aot", "run", *options, "--", *command]
        elif cached:
            # The same, without the time that the command line takes to start.
            start_file(report).close()
            given = launcher.environment(Settings(str(store), report=str(report)))
            site = given["PYTHONPATH"].split(":")[0]
            env = given | env | {"PYTHONPATH": f"{site}:{env['PYTHONPATH']}"}
        done = run(command, cwd=self.root, **env)
        assert (done.returncode == 0) == succeeds, done.stderr
        return Outcome(done.stdout.strip(), done.stderr, cached and json.loads(report.read_text()))

    def entries(self, kind):
        return sorted((self.store / "cache" / "jit" / "1" / kind).glob("*"))


class ToySite(Site):
    """Its programs use the toy compiler, and so take a tenth of a second."""

    header, library = "", "from collections import namedtuple\nFill = namedtuple('Fill', 'value')"
    prologue = """\
import json, os, sys
from toy import launch
if os.environ.get("AOT_JIT"):
    import aot.cache.startup
    aot.cache.startup.activate()
"""

    def __init__(self, root):
        super().__init__(root)
        shutil.copy(Path(__file__).with_name("toy.py"), self.packages)
