"""Passing failures of TLS and of credentials are retried, and real refusals are not."""

import math
import uuid

import pytest
from botocore.utils import ContainerMetadataFetcher
from faulty_proxy import FaultyProxy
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
            open_store(url).get("a/key")


def test_a_credential_process_that_is_missing_is_named(s3, url, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {tmp_path}/absent\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(aot.StoreError, match=r"No such file .*absent.* Check the AWS settings"):
        open_store(url).get("a/key")


def test_only_what_can_change_is_stored_with_no_cache(s3, url):
    tags.move(open_store(url), "prod", "0" * 64)
    prefix, client = url.rpartition("/")[2], s3.client()
    stored = [
        client.get_object(Bucket="kernels", Key=f"{prefix}/{key}").get("CacheControl")
        for key in ("tags/prod/current", "a/key")
    ]
    assert stored == ["no-cache", None]


def test_rotated_credentials_are_read_again(s3, url, tmp_path, monkeypatch):
    def rotate(key, secret):
        text = f"[default]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
        (tmp_path / "credentials").write_text(text)

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    rotate("dummy-revoked", "dummy")
    with pytest.raises(aot.StoreError, match="InvalidAccessKeyId"):
        (store := open_store(url)).get("a/key")
    rotate("dummy-reader", s3.secrets["reader"])
    assert store.each(store.get, ["a/key"] * 8) == [b"value"] * 8


@pytest.fixture
def proxy(s3, url, monkeypatch):
    with FaultyProxy(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        yield proxy


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((400, "ExpiredToken"), "Renew the credentials"),
        ((403, "RequestTimeTooSkewed"), "Set this machine's clock"),
        ((403, "AccessDenied"), "AOT_S3_KMS_KEY or AOT_S3_REQUESTER_PAYS"),
        ((501, "NotImplemented"), "Use a server that supports"),
    ],
)
def test_a_refusal_gives_its_own_advice_and_is_no_outage(url, proxy, refusal, advice):
    proxy.choose = lambda *_: refusal
    with pytest.raises(aot.StoreError, match=advice) as caught:
        open_store(url).put("a/key", b"")
    assert not isinstance(caught.value, UnreachableError) and len(proxy.requests) <= 2


def test_a_bucket_that_refuses_md5_gets_another_checksum(url, proxy):
    proxy.choose = lambda *_: proxy.headers[-1]["Content-MD5"] and (501, "NotImplemented")
    store = open_store(url)
    store.put("a/key", b"first")
    store.put("a/key", b"second")
    assert [bool(one["x-amz-checksum-crc32"]) for one in proxy.headers] == [False, True, True]
    assert store.get("a/key") == b"second"


def test_a_buckets_settings_reach_its_requests(url, proxy, monkeypatch):
    proxy.choose = lambda method, _: (403, "AccessDenied") if method == "PUT" else None
    monkeypatch.setenv("AOT_S3_REQUESTER_PAYS", "1")
    monkeypatch.setenv("AOT_S3_KMS_KEY", "alias/dummy")
    store = open_store(url)
    assert (store.get("a/key"), len(list(store.scan("a/")))) == (b"value", 1)
    store.delete("a/key")
    with pytest.raises(aot.StoreError):
        store.put("a/key", b"")
    assert [one["x-amz-request-payer"] for one in proxy.headers] == ["requester"] * 4
    assert proxy.headers[-1]["x-amz-server-side-encryption"] == "aws:kms"
    assert proxy.headers[-1]["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/dummy"

    proxy.choose = lambda *_: (404, "NoSuchKey")
    monkeypatch.setenv("AOT_S3_ANONYMOUS", "1")
    assert open_store(url).get("a/key") is None and "Authorization" not in proxy.headers[-1]
    monkeypatch.setenv("AOT_S3_ANONYMOUS", "yes")
    with pytest.raises(aot.UsageError, match="AOT_S3_ANONYMOUS is 'yes'"):
        open_store(url)
