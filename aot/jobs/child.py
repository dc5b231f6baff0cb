"""Isolate and limit the process that the fork server forked for one job."""

import ctypes
import faulthandler
import json
import os
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from aot.jobs.staging import is_failed_write

_PR_SET_PDEATHSIG = 1
# Each import takes six frames, and the DSL several for each level of an expression.
_MAX_FRAMES = 20_000
_LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 1 << 30, resource.RLIMIT_STACK: 64 << 20}
_libc = ctypes.CDLL(None)


def run(work: Callable[[Path], dict[str, Any]], folder: Path, server: int) -> NoReturn:
    """Do the job in `folder`, and write its result there as result.json."""
    status = 1
    try:
        _isolate(folder, server)
        (folder / "result.json").write_text(json.dumps(work(folder)))
        status = 0
    except BaseException as error:
        if is_failed_write(error):
            status = os.EX_IOERR  # There may be no room for a message.
        else:
            traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _isolate(folder: Path, server: int) -> None:
    os.setpgid(0, 0)
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server:
        os._exit(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # A crash, or the abort that ends a hang, then says which line was running.
    faulthandler.enable(os.open(folder / "stack", os.O_WRONLY | os.O_CREAT), all_threads=False)
    for limit, value in _LIMITS.items():
        with suppress(ValueError):
            resource.setrlimit(limit, (value, value))
    sys.setrecursionlimit(_MAX_FRAMES)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Give each variant its own home, so that files left there cannot affect the next.
    for name in ("HOME", "TMPDIR"):
        if os.environ[name] == str(folder.parent):
            os.environ[name] = str(folder)
    tempfile.tempdir = None
