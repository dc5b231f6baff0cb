"""Each kind of Redis server either serves the fleet and the metrics, or is refused by name."""

import json
import re
import secrets
import signal

import pytest
from projects import ROOT, python, run, wait_for
from services import Redis, Service, free_port, program

from aot.errors import BuildError
from aot.fleet.broker import Broker
from aot.fleet.client import find_workers
from aot.metrics.connection import MetricsError, connect
from aot.metrics.reading import MetricsReader
from aot.metrics.report import ProcessReport, Request, check_writable, write
from aot.metrics.script import SCRIPT

OLDEST = "oldest/redis-server"
RULES = dict(re.findall(r"ACL SETUSER (\w+) (.*)", (ROOT / "docs/guides/deploying.md").read_text()))
LAUNCH_AND_MISS = """
    import contextlib, sys, numpy as np, aot, aot.metrics
    shift = aot.open(store=sys.argv[1])["shift"]
    for dtype in (np.float32, np.int8):
        with contextlib.suppress(aot.NoVariantError):
            shift(np.zeros(4, dtype), np.zeros(4, dtype))
    assert aot.metrics.flush(30)
"""


def assert_all_refuse(fleet, url, cause, *, metrics=True):
    """The worker, the client and the metrics each stop at once, and say why."""
    worker = fleet.add_worker(AOT_BROKER=url)
    assert worker.process.wait(60) == 1
    (line,) = worker.log.read_text().splitlines()
    with pytest.raises(BuildError) as refusal:
        fleet.build(broker=url)
    texts = [json.loads(line)["reason"], str(refusal.value)]
    if metrics:
        with pytest.raises(MetricsError) as refusal:
            check_writable(connect(url))
        texts.append(str(refusal.value))
    for text in texts:
        assert re.search(cause, text) and fleet.redis.password not in text, text


def test_a_cluster_is_refused_even_if_it_starts_after_the_worker(fleet):
    settings = "cluster-enabled yes", f"cluster-port {free_port()}"
    fleet.redis = cluster = Redis(fleet.root / "redis", *settings)
    early = fleet.add_worker()
    early.wait_until(lambda: early.events("waiting for the broker"))
    cluster.start()
    assert early.process.wait(60) == 1
    assert "Redis Cluster, which is not supported" in early.events("cannot start")[0]["reason"]
    assert "Traceback" not in early.log.read_text()
    assert_all_refuse(fleet, cluster.url, "Redis Cluster, which is not supported")
    with pytest.raises(BuildError, match=r"cluster mode\. Use a single Redis server"):
        find_workers(Broker(cluster.url.removesuffix("0") + "3"))


def test_a_sentinel_is_refused(fleet):
    fleet.redis = Redis(fleet.root / "redis")
    fleet.redis._command.append("--sentinel")
    fleet.redis.start()
    with pytest.raises(BuildError, match="Redis Sentinel, which is not supported"):
        find_workers(Broker(fleet.redis.url))


@pytest.mark.parametrize(
    ("version", "setting"), [("6.0.9", ""), ("4.0.9", 'rename-command HELLO ""')]
)
def test_a_server_that_is_too_old_is_refused(fleet, version, setting):
    # conda-forge has nothing before 6.2, so this is a copy of 6.2 that gives another version.
    real, copy = program(OLDEST), fleet.root / "redis-server"
    own = re.search(r"v=(\S+)", run([real, "--version"]).stdout)[1]
    copy.write_bytes(real.read_bytes().replace(own.encode(), version.encode()))
    copy.chmod(0o755)
    fleet.redis = server = Redis(fleet.root / "redis", setting)
    libraries = {"LD_LIBRARY_PATH": str(real.parent.parent / "lib")}
    Service.__init__(server, server.log, [copy, server.log.with_suffix(".conf")], libraries)
    server.start()
    with pytest.raises(BuildError, match=f"it is Redis {version}, and 6.2 or later is needed"):
        find_workers(Broker(server.url))
    if version > "5":
        check_writable(connect(server.url))
    else:
        assert_all_refuse(fleet, server.url, f"it is Redis {version}, and .* or later is needed")


def test_the_oldest_server_builds_with_options_and_a_full_memory_stops_no_worker(fleet):
    socket = fleet.root / "socket"
    fleet.start(0, redis=Redis(fleet.root / "redis", f"unixsocket {socket}", name=OLDEST))
    options = "db=3&health_check_interval=10&socket_timeout=3&retry_on_timeout=true"
    options += "&client_name=mine&protocol=3&max_connections=2&socket_keepalive=true"
    url = f"{fleet.redis.url.removesuffix('/0')}?{options}"
    worker = fleet.add_worker(AOT_BROKER=f"unix://:{fleet.redis.password}@{socket}?{options}")
    worker.wait_ready()
    fleet.redis.ask("CONFIG", "SET", "maxmemory", 1)
    assert "maxmemory" in wait_for(lambda: worker.events("heartbeat failed"))[0]["reason"]
    fleet.redis.ask("CONFIG", "SET", "maxmemory", 0)
    assert fleet.build(broker=url).compiled == 2
    check_writable(connect(url))
    assert list(fleet.redis.ask("INFO", "keyspace")) == ["db3"]

    fleet.redis.ask("REPLICAOF", "127.0.0.1", fleet.redis.port)
    with pytest.raises(BuildError, match="it is a read-only replica"):
        fleet.build(broker=url)
    with pytest.raises(MetricsError, match="it is a read-only replica"):
        check_writable(connect(url))
    wait_for(lambda: worker.events("waiting for the broker"))
    assert worker.stop(signal.SIGTERM) == 0
    assert "Traceback" not in worker.log.read_text()


