"""`deploy/`, checked by each format's own validator."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from projects import ROOT, run
from services import program

DEPLOY = ROOT / "deploy"
BIN = Path(sys.executable).parent


@pytest.mark.parametrize("name", ["Dockerfile.worker", "Dockerfile.client"])
def test_hadolint_accepts_the_dockerfiles(name):
    done = run([BIN / "hadolint", DEPLOY / name])
    assert (done.returncode, done.stdout) == (0, "")


def test_compose_accepts_its_file_and_insists_on_passwords():
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "--profile", "client"]
    done = run([*command, "config", "--format", "json"], REDIS_PASSWORD="pw", S3_SECRET="secret")
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert services["worker"]["environment"]["AOT_BROKER"] == "redis://:pw@redis:6379/0"
    assert services["redis"]["command"][1:] == ["--appendonly", "yes", "--requirepass", "pw"]
    assert {port["host_ip"] for one in services.values() for port in one.get("ports", ())} == {
        "127.0.0.1"
    }
    assert (
        "set REDIS_PASSWORD" in run([*command, "config"], REDIS_PASSWORD="", S3_SECRET="s").stderr
    )


def test_kubernetes_schemas_accept_the_manifests():
    from kubernetes_validate import ValidationError, latest_version, validate

    files = [DEPLOY / "kubernetes" / name for name in ("redis.yaml", "workers.yaml")]
    documents = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    resources = [item for document in documents for item in document.get("items", [document])]
    assert {"Deployment", "DaemonSet", "StatefulSet"} <= {item["kind"] for item in resources}
    for resource in resources:
        validate(resource, latest_version(), strict=True)
    with pytest.raises(ValidationError):
        validate({**resources[-1], "spce": {}}, latest_version(), strict=True)
