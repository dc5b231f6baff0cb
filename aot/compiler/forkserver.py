"""Start a fork server, and send it compiles. The server itself is `driver/server.py`."""

import json
import logging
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

from aot.compiler import idle_servers
from aot.compiler.driver.probes import STAGED
from aot.compiler.packages import (
    DRIVER,
    OWN_FOLDER,
    Package,
    bytecode_cache,
    locate,
    search_path,
    toolchain_packages,
)
from aot.compiler.toolchain import Installation
from aot.errors import BuildError, UsageError
from aot.jobs.process import Channel, ChildProcess, Message, SocketChannel, read_tail
from aot.jobs.staging import scratch_advice, stage_sources
from aot.model.arch import HOST
from aot.model.recipe import Recipe

_log = logging.getLogger(__name__)

_GRACE_SECONDS = 3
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
with open(settings["own"] + "/aot/compiler/driver/bytecode.py") as file:
    exec(file.read())
distrust_pycache(settings["bytecode"])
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
    """Starts in the background. Once it is ready, it takes jobs from any number of threads.

    With `idle_seconds`, it takes over an idle server that has the same inputs, if there is one.
    """

    def __init__(
        self,
        installation: Installation,
        arch: str,
        env: Mapping[str, str],
        packages: Sequence[Package],
        preload: Sequence[str],
        is_capture: bool = False,
        *,
        idle_seconds: float = 0,
    ) -> None:
        self._lock = threading.Lock()
        if arch != HOST and not is_capture:  # With no stand-in, QuACK would assume another GPU.
            env = {"QUACK_ARCH": arch, **env}
        self._idle_seconds, self._address = idle_seconds, None
        self.scratch = Path()  # until there is a server
        always = {name: locate(name) for name in toolchain_packages()}
        driver = (str(OWN_FOLDER / part) for part in DRIVER)
        settings = {
            "own": str(OWN_FOLDER.parent),
            "path": search_path(),
            "bytecode": bytecode_cache(),
            "arch": arch,
            "prefixes": [sys.prefix, sys.exec_prefix],
            "user_site": [site.ENABLE_USER_SITE, site.getuserbase()],
            "toolchain": [*driver, *(path for paths in always.values() for path in paths)],
            "packages": always | {package.name: package.paths for package in packages},
            "preload": list(preload),
            "stand_in": is_capture and arch != HOST,
            "dsl_library": str(installation.dsl_library),
        }
        if idle_seconds:
            contents = installation.toolchain.parts, [package.digest for package in packages]
            self._address = idle_servers.address([settings, env, contents, tempfile.gettempdir()])
        if self._address and self._take_over(self._address, installation.checked_at):
            _log.info("using the running compile server for %s", arch)
            return
        _log.info("starting a compile server for %s", arch)
        self.scratch = Path(tempfile.mkdtemp(prefix="aot-compile-")).resolve()
        self._expect_reply()
        args = ["-B", "-S", "-c", _BOOTSTRAP]
        with self._lock:
            self._channel: Channel = ChildProcess(args, self.scratch, (), {}, self._receive)
        own = {"env": _environment(arch, env, self.scratch), "scratch": str(self.scratch)}
        self._channel.send(settings | own | {"checked_at": installation.checked_at})

    def _expect_reply(self) -> None:
        self._ready: Future[Message] = Future()
        self._waiting = {"": self._ready}
        self._ended = threading.Event()
        self.alive, self._is_kept = True, False

    def _take_over(self, address: str, checked_at: int) -> bool:
        if not (connection := idle_servers.connect(address)):
            return False
        self._expect_reply()
        with self._lock:
            self._channel = SocketChannel(connection, self._receive)
        self._channel.send({"checked_at": checked_at})
        try:
            self.scratch = Path(self._ready.result(_GRACE_SECONDS)["scratch"])
        except (ServerLost, futures.TimeoutError):  # Another build was first, or it is stuck.
            self._channel.hang_up()
            self._ended.wait()
            return False
        return True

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
            self._channel.send({"name": folder.name, "seconds": limits.seconds, "memory": memory})
        return ended.result()

    def close(self, *, keep: bool = False) -> None:
        """End the server. With `keep`, it waits for the next build if `idle_seconds` allows."""
        with self._lock:
            is_idle, self.alive = self.alive and not self._waiting, False
        if keep and is_idle and self._address and not self._ready.result()["faults"]:
            self._channel.send({"address": self._address, "seconds": self._idle_seconds})
            if self._ended.wait(_GRACE_SECONDS) and self._is_kept:
                idle_servers.stop_oldest(self._address)
                return
        self._end()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _end(self) -> int | None:
        """Return the exit status, which only the process that started the server can learn."""
        if isinstance(self._channel, ChildProcess):
            return self._channel.close(grace=_GRACE_SECONDS)
        self._channel.hang_up()
        return None

    def _receive(self, reply: Message | None) -> None:
        if reply is None:
            self._on_end()
            self._ended.set()
        elif "kept" in reply:
            self._is_kept = True
        else:
            self._waiting.pop(reply.get("job", "")).set_result(reply)

    def _on_end(self) -> None:
        with self._lock:
            self.alive = False
            if self._is_kept:
                self._channel.detach()
                return
            log = read_tail(self.scratch / "log", 2000) if self.scratch.name else ""
            status = self._end()
            how = "" if status is None else f" with status {status}"
            message = f"the compile server ended{how}. Build again.\n{log}"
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
