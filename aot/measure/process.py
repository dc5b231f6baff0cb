"""The handle on a process that runs variants on one device."""

import json
import os
import select
import signal
import site
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aot.compiler.packages import OWN_FOLDER, search_path
from aot.measure.devices import Device
from aot.measure.results import FAILED, UNVERIFIED, Verdict

# Starting, references and comparing get this many times a launch's limit, and at least a minute.
_PATIENCE, _LEAST_SECONDS = 20, 60
_MAX_LOG = 600
# No credentials, and no AOT_METRICS_URL: these launches are not production's.
_INHERITED = (
    *("PATH", "LD_LIBRARY_PATH", "PYTHONHOME", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
)
# The prctl has the kernel end it with its parent, even inside a launch that hangs.
_BOOTSTRAP = """\
import ctypes, json, sys
ctypes.CDLL(None).prctl(1, 9)
own, path, host = json.loads(sys.argv[1])
sys.path[:] = [own, *path]
import aot
sys.path[:] = path
from aot.measure.child import main
main(host)
"""


class Process:
    def __init__(self, device: Device, scratch: Path) -> None:
        self._log, self._unread = scratch / "log", b""
        settings = json.dumps([str(OWN_FOLDER.parent), search_path(), not device.chip])
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, settings],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=scratch,
                env=_environment(device, scratch),
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        """The child's result, or one that says how it ended. `timeout` is for each launch."""
        assert self._process.stdin is not None
        logged = self._log.stat().st_size
        with suppress(OSError, ValueError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        patience = max(_PATIENCE * timeout, _LEAST_SECONDS)
        doing, limit = "", patience
        try:
            while message := self._read(time.monotonic() + limit):
                if result := message.get("result"):
                    if result.get("spoilt"):
                        self.close()
                    return dict(result)
                doing = message["doing"]
                limit = timeout * message.get("launches", 0) or patience
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            self.close()
            ending = self._ending(logged)
        except TimeoutError:
            self.close()
            ending = f"hung: it was stopped after {limit:g} s"
        state, culprit = (FAILED, doing) if doing else (UNVERIFIED, "loading it")
        return {"verdict": asdict(Verdict(state, f"{culprit} {ending}")), "lasting": False}

    def _read(self, deadline: float) -> dict[str, Any] | None:
        assert self._process.stdout is not None
        while True:
            line, found, rest = self._unread.partition(b"\n")
            if found:
                self._unread = rest
                # A .pth file may print while the interpreter starts.
                with suppress(ValueError):
                    if isinstance(message := json.loads(line), dict):
                        return message
                continue
            wait = min(max(deadline - time.monotonic(), 0), 86400)
            if not select.select([self._process.stdout], [], [], wait)[0]:
                raise TimeoutError
            if not (data := os.read(self._process.stdout.fileno(), 65536)):
                return None
            self._unread += data

    def _ending(self, logged: int) -> str:
        status = self._process.returncode
        if status < 0:
            known = -status in list(signal.Signals)
            return f"crashed with {signal.Signals(-status).name if known else f'signal {-status}'}"
        output = self._log.read_bytes()[logged:][-_MAX_LOG:].decode(errors="replace").strip()
        if "No module named" in output:
            output += "\nInstall cute-aot with its `measure` extra: pip install '.[measure]'."
        return f"ended the process with status {status}" + (f":\n{output}" if output else "")

    def kill(self) -> None:
        """Safe from any thread: whoever waits in `ask` then finds that it ended."""
        if self.alive:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        # A process inside a broken driver may never end.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(60)
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                assert pipe is not None
                pipe.close()


def _environment(device: Device, scratch: Path) -> dict[str, str]:
    visible = str(device.ordinal) if device.chip else ""
    if device.chip and (listed := os.environ.get("CUDA_VISIBLE_DEVICES")):
        visible = listed.split(",")[device.ordinal].strip()
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **dict.fromkeys(("HOME", "TMPDIR"), str(scratch)),
        "CUDA_VISIBLE_DEVICES": visible,
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUSERBASE": site.getuserbase(),
    }
