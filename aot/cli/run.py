"""The command that runs a program with the drop-in cache on."""

import os
import resource
import signal
from argparse import REMAINDER, Namespace

from aot.cli.command import Report, command, given, option
from aot.errors import AotError, UsageError


@command(
    option("--release", metavar="REF", help="serve the recorded kernels of this tag or digest"),
    option("--record", metavar="FILE", help="add every compile to this record, for `aot build`"),
    option("--arch", metavar="GPU", help="run with no GPU, as on this architecture or model"),
    option("--on-miss", metavar="compile|warn|error", help="what a missing kernel does (compile)"),
    option("--report", metavar="FILE", help="write all processes' hits and misses here, as JSON"),
    option("--read-only", action="store_true", default=None, help="never write to the store"),
    option("--verify", metavar="SHARE", help="compile this share of hits anyway, and compare"),
    option("--compilers", metavar="NAME,NAME", help="cache only these compilers"),
    option("program", nargs=REMAINDER, metavar="-- COMMAND", help="the command and its arguments"),
)
def run(args: Namespace) -> Report:
    """Run a command, and cache every compile under it."""
    from aot.cache import launcher
    from aot.cache.settings import Settings

    program = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not program:
        raise UsageError("name a command to run, as in `aot run -- python serve.py`.")
    options = given(args, "store", "on_miss", "report", "read_only", "verify")
    options |= given(args, "record", "release", "arch", "compilers")
    settings = Settings.read(**options)
    try:
        status = launcher.run(program, settings)
    except AotError as error:
        if settings.release and (url := os.environ.get("AOT_METRICS_URL")):
            from aot.metrics import counters, reporter

            reporter.count_reason(url, counters.LAUNCHER, f"--release {settings.ref}", str(error))
        raise
    if status < 0:  # End as the command did, with no core dump of this process.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise SystemExit(status if status >= 0 else 128 - status)
