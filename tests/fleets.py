"""A real Redis, workers and S3 server for a test project. With no S3, the store is a folder."""

import json
import os
import subprocess
import uuid

from projects import Project, wait_for
from services import Redis, Worker

from aot.store import open_store

# Each variant logs that it runs, and then does as its flags say, so a test decides when it ends.
STAGED = """
import os, posix, time  # A build would follow the flags if `os` looked for them.


def make(step):
    flags = {flags!r}
    server = os.getppid()
    worker = int(open(f"/proc/{{server}}/stat").read().rpartition(")")[2].split()[1])
    with open(f"{{flags}}/runs", "a") as runs:
        runs.write(f"{{step}} {{os.getpid()}} {{worker}}\\n")
    if posix.access(f"{{flags}}/poison-{{step}}", 0):
        os.kill(worker, 9)
        time.sleep(60)
    while posix.access(f"{{flags}}/hold-{{step}}", 0):
        time.sleep(0.05)
    return shift
"""

# What a local build makes of the staged kernel, by the content of the project's files.
_local_releases = {}


class Fleet(Project):
    def __init__(self, root, s3, flags=None):
        super().__init__(root)
        self.s3 = s3
        if s3:
            self.store = f"s3://kernels/{uuid.uuid4().hex}"
        self.redis, self.workers, self.clients, self.others = None, [], [], []
        self.flags = flags or self.root / "flags"
        self.flags.mkdir()

    def start(self, workers=2, *options, redis=None, **env):
        self.redis = redis or Redis(self.root / "redis")
        self.redis.start()
        for worker in [self.add_worker(*options, **env) for _ in range(workers)]:
            worker.wait_ready()
        return self

    def add_worker(self, *options, **env):
        settings = {"AOT_BROKER": self.redis.url, "AOT_STORE": str(self.store)}
        env = {**(self.s3.env() if self.s3 else {}), **settings, **env}
        worker = Worker(self.root, f"w{len(self.workers)}", env, "--jobs", 1, *options)
        self.workers.append(worker)
        worker.start()
        return worker

    def close(self):
        for client in self.clients:
            client.kill()
            client.communicate()
        for service in (*self.workers, *self.others, *filter(None, [self.redis])):
            service.stop()

    def stage(self, variants, hold=()):
        """Make `variants` steps of one dtype, of which those in `hold` wait for `let_go`."""
        self.steps = list(range(variants))
        self.append("kernels/shift.py", STAGED.format(flags=str(self.flags)))
        self.edit("shift.yaml", "entry: kernels/shift.py:shift", "factory: kernels/shift.py:make")
        self.edit("shift.yaml", ", float64]\nparams: {step: 1}", f"]\n  step: {self.steps}")
        for step in hold:
            (self.flags / f"hold-{step}").touch()

    def let_go(self):
        for flag in self.flags.glob("hold-*"):
            flag.unlink()

    def runs(self, step=None):
        """(step, compile process, worker process) for each time that a variant started."""
        path = self.flags / "runs"
        lines = path.read_text().splitlines() if path.exists() else []
        return [run for line in lines if step in (None, (run := tuple(map(int, line.split())))[0])]

    def running(self, step, times=1):
        return wait_for(lambda: self.runs(step)[times - 1 :])[0]

    def expire_leases(self):
        """Save the wait for a killed worker's leases to end. A live worker writes its own again."""
        for key in self.redis.ask("KEYS", "aot:1:lease:*"):
            self.redis.ask("DEL", key)

    def submit(self, *options, **env):
        self.clients.append(
            subprocess.Popen(
                self.command("build", self.folder, "--json", *options),
                env={**os.environ, "AOT_BROKER": self.redis.url, **env},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return self.clients[-1]

    def result(self, client, status=0):
        output, errors = client.communicate(timeout=240)
        self.clients.remove(client)
        assert client.returncode == status, errors
        assert "Traceback" not in errors
        return {**json.loads(output), "stderr": errors}

    def assert_right_release(self, client):
        """The release is the one that a local build makes from nothing, and it runs."""
        report = self.result(client)
        assert report["compiled"] + report["cached"] == len(self.steps)
        files = sorted([*self.folder.rglob("*.py"), *self.folder.rglob("*.yaml")])
        if (key := tuple(path.read_bytes() for path in files)) not in _local_releases:
            _local_releases[key] = self.build(store=self.root / "local", broker="").release
        assert report["release"] == _local_releases[key]
        assert [self.shifted(step=step) for step in self.steps] == [20 + s for s in self.steps]
        return report

    def records(self):
        store = open_store(self.store)
        return [json.loads(store.get(key)) for key in sorted(e.key for e in store.scan("builds/"))]
