"""Start a fork server, and send it compiles. The server itself is `driver/server.py`."""

import json
import os
import re
import shutil
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aot.compiler.driver.probes import STAGED
from aot.compiler.packages import (
    DRIVER,
    OWN_FOLDER,
    Package,
    locate,
    search_path,
    toolchain_packages,
)
from aot.compiler.toolchain import Installation
from aot.errors import BuildError, UsageError
from aot.jobs.process import ChildProcess, Message, read_tail
from aot.jobs.staging import scratch_advice, stage_sources
from aot.model.arch import HOST
from aot.model.recipe import Recipe

# The server runs with -S, because no cache key covers .pth files or sitecustomize. It replaces
# its whole environment, so only the interpreter's start sees the inherited variables.
_BOOTSTRAP = """\
import json, os, sys
settings = json.loads(sys.stdin.buffer.readline() or sys.exit())
os.environ.clear()
os.environ.update(settings["env"])
sys.prefix, sys.exec_prefix = settings["prefixes"]
import site
site.ENABLE_USER_SITE, site.USER_BASE = settings["user_site"]
site.setquit()
sys.path.append(settings["own"])
from aot.compiler.driver.probes import report_stats
report_stats()
sys.path[:] = settings["path"]
from aot.compiler.driver.server import main
main(settings)
"""
# The DSL's variables that only leave files behind, in places which other compiles would share.
KEEPS_FILES = re.compile(r"CUTE_DSL_(KEEP(_\w+)?|DUMP_DIR|CACHE_DIR|LOG_TO_FILE|DRYRUN)")


class ServerLost(BuildError):
    """The fork server ended while it had jobs."""


@dataclass(frozen=True)
class CompileLimits:
    """The time and memory that one variant's compile may use."""

    seconds: float = 600.0
    memory_gib: float = 8.0

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.memory_gib > 0):
            raise UsageError("the time and memory limits must be greater than 0.")


class ForkServer:
    """Starts in the background. Once it is ready, it takes jobs from any number of threads."""

    def __init__(
        self,
        installation: Installation,
        arch: str,
        env: Mapping[str, str],
        packages: Sequence[Package],
        preload: Sequence[str],
        is_capture: bool = False,
    ) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="aot-compile-")).resolve()
        self._lock = threading.Lock()
        self._ready: Future[Message] = Future()
        self._waiting = {"": self._ready}
        self.alive = True
        always = {name: locate(name) for name in toolchain_packages()}
        driver = (str(OWN_FOLDER / part) for part in DRIVER)
        settings = {
            "own": str(OWN_FOLDER.parent),
            "path": search_path(),
            "env": _environment(arch, env, self.scratch),
            "arch": arch,
            "scratch": str(self.scratch),
            "prefixes": [sys.prefix, sys.exec_prefix],
            "user_site": [site.ENABLE_USER_SITE, site.getuserbase()],
            "toolchain": [*driver, *(path for paths in always.values() for path in paths)],
            "packages": always | {package.name: package.paths for package in packages},
            "preload": list(preload),
            "stand_in": is_capture and arch != HOST,
            "dsl_library": str(installation.dsl_library),
            "checked_at": installation.checked_at,
        }
        args = ["-B", "-S", "-c", _BOOTSTRAP]
        with self._lock:
            self._process = ChildProcess(args, self.scratch, (), {}, self._receive)
        self._process.send(settings)

    @contextmanager
    def folder(self, limits: CompileLimits) -> Iterator[Path]:
        """Wait until the server is ready, and yield a temporary folder for one job."""
        try:
            faults = self._ready.result(min(max(limits.seconds, 120), 86400))["faults"]
        except futures.TimeoutError:
            faults = ["it did not finish its imports in time."]
        if faults:
            raise BuildError("the compiler could not start: " + "\n".join(faults))
        try:
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
        except FileNotFoundError:
            raise ServerLost("the compile server ended. Build again.") from None
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def run(self, folder: Path, limits: CompileLimits) -> Message:
        """Run the job in `folder`, and return how its process ended."""
        ended: Future[Message] = Future()
        with self._lock:
            if not self.alive:
                raise ServerLost("the compile server ended. Build again.")
            self._waiting[folder.name] = ended
            memory = limits.memory_gib * 2**30
            self._process.send({"name": folder.name, "seconds": limits.seconds, "memory": memory})
        return ended.result()

    def close(self) -> None:
        with self._lock:
            self.alive = False
        self._process.close(grace=3)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _receive(self, reply: Message | None) -> None:
        if reply is not None:
            self._waiting.pop(reply.get("job", "")).set_result(reply)
            return
        log = read_tail(self.scratch / "log", 2000)
        with self._lock:
            self.alive = False
            status = self._process.close(grace=3)
            message = f"the compile server ended with status {status}. Build again.\n{log}"
            if status == os.EX_IOERR:
                message = f"the compile server could not write a file. {scratch_advice()}"
            for waiting in self._waiting.values():
                waiting.set_exception(ServerLost(message.strip()))


def stage(folder: Path, recipe: Recipe, files: Mapping[str, bytes]) -> None:
    """Write the recipe and its sources into a job's folder. The compile sees nothing else."""
    stage_sources(folder / STAGED, recipe.context.sources, files, recipe.context.listed)
    (folder / "recipe.json").write_text(json.dumps(recipe.to_json()))


def _environment(arch: str, declared: Mapping[str, str], scratch: Path) -> dict[str, str]:
    return {
        "PATH": os.defpath,
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "LC_ALL": "C.UTF-8",
        # Thread pools do not survive a fork.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        **{name: text for name, text in declared.items() if not KEEPS_FILES.fullmatch(name)},
        "CUDA_VISIBLE_DEVICES": "",
        # The DSL reads this once, at import, and would otherwise ask the GPU.
        "CUTE_DSL_ARCH": "sm_80" if arch == HOST else arch,
        "AOT_ARCH": arch,
    }
