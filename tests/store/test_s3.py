"""The S3 store when the server refuses, stalls or is not there."""

import uuid

import pytest
from faulty_proxy import FaultyProxy
from services import free_port

import aot
from aot.base import retry
from aot.store.s3 import S3Store

QUICK = retry.Timeouts(request=1.5, connect=2, outage=20)


@pytest.fixture
def url(s3):
    return f"s3://kernels/{uuid.uuid4().hex}"


@pytest.mark.parametrize("fault", ["503", "cut", "drip", "drip-head"])
def test_a_spoiled_reply_is_retried_and_never_passes_for_an_answer(s3, url, monkeypatch, fault):
    with FaultyProxy(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        store = S3Store(url, QUICK)
        store.put("a/key", b"old")
        for request, expected in [
            (lambda: store.put("a/key", b"value" * 100), None),
            (lambda: store.get("a/key"), b"value" * 100),
            (lambda: store.get("a/absent"), None),
            (lambda: [entry.key for entry in store.scan("a/")], ["a/key"]),
        ]:
            faults = iter([fault])
            proxy.choose = lambda *_, faults=faults: next(faults, None)
            assert request() == expected
        assert proxy.spoiled[fault] == 4

        proxy.choose = lambda *_: fault
        with pytest.raises(aot.StoreError, match="cannot reach"):
            S3Store(url, QUICK).get("a/key")


def test_refusal_no_bucket_and_no_server_each_have_their_own_message(s3, url, project):
    for store, env, message in [
        (url, s3.env("stranger"), "403 InvalidAccessKeyId"),
        (url, s3.env("reader"), "S3 refused to write"),
        ("s3://misspelt/x", s3.env(), "the bucket 'misspelt' does not exist"),
        (url, s3.env(port=free_port()), "cannot reach"),
        (url, {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "there are no credentials"),
    ]:
        project.store = store
        done = project.run("build", "src", **env)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
        assert "compiling" not in done.stderr
        assert "Traceback" not in done.stderr
        assert not any(secret in done.stderr for secret in s3.secrets.values())
    assert [bucket["Name"] for bucket in s3.client().list_buckets()["Buckets"]] == ["kernels"]


def test_the_loader_tells_a_refusal_from_an_absent_tag(s3, url, monkeypatch):
    with pytest.raises(aot.NotFoundError, match="has no tag"):
        aot.open(store=url)
    with pytest.raises(aot.StoreError, match="does not exist"):
        aot.open(store="s3://misspelt")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(aot.StoreError, match="403 SignatureDoesNotMatch"):
        aot.open(store=url)


def test_requests_of_a_cached_build_do_not_grow_with_its_variants(s3, url, project, monkeypatch):
    project.store = url
    project.edit("shift.yaml", "params: {step: 1}", "  step: [1, 2, 3, 4]")
    assert project.build().compiled == 8
    with FaultyProxy(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        assert project.build().cached == 8
        assert not [path for _, path in proxy.requests if "objects" in path]
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.env()["AWS_ENDPOINT_URL"])
    assert project.shifted(step=3) == 23
