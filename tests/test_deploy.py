"""`deploy/`, checked by each format's own validator."""

import json
import re
import sys
import venv
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import yaml
from deployment import images, kubernetes
from fleets import Fleet
from projects import ROOT, run
from services import program
from system_programs import need
from triton_cache import programs
from triton_cache.programs import triton_folder

DEPLOY = ROOT / "deploy"
BIN = Path(sys.executable).parent


@pytest.mark.parametrize("name", sorted(path.name for path in DEPLOY.glob("Dockerfile.*")))
def test_hadolint_accepts_the_dockerfiles(name):
    done = run([BIN / "hadolint", DEPLOY / name])
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.full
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


def test_compose_and_kubernetes_have_a_triton_worker_that_is_off_by_default():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert services["triton"]["profiles"] == ["triton"]
    assert services["triton"]["environment"] == services["worker"]["environment"]
    deployment = kubernetes.named("Deployment", "aot-worker-triton")["spec"]
    assert deployment["replicas"] == 0
    (container,) = deployment["template"]["spec"]["containers"]
    for name in (services["triton"]["build"]["dockerfile"], container["image"]):
        assert images.load(name).entrypoint == ["aot-worker", "--compilers", "triton"]


@pytest.mark.full
def test_the_triton_images_packages_are_enough_to_build_a_record(tmp_path, monkeypatch):
    script = dict(images.steps((DEPLOY / "Dockerfile.triton").read_text()))["RUN"]
    own, triton = re.findall(r'"(.*?)"', script)
    venv.create(tmp_path / "image", symlinks=True)
    python = tmp_path / "image/bin/python"
    install = [BIN / "uv", "pip", "install", "--python", python, "-c", ROOT / "constraints.txt"]
    images.call(*install, "--editable", own.replace("/src", str(ROOT)), triton)
    assert run([python, "-c", "import cutlass"]).returncode == 1

    monkeypatch.setattr(programs, "triton_folder", partial(triton_folder, triton.split("==")[1]))
    site, record = programs.TritonSite(tmp_path), tmp_path / "clear.record"
    site.install("kernels", "@triton.jit\ndef clear(x):\n    tl.store(x, 0.0)\n")
    site.run("from lib.kernels import clear\nclear[(1,)](X)", options=("--record", record))
    (tmp_path / "fleet").mkdir()
    with closing(Fleet(tmp_path / "fleet", None)) as fleet:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", str(python))
            # The image has no C compiler either.
            fleet.start(1, *images.load("cute-aot-triton").entrypoint[1:], PATH=str(python.parent))
        assert fleet.json("build", record, AOT_BROKER=fleet.redis.url)["compiled"] == 1


def test_seaweedfs_has_no_network_and_is_reached_through_its_socket():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert services["seaweedfs"]["network_mode"] == "none"
    (socket,) = re.findall(r"server seaweedfs (\S+)", (DEPLOY / "s3-proxy.cfg").read_text())
    assert f"-s3.localSocket={socket}" in services["seaweedfs"]["command"]


def test_the_worker_looks_for_the_driver_where_gke_mounts_it():
    assert "/usr/local/nvidia/lib64" in images.load("cute-aot-worker").env["LD_LIBRARY_PATH"]


@pytest.mark.full
def test_compose_adds_the_dashboard_with_a_redis_and_a_password_of_its_own():
    files = ("-f", DEPLOY / "compose.yaml", "-f", DEPLOY / "compose.dashboard.yaml")
    command = [program("docker-compose"), *files, "config", "--format", "json"]
    passwords = {"REDIS_PASSWORD": "pw", "S3_SECRET": "secret"}
    done = run(command, **passwords, METRICS_PASSWORD="other")
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert services["dashboard"]["environment"] == {
        **services["worker"]["environment"],
        "AOT_METRICS_URL": "redis://:other@metrics:6379/0",
    }
    assert services["metrics"]["command"][-2:] == ["--requirepass", "other"]
    for name in ("dashboard", "metrics"):
        assert [port["host_ip"] for port in services[name]["ports"]] == ["127.0.0.1"]
    assert "set METRICS_PASSWORD" in run(command, **passwords, METRICS_PASSWORD="").stderr


@pytest.mark.full
def test_promtool_accepts_the_alerts_and_each_is_shown_to_fire():
    rules, tests = (DEPLOY / "monitoring" / name for name in ("alerts.yaml", "alerts.test.yaml"))
    for args in (("check", "rules", rules), ("test", "rules", tests)):
        done = run([need("promtool"), *args])
        assert done.returncode == 0, done.stdout + done.stderr
    (group,) = yaml.safe_load(rules.read_text())["groups"]
    assert all(f'alertname="{rule["alert"]}"' in tests.read_text() for rule in group["rules"])


def test_kubernetes_schemas_accept_the_manifests():
    from kubernetes_validate import ValidationError, latest_version, validate

    # KEDA's resources are not among Kubernetes's own schemas.
    files = [file for file in DEPLOY.glob("kubernetes/**/*.yaml") if file.name != "scaling.yaml"]
    documents = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    resources = [item for document in documents for item in document.get("items", [document])]
    assert {"Deployment", "DaemonSet", "StatefulSet"} <= {item["kind"] for item in resources}
    for resource in resources:
        validate(resource, latest_version(), strict=True)
    with pytest.raises(ValidationError):
        validate({**resources[-1], "spce": {}}, latest_version(), strict=True)
