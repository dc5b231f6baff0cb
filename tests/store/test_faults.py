"""Passing failures of TLS and of credentials are retried, and real refusals are not."""

import math
import uuid

import pytest
from botocore.utils import ContainerMetadataFetcher
from faulty_servers import CredentialEndpoint, PrivateCa, TlsFront

import aot
from aot.base import retry
from aot.errors import UnreachableError
from aot.store import open_store, tags
from aot.store import s3 as s3_module
from aot.store.s3 import S3Store

BRIEF = retry.Timeouts(request=10, connect=0.2, outage=0.2)


@pytest.fixture
def url(s3):
    url = f"s3://kernels/{uuid.uuid4().hex}"
    open_store(url).put("a/key", b"value")
    return url


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return PrivateCa(tmp_path_factory.mktemp("ca"))


def test_a_dropped_handshake_is_retried_and_then_counts_as_an_outage(
    s3, url, authority, monkeypatch
):
    with TlsFront(s3.port, authority, drops=2) as front:
        monkeypatch.setenv("AWS_ENDPOINT_URL", front.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(authority.ca))
        assert (S3Store(url, retry.WRITE_TIMEOUTS).get("a/key"), front.drops) == (b"value", 0)
        front.drops = math.inf
        with pytest.raises(UnreachableError, match="TLS failed"):
            S3Store(url, BRIEF).get("a/key")


@pytest.mark.parametrize("fault", ["other CA", "other host", "no bundle", "not a bundle"])
def test_a_server_that_cannot_be_trusted_is_no_outage(
    s3, url, authority, tmp_path, monkeypatch, fault
):
    other = PrivateCa(tmp_path, "DNS:other.example")
    bundle = {"no bundle": tmp_path / "absent", "not a bundle": other.key}.get(fault, other.ca)
    with TlsFront(s3.port, other if fault == "other host" else authority) as front:
        monkeypatch.setenv("AWS_ENDPOINT_URL", front.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
        with pytest.raises(aot.StoreError, match=r"cannot trust .* AWS_CA_BUNDLE") as caught:
            S3Store(url, BRIEF).get("a/key")
    assert not isinstance(caught.value, UnreachableError)


def test_a_failing_credential_endpoint_is_retried_and_then_counts_as_an_outage(
    s3, url, monkeypatch
):
    monkeypatch.setattr(ContainerMetadataFetcher, "SLEEP_TIME", 0)
    with CredentialEndpoint(s3, failures=4) as endpoint:
        for name, value in endpoint.env().items():
            monkeypatch.setenv(name, value)
        assert (open_store(url).get("a/key"), endpoint.failures) == (b"value", 0)
        endpoint.failures = math.inf
        monkeypatch.setattr(s3_module, "_CREDENTIAL_SECONDS", 0)
        with pytest.raises(UnreachableError, match=r"the credentials for .* 503"):
            open_store(url)


def test_a_credential_process_that_is_missing_is_named(s3, url, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {tmp_path}/absent\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(aot.StoreError, match=r"No such file .*absent.* Check the AWS settings"):
        open_store(url)


def test_only_what_can_change_is_stored_with_no_cache(s3, url):
    tags.move(open_store(url), "prod", "0" * 64)
    prefix, client = url.rpartition("/")[2], s3.client()
    stored = [
        client.get_object(Bucket="kernels", Key=f"{prefix}/{key}").get("CacheControl")
        for key in ("tags/prod/current", "a/key")
    ]
    assert stored == ["no-cache", None]
