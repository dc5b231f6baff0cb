"""Start a fork server, and send it compiles. The server itself is `server.py`."""

import functools
import logging
import os
import shutil
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aot.errors import BuildError, UsageError
from aot.inputs.fingerprint import fingerprint
from aot.inputs.packages import (
    OWN_FOLDER,
    bytecode_cache,
    search_path,
)
from aot.jobs import idle_servers
from aot.jobs.process import Channel, ChildProcess, Message, SocketChannel, read_tail
from aot.jobs.staging import scratch_advice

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
with open(settings["own"] + "/aot/inputs/bytecode.py") as file:
    exec(file.read())
distrust_pycache(settings["bytecode"])
sys.path.append(settings["own"])
from aot.inputs.probes import report_stats
report_stats()
sys.path[:] = settings["path"]
from aot.jobs.server import main
main(settings)
"""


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

    `contents` are the digests of what it imports, as they were at the time `checked_at`.
    With `idle_seconds`, it takes over an idle server that has the same inputs, if there is one.
    """

    def __init__(
        self,
        settings: Mapping[str, object],
        env: Mapping[str, str],
        contents: object,
        checked_at: int,
        *,
        idle_seconds: float = 0,
    ) -> None:
        self._lock = threading.Lock()
        self._idle_seconds, self._address = idle_seconds, None
        self.scratch = Path()  # until there is a server
        settings = {
            **settings,
            "own": str(OWN_FOLDER.parent),
            "path": search_path(),
            "bytecode": bytecode_cache(),
            "prefixes": [sys.prefix, sys.exec_prefix],
            "user_site": [site.ENABLE_USER_SITE, site.getuserbase()],
        }
        if idle_seconds:
            inputs = [settings, env, contents, _own_code(), tempfile.gettempdir()]
            self._address = idle_servers.address(inputs)
        if self._address and self._take_over(self._address, checked_at):
            _log.info("using the running compile server for %s", settings["arch"])
            return
        _log.info("starting a compile server for %s", settings["arch"])
        self.scratch = Path(tempfile.mkdtemp(prefix="aot-compile-")).resolve()
        self._expect_reply()
        args = ["-B", "-S", "-c", _BOOTSTRAP]
        with self._lock:
            self._channel: Channel = ChildProcess(args, self.scratch, (), {}, self._receive)
        own = {"env": _environment(env, self.scratch), "scratch": str(self.scratch)}
        self._channel.send(settings | own | {"checked_at": checked_at})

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


@functools.cache
def _own_code() -> str:
    """No key covers this package's code, and a server that has loaded other code is not reused."""
    return fingerprint([str(OWN_FOLDER)])


def _environment(declared: Mapping[str, str], scratch: Path) -> dict[str, str]:
    return {
        "PATH": os.defpath,
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "LC_ALL": "C.UTF-8",
        # Thread pools do not survive a fork.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        **declared,
        "CUDA_VISIBLE_DEVICES": "",
    }
