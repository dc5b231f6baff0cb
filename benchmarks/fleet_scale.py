"""Measure the client of one large build, with a stub in place of the workers.

    python benchmarks/fleet_scale.py VARIANTS [JOBS_AT_ONCE]

The client is the real `aot build`, from the manifest to the tag, with a real Redis and a
folder for a store. The stub stands for 256 slots. It takes up to JOBS_AT_ONCE jobs, which is 100
unless given, and answers them at once. It compiles nothing, and its library is empty.
"""

import base64
import io
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from workload import write_workload

from aot.cli.main import main as command
from aot.compilers.toolchain import find_installation
from aot.fleet.broker import HEARTBEAT_SECONDS, Broker, Worker, queue_lists, queue_name
from aot.fleet.messages import Answer
from aot.fleet.scheduler import CeleryExecutor
from aot.formats import checksummed
from aot.jobs.outcome import CompileResult
from aot.store import open_store

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
from services import Redis

SLOTS = 256


def stub(url: str, store: Path, at_once: int) -> None:
    broker, toolchain, announced = Broker(url), find_installation().toolchain, 0.0
    lists = queue_lists(queue_name(toolchain))
    compiled = to_builtins(Answer("done", worker="stub", outcome=CompileResult(seconds=0.1)))

    def answer(job: dict[str, Any]) -> dict[str, Any]:
        if job["kind"] == "compile":
            return compiled
        if job["kind"] == "probe":
            return to_builtins(Answer("done", packages={}))
        resources: dict[str, list[Any]] = {key: [] for key in job["objects"]}
        header = {"limits": {}, "glibc": "2.17", "resources": resources, "seconds": 0}
        checksummed.write(open_store(store), job["key"], header)
        return to_builtins(Answer("done", damaged=[]))

    while True:
        if time.monotonic() > announced + HEARTBEAT_SECONDS:
            announced = time.monotonic()
            broker.announce("stub", Worker("stub", "", [], SLOTS, [toolchain]))
        if taken := broker.redis.blmpop(1, 2, *lists, direction="RIGHT", count=at_once):
            jobs = [json.loads(base64.b64decode(json.loads(t)["body"]))[0][0] for t in taken[1]]
            answers = (json.dumps({**answer(job), "number": job["number"]}) for job in jobs)
            broker.redis.rpush(f"aot:1:answers:{jobs[0]['build']}", *answers)


def time_the_scheduler() -> list[float]:
    """Return a list whose one item is the CPU time that the scheduler has used."""
    run, spent = CeleryExecutor.run, [0.0]

    def timed(*args: Any) -> Iterator[Any]:
        started = time.thread_time()
        for result in run(*args):
            spent[0] += time.thread_time() - started
            yield result
            started = time.thread_time()

    CeleryExecutor.run = timed
    return spent


def peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(count: int, at_once: int = 100) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis, store = Redis(folder / "redis", aof=True), folder / "store"
        stack.callback(redis.stop)
        redis.start()
        worker = multiprocessing.Process(target=stub, args=(redis.url, store, at_once))
        worker.start()
        stack.callback(worker.kill)
        write_workload(folder, count)
        redis.wait_until(Broker(redis.url).workers)

        scheduler, memory, started = time_the_scheduler(), peak_kib(), time.process_time()
        options = "--store", str(store), "--broker", redis.url
        with redirect_stdout(io.StringIO()) as report:
            status = command(["build", str(folder / "scale.yaml"), *options])
        whole, info = time.process_time() - started, redis.ask("INFO")
        assert status == 0 and f" {count} compiled" in report.getvalue()
    print(
        f"{count} jobs, each: {whole / count * 1e3:.3f} ms of CPU ({count / whole:.0f} a second), "
        f"of which {scheduler[0] / count * 1e3:.3f} ms in the scheduler, "
        f"and {(peak_kib() - memory) / count:.1f} KiB. "
        f"Redis held at most {info['used_memory_peak'] / 2**20:.0f} MiB"
    )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not all(map(str.isdecimal, sys.argv[1:])):
        sys.exit(__doc__)
    main(*map(int, sys.argv[1:]))
