"""A Redis address is understood as typed, or refused before anything connects."""

import pytest

from aot.errors import UsageError
from aot.fleet.broker import Broker
from aot.metrics.connection import connect

LOCAL = {"host": "127.0.0.1", "port": 6379}
VERIFIED = {**LOCAL, "ssl_cert_reqs": "required", "ssl_check_hostname": True}
SECRET = "redis://:hunter2@127.0.0.1:1"


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        (" REDIS://127.0.0.1/\n", LOCAL),
        ("redis://[::1]:7/2?db=2", {"host": "::1", "port": 7, "db": 2}),
        ("redis://me:a%2F@b+@127.0.0.1", {**LOCAL, "username": "me", "password": "a/@b+"}),
        ("redis://127.0.0.1?db=3&socket_keepalive=off", {**LOCAL, "db": 3, "socket_keepalive": 0}),
        ("unix://:pw@/a%20b?db=1", {"path": "/a b", "password": "pw", "db": 1}),
        ("rediss://127.0.0.1", VERIFIED),
        ("rediss://127.0.0.1?ssl_cert_reqs=CERT_REQUIRED", VERIFIED),
        (
            "rediss://127.0.0.1?ssl_cert_reqs=none",
            {**LOCAL, "ssl_cert_reqs": "none", "ssl_check_hostname": False},
        ),
    ],
)
def test_the_broker_and_the_metrics_read_an_address_alike(url, settings):
    assert Broker(url).address.settings == connect(url).address.server.settings == settings


@pytest.mark.parametrize("opener", [Broker, connect])
@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("127.0.0.1:1", "Write it as"),
        ("redis://:hunter2@:1", "Write it as"),
        ("redis://:hunter2@a..b", "Write it as"),
        ("redis://:hunter2@127.0.0.1:0", "Write it as"),
        ("redis://:hunter2@127.0.0.1:70000", "Write it as"),
        ("redis://:hunter2\t@127.0.0.1:1", "Write it as"),
        ("redis://:hunter2%ff@127.0.0.1:1", "percent-encoded"),
        ("redis://me:1?hunter2@127.0.0.1:1", "percent-encoded"),
        ("redis://me:1/hunter2@127.0.0.1:1", "percent-encoded"),
        ("redis://me:hunter2", "Write it as"),
        (f"{SECRET};{SECRET}", "Write it as"),
        (f"{SECRET}/one", "Write it as"),
        (f"{SECRET}/1/2", "Write it as"),
        (f"{SECRET}/0?db=3", "two values for db"),
        (f"{SECRET}?password=other", "two values for password"),
        (f"{SECRET}?db=-1", "db must be a whole number"),
        (f"{SECRET}?socket_timeout=nan", "socket_timeout must be a number of seconds"),
        (f"{SECRET}?socket_keepalive=maybe", "must be true or false"),
        (f"{SECRET}?decode_responses=true", "'decode_responses' is unknown"),
        ("redis://127.0.0.1:1?password=a&hunter2", "one of its options is unknown"),
        (f"{SECRET}?ssl_cert_reqs=required", "Start the address with rediss://"),
        ("rediss://:hunter2@127.0.0.1:1?ssl_ca_certs=/absent", "must be a path that exists"),
        ("rediss://127.0.0.1:1?ssl_cert_reqs=none&ssl_check_hostname=1", "has no effect"),
        ("unix://:hunter2@run/redis.sock", "absolute path"),
        ("sentinel://:hunter2@127.0.0.1:1", "Redis Sentinel is not supported"),
        ("redis+cluster://:hunter2@127.0.0.1:1", "Redis Cluster is not supported"),
    ],
)
def test_a_mistake_is_named_and_the_password_is_not(opener, url, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        opener(url)
    assert "hunter2" not in str(refusal.value)
