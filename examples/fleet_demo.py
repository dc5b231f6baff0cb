"""Build the examples on two workers through Redis and S3, and launch from S3."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from services import BUCKET, S3, Redis, Worker

HERE = Path(__file__).resolve().parent


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aot-fleet-")))
        print("Starting Redis, SeaweedFS and two workers on loopback.", flush=True)
        redis, s3 = Redis(folder / "redis", aof=True), S3(folder / "s3")
        for service in (redis, s3):
            stack.callback(service.stop)
            service.start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        env = {**s3.env(), "AOT_BROKER": redis.url, "AOT_STORE": f"s3://{BUCKET}/demo"}
        workers = [Worker(folder, f"worker-{number}", env, "--jobs", 1) for number in (1, 2)]
        for worker in workers:
            stack.callback(worker.stop, signal.SIGTERM)
            worker.start()
        for worker in workers:
            worker.wait_ready()

        def run(*command: object, **more: str) -> None:
            words = [sys.executable, *map(str, command)]
            subprocess.run(words, env={**os.environ, **env, **more}, check=True)

        for _ in range(2):
            run("-m", "aot", "build", HERE.parent / "manifests")
        for worker in workers:
            print(f"{worker.name} ran {len(worker.events('job ended'))} jobs.")
        print("Loading from S3, with read-only credentials.", flush=True)
        run(HERE / "launch.py", **s3.env("reader"), AOT_CACHE_DIR=str(folder / "cache"))
    print("All services have stopped.")


if __name__ == "__main__":
    main()
