"""Start the services of the Compose files, as Compose's own parser reads them."""

import json
import os

from deployment import images
from deployment.containers import Container, volume
from projects import ROOT
from services import program

PASSWORDS = {"REDIS_PASSWORD": "broker1", "S3_SECRET": "secret2", "METRICS_PASSWORD": "metrics3"}
# The other keys have no effect here. An unknown one is refused, so that none is ignored unseen.
_KNOWN = {
    *("image", "build", "entrypoint", "command", "environment", "user", "volumes", "tmpfs"),
    *("read_only", "network_mode", "healthcheck", "depends_on", "deploy", "profiles", "networks"),
    *("ports", "restart", "init", "cap_drop", "stop_grace_period"),
}


def read(**variables):
    files = [f"--file={ROOT}/deploy/{name}.yaml" for name in ("compose", "compose.dashboard")]
    command = program("docker-compose"), *files, "--profile=*", "config", "--format=json"
    env = {**os.environ, **PASSWORDS, **variables}
    return json.loads(images.call(*command, env=env))["services"]


def image_name(service):
    return service.get("image") or service["build"]["dockerfile"]


class Compose:
    def __init__(self, **variables):
        self.services, self.running = read(**variables), {}

    def create(self, name, *args):
        service = self.services[name]
        assert set(service) <= _KNOWN, set(service) - _KNOWN
        image = images.load(image_name(service))
        user = service.get("user", image.user)
        command = [
            *(service["entrypoint"] or image.entrypoint),
            *(args or service["command"] or ()),
        ]
        mounts = {}
        for one in service.get("volumes", ()):
            source = volume(one["source"], user) if one["type"] == "volume" else one["source"]
            mounts[one["target"]] = source, "ro" if one.get("read_only") else "rw"
        for one in service.get("tmpfs", () if service.get("read_only") else ["/tmp:exec"]):
            path, _, options = one.partition(":")
            mounts[path] = volume(os.urandom(4).hex(), mode=0o1777), options or "noexec"
        network, env = service.get("network_mode") != "none", service.get("environment", {})
        return Container([name], image, command, env, mounts, user=user, network=network)

    def up(self, name):
        """Start a service after those that it depends on, and wait for its health check."""
        if name not in self.running:
            service = self.services[name]
            for other, need in service.get("depends_on", {}).items():
                started = self.up(other)
                if need["condition"] == "service_completed_successfully":
                    started[0].finish()
            count = service.get("deploy", {}).get("replicas", 1)
            self.running[name] = [self.create(name).start() for _ in range(count)]
            for container in self.running[name]:
                container.wait_until(lambda one=container: self.is_healthy(name, one))
        return self.running[name]

    def is_healthy(self, name, container):
        kind, *words = self.services[name].get("healthcheck", {}).get("test", [None])
        check = {"CMD": words, "CMD-SHELL": ["sh", "-c", *words], None: container.image.health}[
            kind
        ]
        return not check or container.execute(*check).returncode == 0
