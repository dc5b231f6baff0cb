"""Time the fleet beside the local pool, a cached build on S3, and the cost of each job.

    python benchmarks/fleet.py [pool] [cached] [recovery] [scale]

Redis, SeaweedFS, the workers and the client all share this machine's cores.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import redis
from workload import write_workload

import aot

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
from services import BUCKET, S3, Redis, Service, Worker

CORES = len(os.sched_getaffinity(0))


class Bench:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.redis, self.s3 = Redis(self.folder / "redis", aof=True), S3(self.folder / "s3")
        for service in (self.redis, self.s3):
            stack.callback(service.stop)
            service.start()
        for name in [name for name in os.environ if name.startswith(("AWS_", "AOT_"))]:
            del os.environ[name]
        os.environ.update(self.s3.env())

    def workers(self, store: str) -> list[Worker]:
        """One worker for each core, each with no fork server yet."""
        env = {"AOT_BROKER": self.redis.url, "AOT_STORE": store}
        names = (f"{store.rpartition('/')[2]}-{number}" for number in range(CORES))
        workers = [Worker(self.folder, name, env, "--jobs", 1) for name in names]
        for worker in workers:
            self.stack.callback(worker.stop)
            worker.start()
        for worker in workers:
            worker.wait_ready()
        return workers

    def start(self, store: str, broker: str) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-m", "aot", "build", "scale.yaml", "--json", "--store", store]
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env={**os.environ, "AOT_BROKER": broker},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def build(self, store: str, broker: str, compiled: int) -> tuple[float, Any]:
        started = time.perf_counter()
        report = json.loads(self.start(store, broker).communicate()[0])
        assert report["release"] and report["compiled"] == compiled, report
        return time.perf_counter() - started, report


def stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.stop(signal.SIGTERM)


def cpu_seconds(service: Service) -> float:
    assert service.process is not None
    fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def pool(bench: Bench, count: int = 256, rounds: int = 3) -> None:
    write_workload(bench.folder, count)
    seconds, releases = {"local pool": 0.0, "fleet": 0.0}, set()
    for turn in range(rounds):
        for side in list(seconds)[:: -1 if turn % 2 else 1]:
            on_fleet = side == "fleet"
            store = f"s3://{BUCKET}/pool{turn}" if on_fleet else str(bench.folder / f"local{turn}")
            workers = bench.workers(store) if on_fleet else []
            taken, report = bench.build(store, bench.redis.url * on_fleet, count)
            stop(workers)
            print(f"{count} variants, {side}: {taken:.1f} s")
            seconds[side] += taken
            releases.add(report["release"])
    assert len(releases) == 1
    print(f"fleet / local pool on {CORES} cores: {seconds['fleet'] / seconds['local pool']:.3f}")


def cached(bench: Bench, count: int = 1000) -> None:
    write_workload(bench.folder, count)
    store = f"s3://{BUCKET}/cached"
    workers, server = bench.workers(store), redis.Redis.from_url(bench.redis.url)

    def spent() -> dict[str, float]:
        info: Any = server.info()
        return {
            "client": time.process_time(),
            "Redis": info["used_cpu_user"] + info["used_cpu_sys"],
            "S3 server": cpu_seconds(bench.s3),
            "worker, besides the compile": sum(map(cpu_seconds, workers)),
        }

    before, started = spent(), time.perf_counter()
    result = aot.build.build(bench.folder / "scale.yaml", store=store, broker=bench.redis.url)
    cold, after = time.perf_counter() - started, spent()
    assert result.compiled == count
    warm, _ = bench.build(store, bench.redis.url, 0)
    stop(workers)
    print(f"{count} variants on S3: cold {cold:.1f} s, cached {warm:.2f} s, {warm / cold:.1%}")
    print(f"a compile: {sum(item.seconds for item in result.compiles) / count * 1e3:.0f} ms")
    for name in before:
        print(f"CPU for each job, {name}: {(after[name] - before[name]) / count * 1e3:.2f} ms")


def recovery(bench: Bench, count: int = 24) -> None:
    """The whole build is an upper bound on when the killed worker's jobs ran again."""
    write_workload(bench.folder, count)
    store = f"s3://{BUCKET}/recovery"
    workers = bench.workers(store)
    client = bench.start(store, bench.redis.url)
    workers[0].wait_until(lambda: len(workers[0].events("job ended")) > 4)
    workers[0].stop(signal.SIGKILL)
    killed = time.perf_counter()
    assert json.loads(client.communicate()[0])["release"]
    print(f"from killing a worker to the published release: {time.perf_counter() - killed:.1f} s")
    stop(workers[1:])


def scale(bench: Bench) -> None:
    """The client alone, with workers that answer at once. Each size gets a new process."""
    for count in (10_000, 30_000, 100_000):
        script = Path(__file__).with_name("fleet_scale.py")
        subprocess.run([sys.executable, script, str(count)], check=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pool, cached, recovery, scale)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    with ExitStack() as exits:
        services = Bench(exits)
        for chosen in sys.argv[1:] or parts:
            parts[chosen](services)
