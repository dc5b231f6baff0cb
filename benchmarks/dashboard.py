"""Time the dashboard's pages with 1,000 reporters and 10,000 builds, against a tenth of each.

python benchmarks/dashboard.py [--s3] [--misses N]

Both dashboards are real processes, asked in turn over HTTP. Before each request every size gets a
new report, and before every tenth a new build, so no answer can be the one before it.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import aot
from aot.builder.build_log import write_log
from aot.builder.result import BuildResult, VariantCompile
from aot.metrics.connection import connect
from aot.metrics.reading import MetricsReader
from aot.metrics.report import Activity, Counts, Deployment, Latency, ProcessReport, write
from aot.store import open_store
from aot.store.build_logs import new_build_id

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "examples"))
from services import BUCKET, S3, Dashboard, Redis  # noqa: E402

MANIFEST = """\
kernel: double
expr: {y: 2 * x}
arch: host
matrix: {size: [64]}
args:
  x: {dtype: float32, shape: [$size]}
  y: {dtype: float32, shape: [$size], out: true}
"""
LOADER = """
import sys, numpy as np, aot, aot.metrics
double = aot.open()["double"]
for size in range(64, 65 + int(sys.argv[1])):
    try:
        double(np.ones(size, np.float32), np.ones(size, np.float32))
    except aot.NoVariantError:
        assert size != 64
    aot.metrics.flush(30)
"""
ROUNDS = 200
PAGES = ("/", "/?window=30d", "/builds", "/releases/latest", "/misses", "/metrics")


def real_activity(store: str, redis: Redis, kinds: int) -> list[Activity]:
    """What a real loader reports of one launch and of each kind of miss."""
    url, cache = f"{redis.url}?project=sample", str(redis.log.parent / "cache")
    env = {**os.environ, "AOT_METRICS_URL": url, "AOT_STORE": store, "AOT_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", LOADER, str(kinds)], env=env, check=True)
    reader = MetricsReader(connect(url))
    seen = [*reader.patterns("hits"), *reader.patterns("misses")]
    assert len(seen) == 1 + kinds
    calls = reader.calls(seen)
    return [Activity(one.pattern, 1, found) for one, (found, _) in zip(seen, calls, strict=True)]


class Site:
    """A store, a project in Redis, and their dashboard."""

    def __init__(self, folder: Path, store: str, redis: Redis, reporters: int) -> None:
        self.store, self.reporters = open_store(store, create=True), reporters
        self.metrics = f"{redis.url}?project=of{reporters}"
        self.connection, self.sequence, self.launches = connect(self.metrics), 0, 0
        settings = {"AOT_STORE": store, "AOT_METRICS_URL": self.metrics, "AOT_BROKER": ""}
        self.dashboard = Dashboard(folder, settings)

    def add_build(self, age: float = 0) -> None:
        result = BuildResult(new_build_id(), "", "latest", "0" * 64, time.time() - age, 200)
        result.pending, result.saved_seconds = 0, 60.0
        result.compiles = [
            VariantCompile(
                "double", "host", {"size": size}, ["the variant is new"], 0.3, None, "worker"
            )
            for size in random.sample(range(200), 5)
        ]
        write_log(self.store, result, "succeeded")

    def add_report(self, activity: list[Activity], reporter: int, age: float = 0) -> None:
        hit, *misses = activity
        self.sequence += 1
        self.launches += 100
        report = ProcessReport(
            f"process-{reporter}",
            self.sequence,
            {"double": Counts(100, 1, 3, 1)},
            Latency().plus(random.uniform(0.005, 0.05)),
            [replace(hit, count=100), misses[reporter % len(misses)]],
            [Deployment(hit.pattern.release, self.store.url, "latest", (0,))],
            lease=3600,
        )
        write(self.connection, report, at=time.time() - age)

    def fill(self, activity: list[Activity]) -> None:
        """All within the overview's day, so that every record counts towards it."""
        ages = [random.uniform(0, 80_000) for _ in range(10 * self.reporters - 1)]
        self.store.each(self.add_build, ages)
        for turn in (1, 0):
            for reporter in range(self.reporters):
                self.add_report(activity, reporter, turn * random.uniform(0, 80_000))

    def get(self, path: str) -> tuple[float, bytes]:
        started = time.perf_counter()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.dashboard.url + path) as reply:
            body = reply.read()
        return time.perf_counter() - started, body

    def start(self) -> tuple[float, float]:
        """The seconds of the first request, and until every build is counted."""
        self.dashboard.start()
        started, (first, _) = time.perf_counter(), self.get("/")
        while json.loads(self.get("/api/releases")[1])["sources"]["store"]["loading"]:
            time.sleep(0.05)
        whole = time.perf_counter() - started
        overview = json.loads(self.get("/api/overview")[1])
        (running,) = json.loads(self.get("/api/releases")[1])["running"]
        assert overview["builds"]["builds"] == 10 * running["processes"] == 10 * self.reporters
        return first, whole


def compare(name: str, small: float, large: float) -> None:
    print(f"{name:38} {small * 1e3:9.1f} {large * 1e3:9.1f} {large / small:6.2f}x", flush=True)


def measure(sites: list[Site], activity: list[Activity], path: str, rounds: int) -> None:
    times: list[list[float]] = [[], []]
    for turn in range(rounds):
        for site, taken in zip(sites, times, strict=True):
            if turn % 10 == 0:
                site.add_build()
            site.add_report(activity, random.randrange(site.reporters))
            seconds, body = site.get(path)
            taken.append(seconds)
            assert path != "/" or f"{site.launches:,} of ".encode() in body
        # Spread over many of the dashboard's own refreshes, so that their cost is in the figures.
        time.sleep(0.07)
    compare(f"{path}, median", *map(statistics.median, times))
    if path == "/":
        compare("/, mean", *map(statistics.mean, times))
        compare("/, 95th percentile", *(statistics.quantiles(t, n=20)[-1] for t in times))


def main(s3: bool, misses: int) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis, base = Redis(folder / "redis"), str(folder)
        stack.callback(redis.stop)
        redis.start()
        if s3:
            server, base = S3(folder / "s3"), f"s3://{BUCKET}"
            stack.callback(server.stop)
            server.start()
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                del os.environ[name]
            os.environ.update(server.env())
        (folder / "double.yaml").write_text(MANIFEST)
        sites = [Site(folder / f"site{n}", f"{base}/store{n}", redis, n) for n in (100, 1000)]
        for site in sites:
            aot.build.build(folder / "double.yaml", store=site.store.url, jobs=1, broker="")
            stack.callback(site.dashboard.stop)
        activity = real_activity(sites[0].store.url, redis, misses)
        for site in sites:
            site.fill(activity)

        print(f"{'milliseconds':38} {'a tenth':>9} {'all':>9}")
        firsts, wholes = zip(*(site.start() for site in sites), strict=True)
        compare("/, first request after start-up", *firsts)
        compare("until every build is counted", *wholes)
        for path in PAGES:
            measure(sites, activity, path, ROUNDS if path == "/" else ROUNDS // 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", action="store_true", help="keep the stores in SeaweedFS")
    parser.add_argument("--misses", type=int, default=20, help="kinds; 1000 is one a reporter")
    main(**vars(parser.parse_args()))
