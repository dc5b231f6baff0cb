"""Stay beside a command: pass signals on to it, collect its reports, and watch its processes."""

import ctypes
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from aot.cache import RUN_VARIABLE, clusters, report
from aot.compilers import COMPILERS
from aot.errors import UsageError

_PR_SET_PDEATHSIG, _PF_FORKNOEXEC = 1, 0x40
# Those that stop a job are left alone, so that this process stops with the command.
_SIGNALS = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# A compiler's import alone takes longer than this.
_WATCH_SECONDS = 0.1
_WATCH_SHARE_OF_A_CORE = 0.01


def supervise(
    command: Sequence[str], env: Mapping[str, str], watched: Sequence[str], shared: str | None
) -> tuple[int, report.Report, list[str]]:
    """Return the command's status, the sum of its processes' reports, and the programs that loaded
    one of the `watched` compilers without the cache.

    Processes on other machines report through the folder `shared`, if they have it too.
    """
    reader, writer = os.pipe()
    mailbox = ""
    with suppress(OSError):
        os.makedirs(shared or "", exist_ok=True)
        descriptor, mailbox = tempfile.mkstemp(prefix=".aot-run-", dir=shared)
        os.close(descriptor)
    path, total = f"/proc/{os.getpid()}/fd/{writer}", report.empty()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    prctl = ctypes.CDLL(None).prctl

    def prepare_child() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def collect(source: int | str) -> None:
        with open(source, "rb") as lines:
            for line in takewhile(b"\n".__ne__, lines):
                with suppress(ValueError):
                    report.add(total, json.loads(line))

    (collector := threading.Thread(target=collect, args=[reader], daemon=True)).start()
    try:
        env = {**env, RUN_VARIABLE: f"{path} {os.readlink(path)} {mailbox}"}
        env |= clusters.for_open_mpi(env)
        try:
            child = subprocess.Popen(command, env=env, close_fds=False, preexec_fn=prepare_child)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}.") from None
        watch, pause = _Watch(child.pid, watched), _WATCH_SECONDS if watched else 86400
        watch.look()  # The first look reads every process, so its cost must not set the pause.
        while (status := _reap(child)) is None:
            if (received := signal.sigtimedwait(_SIGNALS, pause)) is None:
                started = time.process_time()
                watch.look()
                pause = max(
                    _WATCH_SECONDS, (time.process_time() - started) / _WATCH_SHARE_OF_A_CORE
                )
            # What a terminal sends has no sender, and reaches the command by itself.
            elif received.si_code <= 0 and received.si_signo != signal.SIGCHLD:
                os.kill(child.pid, received.si_signo)
    finally:
        os.write(writer, b"\n")
        collector.join()
        os.close(writer)
        with suppress(OSError):
            collect(mailbox)
            os.unlink(mailbox)
        while signal.sigtimedwait(_SIGNALS, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return status, total, sorted(watch.uncovered)


def _reap(child: "subprocess.Popen[bytes]") -> int | None:
    # The first process of a container inherits every orphan.
    while os.getpid() == 1:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if not ended or ended.si_pid == child.pid:
            break
        os.waitpid(ended.si_pid, 0)
    return child.poll()


def _stat(process: int | str) -> list[str]:
    """The fields of a process's status that follow its name."""
    return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].decode().split()


class _Watch:
    """Looks for a process under `root` that has loaded a compiler and lacks the cache."""

    def __init__(self, root: int, compilers: Sequence[str]) -> None:
        self._libraries = [COMPILERS[name][1].encode() for name in compilers]
        self._is_ours = {root: True}
        self._settled: set[tuple[int, bytes]] = set()  # by their command, which an `exec` changes
        self.uncovered: set[str] = set()

    def look(self) -> None:
        for process in self._descendants() if self._libraries else ():
            with suppress(OSError, IndexError):  # It has ended, or is another user's.
                folder = Path("/proc", str(process))
                words = (folder / "cmdline").read_bytes()
                if (process, words) in self._settled:
                    continue
                if self._is_uncovered(folder):
                    # It can look so for a moment, during an `exec` or while it exits.
                    time.sleep(_WATCH_SECONDS / 2)
                    if self._is_uncovered(folder):
                        # Only the program is named, as its arguments may hold secrets.
                        self.uncovered.add(os.fsdecode(words.partition(b"\0")[0]))
                elif self._has_cache(folder):
                    self._settled.add((process, words))

    def _is_uncovered(self, folder: Path) -> bool:
        if self._has_cache(folder):
            return False
        loaded = (folder / "maps").read_bytes()
        return any(name in loaded for name in self._libraries)

    def _has_cache(self, folder: Path) -> bool:
        mark = "aot/cache/__init__.py"  # which `check_in` keeps open
        if any(os.path.realpath(link).endswith(mark) for link in (folder / "fd").iterdir()):
            return True
        # A fork has its parent's cache, even if it has closed its files.
        fields = _stat(folder.name)
        return bool(int(fields[6]) & _PF_FORKNOEXEC) and self._has_cache(Path("/proc", fields[1]))

    def _descendants(self) -> Iterator[int]:
        running = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        known = self._is_ours = {one: own for one, own in self._is_ours.items() if one in running}

        def is_ours(process: int) -> bool:
            if process not in known:
                known[process] = False
                with suppress(OSError, IndexError):
                    known[process] = is_ours(int(_stat(process)[1]))
            return known[process]

        return filter(is_ours, running)
