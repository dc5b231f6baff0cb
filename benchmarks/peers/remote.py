"""The measurements that need a server: reporting to Redis, and kernels from a distant S3."""

import json
import socket
import socketserver
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from aot.metrics.connection import connect
from aot.metrics.reading import MetricsReader
from benchmarks.peers import workloads
from benchmarks.peers.machine import PROGRAMS, ROOT, Machine
from benchmarks.peers.running import Samples, interleave

sys.path.append(str(ROOT / "examples"))
import services

KERNELS, LATENCY_SECONDS = 5000, 0.02
_START_ROUNDS, _FILLERS = 61, 4
_PACKAGE = """\
from cutlass import cute


class Scale:
    def __init__(self, factor):
        self.factor = factor

    @cute.jit
    def __call__(self, x: cute.Tensor, y: cute.Tensor):
        y[0] = x[0] * self.factor
"""


def reporting(machine: Machine) -> Samples:
    store = workloads.scale(machine, 1)

    def start(url: str) -> float:
        given = "start.py", "ours", machine.arch, time.monotonic(), store
        return float(machine.measure(machine.python, *given, AOT_METRICS_URL=url)["seconds"])

    with _running(machine, services.Redis) as redis:
        sides = {"on": partial(start, redis.url), "off": partial(start, "")}
        found: Samples = interleave(machine, _START_ROUNDS, sides)
        launches = MetricsReader(connect(redis.url)).totals().counts.launches
    if launches != _START_ROUNDS + 1:
        raise RuntimeError(f"{_START_ROUNDS + 1} processes reported {launches} launches")
    return found


def drop_in_s3(machine: Machine) -> Samples:
    machine.need_compiler()
    empty = partial(tempfile.mkdtemp, dir=machine.folder, prefix="drop-in-")
    packages = Path(empty(), "site-packages")
    packages.mkdir()
    (packages / "many_scales.py").write_text(_PACKAGE)
    aot, store = (machine.python, "-m", "aot"), ("--store", f"s3://{services.BUCKET}/many")

    def run(env: dict[str, str], disk: str, part: range, *options: object) -> Any:
        program = machine.python, PROGRAMS / "many_kernels.py", part.start, part.stop, part.step
        started = time.monotonic()
        printed = machine.run(
            *(*aot, "run", *store, *options, "--", *program),
            **{"PYTHONPATH": packages, "XDG_CACHE_HOME": disk, **env},
        )
        found = json.loads(printed)
        times = {"": found["finished_at"] - started, ", in hits": found["seconds"]}
        return found["stats"]["hits"], times

    def served(env: dict[str, str], disk: str | None, count: int, *options: object) -> Any:
        hits, times = run(env, disk or empty(), range(count), "--on-miss", "error", *options)
        if hits != count:
            raise RuntimeError(f"only {hits} of {count} kernels were hits")
        return times

    with _running(machine, services.S3) as s3, _distant(s3.port) as port:
        filled, record = empty(), Path(empty(), "all.record")
        parts = [range(first, KERNELS, _FILLERS) for first in range(_FILLERS)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda part: run(s3.env(), filled, part, "--record", record), parts))
        run(s3.env(), empty(), range(KERNELS))  # The store learns the order of the kernels.
        machine.run(*aot, "build", record, *store, XDG_CACHE_HOME=filled, **s3.env())
        sides = {
            f"{source}, {state} disk": partial(served, s3.env(port=port), disk, KERNELS, *options)
            for source, options in (("cache", ()), ("release", ("--release", "latest")))
            for state, disk in (("empty", None), ("warm", filled))
        }
        sides["a tenth"] = partial(served, s3.env(port=port), filled, KERNELS // 10)
        machine.run(
            *aot, "run", *store, "--release=latest", "true", XDG_CACHE_HOME=filled, **s3.env()
        )
        runs = interleave(machine, machine.start_rounds, sides, warm_up=False)
    return {
        name + part: [one[part] for one in side] for name, side in runs.items() for part in side[0]
    }


@contextmanager
def _running(machine: Machine, kind: Any) -> Iterator[Any]:
    with tempfile.TemporaryDirectory(dir=machine.folder) as folder, ExitStack() as stack:
        server = kind(Path(folder))
        stack.callback(server.stop)
        server.start()
        yield server


@contextmanager
def _distant(upstream: int) -> Iterator[int]:
    """Yield a port that relays to `upstream`, and delays each connection and each request."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            time.sleep(LATENCY_SECONDS)
            with socket.create_connection(("127.0.0.1", upstream)) as server:
                for end in (server, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_copy, args=(server, self.request, 0), daemon=True).start()
                _copy(self.request, server, LATENCY_SECONDS)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()


def _copy(source: socket.socket, target: socket.socket, delay: float) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            time.sleep(delay)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