def start_tls(fleet, host):
    """Start a Redis with a certificate for `host` from a new CA. Return its TLS address."""
    ca, key, certificate = (fleet.root / name for name in ("ca.pem", "key.pem", "server.pem"))
    new = [program("redis-server").with_name("openssl"), "req", "-x509", "-config", "/dev/null"]
    new += ["-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-addext"]
    authority = "basicConstraints=critical,CA:true", "-addext", "keyUsage=keyCertSign"
    signed = f"subjectAltName={host}", "-CA", ca, "-CAkey", f"{ca}.key"
    for options in (
        [*authority, "-subj", "/CN=Test CA", "-keyout", f"{ca}.key", "-out", ca],
        [*signed, "-subj", "/CN=Test server", "-keyout", key, "-out", certificate],
    ):
        assert (done := run([*new, *options])).returncode == 0, done.stderr
    port, files = free_port(), (f"tls-cert-file {certificate}", f"tls-key-file {key}")
    settings = f"tls-port {port}", "tls-auth-clients no", *files
    fleet.start(0, redis=Redis(fleet.root / "redis", *settings))
    return f"127.0.0.1:{port}?ssl_ca_certs={ca}"


def test_another_hosts_certificate_is_refused_unless_the_address_allows_it(fleet):
    place = start_tls(fleet, "DNS:other.example")
    url = f"rediss://:{fleet.redis.password}@{place}"
    assert_all_refuse(fleet, url, "mismatch.*Use the host name in its certificate")
    assert Broker(f"{url}&ssl_check_hostname=false").redis.ping()


def test_the_reporters_rights_are_the_commands_of_its_scripts():
    called = re.findall(r"(?:call|try)\('([A-Z]+)'", SCRIPT)
    granted = set(re.findall(r"\+(\S+)", RULES["reporter"]))
    assert granted == {"evalsha", "script|load", *map(str.lower, called)}


def test_a_build_and_its_metrics_work_over_tls_with_the_manuals_acl_users(fleet):
    place, urls = start_tls(fleet, "IP:127.0.0.1"), {}
    for user, rules in RULES.items():
        password = secrets.token_hex(8)
        fleet.redis.ask("ACL", "SETUSER", user, *rules.replace("PASSWORD", password).split())
        urls[user] = f"rediss://{user}:{password}@{place}"
    with pytest.raises(BuildError, match="name a private CA"):
        find_workers(Broker(urls["fleet"].partition("?")[0]))

    fleet.redis.ask("SADD", "aot:1:workers", "a worker that was killed")
    fleet.redis.ask("CONFIG", "RESETSTAT")
    fleet.stage(1, hold=[0])
    worker = fleet.add_worker(AOT_BROKER=urls["fleet"])
    worker.wait_ready()
    client = fleet.submit(AOT_BROKER=urls["fleet"])
    # The client looks for its jobs in the queues only if one takes a while.
    wait_for(lambda: "cmdstat_lrange" in fleet.redis.ask("INFO", "commandstats"))
    fleet.let_go()
    assert fleet.result(client)["compiled"] == 1
    assert worker.stop(signal.SIGTERM) == 0
    # Each right of the fleet's user was needed.
    used = {name.removeprefix("cmdstat_") for name in fleet.redis.ask("INFO", "commandstats")}
    assert set(re.findall(r"\+(\S+)", RULES["fleet"])) <= used

    python(LAUNCH_AND_MISS, fleet.store, AOT_METRICS_URL=urls["reporter"])
    write(connect(urls["reporter"]), ProcessReport("p", 1, requests=[Request("0" * 64, "k", "")]))
    counts = MetricsReader(connect(fleet.redis.url)).totals().counts
    assert (counts.launches, counts.misses) == (1, 1)
    # redis-py tries to tell the server its own version, and goes on if it may not.
    denied = {entry["object"] for entry in Broker(fleet.redis.url).redis.acl_log()}
    assert denied <= {"client|setinfo"}

    # Neither user can do the other's work.
    with pytest.raises(BuildError, match="Give its user the ACL rules"):
        find_workers(Broker(urls["reporter"]))
    with pytest.raises(MetricsError, match="Give its user the ACL rules"):
        check_writable(connect(urls["fleet"]))
