"""The fork server: import a compiler once, then fork and watch a child for each compile.

It reads its settings as one line of JSON, answers with another, and then takes a job
on each line and answers when that job ends. When its input closes, because the
build ended or was killed, it kills its children and removes its scratch folder.

A build that ends in order may instead tell it to wait on a socket for the next build.
"""

import fcntl
import gc
import importlib
import json
import os
import select
import shutil
import signal
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from aot.errors import CompatibilityError, UsageError
from aot.jobs import child as forked
from aot.jobs.idle_servers import wait_for_build
from aot.jobs.staging import is_failed_write

_WATCH_SECONDS = 0.05
_GRACE_SECONDS = 1.0


class Session(Protocol):
    """What a server has imported. The setting `session` names the module that has this class."""

    def start(self) -> list[str]:
        """Import and warm up the compiler. Return the errors that make this server unusable."""

    def renew(self, checked_at: int) -> None:
        """Learn that the next build has found the same content in the files, at this time."""

    def is_stale(self) -> bool:
        """Return whether something that the imports looked for has changed."""

    def run(self, folder: Path) -> dict[str, Any]:
        """Do one job, in a fork. See `outcome.read_outcome` for the result."""


@dataclass
class _Child:
    job: dict[str, Any]  # its folder's name, and its limits
    pid: int
    started: float
    exceeded: str | None = None  # "time" or "memory", once it passes that limit
    aborted: float = 0.0


class _Server:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.scratch = Path(settings["scratch"])
        self.session: Session = importlib.import_module(settings["session"]).Session(settings)
        self.children: dict[int, _Child] = {}
        # Kernels print and may read, so the protocol moves off the standard streams.
        self.requests, self.replies = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def reply(self, **message: Any) -> None:
        data = json.dumps(message).encode() + b"\n"
        while data:
            data = data[os.write(self.replies, data) :]

    def shut_down(self, *_: object, status: int = 0) -> None:
        for child in self.children.values():
            _kill(child.pid, signal.SIGKILL)
        for child in self.children.values():
            with suppress(OSError):
                os.waitpid(child.pid, 0)
        shutil.rmtree(self.scratch, ignore_errors=True)
        os._exit(status)

    def start(self) -> list[str]:
        # No request comes before the first reply, so activity on the pipe means the build ended.
        signal.signal(signal.SIGIO, self.shut_down)
        flags = fcntl.fcntl(self.requests, fcntl.F_GETFL)
        fcntl.fcntl(self.requests, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self.requests, fcntl.F_SETFL, flags | os.O_ASYNC)
        if select.select([self.requests], [], [], 0)[0]:
            self.shut_down()
        gc.disable()
        faults = self.session.start()
        self.first_files = self.files()
        # Frozen objects are never visited by a child's collector, so their pages stay shared.
        gc.freeze()
        gc.enable()
        fcntl.fcntl(self.requests, fcntl.F_SETFL, flags)
        return faults

    def serve(self) -> None:
        wakeup, on_signal = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(on_signal, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        pending, is_used = b"", False
        while True:
            timeout = _WATCH_SECONDS if self.children else None
            ready = select.select([self.requests, wakeup], [], [], timeout)[0]
            if wakeup in ready:
                os.read(wakeup, 4096)
            if self.requests in ready:
                if not (data := os.read(self.requests, 65536)):
                    return
                *messages, pending = (pending + data).split(b"\n")
                for message in map(json.loads, messages):
                    # If what the imports looked for has changed, the client starts a new server.
                    if is_used and not self.children and self.session.is_stale():
                        return
                    is_used = True
                    if "address" in message:
                        self.stay(message["address"], message["seconds"])
                    elif "checked_at" in message:
                        self.session.renew(message["checked_at"])
                        self.reply(faults=[], scratch=str(self.scratch))
                    else:
                        self.fork(message, (self.requests, self.replies, wakeup, on_signal))
            for child in list(self.children.values()):
                self.watch(child)

    def stay(self, address: str, seconds: float) -> None:
        """Leave this build, and return when the next one has connected."""

        def leave() -> None:
            self.reply(kept=True)
            os.close(self.requests)
            os.close(self.replies)

        # A file that a compile left in the server's own home could reach a later one.
        if self.files() - self.first_files:
            self.shut_down()
        self.requests = wait_for_build(address, seconds, leave)
        self.replies = os.dup(self.requests)

    def files(self) -> set[str]:
        return {f"{folder}/{name}" for folder, _, names in os.walk(self.scratch) for name in names}

    def fork(self, job: dict[str, Any], private: tuple[int, ...]) -> None:
        server = os.getpid()
        if pid := os.fork():
            self.children[pid] = _Child(job, pid, time.monotonic())
            return
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in private:
            os.close(descriptor)
        forked.run(self.session.run, self.scratch / job["name"], server)

    def watch(self, child: _Child) -> None:
        now = time.monotonic()
        if os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            # Kill its process group before reaping it, while its id cannot be reused.
            _kill(child.pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
            del self.children[child.pid]
            seconds = now - child.started
            self.reply(
                job=child.job["name"], status=status, exceeded=child.exceeded, seconds=seconds
            )
        elif child.exceeded:
            if now > child.aborted + _GRACE_SECONDS:
                _kill(child.pid, signal.SIGKILL)
        elif now > child.started + child.job["seconds"]:
            self.abort(child, "time")
        elif _resident_bytes(child.pid) > child.job["memory"]:
            self.abort(child, "memory")

    def abort(self, child: _Child, limit: str) -> None:
        child.exceeded, child.aborted = limit, time.monotonic()
        os.kill(child.pid, signal.SIGABRT)


def _kill(pid: int, number: int) -> None:
    for send in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            send(pid, number)


def _resident_bytes(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    except (OSError, IndexError):
        return 0


def main(settings: dict[str, Any]) -> None:
    server = _Server(settings)
    signal.signal(signal.SIGTERM, server.shut_down)
    try:
        try:
            faults = server.start()
        except (CompatibilityError, UsageError) as error:
            faults = [str(error)]
        except Exception as error:
            if is_failed_write(error):
                server.shut_down(status=os.EX_IOERR)
            faults = [traceback.format_exc()]
        server.reply(faults=faults)
        server.serve()
    finally:
        server.shut_down()
