"""Run an image's folder as a container: with its own root, user, host name and network.

This must run in private mount, network and process namespaces, as `__main__.py` arranges. The
containers share a bridge that leads nowhere else, so nothing reaches them from outside.
"""

import itertools
import os
import signal
import subprocess
import time
from pathlib import Path

from deployment.images import WORK, call

STATE = WORK / "state"
_numbers = itertools.count(2)


def prepare():
    """Make the bridge, and a host table that this process and every container share."""
    STATE.mkdir(exist_ok=True)
    call("mount", "-t", "tmpfs", "state", STATE)
    (STATE / "hosts").write_text("127.0.0.1 localhost\n")
    call("mount", "--bind", STATE / "hosts", "/etc/hosts")
    call("ip", "link", "add", "name", "bridge0", "type", "bridge")
    call("ip", "address", "add", "10.0.0.1/24", "dev", "bridge0")
    for device in ("lo", "bridge0"):
        call("ip", "link", "set", device, "up")


def volume(name, user="0:0", mode=0o755):
    """A folder that belongs to the first user who asks for it."""
    path = STATE / "volumes" / name
    if not path.exists():
        path.mkdir(parents=True)
        path.chmod(mode)
        os.chown(path, *map(int, user.split(":")))
    return path


class Container:
    """`mounts` maps a path inside to a path outside and its mount options.

    The image is always read-only. `/tmp` can be written only if `mounts` has it.
    """

    def __init__(self, names, image, command, env, mounts, *, user=None, network=True):
        number = next(_numbers)
        self.name, self.address = f"{names[0]}-{number}", f"10.0.0.{number}"
        self.image, self.command, self.user = image, command, user or image.user
        # With no keys, boto3 would otherwise look for a cloud's metadata service.
        self.env = {"HOME": "/nonexistent", "AWS_EC2_METADATA_DISABLED": "true", **image.env, **env}
        self.folder, self.process = STATE / self.name, None
        self.root, self.log = self.folder / "root", WORK / "logs" / f"{self.name}.log"
        self.root.mkdir(parents=True)
        self.log.parent.mkdir(exist_ok=True)
        self._mount(mounts)
        for kind in ("net", "uts"):
            (self.folder / kind).touch()
        self._spaces = [f"--{kind}={self.folder / kind}" for kind in ("net", "uts")]
        call("unshare", *self._spaces, "hostname", self.name)
        self._ip("link", "set", "lo", "up")
        if network:
            self._connect(f"veth{number}", names)

    def _mount(self, mounts):
        shared = {"/etc/hosts": (STATE / "hosts", "ro")}
        shared["/dev/shm"] = volume(f"{self.name}-shm", mode=0o1777), "rw"
        for inside, (outside, _) in {**shared, **mounts}.items():
            point = Path(f"{self.image.root}{inside}")
            if not point.exists():
                point.mkdir(parents=True) if Path(outside).is_dir() else point.touch()
        Path(f"{self.image.root}{self.image.workdir}").mkdir(exist_ok=True)
        call("mount", "--bind", "-o", "ro", self.image.root, self.root)
        for path in ("/dev", "/proc", "/sys"):
            call("mount", "--rbind", path, f"{self.root}{path}")
        for inside, (outside, options) in {**shared, **mounts}.items():
            call("mount", "--bind", "-o", options, outside, f"{self.root}{inside}")

    def _connect(self, link, names):
        peer = "peer", "name", "eth0", "netns", self.folder / "net"
        call("ip", "link", "add", "name", link, "type", "veth", *peer)
        call("ip", "link", "set", link, "master", "bridge0", "up")
        self._ip("address", "add", f"{self.address}/24", "dev", "eth0")
        self._ip("link", "set", "eth0", "up")
        with (STATE / "hosts").open("a") as hosts:
            hosts.write(f"{self.address} {' '.join([self.name, *names])}\n")

    def _ip(self, *args):
        return call("nsenter", *self._spaces, "ip", *args)

    def inside(self, command, env=()):
        user, group = self.user.split(":")
        enter = f"--root={self.root}", f"--wd={self.image.workdir}", "-S", user, "-G", group
        variables = [f"{key}={value}" for key, value in {**self.env, **dict(env)}.items()]
        words = "nsenter", *self._spaces, "unshare", *enter, "env", "-i", *variables, *command
        return list(map(str, words))

    def start(self):
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(self.inside(self.command), **streams)
        return self

    def execute(self, *command, **env):
        return subprocess.run(
            self.inside(command, env), capture_output=True, text=True, timeout=900
        )

    def output(self, *command, **env):
        done = self.execute(*command, **env)
        assert done.returncode == 0, f"{self.name}: {command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def wait_until(self, passes, seconds=180):
        deadline = time.monotonic() + seconds
        while not passes():
            is_waiting = self.process.poll() is None and time.monotonic() < deadline
            assert is_waiting, f"{self.name} is not healthy:\n{self.log.read_text()[-3000:]}"
            time.sleep(1)

    def finish(self):
        """Wait for the command to succeed, and return what it printed."""
        assert self.process.wait(900) == 0, f"{self.name} failed:\n{self.log.read_text()[-3000:]}"
        return self.log.read_text()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def open_ports(self):
        """The TCP and UDP ports that listen on any address but the container's own loopback."""
        lines = call("nsenter", *self._spaces, "ss", "-Hltun").splitlines()
        places = (line.split()[4].rpartition(":") for line in lines)
        return {int(port) for host, _, port in places if host not in ("127.0.0.1", "[::1]")}
