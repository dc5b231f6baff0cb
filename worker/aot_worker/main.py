"""The `aot-worker` command."""

import argparse
import logging
import os
import socket
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aot.errors import AotError, UsageError
from aot_worker import health, logs

if TYPE_CHECKING:
    from aot.compilers.toolchain import Installation


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aot-worker", description="Take jobs from the broker, with results in the store."
    )
    add, env = parser.add_argument, os.environ.get
    add("--broker", metavar="URL", default=env("AOT_BROKER"), help="default: $AOT_BROKER")
    add("--store", default=env("AOT_STORE"), help="default: $AOT_STORE")
    add("--jobs", "-j", type=int, metavar="N", help="compiles at once (default: the cores)")
    add("--name", default=socket.gethostname(), help="in logs and records (default: the host's)")
    add("--compilers", metavar="NAME,NAME", help="of cute, triton, nvcc (default: all installed)")
    add("--measure-only", action="store_true", help="verify and tune, and take no compiles")
    add(
        "--health",
        nargs="?",
        const="ready",
        choices=("ready", "alive"),
        help="check the worker of this name on this machine, and exit 0 or 1",
    )
    add("--print-queue", action="store_true", help="print the Redis lists to scale on, and exit")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if args.health:
        problem = health.check(args.name, ready=args.health == "ready")
        print(problem or "ok")
        return 1 if problem else 0
    logs.configure(args.name)
    try:
        return _run(args)
    except ModuleNotFoundError as missing:
        advice = "Install cute-aot with its `worker` extra: pip install '.[worker]'."
        logs.log("cannot start", logging.ERROR, reason=f"{missing.name} is missing. {advice}")
    except (AotError, OSError) as error:
        logs.log("cannot start", logging.ERROR, reason=str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return 1


def _installations(wanted: str | None, may_lack: bool = False) -> list["Installation"]:
    from aot.compilers import COMPILERS
    from aot.compilers.interface import compiler_named
    from aot.compilers.toolchain import find_installation

    if wanted:
        return [find_installation(name.strip()) for name in wanted.split(",")]
    found, failures = [], []
    for name in (name for name in COMPILERS if compiler_named(name).is_installed()):
        try:
            found.append(find_installation(name))
        except AotError as error:
            logs.log(f"not building for {name}", logging.WARNING, reason=str(error))
            failures.append(error)
    if found or (may_lack and not failures):
        return found
    return [find_installation()]  # This raises, and says what to install.


def _run(args: argparse.Namespace) -> int:
    from celery.exceptions import SecurityWarning

    from aot.fleet.broker import OUTAGE, Broker, queue_lists, queue_name
    from aot.jobs.local import usable_cores
    from aot.measure.local import DevicePool
    from aot.store import open_store
    from aot_worker.app import serve
    from aot_worker.worker import WorkerService

    if args.print_queue:
        for installation in _installations(args.compilers):
            print(queue_lists(queue_name(installation.toolchain))[-1])
        return 0
    if not args.broker or not args.store:
        raise UsageError("set AOT_BROKER to the fleet's Redis URL, and AOT_STORE to its store.")
    if args.jobs is not None and args.jobs < 1:
        raise UsageError(f"--jobs is {args.jobs}, and must be at least 1.")
    broker = Broker(args.broker)
    try:
        broker.check_serving()
    except OUTAGE as error:
        broker.raise_if_lasting(error)

    store = open_store(args.store, create=True)
    devices = DevicePool(store)
    # With no GPU, having no compiler must be a mistake.
    has_gpu = any(device.chip for device in devices.devices)
    installations = [] if args.measure_only else _installations(args.compilers, has_gpu)
    worker = WorkerService(
        args.name, installations, devices, store, broker, args.jobs or usable_cores()
    )
    if os.geteuid() == 0:
        logs.log("running as root: whoever can submit a job can run code as root", logging.WARNING)
        warnings.simplefilter("ignore", SecurityWarning)
    worker.start()
    try:
        return serve(worker, broker)
    finally:
        worker.stop()
        logs.log("stopped")


if __name__ == "__main__":
    sys.exit(main())
