"""Run real Redis, SeaweedFS and workers on loopback, with no Docker and no root.

The programs come from conda-forge, into `.services` at the top of the checkout.
"""

import asyncio
import fcntl
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

PREFIX = Path(__file__).resolve().parent.parent / ".services"
PACKAGES = {
    "redis-server": "redis-server 8.*",
    "oldest/redis-server": "redis-server 6.2.*",
    "weed": "seaweedfs 4.18.*",
    "docker-compose": "docker-compose",
    "actionlint": "actionlint 1.7.*",
    "mpiexec.hydra": "mpich",
    "mpirun": "openmpi 5.*",
    "python2.7": "python 2.7.*",
    "python3.8": "python 3.8.*",
    "python3.15": "python 3.15.*",
}
BUCKET = "kernels"

# Runs a command that Linux kills if its parent dies, so that no server outlives a killed test.
_TIED = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"


def program(name: str) -> Path:
    prefix = PREFIX / name
    PREFIX.mkdir(exist_ok=True)
    with (PREFIX / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "ready").exists():
            subprocess.run([sys.executable, __file__, PACKAGES[name], prefix], check=True)
            (prefix / "ready").touch()
    found = prefix.rglob(prefix.name)
    return next(path for path in found if path.is_file() and os.access(path, os.X_OK))


async def _install(package: str, prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


def free_port() -> int:
    """Return a free port below the ephemeral range, so that it stays free across a restart."""
    while True:
        port = 10000 + secrets.randbelow(20000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


class Service:
    """A process with a log, which can be stopped and started again."""

    def __init__(
        self, log: Path, command: Sequence[object], env: dict[str, str] | None = None
    ) -> None:
        self.log, self._command, self._env = log, [str(word) for word in command], env or {}
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _TIED, *self._command],
                env={**os.environ, **self._env},
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until(self, ready: Callable[[], object], seconds: float = 120) -> None:
        assert self.process is not None
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(Exception):
                if ready():
                    return
            time.sleep(0.1)
        raise RuntimeError(f"{self._command[0]} did not start:\n{self.log.read_text()[-3000:]}")

    def stop(self, how: int = signal.SIGKILL) -> int | None:
        if self.process is None:
            return None
        self.process.send_signal(how)
        return self.process.wait(120)


class Redis(Service):
    """`settings` are more lines for its configuration file."""

    def __init__(
        self, folder: Path, *settings: str, aof: bool = False, name: str = "redis-server"
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.password = free_port(), secrets.token_hex(12)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        lines = ["bind 127.0.0.1", f"port {self.port}", 'save ""', f"requirepass {self.password}"]
        lines += [f"appendonly {'yes' if aof else 'no'}", *settings]
        (folder / "redis.conf").write_text("".join(f"{line}\n" for line in lines))
        super().__init__(folder / "redis.log", [program(name), folder / "redis.conf"])

    def ask(self, *command: object) -> Any:
        import redis

        with redis.Redis.from_url(self.url, protocol=2) as client:
            return client.execute_command(*command)

    def start(self) -> None:
        super().start()
        self.wait_until(lambda: self.ask("PING"))


class S3(Service):
    """An S3 server with an `admin`, a read-only `reader`, and `others` with no rights yet."""

    def __init__(self, folder: Path, others: Sequence[str] = ()) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.secrets = {name: secrets.token_hex(12) for name in ("admin", "reader", *others)}
        rights = {"admin": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}
        identities = [
            {
                "name": name,
                "actions": rights.get(name, []),
                "credentials": [{"accessKey": f"dummy-{name}", "secretKey": secret}],
            }
            for name, secret in self.secrets.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        ports = [
            f"-{part}.port{kind}={free_port()}"
            for part in ("master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        super().__init__(
            folder / "s3.log",
            [
                *(
                    program("weed"),
                    "server",
                    f"-dir={folder}",
                    "-ip=127.0.0.1",
                    "-ip.bind=127.0.0.1",
                ),
                *(
                    *ports,
                    "-master.telemetry=false",
                    "-master.volumeSizeLimitMB=256",
                    "-volume.max=64",
                ),
                *("-s3", f"-s3.config={folder / 's3.json'}", f"-s3.port={self.port}"),
                *(f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
            ],
        )

    def env(self, identity: str = "admin", port: int | None = None) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": f"dummy-{identity}",
            "AWS_SECRET_ACCESS_KEY": self.secrets.get(identity, "dummy-secret"),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self) -> Any:
        import boto3
        from botocore.config import Config

        env = self.env()
        return boto3.Session("dummy-admin", env["AWS_SECRET_ACCESS_KEY"]).client(
            "s3",
            "us-east-1",
            endpoint_url=env["AWS_ENDPOINT_URL"],
            config=Config(retries={"total_max_attempts": 1}),
        )

    def start(self) -> None:
        super().start()
        client = self.client()

        def writable() -> object:
            with suppress(client.exceptions.ClientError):
                client.create_bucket(Bucket=BUCKET)
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready" * 1000)

        # SeaweedFS's second write can stall for 15 s, so get past it before the server is used.
        for _ in range(3):
            self.wait_until(writable)


class Worker(Service):
    def __init__(self, folder: Path, name: str, env: dict[str, str], *options: object) -> None:
        folder = folder / name
        folder.mkdir(parents=True, exist_ok=True)
        self.name, self.env = name, {**env, "TMPDIR": str(folder)}
        self.command = [sys.executable, "-m", "aot_worker.main", "--name", name]
        super().__init__(folder / "log", [*self.command, *options], self.env)

    def events(self, event: str) -> list[dict[str, Any]]:
        entries = (
            json.loads(line)
            for line in self.log.read_text().splitlines(True)
            if line[0] + line[-1] == "{\n"
        )
        return [entry for entry in entries if entry["event"] == event]

    def wait_ready(self) -> None:
        self.wait_until(lambda: self.events("ready"))


class Dashboard(Service):
    def __init__(self, folder: Path, env: dict[str, str], *options: object, port: int = 0) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "aot", "dashboard", "--port", port, *options]
        super().__init__(folder / "dashboard.log", command, env)
        self.url = ""

    def start(self) -> None:
        self.log.write_text("")
        super().start()
        address = re.compile(r"is at (\S+)/ ")
        self.wait_until(lambda: address.search(self.log.read_text()))
        self.url = address.findall(self.log.read_text())[0]


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    # Skip the normal exit, during which the installer's threads can crash.
    os._exit(0)
