"""Start the process that runs variants on one device, and explain its crashes and hangs."""

import json
import os
import queue
import site
from dataclasses import asdict
from pathlib import Path

from aot.inputs.packages import OWN_FOLDER, bytecode_cache, search_path
from aot.jobs.process import ChildProcess, Message, read_tail, signal_name
from aot.measure.jobs import Device
from aot.measure.results import FAILED, UNVERIFIED, Verdict

# Steps other than launches get this many times a launch's timeout, and at least a minute.
_STEP_FACTOR, _MIN_STEP_SECONDS = 20, 60
_MAX_LOG = 600
# AOT_METRICS_URL is left out, so that these launches do not count as production traffic.
_INHERITED = (
    *("PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
)
# prctl(PR_SET_PDEATHSIG, SIGKILL) ends the child with its parent, even in a launch that hangs.
_BOOTSTRAP = """\
import ctypes, json, sys
ctypes.CDLL(None).prctl(1, 9)
own, path, host, bytecode = json.loads(sys.argv[1])
with open(own + "/aot/inputs/bytecode.py") as file:
    exec(file.read())
distrust_pycache(bytecode)
sys.path[:] = [own, *path]
import aot
sys.path[:] = path
from aot.measure.child import main
main(host)
"""


class DeviceProcess(ChildProcess):
    def __init__(self, device: Device, scratch: Path) -> None:
        self._messages: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        visible = str(device.ordinal) if device.chip else ""
        if device.chip and (listed := os.environ.get("CUDA_VISIBLE_DEVICES")):
            visible = listed.split(",")[device.ordinal].strip()
        env = {"CUDA_VISIBLE_DEVICES": visible, "PYTHONUSERBASE": site.getuserbase()}
        env |= dict.fromkeys(("HOME", "TMPDIR"), str(scratch))
        settings = json.dumps(
            [str(OWN_FOLDER.parent), search_path(), not device.chip, bytecode_cache()]
        )
        super().__init__(["-c", _BOOTSTRAP, settings], scratch, _INHERITED, env, self._messages.put)

    def request(self, request: Message, timeout: float) -> Message:
        """Return the child's result, or a verdict that says how it crashed or hung.

        `timeout` is in seconds, and applies to each launch.
        """
        logged = self.log.stat().st_size
        self.send(request)
        step_timeout = max(_STEP_FACTOR * timeout, _MIN_STEP_SECONDS)
        doing, limit = "", step_timeout
        try:
            while message := self._messages.get(timeout=min(limit, 86400)):
                if result := message.get("result"):
                    if result.get("fatal"):
                        self.close()
                    return dict(result)
                doing = message["doing"]
                limit = timeout * message.get("launches", 0) or step_timeout
            ending = self._describe_exit(self.close(grace=10), logged)
        except queue.Empty:
            self.close()
            ending = f"hung: it was stopped after {limit:g} s"
        state, step = (FAILED, doing) if doing else (UNVERIFIED, "loading it")
        return {"verdict": asdict(Verdict(state, f"{step} {ending}")), "cacheable": False}

    def _describe_exit(self, status: int, logged: int) -> str:
        if status < 0:
            return f"crashed with {signal_name(status)}"
        output = read_tail(self.log, _MAX_LOG, start=logged)
        if "No module named" in output:
            output += "\nInstall cute-aot with its `measure` extra: pip install '.[measure]'."
        return f"ended the process with status {status}" + (f":\n{output}" if output else "")
