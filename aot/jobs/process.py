"""Exchange lines of JSON with a Python child process, or with a process behind a socket."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from socket import SHUT_RDWR, socket
from typing import IO, Any, cast

Message = dict[str, Any]
# The variables that every child inherits, because Python may need them to start.
INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME")


class Channel:
    """Exchanges messages with another process.

    A background thread calls `receive` with each message that the process writes, and with None
    when it closes its output.
    """

    def __init__(
        self, to: IO[bytes], back: IO[bytes], receive: Callable[[Message | None], None]
    ) -> None:
        self._input = to
        threading.Thread(target=self._listen, args=(back, receive), daemon=True).start()

    def send(self, message: Message) -> None:
        """Write one message. If the process has ended, `receive` reports it."""
        with suppress(OSError, ValueError):
            self._input.write(json.dumps(message).encode() + b"\n")
            self._input.flush()

    def hang_up(self) -> None:
        """Close the process's input."""
        with suppress(OSError):
            self._input.close()

    def detach(self) -> None:
        """Close the process's input, and let it run on."""
        self.hang_up()

    def _listen(self, output: IO[bytes], receive: Callable[[Message | None], None]) -> None:
        with suppress(ConnectionError), output:
            for line in output:
                # A .pth file may print while the interpreter starts.
                with suppress(ValueError):
                    if isinstance(message := json.loads(line), dict):
                        receive(message)
        receive(None)


class SocketChannel(Channel):
    """A channel to a process that is already running. It owns the connection."""

    def __init__(self, connection: socket, receive: Callable[[Message | None], None]) -> None:
        self._connection = connection
        super().__init__(connection.makefile("wb"), connection.makefile("rb"), receive)

    def hang_up(self) -> None:
        super().hang_up()
        with suppress(OSError), self._connection:
            self._connection.shutdown(SHUT_RDWR)


class ChildProcess(Channel):
    """Runs `python *args` in the folder `scratch`, with its standard error in `self.log`.

    Of this process's environment, it gets only the variables named in `inherit`, so that it sees
    no credentials.
    """

    def __init__(
        self,
        args: Sequence[str],
        scratch: Path,
        inherit: Sequence[str],
        env: Mapping[str, str],
        receive: Callable[[Message | None], None],
    ) -> None:
        self.log = scratch / "log"
        names = (*INHERITED, *inherit)
        inherited = {name: os.environ[name] for name in names if name in os.environ}
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, *args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=scratch,
                env={**inherited, **env, "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"},
                start_new_session=True,  # Ctrl-C goes to the parent, which then closes the child
            )
        pipes = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        super().__init__(*pipes, receive)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def detach(self) -> None:
        super().detach()
        # If it ends before this process does, it must leave no zombie.
        threading.Thread(target=self._process.wait, daemon=True).start()

    def kill(self) -> None:
        """Kill the child's process group. Any thread may call this."""
        if self.alive:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self, grace: float = 0) -> int:
        """Close the child's input, kill it after `grace` seconds, and return its exit status."""
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(grace)
        self.kill()
        # A process that is stuck in a broken GPU driver may never end.
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(60)
        return -signal.SIGKILL


def signal_name(status: int) -> str:
    """The name of the signal that gave a process this negative exit status."""
    return signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"


def read_tail(path: Path, size: int = 1 << 20, start: int = 0) -> str:
    """The last `size` bytes of a log after the offset `start`, or "" if it cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(start, path.stat().st_size - size))
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
