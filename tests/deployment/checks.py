"""What `make test-deploy` checks. The tests share running containers, and depend on their order."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest
from deployment import containers, images, kubernetes
from deployment.compose import Compose
from deployment.containers import STATE, Container, volume
from deployment.kubernetes import Pod
from deployment.prometheus import Prometheus, grafana_queries
from projects import ROOT, wait_for
from stand_ins import compile_c
from system_programs import need

from aot.cli.main import main

SERVE = """
import contextlib, sys, numpy as np, aot
scale, x = aot.open(sys.argv[1])["scale"], np.ones(4, np.float32)
scale(x, y := x.copy(), 2.0)
with contextlib.suppress(aot.NoVariantError):
    scale(x.astype(np.float64), y, 2.0)
print(y.sum())
"""
# A driver with one sm_90 GPU, which can only be listed.
DRIVER = """
#include <dlfcn.h>
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = 0; return 0; }
int cuDeviceGetAttribute(int* value, int which, int d) { *value = which == 75 ? 9 : 0; return 0; }
int cuDeviceGetName(char* name, int size, int d) { strcpy(name, "Stand-in GPU"); return 0; }
int cuDeviceGetUuid(char* uuid, int device) { memset(uuid, 1, 16); return 0; }
int cuGetProcAddress_v2(char* name, void** function, int version, long flags, int* status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  return 0;
}
"""


@pytest.fixture(scope="module")
def stack():
    assert os.getpid() == 1, "Run `make test-deploy`, which gives these checks their namespaces."
    shutil.rmtree(images.WORK / "logs", ignore_errors=True)
    containers.prepare()
    assert main(["init", str(STATE / "project")]) == 0
    (STATE / "project/broken").mkdir()
    shutil.copy(ROOT / "examples/serving/smooth.py", STATE / "project/smooth.py")
    manifest = (STATE / "project/scale.yaml").read_text()
    (STATE / "project/broken/bad.yaml").write_text(manifest.replace("threads:", "thread:"))
    shutil.copytree(STATE / "project/kernels", STATE / "project/broken/kernels")
    stack = Compose(MANIFESTS=str(STATE / "project"))
    for name, service in stack.services.items():
        if not service.get("profiles"):
            stack.up(name)
    return stack


@pytest.fixture(scope="module")
def prometheus(stack):
    server = Prometheus("dashboard:8780")
    server.start()
    server.wait_until(lambda: server.values("aot_workers") == [2])
    return server


@pytest.fixture(scope="module")
def server(stack):
    """A serving machine, which has the worker's packages and the dashboard's addresses."""
    env = {**stack.services["dashboard"]["environment"], "AOT_BROKER": ""}
    mounts = {"/tmp": (volume("server", mode=0o1777), "rw"), "/project": (STATE / "project", "ro")}
    return Container(["server"], images.load("cute-aot-worker"), [], env, mounts)


def events(container, event):
    lines = (line for line in container.log.read_text().splitlines() if line.startswith("{"))
    return [entry for entry in map(json.loads, lines) if entry["event"] == event]


def test_only_the_published_ports_listen_beyond_their_containers(stack):
    for name, running in stack.running.items():
        published = {port["target"] for port in stack.services[name].get("ports", ())}
        print(name, running[0].open_ports())
        assert running[0].open_ports() == published, name


def test_seaweedfs_on_the_network_would_open_its_grpc_port_too(stack):
    (own,) = stack.running["seaweedfs"]
    mounts = {path: (volume(f"open{path}", own.user), "rw") for path in ("/data", "/tmp")}
    command = [*own.command, "-s3.ip.bind=0.0.0.0"]
    opened = Container(["open"], own.image, command, own.env, mounts).start()
    opened.wait_until(lambda: opened.open_ports() == {8333, 18333})
    opened.process.kill()


def test_the_store_and_both_redis_servers_refuse_a_client_with_no_password(stack):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen("http://s3:8333/kernels")
    for name in ("redis", "metrics"):
        done = stack.running[name][0].execute("env", "-u", "REDISCLI_AUTH", "redis-cli", "ping")
        assert "NOAUTH" in done.stdout


def test_a_healthy_stack_raises_no_alert_and_a_failed_build_does(stack, prometheus):
    wait_for(lambda: {rule["health"] for rule in prometheus.rules().values()} == {"ok"})
    wait_for(lambda: not prometheus.active())
    failing = stack.create("client", "build", "broken", "--arch", "host").start()
    assert failing.process.wait(600) == 1, failing.log.read_text()
    wait_for(lambda: prometheus.active() == {"AotBuildsFail"})


def test_the_client_builds_and_verifies_on_the_workers(stack, prometheus):
    for expected in ("6 compiled, 0 cached", "0 compiled, 6 cached"):
        assert (
            expected in stack.create("client", "build", "scale.yaml", "--tag=prod").start().finish()
        )
    verify = "verify", "prod", "--arch=host", "--broker"
    assert "2 verified" in stack.create("client", *verify).start().finish()
    wait_for(lambda: not prometheus.active())


def test_every_grafana_query_has_data_once_programs_run(stack, prometheus, server):
    assert prometheus.empty_panels()
    smooth = "--", "python", "/project/smooth.py"
    server.output("aot", "run", "--record=/tmp/smooth.record", *smooth, 3)
    broker = stack.services["worker"]["environment"]["AOT_BROKER"]
    server.output("aot", "build", "/tmp/smooth.record", "--tag=recorded", AOT_BROKER=broker)
    for window in (4, 5):
        assert server.output("python", "-c", SERVE, "prod") == "8.0\n"
        server.output(
            "aot", "run", "--release=recorded", *smooth, 3, window, AOT_CACHE_DIR="/tmp/j"
        )
    for ref in ("recorded", "prod"):
        server.output("aot", "tag", "live", ref, "--drop")
    command = server.inside(["python", "-c", f"{SERVE}\ninput()", "live"])
    with subprocess.Popen(command, stdin=subprocess.PIPE) as running:
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not prometheus.empty_panels())
        assert prometheus.empty_panels() == {}
        print(f"{len(grafana_queries())} queries have data")
        for alert in ("AotCallsMiss", "AotCompilesAreLate"):
            wait_for(lambda alert=alert: prometheus.rules()[alert]["state"] == "firing")
        assert prometheus.active() == {"AotCallsMiss", "AotCompilesAreLate"}
        server.output("aot", "rollback", "live")
        wait_for(lambda: "AotRolledBackReleaseIsServed" in prometheus.active())
        running.communicate(b"\n")


def test_the_store_comes_back_with_its_data_after_a_restart(stack, server):
    (seaweedfs,), (proxy,) = stack.running["seaweedfs"], stack.running["s3"]
    seaweedfs.stop()
    assert not stack.is_healthy("s3", proxy)
    seaweedfs.start().wait_until(lambda: stack.is_healthy("s3", proxy))
    seaweedfs.wait_until(lambda: server.execute("aot", "audit", "prod").returncode == 0)


def test_containers_stop_cleanly_and_the_alerts_notice(stack, prometheus):
    for name, alert in (
        ("worker", None),
        ("metrics", "AotSourceIsDown"),
        ("dashboard", "AotDashboardIsDown"),
    ):
        if alert:
            wait_for(lambda alert=alert: alert not in prometheus.active())
        for container in stack.running[name]:
            assert container.stop() in (0, 143), container.log.read_text()[-2000:]
            assert not stack.is_healthy(name, container)
        if alert:
            wait_for(lambda alert=alert: alert in prometheus.active())
    assert {rule["health"] for rule in prometheus.rules().values()} == {"ok"}
    prometheus.stop()


@pytest.fixture(scope="module")
def secrets(stack):
    """The secrets that the guide creates. The bucket is that of the Compose file."""
    env = stack.services["worker"]["environment"]
    keys = {name: value for name, value in env.items() if name.startswith("AWS_")}
    passwords = {"aot": {"REDIS_PASSWORD": "k1", **keys}, "aot-metrics": {"METRICS_PASSWORD": "k2"}}
    return {**passwords, "aot-dashboard": keys}


@pytest.fixture(scope="module")
def broker(secrets):
    return Pod("StatefulSet", "aot-redis", secrets).up()


def test_the_pods_pass_their_probes_and_build(stack, secrets, broker):
    cpu = Pod("Deployment", "aot-worker-cpu", secrets).up()
    gpu = Pod("DaemonSet", "aot-worker-gpu", secrets).up()
    metrics = Pod("StatefulSet", "aot-metrics", secrets).up()
    dashboard = Pod("Deployment", "aot-dashboard", secrets).up()
    ports = [pod.open_ports() for pod in (cpu, gpu, broker, metrics, dashboard)]
    assert ports == [set(), set(), {6379}, {6379}, {8780}]

    manifest = (STATE / "project/scale.yaml").read_text()
    (STATE / "project/wide.yaml").write_text(manifest.replace("256", "512"))
    build = "aot", "build", "wide.yaml", "--arch=host"
    text = stack.create("client").output(*build, AOT_BROKER=cpu.env["AOT_BROKER"])
    assert "2 compiled" in text
    for host in (dashboard.address, "aot-dashboard", "aot-dashboard.aot.svc"):
        page = urllib.request.urlopen(f"http://{host}:8780/metrics").read().decode()
        assert "aot_workers 2.0" in page
        assert re.findall(r"^aot_source_up.* (.*)", page, re.M) == ["1.0"] * 3

    # The list that KEDA watches has the form of the one that the image prints.
    (trigger,) = kubernetes.named("ScaledObject", "aot-worker-cpu")["spec"]["triggers"]
    queue = events(cpu, "ready")[0]["queue"]
    listed = trigger["metadata"]["listName"].replace("aot.000000000000", queue)
    assert cpu.output("aot-worker", "--print-queue") == f"{listed}\n"
    assert [pod.stop() for pod in (cpu, gpu)] == [0, 0]


def test_the_triton_workers_start_with_no_dsl(stack, secrets, broker):
    (service,) = stack.up("triton")
    for worker in (service, Pod("Deployment", "aot-worker-triton", secrets).up()):
        assert worker.execute("python", "-c", "import cutlass").returncode == 1
        assert worker.output("aot-worker", "--print-queue").startswith("aot.")
        assert worker.stop() == 0


def test_the_measuring_pod_finds_a_driver_where_gke_mounts_it(secrets, broker):
    (STATE / "nvidia/lib64").mkdir(parents=True)
    compile_c(DRIVER, STATE / "nvidia/lib64/libcuda.so.1", "-shared", "-Wl,-soname,libcuda.so.1")
    mounts = {"/usr/local/nvidia": (STATE / "nvidia", "ro")}
    pod = Pod("Deployment", "aot-worker-measure", secrets, mounts).up()
    assert "Stand-in GPU" in events(pod, "ready")[0]["devices"]

    blind = Pod("Deployment", "aot-worker-measure", secrets, mounts)
    del blind.env["LD_LIBRARY_PATH"]
    blind.start().wait_until(lambda: events(blind, "ready"))
    assert "Stand-in GPU" not in events(blind, "ready")[0]["devices"]
    assert blind.passes("liveness") and not blind.passes("startup")


def test_the_sample_pod_launches_from_its_image_volume(server):
    server.output("aot", "export", "prod", "/tmp/image", "--oci")
    image = f"{volume('server')}/image:prod"
    images.call(need("umoci"), "unpack", "--image", image, STATE / "bundle")
    volumes = {"registry.example.com/kernels:prod": STATE / "bundle/rootfs"}
    pod = Pod("Pod", "aot-serving", {}, image_volumes=volumes)
    assert ": scale>" in pod.start().finish()
    assert pod.output("python", "-c", SERVE, "prod") == "8.0\n"
