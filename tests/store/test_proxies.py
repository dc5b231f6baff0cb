"""Stores behind real proxies: nginx in front, with a private CA, and Tinyproxy on the way out."""

import re
import shutil
import socket
import sys
import uuid

import pytest
from faulty_servers import PrivateCa
from projects import Project, run
from services import Service, free_port
from signing_keys import make_key
from system_programs import need

import aot

pytestmark = pytest.mark.full

NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log access.log; client_max_body_size 0;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    ssl_certificate {authority.certificate}; ssl_certificate_key {authority.key};
    server {{
        listen 127.0.0.1:{s3} ssl;
        location / {{
            proxy_pass http://127.0.0.1:{seaweed}; proxy_set_header Host $http_host;
            proxy_http_version 1.1;
        }}
    }}
    server {{ listen 127.0.0.1:{origin}; root {root}; access_log off; gzip on; gzip_types *; }}
    server {{
        listen 127.0.0.1:{http}; listen 127.0.0.1:{https} ssl;
        location /team/kernels/ {{ proxy_pass http://127.0.0.1:{origin}/; }}
    }}
}}
"""
TINYPROXY = "Listen 127.0.0.1\nPort {forward}\nBasicAuth loader hunter2hunter2\nLogLevel Connect\n"
LAUNCH = """
import sys, aot
try:
    aot.open("prod", store=sys.argv[1]).preload()
    print("loaded")
except aot.AotError as error:
    print(type(error).__name__, error)
"""


@pytest.fixture(scope="module")
def site(s3_server, tmp_path_factory):
    """A signed store of one kernel, and the two proxies. `ports` has each server's port."""
    site = Project(tmp_path_factory.mktemp("proxies"))
    site.edit("shift.yaml", ", float64]", "]")
    site.authority, site.key = PrivateCa(site.root / "ca"), make_key(site.root / "key")
    site.release = site.build(tag="prod", sign=site.key).release
    site.ports = {name: free_port() for name in ("s3", "origin", "http", "https", "forward")}
    values = {"authority": site.authority, "root": site.store, "seaweed": s3_server.port}
    nginx = site.write("nginx.conf", NGINX.format(**values, **site.ports))
    tinyproxy = site.write("tinyproxy.conf", TINYPROXY.format(**site.ports))
    servers = {
        "https": Service(
            site.root / "nginx.log", [need("nginx"), "-p", site.root, "-e", "stderr", "-c", nginx]
        ),
        "forward": Service(site.root / "tinyproxy.log", [need("tinyproxy"), "-d", "-c", tinyproxy]),
    }
    try:
        for name, server in servers.items():
            server.start()
            address = "127.0.0.1", site.ports[name]
            server.wait_until(lambda at=address: socket.create_connection(at).close() is None)
        yield site
    finally:
        for server in servers.values():
            server.stop()


@pytest.fixture
def load(site, tmp_path, monkeypatch):
    """Loads `prod` in a new process with an empty cache, and returns what happened."""
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("AOT_TRUSTED_KEYS", f"{site.key}.pub")
    monkeypatch.setenv("SSL_CERT_FILE", str(site.authority.ca))

    def call(store, **env):
        cache = tmp_path / uuid.uuid4().hex
        done = run([sys.executable, "-c", LAUNCH, store], AOT_CACHE_DIR=cache, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return call


def address(site, scheme):
    return f"{scheme}://127.0.0.1:{site.ports[scheme]}/team/kernels"


def test_s3_over_https_with_a_private_ca(site, s3, project, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{site.ports['s3']}")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    project.store = f"s3://kernels/{uuid.uuid4().hex}"
    shutil.copytree(site.folder, project.folder, dirs_exist_ok=True)
    project.folder /= "shift.yaml"
    with pytest.raises(aot.StoreError, match=r"cannot trust the server .* AWS_CA_BUNDLE"):
        project.build()
    monkeypatch.setenv("AWS_CA_BUNDLE", str(site.authority.ca))
    assert project.build(sign=site.key).compiled == 1
    monkeypatch.setenv("AOT_TRUSTED_KEYS", f"{site.key}.pub")
    assert project.shifted() == 21
    assert re.search(r"GET /kernels/\S+\.so HTTP/1.1\" 200", (site.root / "access.log").read_text())


def test_a_reverse_proxy_with_a_path_prefix(site, load):
    assert load(address(site, "https")) == "loaded"
    assert "NotFoundError" in load(address(site, "https") + "/other")
    assert "cannot trust the server" in load(address(site, "https"), SSL_CERT_FILE="/dev/null")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_forward_proxy_named_by_the_environment(site, load, scheme):
    url, proxy = address(site, scheme), f"127.0.0.1:{site.ports['forward']}"
    name, log = f"{scheme}_proxy", site.root / "tinyproxy.log"
    assert load(url, **{name: f"http://loader:hunter2hunter2@{proxy}"}) == "loaded"
    request = {"http": f"GET {url}/", "https": f"CONNECT 127.0.0.1:{site.ports['https']}"}[scheme]
    # The tag, the index, its signature and the library.
    assert log.read_text().count(request) == 4

    anonymous = {name.upper(): f"http://{proxy}"}
    assert re.match(r"StoreError the proxy refused .* 407", load(url, **anonymous))
    assert load(url, **anonymous, no_proxy="127.0.0.1") == "loaded"
