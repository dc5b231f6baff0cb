"""Start the pods of the Kubernetes files, with their environments, volumes and probes."""

import os
import re
import socket
import urllib.request

import yaml
from deployment import images
from deployment.containers import Container, volume
from projects import ROOT


def resources():
    files = sorted(ROOT.glob("deploy/kubernetes/**/*.yaml"))
    documents = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    return [item for document in documents for item in document.get("items", [document])]


def named(kind, name):
    return next(
        one for one in resources() if (one["kind"], one["metadata"]["name"]) == (kind, name)
    )


class Pod(Container):
    """The one container of a workload. `mounts` stands for what the node adds to it."""

    def __init__(self, kind, name, secrets, mounts=(), image_volumes=()):
        workload = named(kind, name)
        template = workload["spec"].get("template", workload)
        pod, labels = template["spec"], template["metadata"].get("labels", {})
        (self.spec,) = pod["containers"]
        image, context = images.load(self.spec["image"]), pod["securityContext"]
        user = f"{context['runAsUser']}:{context.get('runAsGroup', context.get('fsGroup'))}"
        assert self.spec["securityContext"]["readOnlyRootFilesystem"]

        sources = {one["name"]: one for one in pod.get("volumes", ())}
        claims = [
            one["metadata"]["name"] for one in workload["spec"].get("volumeClaimTemplates", ())
        ]
        mounts = dict(mounts)
        for one in self.spec.get("volumeMounts", ()):
            if one["name"] in claims:
                source = volume(f"{name}-{one['name']}", f"0:{context['fsGroup']}", 0o2775), "rw"
            elif "emptyDir" in sources[one["name"]]:
                source = volume(os.urandom(4).hex(), mode=0o777), "rw"
            else:
                source = image_volumes[sources[one["name"]]["image"]["reference"]], "ro,noexec"
            mounts[one["mountPath"]] = source

        names = [name]
        for one in resources():
            if one["kind"] == "Service" and one["spec"]["selector"].items() <= labels.items():
                names += [one["metadata"]["name"], f"{one['metadata']['name']}.aot.svc"]
        super().__init__(names, image, [], {}, mounts, user=user)
        self.env |= self._environment(secrets)
        words = [*self.spec.get("command", image.entrypoint), *self.spec.get("args", ())]
        self.command = [_expand(word, self.env) for word in words]

    def _environment(self, secrets):
        env = {}
        for source in self.spec.get("envFrom", ()):
            ((kind, target),) = source.items()
            is_secret = kind == "secretRef"
            env |= (
                secrets[target["name"]] if is_secret else named("ConfigMap", target["name"])["data"]
            )
        for one in self.spec.get("env", ()):
            match one:
                case {"value": value}:
                    env[one["name"]] = _expand(value, env)
                case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                    env[one["name"]] = secrets[secret][key]
                case _:
                    assert one["valueFrom"] == {"fieldRef": {"fieldPath": "status.podIP"}}
                    env[one["name"]] = self.address
        return env

    def passes(self, kind):
        """Run a probe once. As the kubelet does, it reaches a port at the pod's address."""
        probe = self.spec[f"{kind}Probe"]
        if "exec" in probe:
            return self.execute(*probe["exec"]["command"]).returncode == 0
        target = probe.get("httpGet") or probe["tcpSocket"]
        port = {one["name"]: one["containerPort"] for one in self.spec["ports"]}[target["port"]]
        try:
            if "path" in target:
                urllib.request.urlopen(f"http://{self.address}:{port}{target['path']}").close()
            else:
                socket.create_connection((self.address, port)).close()
        except OSError:
            return False
        return True

    def up(self):
        self.start()
        for kind in ("startup", "liveness", "readiness"):
            if f"{kind}Probe" in self.spec:
                self.wait_until(lambda kind=kind: self.passes(kind))
        return self


def _expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)
